"""What the page and the Markdown open on: the boundaries, and the framework grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import Versions
from stackshake.checking.releases import pins, release_meant, releases
from stackshake.site.answers import BREAKING, LOOKS, Answers, answers_with
from stackshake.site.boundaries import BASES, Boundary, boundaries
from stackshake.site.grids import Grid, grids
from stackshake.site.table import Section


@dataclass(frozen=True, kw_only=True)
class Overview:
    """All that comes of the index of releases, together with the published results."""

    answers: Answers
    grids: Sequence[Grid]
    boundaries: Sequence[Boundary]

    def for_script(self) -> dict[str, Any]:
        """What answers.js reads."""
        data = self.answers.data
        return {
            **{part: data[part] for part in ("sheets", "answers", "texts")},
            "looks": LOOKS,
            "breaking": BREAKING,
            "bases": BASES,
            "core": components.core(),
            "accelerators": list(ACCELERATORS),
            "usual": DEFAULT.name,
            "components": {
                key: {
                    "aliases": each.aliases,
                    "accelerator": each.accelerator,
                    "series": _series(key),
                    "pins": _pins(key),
                }
                for key, each in COMPONENTS.items()
            },
        }


def overview_of(sections: Sequence[Section]) -> Overview:
    answers = answers_with([entry.cell for section in sections for entry in section.entries])
    drawn = grids(answers)
    return Overview(answers=answers, grids=drawn, boundaries=boundaries(sections, answers, drawn))


def _pins(key: str) -> dict[str, Versions]:
    accelerator = COMPONENTS[key].accelerator or DEFAULT.name
    return {each: pins(key, each, accelerator) for each in releases(key) if key in components.core()}


def _series(key: str) -> dict[str, str]:
    """The release that each short version, such as 0.11, stands for."""
    short = (".".join(version.split(".")[:2]) for version in releases(key))
    return {each: release_meant(key, each) for each in short}
