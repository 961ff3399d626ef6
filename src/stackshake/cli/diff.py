"""The `diff` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.result_inputs import Packages, fail_if_damaged, read_results, warn_of_absent
from stackshake.errors import InputError


def command(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="A results folder, or a file saved from --json.")
    ],
    new: Annotated[
        Path | None, typer.Argument(metavar="[NEW]", help="The results to compare with OLD.")
    ] = None,
    source: Annotated[str | None, typer.Option("--from", metavar="ID", help="The stack in use.")] = None,
    target: Annotated[str | None, typer.Option("--to", metavar="ID", help="The candidate.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown for a job summary.")
    ] = False,
    allow_predicted: Annotated[
        bool, typer.Option("--allow-predicted", help="Let only measured failures close the gate.")
    ] = False,
    packages: Packages = None,
    all_packages: Annotated[
        bool, typer.Option("--all-packages", help="List every package that changed.")
    ] = False,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="The matrix file. By default, the one that the results came from.",
        ),
    ] = None,
    as_recorded: Annotated[
        bool, typer.Option("--as-recorded", help="Compare past results, whatever the files say now.")
    ] = False,
) -> None:
    """Say whether an upgrade may go ahead: compare two stacks of one run, or two runs.

    The last line is the answer. Exits 0 for go, 1 for hold or together, and 3 for no-evidence.

    Example: stackshake diff results --from production --to candidate
    """
    from stackshake.fleet.gate import GateOptions, run_gate
    from stackshake.results import diff_output
    from stackshake.results.diff import EXIT_CODES
    from stackshake.util.progress import wrapped

    if (source is None) != (target is None) or (new is None and source is None):
        raise InputError("give either OLD NEW, or RESULTS --from ID --to ID")
    if as_json and as_markdown:
        raise InputError("give either --json or --markdown")
    if file and as_recorded:
        raise InputError("give either -f or --as-recorded")
    if file and new and source is not None:
        raise InputError("with -f and --from, give one set of results")
    results = [read_results([path]) for path in (old, new) if path]
    warn_of_absent(packages or (), [cell for loaded in results for cell in loaded.cells])
    options = GateOptions(
        stacks=None if source is None or target is None else (source, target),
        file=file,
        as_recorded=as_recorded,
        allow_predicted=allow_predicted,
        packages=packages or (),
    )
    comparison = run_gate(results[0] if new else None, results[-1], new or old, options)
    damaged = [str(damaged) for loaded in results for damaged in loaded.damaged]

    if as_json:
        print(json.dumps({**diff_output.as_json(comparison), "damaged": damaged}, indent=1))
    else:
        write = diff_output.as_markdown if as_markdown else diff_output.as_text
        text = write(comparison, all_packages=all_packages)
        print(text if as_markdown else wrapped(text, sys.stdout))
    fail_if_damaged(*results)
    raise typer.Exit(EXIT_CODES[comparison.decision])
