"""The `matrix` command."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.cli.result_inputs import Packages, warn_of_absent
from stackshake.errors import InputError


def command(
    file: options.File = None,
    only: options.Only = None,
    accelerator: Annotated[str | None, typer.Option(metavar="cuda|ascend", help="Only its stacks.")] = None,
    runtime: options.RuntimeName = "auto",
    results: options.Results = Path("results"),
    require: Annotated[
        str | None, typer.Option(metavar="pass", help="Exit 1 unless this runner's own cells all pass.")
    ] = None,
    force: options.Force = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N.")] = None,
    devices: options.Devices = None,
    ranks: options.Ranks = None,
    deadline: options.Deadline = None,
    disk_budget: options.DiskBudget = None,
    engine: options.EngineName = None,
    server_engine: Annotated[
        str | None,
        typer.Option(
            metavar="URL|CONTEXT", help="Run servers on this engine. Host networking: trusted networks only."
        ),
    ] = None,
    trainer_address: Annotated[str | None, typer.Option(metavar="IP", help="Of the trainers' host.")] = None,
    server_address: Annotated[str | None, typer.Option(metavar="IP", help="Of the servers' host.")] = None,
    as_json: options.Json = False,
    runtime_settings: options.RuntimeSettings = None,
    launcher: options.Launcher = None,
    packages: Packages = None,
) -> None:
    """Lock, build, probe and record each stack and pair.

    Example: stackshake matrix --only candidate
    """
    from stackshake.cli.common import checked, finish
    from stackshake.matrix import values
    from stackshake.matrix.load import find_matrix, load_matrix
    from stackshake.matrix.select import select

    if require not in (None, "pass"):
        raise InputError(f"--require takes only pass, not {require!r}")
    matrix = load_matrix(file)
    selection = select(
        matrix, only or (), accelerator and checked("--accelerator", values.accelerator, accelerator)
    )
    if shard:
        from stackshake.fleet import shards

        selection = shards.shard(selection, *shards.parse_shard(shard))

    from stackshake.cli.common import run_options
    from stackshake.pipeline.known import exit_code, unmatched
    from stackshake.pipeline.run import run_matrix
    from stackshake.runtimes.choose import RuntimeOptions
    from stackshake.runtimes.prefix import parse_prefix
    from stackshake.util.progress import Progress

    progress = Progress()
    for warning in (*matrix.warnings, *unmatched(matrix)):
        progress.say(f"warning: {warning}")
    if shard and not selection.stacks and not selection.pairs:
        finish([], as_json, 0, f"shard {shard} is empty")
    where = RuntimeOptions(
        runtime=runtime,
        engine=engine,
        server_engine=server_engine,
        trainer_address=trainer_address,
        server_address=server_address,
        launcher=parse_prefix(launcher),
        settings=options.parse_settings(runtime_settings),
    )
    again = ["stackshake", "matrix"]
    if file:
        again += ["-f", os.path.relpath(file)]
    if runtime != "auto":
        again += ["--runtime", runtime]
    if ranks:
        again += ["--ranks", str(ranks)]
    for setting in runtime_settings or ():
        again += ["--set", setting]
    if launcher:
        again += ["--launcher", launcher]
    settings = run_options(results, force, devices, ranks, deadline, disk_budget, again)
    whole = not (only or accelerator or shard)
    settings = replace(settings, retire=whole, matrix_file=find_matrix(file))
    cells = run_matrix(matrix, selection, where, settings, progress)
    progress.say(f"results are in {results}")
    warn_of_absent(packages or (), cells)
    if not as_json:
        from stackshake.cli.output.cells import print_cells

        print_cells(cells, packages or ())
    finish(cells if as_json else (), as_json, *exit_code(cells, require_pass=bool(require)))
