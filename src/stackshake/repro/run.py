"""One `repro`: from the corrected reading to the probed cells and the outcome."""

import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.accelerators import detect_hardware
from stackshake.catalogue import components
from stackshake.dockerfiles.render import render
from stackshake.errors import InputError, RunnerError, StackshakeError, Unbuildable, Untestable
from stackshake.matrix.model import Selection
from stackshake.matrix.values import package_name
from stackshake.pipeline.installer import Installer
from stackshake.pipeline.known import exit_code
from stackshake.pipeline.obstacles import Obstacle
from stackshake.pipeline.planning import PlannedStack
from stackshake.pipeline.run import Run, RunOptions, runtimes_for
from stackshake.reports.model import Reading
from stackshake.repro import folder as folders
from stackshake.repro.outcome import ReproCheck, ReproOutcome, compare
from stackshake.repro.rebuild import Rebuild, cells_of, rebuild, worked_versions
from stackshake.repro.stack_requests import requests_from_report
from stackshake.repro.summary import summary
from stackshake.results.model import Cell, Hardware
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.choose import RuntimeOptions
from stackshake.runtimes.docker.standalone import standalone_folder
from stackshake.runtimes.podman.engine import open_engine
from stackshake.util.files import write_atomic
from stackshake.util.progress import Progress, printable

_DRY_RUN = Obstacle(verdict="untested", detail="dry run: nothing was built, and the versions are the lock's")
_NO_CONTAINER = (
    "a report's packages are a stranger's code, so they run only in a container, and there is none{why}."
    " If you trust them, --runtime venv runs them as you"
)


@dataclass(frozen=True, kw_only=True)
class ShellRequest:
    """What --shell or --run asks for."""

    command: str | None  # None: a shell
    side: str | None = None
    output_to_stdout: bool = True


@dataclass(frozen=True, kw_only=True)
class ReproResult:
    """What a run found."""

    outcome: ReproOutcome
    comparison: str  # with the versions that the report says worked
    cells: Sequence[Cell]
    notes: tuple[str, ...]
    missing_packages: tuple[str, ...]
    exit_code: int
    why: str  # for an exit code other than 0


@dataclass(frozen=True, kw_only=True)
class ShellResult:
    """How the user's shell or command ended."""

    stack: str
    status: int | None  # its own exit code, if it ran
    exit_code: int  # ours


