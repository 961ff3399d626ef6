"""The server's rank: it runs the server's own command, and passes its output to the trainer, who judges."""

from __future__ import annotations

import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from inside import system
from inside.protocol import layouts, model, output
from inside.protocol.sides import Side
from inside.rank import Rank
from inside.stand_ins import engine as vllm_engine
from inside.wire import Message

# As small an engine as the `engine` probe's.
MAX_MODEL_LEN = 256
GPU_MEMORY_UTILIZATION = 0.3


class Server(Side):
    """Rank 0. `engine` is the module that stands in for the cards, with `choose_platform` and `install`."""

    def __init__(self, rank: Rank, packages: tuple[str, ...], engine: Any = vllm_engine) -> None:
        super().__init__(rank, packages)
        self._engine = engine
        with rank.phase("write the model", patience=10), self.judging(starting=True):
            if self.on_cpu:
                engine.choose_platform()
            self.model = model.write()
        self._group_port = rank.keep(system.reserve_port()).getsockname()[1]
        with system.reserve_port() as holder:  # ms-swift moves on from a port that is held
            self.port: int = holder.getsockname()[1]
        # By vLLM's names, which the frameworks' servers have taken over.
        self.settings = {
            "host": self.address,
            "port": self.port,
            "max_model_len": MAX_MODEL_LEN,
            "gpu_memory_utilization": GPU_MEMORY_UTILIZATION,
            "enforce_eager": True,
        }
        self._sending = threading.Lock()

    def run(self, module: str, arguments: Sequence[object], env: Mapping[str, str] | None = None) -> Message:
        """Serve as `python -m module arguments` does, until the trainer is done."""
        command = [module, *map(str, arguments)]
        os.environ.update(env or {})
        _offer_uv()
        reading, writing = os.pipe()
        wait = _fork(command, writing, self._engine.install) if self.on_cpu else _spawn(command, writing)
        self._send("started", port=self.port, group_port=self._group_port)  # before any of its output
        threading.Thread(target=self._relay, args=(reading,), daemon=True).start()
        threading.Thread(target=lambda: os.write(writing, output.line("exit", wait())), daemon=True).start()
        while True:
            order = self.peer.receive()
            if order["event"] == "enter":
                self.enter(order["name"], order["hang"], order["patience"])
            elif order["event"] == "unpack":
                with self.judging():
                    layouts.unpack(order["packed"])
            elif order["event"] == "flush":  # the answer follows all that the server has printed so far
                os.write(writing, output.line("flushed", None))
            else:
                data: Message = order["data"]
                return data

    def _relay(self, reading: int) -> None:
        for line in os.fdopen(reading, errors="replace"):
            if line.strip():
                if not line.startswith(output.MARK):
                    print(line, end="")
                self._send("output", line=line)

    def _send(self, event: str, **fields: object) -> None:
        with self._sending:
            self.peer.send(event, **fields)


def _offer_uv() -> None:
    """vLLM's /server_info fails in a venv of uv's unless the user's shell has uv on its PATH."""
    if not shutil.which("uv"):
        script = Path(tempfile.mkdtemp(dir=os.environ.get("STACKSHAKE_SCRATCH")), "uv")
        script.write_text("#!/bin/sh\n")
        script.chmod(0o755)
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{script.parent}"


def _print_what_routes_raise() -> None:
    """`vllm serve` answers with an exception's text alone, and only its frames tell whose fault it is."""
    from fastapi import routing

    run = routing.run_endpoint_function

    async def run_and_print(**keywords: Any) -> Any:
        try:
            return await run(**keywords)
        except Exception as error:
            if not hasattr(error, "status_code"):
                traceback.print_exc()
            raise

    routing.run_endpoint_function = run_and_print


def _spawn(command: list[str], log: int) -> Callable[[], int]:
    """The rank has opened its card, and so must not fork."""
    env = {**os.environ, "PYTHONUNBUFFERED": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    return subprocess.Popen([sys.executable, "-m", *command], stdout=log, stderr=log, env=env).wait


def _fork(command: list[str], log: int, stand_in: Callable[[], None]) -> Callable[[], int]:
    pid = os.fork()
    if pid:
        return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        multiprocessing.set_start_method("fork", force=True)  # so that workers inherit the stand-ins
        os.execve = _execve  # type: ignore[assignment]
        stand_in()
        _print_what_routes_raise()
        _run_module(command)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _execve(_: Any, command: list[str], env: Mapping[str, str]) -> NoReturn:
    """`trl vllm-serve` becomes `vllm serve` in this way, and a new interpreter would have no stand-ins."""
    os.environ.update(env)
    _run_module(command[command.index("-m") + 1 :])


def _run_module(command: list[str]) -> NoReturn:
    try:
        sys.argv = list(command)
        runpy.run_module(command[0], run_name="__main__")
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(1)
