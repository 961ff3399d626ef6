"""When each cell of a run happens: the main thread installs sides while others probe those that are ready."""

import os
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

from stackshake.locking.overrides import overridden
from stackshake.pipeline.installer import Installer, plan_of
from stackshake.pipeline.known import known_alone, left_out
from stackshake.pipeline.load_order import Load, LoadOrder, Start, Unload
from stackshake.pipeline.obstacles import FAULTS, Obstacle, broken_pair, broken_side
from stackshake.pipeline.planning import PlannedStack
from stackshake.pipeline.recorder import CellRecorder, Sides
from stackshake.probing.prober import Prober, UnfinishedStack
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Cell, ProbeResult
from stackshake.runtimes.base import InstallPlan, Runtime
from stackshake.settings import CORES, GB
from stackshake.util.progress import Progress
from stackshake.util.text import count

_PAIRS_AT_ONCE = 8
_MEMORY_PER_STACK = 3 * GB


class Scheduler:
    """One run's cells. Each is reused, blocked by an obstacle, or installed and probed, and then recorded."""

    def __init__(
        self,
        runtimes: Sequence[Runtime],
        options: ProbeOptions,
        records: CellRecorder,
        budget: int | None,
        progress: Progress,
    ) -> None:
        self._runtimes = runtimes
        self._options = options
        self._records = records
        self._budget = budget
        self._progress = progress
        self._results: dict[str, Cell] = {}
        self._selected: Collection[str] = ()
        self._waiting: dict[Sides, None] = {}
        self._running: dict[Sides, Future[None]] = {}
        self._obstacles: dict[PlannedStack, Obstacle] = {}
        self._parallel = runtimes[0].parallel
        stacks, pairs = self._parallel or max(2, min(4, CORES // 2)), self._parallel or _PAIRS_AT_ONCE
        self._stacks, self._pairs = ThreadPoolExecutor(stacks), ThreadPoolExecutor(pairs)
        self._slots = threading.Semaphore(self._parallel or stacks + pairs)
        self._stopped = False

    # A run that reuses every result needs neither of these.
    @cached_property
    def _installer(self) -> Installer:
        return Installer(self._runtimes, self._budget, self._progress)

    @cached_property
    def _prober(self) -> Prober:
        return Prober(self._runtimes[0].hardware, self._options, self._installer.pause.quiet)

    def execute(self, cells: Sequence[Sides], selected: Sequence[str], force: bool) -> list[Cell]:
        """The results of the `selected` ids. `cells` has those cells and their sides, stacks first."""
        self._selected = frozenset(selected)
        unsettled = [sides for sides in cells if not self._settle(sides, force)]
        pairs = [sides for sides in unsettled if len(sides) == 2]
        needed = {side.stack.id for sides in pairs for side in sides} | set(selected)
        singles = [sides for sides in unsettled if len(sides) == 1 and sides[0].stack.id in needed]
        # Stacks that share layers are neighbours, so that one is built while the other's layers are there.
        places: dict[str, int] = {}
        singles.sort(key=lambda sides: places.setdefault(_lowest_layer(plan_of(sides[0])), len(places)))
        if singles or pairs:
            self._probe_all([*singles, *pairs])
        return [self._results[name] for name in selected]

    def _settle(self, sides: Sides, force: bool) -> bool:
        """Record the cell if that takes no work."""
        obstacle = self._obstacle(sides)
        # A stack that does not resolve may have a result to reuse. A pair with a broken side has none.
        may_reuse = not force and not (obstacle and len(sides) == 2)
        if may_reuse and (cell := self._records.reusable(sides, self._known_alone(sides))):
            self._results[cell.id] = cell
        elif obstacle:
            self._record(self._records.blocked(sides, obstacle))
        else:
            return False
        return True

    def _obstacle(self, sides: Sides) -> Obstacle | None:
        """Why a cell cannot be probed, as far as that is known yet."""
        if len(sides) == 1:
            return self._obstacles.get(sides[0]) or sides[0].obstacle
        if len({side.runtime.runs_outside(side.stack) for side in sides}) > 1:
            detail = "a container cannot reach an `interpreter` stack; use the runtime venv or apptainer"
            return Obstacle(verdict="untested", detail=detail)
        return broken_pair(map(self._own_cell, sides))

    def _known_alone(self, sides: Sides) -> list[ProbeResult]:
        return known_alone(map(self._own_cell, sides)) if len(sides) == 2 else []

    def _own_cell(self, side: PlannedStack) -> Cell | None:
        # A server on a second engine has no cell of its own, and a reused result may no longer install.
        elsewhere = side.runtime is not self._runtimes[0]
        if obstacle := self._obstacles.get(side) or (side.obstacle if elsewhere else None):
            return self._records.blocked((side,), obstacle)
        return self._results.get(side.stack.id)

    def _record(self, cell: Cell) -> None:
        self._results[cell.id] = cell = self._records.with_kept(cell)
        if cell.id in self._selected:
            self._records.save(cell)
            if cell.probes or cell.kind == "stack":
                self._progress.say(f"{cell.verdict}: {cell.id}")

    def _probe_all(self, cells: Sequence[Sides]) -> None:
        self._waiting = dict.fromkeys(cells)
        installer, prober = self._installer, self._prober
        for forecast in installer.forecasts(dict.fromkeys(side for cell in cells for side in cell)):
            self._progress.say(f"{count(len(cells), 'cell')} to run: {forecast}")
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        order = LoadOrder(cells, self._parallel or memory // _MEMORY_PER_STACK)
        try:
            for step in order.steps():
                if isinstance(step, Load):
                    if not self._load(step):
                        order.refuse()
                elif isinstance(step, Unload):
                    self._unload(step.side)
                elif isinstance(step, Start):
                    self._start(step.sides)
                else:
                    self._wait()
        finally:
            self._stopped = True
            installer.stop_downloads()
            prober.close()
            for pool in (self._pairs, self._stacks):
                pool.shutdown(cancel_futures=True)
            installer.close()

    def _load(self, step: Load[PlannedStack]) -> bool:
        """Install a side, or note its obstacle. False where another has to be unloaded first."""
        side = step.side
        if broken_side("stack", self._own_cell(side)):  # it is not built again for its pairs
            return True
        later = [other for cell in list(self._waiting) for other in cell]
        try:
            if not self._installer.install(side, step.protected, later, step.coming):
                if not step.last_try:
                    return False
                raise self._installer.too_full(side)
        except FAULTS as error:
            self._obstacles[side] = Obstacle.of(error)
        return True

    def _unload(self, side: PlannedStack) -> None:
        self._prober.release(self._subject_id(side))
        self._installer.release(side)

    def _start(self, sides: Sides) -> None:
        stacks = [side.stack for side in sides] if len(sides) == 2 else []
        own = [future for cell, future in self._running.items() if len(cell) == 1 and cell[0].stack in stacks]
        self._running[sides] = (self._pairs if stacks else self._stacks).submit(self._run_cell, sides, own)

    def _wait(self) -> None:
        if self._running:
            with self._progress.task(f"probe {count(len(self._running), 'cell')}") as task:
                for number, future in enumerate(self._running.values()):
                    task.update(f"{number} done")
                    future.result()
        self._running.clear()

    def _run_cell(self, sides: Sides, own_cells: Sequence[Future[None]]) -> None:
        for future in own_cells:
            future.result()
        with self._slots:
            cell = self._probe(sides)
        self._waiting.pop(sides, None)
        if not self._stopped:  # what an interruption cut short says nothing
            self._record(cell)

    def _probe(self, sides: Sides) -> Cell:
        if obstacle := self._obstacle(sides):
            return self._records.blocked(sides, obstacle)
        started = time.monotonic()
        subjects = [self._subject(side) for side in sides]
        of_sides = self._known_alone(sides)
        try:
            if len(sides) == 1:
                outcome = self._prober.stack(*subjects)
            else:
                outcome = self._prober.pair(subjects[0], subjects[1], earlier=left_out(of_sides))
        except UnfinishedStack as error:
            outcome = error.outcome
        except FAULTS as error:
            return self._records.blocked(sides, Obstacle.of(error))
        installed = [self._installer.installed[side] for side in sides]
        images = [installation.image for installation in installed]
        names = [installation.name for installation in installed]
        return self._records.probed(sides, images, outcome, time.monotonic() - started, of_sides, names)

    def _subject_id(self, side: PlannedStack) -> str:
        return side.stack.id if side.runtime is self._runtimes[0] else f"{side.stack.id} on the second engine"

    def _subject(self, side: PlannedStack) -> InstalledStack:
        plan, installed = plan_of(side), self._installer.installed[side]
        return InstalledStack(
            id=self._subject_id(side),
            accelerator=side.stack.accelerator,
            environment=installed.environment,
            env=side.stack.env,
            packages=plan.lock.packages if plan.lock else None,
            substitute=bool(plan.lock and plan.lock.substitute),
            emulated=plan.emulated,
            entry=side.stack.entry(),
            launcher=installed.launcher,
            role=side.stack.role,
            toolkit=plan.lock.cann if plan.lock else None,
            named=side.stack.named,
            code=side.stack.code,
            overridden=overridden(side.stack, plan.lock) if plan.lock else (),
        )


def _lowest_layer(plan: InstallPlan) -> str:
    return next(iter(plan.layers), plan.name)
