"""The answers of `stackshake check` that the page holds, since a browser cannot run it.

Asking them all takes minutes, so scripts/build_answers.py stores them beside this module.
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
from stackshake.site.questions import GRIDS, SHEETS, Point, Sheet
from stackshake.util.files import digest
from stackshake.util.text import line

STORED = Path(__file__).with_name("answers.json.gz")
# How an answer is drawn: its symbol and its words. Only the first three were measured.
LOOKS = {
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


class Reason(NamedTuple):
    """A finding, a warning or a measurement."""

    label: str  # as in the terminal: a finding's basis, "warning" or "measured"
    text: str
    failure: str = ""
    probe: str = ""


class Answer(NamedTuple):
    """What `check` says of one set of versions."""

    look: str
    reasons: tuple[Reason, ...]
    more: int  # further findings and warnings
    nearest: tuple[str, ...]


class Answers:
    """An answer for each point of each sheet. `data` is what the file and the page hold:

    cells    a hash of each recorded cell that the answers draw on
    sheets   by name: `axes`, and for each point in order its place in `answers`
    answers  each `Answer` once, with its reasons and nearest sets as places in `texts`
    """

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self._places: dict[str, dict[object, int]] = {"texts": {}, "answers": {}}

    @classmethod
    def blank(cls, cells: Iterable[Cell]) -> "Answers":
        """With room for an answer at each point."""
        sheets = {
            each.name: {"axes": each.axes(), "points": [None for _ in each.points()]} for each in SHEETS
        }
        return cls({"cells": hashes(cells), "sheets": sheets, "answers": [], "texts": []})

    def axes(self, sheet: Sheet) -> list[list[str]]:
        return list(self.data["sheets"][sheet.name]["axes"])

    def look(self, sheet: Sheet, point: Point) -> str:
        return str(self._packed(sheet, point)[0])

    def looks(self, sheet: Sheet, row: str) -> list[str]:
        """Those of one row, of a sheet with two axes."""
        columns = self.axes(sheet)[1]
        start = self._place(sheet, (row, columns[0]))
        points = self.data["sheets"][sheet.name]["points"][start : start + len(columns)]
        return [self.data["answers"][each][0] for each in points]

    def get(self, sheet: Sheet, point: Point) -> Answer:
        look, reasons, more, near = self._packed(sheet, point)
        filled = dict(zip(map(ord, _SLOTS), point, strict=False))
        texts = [Reason(*self.data["texts"][number]) for number in reasons]
        return Answer(
            look,
            tuple(each._replace(text=each.text.translate(filled)) for each in texts),
            more,
            tuple(self.data["texts"][number] for number in near),
        )

    def put(self, sheet: Sheet, point: Point, answer: Answer) -> None:
        reasons = (each._replace(text=_with_slots(each.text, point)) for each in answer.reasons)
        packed = answer._replace(
            reasons=tuple(self._keep("texts", each) for each in reasons),
            nearest=tuple(self._keep("texts", each) for each in answer.nearest),
        )
        self.data["sheets"][sheet.name]["points"][self._place(sheet, point)] = self._keep("answers", packed)

    def _keep(self, kind: str, value: object) -> Any:
        if value not in self._places[kind]:
            self._places[kind][value] = len(self.data[kind])
            self.data[kind].append(value)
        return self._places[kind][value]

    def _packed(self, sheet: Sheet, point: Point) -> Any:
        return self.data["answers"][self.data["sheets"][sheet.name]["points"][self._place(sheet, point)]]

    def _place(self, sheet: Sheet, point: Point) -> int:
        place = 0
        for axis, version in zip(self.axes(sheet), point, strict=True):
            place = place * len(axis) + axis.index(version)
        return place


def ask(sheet: Sheet, point: Point, records: Records) -> Answer:
    found = check(*sheet.sides(point), records=records)
    runs = [each for each in found.measured if _covers(each, sheet)]
    problems = [
        Reason("warning" if each.warning else each.basis, line(each.detail, 400), each.failure, each.probe)
        for each in (*found.findings, *found.warnings)
    ]
    reasons = problems[:_MOST_REASONS]
    if not found.findings:
        reasons += (Reason("measured", _told(each)) for each in runs if each.verdict in facts.WORKING)
    reasons += (Reason("no data", f"{distribution(each.package)} {each.version}") for each in found.no_data)
    near = nearest(*sheet.sides(point), records=records) if found.findings else ()
    return Answer(_look(found, runs), tuple(reasons), len(problems[_MOST_REASONS:]), tuple(map(str, near)))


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
    for sheet in SHEETS:
        axes = answers.axes(sheet)
        points = {point for cell in further for point in _touched(sheet, axes, cell, stacks)}
        turned = []
        for point in sorted(points):
            broke = answers.look(sheet, point) in BREAKING
            if any(each.id in ids for each in check(*sheet.sides(point), records=records).measured):
                answers.put(sheet, point, ask(sheet, point, records))
            turned += [point] * (broke != (answers.look(sheet, point) in BREAKING))
        for point in sorted({other for each in turned for other in _offered(answers, sheet, each)}):
            answers.put(sheet, point, ask(sheet, point, records))
    return answers


def hashes(cells: Iterable[Cell]) -> list[str]:
    return sorted(map(_hash, filter(_is_evidence, cells)))


def _is_evidence(cell: Cell) -> bool:
    return cell.verdict in MEASURED and cell.kind != "drill"


def _hash(cell: Cell) -> str:
    verdict = facts.supported_verdict(cell)
    return digest(cell.kind, cell.id, cell.hardware.label, cell.time, verdict)[:10]


def _touched(
    sheet: Sheet, axes: Sequence[Sequence[str]], cell: Cell, stacks: Mapping[str, Cell]
) -> Iterator[Point]:
    """The cell's own versions. A stack that is broken by itself is so beside any other package too."""
    sides = [_versions(cell, role, stacks.get(name)) for role, name in facts.roles(cell).items()]
    own = [
        release_meant(key, side.get(key, ""))
        for keys, side in ((sheet.keys, sides[0]), (sheet.server, sides[-1]))
        for key in keys
    ]
    if all(version in axis for version, axis in zip(own, axes, strict=True)):
        yield tuple(own)
    if facts.supported_verdict(cell) in facts.BROKEN and cell.trainer == cell.server:
        for place, axis in enumerate(axes):
            if own[place] in axis:
                yield from itertools.product(*axes[:place], [own[place]], *axes[place + 1 :])


