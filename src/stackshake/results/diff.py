"""What changed between two runs, or between two stacks of one run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from stackshake.results.facts import (
    BROKEN,
    WORKING,
    hardware_name,
    headline_first,
    reason,
    roles,
    seen_versions,
    supported_verdict,
)
from stackshake.results.model import MEASURED, Cell, Hardware
from stackshake.util.text import count

Direction = Literal["worse", "lost", "better", "new", "same"]
VersionChanges = Mapping[str, tuple[str | None, str | None]]


@dataclass(frozen=True, kw_only=True)
class Change:
    direction: Direction
    old: Cell | None
    new: Cell | None
    blocks: bool = False  # closes the gate
    probes: tuple[str, ...] = ()  # those that turned
    detail: str = ""
    versions: Mapping[str, VersionChanges] = field(default_factory=dict)  # by role

    @property
    def cell(self) -> Cell:
        cell = self.new or self.old
        assert cell
        return cell


@dataclass(frozen=True, kw_only=True)
class Comparison:
    answer: str
    changes: tuple[Change, ...]
    unchanged: int
    packages: Mapping[str, VersionChanges]  # by stack: all that its lock changed
    notes: tuple[str, ...] = ()

    @property
    def blocked(self) -> bool:
        return any(change.blocks for change in self.changes)


class ResultSet:
    """The current cells of one set of results."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.cells = [cell for cell in cells if cell.kind != "drill"]
        self._places = {(cell.kind, *roles(cell).values(), cell.hardware.label): cell for cell in self.cells}

    def stack(self, name: str, hardware: Hardware) -> Cell | None:
        return self._places.get(("stack", name, hardware.label))

    def pair(self, trainer: str, server: str, hardware: Hardware) -> Cell | None:
        return self._places.get(("pair", trainer, server, hardware.label))

    def versions(self, cell: Cell, role: str) -> Mapping[str, str]:
        stack = self.stack(roles(cell)[role], cell.hardware)
        return seen_versions(cell, role) or (seen_versions(stack) if stack else {})


def compare_runs(old: ResultSet, new: ResultSet) -> Comparison:
    judged = [compare_cells(before, after, old, new) for before, after in _counterparts(old.cells, new.cells)]
    worse = sum(change.direction == "worse" for change in judged)
    lost = sum(change.direction == "lost" and change.blocks for change in judged)
    failing = sum(change.direction == "new" and supported_verdict(change.cell) in BROKEN for change in judged)
    parts = [
        f"{count(worse, 'cell')} got worse" if worse else "",
        f"{count(lost, 'cell')} no longer {'tests' if lost == 1 else 'test'} what passed" if lost else "",
    ]
    answer = f"Hold the upgrade: {' and '.join(filter(None, parts))}." if worse or lost else "No regression."
    if failing:
        answer += f" Failing, with no earlier result to compare with: {count(failing, 'cell')}."
    if not any(cell.verdict in MEASURED for cell in new.cells):
        answer += " The new results measured nothing."
    return summed_up(answer, judged)


def summed_up(answer: str, judged: Sequence[Change], notes: Iterable[str] = ()) -> Comparison:
    packages: dict[str, VersionChanges] = {}
    for change in judged:
        if change.cell.kind == "stack" and (changed := change.versions.get("stack")):
            packages[change.cell.id] = {**packages.get(change.cell.id, {}), **changed}
    changes = tuple(change for change in judged if change.direction != "same")
    unchanged = len(judged) - len(changes)
    return Comparison(
        answer=answer, changes=changes, unchanged=unchanged, packages=packages, notes=tuple(notes)
    )


