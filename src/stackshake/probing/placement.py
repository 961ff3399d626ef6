"""Where a cell's ranks run: on CPU in its fork servers, or in fresh sandboxes on the cards that it leases."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from stackshake.accelerators import ACCELERATORS
from stackshake.accelerators.pool import DeviceLease, LeaseRequest, lease_from_each
from stackshake.catalogue.probes import ProbeSpec, Role, Topology
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import CPU_DEFAULTS, Sides, modules, preloaded
from stackshake.probing.job import RankPlacement
from stackshake.probing.predictions import libraries_differ
from stackshake.probing.values import ProbeOptions
from stackshake.runtimes.sandbox import Placement, cards_of, node_of

# The bytes that a rank may allocate beside a peer with another release of its library. NCCL's root can
# misread that peer's message, and then fills as much memory as the garbage says.
MIXED_VERSIONS_MEMORY = 8 << 30


class CellPlacement:
    """The ranks of one cell's probes."""

    def __init__(self, context: ProbeContext, sides: Sides, ranks: int | None = None) -> None:
        """`ranks` is their number in a probe of one stack, if not that of the run's options."""
        self._context = context
        self._sides = sides
        self._pair = "stack" not in sides
        self._ranks = ranks or context.options.ranks or max(2, len(context.options.devices or ()))
        self.accelerator = ACCELERATORS[next(iter(sides.values())).accelerator]
        self._sources = list(dict.fromkeys(side.subject.launcher or context.cards for side in sides.values()))
        options = context.options
        stated = options.topology_stated or options.topology != ProbeOptions.topology
        self.stated_topology = options.topology if stated and self._pair else None
        split = len(self._sources) > 1 or any(side.subject.nodes == 2 for side in sides.values())
        wanted = "two-hosts" if split else self.stated_topology or self.accelerator.topology
        # Where each side ran: on cards once it has, and until then on CPU.
        self.nodes: dict[str, str] = {role: node_of(side.link.sandbox) for role, side in sides.items()}
        # A pair's: the one that it is to have and, once its sandboxes are open, the one that it has.
        self.topology: Topology | None = wanted if self._pair else None

    def world(self, probe: ProbeSpec) -> int:
        """The number of ranks that meet in a probe."""
        return 2 if self._pair else probe.ranks or self._ranks

    def on_cpu(self, probe: ProbeSpec) -> list[RankPlacement]:
        """A probe's ranks, as forks of each side's fork server."""
        roles = self._roles(probe, self.world(probe))
        with ThreadPoolExecutor(2) as pool:  # so that the sides of a pair import at the same time
            return list(pool.map(partial(self._rank_on_cpu, probe), roles, range(len(roles))))

    def _rank_on_cpu(self, probe: ProbeSpec, role: Role, rank: int) -> RankPlacement:
        side, needs = self._sides[role], probe.of_rank(role, rank)
        placed = replace(side.place(role, needs.packages), code=needs.code)
        # `engine` alone would import it for no later probe.
        shares = probe.client_server or (probe.real_engine and side.engine_imports.tried)
        if shares and side.forks and "vllm" in needs.packages and not self.accelerator.vllm_plugin:
            return side.place_beside_engine(self._context, placed)
        return placed

    @contextlib.contextmanager
    def lease(self, count: int, one_card: bool = False) -> Iterator[DeviceLease]:
        """Up to `count` cards. With `one_card`, both ranks get the same one, as a drill wants it."""
        if not count or self.obstacle():
            yield DeviceLease(shortage=self.obstacle())
            return
        context = self._context
        request = LeaseRequest(
            count=1 if one_card else count,
            sides=len(self._sides),
            one_host=self.topology == "one-host",
            named=context.options.devices,
            stopped=context.stopped,
        )
        with lease_from_each(self._sources, request) as lease:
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
                return "an emulated stack cannot use this runner's devices"
            if reason := accelerator.obstacle(side.subject.id, side.versions):
                return reason
        return ""

    def fits(self, probe: ProbeSpec, lease: DeviceLease) -> bool:
        """Whether the lease has enough cards for a probe."""
        if probe.cards != "rank":
            return bool(lease.devices)
        if probe.client_server:  # a server refuses a trainer on its own card
            return len(lease.devices) >= 2 and not lease.shared
        # More than two ranks on one card would only take turns, and might not fit.
        return len(lease.devices) >= self.world(probe) or (lease.shared and self.world(probe) == 2)

    def open(self, lease: DeviceLease, sandboxes: contextlib.ExitStack) -> dict[Role, AgentConnection]:
        """One sandbox for each side, which lives only while the cell holds its cards."""
        links: dict[Role, AgentConnection] = {}
        one_host = self.topology == "one-host" and not lease.shared
        with self._context.queueing if lease.by_count and self._pair else contextlib.nullcontext():
            for number, (role, side) in enumerate(self._sides.items()):
                devices = (lease.devices[number % len(lease.devices)],) if self._pair else lease.devices
                peer = next(iter(links.values())).sandbox if links else None
                placement = Placement(
                    devices=devices,
                    peer=peer,
                    beside=peer if one_host else None,
                    neighbours=tuple(card for card in lease.devices if one_host and card not in devices),
                )
                links[role] = self._context.open(side.subject, placement)
                sandboxes.callback(self._context.shut, links[role])
        self.nodes = {role: node_of(link.sandbox) for role, link in links.items()}
        if self._pair:
            # Not every runtime can put two sandboxes together, or give them an address each.
            one_address = len({link.sandbox.address for link in links.values()}) == 1
            together = one_address and (one_host or self.accelerator.hosts_by_address)
            self.topology = "one-host" if together else "two-hosts"
        return links

    def granted(self, lease: DeviceLease, links: Mapping[Role, AgentConnection]) -> DeviceLease:
        """The lease with the cards that the sandboxes really have."""
        if not lease.by_count:
            return lease
        return replace(
            lease, devices=tuple(card for link in links.values() for card in cards_of(link.sandbox))
        )

    def arguments(self, probe: ProbeSpec, lease: DeviceLease) -> dict[str, object]:
        """What all ranks of a probe on cards are told. probes/worker.py acts on all but the first."""
        arguments: dict[str, object] = {"cards": len(lease.devices)}
        if starts_engine(probe):
            arguments["ranks_without_card"] = 2 if probe.real_engine else 1
        elif self._pair and libraries_differ(self._sides, probe.name):
            arguments["memory_allowance"] = MIXED_VERSIONS_MEMORY
        if self.topology == "two-hosts" and self.accelerator.hosts_by_address:
            cards = dict(zip(self._sides, lease.devices, strict=False))
            arguments["across_hosts"] = [cards[role].index for role in self._roles(probe, 2)]
        return arguments

    def on_cards(
        self, probe: ProbeSpec, lease: DeviceLease, links: Mapping[Role, AgentConnection]
    ) -> list[RankPlacement]:
        """A probe's ranks, as fresh interpreters in the sandboxes of `links`."""
        accelerator, run = self.accelerator, uuid.uuid4().hex[:8]
        apart = lease.shared or self.topology == "two-hosts"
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
            defaults = CPU_DEFAULTS | accelerator.rank_defaults(lease.devices[0].index)
            if apart and len(self._sources) == len(set(self.nodes.values())) == 1:
                defaults |= accelerator.apart_defaults()
            if starts_engine(probe) and side.subject.packages is not None:
                defaults |= accelerator.engine_defaults()
            # A lone engine makes its own ranks. Ours must be told how they stand to each other.
            env = {} if probe.env is not None and world == 1 else accelerator.rank_env(host_id)
            ranks.append(
                RankPlacement(
                    link=links[role],
                    role=role,
                    code=needs.code,
                    imports=modules(filter(None, (torch, accelerator.torch_plugin, *rest))),
                    card=0 if self._pair or lease.shared else rank,
                    env={**env, **(probe.env or {})},
                    defaults=defaults,
                )
            )
        return ranks

    def _roles(self, probe: ProbeSpec, world: int) -> list[Role]:
        """Each rank's role. Rank 0 hosts the store."""
        if not self._pair:
            return ["stack"] * world
        return ["trainer", "server"] if probe.trainer_hosts else ["server", "trainer"]


def starts_engine(probe: ProbeSpec) -> bool:
    """Whether rank 0 of a probe on cards starts an engine, whose own processes use the cards."""
    return probe.cards == "all" or probe.client_server
