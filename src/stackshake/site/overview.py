"""What the page and the Markdown open on: the sets to take, the ranges, and the boundaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import Versions
from stackshake.checking.releases import pins, release_meant, releases
from stackshake.site.answers import BREAKING, STATUSES, Answers, answers_with
from stackshake.site.boundaries import BASES, ReleaseBoundary, boundaries
from stackshake.site.ranges import RangeTable, range_tables
from stackshake.site.recommendations import Recommendation, recommendations
from stackshake.site.table import Section


@dataclass(frozen=True, kw_only=True)
class Overview:
    """All that comes of the index of releases, together with the published results."""

    answers: Answers
    recommendations: Mapping[str, Sequence[Recommendation]]
    ranges: Sequence[RangeTable]
    boundaries: Sequence[ReleaseBoundary]

    def for_script(self) -> dict[str, Any]:
        """What answers.js reads."""
        data = self.answers.data
        return {
            **{part: data[part] for part in ("grids", "answers", "texts")},
            "statuses": STATUSES,
            "breaking": BREAKING,
            "bases": BASES,
            "core": components.core(),
            "accelerators": list(ACCELERATORS),
            "usual": DEFAULT.name,
            "components": {
                key: {
                    "aliases": component.aliases,
                    "accelerator": component.accelerator,
                    "series": _series(key),
                    "pins": _pins(key),
                }
                for key, component in COMPONENTS.items()
            },
        }


def overview_of(sections: Sequence[Section]) -> Overview:
    answers = answers_with([entry.cell for section in sections for entry in section.entries])
    tables = range_tables(answers)
    return Overview(
        answers=answers,
        recommendations=recommendations(sections),
        ranges=tables,
        boundaries=boundaries(sections, answers, [table.grid for table in tables]),
    )


def _pins(key: str) -> dict[str, Versions]:
    accelerator = COMPONENTS[key].accelerator or DEFAULT.name
    if key not in components.core():
        return {}
    return {version: pins(key, version, accelerator) for version in releases(key)}


def _series(key: str) -> dict[str, str]:
    """The release that each short version, such as 0.11, stands for."""
    short = (".".join(version.split(".")[:2]) for version in releases(key))
    return {series: release_meant(key, series) for series in short}
