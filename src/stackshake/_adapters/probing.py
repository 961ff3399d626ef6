"""The classes and functions of probing that took a backend's name, or did the jobs of several."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.accelerators.base import Accelerator, Device
from stackshake.accelerators.pool import DeviceLease, LeaseRequest, LocalCards, RemoteCards, lease_from_each
from stackshake.catalogue.pair_rules import PAIR_RULES
from stackshake.catalogue.probes import ProbeSpec, Role
from stackshake.probing import predictions, selection
from stackshake.probing.cell import GLOO_DEADLINE, CellProbeRun, FaultInjection
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext, Quiet
from stackshake.probing.fork_server import CPU_DEFAULTS, ForkServer, Sides, start_fork_server
from stackshake.probing.job import RankPlacement
from stackshake.probing.static_checks import mixtures, run_static_checks, with_driver
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware, ProbeResult


class CardPool(LocalCards):
    """This machine's cards, with those that are named given once."""

    def __init__(self, named: Sequence[int] | None, closed: threading.Event) -> None:
        super().__init__()
        self._request = LeaseRequest(count=0, named=named, stopped=closed)
        self._elsewhere: dict[tuple[int, object], RemoteCards] = {}

    def take(self, wanted: int) -> AbstractContextManager[DeviceLease]:
        return self.lease(replace(self._request, count=wanted))

    def take_elsewhere(
        self, sides: Sequence[Callable[[], Sequence[Device]]], wanted: int
    ) -> AbstractContextManager[DeviceLease]:
        def source(place: int, idle: Callable[[], Sequence[Device]]) -> RemoteCards:
            return self._elsewhere.setdefault((place, idle), RemoteCards(lambda named: idle()))

        sources = [source(place, idle) for place, idle in enumerate(sides)]
        return lease_from_each(sources, replace(self._request, count=wanted))


class Workbench(ProbeContext):
    """A context whose cards are a `CardPool`."""

    def __init__(
        self,
        hardware: Hardware,
        options: ProbeOptions,
        quiet: Quiet | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(hardware, options, quiet, progress)
        self.cards = CardPool(options.devices, self.stopped)


@dataclass(frozen=True, kw_only=True)
class Resident(ForkServer):
    """A fork server that answers for vLLM by name."""

    imported: tuple[str, ...]

    @property
    def has_vllm(self) -> bool:
        return self.has("vllm")

    def offers(self, feature: str) -> bool:
        missing = self.has_vllm and "vllm" not in self.inventory["packages"]
        return feature in self.inventory["features"] or (missing and feature != "weight-transfer")

    def seat(self, role: Role, vllm: bool) -> RankPlacement:
        return self.place(role, ("vllm",) * vllm)


def settle(bench: ProbeContext, subject: InstalledStack, imports: tuple[str, ...]) -> Resident:
    side = start_fork_server(bench, subject, imports)
    imported = tuple(itertools.takewhile(lambda name: name not in side.broken, imports))
    return Resident(imported=imported, **{each.name: getattr(side, each.name) for each in fields(side)})


class Climb(CellProbeRun):
    """A cell's run that also says which probes apply."""

    def __init__(self, bench: ProbeContext, sides: Sides, sabotage: FaultInjection | None = None) -> None:
        super().__init__(bench, sides, sabotage)
        self.accelerator = self._accelerator.name
        self.backend = self._accelerator.torch_backend

    def applies(self, rung: ProbeSpec) -> bool:
        return selection.applies(rung, self._sides)

    def go(self, rungs: Sequence[ProbeSpec]) -> None:
        self.run(rungs)


def examine(bench: ProbeContext, side: ForkServer, names: Sequence[str]) -> dict[str, ProbeResult]:
    return run_static_checks(bench, side, names)


def nccl_versions(sides: Sequence[ForkServer], rung: str) -> list[str]:
    rule = next(rule for rule in PAIR_RULES if rule.failure == "nccl-version-mismatch")
    return [predictions.value_in(side, rule, rung) for side in sides]


def _of_backend(backend: str) -> Accelerator:
    return next((each for each in ACCELERATORS.values() if each.torch_backend == backend), DEFAULT)


def deadline(backend: str, settings: Sequence[Mapping[str, str]]) -> float:
    return GLOO_DEADLINE if backend == "gloo" else _of_backend(backend).deadline(settings)


def card_defaults(backend: str, first_card: int) -> dict[str, str]:
    return CPU_DEFAULTS | _of_backend(backend).rank_defaults(first_card)


def card_env(backend: str, host_id: str | None) -> dict[str, str | None]:
    return _of_backend(backend).rank_env(host_id)


def switches(backend: str, link: AgentConnection) -> list[tuple[str, str]]:
    return _of_backend(backend).switches(link.interface)


def install(side: ForkServer, driver: str, kernel_ran: bool) -> ProbeResult:
    result = ProbeResult(name="install", status="pass")
    if found := mixtures(side.versions, side.inventory["installed"]):
        result = replace(result, status="fail", failure="mixed-install", detail="; ".join(found))
    return (
        result
        if kernel_ran
        else with_driver(result, side, Hardware(accelerator=side.accelerator, driver=driver))
    )
