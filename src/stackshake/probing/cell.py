"""Running one cell's probes in order: those on CPU, then those on the cards that it can lease."""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from stackshake.accelerators.pool import DeviceLease
from stackshake.catalogue.components import distribution
from stackshake.catalogue.probes import ProbeSpec, Role, Topology, roles_of
from stackshake.errors import RunnerError
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer, Sides
from stackshake.probing.job import Job, Observation, RankPlacement
from stackshake.probing.placement import CellPlacement, starts_engine
from stackshake.probing.predictions import notes_on_other_topology, with_known_difference
from stackshake.probing.selection import obstacle
from stackshake.probing.workarounds import with_workaround
from stackshake.results.model import ProbeResult
from stackshake.util.limits import too_tight
from stackshake.util.versions import agree

# Seconds in which no rank on CPU enters or leaves a phase.
GLOO_DEADLINE = 6.0
_GPU_UUID = re.compile(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True, kw_only=True)
class FaultInjection:
    """What a drill does to an ordinary probe."""

    ranks: int = 2
    victim: int = 1
    fault: Mapping[str, str] | None = None  # see probes/inside/faults.py
    env: Mapping[str, str] = field(default_factory=dict)
    one_card: bool = False


class CellProbeRun:
    """The probes of one cell, and their results so far."""

    def __init__(self, context: ProbeContext, sides: Sides, injection: FaultInjection | None = None) -> None:
        self._context = context
        self._sides = sides
        self._injection = injection
        self._placement = CellPlacement(context, sides, injection.ranks if injection else None)
        self._accelerator = self._placement.accelerator
        self._name = "+".join(sides[role].subject.id for role in roles_of(len(sides)))
        self.results: dict[str, ProbeResult] = {}
        self.notes: list[str] = []
        self.crossed = False  # checked values went from one physical card to another
        self.reusable = True
        self.reservation = ""  # why what ran on cards is not what was asked for, and so is no `pass`
        self._usable_at = 0.0  # when the cards take the next ranks

    @property
    def topology(self) -> Topology | None:
        """How the sides of a pair stood to each other on cards, or would have."""
        return self._placement.topology

    @property
    def nodes(self) -> dict[str, str]:
        """Where a scheduler has put each side."""
        return {role: node for role, node in self._placement.nodes.items() if node}

    def run(self, probes: Sequence[ProbeSpec], earlier: Sequence[ProbeResult] = ()) -> None:
        """Add the result of each of `probes`, which may depend on those of the `earlier` checks."""
        self.results.update((result.name, result) for result in earlier)
        for probe in probes:
            if probe.runs_on == "cpu":
                self.results[probe.name] = self._obstacle(probe) or self._on_cpu(probe)
        for probe in self._with_cards([probe for probe in probes if probe.runs_on != "cpu"]):
            self.results[probe.name] = self._instead_of_cards(probe)
        if self.topology and not self._injection:
            self.notes += notes_on_other_topology(self._sides, list(self.results), self.topology)

    def _instead_of_cards(self, probe: ProbeSpec) -> ProbeResult:
        """The result on CPU of a probe that had too few cards, or whose engine could not start on them."""
        on_cards = self.results.get(probe.name)
        if not on_cards or probe.name in self._context.options.requested:
            self.crossed = False  # what applies to the cards was not all run on them
        if probe.real_engine and self._accelerator.vllm_plugin:
            plugin, card = distribution(self._accelerator.vllm_plugin), self._accelerator.card
            detail = f"the engine is that of {plugin}, which runs only on an {card}"
            return on_cards or ProbeResult(name=probe.name, status="untested", detail=detail)
        limits = (too_tight(side.link.limits) for side in self._sides.values())
        if probe.real_engine and (tight := next(filter(None, limits), "")):
            detail = f"only {tight} are allowed, and an engine may need more"
            self.reusable = False
            return ProbeResult(name=probe.name, status="untested", detail=detail)
        needs = ("gloo", *probe.needs) if probe.real_engine else ("gloo",)
        result = self._obstacle(replace(probe, needs=needs)) or self._on_cpu(probe)
        if result.status == "pass":
            result = replace(result, detail=", ".join(filter(None, ["on CPU only", result.detail])))
        if on_cards:
            self.notes.append(f"{probe.name} ran on CPU, as it could not on the devices: {on_cards.detail}")
        return result

    def _with_cards(self, probes: Sequence[ProbeSpec]) -> list[ProbeSpec]:
        """Run these under one lease. Returns those that are to run on CPU instead."""
        placement, for_cpu = self._placement, []
        wanted = max((placement.world(probe) for probe in probes if not self._obstacle(probe)), default=0)
        one_card = bool(self._injection and self._injection.one_card)
        with placement.lease(wanted, one_card) as lease, contextlib.ExitStack() as sandboxes:
            # Neither others' work nor the variable that hides cards is part of a result's key.
            hidden = not placement.obstacle() and len(lease.devices) < self._context.hardware.count
            self.reusable = not (lease.shortage and (hidden or lease.contended))
            links: dict[Role, AgentConnection] = {}
            for probe in probes:
                if blocked := self._obstacle(probe):
                    self.results[probe.name] = blocked
                elif placement.fits(probe, lease):
                    try:
                        links = links or placement.open(lease, sandboxes)
                    except RunnerError as error:
                        self.results[probe.name] = self._refused(probe, error)
                    else:
                        self.results[probe.name] = self._no_engine(probe) or self._on_cards(
                            probe, placement.granted(lease, links), links
                        )
                        if probe.real_engine and self.results[probe.name].status == "untested":
                            for_cpu.append(probe)  # as in an image that has no compiler for its kernels
                elif probe.runs_on == "either":
                    for_cpu.append(probe)
                else:
                    self.results[probe.name] = ProbeResult(
                        name=probe.name, status="untested", detail=lease.shortage or "it needs two devices"
                    )
            if links and lease.shared:
                self.notes.append(
                    f"one {self._accelerator.card}: two ranks shared it as if on two hosts;"
                    " P2P, shared memory and NVLink were left out"
                )
            elif links and placement.stated_topology not in (None, self.topology):
                self._reserve(
                    f"{placement.stated_topology} was asked for, and this runtime gave {self.topology}"
                )
            if links:
                for side in self._sides.values():
                    self._check_toolkit(side)
        return for_cpu

    def _reserve(self, reason: str) -> None:
        if reason not in self.notes:
            self.notes.append(reason)
            self.reservation = self.reservation or reason

    def _check_toolkit(self, side: ForkServer) -> None:
        """No wheel brings CANN, so a stack may have got the host's in place of its own."""
        key, locked = self._accelerator.toolkit or "", side.subject.toolkit
        loaded = side.versions.get(key, "")
        if locked and not (loaded and agree(loaded, locked)):
            found = f"ran on {loaded}" if loaded else "the one that it ran on cannot be told"
            self._reserve(f"{side.subject.id} is locked to {key.upper()} {locked}, and {found}")
            self.reusable = False  # the host's toolkit is no part of a result's key

    def _refused(self, probe: ProbeSpec, error: RunnerError) -> ProbeResult:
        """The result where a sandbox did not start because its image needs a newer driver."""
        if not self._accelerator.refuses_driver(str(error)):
            raise error
        detail = f"the image refuses driver {self._context.hardware.driver}: {str(error).rpartition(': ')[2]}"
        return ProbeResult(name=probe.name, status="fail", failure="driver-too-old", detail=detail)

    def _no_engine(self, probe: ProbeSpec) -> ProbeResult | None:
        server = self._sides.get("server") or self._sides["stack"]
        reason = starts_engine(probe) and self._accelerator.engine_obstacle(server.subject.packages or {})
        return ProbeResult(name=probe.name, status="untested", detail=reason) if reason else None

    def _obstacle(self, probe: ProbeSpec) -> ProbeResult | None:
        return obstacle(probe, self._sides, self.results)

    def _job(self, probe: ProbeSpec, ranks: list[RankPlacement], on_cards: bool) -> Job:
        self._context.progress(f"{self._name}: {probe.name}")
        if injection := self._injection:
            ranks = [replace(rank, env={**rank.env, **injection.env}) for rank in ranks]
            ranks[injection.victim] = replace(ranks[injection.victim], fault=injection.fault)
        options, settings = (
            self._context.options,
            [side.inventory["settings"] for side in self._sides.values()],
        )
        usual = self._accelerator.deadline(settings) if on_cards else GLOO_DEADLINE
        return Job(
            probe=probe.code,
            seats=ranks,
            backend=self._accelerator.torch_backend if on_cards else "gloo",
            accelerator=self._accelerator.name,
            deadline=probe.deadline or options.deadline or usual,
            import_deadline=options.import_deadline,
        )

    def _attempt(self, name: str, job: Job, retry: bool = True) -> tuple[ProbeResult, Observation]:
        on_cards = job.backend != "gloo"
        if on_cards:
            self._context.stopped.wait(self._usable_at - time.monotonic())
        attempt = self._context.attempt(name, job, [side.subject for side in self._sides.values()], retry)
        if on_cards:
            self._usable_at = time.monotonic() + self._accelerator.settling
        return attempt

    def _on_cpu(self, probe: ProbeSpec) -> ProbeResult:
        result, seen = self._attempt(
            probe.name, self._job(probe, self._placement.on_cpu(probe), on_cards=False)
        )
        if probe.real_engine and seen.waited and (seen.crowded or not result.failure):
            # A hang while the engine starts has no id.
            cause = "a busy machine" if seen.crowded else "the mocked GPU"
            detail = f"this may come only of {cause}: {result.detail}"
            result = replace(result, status="untested", failure=None, detail=detail)
            self.reusable = False
        if result.status == "fail" and "stack" not in self._sides and not probe.client_server:
            key = next(iter(probe.of_role("server").packages), "torch")
            trainer, server = (self._sides[role].versions.get(key) for role in roles_of(2))
            if trainer and server and server != trainer:
                result = replace(
                    result, detail=f"{result.detail} ({key}: trainer {trainer}, server {server})"
                )
        return (
            replace(result, data={**result.data, "backend": "gloo"}) if probe.runs_on == "either" else result
        )

    def _on_cards(
        self, probe: ProbeSpec, lease: DeviceLease, links: Mapping[Role, AgentConnection]
    ) -> ProbeResult:
        job = self._job(probe, self._placement.on_cards(probe, lease, links), on_cards=True)
        job = replace(job, cards_may_repeat=lease.shared, arguments=self._placement.arguments(probe, lease))
        try:
            result, seen = self._attempt(probe.name, job)
        except RunnerError:
            # A container toolkit may not even hand over a card whose driver is too old for the stack.
            for side in self._sides.values():
                too_old = self._accelerator.driver_problem(side.versions, {}, self._context.hardware.driver)
                if too_old and all(link.alive for link in links.values()):
                    return ProbeResult(
                        name=probe.name, status="fail", failure="driver-too-old", detail=too_old
                    )
            raise
        if seen.twins and len(set(lease.devices)) == len(lease.devices):
            raise RunnerError(f"the sandboxes were given distinct devices, but {result.detail}")
        leased = [card.identity for card in lease.devices]
        if stray := stray_card([trace.card for trace in seen.ranks], leased):
            raise RunnerError(stray)
        cards = {"backend": job.backend, "devices": leased}
        result = replace(result, data={**result.data, **cards})
        if probe.real_engine or len(job.seats) == 1 or probe.cards == "each" or result.status == "untested":
            return result
        result = self._with_transport(result, seen, lease)
        if result.status == "pass" and probe.name == self._accelerator.library and not lease.shared:
            self.crossed = True
        return self._with_advice(result, seen, job) if result.status == "fail" and not seen.twins else result

    def _with_transport(self, result: ProbeResult, seen: Observation, lease: DeviceLease) -> ProbeResult:
        logged = sorted({name for trace in seen.ranks for name in trace.transports})
        if not logged and self.topology != "two-hosts":
            logged = self._accelerator.wiring(lease.devices)
        transport = ", ".join(logged) or "unknown"
        data = {**result.data, "transport": transport, "shared_card": lease.shared}
        data |= self._accelerator.measurements([trace.settings for trace in seen.ranks])
        via = f"via {transport}" if result.status == "pass" else ""
        return replace(result, data=data, detail=", ".join(filter(None, [result.detail, via])))

    def _with_advice(self, result: ProbeResult, seen: Observation, job: Job) -> ProbeResult:
        """A failed handshake with the sides' difference that explains it or, once in a cell, a workaround."""

        def run(switched: Job, switch: str) -> ProbeResult:
            self._context.progress(f"{self._name}: {result.name} with {switch}")
            return self._attempt(result.name, switched, retry=False)[0]

        if all(trace.ready for trace in seen.ranks):
            settings = {trace.seat.role: trace.settings for trace in seen.ranks}
            result = with_known_difference(result, self._sides, settings, self.topology)
        searched = any("switches_tried" in earlier.data for earlier in self.results.values())
        if searched or self._injection:
            return result
        apart = job.cards_may_repeat or self.topology == "two-hosts"
        return with_workaround(result, job, self._sides, run, apart)


def stray_card(opened: Sequence[str | None], leased: Sequence[str]) -> str:
    """Which rank opened a card that was not leased, or nothing. CUDA may number cards unlike nvidia-smi."""
    if not all(map(_GPU_UUID.fullmatch, leased)):
        return ""  # an NPU is leased by its bus id, which a rank cannot tell
    for rank, card in enumerate(opened):
        if card and card not in leased:
            return (
                f"rank {rank} opened {card}, and was given {', '.join(leased)}:"
                " CUDA numbers this machine's GPUs unlike nvidia-smi"
            )
    return ""
