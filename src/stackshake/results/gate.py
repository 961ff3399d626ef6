"""Production against candidate: two stacks of one run, alone, with themselves, mixed, and with others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stackshake.errors import InputError
from stackshake.results.diff import (
    CellChange,
    Comparison,
    Decision,
    ResultSet,
    compare_cells,
    counterparts,
    hold,
    most_telling,
    new_predictions,
    not_tested,
    summed_up,
    with_predictions,
)
from stackshake.results.evidence import compared_stacks, ran, shook_hands, state_of
from stackshake.results.facts import (
    BROKEN,
    WORKING,
    moment,
    prediction_parts,
    reason,
    roles,
    supported_verdict,
)
from stackshake.results.model import MEASURED, Cell
from stackshake.util.text import did_you_mean, line

_Place = tuple[str, ...]  # a stack's id, or a trainer's and a server's


def compare_stacks(
    run: ResultSet, source: str, target: str, *, allow_predicted: bool = False, asked: Sequence[str] = ()
) -> Comparison:
    """Whether `target` can replace `source`. `asked` are packages whose versions are told in any case."""
    names = {name for cell in run.cells for name in roles(cell).values()}
    for option, name in (("--from", source), ("--to", target)):
        if name not in names:
            raise InputError(f"{option}: no stack {name!r} in these results{line(did_you_mean(name, names))}")
    if source == target:
        raise InputError("--from and --to name the same stack")
    upgrade = _Upgrade(run, source, target, sorted(names - {source, target}), allow_predicted)
    decision, answer = upgrade.decide()
    return replace(
        summed_up(answer, upgrade.changes, upgrade.notes()),
        decision=decision,
        compared=tuple(compared_stacks([source, target], upgrade.cells, asked)),
        untested=not_tested(upgrade.changes, decision),
    )


class _Upgrade:
    """The cells of two stacks, each of the candidate's beside the one of production's that it replaces."""

    def __init__(
        self, run: ResultSet, source: str, target: str, partners: Sequence[str], allow_predicted: bool
    ) -> None:
        self._run, self._source, self._target = run, source, target
        self._allow_predicted = allow_predicted
        self.cells = _as_last_run(run.cells, target)
        self._at: defaultdict[_Place, list[Cell]] = defaultdict(list)
        for cell in self.cells:
            self._at[tuple(roles(cell).values())].append(cell)
        self._unpaired: list[str] = []

        # A candidate with one role replaces production in that role alone.
        role = self._role(target)
        self._own = self._judge((source,), (target,))
        if role == "both":
            self._own += self._judge((source, source), (target, target))
        mixed = [
            change
            for place in ((source, target), (target, source))
            for change in self._judge((source, source), place)
            if change.new
        ]
        self._mixed = mixed if role == "both" else []
        self._others = [] if role == "both" else mixed
        for partner in partners:
            if role != "server":
                self._others += self._with_partner(partner, (source, partner), (target, partner))
            if role != "trainer":
                self._others += self._with_partner(partner, (partner, source), (partner, target))
        self.changes = [*self._own, *self._mixed, *self._others]

    def decide(self) -> tuple[Decision, str]:
        worse = [change for change in self.changes if change.blocks and change.direction == "worse"]
        # What the runner failed to run shows nothing, and neither do the pairs of a stack that was not run.
        lost = [
            change
            for change in self.changes
            if change.blocks and change.direction == "lost" and not _is_error(change.new)
            if self._was_run(self._target)
        ]
        unmixed = [change for change in worse + lost if change not in self._mixed]
        if unmixed or (lost and not worse):
            return "hold", hold(worse + lost, unmixed)
        gap = next(self._gaps(), "")
        if worse:
            doubtful = (change for change in self._own if change.blocks or _is_error(change.new))
            if not self._shook_hands() or not all(ran(change.new) for change in doubtful):
                return "hold", f"{hold(worse)} Nothing shows that {self._target} works with itself."
            how = "are predicted to get worse" if all(change.predicted for change in worse) else "got worse"
            advice = f"The mixed pairs are all that {how}: upgrade both sides together."
            waiver = " --allow-predicted waives predictions." if most_telling(worse).predicted else ""
            return "together", f"{advice} {most_telling(worse).cause}.{waiver}"
        if gap:
            return "no-evidence", f"No evidence: {gap}. The upgrade was not tested far enough to tell."
        verdicts = {supported_verdict(change.new) for change in self.changes if change.new}
        if any(change.new and supported_verdict(change.new) in BROKEN for change in self._own):
            return "go", f"No regression, but {self._target} fails as {self._source} does, or as is listed."
        return "go", "No regression." if verdicts == {"pass"} else "No regression in what could run."

    def notes(self) -> Iterator[str]:
        target = self._target
        if not any(change.cell.kind == "pair" for change in self.changes):
            yield f"{target} is in no pair, so nothing is known of how it works with another stack."
        elif (
            self._role(target) == "both"
            and len({change.cell.id for change in self._mixed if ran(change.new)}) < 2
        ):
            yield "The mixed pairs were not both measured, so nothing is known of upgrading one side first."
        if self._unpaired:
            yield f"Not compared, as {target} has no such pair: {', '.join(dict.fromkeys(self._unpaired))}."
        for change in self.changes:
            if not change.new or change.predicted or supported_verdict(change.cell) in BROKEN:
                continue
            for prediction in change.new.predictions:
                is_waived = self._allow_predicted and prediction in new_predictions(change)
                probe = f"{prediction.probe} (waived)" if is_waived else prediction.probe
                why = prediction_parts(prediction)[1]
                yield f"Predicted, not measured: {change.cell.id} fails at {probe}: {why}"
        for cell in (change.cell for change in self.changes if change.direction == "same"):
            if supported_verdict(cell) in BROKEN:
                yield f"Failing before and after: {cell.id}: {reason(cell) or cell.verdict}"

    def _gaps(self) -> Iterator[str]:
        """Why there is nothing to compare."""
        for name in (self._source, self._target):
            if not self._was_run(name):
                yield next(map(state_of, self._at[name,]), f"{name} has no result of its own")
        if {self._role(self._source), self._role(self._target)} == {"trainer", "server"}:
            yield f"one of {self._source} and {self._target} is a trainer, and the other a server"
        for change in self.changes:
            if change.new or change.cell.kind == "pair":
                yield from (state_of(cell) for cell in (change.old, change.new) if cell and _is_error(cell))
        pairs = [change.new for change in self.changes if change.new and change.new.kind == "pair"]
        works = any(supported_verdict(cell) in WORKING for cell in self._at[self._target,])
        if pairs and works and not any(map(ran, pairs)):
            yield f"no pair of {self._target} was measured; {state_of(pairs[0])}"
        for pair in pairs:
            if supported_verdict(pair) in WORKING and not ran(pair):
                yield state_of(pair)
        if not self._shook_hands():
            yield f"{self._target} passed no handshake; {state_of(self._at[self._target,][0])}"

    def _shook_hands(self) -> bool:
        return any(shook_hands(change.new) for change in self.changes if change.new)

    def _was_run(self, name: str) -> bool:
        return any(map(ran, self._at[name,]))

    def _role(self, name: str) -> str:
        entries = (side.entry for cell in self._at[name,] for side in cell.sides.values())
        return next(
            (entry["role"] for entry in entries if entry.get("role") in ("trainer", "server")), "both"
        )

    def _with_partner(self, partner: str, old: _Place, new: _Place) -> list[CellChange]:
        # With `pairs: neighbours`, the next release in the list meets only one of the two, and is no partner.
        peer = all(self._at[name, name] for name in (partner, self._target)) and self._at[old[::-1]]
        if peer and not self._at[new] and self._role(partner) == "both":
            self._unpaired += (cell.id for cell in self._at[old])
            return []
        return self._judge(old, new, new_partner=bool(self._at[partner, partner] and not self._at[old]))

    def _judge(self, old: _Place, new: _Place, new_partner: bool = False) -> list[CellChange]:
        changes = []
        for before, after in counterparts(self._at[old], self._at[new]):
            change = compare_cells(before, after, self._run, self._run, allow_predicted=True)
            if change.direction == "new" and change.blocks:
                change = replace(change, direction="worse")
            elif change.direction == "better" and before and before.verdict not in MEASURED:
                change = replace(change, direction="new")
            changes.append(change if self._allow_predicted or new_partner else with_predictions(change))
        return changes


def _is_error(cell: Cell | None) -> bool:
    return cell is not None and cell.verdict == "error"


def _as_last_run(cells: Sequence[Cell], name: str) -> list[Cell]:
    """Without what other hardware measured of a stack before its entry in the matrix file was edited."""
    own = [cell for cell in cells if (cell.kind, cell.id) == ("stack", name) and "stack" in cell.sides]
    entry = max(own, key=moment).sides["stack"].entry if own else None
    stale = {cell.hardware for cell in own if entry and cell.sides["stack"].entry not in (entry, {})}
    return [cell for cell in cells if cell.hardware not in stale or name not in roles(cell).values()]
