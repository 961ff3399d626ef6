"""The gate from its inputs to its answer: the results, their latest attempts, and the user's files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.fleet.freshness import Freshness, matrix_of
from stackshake.matrix.load import load_matrix
from stackshake.results.attempts import failed_since, load_plan
from stackshake.results.diff import Comparison, ResultSet, compare_runs, without_evidence
from stackshake.results.evidence import Untested, state_of
from stackshake.results.facts import roles
from stackshake.results.gate import compare_stacks
from stackshake.results.merge import current
from stackshake.results.model import MEASURED, Cell
from stackshake.results.store import Loaded
from stackshake.results.versions import package_key


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """What to compare, and against which files."""

    stacks: tuple[str, str] | None = None  # production and the candidate; else two runs are compared
    file: Path | None = None  # the matrix file, where the user names it
    as_recorded: bool = False  # no file is looked at
    allow_predicted: bool = False
    packages: Sequence[str] = ()  # whose versions are told in any case


def run_gate(old: Loaded | None, new: Loaded, new_path: Path, options: GateOptions) -> Comparison:
    """Whether the candidate may go ahead. It is the stack of `new` that `options` names, or all of it."""
    earlier = old.cells if old else ()
    freshness = _freshness(earlier, new.cells, new_path, options)
    cells = _cells_that_count(new.cells, freshness, options)
    waived, asked = options.allow_predicted, options.packages
    if options.stacks:
        production, candidate = options.stacks
        run = ResultSet(current([*earlier, *cells]))
        comparison = compare_stacks(run, production, candidate, allow_predicted=waived, asked=asked)
        judged = [cell for cell in run.cells if candidate in roles(cell).values()]
        # Production may be history. While the file has it, its results must be for that entry too.
        baseline = [cell for cell in run.cells if cell.id == production and not old]
    else:
        run = ResultSet(current(cells))
        comparison = compare_runs(ResultSet(current(earlier)), run, allow_predicted=waived, asked=asked)
        judged, baseline = run.cells, []
    comparison = replace(comparison, notable=comparison.notable.union(map(package_key, asked)))

    gaps = list(_failed_attempts(judged, new))
    if freshness:
        gaps += _outdated(judged, baseline, new.cells, freshness)
        if not options.stacks:
            gaps += _added_stacks(judged, new_path, freshness)
        comparison = _with_limits(comparison, judged, freshness, options)
    elif not options.as_recorded and any(cell.inputs for cell in judged):
        note = "No matrix file of these results was found, so edits since the run are not seen. -f names it."
        comparison = replace(comparison, notes=(*comparison.notes, note))
    if new.damaged or (old and old.damaged):
        gaps.insert(0, "some results are damaged, and what they held was not compared")
    return without_evidence(comparison, gaps[0]) if gaps else comparison


def _freshness(
    old: Sequence[Cell], new: Sequence[Cell], path: Path, options: GateOptions
) -> Freshness | None:
    if options.file:
        return Freshness(options.file, load_matrix(options.file), new)
    if options.as_recorded:
        return None
    if options.stacks:
        found = matrix_of(path, [cell for cell in new if cell.id == options.stacks[1]], options.stacks)
    else:
        found = matrix_of(path, new, (cell.id for cell in (*old, *new)))
    return Freshness(*found, new) if found else None


def _cells_that_count(cells: Sequence[Cell], freshness: Freshness | None, options: GateOptions) -> list[Cell]:
    """An outdated result gives way to a fresh one of its cell. With -f, it also does to none."""
    if not freshness:
        return list(cells)
    if options.file:
        return [*freshness.coverage.found, *freshness.coverage.missing]
    outdated = {id(cell) for cell in cells if freshness.why_outdated(cell)}
    fresh = {cell.id for cell in cells if id(cell) not in outdated}
    return [cell for cell in cells if id(cell) not in outdated or cell.id not in fresh]


def _failed_attempts(judged: Sequence[Cell], results: Loaded) -> Iterator[str]:
    # A merge of shards, or a file saved from --json, has its attempts among the cells.
    attempts = [*results.attempts, *(cell for cell in results.cells if cell.verdict not in MEASURED)]
    attempted = {attempt.id for attempt in attempts}
    for cell in judged:
        if cell.verdict in MEASURED and cell.id in attempted and (attempt := failed_since(cell, attempts)):
            yield f"in its latest attempt, {state_of(attempt)}"


def _outdated(
    judged: Sequence[Cell], baseline: Sequence[Cell], recorded: Sequence[Cell], freshness: Freshness
) -> Iterator[str]:
    checked = [*sorted(judged, key=lambda cell: cell.kind != "stack"), *baseline]
    # With -f, a stand-in has taken the place of each outdated result.
    stand_ins = {cell.id for cell in freshness.coverage.missing}
    counted = {cell.id for cell in checked}
    checked += (cell for cell in recorded if cell.id in stand_ins & counted and cell.inputs)
    for cell in checked:
        # A pair or a baseline that was taken out of the file says nothing against the candidate.
        is_candidate = cell.kind == "stack" and cell not in baseline
        if (is_candidate or freshness.is_planned(cell.id)) and (why := freshness.why_outdated(cell)):
            yield f"{why}; run `stackshake matrix` again"


def _added_stacks(judged: Sequence[Cell], path: Path, freshness: Freshness) -> Iterator[str]:
    """A stack that the run left out on purpose, as with --only, is no gap. One that it never knew is."""
    if plan := load_plan(path):
        known = plan.stacks | {cell.id for cell in judged}
        for stack in freshness.matrix.stacks:
            if stack.id not in known:
                yield f"{stack.id} was added to {freshness.name}, and has not run"


def _with_limits(
    comparison: Comparison, judged: Sequence[Cell], freshness: Freshness, options: GateOptions
) -> Comparison:
    """The comparison, with the planned cells that have no result and what cannot be checked from here."""
    recorded = {cell.id for cell in judged}
    absent = [cell for cell in freshness.coverage.missing if cell.id not in recorded]
    if options.stacks:
        absent = [cell for cell in absent if options.stacks[1] in roles(cell).values()]
    untested, notes = list(comparison.untested), list(comparison.notes)
    if absent:
        why = f"planned in {freshness.name}, and not run"
        untested.append(Untested(what=tuple(cell.id for cell in absent), why=why))
    if unchecked := list(dict.fromkeys(freshness.unchecked(judged))):
        notes.append(f"Not checked for changes, which takes the machine of the run: {'; '.join(unchecked)}.")
    return replace(comparison, untested=tuple(untested), notes=tuple(notes))
