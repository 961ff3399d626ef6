"""The `host` runtime: a Python that is already there."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from stackshake.accelerators.base import Device
from stackshake.errors import RunnerError
from stackshake.runtimes.launcher import Placement
from stackshake.util.resources import PROBES


class HostEnvironment:
    def __init__(self, python: str | Path, env: Mapping[str, str] | None = None) -> None:
        """Without `env`, the ranks run under this process's environment."""
        self._python = str(python)
        self._env = dict(os.environ if env is None else env)

    def start(self, placement: Placement) -> "HostSandbox":
        command = [self._python, "-u", str(PROBES / "agent.py"), *map(str, placement.probe_files)]
        env = {**self._env, **placement.env, **_visibility(placement.devices)}
        env.pop("PYTHONSAFEPATH", None)  # the agent imports from its own folder
        try:
            return HostSandbox(command, env)
        except OSError as error:
            raise RunnerError(f"cannot start {self._python}: {error.strerror or error}") from None


def _visibility(devices: Sequence[Device]) -> dict[str, str]:
    if devices and devices[0].accelerator == "ascend":
        # CANN numbers the NPUs that are present from 0, whatever their device files are called.
        present = sorted(
            int(path.name.removeprefix("davinci")) for path in Path("/dev").glob("davinci[0-9]*")
        )
        logical = [present.index(card.index) if card.index in present else card.index for card in devices]
        return {"ASCEND_RT_VISIBLE_DEVICES": ",".join(map(str, logical)), "CUDA_VISIBLE_DEVICES": ""}
    # Indexes in nvidia-smi's order, not UUIDs, which older vLLM cannot read.
    visible = ",".join(str(card.index) for card in devices)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}


class HostSandbox:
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
