"""The two runtimes as one class each."""

from stackshake.runtimes import base
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.launcher import DockerLauncher
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.venv import VenvStore
from stackshake.util.progress import Progress


class Runtime(base.Runtime):
    """A base for a runtime that defines every member itself."""

    def __init__(self) -> None:
        pass


class VenvRuntime(base.Runtime):
    """What `venv_runtime` gives."""

    name = "venv"

    def __init__(self, progress: Progress) -> None:
        launcher = LocalLauncher()
        super().__init__(self.name, VenvStore(launcher.hardware.arch, progress), launcher)


class DockerRuntime(base.Runtime):
    """What `docker_runtime` gives, with an address and cards that may be set afterwards."""

    name = "docker"

    def __init__(self, engine: Engine, progress: Progress) -> None:
        self.engine = engine
        self.bases = Bases(engine, progress)
        self._containers = DockerLauncher(engine, self.bases)
        super().__init__(self.name, DockerStore(engine, self.bases, progress), self._containers)

    @property
    def host_address(self) -> str | None:
        return self._containers.host_address

    @host_address.setter
    def host_address(self, address: str | None) -> None:
        self._containers.host_address = address

    @property
    def named_cards(self) -> tuple[int, ...] | None:
        return self._containers.named_cards

    @named_cards.setter
    def named_cards(self, cards: tuple[int, ...] | None) -> None:
        self._containers.named_cards = cards