def compare_cells(before: Cell | None, after: Cell | None, old: ResultSet, new: ResultSet) -> Change:
    change = _turn(before, after)
    if not before or not after:
        return change
    if before.hardware.label != after.hardware.label and after.hardware != Hardware():
        moved = f"was on {hardware_name(before.hardware)}"
        change = replace(change, detail="; ".join(filter(None, [change.detail, moved])))
        if before.verdict == "pass" and not change.blocks and not _same_cards(before, after):
            change = replace(change, direction="lost", blocks=before.hardware != Hardware())
    if change.direction == "same" and after.kind != "stack":
        return change
    versions = {
        role: _changed(old.versions(before, role), new.versions(after, role)) for role in roles(after)
    }
    if "stack" in before.sides and "stack" in after.sides and after.kind == "stack":
        locked = _changed(before.sides["stack"].packages, after.sides["stack"].packages)
        versions["stack"] |= {name: pins for name, pins in locked.items() if name not in versions["stack"]}
    return replace(change, versions={role: changed for role, changed in versions.items() if changed})


def _turn(before: Cell | None, after: Cell | None) -> Change:
    def change(direction: Direction, probes: Iterable[str] = (), blocks: bool = False) -> Change:
        names = tuple(probes)
        turned = (probe for probe in (after.probes if after else ()) if probe.name in names)
        rung = next((probe for probe in turned if probe.status != "pass" and probe.detail), None)
        why = f"{rung.name}: {rung.detail}" if rung else reason(after) if after else ""
        detail = "" if direction in ("better", "same") else why
        return Change(direction=direction, old=before, new=after, blocks=blocks, probes=names, detail=detail)

    was, now = (supported_verdict(cell) if cell else None for cell in (before, after))
    if not before or was not in MEASURED:
        if before and now in WORKING:
            return change("better")
        return change("new" if not before or now in BROKEN else "same")
    if not after or now not in MEASURED:
        return change("lost", blocks=was in WORKING)

    statuses = {probe.name: probe.status for probe in after.probes}

    def went(start: str, end: str) -> list[str]:
        started = (probe.name for probe in before.probes if probe.status == start)
        return [name for name in started if statuses.get(name, "untested") == end]

    if was in WORKING and now in BROKEN:
        return change("worse", (name for name, status in statuses.items() if status == "fail"), blocks=True)
    if went("pass", "fail") or (was, now) == ("fail", "unbuildable"):
        return change("worse", went("pass", "fail"), blocks=True)
    demoted = (was == "pass" and now != "pass") or (before.verdict == "pass" and after.verdict != "pass")
    # A cell whose verdict rose may list other probes than before. Those that it leaves out are not lost.
    dropped = [name for name in went("pass", "untested") if name in statuses or was == now or demoted]
    if demoted or dropped:
        return change("lost", dropped, blocks=True)
    if went("fail", "untested") and now != "pass":  # a failure that is no longer looked for is not mended
        return change("lost", went("fail", "untested"))
    gained = went("fail", "pass") + went("untested", "pass")
    if gained or was != now:
        return change("better", gained)
    return change("new", went("untested", "fail")) if went("untested", "fail") else change("same")


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    if not before or not after:  # one side recorded none, which is not the same as having none
        return {}
    names = (name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return {name: (before.get(name), after.get(name)) for name in sorted(names, key=headline_first)}


def _same_cards(before: Cell, after: Cell) -> bool:
    return replace(before.hardware, driver="") == replace(after.hardware, driver="")


def _counterparts(old: Iterable[Cell], new: Iterable[Cell]) -> Iterator[tuple[Cell | None, Cell | None]]:
    """Cells of one id meet on the same hardware, else on the same cards, else with what is left."""
    namesakes: defaultdict[tuple[bool, str], tuple[list[Cell], list[Cell]]] = defaultdict(lambda: ([], []))
    for side, cells in enumerate((old, new)):
        for cell in cells:
            namesakes[cell.kind != "stack", cell.id][side].append(cell)
    rules: tuple[Callable[[Cell, Cell], bool], ...] = (
        lambda before, after: before.hardware.label == after.hardware.label,
        _same_cards,
        lambda before, after: True,
    )
    for _, (befores, afters) in sorted(namesakes.items()):
        for fits in rules:
            for before in list(befores):
                if after := next((after for after in afters if fits(before, after)), None):
                    befores.remove(before)
                    afters.remove(after)
                    yield before, after
        yield from ((before, None) for before in befores)
        yield from ((None, after) for after in afters)
