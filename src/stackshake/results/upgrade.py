"""Production against candidate: two stacks of one run, alone, each with itself, and mixed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stackshake.errors import InputError
from stackshake.results.diff import Change, Comparison, ResultSet, compare_cells, summed_up
from stackshake.results.facts import BROKEN, WORKING, reason, roles, supported_verdict
from stackshake.results.model import MEASURED, Cell, Hardware
from stackshake.util.text import did_you_mean, line


def compare_stacks(run: ResultSet, source: str, target: str) -> Comparison:
    names = {name for cell in run.cells for name in roles(cell).values()}
    for option, name in (("--from", source), ("--to", target)):
        if name not in names:
            raise InputError(f"{option}: no stack {name!r} in these results{line(did_you_mean(name, names))}")
    if source == target:
        raise InputError("--from and --to name the same stack")
    involved = (cell for cell in run.cells if {source, target} & set(roles(cell).values()))
    machines = [machine for _, machine in sorted({c.hardware.label: c.hardware for c in involved}.items())]

    def on(machine: Hardware, trainer: str, server: str | None = None) -> Cell | None:
        return run.pair(trainer, server, machine) if server else run.stack(trainer, machine)

    own: list[Change] = []
    mixed: list[Change] = []
    others: list[Change] = []
    for machine in machines:
        alone = (on(machine, source), on(machine, target))
        together = (on(machine, source, source), on(machine, target, target))
        own += (_gate(run, *cells) for cells in (alone, together) if any(cells))
        for cell in filter(None, (on(machine, source, target), on(machine, target, source))):
            mixed.append(_gate(run, together[0], cell))
        for other in sorted(names - {source, target}):
            as_trainer = (on(machine, source, other), on(machine, target, other))
            as_server = (on(machine, other, source), on(machine, other, target))
            # Shown, but no part of the gate: nothing says that these stacks meet in production.
            others += (
                replace(compare_cells(*c, run, run), blocks=False) for c in (as_trainer, as_server) if all(c)
            )
    if not any(change.new and supported_verdict(change.new) in MEASURED for change in own):
        own = [replace(change, direction="lost", blocks=True) for change in own]
    return summed_up(_answer(own, mixed, target), own + mixed + others, _notes(own, mixed, others))


def _gate(run: ResultSet, before: Cell | None, after: Cell | None) -> Change:
    """As between two runs; but here a failure counts even where production has no result."""
    change = compare_cells(before, after, run, run)
    if change.direction == "new" and supported_verdict(change.cell) in BROKEN:
        return replace(change, direction="worse", blocks=True)
    return change


def _answer(own: Sequence[Change], mixed: Sequence[Change], target: str) -> str:
    if any(change.direction == "worse" for change in own):
        return f"Hold the upgrade: {target} fails where the stack that it replaces does not."
    if any(change.blocks for change in own):
        return f"Hold the upgrade: {target} was not tested far enough to tell."
    if any(change.direction == "worse" for change in mixed):
        return "The mixed pairs are all that got worse: upgrade both sides together."
    if any(change.blocks for change in mixed):
        return "Hold the upgrade: the mixed pairs were not tested far enough to tell."
    if _with_verdict(own, BROKEN):
        return f"No regression, but {target} fails as the stack that it replaces does."
    if _with_verdict([*own, *mixed], {"partial"}):
        return "No regression in what could run; some probes could not."
    return "No regression."


def _notes(own: Sequence[Change], mixed: Sequence[Change], others: Sequence[Change]) -> Iterator[str]:
    if len({cell.id for cell in _with_verdict(mixed, MEASURED)}) < 2:
        yield "The mixed pairs were not both measured, so nothing is known of upgrading one side first."
    for cell in _with_verdict([*own, *mixed], WORKING):
        for prediction in cell.predictions:
            yield f"Predicted, not measured: {cell.id} fails at {prediction.probe}: {prediction.detail}"
    for change in own:
        if change.direction == "same" and supported_verdict(change.cell) in BROKEN:
            yield f"Failing before and after: {change.cell.id}: {reason(change.cell)}"
    if any(change.direction in ("worse", "lost") for change in others):
        yield "Pairs with other stacks are listed, and do not decide the answer or the exit code."


def _with_verdict(changes: Iterable[Change], verdicts: Iterable[str]) -> list[Cell]:
    wanted = set(verdicts)
    return [change.new for change in changes if change.new and supported_verdict(change.new) in wanted]
