"""What changed from one cell to its counterpart, and between two runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from stackshake.catalogue.components import COMPONENTS
from stackshake.results.evidence import (
    Compared,
    Untested,
    compared_run,
    ran,
    shook_hands,
    state_of,
    unimported,
    untested_in,
)
from stackshake.results.facts import (
    BROKEN,
    WORKING,
    failed_probes,
    hardware_name,
    headline_first,
    prediction_text,
    reason,
    roles,
    seen_versions,
    supported_verdict,
)
from stackshake.results.failures import with_blame
from stackshake.results.model import MEASURED, Cell, Hardware, Prediction, ProbeResult
from stackshake.results.versions import mentioned, named_packages, package_key
from stackshake.util.text import count, line

Direction = Literal["worse", "lost", "better", "new", "same"]
Decision = Literal["go", "hold", "together", "no-evidence"]
VersionChanges = Mapping[str, tuple[str | None, str | None]]

EXIT_CODES: Mapping[Decision, int] = {"go": 0, "hold": 1, "together": 1, "no-evidence": 3}
_MOST_CAUSES = 3


@dataclass(frozen=True, kw_only=True)
class CellChange:
    """A cell beside the one that it is judged against."""

    direction: Direction
    old: Cell | None
    new: Cell | None
    blocks: bool = False  # closes the gate
    probes: tuple[str, ...] = ()  # those whose status changed
    detail: str = ""
    versions: Mapping[str, VersionChanges] = field(default_factory=dict)  # by role
    predicted: bool = False  # it is worse by a rule, and not by a measurement

    @property
    def cell(self) -> Cell:
        cell = self.new or self.old
        assert cell
        return cell

    @property
    def cause(self) -> str:
        """A clause that says why it closes the gate."""
        name, names, why = self.cell.id, ", ".join(self.probes), line(self.detail, 300).rstrip(".")
        if self.predicted:
            return f"{name} is {why}"
        if self.direction == "lost":
            if not self.new:
                return f"{name} has no result"
            what = f"{names} of {name}" if names and ran(self.new) else name
            return f"{what} went untested ({why})" if why else f"{what} went untested"
        causes = [_where_it_fails(probe) for probe in failed_probes(self.cell) if probe.name in self.probes]
        if causes:
            return f"{name} fails {'; and '.join(causes[:_MOST_CAUSES])}"
        state = "fails to build" if self.cell.verdict == "unbuildable" else "fails"
        return f"{name} {state}: {why}" if why else f"{name} {state}"


def _where_it_fails(probe: ProbeResult) -> str:
    text = f"at {probe.name}"
    if probe.failure:
        text += f" ({probe.failure})"
    if probe.detail:
        text += f": {line(probe.detail, 300).rstrip('.')}"
    return text


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The gate's answer, and all that led to it."""

    answer: str  # as a sentence
    changes: tuple[CellChange, ...]
    unchanged: int
    packages: Mapping[str, VersionChanges]  # by stack: all that changed in it
    notes: tuple[str, ...] = ()
    decision: Decision = "go"
    compared: tuple[Compared, ...] = ()  # the baseline, then the candidate
    untested: tuple[Untested, ...] = ()
    notable: frozenset[str] = frozenset()  # the `package_key` of each package that is worth showing first

    @property
    def blocked(self) -> bool:
        return self.decision != "go" or any(change.blocks for change in self.changes)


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


def compare_runs(
    old: ResultSet, new: ResultSet, *, allow_predicted: bool = False, asked: Sequence[str] = ()
) -> Comparison:
    """Each cell against its namesake. `asked` are packages whose versions are to be told in any case."""
    judged = [
        compare_cells(before, after, old, new, allow_predicted=allow_predicted)
        for before, after in _namesakes(old.cells, new.cells)
    ]
    decision, answer = _decide(judged, old, new)
    changed = [change.cell.id for change in judged if change.direction != "same" or change.versions]
    return replace(
        summed_up(answer, judged, _notes(judged)),
        decision=decision,
        compared=(
            compared_run("the old run", old.cells, changed, asked),
            compared_run("the new run", new.cells, changed, asked),
        ),
        untested=not_tested(judged, decision),
    )


