"""Probing stacks and pairs, and the verdict on each."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.catalogue.pair_rules import PAIR_RULES
from stackshake.catalogue.probes import MOST_RANKS, STATIC_CHECKS, TOPOLOGIES, ProbeSpec
from stackshake.errors import InputError, RunnerError
from stackshake.frameworks import FRAMEWORKS, built_in, probe_names
from stackshake.probing.cell import CellProbeRun, FaultInjection
from stackshake.probing.connection import AgentConnection
from stackshake.probing.context import OWN_CODE, ProbeContext, Quiet, flaky_note
from stackshake.probing.fork_server import ForkServer, Sides, preloaded, start_fork_server
from stackshake.probing.predictions import predict
from stackshake.probing.selection import for_cell, unreachable_syncs
from stackshake.probing.static_checks import run_static_checks, with_driver
from stackshake.probing.user_probes import read_user_probes
from stackshake.probing.values import InstalledStack, ProbeOptions, ProbesOutcome
from stackshake.results.model import Hardware, ProbeResult, Verdict
from stackshake.runtimes.sandbox import Placement, node_of
from stackshake.util.text import did_you_mean

_TWIN = " as trainer"


class UnfinishedStack(RunnerError):
    """A fault of the runner after some probes had run. `outcome` holds what had been seen by then."""

    def __init__(self, message: str, outcome: ProbesOutcome) -> None:
        super().__init__(message)
        self.outcome = outcome


class Prober:
    """The prober of stacks and pairs. Any of its methods may be called from several threads."""

    def __init__(
        self,
        hardware: Hardware,
        options: ProbeOptions,
        quiet: Quiet | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        """`quiet` pauses the caller's builds while it is entered, and yields whether there had been any."""
        self._options = options
        self._users_own = read_user_probes(options.probe_files)
        self._names = [*probe_names(), *(probe.name for probe in self._users_own)]
        _check(options, self._names)
        self._context = ProbeContext(hardware, options, quiet, progress)
        self._fork_servers: dict[str, ForkServer] = {}
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()
        self._queueing = threading.Lock()  # as the context's, for sandboxes on CPU

    def __enter__(self) -> "Prober":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.close()

    def release(self, subject_id: str) -> None:
        """Close a stack's fork servers. They start again when they are next needed."""
        for place in (subject_id, subject_id + _TWIN):
            if side := self._fork_servers.pop(place, None):
                self._context.shut(side.link)

    def stack(self, subject: InstalledStack) -> ProbesOutcome:
        """Probe one stack."""
        with self._sides(subject) as (side,):
            return self._stack(side)

    def _stack(self, side: ForkServer) -> ProbesOutcome:
        subject = side.subject
        sides: Sides = {"stack": side}
        run, fault = CellProbeRun(self._context, sides), ""
        last = []
        try:
            self._context.progress(f"{subject.id}: checking its packages")
            checks = run_static_checks(self._context, side, list(filter(self._wanted, self._names)))
            last = [checks.pop("install")] if "install" in checks else []
            run.run(self._probes(sides), list(checks.values()))
        except RunnerError as error:
            fault = str(error)
        # A kernel that ran shows that a compatibility package bridges the gap. A lock leaves it to `device`.
        if subject.packages is None and not (
            "device" in run.results and run.results["device"].status == "pass"
        ):
            last = [with_driver(result, side, self._context.hardware) for result in last]
        if fault:
            raise UnfinishedStack(fault, self._outcome(run, sides, last, fault))
        return self._outcome(run, sides, last)

    def pair(
        self, trainer: InstalledStack, server: InstalledStack, *, earlier: Sequence[ProbeResult] = ()
    ) -> ProbesOutcome:
        """Probe a trainer against a server. `earlier` has the probes that a side is known to fail alone."""
        with self._sides(server, trainer) as (first, second):
            return self._pair(first, second, earlier)

    def _pair(self, first: ForkServer, second: ForkServer, earlier: Sequence[ProbeResult]) -> ProbesOutcome:
        sides: Sides = {"server": first, "trainer": second}
        run = CellProbeRun(self._context, sides)
        for role, side in sides.items():
            if result := side.broken.get("torch"):
                detail = f"the {role}, {side.subject.id}, is broken by itself: {result.detail}"
                return replace(self._outcome(run, sides), verdict="untested", detail=detail)
        probes, left_out = self._probes(sides), {result.name for result in earlier}
        run.run([probe for probe in probes if probe.name not in left_out], earlier)
        for name in left_out - {probe.name for probe in probes}:
            del run.results[name]
        unreachable = unreachable_syncs(ACCELERATORS[first.accelerator].library, sides)
        run.results.update((result.name, result) for result in unreachable if self._wanted(result.name))
        outcome, by_rule = self._outcome(run, sides), {rule.failure for rule in PAIR_RULES}
        unsettled = [
            result.name
            for result in outcome.probes
            if result.status == "untested" or result.failure in by_rule
        ]
        predictions = predict(sides["trainer"], sides["server"], unsettled, run.topology)
        # Where the failure was measured, only the fix is worth saying.
        measured = [rule for rule in predictions if run.results[rule.probe].status == "fail"]
        fixes = dict.fromkeys(f"to align the two sides: {rule.fix}" for rule in measured if rule.fix)
        unmeasured = tuple(rule for rule in predictions if rule not in measured)
        return replace(outcome, notes=(*outcome.notes, *fixes), predictions=unmeasured)

    def drill(self, subject: InstalledStack, probe: str, injection: FaultInjection) -> ProbesOutcome:
        """Run one ordinary probe with a fault put into it. Any accelerator's own probe means the stack's."""
        side = self._fork_server(subject)
        if "torch" in side.broken:
            raise InputError(f"a drill needs a Python with a working torch: {side.broken['torch'].detail}")
        sides: Sides = {"server": side, "trainer": side} if injection.one_card else {"stack": side}
        run, library = CellProbeRun(self._context, sides, injection), ACCELERATORS[side.accelerator].library
        name = library if any(probe == kind.library for kind in ACCELERATORS.values()) else probe
        spec = next(spec for spec in built_in(library) if spec.name == name)
        run.run([spec if injection.one_card else replace(spec, runs_on="cpu")])
        return self._outcome(run, sides)

    def _wanted(self, name: str) -> bool:
        if self._options.only:
            return name in self._options.only
        return name in self._options.requested or not any(probe.on_request for probe in self._named({name}))

    def _named(self, names: Collection[str]) -> list[ProbeSpec]:
        return [probe for probe in (*built_in(DEFAULT.library), *self._users_own) if probe.name in names]

    def _probes(self, sides: Sides) -> list[ProbeSpec]:
        library = ACCELERATORS[next(iter(sides.values())).accelerator].library
        probes = (*built_in(library), *self._users_own)
        return for_cell((probe for probe in probes if self._wanted(probe.name)), sides)

    @contextlib.contextmanager
    def _sides(self, *subjects: InstalledStack) -> Iterator[list[ForkServer]]:
        """A fork server for each of a cell's one or two subjects."""
        if not any(subject.is_placed_for_each_cell for subject in subjects):
            # Even a stack with itself takes two sandboxes: in one, a network fault would pass.
            twin = len(subjects) == 2 and subjects[0].id == subjects[1].id
            places = [subjects[0].id, subjects[-1].id + (_TWIN if twin else "")]
            yield _at_once(
                [partial(self._fork_server, *where) for where in zip(subjects, places, strict=False)]
            )
            return
        context, links = self._context, list[AgentConnection]()
        with contextlib.ExitStack() as sandboxes:
            with self._queueing if len(subjects) == 2 else contextlib.nullcontext():
                for subject in subjects:
                    links.append(context.open(subject, Placement(peer=links[0].sandbox if links else None)))
                    sandboxes.callback(context.shut, links[-1])
            sides = zip(subjects, links, strict=True)
            yield _at_once(
                [
                    partial(start_fork_server, context, subject, self._imports(), link)
                    for subject, link in sides
                ]
            )

    def _fork_server(self, subject: InstalledStack, place: str | None = None) -> ForkServer:
        place = place or subject.id
        with self._guard:
            turn = self._turns[place]
        with turn:
            self._context.check_open()
            side = self._fork_servers.get(place)
            if not side or not side.alive or side.subject.environment is not subject.environment:
                self._context.progress(f"{subject.id}: importing")
                stale, side = side, start_fork_server(self._context, subject, self._imports())
                self._fork_servers[place] = side
                if stale and not stale.alive:
                    self._context.shut(stale.link)
            return side

    def _imports(self) -> tuple[str, ...]:
        """The components that a fork server imports: no more than the probes need."""
        only = set(self._options.only)
        if not only or only & {"versions", "imports", "tokenizer", "framework"}:
            return preloaded(FRAMEWORKS)
        needs = (
            probe.of_role(role) for probe in self._named(only) for role in ("stack", "trainer", "server")
        )
        return () if self._options.fresh else preloaded(key for role in needs for key in role.packages)

    def _outcome(
        self, run: CellProbeRun, sides: Sides, more: Sequence[ProbeResult] = (), fault: str = ""
    ) -> ProbesOutcome:
        if not fault:
            self._context.check_open()
        results, first = run.results | {result.name: result for result in more}, next(iter(sides.values()))
        probes = tuple(results[name] for name in self._names if name in results)
        verdict, detail = verdict_of(probes, run.crossed and not self._options.only)
        if run.reservation and verdict in ("pass", "partial"):
            is_any_left_out = any(probe.status == "untested" for probe in probes)
            verdict, detail = (
                "partial",
                f"{run.reservation}; {detail}" if is_any_left_out else run.reservation,
            )
        hardware = self._context.hardware
        driver = {"driver": hardware.driver} if hardware.accelerator == first.accelerator else {}
        on_cpu = {node_of(side.link.sandbox) for side in sides.values()}
        across_nodes = len(on_cpu) > 1 or len(set(run.nodes.values())) > 1
        flaky = [flaky_note(probe) for probe in probes if probe.flaky]
        own_code = any(OWN_CODE in probe.data for probe in probes)
        noted = [
            note for probe in probes if probe.name in STATIC_CHECKS for note in probe.data.get("notes", ())
        ]
        return ProbesOutcome(
            verdict="error" if fault else verdict,
            detail=fault or detail,
            probes=probes,
            notes=(*run.notes, *noted, *flaky),
            versions={role: side.versions | driver for role, side in sides.items()},
            topology=run.topology,
            # A firewall between two nodes is no part of any key.
            reusable=run.reusable and not fault and not own_code and not across_nodes,
            nodes=run.nodes,
            accelerator=first.accelerator,
            arch=first.inventory["arch"],
            packages=first.inventory["installed"] if "stack" in sides else {},
        )


