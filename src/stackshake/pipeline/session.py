"""Opening and closing the runtimes around a run."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache

from stackshake.building import names
from stackshake.building.contents import contents_of
from stackshake.building.engine import Engine
from stackshake.building.render import render
from stackshake.errors import RunnerError
from stackshake.locking.lockfile import Lock, Target
from stackshake.locking.store import target_of
from stackshake.matrix import values
from stackshake.matrix.model import Matrix, Selection, Stack
from stackshake.pipeline.records import blank_cell
from stackshake.pipeline.run import Run, RunOptions
from stackshake.progress import Progress
from stackshake.redact import redact
from stackshake.results.model import Cell, Hardware
from stackshake.runtimes.choose import Where, open_runtimes
from stackshake.runtimes.docker import DockerRuntime
from stackshake.runtimes.interface import Runtime


@contextmanager
def runtimes_for(where: Where, options: RunOptions, progress: Progress) -> Iterator[list[Runtime]]:
    with ExitStack() as closing:
        runtimes = list(dict.fromkeys(open_runtimes(where, options.probing.devices, progress)))
        for runtime in runtimes:
            closing.callback(runtime.close)
        yield runtimes


def run_matrix(
    matrix: Matrix, selection: Selection, where: Where, options: RunOptions, progress: Progress
) -> list[Cell]:
    """A runner that cannot even start gives every cell as `error`, and leaves stored results alone."""
    options.results.mkdir(parents=True, exist_ok=True)
    with ExitStack() as closing:
        try:
            runtimes = closing.enter_context(runtimes_for(where, options, progress))
        except RunnerError as error:
            cells = [[stack] for stack in selection.stacks] + [
                [pair.trainer, pair.server] for pair in selection.pairs
            ]
            blanks = (
                blank_cell(stacks, Hardware(arch=platform.machine()), options.again) for stacks in cells
            )
            return [replace(cell, verdict="error", detail=redact(str(error))) for cell in blanks]
        return Run(matrix, runtimes, options, progress).execute(selection)


@cache
def engine_if_any() -> Engine | None:
    with suppress(RunnerError):
        return Engine()
    return None


def lock_target(stack: Stack, arch: str | None, progress: Progress) -> Target:
    """For commands that need no engine: its architecture if one answers, else this machine's."""
    engine = engine_if_any() if stack.base or not (arch or stack.arch) else None
    if stack.base and (engine or "python" not in stack.versions):
        return DockerRuntime(engine or Engine(), progress).target(stack)
    return target_of(stack, arch or (engine.arch if engine else values.arch(platform.machine())))


def standalone_folder(stack: Stack, lock: Lock) -> dict[str, str]:
    """A build folder whose base is the one that this machine has, if it has any."""
    engine, python = engine_if_any(), "python3"
    usual = stack.base or names.through_mirror(names.usual_base(stack, lock))
    if engine and stack.base and (image := engine.image(stack.base)):
        python = contents_of(engine, stack.base, image["Id"], stack.env.get("STACKSHAKE_PYTHON")).python
    bootstrapped = names.bootstrapped_base(lock.target.python)
    native = engine and engine.arch == lock.target.arch and not stack.base
    if engine and native and not engine.image(usual) and engine.image(bootstrapped):
        usual = bootstrapped
    return render(stack, lock, usual, python)
