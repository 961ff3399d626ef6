"""The answers of `stackshake check` that the page holds, since a browser cannot run it.

Asking them all takes about half a minute, so scripts/build_answers.py stores them beside this module.
`publish` asks again only where its results bear on an answer.
"""

import functools
import gzip
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stackshake.catalogue.components import distribution
from stackshake.checking.model import Check, Measurement
from stackshake.checking.nearest import nearest
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.releases import release_meant
from stackshake.checking.verdict import check
from stackshake.results import facts
from stackshake.results.model import MEASURED, Cell
from stackshake.results.versions import cell_versions
from stackshake.site.questions import GRIDS, TRAINERS, Point, VersionGrid
from stackshake.util.files import digest
from stackshake.util.text import line

STORED = Path(__file__).with_name("answers.json.gz")
# How an answer is drawn: its symbol and its words. Only the first three were measured.
STATUSES = {
    "pass": (facts.VERDICTS["pass"][0], "measured: pass"),
    "partial": (facts.VERDICTS["partial"][0], "measured: partial"),
    "fail": (facts.VERDICTS["fail"][0], "measured: breaks"),
    "breaks": ("×", "breaks, not measured"),
    "caution": ("△", "a warning, not measured"),
    "clear": ("·", "no known problem, not measured"),
    "unknown": ("?", "unknown"),
}
BREAKING = ("fail", "breaks")
_MOST_REASONS = 3
# In a stored text, these stand for the versions that were asked about, so that many answers share it.
_SLOTS = "①②"


class AnswerLine(NamedTuple):
    """A finding, a warning or a measurement."""

    label: str  # as in the terminal: a finding's basis, "warning" or "measured"
    text: str
    failure: str = ""
    finding: str = ""  # its id


class StoredAnswer(NamedTuple):
    """What `check` says of one set of versions."""

    status: str
    reasons: tuple[AnswerLine, ...]
    more: int  # further findings and warnings
    nearest: tuple[str, ...]


class Answers:
    """An answer for each point of each grid. `data` is what the file and the page hold:

    cells    a hash of each recorded cell that the answers draw on
    grids    by name: `axes`, and for each point in order its place in `answers`
    answers  each `StoredAnswer` once, with its reasons and nearest sets as places in `texts`
    """

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._places: dict[str, dict[object, int]] = {"texts": {}, "answers": {}}

    @classmethod
    def blank(cls, cells: Iterable[Cell]) -> "Answers":
        """Answers with an empty place at each point."""
        grids = {grid.name: {"axes": grid.axes(), "points": [None for _ in grid.points()]} for grid in GRIDS}
        return cls({"cells": hashes(cells), "grids": grids, "answers": [], "texts": []})

    def has(self, grid: VersionGrid) -> bool:
        return grid.name in self.data["grids"]

    def axes(self, grid: VersionGrid) -> list[list[str]]:
        return list(self.data["grids"][grid.name]["axes"])

    def status(self, grid: VersionGrid, point: Point) -> str:
        return str(self._packed(grid, point)[0])

    def statuses(self, grid: VersionGrid, row: str) -> list[str]:
        """The statuses of one row, of a grid with two axes."""
        columns = self.axes(grid)[1]
        start = self._place(grid, (row, columns[0]))
        points = self.data["grids"][grid.name]["points"][start : start + len(columns)]
        return [self.data["answers"][number][0] for number in points]

    def get(self, grid: VersionGrid, point: Point) -> StoredAnswer:
        status, reasons, more, near = self._packed(grid, point)
        filled = dict(zip(map(ord, _SLOTS), point, strict=False))
        texts = [AnswerLine(*self.data["texts"][number]) for number in reasons]
        return StoredAnswer(
            status,
            tuple(reason._replace(text=reason.text.translate(filled)) for reason in texts),
            more,
            tuple(self.data["texts"][number] for number in near),
        )

    def put(self, grid: VersionGrid, point: Point, answer: StoredAnswer) -> None:
        reasons = (reason._replace(text=_with_slots(reason.text, point)) for reason in answer.reasons)
        packed = answer._replace(
            reasons=tuple(self._keep("texts", reason) for reason in reasons),
            nearest=tuple(self._keep("texts", option) for option in answer.nearest),
        )
        self.data["grids"][grid.name]["points"][self._place(grid, point)] = self._keep("answers", packed)

    def _keep(self, kind: str, value: object) -> Any:
        if value not in self._places[kind]:
            self._places[kind][value] = len(self.data[kind])
            self.data[kind].append(value)
        return self._places[kind][value]

    def _packed(self, grid: VersionGrid, point: Point) -> Any:
        return self.data["answers"][self.data["grids"][grid.name]["points"][self._place(grid, point)]]

    def _place(self, grid: VersionGrid, point: Point) -> int:
        place = 0
        for axis, version in zip(self.axes(grid), point, strict=True):
            place = place * len(axis) + axis.index(version)
        return place


