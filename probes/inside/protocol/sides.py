"""What both ranks share: their own connection, their versions, their phases and how they give a verdict."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import socket
import traceback
from collections.abc import Iterator
from typing import Any

from inside import inventory, programs
from inside.errors import ProbeFailure, Skipped
from inside.protocol import blame, output
from inside.rank import Rank
from inside.stand_ins import cuda
from inside.watch import Watch
from inside.wire import Channel

STARTING = "start the server"


class Endpoint:
    """One of the two ranks, with its connection to the other."""

    def __init__(self, rank: Rank, packages: tuple[str, ...], trains: bool = False) -> None:
        """`packages` are those whose versions decide how this side talks. `trains`: it is a real trainer."""
        self.rank = rank
        self.on_cpu = not rank.on_cards
        self._phase = contextlib.ExitStack()
        os.environ.update(programs.OFFLINE)
        with rank.phase("rendezvous", "rendezvous-timeout"):
            connection = _connect(rank)
            self.address: str = connection.getsockname()[0]
            # Kept, or one rank's verdict would close it, and the other would report that as an error.
            self.peer: Channel = rank.keep(Channel(connection.detach()))
            mine = ", ".join(filter(None, map(_version, packages)))
            self.peer.send("hello", versions=mine, trains=trains)
            theirs = self.peer.receive()
        self.training: bool = trains or theirs["trains"]
        self.role = "trainer" if rank.rank else "server"
        self.versions = {"trainer": theirs["versions"], "server": theirs["versions"], self.role: mine}
        # Left to itself, vLLM takes the address of the default route, which a private network lacks.
        os.environ.setdefault("VLLM_HOST_IP", self.address)
        if self.on_cpu:
            self._import_torch_plugin()
            cuda.hide_libraries_that_need_the_driver()

    def _import_torch_plugin(self) -> None:
        """transformers imports it wherever it is installed, and it loads only beside its toolkit."""
        for plugin in filter(inventory.folder_of, self.rank.accelerator.plugins[:1]):
            try:
                self.rank.load(plugin)
            except (Exception, SystemExit) as error:
                reason = output.of_exception(error).text[:120]
                raise Skipped(f"the frameworks import {plugin}, which does not load here: {reason}") from None

    def enter(self, name: str, hang: str | None, patience: float) -> None:
        """Leave the phase that this side is in, for the next."""
        self._phase.close()
        self._phase.enter_context(self.rank.phase(name, hang, patience))

    def load(self, *places: str) -> Any:
        """The first of these modules that this release has."""
        for place in places:
            if inventory.has_module(place):
                with self.judging(starting=True):
                    return self.rank.load(place)
        raise Skipped(f"this release has no {' or '.join(places)} ({self.versions[self.role]})")

    @contextlib.contextmanager
    def judging(self, starting: bool = False) -> Iterator[None]:
        try:
            yield
        except (Skipped, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            raise self.verdict(output.of_exception(error), starting=starting) from None

    def verdict(self, error: output.Error, context: str = "", starting: bool = False) -> Exception:
        said = f"{context}{blame.describe(error)}"
        if self.training:
            return Watch(self.on_cpu, self.named_versions).verdict(self.role, error)
        if self.on_cpu and blame.is_stand_ins(error, starting):
            return self.untested(said)
        if not self.on_cpu and blame.needs_compiler(error):
            return Skipped(f"{blame.NEEDS_TOOLKIT}: {said}")
        failure = blame.failure(error, starting)
        if not self.on_cpu and failure == "protocol-mismatch":
            failure = None  # the messages have passed on CPU, so the catalogue is to look for the cause
        return self.failure(failure, said)

    def untested(self, said: str) -> Skipped:
        return Skipped(f"this may come only of the mocked GPU: {said} ({self.named_versions})")

    def failure(self, failure: str | None, detail: str) -> Exception:
        text = f"{detail} ({self.named_versions})"
        return ProbeFailure(failure, text) if failure else RuntimeError(text)

    @property
    def named_versions(self) -> str:
        return f"trainer: {self.versions['trainer']}; server: {self.versions['server']}"


def _connect(rank: Rank) -> socket.socket:
    address = (rank.host, rank.port())
    if rank.rank:
        return socket.create_connection(address)
    with socket.create_server(address) as listener:
        # The agent announces the port once it sees the listener, so this is the trainer.
        return listener.accept()[0]


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return ""
