"""Installing planned stacks within the disk budget, for `matrix`, `repro` and `bisect` alike."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from stackshake.errors import RunnerError
from stackshake.locking.indexes import user_indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.pipeline.build_pause import BuildPause
from stackshake.pipeline.obstacles import FAULTS
from stackshake.pipeline.planning import PlannedStack
from stackshake.runtimes.base import Installation, InstallPlan, Runtime
from stackshake.runtimes.disk_budget import DiskBudget
from stackshake.settings import show_size
from stackshake.util.progress import Progress


class Installer:
    """The stacks that a run has installed, and the downloads for those to come."""

    def __init__(self, runtimes: Sequence[Runtime], budget: int | None, progress: Progress) -> None:
        self.pause = BuildPause()
        self.installed: dict[PlannedStack, Installation] = {}
        self._wheels = WheelCache(user_indexes(), progress)
        self._budgets = {
            id(runtime): DiskBudget(runtime, self._wheels, budget, progress) for runtime in runtimes
        }
        self._downloads = ThreadPoolExecutor(1)

    def forecasts(self, sides: Collection[PlannedStack]) -> Iterator[str]:
        """What installing these will download and store: one phrase for each runtime."""
        for place, budget in self._budgets.items():
            with suppress(*FAULTS):
                yield budget.forecast([plan_of(side) for side in sides if id(side.runtime) == place])

    def install(
        self,
        side: PlannedStack,
        protected: Collection[PlannedStack] = (),
        later: Collection[PlannedStack] = (),
        coming: PlannedStack | None = None,
    ) -> bool:
        """Add a side to `installed`, and meanwhile download for `coming`. False where it does not fit.

        To make room, what no side needs is evicted first, then what `later` needs, and never `protected`.
        """
        plan, budget = plan_of(side), self._budgets[id(side.runtime)]
        in_use = {plan_of(other).name for other in (*self.installed, *protected)}
        with side.runtime.turn():
            needed = in_use | {plan_of(other).name for other in later}
            if not (budget.make(plan, needed) or budget.make(plan, in_use)):
                return False
            missing = budget.missing([plan])
            if not missing and not (plan.stack.dockerfile and plan.name not in side.runtime.stored()):
                self.installed[side] = budget.install(plan, missing)
                return True
            with self.pause.busy():
                budget.download(plan, missing)
                if coming:
                    self._downloads.submit(self._fetch_ahead, plan, coming)
                self.installed[side] = budget.install(plan, missing)
            ahead = coming and plan_of(coming).lock
            self._wheels.trim(keep=ahead.pins if ahead else ())
        return True

    def too_full(self, side: PlannedStack) -> RunnerError:
        """The error for a side that does not fit even alone."""
        shortfall = self._budgets[id(side.runtime)].shortfall([plan_of(side)])
        return RunnerError(
            f"the disk is too full for {side.stack.id}: it needs {show_size(shortfall)} more"
            " than the free space or --disk-budget allows"
        )

    def release(self, side: PlannedStack) -> None:
        if self.installed.pop(side, None):
            side.runtime.release(plan_of(side))

    def stop_downloads(self) -> None:
        self._wheels.stop()

    def close(self) -> None:
        self.stop_downloads()
        self._downloads.shutdown(cancel_futures=True)
        for side in list(self.installed):
            self.release(side)
        self._wheels.trim()

    def _fetch_ahead(self, building: InstallPlan, side: PlannedStack) -> None:
        # A failure here is met again, and reported, when the side's turn comes.
        plan, budget = plan_of(side), self._budgets[id(side.runtime)]
        with suppress(*FAULTS):
            if plan.lock and not budget.shortfall([building, plan]):
                with self.pause.busy():
                    budget.download(plan, budget.missing([plan]))


def plan_of(side: PlannedStack) -> InstallPlan:
    """The plan of a side that has met no obstacle."""
    assert side.plan
    return side.plan
