"""Whether results are still those of the stacks that the user's files describe."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from stackshake.fleet.coverage import cover_matrix
from stackshake.matrix.load import find_matrix, load_matrix
from stackshake.matrix.model import Matrix
from stackshake.pipeline.local_state import local_state
from stackshake.results.attempts import load_plan
from stackshake.results.facts import roles
from stackshake.results.masking import masked_entry
from stackshake.results.model import MEASURED, Cell, CellSide, LocalState
from stackshake.util import resources

_NAMES = ("matrix.yaml", "matrix.yml")


def matrix_of(results: Path, cells: Sequence[Cell], ids: Iterable[str]) -> tuple[Path, Matrix] | None:
    """The matrix file that these results came from, if it is here. It has one of the stacks `ids`."""
    plan = load_plan(results)
    if plan and plan.file.is_file():
        return plan.file, load_matrix(plan.file)
    commands = {cell.command for cell in cells if cell.command.startswith("stackshake matrix ")}
    named = [path for path in dict.fromkeys(map(_file_in, sorted(commands))) if path and path.is_file()]
    beside = [results.resolve().parent / name for name in _NAMES]
    wanted = set(ids)
    for file in named or [find_matrix(None), *beside]:
        if not file.is_file() or (file == resources.MATRIX and not named):
            continue
        matrix = load_matrix(file)
        # An edit changes the id of a stack without a name.
        is_its_project = bool(commands) and results.resolve().is_relative_to(matrix.folder)
        if is_its_project or wanted.intersection(stack.id for stack in matrix.stacks):
            return file, matrix
    return None


def _file_in(command: str) -> Path | None:
    with suppress(ValueError, IndexError):
        words = shlex.split(command)
        return Path(words[words.index("-f") + 1])
    return None


class Freshness:
    """Results, held against a matrix file and against this machine as they are now."""

    def __init__(self, file: Path, matrix: Matrix, cells: Sequence[Cell]) -> None:
        self.name = os.path.relpath(file)
        self.matrix = matrix
        self.coverage = cover_matrix(cells, matrix)
        self._outdated = set(map(id, self.coverage.outdated))
        self._stacks = {stack.id: stack for stack in matrix.stacks}
        self._planned = self._stacks.keys() | {pair.id for pair in matrix.pairs}
        self._state = cache(lambda name: local_state(self._stacks[name]))

    def is_planned(self, cell_id: str) -> bool:
        return cell_id in self._planned

    def why_outdated(self, cell: Cell) -> str:
        """What has changed since the cell was recorded, as a clause. Empty if nothing has."""
        if cell.kind == "drill":
            return ""
        if not self.is_planned(cell.id):
            return f"{self.name} no longer has {cell.id}"
        sides = {name: cell.sides.get(role) for role, name in roles(cell).items()}
        if id(cell) in self._outdated:
            edits = (self._edit(name, side) for name, side in sides.items() if side and side.entry)
            return next(
                filter(None, edits), f"the lock, code or probes of {cell.id} have changed since it ran"
            )
        if cell.verdict in MEASURED:
            for name, side in sides.items():
                if side and side.local and (change := _local_change(name, side.local, self._state(name))):
                    return change
        return ""

    def unchecked(self, cells: Iterable[Cell]) -> Iterator[str]:
        """What cannot be checked of these cells, as they were recorded on another machine."""
        for cell in cells:
            side = cell.sides.get("stack")
            now = self._state(cell.id) if side and cell.id in self._stacks else None
            if not side or not now:
                continue
            if now.env and not (side.local and side.local.machine == now.machine):
                yield f"the hidden values in the env of {cell.id}"
            if self._stacks[cell.id].interpreter and not (
                now.installed and side.local and side.local.installed
            ):
                yield f"the packages installed in {cell.id}"

    def _edit(self, name: str, side: CellSide) -> str:
        then, now = side.entry, masked_entry(self._stacks[name].entry())
        keys = [key for key in {**then, **now} if then.get(key) != now.get(key)]
        if keys == ["contents"]:
            return f"{now.get('requirements') or now.get('dockerfile')} has changed since {name} ran"
        if keys:
            return f"{name} was edited in {self.name} since it ran ({', '.join(keys)})"
        return ""


def _local_change(name: str, then: LocalState, now: LocalState | None) -> str:
    if not now:
        return ""
    if then.machine == now.machine and then.env != now.env:
        return f"a value in the env of {name} has changed since it ran"
    if then.installed and now.installed and then.installed != now.installed:
        return f"what is installed in {name} has changed since it ran"
    if then.installed and not now.installed and then.host == now.host:
        return f"the environment of {name} is gone"
    return ""
