"""The `doctor` command."""

import json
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
        typer.Option(
            metavar="NAME|FILE", help="Also run this probe, or a probe file of your own. Repeatable."
        ),
    ] = None,
    deadline: options.Deadline = None,
    fresh: options.Fresh = False,
    server_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Also probe this one as the server, and the pair of the two."),
    ] = None,
    code: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Also run the imports that this code of yours makes. Repeatable."),
    ] = None,
) -> None:
    """Find out whether an installed environment breaks or hangs, by running it under your own settings.

    Example: stackshake doctor --python /envs/rl/bin/python
    """
    from stackshake.accelerators.pool import parse_devices
    from stackshake.cli.output.probes import print_probes, tell
    from stackshake.doctor.environment import find_python
    from stackshake.doctor.examine import examine
    from stackshake.probing.values import ProbeOptions
    from stackshake.results.model import document

    files = [name for name in probe or () if name.endswith(".py")]
    probing = ProbeOptions(
        devices=parse_devices(devices),
        ranks=ranks,
        requested=tuple(name for name in probe or () if name not in files),
        probe_files=tuple(Path(name).absolute() for name in files),
        deadline=deadline,
        fresh=fresh,
    )
    interpreter = find_python(python)
    server = None if server_python is None else find_python(server_python, "--server-python")
    examination = examine(interpreter, server, code or (), probing, tell)

    strings = examination.version_strings
    if server:
        fields = {"version_string": strings["trainer"], "server_version_string": strings["server"]}
        summary = "\n".join(f"{role}: {text}" for role, text in strings.items())
    else:
        fields, summary = {"version_string": strings["host"]}, strings["host"]
    if as_json:
        print(json.dumps(document(examination.cells, **fields), indent=2))
        tell(summary)
    else:
        for cell, title in zip(examination.cells, (interpreter, server, "the pair"), strict=False):
            if server:
                print(f"== {cell.id}: {title}")
            print_probes(cell)
            print()
        print(summary)
    if examination.fault:
        raise RunnerError(examination.fault)
    raise typer.Exit(examination.exit_code)
