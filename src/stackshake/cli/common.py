"""Steps that several commands share."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from stackshake.errors import InputError, RunnerError, Unbuildable, Untestable
from stackshake.matrix.model import Matrix, Stack
from stackshake.matrix.warnings import warnings_of
from stackshake.pipeline.known import with_known
from stackshake.results.model import Cell, Verdict, document
from stackshake.util.progress import Progress, printable

if TYPE_CHECKING:
    from stackshake.locking.lockfile import Lock
    from stackshake.pipeline.run import RunOptions

T = TypeVar("T")


def checked(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def run_options(
    results: Path,
    force: bool,
    devices: str | None,
    ranks: int | None,
    deadline: float | None,
    disk_budget: str | None,
    again: Sequence[str],
) -> "RunOptions":
    from stackshake.accelerators.pool import parse_devices
    from stackshake.pipeline.run import RunOptions
    from stackshake.probing.values import ProbeOptions
    from stackshake.settings import parse_size

    return RunOptions(
        results=results,
        force=force,
        disk_budget=max(1, parse_size(disk_budget, "--disk-budget")) if disk_budget else None,
        probing=ProbeOptions(devices=parse_devices(devices), ranks=ranks, deadline=deadline),
        again=tuple(again),
    )


def finish(cells: Sequence[Cell], as_json: bool, code: int, reason: str, **extra: object) -> NoReturn:
    if as_json:
        print(json.dumps(document(cells, **extra), indent=1))
    elif cells:
        from stackshake.cli.output.cells import print_cells

        print_cells(cells)
    if reason:
        print(f"stackshake: {printable(reason)}", file=sys.stderr)
    raise typer.Exit(code)


class Locking:
    """Locks stacks one by one, going on past those that fail, for commands that build nothing."""

    def __init__(self, matrix: Matrix, arch: str | None, upgrade: bool = False) -> None:
        from stackshake.locking.store import LockStore
        from stackshake.matrix import values

        self.store = LockStore(matrix.folder)
        self.exit_code = 0
        self._arch = arch and checked("--arch", values.arch, arch)
        self._upgrade = upgrade
        self._known = matrix.known_failures
        self._progress = Progress()
        for warning in matrix.warnings:
            self._progress.say(f"warning: {warning}")

    def each(self, stacks: Sequence[Stack]) -> Iterator[tuple[Stack, "Lock"]]:
        from stackshake.runtimes.docker.standalone import lock_target

        for stack in stacks:
            for warning in warnings_of(stack):
                self._progress.say(f"warning: {stack.id}: {warning}")
            if not stack.is_locked:
                continue
            try:
                target = lock_target(stack, self._arch, self._progress)
                yield stack, self.store.ensure(stack, target, self._progress, upgrade=self._upgrade)
            except Untestable as error:
                self._progress.say(f"untested: {stack.id}: {error}")
            except (Unbuildable, RunnerError) as error:
                verdict: Verdict = "unbuildable" if isinstance(error, Unbuildable) else "error"
                self._progress.say(f"{verdict}: {stack.id}: {error}")
                cell = with_known(Cell(kind="stack", id=stack.id, verdict=verdict), self._known)
                self.exit_code = max(self.exit_code, 0 if cell.known else error.exit_code)
