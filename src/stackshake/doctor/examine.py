"""`doctor` and `drill`: what they probe, and what their cells come to."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.accelerators import detect_hardware
from stackshake.catalogue.components import version_string
from stackshake.doctor.environment import host_stack
from stackshake.doctor.session import HostSession, Tell, hardware_or_fault
from stackshake.errors import InputError
from stackshake.probing.drills import DRILLS
from stackshake.probing.values import ProbeOptions, ProbesOutcome
from stackshake.results.model import Cell
from stackshake.util.text import did_you_mean


@dataclass(frozen=True)
class Examination:
    """The cells of one environment, or those of a trainer, a server and their pair."""

    cells: tuple[Cell, ...]

    @property
    def version_strings(self) -> dict[str, str]:
        """The line that `repro` takes back, by the id of each environment."""
        return {
            cell.id: version_string(cell.accelerator, cell.hardware.arch, cell.versions)
            for cell in self.cells
            if cell.kind == "stack"
        }

    @property
    def fault(self) -> str:
        return next((cell.detail for cell in self.cells if cell.verdict == "error"), "")

    @property
    def exit_code(self) -> int:
        verdicts = {cell.verdict for cell in self.cells}
        if "error" in verdicts:
            return 3
        if "fail" in verdicts:
            return 1
        return 3 if "untested" in verdicts else 0


def examine(
    python: str, server_python: str | None, code: Sequence[Path], options: ProbeOptions, tell: Tell
) -> Examination:
    """Probe an environment or, with `server_python`, two of them and their pair. `code` is the first's."""
    for path in code:
        if not path.exists():
            raise InputError(f"--code {path}: no such file or folder")
    hardware, fault = hardware_or_fault()
    command = ["doctor", "--python", python]
    if server_python:
        command += ["--server-python", server_python]
    for path in code:
        command += ["--code", str(path)]
    first = replace(host_stack(python), code=tuple(path.absolute() for path in code))
    with HostSession(hardware, options, command, tell) as session:
        if not server_python:
            cells = [_with_advice(session.stack(first), python, "--python")]
        else:
            trainer = replace(first, id="trainer", role="trainer")
            server = replace(host_stack(server_python), id="server", role="server")
            cells = [
                _with_advice(session.stack(trainer), python, "--python"),
                _with_advice(session.stack(server), server_python, "--server-python"),
            ]
            obstacle = _why_no_pair(cells)
            cells.append(session.pair_not_run(cells, obstacle) if obstacle else session.pair(trainer, server))
    if fault:
        cells = [replace(cell, verdict="error", detail=fault) for cell in cells]
    return Examination(tuple(cells))


def _with_advice(cell: Cell, python: str, flag: str) -> Cell:
    """The cell, reworded if its Python has no torch: most often it is not the one that was meant."""
    if "torch" in cell.versions or cell.verdict == "error":
        return cell
    detail = f"{python} has no torch; name the environment to probe with {flag}"
    probes = (
        replace(probe, detail=detail, log="") if probe.status == "fail" else probe for probe in cell.probes
    )
    return replace(cell, detail=detail, probes=tuple(probes))


def _why_no_pair(alone: Sequence[Cell]) -> ProbesOutcome | None:
    """A pair is judged only between sides that work alone."""
    for cell in alone:
        if cell.verdict == "fail":
            return ProbesOutcome(verdict="untested", detail=f"the {cell.id} fails by itself: {cell.detail}")
        if cell.verdict not in ("pass", "partial"):
            return ProbesOutcome(
                verdict=cell.verdict, detail=f"the {cell.id} could not be run: {cell.detail}"
            )
    accelerators = dict.fromkeys(cell.accelerator for cell in alone)
    if len(accelerators) > 1:
        detail = f"the sides are for two accelerators, {' and '.join(accelerators)}"
        return ProbesOutcome(verdict="untested", detail=detail)
    return None


def run_drills(name: str | None, python: str, options: ProbeOptions, tell: Tell) -> list[Cell]:
    """One drill by its name, or all of them."""
    if name is not None and name not in DRILLS:
        raise InputError(f"no drill {name!r}{did_you_mean(name, DRILLS)}")
    drills = [DRILLS[name]] if name else list(DRILLS.values())
    options = replace(options, only=tuple(drill.probe for drill in drills))
    with HostSession(detect_hardware(), options, ["drill"], tell) as session:
        cells = session.drills(host_stack(python), drills)
    return [
        replace(cell, command=shlex.join(["stackshake", "drill", cell.id, "--python", python]))
        for cell in cells
    ]


def drill_status(cell: Cell) -> str:
    """`named` where the probes named the drill's fault, else `MISSED`, `untested` or `error`."""
    if cell.verdict in ("untested", "error"):
        return cell.verdict
    return "named" if DRILLS[cell.id].named(cell.probes) else "MISSED"
