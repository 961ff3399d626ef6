"""The `check` command."""

from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.check_run import run


def command(
    stack: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help='Text such as "trl 0.23.1 vllm 0.12.0", an environment file, a report, or - for stdin.',
        ),
    ],
    server: Annotated[
        str | None, typer.Option(metavar="INPUT", help="The server's. The first INPUT is then the trainer's.")
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Results of your own, beside those that ship. May be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Say whether versions work together, and which nearest ones have no known problem.

    Works offline, and builds nothing. Exits 1 if they break, and 3 if it has no data on one of the releases.
    """
    raise typer.Exit(run(stack, server, results or (), as_json))
