"""Installing sides in the main thread while other threads probe those that are ready."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from stackshake.errors import RunnerError
from stackshake.locking.indexes import user_indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.pipeline.build_pause import BuildPause
from stackshake.pipeline.load_order import Order
from stackshake.pipeline.obstacles import FAULTS, Obstacle, broken_pair, broken_side
from stackshake.pipeline.planning import PlannedStack
from stackshake.pipeline.recorder import CellRecorder, Sides
from stackshake.probing.prober import Prober, UnfinishedStack
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Cell
from stackshake.runtimes.base import Installation, InstallPlan, Runtime
from stackshake.runtimes.disk_budget import DiskBudget
from stackshake.settings import CORES, GB, show_size
from stackshake.util.progress import Progress
from stackshake.util.text import count

_PAIRS_AT_ONCE = 8
_MEMORY_PER_STACK = 3 * GB


class Work:
    """The stage on which `Order` plays."""

    def __init__(
        self,
        runtimes: Sequence[Runtime],
        options: ProbeOptions,
        records: CellRecorder,
        alone: Mapping[str, Cell],
        done: Callable[[Cell], None],
        budget: int | None,
        progress: Progress,
    ) -> None:
        """`done` hears of each cell, and adds those of single stacks to `alone`."""
        self._first = runtimes[0]
        self._records = records
        self._alone = alone
        self._done = done
        self._progress = progress
        self._wheels = WheelCache(user_indexes(), progress)
        self._rooms = {
            id(runtime): DiskBudget(runtime, self._wheels, budget, progress) for runtime in runtimes
        }
        self._gate = BuildPause()
        self._prober = Prober(self._first.hardware, options, self._gate.quiet)
        self._stacks = ThreadPoolExecutor(max(2, min(4, CORES // 2)))
        self._pairs = ThreadPoolExecutor(_PAIRS_AT_ONCE)
        self._downloads = ThreadPoolExecutor(1)
        self._running: dict[Sides, Future[None]] = {}
        self._cells: dict[Sides, None] = {}
        self._installed: dict[PlannedStack, Installation] = {}
        self._obstacles: dict[PlannedStack, Obstacle] = {}
        self._coming: PlannedStack | None = None
        self._stopped = False

    def run(self, cells: Sequence[Sides]) -> None:
        self._cells = dict.fromkeys(cells)
        sides = dict.fromkeys(side for cell in cells for side in cell)
        for place, room in self._rooms.items():
            with suppress(*FAULTS):
                plans = [_plan(side) for side in sides if id(side.runtime) == place]
                self._progress.say(f"{count(len(cells), 'cell')} to run: {room.forecast(plans)}")
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        try:
            Order(cells, memory // _MEMORY_PER_STACK).run(self, lambda side: setattr(self, "_coming", side))
        finally:
            self._stopped = True
            self._wheels.stop()
            self._prober.close()
            for pool in (self._downloads, self._pairs, self._stacks):
                pool.shutdown(cancel_futures=True)
            for side in self._installed:
                side.runtime.release(_plan(side))
            self._wheels.trim()

    def load(self, side: PlannedStack, protected: Collection[PlannedStack], last_try: bool) -> bool:
        if side in self._obstacles or not self._is_wanted(side):
            return True
        try:
            with side.runtime.turn():
                if not self._make_room(side, protected, last_try):
                    return False
                self._installed[side] = self._install(side)
        except FAULTS as error:
            self._obstacles[side] = Obstacle.of(error)
        return True

    def _is_wanted(self, side: PlannedStack) -> bool:
        """A stack that has failed by itself is not built again for its pairs."""
        return not broken_side("stack", self._alone.get(side.stack.id))

    def _make_room(self, side: PlannedStack, protected: Collection[PlannedStack], last_try: bool) -> bool:
        """What this run no longer needs goes first, then what it needs later, and what is loaded last."""
        plan, room = _plan(side), self._rooms[id(side.runtime)]
        in_use = {_plan(other).name for other in (*self._installed, *protected)}
        later = {_plan(other).name for cell in list(self._cells) for other in cell}
        if room.make(plan, in_use | later) or room.make(plan, in_use):
            return True
        if last_try:
            raise RunnerError(
                f"the disk is too full for {side.stack.id}: it needs {show_size(room.shortfall([plan]))} more"
                " than the free space or --disk-budget allows"
            )
        return False

    def _install(self, side: PlannedStack) -> Installation:
        plan, room = _plan(side), self._rooms[id(side.runtime)]
        missing = room.missing([plan])
        if not missing:
            return room.install(plan, missing)
        with self._gate.busy():
            room.download(plan, missing)
            if self._coming:
                self._downloads.submit(self._fetch_ahead, plan, self._coming)
            installed = room.install(plan, missing)
        ahead = self._coming and _plan(self._coming).lock
        self._wheels.trim(keep=ahead.pins if ahead else ())
        return installed

    def _fetch_ahead(self, building: InstallPlan, side: PlannedStack) -> None:
        """A failure here is met again, and reported, when the side's turn comes."""
        plan, room = _plan(side), self._rooms[id(side.runtime)]
        with suppress(*FAULTS):
            if plan.lock and not room.shortfall([building, plan]):
                with self._gate.busy():
                    room.download(plan, room.missing([plan]))

    def unload(self, side: PlannedStack) -> None:
        if self._installed.pop(side, None):
            self._prober.release(self._subject_id(side))
            side.runtime.release(_plan(side))

    def start(self, sides: Sequence[PlannedStack]) -> None:
        cell = tuple(sides)
        own = (
            [
                future
                for key, future in self._running.items()
                if key[0].stack in (side.stack for side in cell) and len(key) == 1
            ]
            if len(cell) == 2
            else []
        )
        self._running[cell] = (self._stacks if len(cell) == 1 else self._pairs).submit(
            self._run_cell, cell, own
        )

    def finish(self) -> None:
        if self._running:
            with self._progress.task(f"probe {count(len(self._running), 'cell')}") as task:
                for number, future in enumerate(self._running.values()):
                    task.update(f"{number} done")
                    future.result()
        self._running.clear()

    def _run_cell(self, sides: Sides, own_cells: Sequence[Future[None]]) -> None:
        for future in own_cells:
            future.result()
        cell = self._outcome(sides)
        del self._cells[sides]
        if not self._stopped:  # what an interruption cut short says nothing
            self._done(cell)

    def _outcome(self, sides: Sides) -> Cell:
        if obstacle := self._obstacle(sides):
            return self._records.blocked(sides, obstacle)
        started = time.monotonic()
        subjects = [self._subject(side) for side in sides]
        try:
            outcome = self._prober.stack(*subjects) if len(sides) == 1 else self._prober.pair(*subjects)
        except UnfinishedStack as error:
            outcome = error.outcome
        except FAULTS as error:
            return self._records.blocked(sides, Obstacle.of(error))
        images = [self._installed[side].image for side in sides]
        return self._records.probed(sides, images, outcome, time.monotonic() - started)

    def _obstacle(self, sides: Sides) -> Obstacle | None:
        if len(sides) == 1:
            return self._obstacles.get(sides[0])
        return broken_pair(
            self._records.blocked((side,), self._obstacles[side])
            if side in self._obstacles
            else self._alone.get(side.stack.id)
            for side in sides
        )

    def _subject_id(self, side: PlannedStack) -> str:
        return side.stack.id if side.runtime is self._first else f"{side.stack.id} on the second engine"

    def _subject(self, side: PlannedStack) -> InstalledStack:
        plan, installed = _plan(side), self._installed[side]
        return InstalledStack(
            id=self._subject_id(side),
            accelerator=side.stack.accelerator,
            environment=installed.environment,
            env=side.stack.env,
            packages=plan.lock.packages if plan.lock else None,
            substitute=bool(plan.lock and plan.lock.substitute),
            emulated=plan.emulated,
            entry=side.stack.entry(),
            idle_cards=installed.idle_cards,
        )


def _plan(side: PlannedStack) -> InstallPlan:
    assert side.plan
    return side.plan
