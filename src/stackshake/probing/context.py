"""What all cells of a run share: the sandboxes that are open, the cards, and the second run of a failure."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.accelerators.pool import LocalCards
from stackshake.catalogue.signatures import traits
from stackshake.catalogue.variables import hidden_values
from stackshake.errors import RunnerError
from stackshake.probing.connection import LEASE, LEASE_ON_CARDS, AgentConnection
from stackshake.probing.diagnosis import judge
from stackshake.probing.job import Job, Observation, run_job
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware, ProbeResult
from stackshake.runtimes.sandbox import Placement
from stackshake.settings import CORES
from stackshake.util.limits import check_limits

EMULATION_FACTOR = 10
# The keys of a result's data: how its first run failed, and the user's file that no reuse key covers.
FIRST_RUN, OWN_CODE = "first_run", "own_code"

Quiet = Callable[[], AbstractContextManager[bool]]


class ProbeContext:
    """What the probes of one run share."""

    def __init__(
        self,
        hardware: Hardware,
        options: ProbeOptions,
        quiet: Quiet | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.hardware = hardware
        self.options = options
        self.progress = progress or (lambda _: None)
        self._quiet = quiet or (lambda: contextlib.nullcontext(False))
        self.stopped = threading.Event()
        self._links: set[AgentConnection] = set()
        self.cards = LocalCards()  # for stacks whose runtime leases none
        # Two pairs that each held one card while they queued for another might wait for each other.
        self.queueing = threading.Lock()
        # More imports at once than cores take longer in all, and hold up the pairs that could begin.
        self.importing = threading.Semaphore(max(2, CORES))

    def check_open(self) -> None:
        if self.stopped.is_set():
            raise RunnerError("probing was stopped")

    def open(self, subject: InstalledStack, placement: Placement) -> AgentConnection:
        self.check_open()
        check_limits()
        placement = replace(placement, probe_files=self.options.probe_files, stopped=self.stopped)
        sandbox = subject.environment.start(placement)
        link = AgentConnection(sandbox, LEASE_ON_CARDS if placement.devices else LEASE)
        self._links.add(link)
        try:
            self.check_open()
            link.wait_for_agent()
        except BaseException:
            self.shut(link)
            raise
        return link

    def shut(self, link: AgentConnection) -> None:
        link.close()
        self._links.discard(link)

    def close(self) -> None:
        self.stopped.set()
        with ThreadPoolExecutor(8) as pool:
            pool.map(self.shut, self._links.copy())

    def attempt(
        self, name: str, job: Job, subjects: Iterable[InstalledStack], retry: bool = True
    ) -> tuple[ProbeResult, Observation]:
        """Run a job. A failure counts only if it repeats, and a pass on that second run is flaky."""
        subjects = list(subjects)
        secrets = [secret for subject in subjects for secret in hidden_values(subject.env)]
        emulated = any(subject.emulated for subject in subjects)
        seen = run_job(_stretched(job, EMULATION_FACTOR) if emulated else job)
        result = judge(name, seen, secrets)
        if result.status == "fail" and retry:
            first, seen = result, self._repeat(seen, result)
            result = judge(name, seen, secrets)
            if result.status == "pass":
                result = replace(result, flaky=True, data={**result.data, FIRST_RUN: first.detail})
            elif seen.waited and seen.waited < first.data.get("deadline", 0):
                result = first  # which tells of the whole wait
        if seen.waited and emulated:
            detail = f"timed out under emulation, which proves nothing: {result.detail}"
            result = replace(result, status="untested", failure=None, detail=detail)
        if own_code := next(filter(None, (trace.own_code for trace in seen.ranks)), None):
            result = replace(result, data={**result.data, OWN_CODE: own_code})
        return result, seen

    def _repeat(self, seen: Observation, result: ProbeResult) -> Observation:
        """A failed job's second run. After a time-out, builds are paused for it."""
        job = seen.job
        if job.backend != "gloo":
            self.stopped.wait(ACCELERATORS[job.accelerator or DEFAULT.name].settling)
        with self._quiet() if seen.waited else contextlib.nullcontext(False) as building:
            self.check_open()
            working = any(trace.state in ("R", "D") for trace in seen.ranks)
            if seen.waited and (building or seen.crowded):
                # A rank that was still at work, not waiting, may just need longer.
                job = _stretched(job, 3) if working and job.backend == "gloo" else job
            elif seen.waited and (not working or traits(result.failure).between_sides):
                job = replace(job, known_hang=tuple(trace.place for trace in seen.ranks))
            return run_job(job)


def flaky_note(result: ProbeResult) -> str:
    """What a cell says of a probe that passed only when it was run again."""
    first = result.data.get(FIRST_RUN)
    return f"{result.name} is flaky: it failed once and then passed" + (f" ({first})" if first else "")


def _stretched(job: Job, factor: float) -> Job:
    return replace(job, deadline=job.deadline * factor, import_deadline=job.import_deadline * factor)
