import json
from pathlib import Path
from typing import Annotated

import typer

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
) -> None:
    """Gate an upgrade: compare two runs, or two stacks of one run.

    Exits 1 if a cell got worse, or if something that passed is no longer tested.
    """
    from stackshake.cli.result_inputs import fail_if_damaged, read_results
    from stackshake.results import diff_output
    from stackshake.results.diff import ResultSet, compare_runs
    from stackshake.results.merge import current
    from stackshake.results.upgrade import compare_stacks

    if (source is None) != (target is None) or (new is None and source is None):
        raise InputError("give either OLD NEW, or RESULTS --from ID --to ID")
    if as_json and as_markdown:
        raise InputError("give either --json or --markdown")
    results = [read_results([path]) for path in (old, new) if path]
    if source is not None and target is not None:
        run = ResultSet(current(cell for loaded in results for cell in loaded.cells))
        comparison = compare_stacks(run, source, target)
    else:
        comparison = compare_runs(*(ResultSet(current(loaded.cells)) for loaded in results))

    if as_json:
        damaged = [str(damaged) for loaded in results for damaged in loaded.damaged]
        print(json.dumps({**diff_output.as_json(comparison), "damaged": damaged}, indent=1))
    else:
        print((diff_output.as_markdown if as_markdown else diff_output.as_text)(comparison))
    fail_if_damaged(*results)
    raise typer.Exit(1 if comparison.blocked else 0)
