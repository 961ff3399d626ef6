"""The launcher of the `docker` runtime: one container for each sandbox."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from stackshake.accelerators import detect_hardware, hardware_of
from stackshake.accelerators.base import Card, Device
from stackshake.accelerators.pool import DeviceLease, LeaseRequest, LocalCards, RemoteCards
from stackshake.errors import RunnerError
from stackshake.runtimes.base import InstallPlan, Launcher
from stackshake.runtimes.docker import remote
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.shell import open_shell
from stackshake.util.versions import numbers


def why_no_host_network(info: Mapping[str, Any]) -> str:
    """Why an engine's `host` network is not that of its host, which would look like a failed handshake."""
    if "Docker Desktop" in str(info.get("OperatingSystem")):
        return "Docker Desktop's host network is that of its virtual machine"
    rootless = "rootless" in str(info.get("SecurityOptions")) and "BuildahVersion" not in info  # Podman's
    if rootless and numbers(str(info.get("ServerVersion")))[:2] < (29, 5):
        return "rootless Docker has the host's real network only from 29.5"
    return ""


class DockerLauncher(Launcher):
    """The containers and the cards of one engine."""

    def __init__(
        self,
        engine: Engine,
        bases: Bases,
        host_address: str | None = None,
        named_cards: tuple[int, ...] | None = None,
    ) -> None:
        """With `host_address`, containers use the host's network. `named_cards` are for a shell."""
        if host_address and (why := why_no_host_network(engine.info)):
            raise RunnerError(f"the engine at {engine.endpoint} cannot run a pair across two hosts: {why}")
        self.host_address = host_address
        self.named_cards = named_cards
        self._engine = engine
        self._bases = bases
        self.hardware = (
            detect_hardware() if engine.is_local else hardware_of(engine.arch, self._remote_cards())
        )
        self._local, self._remote = LocalCards(), RemoteCards(self._idle_cards)

    def lease(self, request: LeaseRequest) -> AbstractContextManager[DeviceLease]:
        elsewhere = self.host_address or not self._engine.is_local
        return (self._remote if elsewhere else self._local).lease(request)

    def environment(self, plan: InstallPlan, image: str | None) -> ContainerEnvironment:
        return ContainerEnvironment(
            engine=self._engine,
            image=image or plan.name,
            python=plan.python,
            accelerator=plan.stack.accelerator,
            env=plan.stack.env,
            host_folders=plan.host_folders,
            host_address=self.host_address,
        )

    def shell(self, plan: InstallPlan, image: str | None, command: str | None) -> int:
        return open_shell(self.environment(plan, image), command, self.named_cards)

    def _remote_cards(self) -> list[Card]:
        return remote.cards(self._engine, self._bases.plain.id)

    def _idle_cards(self, named: Sequence[int] | None) -> Sequence[Device]:
        return remote.idle(self._remote_cards(), self.hardware.accelerator or "", named)
