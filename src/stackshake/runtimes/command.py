"""A sandbox behind any command that passes on standard input and output, such as `srun` or `ssh`."""

import ipaddress
import json
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from stackshake.accelerators import ACCELERATORS
from stackshake.accelerators.base import Card, Device, DeviceAccess
from stackshake.errors import RunnerError
from stackshake.runtimes.host import HostSandbox
from stackshake.util.resources import PROBES
from stackshake.util.text import line

T = TypeVar("T")

# It runs its first line of input, without the working folder on its path, and gives up if none comes.
_READ = (
    "import sys;sys.path=[p for p in sys.path if p];import signal;signal.alarm(120);"
    "exec(open(0,'rb',0,closefd=False).readline())"
)
# `ssh` hands its arguments to a shell, and `srun` does not. A shell leaves the first copy of this, and takes
# the rest for a comment. Python takes the first copy for a string, and runs the second.
LOADER = f'"""{_READ}" #""";{_READ}'
_MARK = b"stackshake-loader "


def loader_command(python: str) -> list[str]:
    """What has to run on the other side. It writes nothing until it is fed."""
    return [python, "-c", LOADER]


def run_briefly(
    command: Sequence[str], env: Mapping[str, str], seconds: float, given: str = "", holds: Sequence[int] = ()
) -> "subprocess.CompletedProcess[str]":
    """Run a command to its end, which comes within `seconds`. It reads `given`, and inherits `holds`."""
    try:
        return subprocess.run(
            command,
            env=env,
            input=given,
            pass_fds=holds,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise RunnerError(f"{command[0]} did not finish within {seconds:g} s") from None
    except OSError as error:
        raise RunnerError(f"cannot start {command[0]}: {error.strerror or error}") from None


@dataclass(frozen=True, kw_only=True)
class Machine:
    """What the loader says of the place where it runs."""

    hostname: str
    arch: str
    interfaces: Mapping[str, str]  # each address's interface
    named_address: str | None  # the one that its host name has
    default_interface: str | None
    variables: Mapping[str, str]

    def address(self, variables: Mapping[str, str]) -> str:
        """Its address on gloo's interface, else that of its host name, else that of its default route."""
        asked = {**self.variables, **variables}.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
        return min(
            self.interfaces,
            key=lambda address: (
                self.interfaces[address] != asked,
                ipaddress.ip_address(address).is_loopback,
                address != self.named_address,
                self.interfaces[address] != self.default_interface,
            ),
            default="127.0.0.1",
        )


class Watchdog:
    """A command that runs if this process ends, even by SIGKILL, before `dismiss` is called."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r dismissed || exec "$@"', "sh", *command],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def descriptor(self) -> int:
        """A file descriptor by inheriting which a child makes the command wait for its end too."""
        assert self._process.stdin
        return self._process.stdin.fileno()

    def dismiss(self) -> None:
        self._process.communicate(b"\n")

    def fire(self, seconds: float) -> None:
        """Run the command now. After `seconds` it is left to finish by itself."""
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)


class CommandSandbox(HostSandbox):
    """A command that ends in `loader_command`. A scheduler's subclass overrides the first five methods."""

    node = ""
    devices: tuple[Device, ...] = ()  # the cards that it got
    spare: tuple[Device, ...] = ()  # and those that it holds for the sandbox beside it
    complaint = ""  # of the vendor's tool, where it listed no card
    missing_tools: Sequence[str] = ()  # the vendors' tools that it was found not to have

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """`env` is for the command itself, on this machine."""
        try:
            super().__init__(command, env)
        except OSError as error:
            raise RunnerError(f"cannot start {command[0]}: {error.strerror or error}") from None
        self._program = Path(command[0]).name
        self._unread = b""
        self._answered = False
        self._variables: Mapping[str, str] = {}

    def node_name(self, machine: Machine) -> str:
        """What the scheduler calls the node."""
        return machine.hostname

    def why_waiting(self) -> str:
        """The scheduler's reason for not having started it."""
        return self.errors()

    def why_ended(self) -> str:
        """The scheduler's reason for an end that was not asked for."""
        return self.errors()

    def why_no_cards(self) -> str:
        """What `list_cards` met, if it found none."""
        if self.missing_tools and not self.complaint:
            return f"there is no {' or '.join(self.missing_tools)} on its PATH"
        return self.complaint

    def driver_paths(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Those of a process's `variables` that must change for it to find the cards' driver."""
        return {}

    def errors(self) -> str:
        """The end of the command's standard error, in one line."""
        return line(" ".join(self._errors.decode(errors="replace").split())[-600:], 600)

    def post_mortem(self) -> str:
        super().close()
        self._collector.join(1)
        reason = self.why_ended()
        if not reason and not self._answered:
            reason = "it said nothing; does it pass on its standard input?"
        return f"exit status {self._process.returncode} of {self._program}: {reason}"

    def close(self) -> None:
        if not self._answered:
            self._process.terminate()  # one that is queued does not read its input
        super().close()

    def unpack(self, probe_files: Sequence[Path], seconds: float, stopped: threading.Event) -> Machine:
        """Wait up to `seconds` for the command to reach its place, and put the probes there."""
        files = {f"probes/{path.relative_to(PROBES)}": path for path in PROBES.rglob("*.py")}
        files |= dict(zip(_names(probe_files), probe_files, strict=True))
        texts = {name: path.read_bytes().decode("latin-1") for name, path in files.items()}
        first_line = f"exec({texts['probes/loader.py']!a})\n".encode()
        watchdog = Watchdog(["/bin/sh", "-c", f"kill {self._process.pid}"])
        try:
            answer = self._within(lambda: self._ask(first_line, op="unpack", files=texts), seconds, stopped)
        finally:
            watchdog.dismiss()
        self._answered = True
        machine = Machine(**answer)
        self.node, self._variables = self.node_name(machine), machine.variables
        return machine

    def run(
        self, command: list[str], variables: Mapping[str, str], stopped: threading.Event
    ) -> dict[str, Any]:
        """The exit `code` and the `output` of a command there. The code is None for an unknown program."""
        return self._within(
            lambda: self._ask(op="run", command=command, variables=dict(variables)), 90, stopped
        )

    def list_cards(self, stopped: threading.Event) -> list[Card]:
        """The cards that the vendor's tool lists there, whichever variables may hide some."""
        answers: dict[tuple[str, ...], Mapping[str, Any]] = {}
        paths = self.driver_paths(self._variables)

        def run(command: list[str], access: DeviceAccess) -> str:
            if tuple(command) not in answers:
                answers[tuple(command)] = self.run(command, paths | dict(access.env), stopped)
            if (answer := answers[tuple(command)])["code"] != 0:
                raise RunnerError(answer["output"])
            return str(answer["output"])

        for accelerator in ACCELERATORS.values():
            if cards := accelerator.discover_remote(run):
                return list(dict.fromkeys(cards))
        if self._process.poll() is not None:
            raise RunnerError(f"the sandbox ended, with {self.post_mortem()}")
        self.complaint = "; ".join(
            f"{command[0]} fails: {line(answer['output'], 200)}"
            for command, answer in answers.items()
            if answer["code"]
        )
        self.missing_tools = [
            program for (program, *options), answer in answers.items() if options and answer["code"] is None
        ]
        return []

    def start_agent(
        self, probe_files: Sequence[Path], variables: Mapping[str, str], arguments: Sequence[str] = ()
    ) -> None:
        """Send the probes to the loader, and start the agent.

        `variables` are set on top of those that the loader has. `arguments` are for Python.
        """
        self._send(
            op="agent", probe_files=_names(probe_files), variables=dict(variables), arguments=arguments
        )

    def _send(self, before: bytes = b"", **order: object) -> None:
        data = json.dumps(order).encode()
        with suppress(OSError):  # the next read meets the same end
            self.write(b"%s%d\n%s" % (before, len(data), data))

    def _ask(self, before: bytes = b"", **order: object) -> dict[str, Any]:
        self._send(before, **order)
        while chunk := self.read():
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for text in lines:  # a login script or an entrypoint may have had something to say
                if text.startswith(_MARK):
                    return dict(json.loads(text.removeprefix(_MARK)))
        raise RunnerError(f"the sandbox did not start, with {self.post_mortem()}")

    def _within(self, work: Callable[[], T], seconds: float, stopped: threading.Event) -> T:
        """The result of `work`, which may block until the sandbox is closed."""
        result: Future[T] = Future()

        def attempt() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=attempt, daemon=True).start()
        due = time.monotonic() + seconds
        while not wait([result], 0.1).done:
            if stopped.is_set():
                raise RunnerError("probing was stopped")
            if time.monotonic() > due:
                reason = self.why_waiting() or "it gave no reason"
                raise RunnerError(f"{self._program} did not start a sandbox within {seconds:g} s: {reason}")
        return result.result()


def _names(probe_files: Sequence[Path]) -> list[str]:
    return [f"own/{number}/{path.name}" for number, path in enumerate(probe_files)]
