"""A container that we talk to over its standard streams, and that ends when they close."""

import io
import tarfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stackshake.errors import RunnerError
from stackshake.runtimes.docker.engine import ENGINE_ERRORS, Engine
from stackshake.runtimes.docker.stream import STDOUT, Stream

_KEPT_ERRORS = 8192


def archive_of(files: Mapping[str, str | bytes]) -> bytes:
    """A tar that is the same for the same content, and readable by any user."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in sorted(files.items()):
            data = content.encode() if isinstance(content, str) else content
            item = tarfile.TarInfo(name)
            item.size, item.mode = len(data), 0o644
            tar.addfile(item, io.BytesIO(data))
    return buffer.getvalue()


class Attached:
    """A container whose standard input the engine closes when we hang up, even by being killed."""

    def __init__(
        self, engine: Engine, image: str, role: str, command: list[str], host: dict[str, Any], **options: Any
    ) -> None:
        self.engine = engine
        self._errors = b""
        self._writing = threading.Lock()
        self.socket: Any = None
        host = {"log_config": {"type": "none"}, **host}
        self.id = engine.create(image, role, host, entrypoint=command, command=[], stdin_open=True, **options)

    def start(self, files: Mapping[str, str | bytes] | None = None) -> None:
        """Put `files` into the container and start it. One that cannot start is removed."""
        api = self.engine.api
        try:
            with self.engine.errors("start a container"):
                if files:
                    api.put_archive(self.id, "/", archive_of(files))
                self.socket = api.attach_socket(self.id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
                self.stream = Stream(self.socket)
                self._frames = self.stream.frames()
                api.start(self.id)
        except BaseException:
            self.close()
            raise

    def inspect(self) -> dict[str, Any]:
        with self.engine.errors("inspect a container"):
            return dict(self.engine.api.inspect_container(self.id))

    def write(self, data: bytes) -> None:
        with self._writing:
            try:
                self.stream.write(data)
            except (ValueError, AttributeError) as error:
                raise BrokenPipeError from error

    def read(self) -> bytes:
        with suppress(OSError, ValueError, AttributeError):
            for stream, data in self._frames:
                if stream == STDOUT:
                    return bytes(data)
                self._errors = (self._errors + data)[-_KEPT_ERRORS:]
        return b""

    def post_mortem(self) -> str:
        for _ in range(50):
            if not (state := self.inspect()["State"])["Running"]:
                break
            time.sleep(0.1)
        else:
            raise RunnerError("the connection to a running container broke")
        if state["OOMKilled"]:
            raise RunnerError("a container was killed for lack of memory")
        if state["ExitCode"] in (137, 143):
            raise RunnerError("a container was stopped from outside")
        return f"exit status {state['ExitCode']}: {self._errors.decode(errors='replace').strip()}"

    def close(self) -> None:
        self.engine.remove(self.id)
        with suppress(AttributeError):
            self.stream.shutdown()
        with suppress(*ENGINE_ERRORS, OSError, AttributeError):
            self.socket._response.close()
            self.socket.close()


def output_of(
    engine: Engine, image: str, command: list[str], host: dict[str, Any] | None = None, **options: Any
) -> str:
    """What a short command prints in a container with no network."""
    container = Attached(
        engine, image, "inspect", command, {"network_mode": "none", **(host or {})}, **options
    )
    deadline = threading.Timer(300, container.close)
    container.start()
    deadline.start()
    try:
        return b"".join(iter(container.read, b"")).decode(errors="replace")
    finally:
        deadline.cancel()
        container.close()
