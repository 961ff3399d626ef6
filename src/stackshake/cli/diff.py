"""The `diff` command."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.result_inputs import Packages, fail_if_damaged, held_against, read_results, warn_of_absent
from stackshake.errors import InputError


def command(
    old: Annotated[Path, typer.Argument(help="A results folder, or a file saved from --json.")],
    new: Annotated[Path | None, typer.Argument(help="The results to compare with OLD.")] = None,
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
        typer.Option("--file", "-f", help="Count only results for this matrix file as it is now."),
    ] = None,
) -> None:
    """Gate an upgrade: compare two runs, or two stacks of one run.

    The last line is the answer. Exits 0 for go, 1 for hold or together, and 3 for no-evidence.
    """
    from stackshake.results import diff_output
    from stackshake.results.diff import EXIT_CODES, ResultSet, compare_runs
    from stackshake.results.gate import compare_stacks
    from stackshake.results.merge import current
    from stackshake.results.versions import package_key
    from stackshake.util.progress import wrapped

    if (source is None) != (target is None) or (new is None and source is None):
        raise InputError("give either OLD NEW, or RESULTS --from ID --to ID")
    if as_json and as_markdown:
        raise InputError("give either --json or --markdown")
    if file and new and source is not None:
        raise InputError("with -f and --from, give one set of results")
    results = [read_results([path]) for path in (old, new) if path]
    runs, asked = [loaded.cells for loaded in results], packages or []
    warn_of_absent(asked, [cell for cells in runs for cell in cells])
    if file:
        coverage = held_against(file, runs[-1])
        runs[-1] = coverage.found + coverage.missing
    if source is not None and target is not None:
        run = ResultSet(current(cell for cells in runs for cell in cells))
        comparison = compare_stacks(run, source, target, allow_predicted=allow_predicted, asked=asked)
    else:
        before, after = (ResultSet(current(cells)) for cells in runs)
        comparison = compare_runs(before, after, allow_predicted=allow_predicted, asked=asked)
    comparison = replace(comparison, notable=comparison.notable.union(map(package_key, asked)))
    damaged = [str(damaged) for loaded in results for damaged in loaded.damaged]
    if damaged and not comparison.blocked:
        answer = "No evidence: some results are damaged, and what they held was not compared."
        comparison = replace(comparison, decision="no-evidence", answer=answer)

    if as_json:
        print(json.dumps({**diff_output.as_json(comparison), "damaged": damaged}, indent=1))
    else:
        write = diff_output.as_markdown if as_markdown else diff_output.as_text
        text = write(comparison, all_packages=all_packages)
        print(text if as_markdown else wrapped(text, sys.stdout))
    fail_if_damaged(*results)
    raise typer.Exit(EXIT_CODES[comparison.decision])
