"""One run of one probe: start its ranks, hold their deadline from outside, and note who was where."""

import queue
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.probes import Role
from stackshake.errors import RunnerError
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.connection import AgentConnection, Inbox
from stackshake.probing.fingerprint import extension_sources
from stackshake.probing.messages import Event, Message, Operation, RankSpec
from stackshake.probing.runner_faults import runner_fault
from stackshake.runtimes.sandbox import why_silent

# However many phases a probe enters, it ends after this many deadlines.
LONGEST_RUN = 20
_KNOWN_HANG_SHARE = 0.25
# The agent's own limit comes this much later than the host's, in case the host is held up.
_BACKSTOP = 30.0


@dataclass(frozen=True, kw_only=True)
class RankPlacement:
    """Where one rank runs."""

    link: AgentConnection
    role: Role = "stack"
    parent: int | None = None  # the fork server that forks it
    imports: tuple[str, ...] = ("torch",)
    card: int = 0
    env: Mapping[str, str | None] = field(default_factory=dict)  # None unsets
    defaults: Mapping[str, str] = field(default_factory=dict)  # only where the stack has no value
    fault: Mapping[str, str] | None = None
    code: str | None = None  # what it runs, if not the job's own


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run of one probe."""

    probe: (
        str  # "module:function" under probes/inside, "file:N" for a user's, or "resident" for a fork server
    )
    seats: Sequence[RankPlacement]
    backend: str = "gloo"
    deadline: float
    import_deadline: float
    arguments: Mapping[str, object] = field(default_factory=dict)
    cards_may_repeat: bool = False
    accelerator: str | None = None  # the stacks'; by default the one whose backend this is
    # Each rank's `place` when this job last hung. A second hang just there is not waited out in full.
    known_hang: tuple[str | None, ...] = ()


@dataclass(kw_only=True)
class RankTrace:
    """What one rank was seen to do."""

    rank: int
    seat: RankPlacement
    worker: int
    ready: Message | None = None
    entered: list[str] = field(default_factory=list)
    phases: list[Message] = field(default_factory=list)  # those that it is in now, outermost first
    report: Message | None = None  # done, resident, skipped or error; "ended" if it died without one
    reported_at: float = 0
    state: str | None = None  # the kernel's, when its stack was taken
    end: Message | None = None
    imported: list[str] = field(default_factory=list)  # the packages that it has begun to import
    own_code: str | None = None  # a file of the user's that a probe of theirs has imported

    @property
    def event(self) -> Event | None:
        return self.report["event"] if self.report else None

    @property
    def phase(self) -> str | None:
        return self.phases[-1]["phase"] if self.phases else None

    @property
    def place(self) -> str | None:
        """Its phase, or how it has ended."""
        return self.event or self.phase

    @property
    def hang(self) -> str | None:
        """The failure that a hang in its present phase is."""
        return self.phases[-1]["hang"] if self.phases else None

    @property
    def card(self) -> str | None:
        return self.ready["identity"] if self.ready else None

    @property
    def settings(self) -> Mapping[str, str]:
        return self.ready["settings"] if self.ready else {}

    @property
    def log(self) -> str:
        last = self.end or self.report
        return last.get("log", "") if last else ""

    @property
    def transports(self) -> Sequence[str]:
        return self.end.get("transports", ()) if self.end else ()


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What all the ranks of a job were seen to do."""

    job: Job
    ranks: Sequence[RankTrace]
    seconds: float
    waited: float | None  # the deadline that ran out, if one did
    twins: tuple[int, ...]  # ranks that turned out to have one card, and so were never started
    crowded: bool  # other work filled the cores of a rank's machine meanwhile


def run_job(job: Job) -> Observation:
    """Run a job to its end. No rank is left behind, but for a fork server that has loaded."""
    return _JobRun(job).run()