def _decide(judged: Sequence[CellChange], old: ResultSet, new: ResultSet) -> tuple[Decision, str]:
    blocking = [change for change in judged if change.blocks]
    if not any(map(ran, new.cells)):
        # That a failure was not looked for again is all that such a run can show.
        kept = (change for change in blocking if change.old and supported_verdict(change.old) in WORKING)
        if not any(kept) and all(change.direction == "lost" for change in blocking):
            why = next((f" ({line(text, 300)})" for text in map(reason, new.cells) if text), "")
            return "no-evidence", f"No evidence: the new results measured nothing{why}."
    if blocking:
        return "hold", hold(blocking)
    if gap := next(_gaps(judged, old), ""):
        return "no-evidence", f"No evidence: {gap}."
    if failing := sum(supported_verdict(cell) in BROKEN for cell in new.cells):
        return "go", f"No regression. Failing as before, or as listed: {count(failing, 'cell')}."
    return "go", "No regression."


def _gaps(judged: Sequence[CellChange], old: ResultSet) -> Iterator[str]:
    """Why a run in which nothing got worse is still no evidence for an upgrade."""
    new = [change.new for change in judged if change.new]
    for cell in new:
        if cell.verdict == "error" or (supported_verdict(cell) in WORKING and not ran(cell)):
            yield state_of(cell)
    met = {name for cell in new if shook_hands(cell) for name in roles(cell).values()}
    for change in judged:
        stack = change.new
        if stack and stack.kind == "stack" and stack.id not in met and not stack.known:
            is_unchanged = change.old and change.old.inputs == stack.inputs and not change.versions
            if not is_unchanged:
                yield f"a new or changed stack passed no handshake; {state_of(stack)}"
    if not met:
        yield f"the new results passed no handshake; {state_of(new[0])}"
    if not any(map(_has_outcome, old.cells)):
        yield "the old results measured nothing to compare with"
    if not any(_has_outcome(change.old) and change.new and shook_hands(change.new) for change in judged):
        yield "no cell that passed a handshake has an old result to compare with"


def _has_outcome(cell: Cell | None) -> bool:
    return cell is not None and (ran(cell) or cell.verdict == "unbuildable")


def without_evidence(comparison: Comparison, gap: str) -> Comparison:
    """The comparison, no longer a yes because of `gap`. A hold stays one, and gains it as a note."""
    if comparison.decision == "hold":
        return replace(comparison, notes=(*comparison.notes, f"Besides, {gap}."))
    return replace(comparison, decision="no-evidence", answer=f"No evidence: {gap}.")


def not_tested(judged: Sequence[CellChange], decision: Decision) -> tuple[Untested, ...]:
    """The cells and probes that did not run and, unless the upgrade is held anyway, the packages."""
    untested = untested_in(change.new for change in judged if change.new)
    if decision != "hold":
        for change in judged:
            if change.old and change.new and change.new.kind == "stack":
                untested += unimported(change.old, change.new)
    return tuple(dict.fromkeys(untested))


def _notes(judged: Sequence[CellChange]) -> Iterator[str]:
    stacks = [change for change in judged if change.cell.kind == "stack"]
    gone = [change.cell.id for change in stacks if not change.new and change.blocks]
    added = [change.cell.id for change in stacks if not change.old]
    if len(gone) == len(added) == 1 and gone != added:
        yield f"If {added[0]} replaces {gone[0]}, compare the two: add --from {gone[0]} --to {added[0]}."