def _versions(cell: Cell, role: str, stack: Cell | None) -> Mapping[str, str]:
    """A stack that could not be built has only the versions that were asked for."""
    side = cell.sides.get(role)
    asked = {key: str(value) for key, value in side.entry.items()} if side else {}
    return facts.seen_versions(cell, role) or (facts.seen_versions(stack) if stack else {}) or asked


def _offered(answers: Answers, sheet: Sheet, point: Point) -> Iterator[Point]:
    """The points whose nearest set may change because this one has begun or ceased to break."""
    axes, works = answers.axes(sheet), answers.look(sheet, point) not in BREAKING
    for place, (key, axis) in enumerate(zip(sheet.all_keys, axes, strict=True)):
        for other in ((*point[:place], version, *point[place + 1 :]) for version in axis):
            if near := answers.get(sheet, other).nearest:
                yield from [other] * (works or any(f"{key} {point[place]}" in each for each in near))


def _covers(run: Measurement, sheet: Sheet) -> bool:
    """Whether it tried these very packages together, and not only stacks that have some of them."""
    if run.lacks or run.side != ("pair" if sheet.server else "stack") or not run.passed:
        return False
    of_a_framework = not {"framework", "protocol"}.isdisjoint(run.passed)
    return of_a_framework or set(GRIDS).isdisjoint(sheet.all_keys)


def _look(found: Check, runs: Sequence[Measurement]) -> str:
    if found.findings:
        return "fail" if found.findings[0].basis == "measured" else "breaks"
    if found.answer == "unknown":
        return "unknown"
    # A failure that may have come of something else is only a warning, but never stands under a pass.
    if runs and all(each.basis != "measured" for each in found.warnings):
        return "pass" if all(each.verdict == "pass" for each in runs) else "partial"
    return "caution" if found.warnings else "clear"


def _told(run: Measurement) -> str:
    untested = f", but {', '.join(run.untested)} did not run" * bool(run.untested)
    return line(f"{run.id} ({run.hardware}): nothing failed{untested}", 400)


def _with_slots(text: str, point: Point) -> str:
    text = text.translate(dict.fromkeys(map(ord, _SLOTS), "?"))
    for slot, version in zip(_SLOTS, point, strict=False):
        text = _whole(version).sub(slot, text)
    return text


@functools.cache
def _whole(version: str) -> re.Pattern[str]:
    return re.compile(rf"(?<= ){re.escape(version)}(?!\.?\w)")
