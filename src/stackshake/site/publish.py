"""Every file of the site, from the current cells."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from stackshake.results.model import FORMAT, Cell
from stackshake.site.badges import badge_path, badges
from stackshake.site.folder import MARK
from stackshake.site.markdown import compatibility_markdown
from stackshake.site.overview import overview_of
from stackshake.site.page import ASSETS, page
from stackshake.site.table import Entry, Section, arrange, tally

SCHEMA = "compatibility.schema.json"


def site_files(cells: Sequence[Cell], title: str, asked: Sequence[str] = ()) -> dict[str, str]:
    """The content of each file, by its path in the site. The same cells always give the same bytes."""
    sections = arrange(cells, asked)
    overview = overview_of(sections)
    return {
        **badges(sections),
        SCHEMA: (ASSETS / SCHEMA).read_text(encoding="utf-8"),
        "compatibility.json": _json(sections, title),
        "compatibility.md": compatibility_markdown(sections, title, overview),
        "index.html": page(sections, title, overview),
    }


def _json(sections: Sequence[Section], title: str) -> str:
    """A results document with the page's further facts, so that `diff` reads it too."""
    # A cell that no runner reported may stand in several sections.
    records = {
        (entry.cell.kind, entry.cell.id, entry.cell.hardware.label): _record(entry, section)
        for section in sections
        for entry in section.entries
    }
    head = {"$schema": SCHEMA, "generator": MARK, "format": FORMAT, "title": title, "counts": tally(sections)}
    return json.dumps({**head, "cells": list(records.values())}, separators=(",", ":")) + "\n"


def _record(entry: Entry, section: Section) -> dict[str, object]:
    failure = entry.failure
    nearest = ((option, section.entry(option.trainer, option.server).cell) for option in entry.nearest)
    return {
        **asdict(entry.cell),
        "command": entry.command,
        "link": f"index.html#{entry.anchor}",
        "badge": badge_path(entry),
        "rung": entry.failed.name if entry.failed else None,
        "cause": failure.cause if failure else None,
        "fix": failure.fix if failure else None,
        "nearest": [
            {"change": option.change, "id": cell.id, "result": cell.verdict} for option, cell in nearest
        ],
    }
