"""One bisection. Its locks and results lie in a scratch folder, so the user's own are only read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, log2
from pathlib import Path

from packaging.version import Version

from stackshake.bisection import variants
from stackshake.bisection.releases import releases_between
from stackshake.bisection.search import Boundary, Judgement, search
from stackshake.errors import InputError, RunnerError, Unbuildable, Untestable
from stackshake.locking.index_client import IndexClient
from stackshake.locking.lockfile import Lock
from stackshake.locking.store import LockStore
from stackshake.matrix.model import Matrix, Pair, Selection, Stack
from stackshake.pipeline.run import Run, RunOptions
from stackshake.results.model import Cell
from stackshake.runtimes.base import Runtime
from stackshake.util.files import write_atomic
from stackshake.util.progress import Progress


@dataclass(frozen=True, kw_only=True)
class BisectTask:
    """What to bisect: a cell, a package, and a release at each end."""

    stacks: Mapping[str, Stack]  # by role
    package: str  # as `variants.varied_key` gives it
    good: str
    bad: str
    side: str | None = None  # "trainer", "server" or "both"
    probe: str | None = None  # judge by this one alone


@dataclass(frozen=True, kw_only=True)
class Step:
    """One release that was probed."""

    version: str
    judgement: Judgement
    cell: Cell


class Bisection:
    """The search for the release at which a cell turns."""

    def __init__(
        self,
        task: BisectTask,
        matrix: Matrix,
        runtimes: Sequence[Runtime],
        options: RunOptions,
        scratch: Path,
        progress: Progress,
    ) -> None:
        self.steps: list[Step] = []
        self.varied: list[str] = []  # roles
        self.releases: list[str] = []
        self._task = task
        self._own_locks = LockStore(matrix.folder)
        self._matrix = replace(matrix, folder=scratch, known_failures=())
        self._runtimes = runtimes
        self._options = options
        self._progress = progress
        self._locks: dict[str, Lock | None] = {}
        self._watched: set[str] = set()  # the probes that failed at the bad end

    def run(self) -> Boundary:
        """Find the boundary. Raises InputError where an end is not as was said; `steps` then shows why."""
        task = self._task
        self._locks = {role: self._lock(stack) for role, stack in task.stacks.items()}
        side = task.side or variants.side_to_vary(self._locks, task.package, (task.good, task.bad))
        self.varied = list(task.stacks) if side == "both" else [side]
        for role in self.varied:
            variants.check_can_vary(task.stacks[role], task.package)
        first = self.varied[0]
        name = variants.index_name(task.package, self._locks[first])
        with self._progress.task(f"list the releases of {name}"):
            target = self._runtimes[0].target(task.stacks[first])
            self.releases = releases_between(IndexClient(), target, name, task.good, task.bad)
        runs = 2 + ceil(log2(len(self.releases) - 1))
        self._progress.say(
            f"{len(self.releases)} releases of {name} in the {' and '.join(self.varied)}: about {runs} runs"
        )
        self._verify(self.releases[-1], "bad")
        self._verify(self.releases[0], "good")
        return search(self.releases, self._judge)

    def _lock(self, stack: Stack) -> Lock | None:
        """The user's lock if there is one, so that an unchanged side is the one that they tested."""
        if not stack.is_locked:
            return None
        runtime, store = self._runtimes[0], LockStore(self._matrix.folder)
        target = runtime.target(stack)
        if own := self._own_locks.find(stack, target.arch):
            write_atomic(store.path(stack, target.arch), own.text())
        try:
            return store.ensure(
                stack, target, self._progress, on_npu=runtime.hardware.accelerator == stack.accelerator
            )
        except (Unbuildable, Untestable):  # another release may be just what mends it
            return None

    def _verify(self, version: str, expected: Judgement) -> None:
        found = self._judge(version)
        cell, what = self.steps[-1].cell, f"--{expected} {version}"
        if found == "skip":
            why = cell.detail if not cell.probes else f"{', '.join(sorted(self._watched))} did not run"
            raise InputError(f"{what} cannot be judged, so give a release near it: {cell.verdict}: {why}")
        if found == expected:
            return
        if expected == "good":
            raise InputError(f"{what} fails too: {cell.detail}")
        unrun = [probe.name for probe in cell.probes if probe.status == "untested"]
        hint = f" ({', '.join(unrun)} could not run here)" if unrun else ""
        raise InputError(f"{what} does not fail{hint}; are --good and --bad the wrong way round?")

    def _judge(self, version: str) -> Judgement:
        cell = self._probe(version)
        if cell.verdict == "error":
            self.steps.append(Step(version=version, judgement="skip", cell=cell))
            raise RunnerError(f"the runner failed, which says nothing of {version}: {cell.detail}")
        if not self.steps:
            failed = {probe.name for probe in cell.probes if probe.status == "fail" and not probe.blocked_by}
            self._watched = {self._task.probe} if self._task.probe else failed
        judgement = judge_cell(cell, self._watched, alone=bool(self._task.probe))
        self.steps.append(Step(version=version, judgement=judgement, cell=cell))
        self._progress.say(f"{judgement}: {self._task.package} {version}")
        return judgement

    def _probe(self, version: str) -> Cell:
        sides = [
            variants.with_release(stack, self._locks[role], self._task.package, version)
            if role in self.varied
            else stack
            for role, stack in self._task.stacks.items()
        ]
        stacks = tuple({stack.id: stack for stack in sides}.values())
        pairs = (Pair(trainer=sides[0], server=sides[1]),) if len(sides) == 2 else ()
        run = Run(
            replace(self._matrix, stacks=stacks, pairs=pairs), self._runtimes, self._options, self._progress
        )
        # No matrix file has this cell, so no command runs it again; its entry is in the record.
        return replace(run.execute(Selection(stacks=stacks, pairs=pairs))[-1], command="")


def judge_cell(cell: Cell, watched: set[str], alone: bool) -> Judgement:
    """A release is good only if the probes that fail at the bad end had their chance to fail.

    With `alone`, other probes do not count.
    """
    own = [probe for probe in cell.probes if probe.name in watched]
    if alone:
        if any(probe.status == "fail" for probe in own):
            return "bad"
        return "good" if own and all(probe.status == "pass" for probe in own) else "skip"
    if cell.verdict == "fail":
        return "bad"
    ran = cell.verdict in ("pass", "partial") and all(probe.status == "pass" for probe in own)
    return "good" if ran else "skip"


def sentence(package: str, boundary: Boundary) -> str:
    good, bad = boundary.good, boundary.bad
    if Version(good) < Version(bad):
        text = f"{package} {good} is the last good release, and {bad} the first bad one"
    else:
        text = f"{package} {good} is the first good release, and {bad} the last bad one"
    if boundary.between:
        return f"{text} that could be tested; it may turn at any of {', '.join(boundary.between)}"
    return text
