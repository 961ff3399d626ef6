"""The probes of one cell in a terminal, for `doctor`, `drill` and `hardware`."""

import sys

from rich.console import Console
from rich.text import Text

from stackshake.catalogue.signatures import failures, lookup
from stackshake.results.model import Cell

_STYLES = {"pass": "green", "partial": "yellow", "untested": "dim", "fail": "bold red", "error": "magenta"}


def tell(line: str) -> None:
    """Progress goes to standard error, so that standard output can be one JSON document."""
    sys.stderr.write(f"{line}\n")


def print_probes(cell: Cell) -> None:
    """One line for each probe, then the cause, the fix and the end of the log for each failure."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    width = max((len(probe.name) for probe in cell.probes), default=0)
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
        if len(lines) > 60:
            lines = [*lines[:15], "[... --json has more ...]", *lines[-45:]]
        for line in lines:
            console.print(f"  | {line[:300]}", style="dim")
    console.print()
    for predicted in cell.predictions:
        console.print(f"predicted, not measured: {predicted.probe} fails: {predicted.detail}")
    for note in cell.notes:
        console.print(f"note: {note}")
    console.print(
        Text.assemble((cell.verdict, _STYLES[cell.verdict]), f": {cell.detail}" if cell.detail else "")
    )
