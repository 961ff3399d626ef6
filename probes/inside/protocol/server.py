"""The server's rank: it runs the server's own command, and passes its output to the trainer, who judges."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inside import programs, system, tiny_model
from inside.protocol import layouts, model, output
from inside.protocol.sides import Endpoint
from inside.rank import Rank
from inside.rollout import observer, supervisor
from inside.stand_ins import engine as vllm_engine
from inside.stand_ins import platform
from inside.wire import Message


def small_engine(host: str, port: int) -> Message:
    """The settings of a small server, by vLLM's names, which the frameworks' servers have taken over."""
    return {
        "host": host,
        "port": port,
        "dtype": "float16",  # which every card has; the platform on CPU makes it float32
        "max_model_len": tiny_model.MAX_LENGTH,
        "gpu_memory_utilization": 0.3,
        "enforce_eager": True,
    }


class Server(Endpoint):
    """Rank 0. Against a real trainer it runs the real engine.

    Against a client alone, `engine` stands in for it: a module with `choose_platform` and `install`.
    """

    def __init__(self, rank: Rank, packages: tuple[str, ...], engine: Any = vllm_engine) -> None:
        super().__init__(rank, packages)
        self._stand_in = supervisor.install_in_engine if self.training else engine.install
        with rank.phase("write the model", patience=10), self.judging(starting=True):
            if self.on_cpu:
                (platform.preload if self.training else engine.choose_platform)()
            weights = tiny_model.random_weights() if self.training else model.weights(model.FIRST_TOKEN)
            self.model = tiny_model.write(weights=weights)
        self._sending = threading.RLock()
        self._program: programs.Program | None = None

    def run(
        self, command: Callable[[Message], Sequence[object]], env: Mapping[str, str] | None = None
    ) -> Message:
        """Obey the trainer until it is done. `command` gives a module and its arguments for the settings."""
        while True:
            order = self.peer.receive()
            if order["event"] == "start":
                self._start(command, order.get("settings", {}), dict(env or {}))
            elif order["event"] == "enter":
                self.enter(order["name"], order["hang"], order["patience"])
            elif order["event"] == "unpack":
                with self.judging():
                    layouts.unpack(order["packed"])
            elif order["event"] == "flush":
                self._flush()
            elif order["event"] == "stop":
                self._stop()
            else:
                data: Message = order["data"]
                return data

    def _start(
        self, command: Callable[[Message], Sequence[object]], settings: Message, env: dict[str, str]
    ) -> None:
        group_port = self.rank.keep(system.reserve_port()).getsockname()[1]
        port = programs.free_port()
        if self.training and not self.on_cpu:
            env |= observer.plugin_variables()
        self._send("started", port=port, group_port=group_port)
        self._program = programs.Program(
            command(small_engine(self.address, port) | settings),
            lambda line: self._send("output", line=line),
            self._prepare_fork if self.on_cpu else None,
            env,
        )

    def _prepare_fork(self) -> None:
        self._stand_in()
        print_what_routes_raise()

    def _flush(self) -> None:
        if self._program:
            self._program.flush()
        else:
            self._send("output", line=output.line("flushed", None).decode().strip())

    def _stop(self) -> None:
        if self._program:
            self._program.stop()
        self._program = None

    def _send(self, event: str, **fields: object) -> None:
        with self._sending:
            self.peer.send(event, **fields)


def print_what_routes_raise() -> None:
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
