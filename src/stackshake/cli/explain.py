"""The `explain` command."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.run import CheckOptions
from stackshake.cli.output.check import print_known_problems
from stackshake.cli.output.reading import print_known, print_reading
from stackshake.questions.from_report import question_of
from stackshake.questions.reply import own_cells, reply_from
from stackshake.reports.known import known_results
from stackshake.reports.reading import read_report


def command(
    report: Annotated[
        str, typer.Argument(metavar="INPUT", help="A file, - for standard input, or the text itself.")
    ],
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Results of your own in which to look the versions up. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Read the versions and the failure from a bug report or log of up to 1 GiB.

    Works offline. Nothing in the report is run or fetched.

    Example: stackshake explain train.log
    """

    explain(report, results or (), as_json)


def explain(report: str, results: Sequence[Path] = (), as_json: bool = False) -> None:
    reading = read_report(report)
    cells, damaged = own_cells(results)
    for missing in damaged:
        print(f"stackshake: {missing.reason}", file=sys.stderr)
    question = question_of(reading)
    known = known_results(question, cells) if results else None
    options = CheckOptions(reach="shipped", records=Records([*bundled_cells(), *cells]))
    reply = reply_from(question, options)
    if as_json:
        looked_up = {} if known is None else {"results": [asdict(result) for result in known]}
        print(json.dumps(reading.to_json() | looked_up | {"check": reply.to_json()}, indent=1))
        return
    print_reading(reading)
    print_known_problems(reply)
    if known is not None:
        print_known(known)
