import json
import platform
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stackshake.errors import RunnerError


def command(
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The Python, or venv, to probe. By default this one.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a results document.")] = False,
    devices: Annotated[str | None, typer.Option(metavar="4,5", help="The cards to use.")] = None,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="Ranks in each probe; by default 2.")] = None,
    probe: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Also run `engine`, or a probe file of your own. Repeatable."),
    ] = None,
    deadline: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long a handshake may make no progress.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start each rank anew; never fork.")] = False,
) -> None:
    """Probe an environment that exists, under your own settings, and print its version string."""
    from stackshake.probing import at_hand
    from stackshake.probing.cards import parse_devices
    from stackshake.probing.hardware import detect_hardware
    from stackshake.probing.suite import ProbeOptions, Prober, UnfinishedStack
    from stackshake.probing.version_string import version_string
    from stackshake.results.model import Hardware, document

    started = time.monotonic()
    files = [name for name in probe or () if name.endswith(".py")]
    options = ProbeOptions(
        devices=parse_devices(devices),
        ranks=ranks,
        requested=tuple(name for name in probe or () if name not in files),
        probe_files=tuple(Path(name).absolute() for name in files),
        deadline=deadline,
        fresh=fresh,
    )
    interpreter = at_hand.find_python(python)
    # On a broken machine, the versions and the CPU rungs are still what a report needs.
    fault = None
    try:
        hardware = detect_hardware()
    except RunnerError as error:
        hardware, fault = Hardware(arch=platform.machine()), str(error)
    with Prober(hardware, options, progress=at_hand.tell) as prober:
        try:
            outcome = prober.stack(at_hand.subject(interpreter))
        except UnfinishedStack as error:
            outcome, fault = error.outcome, str(error)
    if fault:
        outcome = replace(outcome, verdict="error", detail=fault)

    again = shlex.join(["stackshake", "doctor", "--python", interpreter])
    cell = at_hand.cell("stack", "host", outcome, hardware, again, time.monotonic() - started)
    line = version_string(outcome.accelerator, outcome.arch, cell.versions)
    if as_json:
        print(json.dumps(document([cell], version_string=line), indent=2))
        at_hand.tell(line)
    else:
        at_hand.print_probes(cell)
        print(f"\n{line}")
    if fault:
        raise RunnerError(fault)
    raise typer.Exit(1 if cell.verdict == "fail" else 0)
