"""The `repro` command."""

from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError


def command(
    report: Annotated[
        str, typer.Argument(metavar="INPUT", help="A file, - for standard input, or the text itself.")
    ],
    corrections: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Correct a reading (torch=2.8.0, server.vllm=0.11.0), or set a cluster's runtime"
            " (partition=gpu). Repeatable.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after the lock and Dockerfile.")] = False,
    shell: Annotated[bool, typer.Option("--shell", help="Open a shell in the environment.")] = False,
    run: Annotated[str | None, typer.Option(metavar="CMD", help="Run your own command in it.")] = None,
    side: Annotated[
        str | None,
        typer.Option(metavar="trainer|server|worked", help="For --shell and --run; by default the trainer."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default a folder under ./repro.")
    ] = None,
    runtime: options.RuntimeName = "auto",
    engine: options.EngineName = None,
    force: options.Force = False,
    devices: options.Devices = None,
    ranks: options.Ranks = None,
    deadline: options.Deadline = None,
    disk_budget: options.DiskBudget = None,
    as_json: options.Json = False,
) -> None:
    """Rebuild and probe the environment of a bug report, and say whether its failure shows.

    Nothing in the report is run or fetched.
    """
    from stackshake.cli.common import run_options
    from stackshake.cli.repro_run import Repro, ShellRequest
    from stackshake.reports.reading import read_report
    from stackshake.repro.corrections import corrected, is_correction
    from stackshake.runtimes.choose import RuntimeOptions
    from stackshake.util.progress import Progress

    visit = ShellRequest(command=run, side=side) if shell or run is not None else None
    if dry_run + shell + (run is not None) > 1:
        raise InputError("give only one of --dry-run, --shell and --run")
    if run is not None and not run.strip():
        raise InputError("--run needs a command")
    if side and not visit:
        raise InputError("--side goes with --shell or --run")
    if shell and report == "-":
        raise InputError("--shell needs standard input for itself; give the report as a file")
    given = corrections or []
    # Only a cluster's runtime has settings. Elsewhere an unknown key is a mistyped correction.
    of_runtime = [
        each
        for each in given
        if runtime not in ("auto", "docker", "podman", "venv") and not is_correction(each)
    ]
    where = RuntimeOptions(runtime=runtime, engine=engine, settings=options.parse_settings(of_runtime))
    reading = corrected(read_report(report), [each for each in given if each not in of_runtime])
    repro = Repro(reading, out, Progress())
    results = repro.folder / "results"
    again = ["stackshake", "matrix", "-f", str(repro.folder / "matrix.yaml"), "--results", str(results)]
    again += ["--runtime", runtime] * (runtime != "auto") + ["--ranks", str(ranks)] * bool(ranks)
    again += [word for each in of_runtime for word in ("--set", each)]
    settings = run_options(results, force, devices, ranks, deadline, disk_budget, again)
    raise typer.Exit(repro.run(where, settings, dry_run, visit, as_json))
