"""What `doctor` and `drill` share: the Python at hand as a subject, and its outcome as a cell."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from typing import Literal

from rich.console import Console
from rich.text import Text

from stackshake.catalogue.signatures import failures, lookup
from stackshake.errors import InputError
from stackshake.probing.values import InstalledStack, Outcome
from stackshake.results.model import Cell, Hardware, Side, now
from stackshake.runtimes.host import HostEnvironment

_STYLES = {"pass": "green", "partial": "yellow", "untested": "dim", "fail": "bold red", "error": "magenta"}


def find_python(given: str | None, flag: str = "--python") -> str:
    """A path, a command on PATH, or a virtual environment's folder. Links stay, as a venv's Python is one."""
    if given is None:
        return sys.executable
    path = os.path.expanduser(given)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise InputError(f"{flag} {given}: no such program; give a Python, or a virtual environment's folder")
    _check_version(found, flag)
    return os.path.abspath(found)


def _check_version(python: str, flag: str) -> None:
    ask = "import sys; print('\\npython %d %d' % sys.version_info[:2])"
    try:
        done = subprocess.run(
            [python, "-S", "-c", ask], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{flag} {python} does not run: {error}") from None
    answer = re.search(rb"^python (\d+) (\d+)$", done.stdout, re.M)
    if not answer:
        raise InputError(f"{flag} {python} does not answer as a Python does")
    if (int(answer[1]), int(answer[2])) < (3, 9):
        raise InputError(f"{flag} {python} is Python {int(answer[1])}.{int(answer[2])}; the probes need 3.9")


def subject(python: str) -> InstalledStack:
    """The stack of a Python that exists. Its ranks run under the user's own NCCL, gloo and HCCL settings."""
    return InstalledStack("host", "", HostEnvironment(python))


def without_torch(outcome: Outcome, python: str, flag: str = "--python") -> Outcome:
    """The outcome for a Python that has no torch, which most often is not the one that was meant."""
    detail = f"{python} has no torch; name the environment to probe with {flag}"
    probes = (
        replace(each, detail=detail, log="") if each.status == "fail" else each for each in outcome.probes
    )
    return replace(outcome, detail=detail, probes=tuple(probes))


def cell(
    kind: Literal["stack", "drill"],
    id: str,
    outcome: Outcome,
    hardware: Hardware,
    command: str,
    seconds: float,
) -> Cell:
    versions = next(iter(outcome.versions.values()), {})
    return Cell(
        kind=kind,
        id=id,
        verdict=outcome.verdict,
        accelerator=outcome.accelerator,
        detail=outcome.detail,
        versions=versions,
        probes=outcome.probes,
        predictions=outcome.predictions,
        notes=outcome.notes,
        sides={"stack": Side(stack=id, versions=versions, runtime="host")},
        hardware=hardware,
        command=command,
        time=now(),
        seconds=round(seconds, 3),
    )


def tell(line: str) -> None:
    """Progress goes to standard error, so that standard output can be one JSON document."""
    sys.stderr.write(f"{line}\n")


def print_probes(cell: Cell) -> None:
    """One line for each probe, then the cause, the fix and the end of the log for each failure."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    width = max(len(probe.name) for probe in cell.probes) if cell.probes else 0
    for probe in cell.probes:
        status = Text(f"{probe.status:<9}", style=_STYLES[probe.status])
        console.print(Text.assemble(f"{probe.name:<{width}}  ", status, probe.detail))
    for probe in cell.probes:
        if probe.status != "fail":
            continue
        console.print(f"\n{probe.name}: {probe.failure or 'no known failure fits'}", style="bold")
        if probe.failure and probe.failure in failures():
            known = lookup(probe.failure)
            console.print(f"  cause: {known.cause}\n  fix: {known.fix}")
        lines = probe.log.splitlines()
        for line in lines if len(lines) <= 60 else [*lines[:15], "[... --json has more ...]", *lines[-45:]]:
            console.print(f"  | {line[:300]}", style="dim")
    console.print()
    for predicted in cell.predictions:
        console.print(f"predicted, not measured: {predicted.probe} fails: {predicted.detail}")
    for note in cell.notes:
        console.print(f"note: {note}")
    console.print(
        Text.assemble((cell.verdict, _STYLES[cell.verdict]), f": {cell.detail}" if cell.detail else "")
    )
