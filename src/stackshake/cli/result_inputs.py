"""The RESULTS arguments of `publish`, `diff` and `merge`."""

import difflib
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackshake.errors import InputError
from stackshake.results.facts import is_postdated
from stackshake.results.masking import masker
from stackshake.results.model import Cell
from stackshake.results.store import Loaded, load_results
from stackshake.results.versions import cell_versions, package_key
from stackshake.util.redact import redact
from stackshake.util.text import count, line

if TYPE_CHECKING:
    from stackshake.fleet.coverage import Coverage

Packages = Annotated[
    list[str] | None,
    typer.Option("--package", metavar="NAME", help="Show this package's version in each stack. Repeatable."),
]


def read_results(paths: Sequence[Path], may_be_empty: bool = False) -> Loaded:
    """The cells, masked, since another writer may not have done that. Damaged files are named on stderr."""
    loaded = load_results(paths)
    for damaged in loaded.damaged:
        tell(f"skipped {damaged}")
    if late := [cell for cell in loaded.cells if is_postdated(cell)]:
        more = f" (and {len(late) - 1} more)" * (len(late) > 1)
        tell(
            f"warning: the result of {late[0].id}{more} is dated {late[0].time}, in the future, so a clock"
            " is wrong; it counts as older than any other"
        )
    if not loaded.cells and not may_be_empty:
        raise InputError(f"no results in {line(', '.join(map(str, paths)))}; `stackshake matrix` writes them")
    return Loaded(cells=tuple(map(masker(), loaded.cells)), damaged=loaded.damaged)


def held_against(file: Path, cells: Iterable[Cell], only: Sequence[str] = ()) -> "Coverage":
    """The cells beside a matrix file's plan. Only those that `only` selects can be missing."""
    from stackshake.fleet.coverage import cover
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.pipeline.keys import planned_inputs

    matrix = load_matrix(file)
    chosen = select(matrix, only)
    expected = {stack.id for stack in chosen.stacks} | {pair.id for pair in chosen.pairs}
    coverage = cover(cells, select(matrix, ()), planned_inputs(matrix), matrix)
    return replace(coverage, missing=tuple(cell for cell in coverage.missing if cell.id in expected))


def warn_of_absent(packages: Sequence[str], cells: Sequence[Cell]) -> None:
    """Point out a --package that no stack has, as its name may be mistyped."""
    known = {name for cell in cells for name in cell_versions(cell)} if packages else set()
    for name in packages:
        if package_key(name) not in known:
            near = difflib.get_close_matches(package_key(name), known, n=1)
            tell(f"--package: no stack has {name!r}" + "".join(f"; did you mean {each!r}?" for each in near))


def fail_if_damaged(*results: Loaded) -> None:
    """Raise InputError if any result file was damaged. Call it once the sound cells are dealt with."""
    if files := {damaged.path for loaded in results for damaged in loaded.damaged}:
        raise InputError(f"skipped {count(len(files), 'damaged file')}, so cells may be missing")


def tell(message: str) -> None:
    print(f"stackshake: {line(redact(message), 1000)}", file=sys.stderr)
