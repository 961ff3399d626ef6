"""Podman as an engine, and finding the engine that a command is to use."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError

from stackshake.dockerfiles.names import LABEL
from stackshake.errors import RunnerError
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.podman.api import PodmanApi
from stackshake.runtimes.podman.service import BUILDING, Service, end_service, find_podman, url_in
from stackshake.settings import cache_folder

NAME = "podman"  # of the runtime; and as --engine, this machine's Podman
_OLDEST = (4, 3)


class PodmanEngine(Engine):
    """A connection to Podman's API: at `where`, or else that of a service which is started for it."""

    title = "Podman"
    api: Any  # a PodmanApi, once it is known to be Podman

    def __init__(self, where: str | None = None) -> None:
        self._service = None
        if where is None:
            if not (program := find_podman()):
                raise RunnerError("Podman is not installed: there is no `podman` on the PATH")
            self._service = Service(program)
        try:
            self._connect_to(where or (self._service.url if self._service else ""))
        except BaseException:
            self._stop_service()
            raise

    def _connect_to(self, where: str) -> None:
        super().__init__(where)
        if not is_podman(self):
            raise RunnerError(f"the engine at {self.endpoint} is not Podman; use --runtime docker")
        self.version = str(self.info["ServerVersion"])
        if tuple(map(int, self.version.split(".")[:2])) < _OLDEST:
            raise RunnerError(f"Podman {self.version} is too old; 4.3 or later is needed")
        self.how_found = f"Podman {self.version} answers at {self.endpoint}"
        self.info["ID"] = f"{NAME} {self.info['Name']}"  # it makes up a new one for each call
        self.rootless = bool(self.info.get("Rootless"))
        building = self._service.folder / BUILDING if self._service else None
        self.api = PodmanApi(self.api, self.rootless, building)

    def has_cdi(self, cards: Sequence[str]) -> bool:
        """Always true: Podman lists no names, has no other way to give cards, and refuses an unknown name."""
        return True

    def prune(self) -> None:
        """Remove unused steps by Podman's own pruning, which spares those of every named image."""
        with self.errors("remove unused layers"), suppress(APIError):
            self.api.prune_images({"label": LABEL, "dangling": True})

    def close(self) -> None:
        super().close()
        self._stop_service()

    def _stop_service(self) -> None:
        if self._service:
            self._service.stop()


def is_podman(engine: Engine) -> bool:
    return "BuildahVersion" in engine.info


def own_podman() -> PodmanEngine:
    """This machine's Podman. The cache notes that it was used, so that `clean` looks there too."""
    engine = PodmanEngine()
    _mark_of_use().touch()
    return engine


def was_used() -> bool:
    return _mark_of_use().exists()


def _mark_of_use() -> Path:
    return cache_folder("held") / NAME


def open_engine(where: str | None = None, *, or_podman: bool = True) -> Engine:
    """The engine at `where`, or Docker's usual one. Where none is named and none answers, Podman."""
    if where == NAME:
        return own_podman()
    try:
        engine = Engine(where)
    except RunnerError as error:
        named = where or os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT")
        if named or not (or_podman and find_podman()):
            raise
        try:
            return _usable_podman()
        except RunnerError as other:
            raise RunnerError(f"{error}; and {other}") from None
    if not is_podman(engine):
        return engine
    engine.api.close()
    return PodmanEngine(where or engine.endpoint)


def _usable_podman() -> PodmanEngine:
    """This machine's Podman, unless it lacks the user ids to unpack an image, as on many shared machines."""
    engine = PodmanEngine()
    with engine.errors("describe itself"):
        users = engine.api.libpod("GET", "info").json()["host"]["idMappings"]["uidmap"]
    if engine.rootless and sum(span["size"] for span in users or ()) <= 1:
        engine.close()
        raise RunnerError("Podman has no range of user ids for this user in /etc/subuid")
    _mark_of_use().touch()
    engine.how_found = f"no Docker engine answers, and Podman {engine.version} is installed"
    return engine


def open_podman(where: str | None) -> Engine:
    """The Podman at `where`, else the one that DOCKER_HOST names, else this machine's."""
    if where and where != NAME:
        return PodmanEngine(where)
    if not where and (named := os.environ.get("DOCKER_HOST")):
        with suppress(RunnerError):
            return PodmanEngine(named)
    return own_podman()


def sweep_after_kill(folder: str, service: str) -> None:
    """Remove the containers, the networks and the service of a run that was killed."""
    with suppress(RunnerError):
        PodmanEngine(url_in(Path(folder))).sweep()
    end_service(Path(folder), int(service))
