"""`Order` and `Work`, which call back, over the load order and the scheduler, which do not."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from stackshake.pipeline.load_order import Load, LoadOrder, Side, Start, Unload
from stackshake.pipeline.planning import PlannedStack
from stackshake.pipeline.recorder import CellRecorder, Sides
from stackshake.pipeline.scheduler import Scheduler
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Cell
from stackshake.runtimes.base import Runtime
from stackshake.util.progress import Progress


class Stage(Protocol[Side]):  # type: ignore[misc]
    """What carries out the steps of an `Order`."""

    def load(self, side: Side, protected: Collection[Side], last_try: bool) -> bool: ...

    def unload(self, side: Side) -> None: ...

    def start(self, sides: Sequence[Side]) -> None: ...

    def finish(self) -> None: ...


class Order(LoadOrder[Side]):
    """A load order that calls a method for each step."""

    def run(self, stage: Stage[Side], coming: Callable[[Side], None] = lambda side: None) -> None:
        for step in self.steps():
            if isinstance(step, Load):
                if step.coming is not None:
                    coming(step.coming)
                if not stage.load(step.side, step.protected, last_try=step.last_try):
                    self.refuse()
            elif isinstance(step, Unload):
                stage.unload(step.side)
            elif isinstance(step, Start):
                stage.start(step.sides)
            else:
                stage.finish()


class Work(Scheduler):
    """A scheduler whose caller keeps the results: `done` hears of each, and adds stacks' to `alone`."""

    def __init__(
        self,
        runtimes: Sequence[Runtime],
        options: ProbeOptions,
        records: CellRecorder,
        alone: dict[str, Cell],
        done: Callable[[Cell], None],
        budget: int | None,
        progress: Progress,
    ) -> None:
        super().__init__(runtimes, options, records, budget, progress)
        self._results = alone
        self._done = done

    def _record(self, cell: Cell) -> None:
        self._done(cell)

    def run(self, cells: Sequence[Sides]) -> None:
        self._probe_all(cells)

    def load(self, side: PlannedStack, protected: Collection[PlannedStack], last_try: bool) -> bool:
        return self._load(Load(side, tuple(protected), last_try, None))

    def unload(self, side: PlannedStack) -> None:
        self._unload(side)

    def start(self, sides: Sequence[PlannedStack]) -> None:
        self._start(tuple(sides))

    def finish(self) -> None:
        self._wait()