class _JobRun:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._inbox: Inbox = queue.SimpleQueue()
        self._ranks: list[RankTrace] = []
        self._started = self._moved = time.monotonic()
        self._going = False
        self._twins: tuple[int, ...] = ()
        self._crowded: list[bool] = []
        self._load_asked = False
        self._offers: dict[int, object] = {}

    def run(self) -> Observation:
        try:
            for rank, seat in enumerate(self._job.seats):
                self._start(rank, seat)
            waited = self._watch()
            seconds = time.monotonic() - self._started
            # All stacks first, then all kills: a rank whose peer is killed leaves the place where it hung.
            stuck = [trace for trace in self._ranks if not trace.report and not self._twins]
            self._order("inspect", stuck, lambda trace: trace.state is not None, 5)
            ending = [trace for trace in self._ranks if trace.event != "resident"]
            self._order("kill", ending, lambda _: False, 20)
        except BaseException:
            for trace in self._ranks:
                trace.seat.link.send("kill", id=trace.worker)
            raise
        bounded = "memory_allowance" in self._job.arguments
        if not self._twins and (fault := runner_fault(self._ranks, bounded)):
            raise RunnerError(fault)
        crowded = sum(self._crowded) > len(self._crowded) / 2
        return Observation(
            job=self._job,
            ranks=self._ranks,
            seconds=seconds,
            waited=waited,
            twins=self._twins,
            crowded=crowded,
        )

    def _start(self, rank: int, seat: RankPlacement) -> None:
        job = self._job
        by_backend = (kind for kind in ACCELERATORS.values() if kind.torch_backend == job.backend)
        accelerator = ACCELERATORS.get(job.accelerator or "") or next(by_backend, None)
        spec: RankSpec = {
            "probe": seat.code or job.probe,
            "accelerator": accelerator.inside if accelerator else None,
            "frameworks": {
                framework.component.module or key: framework.inside
                for key, framework in FRAMEWORKS.items()
                if framework.inside
            },
            "modules": extension_sources(),
            "rank": rank,
            "world": len(job.seats),
            "backend": job.backend,
            "host": job.seats[0].link.sandbox.address,
            "arguments": dict(job.arguments),
            "role": seat.role,
            "imports": seat.imports,
            "card": seat.card,
            "env": dict(seat.env),
            "defaults": dict(seat.defaults),
            "fault": seat.fault and dict(seat.fault),
        }
        worker = seat.link.start(self._inbox, spec, seat.parent, job.import_deadline + _BACKSTOP)
        self._ranks.append(RankTrace(rank=rank, seat=seat, worker=worker))

    def _watch(self) -> float | None:
        """Until the outcome is certain. Returns the deadline that ran out, if one did."""
        # After one rank's failure, the others get a moment to give their side of it.
        grace = 0.3 if self._job.backend == "gloo" else 5.0
        while not self._twins and not all(trace.report for trace in self._ranks):
            failures = [trace.reported_at for trace in self._ranks if trace.event not in (None, "done")]
            allowed, due = self._allowance()
            left = (min(failures) + grace if failures else due) - time.monotonic()
            if left <= 0 and self._inbox.empty():
                return None if failures else allowed
            if self._hear(min(left, 0.5)) is None:
                self._sample_load()
            if left < -5:  # a rank that reports without end
                return None if failures else allowed
            if not self._going and all(trace.ready for trace in self._ranks):
                self._go()
        return None

    def _sample_load(self) -> None:
        """Each agent tells of its own machine, which on a cluster is not this one."""
        links = {seat.link for seat in self._job.seats}
        if self._load_asked:
            self._crowded.append(any(link.crowded for link in links))
        for link in links:
            link.send("load")
        self._load_asked = True

    def _allowance(self) -> tuple[float, float]:
        job = self._job
        if not self._going:
            return job.import_deadline, self._started + job.import_deadline
        patience = max(t.phases[-1]["patience"] if t.phases else 1 for t in self._ranks if not t.report)
        if job.known_hang == tuple(trace.place for trace in self._ranks):
            patience *= _KNOWN_HANG_SHARE
        quiet, whole = job.deadline * patience, job.deadline * LONGEST_RUN
        return min((quiet, self._moved + quiet), (whole, self._started + whole), key=lambda limit: limit[1])

    def _go(self) -> None:
        identities = [trace.card for trace in self._ranks]
        if not self._job.cards_may_repeat:
            self._twins = tuple(n for n, card in enumerate(identities) if card and identities.count(card) > 1)
        if self._twins:
            return
        self._going = True
        self._started = self._moved = time.monotonic()
        self._crowded.clear()
        for trace in self._ranks:
            limit = self._job.deadline * LONGEST_RUN + _BACKSTOP
            trace.seat.link.send("tell", id=trace.worker, message={"go": True}, seconds=limit)

    def _hear(self, seconds: float, frozen: bool = False) -> Message | None:
        """Take one report. Once `frozen`, what a rank does next no longer changes where it was."""
        try:
            message = self._inbox.get(timeout=max(seconds, 0))
        except queue.Empty:
            return None
        trace = next(trace for trace in self._ranks if trace.worker == message["id"])
        event = message["event"]
        if event == "lost":
            raise trace.seat.link.loss()
        if event == "inspected":
            trace.state = message["state"]
        elif event == "ended":
            trace.end = message
        if frozen or trace.report:
            return message
        self._moved = time.monotonic()
        if event == "enter":
            trace.phases[message["depth"] :] = [message]
            trace.entered.append(message["phase"])
            trace.imported += filter(None, [message["package"]])
        elif event == "leave":
            del trace.phases[message["depth"] :]
        elif event == "own-code":
            trace.own_code = message["text"]
        elif event == "ready":
            trace.ready = message
        elif event == "listening":
            for peer in self._ranks[1:]:
                peer.seat.link.send("tell", id=peer.worker, message={"port": message["port"]})
        elif event == "offer":
            self._relay(trace, message["value"])
        elif event in ("done", "resident", "skipped", "error", "ended"):
            trace.report, trace.reported_at = message, self._moved
        return message

    def _relay(self, trace: RankTrace, value: object) -> None:
        """Once every rank has offered a value, tell them all."""
        self._offers[trace.rank] = value
        if len(self._offers) == len(self._ranks):
            values = [self._offers.pop(peer.rank) for peer in self._ranks]
            for peer in self._ranks:
                peer.seat.link.send("tell", id=peer.worker, message={"values": values})

    def _order(
        self, op: Operation, ranks: Sequence[RankTrace], answered: Callable[[RankTrace], bool], seconds: float
    ) -> None:
        for trace in ranks:
            trace.seat.link.send(op, id=trace.worker)
        due = time.monotonic() + seconds
        while not all(trace.end or answered(trace) for trace in ranks):
            if time.monotonic() > due:
                if op == "kill":
                    silent = next(trace.seat.link for trace in ranks if not trace.end)
                    said = ["the probes' agent has stopped answering", why_silent(silent.sandbox)]
                    raise RunnerError("; ".join(filter(None, said)))
                return
            self._hear(due - time.monotonic(), frozen=True)
