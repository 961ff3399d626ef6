"""Probing stacks and pairs, and the verdict on each."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stackshake.catalogue.probes import MOST_RANKS, ON_REQUEST, PROBE_NAMES, ProbeSpec, built_in
from stackshake.errors import InputError, RunnerError
from stackshake.probing import static_checks, user_probes
from stackshake.probing.cell import CellProbeRun, FaultInjection
from stackshake.probing.context import ProbeContext, Quiet
from stackshake.probing.fork_server import ForkServer, start_fork_server
from stackshake.probing.predictions import predict
from stackshake.probing.values import InstalledStack, Outcome, ProbeOptions
from stackshake.results.model import Hardware, ProbeResult, Verdict
from stackshake.util.text import did_you_mean

_TWIN = " as trainer"
_WITHOUT_VLLM = frozenset({"store", "gloo", "device", "nccl", "hccl", "collectives", "subgroups", "abi"})


class UnfinishedStack(RunnerError):
    """The runner failed part of the way up. `outcome` holds what had been seen by then."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome = outcome


class Prober:
    """`stack` and `pair` may be called from several threads, and `close` from any."""

    def __init__(
        self,
        hardware: Hardware,
        options: ProbeOptions,
        quiet: Quiet | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        """`quiet` pauses the caller's builds while it is entered, and yields whether there had been any."""
        self._options = options
        self._users_own = user_probes.read_user_probes(options.probe_files)
        self._names = [*PROBE_NAMES, *(rung.name for rung in self._users_own)]
        _check(options, self._names)
        self._bench = ProbeContext(hardware, options, quiet, progress)
        self._residents: dict[str, ForkServer] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()

    def __enter__(self) -> "Prober":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bench.close()

    def release(self, subject_id: str) -> None:
        """Close a stack's resident sandboxes. They start again when they are next needed."""
        for place in (subject_id, subject_id + _TWIN):
            if resident := self._residents.pop(place, None):
                self._bench.shut(resident.link)

    def stack(self, subject: InstalledStack) -> Outcome:
        side = self._resident(subject)
        sides = {"stack": side}
        climb = CellProbeRun(self._bench, sides)
        fault = None
        try:
            self._bench.progress(f"{subject.id}: imports and abi")
            climb.results |= static_checks.run_static_checks(
                self._bench, side, list(filter(self._wanted, self._names))
            )
            climb.go(self._rungs(climb))
        except RunnerError as error:
            fault = error
        kernel_ran = "device" in climb.results and climb.results["device"].status == "pass"
        # A lock is consistent by construction, or forced on purpose.
        if subject.packages is None and self._wanted("install"):
            driver = self._bench.hardware.driver if self._bench.hardware.accelerator == "cuda" else ""
            climb.results["install"] = static_checks.install(side, driver, kernel_ran)
        if fault:
            raise UnfinishedStack(str(fault), self._outcome(climb, sides, str(fault))) from None
        return self._outcome(climb, sides)

    def pair(self, trainer: InstalledStack, server: InstalledStack) -> Outcome:
        # Even a stack with itself takes two sandboxes: in one, a network fault would pass.
        place = trainer.id + _TWIN * (trainer.id == server.id)
        sides = dict(zip(("server", "trainer"), self._both(server, trainer, place), strict=True))
        climb = CellProbeRun(self._bench, sides)
        for role, side in sides.items():
            for result in side.broken.values():
                detail = f"the {role}, {side.subject.id}, is broken by itself: {result.detail}"
                return replace(self._outcome(climb, sides), verdict="untested", detail=detail)
        climb.go(self._rungs(climb))
        open_rungs = [
            result.name
            for result in climb.results.values()
            if result.status == "untested" or result.failure in ("nccl-version-mismatch", "cumem-mismatch")
        ]
        predictions = (
            predict(sides["trainer"], sides["server"], open_rungs) if climb.backend == "nccl" else []
        )
        # Where the failure was measured, only the fix is worth saying.
        measured = [each for each in predictions if climb.results[each.probe].status == "fail"]
        climb.notes += dict.fromkeys(f"to align the two sides: {each.fix}" for each in measured)
        unmeasured = tuple(each for each in predictions if each not in measured)
        return replace(self._outcome(climb, sides), predictions=unmeasured)

    def drill(self, subject: InstalledStack, probe: str, sabotage: FaultInjection) -> Outcome:
        """One ordinary rung with a fault put into it."""
        side = self._resident(subject)
        if "torch" in side.broken:
            raise InputError(f"a drill needs a Python with a working torch: {side.broken['torch'].detail}")
        sides = {"server": side, "trainer": side} if sabotage.one_card else {"stack": side}
        climb = CellProbeRun(self._bench, sides, sabotage)
        name = climb.backend if probe == "nccl" else probe
        rung = next(rung for rung in built_in(climb.backend) if rung.name == name)
        climb.go([rung if sabotage.one_card else replace(rung, runs_on="cpu")])
        return self._outcome(climb, sides)

    def _wanted(self, name: str) -> bool:
        if self._options.only:
            return name in self._options.only
        return name not in ON_REQUEST or name in self._options.requested

    def _rungs(self, climb: CellProbeRun) -> list[ProbeSpec]:
        rungs = (*built_in(climb.backend), *self._users_own)
        return [rung for rung in rungs if self._wanted(rung.name) and climb.applies(rung)]

    def _both(self, first: InstalledStack, second: InstalledStack, second_place: str) -> list[ForkServer]:
        """The two sides import side by side."""
        pool = ThreadPoolExecutor(1)
        try:
            other = pool.submit(self._resident, second, second_place)
            return [self._resident(first), other.result()]
        finally:
            pool.shutdown(wait=False)

    def _resident(self, subject: InstalledStack, place: str | None = None) -> ForkServer:
        place = place or subject.id
        with self._guard:
            turn = self._turns[place]
        with turn:
            self._bench.check_open()
            resident = self._residents.get(place)
            if not resident or not resident.alive or resident.subject.environment is not subject.environment:
                self._bench.progress(f"{subject.id}: importing")
                stale, resident = resident, start_fork_server(self._bench, subject, self._imports())
                self._residents[place] = resident
                if stale and not stale.alive:
                    self._bench.shut(stale.link)
            return resident

    def _imports(self) -> tuple[str, ...]:
        """No more than the rungs need."""
        only = set(self._options.only)
        if self._options.fresh and only and not only & {"versions", "imports"}:
            return ()
        lean = _WITHOUT_VLLM | {rung.name for rung in self._users_own if not rung.vllm}
        return ("torch",) if only and only <= lean else ("torch", "vllm")

    def _outcome(self, climb: CellProbeRun, sides: Mapping[str, ForkServer], fault: str = "") -> Outcome:
        if not fault:
            self._bench.check_open()
        probes = tuple(climb.results[name] for name in self._names if name in climb.results)
        verdict, detail = verdict_of(probes, climb.crossed and not self._options.only)
        hardware = self._bench.hardware
        driver = {"driver": hardware.driver} if hardware.accelerator == climb.accelerator else {}
        flaky = [f"{probe.name} timed out on a busy machine, then passed" for probe in probes if probe.flaky]
        shared = any(probe.data.get("shared_card") for probe in probes)
        return Outcome(
            verdict="error" if fault else verdict,
            detail=fault or detail,
            probes=probes,
            notes=(*climb.notes, *flaky),
            versions={role: side.versions | driver for role, side in sides.items()},
            topology=None if "stack" in sides else "two-hosts" if shared else self._options.topology,
            reusable=climb.reusable and not fault,
            accelerator=climb.accelerator,
            arch=next(iter(sides.values())).inventory["arch"],
        )


def verdict_of(probes: Sequence[ProbeResult], crossed: bool) -> tuple[Verdict, str]:
    """`crossed`: checked values went between two distinct physical cards."""
    for probe in sorted(probes, key=lambda probe: probe.blocked_by is not None):
        if probe.status == "fail":
            return "fail", f"{probe.name}: {probe.detail}"
    left_out: dict[str, list[str]] = {}
    for probe in probes:
        if probe.status == "untested":
            left_out.setdefault(probe.detail, []).append(probe.name)
    detail = "; ".join(f"{', '.join(names)} untested: {reason}" for reason, names in left_out.items())
    if not any(probe.status == "pass" for probe in probes):
        return "untested", detail or "no probe applies"
    if left_out or not crossed:
        return "partial", detail or "not every rung ran between two distinct cards"
    return "pass", ""


def _check(options: ProbeOptions, names: Sequence[str]) -> None:
    for name in (*options.requested, *options.only):
        if name not in names:
            raise InputError(f"no probe {name!r}{did_you_mean(name, names)}")
    if options.ranks is not None and not 2 <= options.ranks <= MOST_RANKS:
        raise InputError(f"--ranks takes a number from 2 to {MOST_RANKS}, not {options.ranks}")
    if options.deadline is not None and not 0 < options.deadline <= 86400:
        raise InputError(f"--deadline takes seconds, above 0 and up to 86400, not {options.deadline}")
    if options.topology not in ("one-host", "two-hosts"):
        raise InputError(f"no topology {options.topology!r}; choose one-host or two-hosts")
