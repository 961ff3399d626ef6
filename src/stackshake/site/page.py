"""index.html: one file that holds its own style and script."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import yaml

from stackshake.results import facts
from stackshake.results.model import Cell
from stackshake.site import table
from stackshake.site.answers import STATUSES
from stackshake.site.boundaries import BASES
from stackshake.site.folder import MARK
from stackshake.site.overview import Overview, overview_of
from stackshake.site.questions import ENGINE
from stackshake.util.text import line

ASSETS = Path(__file__).with_name("assets")
# With more cells than this, the browser parses a cell's details only when it is opened.
FOLD_ABOVE = 100


def page(sections: Sequence[table.Section], title: str, overview: Overview | None = None) -> str:
    cells = [entry.cell for section in sections for entry in section.entries]
    return _template().render(
        sections=sections,
        overview=overview or overview_of(sections),
        packages=_packages(sections),
        title=title,
        mark=MARK,
        dates=dates(cells),
        folded=len(cells) > FOLD_ABOVE,
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    environment.filters.update(as_yaml=_as_yaml, in_order=_in_order, measurements=_measurements)
    environment.globals.update(
        VERDICTS=facts.VERDICTS,
        STATUSES=STATUSES,
        BASES=BASES,
        ENGINE=ENGINE,
        SERVER_COLUMNS=table.SERVER_COLUMNS,
        tally=table.tally,
        probe_columns=table.probe_columns,
        caveat=table.caveat,
        facts=facts,
    )
    return environment.get_template("index.html")


def dates(cells: Sequence[Cell]) -> str:
    """The days on which the cells were recorded, as a range; empty if none is dated."""
    days = sorted({cell.time[:10] for cell in cells if cell.time})
    return " to ".join(dict.fromkeys(days[:1] + days[-1:]))


def _packages(sections: Sequence[table.Section]) -> dict[str, object]:
    """What the filter searches: every version of each stack, by the anchor of its section and its id.

    Stacks share most of their pins, so each pin is listed once, and a stack holds the places of its own.
    """
    places: dict[tuple[str, str], int] = {}
    stacks: dict[str, dict[str, list[int]]] = {}
    for section in sections:
        stacks[section.anchor] = {
            name: [places.setdefault(pin, len(places)) for pin in versions.items()]
            for name, versions in section.packages.items()
        }
    return {"pins": list(places), "stacks": stacks}


def _as_yaml(entry: Mapping[str, object]) -> str:
    return yaml.safe_dump([dict(entry)], sort_keys=False, allow_unicode=True).rstrip()


def _in_order(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {versions[name]}" for name in sorted(versions, key=facts.headline_first))


def _measurements(data: Mapping[str, object]) -> str:
    """A probe's single values, such as its transport and bandwidth. The JSON has the rest."""
    single = (item for item in data.items() if isinstance(item[1], str | int | float) and item[1] != "")
    return line(", ".join(f"{name}: {value}" for name, value in single))
