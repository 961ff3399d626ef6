"""The `merge` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from stackshake.errors import InputError


def command(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="Results folders, or files saved from --json.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Results already there are merged too.")],
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            "-f",
            metavar="FILE",
            help="A matrix file. Its cells that have no result become untested.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="With -f: the cells that the shards were to run.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the merged results.")] = False,
) -> None:
    """Join the results of shards and runners, in any order.

    Example: stackshake merge shard-1 shard-2 --out results
    """
    from stackshake.cli.result_inputs import fail_if_damaged, read_results, tell
    from stackshake.results.attempts import write_attempts
    from stackshake.results.merge import OUTDATED, merge, write_merged
    from stackshake.results.model import Cell, document
    from stackshake.util.text import count

    if only and not file:
        raise InputError("--only chooses cells of a matrix file; give that with -f")
    if out.exists() and not out.is_dir():
        raise InputError(f"--out: {out} is not a folder")
    given = read_results(results, may_be_empty=file is not None)
    present = read_results([out] if out.exists() else [], may_be_empty=True)
    cells = merge(given.cells + present.cells)
    outdated: list[Cell] = []
    if file:
        from stackshake.fleet.coverage import cover_matrix
        from stackshake.matrix.load import load_matrix
        from stackshake.matrix.select import select

        matrix = load_matrix(file)
        chosen = select(matrix, only or ())
        expected = {stack.id for stack in chosen.stacks} | {pair.id for pair in chosen.pairs}
        coverage = cover_matrix(given.cells + present.cells, matrix)
        missing = [cell for cell in coverage.missing if cell.id in expected]
        cells, outdated = merge([*coverage.found, *missing]), merge(coverage.outdated)
        if missing:
            tell(f"{count(len(missing), 'planned cell')} had no result: recorded as untested")
        if outdated:
            tell(f"{count(len(outdated), 'result')} for other inputs than {file}'s: kept in {out / OUTDATED}")
    write_merged(out, cells, outdated, held=present.cells)
    write_attempts(out, cells, present.attempts + given.attempts, present.cells + given.cells)
    if as_json:
        print(json.dumps(document(cells), indent=1))
    tell(f"merged {count(len(cells), 'cell')} into {out}")
    fail_if_damaged(given, present)