def _at_once(starts: Sequence[Callable[[], ForkServer]]) -> list[ForkServer]:
    """Fork servers that import at the same time."""
    pool = ThreadPoolExecutor(1)
    try:
        others = [pool.submit(start) for start in starts[1:]]
        return [starts[0](), *(other.result() for other in others)]
    finally:
        pool.shutdown(wait=False)


def verdict_of(probes: Sequence[ProbeResult], crossed: bool) -> tuple[Verdict, str]:
    """A cell's verdict and its reason. `crossed`: checked values went between two distinct cards."""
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
        return "partial", detail or "not every probe ran between two distinct devices"
    return "pass", ""


def _check(options: ProbeOptions, names: Sequence[str]) -> None:
    for name in (*options.requested, *options.only):
        if name not in names:
            raise InputError(f"no probe {name!r}{did_you_mean(name, names)}")
    if options.ranks is not None and not 2 <= options.ranks <= MOST_RANKS:
        raise InputError(f"--ranks takes a number from 2 to {MOST_RANKS}, not {options.ranks}")
    if options.deadline is not None and not 0 < options.deadline <= 86400:
        raise InputError(f"--deadline takes seconds, above 0 and up to 86400, not {options.deadline}")
    if options.topology not in TOPOLOGIES:
        raise InputError(f"no topology {options.topology!r}; choose one-host or two-hosts")
