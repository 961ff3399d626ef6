"""One run over a selection of cells. `matrix`, `repro` and `bisect` all come through here."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackshake.errors import RunnerError
from stackshake.locking.store import LockStore
from stackshake.matrix.model import Matrix, Selection, Stack
from stackshake.pipeline.keys import stack_inputs
from stackshake.pipeline.obstacles import broken_side
from stackshake.pipeline.planning import PlannedStack, plan_stack
from stackshake.pipeline.recorder import CellRecorder, Sides, blank_cell
from stackshake.pipeline.scheduler import Scheduler
from stackshake.probing.values import ProbeOptions
from stackshake.results.attempts import save_attempt, save_plan
from stackshake.results.merge import OUTDATED, retire
from stackshake.results.model import Cell, Hardware
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.choose import RuntimeOptions, open_runtimes
from stackshake.util.progress import Progress
from stackshake.util.redact import redact
from stackshake.util.text import count


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where a run keeps its results, and how it installs and probes."""

    results: Path
    force: bool = False
    disk_budget: int | None = None
    probing: ProbeOptions = field(default_factory=ProbeOptions)
    again: tuple[str, ...] = ("stackshake", "matrix")  # the command that runs this matrix
    retire: bool = False  # set aside the stored cells that the matrix does not plan
    matrix_file: Path | None = None  # recorded with the results, for the gate to find


class Run:
    """What one run has to do: the plan of each stack, and the cells that they make."""

    def __init__(
        self, matrix: Matrix, runtimes: Sequence[Runtime], options: RunOptions, progress: Progress
    ) -> None:
        """Stacks and trainers run in the first of `runtimes`, servers in the last."""
        self._runtimes = runtimes
        self._options = options
        self._progress = progress
        self._probing = replace(
            options.probing,
            topology=matrix.topology,
            topology_stated=matrix.topology_stated,
            requested=matrix.probes,
            probe_files=matrix.probe_files,
        )
        self._locks = LockStore(matrix.folder)
        self._records = CellRecorder(options.results, matrix, self._probing, options.again)
        self._prepared: dict[tuple[str, int], PlannedStack] = {}

    def execute(self, selection: Selection) -> list[Cell]:
        """Run the cells, storing each as soon as it is known, and return them in the selection's order."""
        first, last = self._runtimes[0], self._runtimes[-1]
        stacks = {stack.id: stack for stack in selection.stacks}
        # A pair is judged only between sides that work alone, so those are probed even if a shard owns them.
        stacks |= {side.id: side for pair in selection.pairs for side in (pair.trainer, pair.server)}
        cells: list[Sides] = [(self.prepared(stack, first),) for stack in stacks.values()]
        cells += [
            (self.prepared(pair.trainer, first), self.prepared(pair.server, last)) for pair in selection.pairs
        ]
        selected = dict.fromkeys(
            [stack.id for stack in selection.stacks] + [pair.id for pair in selection.pairs]
        )
        scheduler = Scheduler(
            self._runtimes, self._probing, self._records, self._options.disk_budget, self._progress
        )
        return scheduler.execute(cells, list(selected), self._options.force)

    def prepared(self, stack: Stack, runtime: Runtime) -> PlannedStack:
        """A stack's plan in one runtime, made once."""
        place = (stack.id, id(runtime))
        if place not in self._prepared:
            self._records.note_state(stack)
            unlocked = PlannedStack(stack=stack, runtime=runtime, inputs=stack_inputs(stack, None))
            # Only a conflict is stored under the key of a stack without a plan. It is not resolved again,
            # unless the stack asks for the newest, or `stackshake lock` has found a way since.
            cell = None if self._options.force else self._records.reusable((unlocked,))
            moves = "latest" in stack.versions.values() or stack.as_of == "today"
            if cell and not moves and not self._locks.find(stack, stack.arch or runtime.arch):
                self._prepared[place] = replace(unlocked, obstacle=broken_side("stack", cell))
            else:
                folders = self._options.results / "unbuilt"
                self._prepared[place] = plan_stack(stack, runtime, self._locks, folders, self._progress)
        return self._prepared[place]


@contextmanager
def runtimes_for(
    where: RuntimeOptions, options: RunOptions, progress: Progress, stacks: Sequence[Stack] = ()
) -> Iterator[list[Runtime]]:
    with ExitStack() as closing:
        runtimes = list(dict.fromkeys(open_runtimes(where, options.probing.devices, progress, stacks)))
        for runtime in runtimes:
            closing.callback(runtime.close)
        yield runtimes


def run_matrix(
    matrix: Matrix, selection: Selection, where: RuntimeOptions, options: RunOptions, progress: Progress
) -> list[Cell]:
    """Lock, build, probe and record the selected cells.

    A runner that cannot even start gives every cell as `error`, and leaves stored results alone.
    """
    options.results.mkdir(parents=True, exist_ok=True)
    sides = [*selection.stacks, *(side for pair in selection.pairs for side in (pair.trainer, pair.server))]
    with ExitStack() as closing:
        try:
            runtimes = closing.enter_context(runtimes_for(where, options, progress, sides))
        except RunnerError as error:
            cells = [[stack] for stack in selection.stacks] + [
                [pair.trainer, pair.server] for pair in selection.pairs
            ]
            blanks = (
                blank_cell(stacks, Hardware(arch=platform.machine()), options.again) for stacks in cells
            )
            failed = [replace(cell, verdict="error", detail=redact(str(error))) for cell in blanks]
            with suppress(OSError):  # the first fault is the one to report
                for cell in failed:
                    save_attempt(options.results, cell)
            return failed
        if options.retire:
            _retire(matrix, options.results, progress)
        recorded = Run(matrix, runtimes, options, progress).execute(selection)
    # Only now: a stack that an interrupted run never reached was not left out on purpose.
    if options.matrix_file:
        save_plan(options.results, options.matrix_file, (stack.id for stack in matrix.stacks))
    return recorded


def _retire(matrix: Matrix, results: Path, progress: Progress) -> None:
    planned = {("stack", stack.id) for stack in matrix.stacks} | {("pair", pair.id) for pair in matrix.pairs}
    if retired := retire(results, planned):
        progress.say(
            f"retired {count(len(retired), 'result')} no longer planned: kept in {results / OUTDATED}"
        )