class Repro:
    """One run of the command."""

    def __init__(self, reading: Reading, out: Path | None, progress: Progress) -> None:
        """Raises InputError before anything is written."""
        self._reading = reading
        self._progress = progress
        self._requests = requests_from_report(reading)
        self.folder = out or folders.usual_folder(self._requests)
        folders.claim(self.folder)

    def run(
        self,
        where: RuntimeOptions,
        options: RunOptions,
        *,
        dry_run: bool,
        shell: ShellRequest | None,
        on_start: Callable[[], object],
        on_result: Callable[[ReproResult], object],
    ) -> tuple[ReproResult, ShellResult | None]:
        """`on_start` is called before the index is asked, and `on_result` before the shell opens."""
        if shell and shell.side and shell.side not in self._sides():
            raise InputError(f"--side takes {' or '.join(self._sides())} for this report, not {shell.side!r}")
        with ExitStack() as opened:
            runtimes: list[Runtime] = []
            idle = _DRY_RUN
            try:
                if not dry_run:
                    runtimes = self._open_runtimes(where, options, opened)
                hardware = runtimes[0].hardware if runtimes else detect_hardware()
            except RunnerError as error:  # the folder is still worth having
                hardware = Hardware(arch=platform.machine())
                idle = _DRY_RUN if dry_run else Obstacle.of(error)
            if runtimes and runtimes[0].builds_on_host:
                self._requests = {
                    role: replace(side, sources="skip") for role, side in self._requests.items()
                }
            check = self._announce(hardware, on_start)
            built = rebuild(self._reading, self._requests, self.folder, self._progress)
            folders.write(self.folder, built, render if where.runtime == "venv" else standalone_folder)

            matrix, run = built.matrix(self.folder.resolve()), None
            if runtimes:
                run = Run(matrix, runtimes, options, self._progress)
                cells = built.excused(run.execute(Selection(stacks=matrix.stacks, pairs=matrix.pairs)))
            else:
                cells = built.unrun(hardware, options.again, idle)
            result = self._result(_with_locks(check, built), built, cells)
            on_result(result)
            if not (shell and run):
                return result, None
            sides = built.worked if shell.side == "worked" and built.worked else built.reported
            stack = sides.get(shell.side or "", next(iter(sides.values()))).stack
            return result, self._run_inside(run.prepared(stack, runtimes[0]), shell, options)

    def _open_runtimes(self, where: RuntimeOptions, options: RunOptions, opened: ExitStack) -> list[Runtime]:
        """Containers, unless the caller named a runtime that has none. Nothing falls back to the host."""
        if where.runtime == "auto":
            try:
                open_engine(where.engine)
            except RunnerError as error:
                raise RunnerError(_NO_CONTAINER.format(why=f": {error}")) from None
        runtimes = opened.enter_context(runtimes_for(where, options, self._progress))
        wants_container = where.runtime in ("auto", "apptainer") or "container" in where.settings
        if wants_container and runtimes[0].builds_on_host:
            raise RunnerError(_NO_CONTAINER.format(why=" without Docker or Podman to build its image"))
        return runtimes

    def _sides(self) -> list[str]:
        return [*self._requests, *(["worked"] if self._reading.worked else [])]

    def _announce(self, hardware: Hardware, on_start: Callable[[], object]) -> ReproCheck:
        """Say all that is known before the index is asked anything."""
        sides = list(self._requests.values())
        check = ReproCheck(
            reading=self._reading,
            accelerator=sides[0].accelerator,
            hardware=hardware,
            left_out=tuple(name for request in sides for name in request.left_out),
        )
        if forecast := check.forecast():
            self._progress.say(str(forecast))
        on_start()
        if extras := {f"{name}=={version}" for request in sides for name, version in request.extras.items()}:
            self._progress.say(
                f"Beyond the known stack, installed as wheels only: {' '.join(sorted(extras))}"
            )
        return check

    def _result(self, check: ReproCheck, built: Rebuild, cells: Sequence[Cell]) -> ReproResult:
        reported, worked = cells_of(built.reported, cells), cells_of(built.worked, cells)
        outcome = check.answer(reported)
        outcome = replace(outcome, reason=printable(outcome.reason))
        comparison = compare(reported, worked, worked_versions(self._reading)) if worked else ""
        write_atomic(self.folder / "summary.md", summary(self._reading, built, cells, outcome, comparison))
        # Unlike a matrix, a report that this machine cannot run is no fault of the runner.
        code, why = (0, "") if all(cell.verdict == "untested" for cell in cells) else exit_code(cells)
        return ReproResult(
            outcome=outcome,
            comparison=comparison,
            cells=cells,
            notes=tuple(map(printable, built.notes)),
            missing_packages=tuple(sorted({name for side in built.sides for name in side.missing})),
            exit_code=code,
            why=why,
        )

    def _run_inside(self, side: PlannedStack, shell: ShellRequest, options: RunOptions) -> ShellResult:
        try:
            status = _enter(side, shell, options.disk_budget, self._progress)
        except StackshakeError as error:
            self._progress.say(f"stackshake: cannot enter {side.stack.id}: {error}")
            return ShellResult(stack=side.stack.id, status=None, exit_code=error.exit_code)
        if status and shell.command is not None:
            self._progress.say(f"stackshake: the command ended with exit code {status}")
            return ShellResult(stack=side.stack.id, status=status, exit_code=1)
        return ShellResult(stack=side.stack.id, status=status, exit_code=0)


def _with_locks(check: ReproCheck, built: Rebuild) -> ReproCheck:
    """The check, knowing what the reported environment's locks hold and lack."""
    sides = list(built.reported.values())
    locks = [side.lock for side in sides if side.lock]
    known = set(map(components.distribution, components.packages()))
    lost = [pin.replace("==", " ") for side in sides for pin in side.missing if package_name(pin) in known]
    return replace(
        check,
        left_out=(*check.left_out, *lost),
        installed={name for lock in locks for name in lock.packages} if len(locks) == len(sides) else None,
        changed={name for side in sides for name in side.changed},
    )


def _enter(side: PlannedStack, shell: ShellRequest, budget: int | None, progress: Progress) -> int:
    runtime, plan = side.runtime, side.plan
    if not plan:
        assert side.obstacle
        raise (Unbuildable if side.obstacle.verdict == "unbuildable" else Untestable)(side.obstacle.detail)
    # Its result may have been reused, or its image evicted for another stack of this run.
    with closing(Installer([runtime], budget, progress)) as installer:
        if not installer.install(side):
            raise installer.too_full(side)
        if shell.command is None:
            progress.say(f"a shell in {side.stack.id}; `exit` leaves it")
        # A runtime sends the command's output to standard error.
        with redirect_stderr(sys.stdout if shell.output_to_stdout else sys.stderr):
            return runtime.enter(plan, installer.installed[side], shell.command)
