"""Sandboxes as processes of this machine, and the launcher that starts them."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stackshake.accelerators import ACCELERATORS, by_accelerator, detect_hardware
from stackshake.accelerators.pool import LocalCards
from stackshake.errors import RunnerError
from stackshake.runtimes.launcher import Launcher
from stackshake.runtimes.sandbox import Environment, Placement
from stackshake.util.resources import PROBES

if TYPE_CHECKING:  # `doctor` needs no plan, and none of what one imports
    from stackshake.runtimes.base import InstallPlan
# The host's own NCCL, gloo, HCCL and Python settings stay out, as they would from a container.
_INHERITED = re.compile(r"PATH|HOME|USER|LOGNAME|TMPDIR|LANG|LC_\w+|TERM")


class LocalLauncher(LocalCards, Launcher):
    """The launcher of stacks whose Python is a file of this machine."""

    def __init__(self) -> None:
        super().__init__()
        self.hardware = detect_hardware()

    def environment(self, plan: "InstallPlan", image: str | None) -> Environment:
        return HostEnvironment(plan.python, stack_variables(plan))

    def shell(self, plan: "InstallPlan", image: str | None, command: str | None) -> int:
        shell = [shutil.which("bash") or "sh"]
        if command:
            shell += ["-c", command]
        return subprocess.call(shell, env=stack_variables(plan), stdout=sys.stderr)


def basic_variables() -> dict[str, str]:
    """The host's variables that any program needs."""
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}


def stack_variables(plan: "InstallPlan") -> dict[str, str]:
    """The variables of a stack that is not in a container."""
    accelerator, env = ACCELERATORS[plan.stack.accelerator], basic_variables()
    for name, value in os.environ.items():
        if kept := accelerator.inherited(name, value):
            env[name] = os.pathsep.join(kept)
    if plan.stack.interpreter and "LD_LIBRARY_PATH" in os.environ:  # as `module load` sets it
        env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    env["PATH"] = os.pathsep.join(filter(None, (os.path.dirname(plan.python), env.get("PATH", os.defpath))))
    return env | dict(plan.stack.env)


class HostEnvironment:
    """A Python that is already on this machine."""

    def __init__(self, python: str | Path, env: Mapping[str, str] | None = None) -> None:
        """Without `env`, the ranks run under this process's environment."""
        self._python = str(python)
        self._env = dict(os.environ if env is None else env)

    def start(self, placement: Placement) -> "HostSandbox":
        command = [self._python, "-u", str(PROBES / "agent.py"), *map(str, placement.probe_files)]
        env = {**self._env, **placement.env}
        for accelerator, devices in by_accelerator(placement.devices):
            env |= accelerator.process_env(devices)
        env.pop("PYTHONSAFEPATH", None)  # the agent imports from its own folder
        try:
            return HostSandbox(command, env)
        except OSError as error:
            raise RunnerError(f"cannot start {self._python}: {error.strerror or error}") from None


class HostSandbox:
    """An agent that runs as a child of this process."""

    address = "127.0.0.1"

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        # In a session of its own, so that Ctrl-C reaches only the host, which then closes it in order.
        self._process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._errors = b""
        self._collector = threading.Thread(target=self._collect_errors, daemon=True)
        self._collector.start()

    def _collect_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(65536):
                self._errors = (self._errors + chunk)[-2000:]

    def write(self, data: bytes) -> None:
        assert self._process.stdin
        try:
            while data:
                data = data[self._process.stdin.write(data) :]
        except ValueError:
            raise BrokenPipeError("the sandbox is closed") from None

    def read(self) -> bytes:
        assert self._process.stdout
        chunk = b"" if self._process.stdout.closed else self._process.stdout.read(65536)
        if not chunk:
            self._process.stdout.close()
        return chunk

    def post_mortem(self) -> str:
        self.close()
        self._collector.join(1)
        if self._process.returncode == -signal.SIGKILL:
            raise RunnerError("the probes' agent was killed, most likely for memory")
        return f"exit status {self._process.returncode}: {self._errors.decode(errors='replace').strip()}"

    def close(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.wait(8)
        except subprocess.TimeoutExpired:
            self._process.kill()  # its ranks die with their parent
            self._process.wait()
