"""The `doctor` command."""

import json
import platform
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.errors import RunnerError


def command(
    python: options.Python = None,
    as_json: options.Json = False,
    devices: options.Devices = None,
    ranks: options.Ranks = None,
    probe: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Also run `engine`, or a probe file of your own. Repeatable."),
    ] = None,
    deadline: options.Deadline = None,
    fresh: options.Fresh = False,
    server_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Also probe this one as the server, and the pair of the two."),
    ] = None,
) -> None:
    """Probe an environment that exists, under your own settings, and print its version string."""
    from stackshake.accelerators import detect_hardware
    from stackshake.accelerators.pool import parse_devices
    from stackshake.catalogue.components import version_string
    from stackshake.cli import local_env
    from stackshake.probing.prober import Prober, UnfinishedStack
    from stackshake.probing.values import ProbeOptions
    from stackshake.results.model import Hardware, document

    started = time.monotonic()
    files = [name for name in probe or () if name.endswith(".py")]
    probing = ProbeOptions(
        devices=parse_devices(devices),
        ranks=ranks,
        requested=tuple(name for name in probe or () if name not in files),
        probe_files=tuple(Path(name).absolute() for name in files),
        deadline=deadline,
        fresh=fresh,
    )
    interpreter = local_env.find_python(python)
    server = None if server_python is None else local_env.find_python(server_python, "--server-python")
    # On a broken machine, the versions and the probes on CPU are still what a report needs.
    fault = None
    try:
        hardware = detect_hardware()
    except RunnerError as error:
        hardware, fault = Hardware(arch=platform.machine()), str(error)
    if server:
        from stackshake.cli.doctor_pair import probe_pair

        probe_pair({"trainer": interpreter, "server": server}, hardware, probing, as_json, fault)
    with Prober(hardware, probing, progress=local_env.tell) as prober:
        try:
            outcome = prober.stack(local_env.subject(interpreter))
        except UnfinishedStack as error:
            outcome, fault = error.outcome, str(error)
    if "torch" not in outcome.versions["stack"]:
        outcome = local_env.without_torch(outcome, interpreter)
    if fault:
        outcome = replace(outcome, verdict="error", detail=fault)

    again = shlex.join(["stackshake", "doctor", "--python", interpreter])
    cell = local_env.cell("stack", "host", outcome, hardware, again, time.monotonic() - started)
    line = version_string(outcome.accelerator, outcome.arch, cell.versions)
    if as_json:
        print(json.dumps(document([cell], version_string=line), indent=2))
        local_env.tell(line)
    else:
        local_env.print_probes(cell)
        print(f"\n{line}")
    if fault:
        raise RunnerError(fault)
    raise typer.Exit(1 if cell.verdict == "fail" else 0)
