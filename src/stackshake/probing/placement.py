"""Where a cell's ranks run: on CPU in its fork servers, or in fresh sandboxes on the cards that it leases."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.accelerators.pool import DeviceLease, LeaseRequest, lease_from_each
from stackshake.catalogue.probes import ProbeSpec, Role
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import CPU_DEFAULTS, Sides, modules, preloaded
from stackshake.probing.job import RankPlacement
from stackshake.runtimes.sandbox import Placement


class CellPlacement:
    """The ranks of one cell's probes."""

    def __init__(self, context: ProbeContext, sides: Sides, ranks: int | None = None) -> None:
        """`ranks` is their number in a probe of one stack, if not that of the run's options."""
        self._context = context
        self._sides = sides
        self._pair = "stack" not in sides
        self._ranks = ranks or context.options.ranks or max(2, len(context.options.devices or ()))
        self.accelerator = ACCELERATORS[next(iter(sides.values())).accelerator]

    def world(self, probe: ProbeSpec) -> int:
        """The number of ranks that meet in a probe."""
        return 2 if self._pair else probe.ranks or self._ranks

    def on_cpu(self, probe: ProbeSpec) -> list[RankPlacement]:
        """A probe's ranks, as forks of each side's fork server."""
        return [
            replace(self._sides[role].place(role, needs.packages), code=needs.code)
            for rank, role in enumerate(self._roles(probe, self.world(probe)))
            for needs in [probe.of_rank(role, rank)]
        ]

    @contextlib.contextmanager
    def lease(self, count: int, one_card: bool = False) -> Iterator[DeviceLease]:
        """Up to `count` cards. With `one_card`, both ranks get the same one, as a drill wants it."""
        if not count or self.obstacle():
            yield DeviceLease(shortage=self.obstacle())
            return
        context = self._context
        sources = list(dict.fromkeys(side.subject.cards or context.cards for side in self._sides.values()))
        request = LeaseRequest(
            count=1 if one_card else count, named=context.options.devices, stopped=context.stopped
        )
        with lease_from_each(sources, request) as lease:
            yield replace(lease, devices=lease.devices * 2, shared=False) if one_card else lease

    def obstacle(self) -> str:
        """Why this cell gets no card, however idle the machine."""
        accelerator = self.accelerator
        if self._context.hardware.accelerator != accelerator.name:
            return f"no {accelerator.card} on this runner"
        for side in self._sides.values():
            if side.subject.substitute:
                return "a CUDA build of torch stands in for the +cpu one, and is never used on an NPU"
            if side.subject.emulated:
                return "an emulated stack cannot use this runner's cards"
            if reason := accelerator.obstacle(side.subject.id, side.versions):
                return reason
        return ""

    def fits(self, probe: ProbeSpec, lease: DeviceLease) -> bool:
        """Whether the lease has enough cards for a probe."""
        if probe.cards != "rank":
            return bool(lease.devices)
        # More than two ranks on one card would only take turns, and might not fit.
        return len(lease.devices) >= self.world(probe) or (lease.shared and self.world(probe) == 2)

    def open(self, lease: DeviceLease, sandboxes: contextlib.ExitStack) -> dict[Role, AgentConnection]:
        """One sandbox for each side, which lives only while the cell holds its cards."""
        links: dict[Role, AgentConnection] = {}
        one_host = self._context.options.topology == "one-host" and not lease.shared
        for number, (role, side) in enumerate(self._sides.items()):
            devices = (lease.devices[number % len(lease.devices)],) if self._pair else lease.devices
            beside = next(iter(links.values())).sandbox if links and one_host else None
            links[role] = self._context.open(side.subject, Placement(devices=devices, beside=beside))
            sandboxes.callback(self._context.shut, links[role])
        return links

    def on_cards(
        self, probe: ProbeSpec, lease: DeviceLease, links: Mapping[Role, AgentConnection]
    ) -> list[RankPlacement]:
        """A probe's ranks, as fresh interpreters in the sandboxes of `links`."""
        accelerator, run = self.accelerator, uuid.uuid4().hex[:8]
        apart = lease.shared or (self._pair and self._context.options.topology == "two-hosts")
        world = len(lease.devices) if probe.cards == "each" else self.world(probe)
        ranks = []
        for rank, role in enumerate(self._roles(probe, world)):
            side, needs = self._sides[role], probe.of_rank(role, rank)
            host_id = f"stackshake-{run}-{rank if apart else 0}" if apart or self._pair else None
            packages = set(needs.packages)
            # A server has imported its framework before it meets a trainer.
            if self._pair and accelerator.settings_follow_imports:
                packages |= set(filter(side.has, FRAMEWORKS)) - set(side.broken)
            torch, *rest = preloaded(packages)
            ranks.append(
                RankPlacement(
                    link=links[role],
                    role=role,
                    code=needs.code,
                    imports=modules(filter(None, (torch, accelerator.torch_plugin, *rest))),
                    card=0 if self._pair or lease.shared else rank,
                    env=accelerator.rank_env(host_id) if probe.env is None else probe.env,
                    defaults=CPU_DEFAULTS | accelerator.rank_defaults(lease.devices[0].index),
                )
            )
        return ranks

    def _roles(self, probe: ProbeSpec, world: int) -> list[Role]:
        """Each rank's role. Rank 0 hosts the store."""
        if not self._pair:
            return ["stack"] * world
        return ["trainer", "server"] if probe.trainer_hosts else ["server", "trainer"]
