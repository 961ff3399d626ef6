"""Known failures, and the exit code of a run."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from stackshake.matrix.model import KnownFailure
from stackshake.results.model import MEASURED, Cell


def with_known(cell: Cell, known: Sequence[KnownFailure]) -> Cell:
    """Mark what the matrix file excuses today. The verdict stays as it is."""
    reasons = {entry.probe: entry.reason for entry in known if _names(entry, cell)}
    blocker = {probe.name: probe.blocked_by for probe in cell.probes}

    def reason(name: str | None) -> str | None:
        seen = set()
        while name and name not in reasons and name not in seen:
            seen.add(name)
            name = blocker.get(name)
        return reasons.get(name or "")

    probes = tuple(
        replace(probe, known=reason(probe.name) if probe.status == "fail" else None) for probe in cell.probes
    )
    passing = {probe.name for probe in probes if probe.status == "pass"}
    passing |= {"build"} if probes else set()
    passes = {name: f"{name} is listed as a known failure, and passes" for name in passing}
    notes = [note for note in cell.notes if note not in passes.values()]
    notes += [passes[name] for name in reasons if name in passes]
    excuses = [probe.known for probe in probes if probe.status == "fail"]
    excuse = cell.known if cell.verdict == "untested" else None  # a pair whose broken side is excused
    if cell.verdict == "unbuildable":
        excuse = reasons.get("build")
    elif cell.verdict == "fail" and excuses and all(excuses):
        excuse = excuses[0]
    return replace(cell, probes=probes, notes=tuple(notes), known=excuse)


def _names(entry: KnownFailure, cell: Cell) -> bool:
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
    if require_pass:
        own = [cell for cell in cells if cell.accelerator == cell.hardware.accelerator]
        judged = [cell for cell in own if not cell.known]
        if not judged:
            return 1, "--require pass is not met: no selected cell is for an accelerator of this runner"
        if short := [cell for cell in judged if cell.verdict != "pass"]:
            return 1, f"--require pass is not met: {short[0].id} is {short[0].verdict}"
    return 0, ""
