"""What all cells of a run share: the sandboxes that are open, the cards, and the rule for time-outs."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace

from stackshake.accelerators.pool import LocalCards
from stackshake.errors import RunnerError
from stackshake.probing.connection import LEASE, LEASE_ON_CARDS, AgentConnection
from stackshake.probing.diagnosis import judge
from stackshake.probing.job import Job, Observation, run_job
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware, ProbeResult
from stackshake.runtimes.sandbox import Placement
from stackshake.settings import CORES
from stackshake.util.redact import secret_values

EMULATION_FACTOR = 10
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
        # More imports at once than cores take longer in all, and hold up the pairs that could begin.
        self.importing = threading.Semaphore(max(2, CORES))

    def check_open(self) -> None:
        if self.stopped.is_set():
            raise RunnerError("probing was stopped")

    def open(self, subject: InstalledStack, placement: Placement) -> AgentConnection:
        self.check_open()
        sandbox = subject.environment.start(replace(placement, probe_files=self.options.probe_files))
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
        """Run a job. A time-out on a busy machine counts only if it repeats with builds paused."""
        subjects = list(subjects)
        secrets = [secret for subject in subjects for secret in secret_values(subject.env)]
        emulated = any(subject.emulated for subject in subjects)
        if emulated:
            job = _stretched(job, EMULATION_FACTOR)
        seen = run_job(job)
        flaky = False
        if seen.waited and retry:
            with self._quiet() as building:
                self.check_open()
                if building or seen.crowded:
                    # A rank that was still at work, not waiting, may just need longer.
                    working = job.backend == "gloo" and any(trace.state in ("R", "D") for trace in seen.ranks)
                    seen, flaky = run_job(_stretched(job, 3) if working else job), True
        result = judge(name, seen, secrets)
        if seen.waited and emulated:
            detail = f"timed out under emulation, which proves nothing: {result.detail}"
            result = replace(result, status="untested", failure=None, detail=detail)
        return replace(result, flaky=flaky and result.status == "pass"), seen


def _stretched(job: Job, factor: float) -> Job:
    return replace(job, deadline=job.deadline * factor, import_deadline=job.import_deadline * factor)
