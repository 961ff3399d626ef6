"""Known failures, and the exit code of a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from stackshake.catalogue.probes import STATIC_CHECKS, roles_of
from stackshake.matrix.model import KnownFailure, Matrix
from stackshake.results.model import MEASURED, Cell, ProbeResult


def with_known(cell: Cell, known: Sequence[KnownFailure], of_sides: Sequence[ProbeResult] = ()) -> Cell:
    """Mark what the matrix file excuses today. The verdict stays as it is.

    `of_sides` are the known failures of a pair's stacks, from `known_alone`.
    """
    reasons = {entry.probe: entry.reason for entry in known if _matches(entry, cell)}
    blocker = {probe.name: probe.blocked_by for probe in cell.probes}

    def reason(name: str | None) -> str | None:
        seen = set()
        while name and name not in reasons and name not in seen:
            seen.add(name)
            name = blocker.get(name)
        return reasons.get(name or "")

    def excuse_of(probe: ProbeResult) -> str | None:
        if probe.status == "untested":
            return next((alone.known for alone in of_sides if alone.name == probe.blocked_by), None)
        if probe.status != "fail":
            return None
        if excuse := reason(probe.name):
            return excuse
        # A package that does not load in a stack does not load in its pairs either.
        for alone in of_sides:
            if probe.failure and alone.name in STATIC_CHECKS and alone.failure == probe.failure:
                return alone.known
        return None

    probes = tuple(replace(probe, known=excuse_of(probe)) for probe in cell.probes)
    passing = {probe.name for probe in probes if probe.status == "pass"}
    if probes:
        passing.add("build")
    passes = {name: f"{name} is listed as a known failure, and passes" for name in passing}
    notes = [note for note in cell.notes if note not in passes.values()]
    notes += [passes[name] for name in reasons if name in passes]
    excuses = [probe.known for probe in probes if probe.status == "fail"]
    excuse = cell.known if cell.verdict == "untested" else None  # a pair whose broken side is excused
    if cell.verdict == "untested" and of_sides:
        excuse = excuse or of_sides[0].known
    elif cell.verdict == "unbuildable":
        excuse = reasons.get("build")
    elif cell.verdict == "fail" and excuses and all(excuses):
        excuse = excuses[0]
    return replace(cell, probes=probes, notes=tuple(notes), known=excuse)


def known_alone(own_cells: Iterable[Cell | None]) -> list[ProbeResult]:
    """The known failures of a pair's stacks. Each has a `detail` that names its side."""
    found = {
        probe.name: replace(probe, detail=f"{probe.name} is a known failure of the {role}, {cell.id}")
        for role, cell in zip(roles_of(2), own_cells, strict=True)
        if cell and cell.known
        for probe in cell.probes
        if probe.status == "fail"
    }
    return list(found.values())


def left_out(of_sides: Iterable[ProbeResult]) -> list[ProbeResult]:
    """What a pair records for the probes that one of its stacks is known to fail, and does not run."""
    return [
        ProbeResult(name=probe.name, status="untested", detail=probe.detail, blocked_by=probe.name)
        for probe in of_sides
    ]


def unmatched(matrix: Matrix) -> Iterator[str]:
    """A warning for each item of `known_failures` that can excuse nothing."""
    if not matrix.known_failures:
        return
    cells = [Cell(kind="stack", id=stack.id, verdict="untested") for stack in matrix.stacks]
    cells += (
        Cell(kind="pair", id=pair.id, verdict="untested", trainer=pair.trainer.id, server=pair.server.id)
        for pair in matrix.pairs
    )
    for number, entry in enumerate(matrix.known_failures, 1):
        if not any(_matches(entry, cell) for cell in cells):
            what = f"stack {entry.stack!r}" if entry.stack else f"pair '{entry.trainer}+{entry.server}'"
            yield f"item {number} of known_failures matches nothing: there is no {what}"


def _matches(entry: KnownFailure, cell: Cell) -> bool:
    if cell.kind == "pair":
        sides = ((cell.trainer, entry.trainer), (cell.server, entry.server))
        return all(name and pattern and fnmatchcase(name, pattern) for name, pattern in sides)
    return bool(entry.stack and fnmatchcase(cell.id, entry.stack))


def exit_code(cells: Sequence[Cell], require_pass: bool = False) -> tuple[int, str]:
    """A run's exit code and, unless that is 0, its reason."""
    if errors := [cell for cell in cells if cell.verdict == "error"]:
        return 3, f"the runner failed, which says nothing of any stack: {errors[0].detail}"
    if not any(cell.verdict in MEASURED for cell in cells):
        return 3, "nothing was measured"
    if failed := [cell for cell in cells if cell.verdict in ("fail", "unbuildable") and not cell.known]:
        return 1, f"{len(failed)} of {len(cells)} cells failed or cannot be built"
    if skipped := [cell for cell in cells if cell.kept and not cell.known]:
        return 3, (
            f"{skipped[0].id} could not be measured again, and its stored result, {skipped[0].kept},"
            f" stands: {skipped[0].detail}"
        )
    if require_pass:
        own = [cell for cell in cells if cell.accelerator == cell.hardware.accelerator]
        judged = [cell for cell in own if not cell.known]
        if not judged:
            return 1, "--require pass is not met: no selected cell is for an accelerator of this runner"
        if short := [cell for cell in judged if cell.verdict != "pass" and not _lacks_only_known(cell)]:
            return 1, f"--require pass is not met: {short[0].id} is {short[0].verdict}"
    return 0, ""


def _lacks_only_known(cell: Cell) -> bool:
    """Whether a pair ran all its probes but those that depend on a known failure of its stacks."""
    untested = [probe for probe in cell.probes if probe.status == "untested"]
    return cell.verdict == "partial" and bool(untested) and all(probe.known for probe in untested)
