"""The `repro` command."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError

if TYPE_CHECKING:
    from stackshake.reports.model import Reading
    from stackshake.repro.run import ReproResult, ShellResult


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

    The packages that the report names are installed and run, in a container unless --runtime says otherwise.
    No command, URL or index in the report is followed.

    Example: stackshake repro "vllm 0.11.0 trl 0.23.1"
    """
    from stackshake.cli.common import run_options
    from stackshake.cli.output.reading import print_reading
    from stackshake.reports.reading import read_report
    from stackshake.repro.corrections import corrected, is_correction
    from stackshake.repro.run import Repro, ShellRequest
    from stackshake.runtimes.choose import RuntimeOptions
    from stackshake.util.progress import Progress

    request = None
    if shell or run is not None:
        request = ShellRequest(command=run, side=side, output_to_stdout=not as_json)
    if [dry_run, shell, run is not None].count(True) > 1:
        raise InputError("give only one of --dry-run, --shell and --run")
    if run is not None and not run.strip():
        raise InputError("--run needs a command")
    if side and not request:
        raise InputError("--side goes with --shell or --run")
    if shell and report == "-":
        raise InputError("--shell needs standard input for itself; give the report as a file")
    given, of_runtime = corrections or [], []
    # Only a cluster's runtime has settings. Elsewhere an unknown key is a mistyped correction.
    if runtime not in ("auto", "docker", "podman", "venv"):
        of_runtime = [setting for setting in given if not is_correction(setting)]
    where = RuntimeOptions(runtime=runtime, engine=engine, settings=options.parse_settings(of_runtime))
    reading = corrected(read_report(report), [setting for setting in given if setting not in of_runtime])
    progress = Progress()
    repro = Repro(reading, out, progress)
    results = repro.folder / "results"
    again = ["stackshake", "matrix", "-f", str(repro.folder / "matrix.yaml"), "--results", str(results)]
    if runtime != "auto":
        again += ["--runtime", runtime]
    if ranks:
        again += ["--ranks", str(ranks)]
    again += [word for setting in of_runtime for word in ("--set", setting)]

    def show(result: "ReproResult") -> None:
        # A person reads the outcome before the shell opens; a program gets one document, with both.
        if not as_json:
            _print_text(result, repro.folder)
        if result.why:
            progress.say(f"stackshake: {result.why}")

    result, ran = repro.run(
        where,
        run_options(results, force, devices, ranks, deadline, disk_budget, again),
        dry_run=dry_run,
        shell=request,
        on_start=lambda: print_reading(reading, sys.stderr),
        on_result=show,
    )
    if as_json:
        _print_json(result, ran, reading, repro.folder)
    raise typer.Exit(max(result.exit_code, ran.exit_code if ran else 0))


def _print_text(result: "ReproResult", folder: Path) -> None:
    from stackshake.cli.output.cells import print_cells
    from stackshake.util.progress import printable, wrapped

    print(wrapped(f"{result.outcome}\n{printable(result.comparison)}".rstrip(), sys.stdout), flush=True)
    print_cells(result.cells)
    for note in result.notes:
        print(wrapped(f"note {note}", sys.stdout))
    print(f"folder: {folder}\nreply: {folder / 'summary.md'}", flush=True)


def _print_json(result: "ReproResult", ran: "ShellResult | None", reading: "Reading", folder: Path) -> None:
    from stackshake.results.model import document

    facts: dict[str, object] = {
        "outcome": result.outcome.name,
        "reason": result.outcome.reason,
        "comparison": result.comparison or None,
        "notes": result.notes,
        "missing_packages": result.missing_packages,
        "folder": str(folder),
        "reading": reading.to_json(),
    }
    if ran:
        facts["run"] = {"stack": ran.stack, "exit_code": ran.status}
    print(json.dumps(document(result.cells, **facts), indent=1))