def hold(blocking: Sequence[CellChange], decisive: Sequence[CellChange] = ()) -> str:
    """The sentence that holds an upgrade, with the most telling of its `decisive` causes, or of all."""
    worse = sum(change.direction != "lost" for change in blocking)
    lost = len(blocking) - worse
    totals = []
    if worse:
        totals.append(f"{count(worse, 'cell')} got worse")
    if lost:
        totals.append(f"{count(lost, 'cell')} lost coverage")
    in_all = f" In all, {' and '.join(totals)}." if len(blocking) > 1 else ""
    return f"Hold the upgrade: {most_telling(decisive or blocking).cause}.{in_all}"


def most_telling(changes: Iterable[CellChange]) -> CellChange:
    """Measured failures come first, then predicted ones, then lost coverage; and stacks before pairs."""
    return min(
        changes,
        key=lambda change: (change.direction == "lost", change.predicted, change.cell.kind != "stack"),
    )


def summed_up(answer: str, judged: Sequence[CellChange], notes: Iterable[str] = ()) -> Comparison:
    packages: dict[str, VersionChanges] = {}
    for change in judged:
        if change.cell.kind == "stack" and (changed := change.versions.get("stack")):
            packages[change.cell.id] = {**packages.get(change.cell.id, {}), **changed}
    changes = tuple(change for change in judged if change.direction != "same")
    return Comparison(
        answer=answer,
        changes=changes,
        unchanged=len(judged) - len(changes),
        packages=packages,
        notes=tuple(notes),
        decision="hold" if any(change.blocks for change in changes) else "go",
        notable=_notable(judged, {name for changed in packages.values() for name in changed}),
    )


def _notable(judged: Sequence[CellChange], changed: set[str]) -> frozenset[str]:
    """The components, the packages that a stack names, and those that a failure's text mentions."""
    notable = set(COMPONENTS)
    for change in judged:
        for cell in filter(None, (change.old, change.new)):
            notable |= named_packages(cell)
        if changed and change.new and supported_verdict(change.new) in BROKEN:
            texts = [change.new.detail, change.new.log]
            texts += (f"{probe.detail} {probe.log}" for probe in failed_probes(change.new))
            notable |= mentioned(" ".join(texts), changed)
    return frozenset(map(package_key, notable))


def compare_cells(
    before: Cell | None, after: Cell | None, old: ResultSet, new: ResultSet, *, allow_predicted: bool = False
) -> CellChange:
    change = _change_between(before, after)
    if ran(before) and not allow_predicted:
        change = with_predictions(change)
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


def with_predictions(change: CellChange) -> CellChange:
    """The change as `worse`, if it is no worse already and a failure is predicted that is new."""
    found = new_predictions(change)
    mended = change.direction == "better" and change.old and supported_verdict(change.old) in BROKEN
    if change.blocks or mended or not found:
        return change
    probes = tuple(dict.fromkeys(prediction.probe for prediction in found))
    return replace(
        change,
        direction="worse",
        blocks=True,
        predicted=True,
        probes=probes,
        detail=prediction_text(found[0]),
    )


def new_predictions(change: CellChange) -> list[Prediction]:
    """The failures that are predicted of the new cell, and neither predicted nor measured in the old one."""
    seen: set[str | None] = set()
    if change.old:
        seen |= {prediction.failure for prediction in change.old.predictions}
        seen |= {probe.failure for probe in change.old.probes}
    if not change.new:
        return []
    return [prediction for prediction in change.new.predictions if prediction.failure not in seen]


