"""Podman's API on a private socket, for as long as one run lives. Podman has no daemon of its own."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from docker import APIClient

from stackshake.errors import RunnerError
from stackshake.runtimes.command import Watchdog, run_briefly
from stackshake.runtimes.docker.engine import ENGINE_ERRORS
from stackshake.runtimes.podman.api import PodmanApi
from stackshake.util.text import line

BUILDING = "building"  # a file in the service's folder during a build: the containers that were there before
_START_DEADLINE = 120
_BUILD_DEADLINE = 60
_AFTER_KILL = (
    "import sys; sys.path = [path for path in sys.path if path]"
    "; from stackshake.runtimes.podman.engine import sweep_after_kill; sweep_after_kill(*sys.argv[1:])"
)
_LONGEST_FOLDER = 70  # a socket's path has at most 108 bytes


def find_podman() -> str | None:
    """The command `podman`, or a `docker` that stands for it."""
    if found := shutil.which("podman"):
        return found
    with suppress(RunnerError):
        if (shim := shutil.which("docker")) and "podman" in run_briefly([shim, "-v"], os.environ, 20).stdout:
            return shim
    return None


class Service:
    """A running `podman system service`. Only its user can reach the socket."""

    def __init__(self, program: str) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
        self.folder = Path(tempfile.mkdtemp(prefix="stackshake-", dir=None if short else "/tmp"))
        self.url = url_in(self.folder)
        try:
            with (self.folder / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    [program, "system", "service", "--time=0", self.url],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    start_new_session=True,  # Ctrl-C must not end it before the containers are removed
                )
        except OSError as error:
            shutil.rmtree(self.folder)
            raise RunnerError(f"cannot start {program}: {error.strerror}") from None
        after_kill = [sys.executable, "-c", _AFTER_KILL, str(self.folder), str(self._process.pid)]
        self._watchdog = Watchdog(after_kill)
        atexit.register(self.stop)
        try:
            self._wait(program)
        except BaseException:
            self.stop()
            raise

    def _wait(self, program: str) -> None:
        due = time.monotonic() + _START_DEADLINE
        while self._process.poll() is None:
            with socket.socket(socket.AF_UNIX) as client:
                if client.connect_ex(self.url.removeprefix("unix://")) == 0:
                    return
            if time.monotonic() > due:
                raise RunnerError(f"{program} did not start its service within {_START_DEADLINE} s")
            time.sleep(0.02)
        said = (self.folder / "log").read_text(errors="replace")
        raise RunnerError(f"{program} cannot start its service: {line(said[-400:], 400)}")

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self.folder.exists():
            end_service(self.folder, self._process.pid)
            self._process.wait()
            self._watchdog.dismiss()


def url_in(folder: Path) -> str:
    return f"unix://{folder}/api"


def end_service(folder: Path, service: int) -> None:
    """End a service with its build, if it has one. `service` is the id of its process and of its session."""
    with suppress(*ENGINE_ERRORS, OSError):
        _end_build(folder, service)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for pid, command in _processes(service):
            if b"\0service\0" in command:  # without root, the session also has helpers that others share
                with suppress(ProcessLookupError):
                    os.kill(pid, ending)
        due = time.monotonic() + 5
        while time.monotonic() < due and any(b"\0service\0" in command for _, command in _processes(service)):
            time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


def _end_build(folder: Path, service: int) -> None:
    """End a build's step, which Podman would let run on after its client has gone."""
    before, due = set((folder / BUILDING).read_text().split()), time.monotonic() + _BUILD_DEADLINE
    with APIClient(url_in(folder), version="1.40") as client:
        while PodmanApi(client, rootless=False).build_containers() - before and time.monotonic() < due:
            for pid, command in _processes(service):
                if command.startswith(b"buildah-oci-runtime"):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGTERM)
            time.sleep(0.2)


def _processes(session: int) -> Iterator[tuple[int, bytes]]:
    """The live processes of a session, with their commands."""
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(path.name)) == session and (command := (path / "cmdline").read_bytes()):
                yield int(path.name), command
