"""A stack's own program, such as a server, run by a rank that reads its output."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NoReturn

from inside import system
from inside.protocol import output

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "no_proxy": "*",
    "NO_PROXY": "*",
}
_LONGEST_SOCKET_FOLDER = 60  # a socket's path may have 107 bytes, and vLLM adds a UUID


class Program:
    """`python -m MODULE ARGUMENTS`. A rank runs one at a time, as `stop` ends all the rank's descendants.

    With `stand_in` it is a fork that calls that first, and shares the rank's imports. Without, it is a new
    interpreter. `hear` gets each line of its output, and a line of output.py's when a process of it ends.
    """

    def __init__(
        self,
        command: Sequence[object],
        hear: Callable[[str], None],
        stand_in: Callable[[], None] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._hear = hear
        self._stopped = threading.Event()
        self._vital: dict[int, str] = {}  # the processes that it cannot do without
        self._oom_kills = system.oom_kills()
        reading, self._output = os.pipe()
        stdin, self._input = os.pipe()
        words, variables = [*map(str, command)], {**_variables(), **(env or {})}
        if stand_in:
            wait = _fork(words, variables, stdin, self._output, stand_in)
        else:
            wait = _spawn(words, variables, stdin, self._output)
        os.close(stdin)
        threading.Thread(target=self._relay, args=(reading,), daemon=True).start()
        threading.Thread(target=lambda: self._say("exit", wait()), daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def flush(self) -> None:
        """Have "flushed" heard, after all that it has printed so far."""
        self._report_deaths()
        self._say("flushed", None)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._input, "wb", closefd=False) as stdin:
            stdin.write(data)

    def stop(self) -> None:
        """Kill it, with all that it has started. Nothing more is heard of it."""
        self._stopped.set()
        due = time.monotonic() + 10
        while (living := _descendants()) and time.monotonic() < due:
            for pid in living:
                # Once the others are gone, this one removes their shared memory and ends.
                if "resource_tracker" not in system.read(f"/proc/{pid}/cmdline"):
                    system.send_signal(pid, signal.SIGKILL)
            time.sleep(0.02)

    def _say(self, what: str, value: object) -> None:
        os.write(self._output, output.line(what, value))

    def _relay(self, reading: int) -> None:
        for line in os.fdopen(reading, errors="replace"):
            if self._stopped.is_set() or not line.strip():
                continue
            told = output.told(line)
            if told and told[0] == "vital":
                self._vital[told[1]["pid"]] = told[1]["name"]
                continue
            if not told:
                print(line, end="")
            self._hear(line)

    def _watch(self) -> None:
        while not self._stopped.wait(0.5):
            self._report_deaths()

    def _report_deaths(self) -> None:
        """A server may go on answering 200 after its engine has died without a word."""
        for pid in list(self._vital):
            if sys.platform == "linux" and not _is_alive(pid) and (name := self._vital.pop(pid, None)):
                self._say("died", {"name": name, "oom": system.oom_kills() > self._oom_kills})


def scratch_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ.get("STACKSHAKE_SCRATCH")))


def free_port() -> int:
    """A port that is not held, since ms-swift moves on from one that is."""
    with system.reserve_port() as holder:
        port: int = holder.getsockname()[1]
        return port


def wait_for_listener(host: str, port: int) -> None:
    while True:
        try:
            return socket.create_connection((host, port)).close()
        except ConnectionRefusedError:
            time.sleep(0.1)


def fork_all_workers() -> None:
    """Make this process's workers forks, whatever it asks for, so that they inherit its stand-ins."""
    multiprocessing.set_start_method("fork", force=True)
    forking = multiprocessing.get_context("fork")
    multiprocessing.get_context = lambda method=None: forking  # type: ignore[assignment]


def _print_errors_of_workers_at_once() -> None:
    """A worker that fails waits for its own children before it says why, and an engine never ends."""
    run = BaseProcess.run

    def run_and_print(process: BaseProcess) -> None:
        try:
            run(process)
        except Exception:
            print(f"Process {process.name}:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
            raise

    BaseProcess.run = run_and_print  # type: ignore[method-assign, assignment]


def _is_alive(pid: int) -> bool:
    return system.state(pid) not in ("", "Z", "X")


def _descendants() -> list[int]:
    """This process's living descendants. As a rank adopts orphans, none gets away."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := system.read(folder / "stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(folder.name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return list(filter(_is_alive, found))


def _variables() -> dict[str, str]:
    """The variables that keep a program offline, and its files out of the user's folders."""
    folder = scratch_folder()
    variables = {**OFFLINE, "PYTHONUNBUFFERED": "1"}
    for name in ("VLLM_CACHE_ROOT", "HF_DATASETS_CACHE", "MODELSCOPE_CACHE"):
        variables[name] = str(folder / name.lower())
    if len(str(folder)) <= _LONGEST_SOCKET_FOLDER:
        variables["VLLM_RPC_BASE_PATH"] = str(folder)
    if not shutil.which("uv"):  # without which vLLM's /server_info fails in a venv of uv's
        (folder / "uv").write_text("#!/bin/sh\n")
        (folder / "uv").chmod(0o755)
        variables["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{folder}"
    return variables


def _spawn(command: list[str], env: Mapping[str, str], stdin: int, log: int) -> Callable[[], int]:
    variables = {**os.environ, **env, "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    return subprocess.Popen(
        [sys.executable, "-m", *command], stdin=stdin, stdout=log, stderr=log, env=variables
    ).wait


def _fork(
    command: list[str], env: Mapping[str, str], stdin: int, log: int, stand_in: Callable[[], None]
) -> Callable[[], int]:
    pid = os.fork()
    if pid:
        return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with _as_process():
        for descriptor, number in ((stdin, 0), (log, 1), (log, 2)):
            os.dup2(descriptor, number)
        os.environ.update(env)
        fork_all_workers()
        _print_errors_of_workers_at_once()
        os.execve = _execve  # type: ignore[assignment]
        stand_in()
        _run_module(command)
    raise AssertionError("a fork does not return")


@contextlib.contextmanager
def _as_process() -> Any:
    """End this fork as an interpreter ends, and never return to the rank's code."""
    status = 1
    try:
        yield
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    except BaseException:
        print(f"Process main:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _execve(_: Any, command: list[str], env: Mapping[str, str]) -> NoReturn:
    """`trl vllm-serve` becomes `vllm serve` in this way, and a new interpreter would have no stand-ins."""
    os.environ.update(env)
    _run_module(command[command.index("-m") + 1 :])
    raise SystemExit(0)


def _run_module(command: list[str]) -> None:
    sys.argv = list(command)
    runpy.run_module(command[0], run_name="__main__")
