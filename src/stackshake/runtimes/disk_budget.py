"""The disk budget: what an install will cost, making room for it, and keeping account of it."""

from collections.abc import Collection, Iterable, Sequence

from stackshake.dockerfiles.layers import Layer
from stackshake.locking.lockfile import Pin
from stackshake.locking.wheel_cache import WheelCache
from stackshake.runtimes.base import Installation, InstallPlan, Runtime
from stackshake.settings import GB, show_size
from stackshake.util.progress import Progress

# Left free for the machine's other work; less on a disk that is nearly full anyway.
_RESERVE = 3 * GB


class DiskBudget:
    """The space that one runtime's installed stacks may take."""

    def __init__(self, runtime: Runtime, wheels: WheelCache, budget: int | None, progress: Progress) -> None:
        """Without a `budget`, the limit is the free space."""
        self._runtime = runtime
        self._wheels = wheels
        self._budget = budget
        self._progress = progress

    def missing(self, plans: Iterable[InstallPlan]) -> list[Layer]:
        """The layers that are not stored yet, each once."""
        stored = self._runtime.stored()
        present = self._runtime.ledger.layers(stored)
        wanted = [plan for plan in plans if plan.name not in stored and self._runtime.needs_space(plan)]
        layers = {key: layer for plan in wanted for key, layer in plan.layers.items()}
        return [layer for key, layer in layers.items() if key not in present]

    def _downloads(self, plans: Sequence[InstallPlan], layers: Sequence[Layer]) -> list[Pin]:
        pins = {pin.sha256: pin for layer in layers for pin in layer.pins}
        built = [plan for plan in plans if pins and self._runtime.needs_wheels(plan)]
        needed = {pin.sha256 for plan in built for layer in plan.layers.values() for pin in layer.pins}
        return self._wheels.missing([pin for key, pin in pins.items() if key in needed])

    def forecast(self, plans: Sequence[InstallPlan]) -> str:
        layers = self.missing(plans)
        download = sum(pin.size for pin in self._downloads(plans, layers))
        budget = max(0, self._runtime.free_space() + self._used() - _RESERVE)
        store = sum(layer.size for layer in layers)
        return (
            f"about {show_size(download)} to download and {show_size(store)} to store,"
            f" within a disk budget of {show_size(min(budget, self._budget or budget))}"
        )

    def shortfall(self, plans: Sequence[InstallPlan]) -> int:
        """The bytes that must go before these can be installed."""
        return max(self._shortfalls(plans))

    def _shortfalls(self, plans: Sequence[InstallPlan]) -> tuple[int, int]:
        """The bytes that are lacking on the disk, and those that are lacking in the budget."""
        layers = self.missing(plans)
        if not layers:
            return 0, 0
        sizes = [layer.size for layer in layers]
        # The largest layer exists twice while the engine commits it.
        need = sum(sizes) + max(sizes) + sum(pin.size for pin in self._downloads(plans, layers))
        on_disk = need + min(_RESERVE, need) - self._runtime.free_space()
        in_budget = self._used() + sum(sizes) - self._budget if self._budget else 0
        return max(0, on_disk), max(0, in_budget)

    def make(self, plan: InstallPlan, keep: Collection[str]) -> bool:
        """Remove cached wheels, then our least recently used images outside `keep`, until `plan` fits."""
        pins = plan.lock.pins if plan.lock else ()
        if on_disk := self._shortfalls([plan])[0]:
            self._wheels.trim(max(0, self._wheels.size() - on_disk), keep=pins)
        ledger = self._runtime.ledger
        spare = [name for name in self._runtime.stored() if name not in keep and name != plan.name]
        spare.sort(
            key=lambda name: (bool(ledger.layers([name]).keys() & plan.layers.keys()), ledger.last_used(name))
        )
        for name in spare:
            if not self.shortfall([plan]):
                break
            self.evict(name)
        return not self.shortfall([plan])

    def install(self, plan: InstallPlan, missing: Sequence[Layer]) -> Installation:
        """Install a plan. Call it within the runtime's turn, after `make` and `download`."""
        installed = self._runtime.install(plan, missing, self._wheels)
        if plan.lock or plan.stack.dockerfile:
            self._runtime.ledger.record(plan.name, {key: layer.size for key, layer in plan.layers.items()})
        return installed

    def download(self, plan: InstallPlan, layers: Sequence[Layer]) -> None:
        if plan.lock:
            self._wheels.download(plan.stack.id, plan.lock, self._downloads([plan], layers))

    def evict(self, name: str) -> None:
        if self._runtime.evict(name):
            self._runtime.ledger.forget(name)
            self._progress.say(f"removed {name} to make room")

    def _used(self) -> int:
        runtime = self._runtime
        return sum(runtime.ledger.layers(runtime.stored()).values()) + runtime.size_of_bases()
