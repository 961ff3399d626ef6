from pathlib import Path
from typing import Annotated

import typer


def command(
    report: Annotated[
        str, typer.Argument(metavar="INPUT", help="A file, - for standard input, or the text itself.")
    ],
    results: Annotated[
        list[Path] | None,
        typer.Option(help="A results folder or file in which to look the combination up. May be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Read the versions and the failure from a bug report or log of up to 1 GiB.

    Works offline. Nothing in the report is run or fetched.
    """
    from stackshake.reports.explain import explain

    explain(report, results or (), as_json)
