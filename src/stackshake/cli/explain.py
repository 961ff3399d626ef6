"""The `explain` command."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.output.reading import print_known, print_reading
from stackshake.reports.reading import read_report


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

    explain(report, results or (), as_json)


def explain(report: str, results: Sequence[Path] = (), as_json: bool = False) -> None:
    reading = read_report(report)
    known = None
    if results:
        from stackshake.reports.known import known_results
        from stackshake.results.store import load_results

        loaded = load_results(results)
        for damaged in loaded.damaged:
            print(f"stackshake: skipped {damaged}", file=sys.stderr)
        known = known_results(reading, loaded.cells)
    if as_json:
        looked_up = {} if known is None else {"results": [asdict(each) for each in known]}
        print(json.dumps(reading.to_json() | looked_up, indent=1))
        return
    print_reading(reading)
    if known is not None:
        print_known(known)
