"""Locking and rendering for commands that use an engine only if one answers."""

import platform
from contextlib import suppress
from functools import cache

from stackshake.dockerfiles import names
from stackshake.dockerfiles.render import render
from stackshake.errors import RunnerError
from stackshake.locking.lockfile import Lock, Target
from stackshake.locking.store import target_of
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.contents import contents_of
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.podman.engine import open_engine
from stackshake.util.progress import Progress


@cache
def engine_if_any() -> Engine | None:
    with suppress(RunnerError):
        return open_engine()
    return None


def lock_target(stack: Stack, arch: str | None, progress: Progress) -> Target:
    """The platform to lock for: the engine's if one answers, else this machine's."""
    engine = engine_if_any() if stack.base or not (arch or stack.arch) else None
    if stack.base and (engine or "python" not in stack.versions):
        engine = engine or open_engine()
        return DockerStore(engine, Bases(engine, progress), progress).target(stack)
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
