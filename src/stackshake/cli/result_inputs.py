"""The RESULTS arguments of `publish`, `diff` and `merge`."""

import difflib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stackshake.errors import InputError
from stackshake.results.facts import is_postdated
from stackshake.results.masking import masker
from stackshake.results.model import Cell
from stackshake.results.store import Loaded, load_results
from stackshake.results.versions import cell_versions, package_key
from stackshake.util.redact import redact
from stackshake.util.text import count, line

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
        more = f" (and {len(late) - 1} more)" if len(late) > 1 else ""
        tell(
            f"warning: the result of {late[0].id}{more} is dated {late[0].time}, in the future, so a clock"
            " is wrong; it counts as older than any other"
        )
    if not loaded.cells and not may_be_empty:
        raise InputError(f"no results in {line(', '.join(map(str, paths)))}; `stackshake matrix` writes them")
    mask = masker()
    return replace(loaded, cells=tuple(map(mask, loaded.cells)), attempts=tuple(map(mask, loaded.attempts)))


def warn_of_absent(packages: Sequence[str], cells: Sequence[Cell]) -> None:
    """Point out a --package that no stack has, as its name may be mistyped."""
    known = {name for cell in cells for name in cell_versions(cell)} if packages else set()
    for name in packages:
        if package_key(name) not in known:
            near = difflib.get_close_matches(package_key(name), known, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            tell(f"--package: no stack has {name!r}{hint}")


def fail_if_damaged(*results: Loaded) -> None:
    """Raise InputError if any result file was damaged. Call it once the sound cells are dealt with."""
    if files := {damaged.path for loaded in results for damaged in loaded.damaged}:
        raise InputError(f"skipped {count(len(files), 'damaged file')}, so cells may be missing")


def tell(message: str) -> None:
    print(f"stackshake: {line(redact(message), 1000)}", file=sys.stderr)