def ask(grid: VersionGrid, point: Point, records: Records) -> StoredAnswer:
    found = check(*grid.sides(point), records=records)
    runs = [run for run in found.measured if _covers(run, grid)]
    problems = [
        AnswerLine(
            "warning" if problem.warning else problem.basis,
            line(problem.detail, 400),
            problem.failure,
            problem.id,
        )
        for problem in (*found.findings, *found.warnings)
    ]
    reasons = problems[:_MOST_REASONS]
    if not found.findings:
        reasons += (AnswerLine("measured", _told(run)) for run in runs if run.verdict in facts.WORKING)
    reasons += (AnswerLine("no data", f"{distribution(gap.package)} {gap.version}") for gap in found.no_data)
    near = nearest(*grid.sides(point), records=records) if found.findings else ()
    return StoredAnswer(
        _status(found, runs), tuple(reasons), len(problems[_MOST_REASONS:]), tuple(map(str, near))
    )


def stored() -> Answers:
    return Answers(json.loads(gzip.decompress(STORED.read_bytes())))


def answers_with(cells: Sequence[Cell]) -> Answers:
    """What `check --results` says with these cells."""
    answers = stored()
    known = set(answers.data["cells"])
    further = [cell for cell in filter(_is_evidence, cells) if _hash(cell) not in known]
    if not further:
        return answers
    records = Records([*bundled_cells(), *further])
    ids = {cell.id for cell in further}
    stacks = {cell.id: cell for cell in cells if cell.kind == "stack"}
    releases = [(cell, _releases_of_sides(cell, stacks)) for cell in further]
    for grid in filter(answers.has, GRIDS):
        axes = answers.axes(grid)
        points = {point for cell, sides in releases for point in _touched(grid, axes, cell, sides)}
        changed = []
        for point in sorted(points):
            broke = answers.status(grid, point) in BREAKING
            if any(run.id in ids for run in check(*grid.sides(point), records=records).measured):
                answers.put(grid, point, ask(grid, point, records))
            if broke != (answers.status(grid, point) in BREAKING):
                changed.append(point)
        for point in sorted(
            {other for moved in changed for other in _breaking_in_line(answers, grid, moved)}
        ):
            answers.put(grid, point, ask(grid, point, records))
    return answers


def hashes(cells: Iterable[Cell]) -> list[str]:
    return sorted(map(_hash, filter(_is_evidence, cells)))


def _is_evidence(cell: Cell) -> bool:
    return cell.verdict in MEASURED and cell.kind != "drill"


def _hash(cell: Cell) -> str:
    verdict = facts.supported_verdict(cell)
    return digest(cell.kind, cell.id, cell.hardware.label, cell.time, verdict)[:10]


def _releases_of_sides(cell: Cell, stacks: Mapping[str, Cell]) -> list[dict[str, str]]:
    """For each side of a cell, its releases of the packages that some grid has."""
    keys = {key for grid in GRIDS for key in (*grid.keys, *grid.server)}
    sides = [cell_versions(cell, role, stacks.get(name)) for role, name in facts.roles(cell).items()]
    return [{key: release_meant(key, side.get(key, "")) for key in keys} for side in sides]


def _touched(
    grid: VersionGrid, axes: Sequence[Sequence[str]], cell: Cell, sides: Sequence[Mapping[str, str]]
) -> Iterator[Point]:
    """The points that a cell bears on: its own versions and, for a broken stack, all that share one."""
    own = [sides[0][key] for key in grid.keys] + [sides[-1][key] for key in grid.server]
    if all(version in axis for version, axis in zip(own, axes, strict=True)):
        yield tuple(own)
    if facts.supported_verdict(cell) in facts.BROKEN and cell.trainer == cell.server:
        for place, axis in enumerate(axes):
            if own[place] in axis:
                yield from itertools.product(*axes[:place], [own[place]], *axes[place + 1 :])


def _breaking_in_line(answers: Answers, grid: VersionGrid, point: Point) -> Iterator[Point]:
    """The points whose nearest set may change because this one has begun or ceased to break."""
    for place, axis in enumerate(answers.axes(grid)):
        for version in axis:
            other = (*point[:place], version, *point[place + 1 :])
            if answers.status(grid, other) in BREAKING:
                yield other


def _covers(run: Measurement, grid: VersionGrid) -> bool:
    """Whether it tried these very packages together, and not only stacks that have some of them."""
    if run.lacks or run.side != ("pair" if grid.server else "stack") or not run.passed:
        return False
    of_a_framework = not {"framework", "protocol", "rollout"}.isdisjoint(run.passed)
    return of_a_framework or set(TRAINERS).isdisjoint(grid.all_keys)


def _status(found: Check, runs: Sequence[Measurement]) -> str:
    if found.findings:
        return "fail" if found.findings[0].basis == "measured" else "breaks"
    if found.answer == "unknown":
        return "unknown"
    # A failure that may have come of something else is only a warning, but never stands under a pass.
    if runs and all(warning.basis != "measured" for warning in found.warnings):
        return "pass" if all(run.verdict == "pass" for run in runs) else "partial"
    return "caution" if found.warnings else "clear"


def _told(run: Measurement) -> str:
    untested = f", but {', '.join(run.untested)} did not run" if run.untested else ""
    return line(f"{run.id} ({run.hardware}): nothing failed{untested}", 400)


def _with_slots(text: str, point: Point) -> str:
    text = text.translate(dict.fromkeys(map(ord, _SLOTS), "?"))
    for slot, version in zip(_SLOTS, point, strict=False):
        text = _whole(version).sub(slot, text)
    return text


@functools.cache
def _whole(version: str) -> re.Pattern[str]:
    return re.compile(rf"(?<= ){re.escape(version)}(?!\.?\w)")
