"""The RESULTS arguments of `publish`, `diff` and `merge`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from stackshake.errors import InputError
from stackshake.results.masking import masker
from stackshake.results.store import Loaded, load_results
from stackshake.util.redact import redact
from stackshake.util.text import count, line


def read_results(paths: Sequence[Path], may_be_empty: bool = False) -> Loaded:
    """The cells, masked, since another writer may not have done that. Damaged files are named on stderr."""
    loaded = load_results(paths)
    for damaged in loaded.damaged:
        tell(f"skipped {damaged}")
    if not loaded.cells and not may_be_empty:
        raise InputError(f"no results in {line(', '.join(map(str, paths)))}; `stackshake matrix` writes them")
    return Loaded(cells=tuple(map(masker(), loaded.cells)), damaged=loaded.damaged)


def fail_if_damaged(*results: Loaded) -> None:
    """For the end of a command that did its work on the sound cells."""
    if files := {damaged.path for loaded in results for damaged in loaded.damaged}:
        raise InputError(f"skipped {count(len(files), 'damaged file')}, so cells may be missing")


def tell(message: str) -> None:
    print(f"stackshake: {line(redact(message), 1000)}", file=sys.stderr)
