"""The files of a sandbox's packages, read through its agent, for `analysis`."""

import base64
import functools
import io
import posixpath
import queue
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

from stackshake.analysis.files import DistributionFiles, Metadata, Unreadable
from stackshake.errors import RunnerError
from stackshake.probing.connection import AgentConnection, Inbox
from stackshake.probing.messages import RankSpec


class FileServer:
    """A worker that runs probes/inside/checks/files.py."""

    def __init__(self, link: AgentConnection, modules: Collection[str], seconds: float) -> None:
        self._link, self._seconds = link, seconds
        self._inbox: Inbox = queue.SimpleQueue()
        spec: RankSpec = {
            "probe": "checks.files:serve",
            "accelerator": None,
            "frameworks": {},
            "modules": {},
            "rank": 0,
            "world": 1,
            "backend": "gloo",
            "host": link.sandbox.address,
            "arguments": {"modules": list(modules)},
            "role": "stack",
            "imports": (),
            "card": 0,
            "env": {},
            "defaults": {},
            "fault": None,
        }
        self.worker = link.start(self._inbox, spec, None, seconds)

    def ask(self, **request: str) -> Any:
        self._link.send("tell", id=self.worker, message=request, seconds=self._seconds)
        while True:
            try:
                message = self._inbox.get(timeout=self._seconds)
            except queue.Empty:
                raise RunnerError("the sandbox did not hand over its packages' source in time") from None
            if message["event"] == "lost":
                raise self._link.loss()
            if message["event"] in ("error", "ended"):
                raise RunnerError(
                    f"the sandbox cannot hand over its packages' source: {message.get('text', '')}"
                )
            if message["event"] == "done":
                return message["data"]


class SandboxPackage(DistributionFiles):
    """One top-level package in a sandbox."""

    def __init__(self, server: FileServer, name: str, version: str, module: str, folder: str) -> None:
        self.name, self.version = name, version
        self._server, self._module, self._folder = server, module, folder
        self._entries = functools.cache(self._list)

    @property
    def metadata(self) -> Metadata:
        return Metadata()

    def _answer(self, request: str, path: str) -> Any:
        answer = self._server.ask(**{request: self._folder + path.removeprefix(self._module)})
        if "error" in answer:
            raise Unreadable(answer["error"])
        return answer

    def _list(self, folder: str) -> Mapping[str, list[int]]:
        if not folder:
            return {f"{self._module}/": [0, 0]}
        parent, name = posixpath.split(folder)
        entries: Mapping[str, list[int]] = {}
        if f"{name}/" in self._entries(parent):
            entries = self._answer("list", folder)["entries"]
        return entries

    def names_in(self, folder: str) -> Collection[str]:
        return self._entries(folder)

    @property
    def paths(self) -> Collection[str]:
        paths, waiting = [], [self._module]
        while waiting:
            folder = waiting.pop()
            for name in self.names_in(folder):
                if not name.endswith("/"):
                    paths.append(f"{folder}/{name}")
                elif folder.count("/") < 20:  # a link may lead in a circle
                    waiting.append(f"{folder}/{name[:-1]}")
        return paths

    def read(self, path: str) -> bytes:
        return base64.b64decode(self._answer("read", path)["content"])

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.read(path))

    def size(self, path: str) -> int:
        folder, name = posixpath.split(path)
        return self._entries(folder)[name][0]

    def file_key(self, path: str) -> str:
        folder, name = posixpath.split(path)
        return f"{self} {self._folder} {path} {self._entries(folder)[name]}"


@contextmanager
def sandbox_packages(
    link: AgentConnection, modules: Mapping[str, str], seconds: float
) -> Iterator[tuple[dict[str, DistributionFiles], dict[str, str]]]:
    """By module, those of these packages that the sandbox has; and the version of each distribution there.

    `modules` gives the name of the distribution for each top-level module.
    """
    server = FileServer(link, modules, seconds)
    try:
        first = server.ask()
        versions = first["versions"]
        packages: dict[str, DistributionFiles] = {
            module: SandboxPackage(server, modules[module], versions.get(modules[module], ""), module, folder)
            for module, folder in first["folders"].items()
        }
        yield packages, versions
    finally:
        link.send("kill", id=server.worker)
