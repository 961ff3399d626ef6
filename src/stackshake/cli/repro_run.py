"""One `repro`, from the corrected reading to what it prints."""

import json
import platform
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, redirect_stderr
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.accelerators import detect_hardware
from stackshake.catalogue import components
from stackshake.cli.output.reading import print_reading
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
from stackshake.repro.outcome import ReproCheck, compare
from stackshake.repro.rebuild import Rebuild, cells_of, rebuild, worked_versions
from stackshake.repro.stack_requests import requests_from_report
from stackshake.repro.summary import summary
from stackshake.results.model import Cell, Hardware, document
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.choose import RuntimeOptions
from stackshake.runtimes.docker.standalone import standalone_folder
from stackshake.util.files import write_atomic
from stackshake.util.progress import Progress, printable, wrapped

_DRY_RUN = Obstacle(verdict="untested", detail="dry run: nothing was built, and the versions are the lock's")


@dataclass(frozen=True, kw_only=True)
class ShellRequest:
    """What --shell or --run asks for."""

    command: str | None  # None: a shell
    side: str | None = None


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
        dry_run: bool,
        visit: ShellRequest | None,
        as_json: bool,
    ) -> int:
        if visit and visit.side and visit.side not in self._places():
            raise InputError(
                f"--side takes {' or '.join(self._places())} for this report, not {visit.side!r}"
            )
        with ExitStack() as opened:
            runtimes: list[Runtime] = []
            idle = _DRY_RUN
            try:
                if not dry_run:
                    runtimes = opened.enter_context(runtimes_for(where, options, self._progress))
                hardware = runtimes[0].hardware if runtimes else detect_hardware()
            except RunnerError as error:  # the folder is still worth having
                hardware, idle = Hardware(arch=platform.machine()), idle if dry_run else Obstacle.of(error)
            if runtimes and runtimes[0].builds_on_host:
                self._requests = {
                    role: replace(each, sources="skip") for role, each in self._requests.items()
                }
            check = self._announce(hardware)
            built = rebuild(self._reading, self._requests, self.folder, self._progress)
            check = _with_locks(check, built)
            folders.write(self.folder, built, render if where.runtime == "venv" else standalone_folder)

            matrix = built.matrix(self.folder.resolve())
            if not runtimes:
                return self._finish(check, built, built.unrun(hardware, options.again, idle), as_json)
            run = Run(matrix, runtimes, options, self._progress)
            cells = built.excused(run.execute(Selection(stacks=matrix.stacks, pairs=matrix.pairs)))
            if not visit:
                return self._finish(check, built, cells, as_json)

            sides = built.worked if visit.side == "worked" and built.worked else built.reported
            side = run.prepared(sides.get(visit.side or "", next(iter(sides.values()))).stack, runtimes[0])
            # A person reads the outcome before the shell opens; a program gets one document, with both.
            code = 0 if as_json else self._finish(check, built, cells, as_json)
            status, own = self._run_inside(side, visit, options, as_json)
            if as_json:
                ran = {"stack": side.stack.id, "exit_code": status}
                code = self._finish(check, built, cells, as_json, run=ran)
            return max(code, own)

    def _places(self) -> list[str]:
        return [*self._requests, *(["worked"] if self._reading.worked else [])]

    def _announce(self, hardware: Hardware) -> ReproCheck:
        """All that is known before the index is asked anything."""
        sides = list(self._requests.values())
        check = ReproCheck(
            reading=self._reading,
            accelerator=sides[0].accelerator,
            hardware=hardware,
            left_out=tuple(name for request in sides for name in request.left_out),
        )
        if forecast := check.forecast():
            self._progress.say(str(forecast))
        print_reading(self._reading, sys.stderr)
        if extras := {f"{name}=={version}" for request in sides for name, version in request.extras.items()}:
            self._progress.say(
                f"Beyond the known stack, installed as wheels only: {' '.join(sorted(extras))}"
            )
        return check

    def _finish(
        self, check: ReproCheck, built: Rebuild, cells: Sequence[Cell], as_json: bool, **extra: object
    ) -> int:
        reported, worked = cells_of(built.reported, cells), cells_of(built.worked, cells)
        outcome = check.answer(reported)
        outcome = replace(outcome, reason=printable(outcome.reason))
        comparison = compare(reported, worked, worked_versions(self._reading)) if worked else ""
        write_atomic(self.folder / "summary.md", summary(self._reading, built, cells, outcome, comparison))
        notes = [printable(note) for note in built.notes]
        if as_json:
            facts = {
                "outcome": outcome.name,
                "reason": outcome.reason,
                "comparison": comparison or None,
                "notes": notes,
                "missing_packages": sorted({name for side in built.sides for name in side.missing}),
                "folder": str(self.folder),
                "reading": self._reading.to_json(),
            }
            print(json.dumps(document(cells, **facts, **extra), indent=1))
        else:
            from stackshake.cli.output.cells import print_cells

            print(wrapped(f"{outcome}\n{printable(comparison)}".rstrip(), sys.stdout), flush=True)
            print_cells(cells)
            print(
                *(wrapped(f"note {note}", sys.stdout) for note in notes), f"folder: {self.folder}", sep="\n"
            )
            print(f"reply: {self.folder / 'summary.md'}", flush=True)
        # Unlike a matrix, a report that this machine cannot run is no fault of the runner.
        code, why = (0, "") if all(cell.verdict == "untested" for cell in cells) else exit_code(cells)
        if why:
            self._progress.say(f"stackshake: {why}")
        return code

    def _run_inside(
        self, side: PlannedStack, visit: ShellRequest, options: RunOptions, as_json: bool
    ) -> tuple[int | None, int]:
        """The command's exit code if it ran, and ours."""
        try:
            status = _enter(side, visit.command, options.disk_budget, self._progress, to_stdout=not as_json)
        except StackshakeError as error:
            self._progress.say(f"stackshake: cannot enter {side.stack.id}: {error}")
            return None, error.exit_code
        if status and visit.command is not None:
            self._progress.say(f"stackshake: the command ended with exit code {status}")
            return status, 1
        return status, 0


def _with_locks(check: ReproCheck, built: Rebuild) -> ReproCheck:
    """The check, knowing what the reported environment's locks hold and lack."""
    sides = list(built.reported.values())
    locks = [side.lock for side in sides if side.lock]
    known = set(map(components.distribution, components.packages()))
    lost = [each.replace("==", " ") for side in sides for each in side.missing if package_name(each) in known]
    return replace(
        check,
        left_out=(*check.left_out, *lost),
        installed={name for lock in locks for name in lock.packages} if len(locks) == len(sides) else None,
        changed={name for side in sides for name in side.changed},
    )


def _enter(
    side: PlannedStack, command: str | None, budget: int | None, progress: Progress, to_stdout: bool
) -> int:
    runtime, plan = side.runtime, side.plan
    if not plan:
        assert side.obstacle
        raise (Unbuildable if side.obstacle.verdict == "unbuildable" else Untestable)(side.obstacle.detail)
    # Its result may have been reused, or its image evicted for another stack of this run.
    with closing(Installer([runtime], budget, progress)) as installer:
        if not installer.install(side):
            raise installer.too_full(side)
        if command is None:
            progress.say(f"a shell in {side.stack.id}; `exit` leaves it")
        # A runtime sends the command's output to standard error.
        with redirect_stderr(sys.stdout if to_stdout else sys.stderr):
            return runtime.enter(plan, installer.installed[side], command)
