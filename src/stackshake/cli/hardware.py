"""The `hardware` command: all that this machine's cards allow, and one file about it."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.cli import options
from stackshake.util.progress import printable, wrapped

if TYPE_CHECKING:
    from stackshake.doctor.hardware_report import HardwareReport


def command(
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A Python, or venv, with torch. By default this one, or PATH's."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to attach to a report.")] = Path(
        "stackshake-hardware.json"
    ),
    devices: options.Devices = None,
    deadline: options.Deadline = None,
    as_json: options.Json = False,
) -> None:
    """Test this machine's GPUs or NPUs with every probe and drill, and write a report to attach.

    Example: stackshake hardware --devices 0,1
    """
    from stackshake.accelerators.pool import parse_devices
    from stackshake.cli.output.probes import tell
    from stackshake.doctor.environment import find_python
    from stackshake.doctor.hardware import check_hardware
    from stackshake.probing.values import ProbeOptions

    probing = ProbeOptions(devices=parse_devices(devices), deadline=deadline, requested=("engine", "rollout"))
    report = check_hardware(None if python is None else find_python(python), probing, out, tell)
    if as_json:
        print(json.dumps(report.document(), indent=1))
    else:
        _print(report)
    stream = sys.stderr if as_json else sys.stdout
    for line in (f"Wrote {out}. It is masked; still, read it before you attach it.", report.summary()):
        print(wrapped(printable(line), stream), file=stream)
    raise typer.Exit(report.exit_code())


def _print(report: "HardwareReport") -> None:
    from stackshake.cli.output.probes import print_probes

    titles = {"stack": "The stack", "pair": "The stack as trainer and as server"}
    for cell in report.cells:
        if cell.kind in titles:
            print(f"\n{titles[cell.kind]}")
            print_probes(cell)
    sections = {
        "Drills": [f"{word:<9}{name}" for name, word in report.drills().items()],
        "GPU tests": [f"{test.status:<9}{test.name}" for test in report.tests],
        "Left out": [f"{', '.join(names)}: {reason}" for reason, names in report.left_out().items()],
    }
    for title, lines in sections.items():
        if lines:
            print(wrapped("\n".join([f"\n{title}", *map(printable, lines)]), sys.stdout))
    print(f"\n{report.version_string()}\n")
