"""One run over a selection of cells. `matrix`, `repro` and `bisect` all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackshake.locking.store import LockStore
from stackshake.matrix.model import Matrix, Selection, Stack
from stackshake.pipeline.keys import stack_inputs
from stackshake.pipeline.obstacles import broken_pair, broken_side
from stackshake.pipeline.prepare import Prepared, prepare
from stackshake.pipeline.records import Records, Sides
from stackshake.pipeline.work import Work
from stackshake.probing.values import ProbeOptions
from stackshake.progress import Progress
from stackshake.results.model import Cell
from stackshake.runtimes.interface import Runtime


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    results: Path
    force: bool = False
    disk_budget: int | None = None
    probing: ProbeOptions = field(default_factory=ProbeOptions)
    again: tuple[str, ...] = ("stackshake", "matrix")  # the command that runs this matrix


class Run:
    def __init__(
        self, matrix: Matrix, runtimes: Sequence[Runtime], options: RunOptions, progress: Progress
    ) -> None:
        """Stacks and trainers run in the first of `runtimes`, servers in the last."""
        self._runtimes = runtimes
        self._options = options
        self._progress = progress
        self._probing = replace(
            options.probing, topology=matrix.topology, requested=matrix.probes, probe_files=matrix.probe_files
        )
        self._locks = LockStore(matrix.folder)
        self._records = Records(options.results, matrix, self._probing, options.again)
        self._prepared: dict[tuple[str, int], Prepared] = {}
        self._selected: dict[str, None] = {}
        self._cells: dict[str, Cell] = {}

    def execute(self, selection: Selection) -> list[Cell]:
        """Each cell is stored as soon as it is known. They are returned in the selection's order."""
        self._selected = dict.fromkeys(
            [stack.id for stack in selection.stacks] + [pair.id for pair in selection.pairs]
        )
        first, last = self._runtimes[0], self._runtimes[-1]
        stacks = {stack.id: stack for stack in selection.stacks}
        # A pair is judged only between sides that work alone, so those are probed even if a shard owns them.
        stacks |= {side.id: side for pair in selection.pairs for side in (pair.trainer, pair.server)}
        singles = [(self.prepared(stack, first),) for stack in stacks.values()]
        pairs = [
            (self.prepared(pair.trainer, first), self.prepared(pair.server, last)) for pair in selection.pairs
        ]

        open_singles = [sides for sides in singles if not self._settle(sides)]
        open_pairs = [sides for sides in pairs if not self._settle(sides)]
        needed = {side.stack.id for sides in open_pairs for side in sides} | set(self._selected)
        open_singles = [sides for sides in open_singles if sides[0].stack.id in needed]
        # Stacks that share layers are neighbours, so that one is built while the other's layers are there.
        ranks: dict[str, int] = {}
        open_singles.sort(key=lambda sides: ranks.setdefault(_lowest_layer(sides[0]), len(ranks)))
        if work := [*open_singles, *open_pairs]:
            budget = self._options.disk_budget
            Work(
                self._runtimes, self._probing, self._records, self._cells, self._done, budget, self._progress
            ).run(work)
        return [self._cells[name] for name in self._selected]

    def prepared(self, stack: Stack, runtime: Runtime) -> Prepared:
        place = (stack.id, id(runtime))
        if place not in self._prepared:
            unlocked = Prepared(stack=stack, runtime=runtime, inputs=stack_inputs(stack, None))
            # Only a conflict is stored under the key of a stack without a plan. It is not resolved again,
            # unless the stack asks for the newest, or `stackshake lock` has found a way since.
            cell = None if self._options.force else self._records.reusable((unlocked,))
            moves = "latest" in stack.versions.values() or stack.as_of == "today"
            if cell and not moves and not self._locks.find(stack, stack.arch or runtime.arch):
                self._prepared[place] = replace(unlocked, obstacle=broken_side("stack", cell))
            else:
                folders = self._options.results / "unbuilt"
                self._prepared[place] = prepare(stack, runtime, self._locks, folders, self._progress)
        return self._prepared[place]

    def _settle(self, sides: Sides) -> bool:
        """Record the cell if that takes no work."""
        if len(sides) == 2 and (obstacle := broken_pair(map(self._own_cell, sides))):
            self._done(self._records.blocked(sides, obstacle))
            return True
        if not self._options.force and (cell := self._records.reusable(sides)):
            self._cells[cell.id] = cell
        elif sides[0].obstacle:
            self._done(self._records.blocked(sides, sides[0].obstacle))
        else:
            return False
        return True

    def _own_cell(self, side: Prepared) -> Cell | None:
        """A server on a second engine has no cell of its own, but may have met an obstacle there."""
        if side.obstacle and side.runtime is not self._runtimes[0]:
            return self._records.blocked((side,), side.obstacle)
        return self._cells.get(side.stack.id)

    def _done(self, cell: Cell) -> None:
        self._cells[cell.id] = cell
        if cell.id in self._selected:
            self._records.save(cell)
            if cell.probes or cell.kind == "stack":
                self._progress.say(f"{cell.verdict}: {cell.id}")


def _lowest_layer(side: Prepared) -> str:
    return next(iter(side.plan.layers), side.plan.name) if side.plan else ""
