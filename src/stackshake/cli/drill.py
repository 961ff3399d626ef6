"""The `drill` command."""

import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError
from stackshake.results.model import Cell, document
from stackshake.util.text import did_you_mean


def command(
    name: Annotated[str | None, typer.Argument(help="One drill. By default all of them.")] = None,
    python: options.Python = None,
    as_json: options.Json = False,
    devices: options.Devices = None,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="At least so many ranks in a drill.")] = None,
    deadline: options.Deadline = None,
    fresh: options.Fresh = False,
) -> None:
    """Cause known faults on purpose, and show that the ordinary probes name them."""
    from stackshake.accelerators import detect_hardware
    from stackshake.accelerators.pool import parse_devices
    from stackshake.cli import local_env
    from stackshake.probing.drills import DRILLS, Drill
    from stackshake.probing.prober import Prober
    from stackshake.probing.values import ProbeOptions

    if name is not None and name not in DRILLS:
        raise InputError(f"no drill {name!r}{did_you_mean(name, DRILLS)}")
    drills = [DRILLS[name]] if name else list(DRILLS.values())
    probing = ProbeOptions(
        devices=parse_devices(devices),
        ranks=ranks,
        deadline=deadline,
        fresh=fresh,
        only=tuple(drill.probe for drill in drills),
    )
    interpreter = local_env.find_python(python)
    subject, hardware = local_env.subject(interpreter), detect_hardware()

    def stage(drill: Drill) -> Cell:
        started = time.monotonic()
        sabotage = replace(drill.sabotage, ranks=max(drill.sabotage.ranks, ranks or 2))
        outcome = prober.drill(subject, drill.probe, sabotage)
        again = shlex.join(["stackshake", "drill", drill.name, "--python", interpreter])
        return local_env.cell("drill", drill.name, outcome, hardware, again, time.monotonic() - started)

    # The prober closes first, so that an interrupt does not wait for the drills that hang.
    with (
        ThreadPoolExecutor(len(drills)) as pool,
        Prober(hardware, probing, progress=local_env.tell) as prober,
    ):
        cells = list(pool.map(stage, drills))
    missed = [
        cell.id for cell in cells if cell.verdict != "untested" and not DRILLS[cell.id].named(cell.probes)
    ]

    if as_json:
        print(json.dumps(document(cells, missed=missed), indent=2))
    else:
        for cell in cells:
            word = "untested" if cell.verdict == "untested" else "MISSED" if cell.id in missed else "named"
            print(f"{word:<9}{cell.id}: {DRILLS[cell.id].story}")
            for probe in cell.probes:
                seen = f"{probe.failure or 'unrecognised'}: " if probe.status == "fail" else ""
                print(f"{'':<9}{probe.name}: {seen}{probe.detail or 'passed all the same'}")
                if probe.log and (name or cell.id in missed):
                    print(f"\n{probe.log}\n")
    raise typer.Exit(1 if missed else 0)
