"""What `check` does. Loading typer would take a third of its time, so the usual arguments are read here."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stackshake.checking.model import Check, Nearest, NoData
from stackshake.checking.nearest import nearest
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.verdict import check
from stackshake.cli.check_input import Given, read_given
from stackshake.cli.output.check import print_check
from stackshake.errors import InputError
from stackshake.results.model import Cell
from stackshake.results.store import load_results

_EXIT_CODES = {"no-known-problem": 0, "breaks": 1, "unknown": 3}


def run_usual(arguments: Sequence[str]) -> int | None:
    """The exit code; None for --help and for any mistake, which are left to typer."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("stack", nargs="?")
    parser.add_argument("--server")
    parser.add_argument("--results", type=Path, action="append", default=[])
    parser.add_argument("--json", action="store_true")
    try:
        given, rest = parser.parse_known_args(arguments)
    except argparse.ArgumentError:
        return None
    return None if rest or given.stack is None else run(given.stack, given.server, given.results, given.json)


def run(stack: str, server: str | None, results: Sequence[Path], as_json: bool) -> int:
    if stack == server == "-":
        raise InputError("standard input can hold only one side; give the other as a file or as text")
    given = read_given(stack, server)
    found, near = answer(given, own_cells(results))
    if as_json:
        print(json.dumps(document(given, found, near), indent=1))
    else:
        print_check(given, found, near)
    return _EXIT_CODES[found.answer]


def own_cells(results: Sequence[Path]) -> Sequence[Cell]:
    loaded = load_results(results)
    for damaged in loaded.damaged:
        print(f"stackshake: skipped {damaged}", file=sys.stderr)
    return loaded.cells


def answer(given: Given, cells: Sequence[Cell] = ()) -> tuple[Check, list[Nearest]]:
    records = Records([*bundled_cells(), *cells])
    found = check(given.versions, given.server, records=records, accelerator=given.accelerator)
    others = (
        NoData(side=side, package=name, version=version, decides=False)
        for side, packages in given.others.items()
        for name, version in packages.items()
    )
    listed = {(side, name) for side, names in given.others.items() for name in names}
    warnings = tuple(each for each in found.warnings if (each.side, each.unless) not in listed)
    found = replace(found, warnings=warnings, no_data=(*found.no_data, *others))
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
