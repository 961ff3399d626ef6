"""Picking the runtime, and the second engine of a pair across two hosts."""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.docker import remote
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.launcher import DockerLauncher
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.venv import VenvStore
from stackshake.util.progress import Progress
from stackshake.util.text import did_you_mean


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    """Which runtime to use, and on which engines."""

    runtime: str = "auto"
    engine: str | None = None  # a URL or a Docker context
    server_engine: str | None = None  # the server of each pair runs here
    trainer_address: str | None = None
    server_address: str | None = None

    def __post_init__(self) -> None:
        names = ("auto", "docker", *_WITHOUT_ENGINE)
        if self.runtime not in names:
            raise InputError(f"no runtime {self.runtime!r}{did_you_mean(self.runtime, names)}")
        if self.runtime in _WITHOUT_ENGINE and (self.engine or self.server_engine):
            raise InputError("--engine and --server-engine need the docker runtime")
        for address in filter(None, (self.trainer_address, self.server_address)):
            if not self.server_engine:
                raise InputError("--trainer-address and --server-address go with --server-engine")
            try:
                ipaddress.IPv4Address(address)
            except ValueError:
                raise InputError(f"{address!r} is not an IPv4 address") from None


def venv_runtime(progress: Progress) -> Runtime:
    """Virtual environments, run as processes of this machine."""
    launcher = LocalLauncher()
    return Runtime("venv", VenvStore(launcher.hardware.arch, progress), launcher)


def docker_runtime(
    engine: Engine, progress: Progress, host_address: str | None = None, cards: tuple[int, ...] | None = None
) -> Runtime:
    """Images, run as containers of the same engine."""
    bases = Bases(engine, progress)
    return Runtime(
        "docker", DockerStore(engine, bases, progress), DockerLauncher(engine, bases, host_address, cards)
    )


_WITHOUT_ENGINE: dict[str, Callable[[Progress], Runtime]] = {"venv": venv_runtime}


def register_runtime(name: str, open_runtime: Callable[[Progress], Runtime]) -> None:
    """Make `--runtime NAME` known to this process."""
    _WITHOUT_ENGINE[name] = open_runtime


def open_runtimes(
    where: RuntimeOptions, cards: tuple[int, ...] | None, progress: Progress
) -> tuple[Runtime, Runtime]:
    """The runtime of stacks and trainers, and that of servers: the same, unless pairs span two hosts."""
    engine = None
    if where.runtime not in _WITHOUT_ENGINE:
        try:
            engine = Engine(where.engine)
        except RunnerError as error:
            if where.runtime == "docker" or where.engine or where.server_engine:
                raise
            progress.say(f"runtime: venv, because {error}")
    if engine is None:
        runtime = _WITHOUT_ENGINE.get(where.runtime, venv_runtime)(progress)
        return runtime, runtime
    if where.runtime == "auto":
        progress.say(f"runtime: docker, because an engine answers at {engine.endpoint}")
    if not where.server_engine:
        runtime = docker_runtime(engine, progress, cards=cards)
        return runtime, runtime
    other = Engine(where.server_engine)
    trainers = where.trainer_address or remote.address_of(engine, other, "--trainer-address")
    servers = where.server_address or remote.address_of(other, engine, "--server-address")
    progress.say(f"trainers on {trainers} and servers on {servers}, with host networking")
    return docker_runtime(engine, progress, trainers, cards), docker_runtime(other, progress, servers, cards)
