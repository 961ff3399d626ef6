"""What a results folder remembers of its latest run: the matrix file, and attempts that measured nothing.

A runner's fault never replaces a stored measurement. The gate must still learn of it.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.results.facts import is_foreign, moment
from stackshake.results.masking import masked
from stackshake.results.model import MEASURED, Cell, Hardware, now
from stackshake.results.store import ATTEMPT, cell_path, write_cell
from stackshake.util.files import write_atomic

_PLAN = ".matrix-file"
_ANY_HARDWARE = Hardware()


@dataclass(frozen=True)
class RecordedPlan:
    """The matrix file of a folder's latest run, and the stacks that it had then."""

    file: Path
    stacks: frozenset[str]


def save_plan(folder: Path, file: Path, stacks: Iterable[str]) -> None:
    # Relative, so that a project can be moved with its results.
    relative = os.path.relpath(file.parent.resolve() / file.name, folder.resolve())
    write_atomic(folder / _PLAN, json.dumps({"file": relative, "stacks": list(stacks)}, indent=1) + "\n")


def load_plan(folder: Path) -> RecordedPlan | None:
    try:
        saved = json.loads((folder / _PLAN).read_bytes())
        return RecordedPlan(
            Path(os.path.normpath(folder.resolve() / saved["file"])), frozenset(saved["stacks"])
        )
    except (OSError, ValueError, TypeError, KeyError):
        return None


def save_attempt(folder: Path, cell: Cell) -> None:
    """Record an attempt whose cell is not stored."""
    write_cell(_path(folder, cell), masked(cell))


def settle_attempt(folder: Path, cell: Cell) -> None:
    """Put a cell that was just stored or reused in place of a recorded attempt, if there is one.

    The file stays, so that it also outweighs copies of the attempt in a folder that was merged earlier.
    """
    if _path(folder, cell).exists():
        save_attempt(folder, replace(cell, time=now(), probes=(), log=""))


def _latest_attempts(cells: Iterable[Cell]) -> list[Cell]:
    """The newest of each id and hardware. Of two from one second, the one that measured nothing."""
    newest = {}
    for cell in sorted(cells, key=lambda cell: (moment(cell), is_failed_attempt(cell))):
        newest[cell.kind, cell.id, cell.hardware.label] = cell
    return list(newest.values())


def is_failed_attempt(cell: Cell) -> bool:
    return cell.verdict not in MEASURED and not is_foreign(cell)


def failed_since(cell: Cell, attempts: Sequence[Cell]) -> Cell | None:
    """The attempt to measure this cell again that measured nothing, if that was the latest."""
    later = [
        attempt
        for attempt in attempts
        if (attempt.kind, attempt.id) == (cell.kind, cell.id) and moment(attempt) >= moment(cell)
        # A runner that cannot start does not know its hardware, and has no inputs.
        if attempt.hardware.label == cell.hardware.label
        or (attempt.verdict == "error" and not attempt.inputs)
    ]
    latest = max(later, key=lambda attempt: (moment(attempt), is_failed_attempt(attempt)), default=None)
    return latest if latest and is_failed_attempt(latest) else None


def write_attempts(
    folder: Path, merged: Sequence[Cell], recorded: Sequence[Cell], cells: Iterable[Cell]
) -> None:
    """Make a merged folder hold the `recorded` attempts, and those of `cells` that merging dropped."""
    kept = set(map(id, merged))
    dropped = [cell for cell in cells if is_failed_attempt(cell) and id(cell) not in kept]
    tried = {cell.id for cell in dropped}
    measured = (cell for cell in merged if cell.id in tried and cell.verdict in MEASURED)
    attempts = [*recorded, *filter(None, (failed_since(cell, dropped) for cell in measured))]
    for path in folder.glob(f".*{ATTEMPT}"):
        path.unlink()
    for cell in _latest_attempts(attempts):
        write_cell(_path(folder, cell, cell.hardware), masked(cell))


def _path(folder: Path, cell: Cell, hardware: Hardware = _ANY_HARDWARE) -> Path:
    return folder / f".{cell_path(folder, cell.kind, cell.id, hardware).stem}{ATTEMPT}"
