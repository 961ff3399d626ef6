"""The server's side of `protocol` and `rollout` for SGLang."""

from __future__ import annotations

import os
import secrets

from inside.frameworks.sglang import PACKAGES, messages, stand_in
from inside.protocol import server
from inside.rank import Rank
from inside.wire import Message


def serve(rank: Rank) -> Message:
    side = server.Server(rank, PACKAGES, stand_in)
    if side.on_cpu:
        for module in stand_in.MODULES:
            side.load(module)
    key = os.environ[stand_in.ADMIN_KEY] = secrets.token_hex()
    side.peer.send("requests", schema=messages.schema_of(side.load(messages.MODULE)), key=key)
    return side.run(lambda settings: _command(side, settings))


def _command(side: server.Server, settings: Message) -> list[str]:
    address = [f"--host={settings['host']}", f"--port={settings['port']}"]
    if side.on_cpu:  # the app alone: its launcher and its lifespan start and warm the engine
        return ["uvicorn", f"{stand_in.HTTP_SERVER}:app", *address, "--lifespan=off"]
    small = [
        f"--context-length={settings['max_model_len']}",
        f"--mem-fraction-static={settings['gpu_memory_utilization']}",
        "--disable-cuda-graph",
    ]
    return ["sglang.launch_server", f"--model-path={side.model}", *address, *small]
