"""The `drill` command."""

import json
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.errors import RunnerError


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One drill. By default all of them.")
    ] = None,
    python: options.Python = None,
    as_json: options.Json = False,
    devices: options.Devices = None,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="At least so many ranks in a drill.")] = None,
    deadline: options.Deadline = None,
    fresh: options.Fresh = False,
) -> None:
    """Cause known faults on purpose, and show that the ordinary probes name them.

    Example: stackshake drill --python /envs/rl/bin/python
    """
    from stackshake.accelerators.pool import parse_devices
    from stackshake.cli.output.probes import tell
    from stackshake.doctor.environment import find_python
    from stackshake.doctor.examine import drill_status, run_drills
    from stackshake.probing.drills import DRILLS
    from stackshake.probing.values import ProbeOptions
    from stackshake.results.model import document

    probing = ProbeOptions(devices=parse_devices(devices), ranks=ranks, deadline=deadline, fresh=fresh)
    cells = run_drills(name, find_python(python), probing, tell)
    missed = [cell.id for cell in cells if drill_status(cell) == "MISSED"]
    if as_json:
        print(json.dumps(document(cells, missed=missed), indent=2))
    else:
        for cell in cells:
            print(f"{drill_status(cell):<9}{cell.id}: {DRILLS[cell.id].story}")
            for probe in cell.probes:
                seen = f"{probe.failure or 'unrecognised'}: " if probe.status == "fail" else ""
                print(f"{'':<9}{probe.name}: {seen}{probe.detail or 'passed all the same'}")
                if probe.log and (name or cell.id in missed):
                    print(f"\n{probe.log}\n")
    if fault := next((cell.detail for cell in cells if cell.verdict == "error"), ""):
        raise RunnerError(fault)
    raise typer.Exit(1 if missed else 0)
