"""One cell's way up the ladder: which rungs apply, where their ranks sit, and what blocks what."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stackshake.accelerators.discovery import npu_links
from stackshake.accelerators.pool import DeviceLease
from stackshake.catalogue.probes import ProbeSpec
from stackshake.errors import RunnerError
from stackshake.probing import installs, settings
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.job import Job, RankPlacement
from stackshake.probing.predictions import VERSION_CHECK_SINCE, nccl_versions
from stackshake.probing.values import InstalledStack
from stackshake.results.model import ProbeResult
from stackshake.runtimes.launcher import Placement
from stackshake.util.versions import numbers

# No switch changes these.
_SETTLED = frozenset(
    {
        "duplicate-device",
        "nccl-version-mismatch",
        "driver-too-old",
        "unsupported-gpu-arch",
        "abi-mismatch",
        "library-missing",
        "import-error",
        "communicator-disabled",
        "barrier-mismatch",
        "out-of-memory",
    }
)


@dataclass(frozen=True, kw_only=True)
class FaultInjection:
    """What a drill does to an ordinary rung."""

    ranks: int = 2
    victim: int = 1
    fault: Mapping[str, str] | None = None  # see probes/inside/faults.py
    env: Mapping[str, str] = field(default_factory=dict)
    one_card: bool = False


class CellProbeRun:
    def __init__(
        self, bench: ProbeContext, sides: Mapping[str, ForkServer], sabotage: FaultInjection | None = None
    ) -> None:
        """`sides` has the role "stack", or "server" and "trainer" in that order."""
        self._bench = bench
        self._sides = sides
        self._sabotage = sabotage
        self._pair = len(sides) == 2
        self._name = "+".join(side.subject.id for side in reversed(list(sides.values())))
        self.accelerator = next(iter(sides.values())).accelerator
        self.backend = "hccl" if self.accelerator == "ascend" else "nccl"
        options = bench.options
        self._ranks = sabotage.ranks if sabotage else options.ranks or max(2, len(options.devices or ()))
        self.results: dict[str, ProbeResult] = {}
        self.notes: list[str] = []
        self.crossed = False  # checked values went from one physical card to another
        self.reusable = True

    def applies(self, rung: ProbeSpec) -> bool:
        sides = self._sides.values()
        return (
            ("pair" if self._pair else "stack") in rung.kinds
            and (not rung.vllm or all(side.has_vllm for side in sides))
            and (not rung.feature or all(side.offers(rung.name) for side in sides))
        )

    def go(self, rungs: Sequence[ProbeSpec]) -> None:
        for rung in rungs:
            if rung.runs_on == "cpu":
                self.results[rung.name] = self._blocked(rung) or self._on_cpu(rung)
        rest = [rung for rung in rungs if rung.runs_on != "cpu"]
        wanted = max((self._world(rung) for rung in rest if not self._blocked(rung)), default=0)
        later = []
        with self._hand(wanted) as hand, contextlib.ExitStack() as sandboxes:
            links: list[AgentConnection] = []
            for rung in rest:
                if blocked := self._blocked(rung):
                    self.results[rung.name] = blocked
                elif self._is_enough(hand, rung):
                    links = links or self._open(hand, sandboxes)
                    self.results[rung.name] = self._on_cards(rung, hand, links)
                elif rung.runs_on == "either":
                    later.append(rung)
                else:
                    self.results[rung.name] = ProbeResult(
                        name=rung.name, status="untested", detail=hand.shortage
                    )
        for rung in later:
            result = self._blocked(replace(rung, needs=("gloo",))) or self._on_cpu(rung)
            if result.status == "pass":
                result = replace(result, detail=", ".join(filter(None, ["on CPU only", result.detail])))
            self.results[rung.name] = result
            self.crossed = False  # what applies to the cards was not all run on them

    def _world(self, rung: ProbeSpec) -> int:
        return 2 if self._pair else rung.ranks or self._ranks

    def _blocked(self, rung: ProbeSpec) -> ProbeResult | None:
        cause = None
        packages = {"torch", "vllm"} if rung.vllm else {"torch"}
        if any(packages & set(side.broken) for side in self._sides.values()):
            cause = "imports"
        for result in [self.results[name] for name in rung.needs if name in self.results]:
            cause = cause or (result.name if result.status == "fail" else result.blocked_by)
        if not cause:
            return None
        return ProbeResult(name=rung.name, status="untested", detail=f"{cause} failed", blocked_by=cause)

    def _roles(self, rung: ProbeSpec, world: int) -> list[str]:
        """Each rank's role. Rank 0 hosts the store."""
        return list(self._sides)[:: -1 if rung.trainer_hosts else 1] if self._pair else ["stack"] * world

    def _on_cpu(self, rung: ProbeSpec) -> ProbeResult:
        seats = [self._sides[role].seat(role, rung.vllm) for role in self._roles(rung, self._world(rung))]
        result, _ = self._bench.attempt(rung.name, self._job(rung, seats, "gloo"), self._subjects())
        if result.status == "fail" and self._pair:
            key = "vllm" if rung.vllm else "torch"
            server, trainer = (side.versions.get(key) for side in self._sides.values())
            if server != trainer:
                result = replace(
                    result, detail=f"{result.detail} ({key}: trainer {trainer}, server {server})"
                )
        return (
            replace(result, data={**result.data, "backend": "gloo"}) if rung.runs_on == "either" else result
        )

    def _job(self, rung: ProbeSpec, seats: list[RankPlacement], backend: str) -> Job:
        self._bench.progress(f"{self._name}: {rung.name}")
        if sabotage := self._sabotage:
            seats = [replace(seat, env={**seat.env, **sabotage.env}) for seat in seats]
            seats[sabotage.victim] = replace(seats[sabotage.victim], fault=sabotage.fault)
        options = self._bench.options
        usual = settings.deadline(backend, [side.inventory["settings"] for side in self._sides.values()])
        return Job(
            probe=rung.code,
            seats=seats,
            backend=backend,
            deadline=rung.deadline or options.deadline or usual,
            import_deadline=options.import_deadline,
        )

    def _subjects(self) -> list[InstalledStack]:
        return [side.subject for side in self._sides.values()]

    def _no_cards(self) -> str:
        """Why this cell gets no card, however idle the machine."""
        sides = self._sides.values()
        if self._bench.hardware.accelerator != self.accelerator:
            return f"no {'NPU' if self.backend == 'hccl' else 'GPU'} on this runner"
        for side in sides:
            if side.subject.substitute:
                return "a CUDA build of torch stands in for the +cpu one, and is never used on an NPU"
            if side.subject.emulated:
                return "an emulated stack cannot use this runner's cards"
            if self.backend == "nccl" and "cuda" not in side.versions:
                return f"the torch of {side.subject.id} is built without CUDA"
        return ""

    @contextlib.contextmanager
    def _hand(self, wanted: int) -> Iterator[DeviceLease]:
        elsewhere = [side.subject.idle_cards for side in self._sides.values() if side.subject.idle_cards]
        if not wanted or self._no_cards():
            yield DeviceLease(shortage=self._no_cards())
        elif elsewhere:
            with self._bench.cards.take_elsewhere(elsewhere, wanted) as hand:
                self.reusable = not hand.shortage
                yield hand
        elif self._sabotage and self._sabotage.one_card:
            with self._bench.cards.take(1) as hand:
                yield replace(hand, devices=hand.devices * 2, shared=False)
        else:
            with self._bench.cards.take(wanted) as hand:
                # Neither others' work nor CUDA_VISIBLE_DEVICES is part of a result's key.
                if hand.shortage and len(hand.devices) < self._bench.hardware.count:
                    self.reusable = False
                yield hand

    def _is_enough(self, hand: DeviceLease, rung: ProbeSpec) -> bool:
        if rung.name in ("device", "engine"):
            return bool(hand.devices)
        # More than two ranks on one GPU would only take turns, and might not fit.
        return len(hand.devices) >= self._world(rung) or (hand.shared and self._world(rung) == 2)

    def _open(self, hand: DeviceLease, sandboxes: contextlib.ExitStack) -> list[AgentConnection]:
        """One sandbox for each side, which lives only while the cell holds its cards."""
        links: list[AgentConnection] = []
        for number, side in enumerate(self._sides.values()):
            devices = (hand.devices[number % len(hand.devices)],) if self._pair else hand.devices
            together = links and self._bench.options.topology == "one-host" and not hand.shared
            placement = Placement(devices=devices, beside=links[0].sandbox if together else None)
            links.append(self._bench.open(side.subject, placement))
            sandboxes.callback(self._bench.shut, links[-1])
        if hand.shared:
            self.notes.append(
                "one GPU: two ranks shared it as if on two hosts; P2P, shared memory and NVLink were left out"
            )
        return links

    def _on_cards(self, rung: ProbeSpec, hand: DeviceLease, links: Sequence[AgentConnection]) -> ProbeResult:
        world = len(hand.devices) if rung.name == "device" else self._world(rung)
        job = self._job(rung, self._card_seats(rung, hand, links, world), self.backend)
        job = replace(job, cards_may_repeat=hand.shared, arguments={"cards": len(hand.devices)})
        try:
            result, seen = self._bench.attempt(rung.name, job, self._subjects())
        except RunnerError:
            # A container toolkit may not even hand over a card whose driver is too old for the stack.
            for side in self._sides.values():
                too_old = installs.driver_too_old(side.versions.get("cuda", ""), self._bench.hardware.driver)
                if too_old and self.backend == "nccl" and all(link.alive for link in links):
                    return ProbeResult(
                        name=rung.name, status="fail", failure="driver-too-old", detail=too_old
                    )
            raise
        if seen.twins and len(set(hand.devices)) == len(hand.devices):
            raise RunnerError(f"the sandboxes were given distinct cards, but {result.detail}")
        data = {**result.data, "backend": self.backend, "devices": [card.identity for card in hand.devices]}
        if world > 1 and rung.name != "device":
            transports = {name for trace in seen.ranks for name in (trace.end or {}).get("transports", ())}
            wiring = npu_links([card.index for card in hand.devices]) if self.backend == "hccl" else []
            data["transport"] = ", ".join(sorted(transports) or wiring) or "unknown"
            data["shared_card"] = hand.shared
            if self.backend == "nccl":
                data["nccl_cumem_enable"] = [(trace.ready or {}).get("cumem") for trace in seen.ranks]
            if result.status == "pass":
                self.crossed = self.crossed or (rung.name == self.backend and not hand.shared)
                result = replace(
                    result, detail=", ".join(filter(None, [result.detail, f"via {data['transport']}"]))
                )
        result = replace(result, data=data)
        if result.status == "fail" and "transport" in data and not seen.twins:
            result = self._with_a_way_out(self._with_versions(result), job)
        return result

    def _card_seats(
        self, rung: ProbeSpec, hand: DeviceLease, links: Sequence[AgentConnection], world: int
    ) -> list[RankPlacement]:
        # NCCL takes ranks with different host ids for different machines, even on one card.
        apart = hand.shared or (self._pair and self._bench.options.topology == "two-hosts")
        run = uuid.uuid4().hex[:8]
        seats = []
        for rank, role in enumerate(self._roles(rung, world)):
            side = self._sides[role]
            host_id = f"stackshake-{run}-{rank if apart else 0}" if apart or self._pair else None
            # A server has imported vLLM before it meets a trainer, and that may change NCCL's settings.
            vllm = rung.vllm or (self._pair and self.backend == "nccl" and "vllm" not in side.broken)
            imports = ("torch", "torch_npu")[: 1 + (self.backend == "hccl")] + ("vllm",) * vllm
            seat = RankPlacement(
                link=links[list(self._sides).index(role)],
                role=role,
                imports=imports,
                card=0 if self._pair or hand.shared else rank,
                env=settings.card_env(self.backend, host_id),
                defaults=settings.card_defaults(self.backend, hand.devices[0].index),
            )
            seats.append(replace(seat, env=settings.ENGINE_ENV) if rung.name == "engine" else seat)
        return seats

    def _with_versions(self, result: ProbeResult) -> ProbeResult:
        """Most pairs of unequal NCCLs hang or garble a message before they come to compare versions."""
        versions = nccl_versions(list(self._sides.values()), result.name)
        vague = result.failure not in _SETTLED | {"rendezvous-timeout", "port-in-use", "network-interface"}
        if not (self._pair and all(versions) and versions[0] != versions[1]):
            return result
        if vague and max(map(numbers, versions)) >= VERSION_CHECK_SINCE:
            result = replace(result, failure="nccl-version-mismatch")
        return replace(result, detail=f"{result.detail} (NCCL: trainer {versions[1]}, server {versions[0]})")

    def _with_a_way_out(self, result: ProbeResult, job: Job) -> ProbeResult:
        """Try each known switch alone, until one makes the handshake pass. The result stays a failure."""
        searched = any("switches_tried" in earlier.data for earlier in self.results.values())
        if result.failure in _SETTLED or searched or self._sabotage:
            return result
        tried = []
        for switch in zip(*(settings.switches(self.backend, seat.link) for seat in job.seats), strict=True):
            name, value = switch[0]
            if all(side.inventory["settings"].get(name) == value for side in self._sides.values()):
                continue
            tried.append(f"{name}={value}")
            self._bench.progress(f"{self._name}: {result.name} with {tried[-1]}")
            seats = [
                replace(s, env={**s.env, name: own}) for s, (_, own) in zip(job.seats, switch, strict=True)
            ]
            again, _ = self._bench.attempt(
                result.name, replace(job, seats=seats), self._subjects(), retry=False
            )
            if again.status == "pass":
                data = {**result.data, "switches_tried": tried, "passes_with": tried[-1]}
                return replace(result, detail=f"{result.detail}; passes with {tried[-1]}", data=data)
        detail = f"{result.detail}; none of {len(tried)} known switches helps"
        return replace(result, detail=detail, data={**result.data, "switches_tried": tried})
