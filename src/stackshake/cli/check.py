"""The `check` command."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from stackshake.checking.model import Check, Nearest
from stackshake.checking.nearest import nearest
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.verdict import check
from stackshake.cli.check_input import Given, given_versions
from stackshake.cli.output.check import print_check
from stackshake.errors import InputError
from stackshake.reports.reading import read_report
from stackshake.results.model import Cell
from stackshake.results.store import load_results

_EXIT_CODES = {"no-known-problem": 0, "breaks": 1, "unknown": 3}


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
    if stack == server == "-":
        raise InputError("standard input can hold only one side; give the other as a file or as text")
    given = given_versions(read_report(stack), None if server is None else read_report(server))
    found, near = answer(given, own_cells(results or ()))
    if as_json:
        print(json.dumps(document(given, found, near), indent=1))
    else:
        print_check(given, found, near)
    raise typer.Exit(_EXIT_CODES[found.answer])


def own_cells(results: Sequence[Path]) -> Sequence[Cell]:
    loaded = load_results(results)
    for damaged in loaded.damaged:
        print(f"stackshake: skipped {damaged}", file=sys.stderr)
    return loaded.cells


def answer(given: Given, cells: Sequence[Cell] = ()) -> tuple[Check, list[Nearest]]:
    records = Records([*bundled_cells(), *cells])
    found = check(given.versions, given.server, records=records, accelerator=given.accelerator)
    return found, nearest(given.versions, given.server, records=records, accelerator=given.accelerator)


def document(given: Given, found: Check, near: Sequence[Nearest]) -> dict[str, Any]:
    return {
        "answer": found.answer,
        "findings": [each.to_json() for each in found.findings],
        "nearest": [each.to_json() for each in near],
        "warnings": [each.to_json() for each in found.warnings],
        "measured": [asdict(each) for each in found.measured],
        "no_data": [asdict(each) for each in found.no_data],
        "versions": given.versions,
        "server": given.server,
        "notes": given.notes,
    }
