"""Picking the runtime, and the second engine of a pair across two hosts."""

import ipaddress
from dataclasses import dataclass

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.docker import remote
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.runtime import DockerRuntime
from stackshake.runtimes.venv import VenvRuntime
from stackshake.util.progress import Progress
from stackshake.util.text import did_you_mean

RUNTIMES = ("auto", "docker", "venv")


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    runtime: str = "auto"
    engine: str | None = None  # a URL or a Docker context
    server_engine: str | None = None  # the server of each pair runs here
    trainer_address: str | None = None
    server_address: str | None = None

    def __post_init__(self) -> None:
        if self.runtime not in RUNTIMES:
            raise InputError(f"no runtime {self.runtime!r}{did_you_mean(self.runtime, RUNTIMES)}")
        if self.runtime == "venv" and (self.engine or self.server_engine):
            raise InputError("--engine and --server-engine need the docker runtime")
        for address in filter(None, (self.trainer_address, self.server_address)):
            if not self.server_engine:
                raise InputError("--trainer-address and --server-address go with --server-engine")
            try:
                ipaddress.IPv4Address(address)
            except ValueError:
                raise InputError(f"{address!r} is not an IPv4 address") from None


def open_runtimes(
    where: RuntimeOptions, cards: tuple[int, ...] | None, progress: Progress
) -> tuple[Runtime, Runtime]:
    """Where stacks and trainers run, and where servers do: the same, unless the pair spans two hosts."""
    engine = None
    if where.runtime != "venv":
        try:
            engine = Engine(where.engine)
        except RunnerError as error:
            if where.runtime == "docker" or where.engine or where.server_engine:
                raise
            progress.say(f"runtime: venv, because {error}")
    if engine is None:
        venv = VenvRuntime(progress)
        return venv, venv
    if where.runtime == "auto":
        progress.say(f"runtime: docker, because an engine answers at {engine.endpoint}")
    first = second = DockerRuntime(engine, progress)
    if where.server_engine:
        second = DockerRuntime(Engine(where.server_engine), progress)
        first.host_address = where.trainer_address or remote.address_of(
            engine, second.engine, "--trainer-address"
        )
        second.host_address = where.server_address or remote.address_of(
            second.engine, engine, "--server-address"
        )
        progress.say(
            f"trainers on {first.host_address} and servers on {second.host_address}, with host networking"
        )
    first.named_cards = second.named_cards = cards
    return first, second