def _change_between(before: Cell | None, after: Cell | None) -> CellChange:
    def change(direction: Direction, probes: Iterable[str] = (), blocks: bool = False) -> CellChange:
        names = tuple(probes)
        turned = [probe for probe in after.probes if probe.name in names] if after else []
        telling = (probe for probe in turned if probe.status != "pass" and probe.detail)
        probe = min(telling, key=lambda probe: probe.blocked_by is not None, default=None)
        why = reason(after) if after else ""
        if probe:
            why = f"{probe.name}: {probe.detail}"
        if direction == "lost" and names and not probe and ran(after):
            why = "no longer among its probes"
        detail = "" if direction in ("better", "same") else why
        return CellChange(
            direction=direction, old=before, new=after, blocks=blocks, probes=names, detail=detail
        )

    was, now = (supported_verdict(cell) if cell else None for cell in (before, after))
    failed = failed_probes(with_blame(after)) if after else []
    if not before or was not in MEASURED or (was, now) == ("unbuildable", "fail"):
        if after and now in BROKEN:
            known = after.known or (failed and all(probe.known for probe in failed))
            return change("new", (probe.name for probe in failed), blocks=not known)
        if not before:
            return change("new")
        return change("better" if now in WORKING else "same")
    if not after:  # a broken stack that is taken out of the matrix is no loss
        return change("lost", blocks=was in WORKING)
    if now not in MEASURED:
        return change("lost", blocks=was != "unbuildable")

    earlier = {probe.name: probe for probe in with_blame(before).probes}
    statuses = {probe.name: probe.status for probe in after.probes}

    def went(start: str, end: str) -> list[str]:
        started = (probe.name for probe in before.probes if probe.status == start)
        return [name for name in started if statuses.get(name, "untested") == end]

    fresh = [probe for probe in failed if _is_new(probe, earlier.get(probe.name))]
    if (was in WORKING and now in BROKEN) or went("pass", "fail") or (was, now) == ("fail", "unbuildable"):
        return change("worse", (probe.name for probe in fresh), blocks=True)
    if unlisted := [probe.name for probe in fresh if not (probe.known or after.known)]:
        return change("worse", unlisted, blocks=True)
    demoted = (was == "pass" and now != "pass") or (before.verdict == "pass" and after.verdict != "pass")
    dropped = went("pass", "untested") + went("fail", "untested")  # a failure not looked for is not mended
    if was != now and not demoted and not after.sides:
        # Another writer need not list every probe of a cell whose verdict rose.
        dropped = [name for name in dropped if name in statuses]
    if demoted or dropped:
        return change("lost", dropped, blocks=True)
    gained = went("fail", "pass") + went("untested", "pass")
    if gained or was != now:
        return change("better", gained)
    return change("new", (probe.name for probe in fresh)) if fresh else change("same")


def _is_new(failed: ProbeResult, earlier: ProbeResult | None) -> bool:
    """Whether a probe did not fail before, or failed in another way or for other packages."""
    if not earlier or earlier.status != "fail":
        return True
    if failed.failure and earlier.failure and failed.failure != earlier.failure:
        return True
    return bool(earlier.detail and set(failed.blames or ()) - set(earlier.blames or ()))


def _changed(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    if not before or not after:  # one side recorded none, which is not the same as having none
        return {}
    names = (name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return {name: (before.get(name), after.get(name)) for name in sorted(names, key=headline_first)}


def _same_cards(before: Cell, after: Cell) -> bool:
    return replace(before.hardware, driver="") == replace(after.hardware, driver="")


def _namesakes(old: Iterable[Cell], new: Iterable[Cell]) -> Iterator[tuple[Cell | None, Cell | None]]:
    by_id: defaultdict[tuple[bool, str], tuple[list[Cell], list[Cell]]] = defaultdict(lambda: ([], []))
    for side, cells in enumerate((old, new)):
        for cell in cells:
            by_id[cell.kind != "stack", cell.id][side].append(cell)
    for _, (befores, afters) in sorted(by_id.items()):
        yield from counterparts(befores, afters)


def counterparts(old: Iterable[Cell], new: Iterable[Cell]) -> Iterator[tuple[Cell | None, Cell | None]]:
    """Results meet on the same hardware, else on the same cards, else with what is left."""
    befores, afters = list(old), list(new)
    rules: tuple[Callable[[Cell, Cell], bool], ...] = (
        lambda before, after: before.hardware.label == after.hardware.label,
        _same_cards,
        lambda before, after: True,
    )
    for fits in rules:
        for before in list(befores):
            if after := next((after for after in afters if fits(before, after)), None):
                befores.remove(before)
                afters.remove(after)
                yield before, after
    yield from ((before, None) for before in befores)
    yield from ((None, after) for after in afters)
