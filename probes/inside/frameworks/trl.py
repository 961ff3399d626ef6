"""TRL in `protocol` and `rollout`: `trl vllm-serve`, and the client that GRPO uses."""

from __future__ import annotations

import dataclasses
import inspect
from pathlib import Path
from typing import Any

from inside.protocol import model, sequence, server
from inside.protocol.calls import call_with
from inside.protocol.trainer import Trainer
from inside.rank import Rank
from inside.wire import Message

PACKAGES = ("trl", "vllm")


def serve(rank: Rank) -> Message:
    side = server.Server(rank, PACKAGES)
    script = side.load("trl.scripts.vllm_serve")
    offered = {
        "model": side.model,
        "host": side.address,
        "port": side.port,
        "max_model_len": server.MAX_MODEL_LEN,
        "gpu_memory_utilization": server.GPU_MEMORY_UTILIZATION,
        "enforce_eager": True,
    }
    taken = {field.name for field in dataclasses.fields(script.ScriptArguments)}
    return side.run(
        script.__name__, [f"--{name}={value}" for name, value in offered.items() if name in taken]
    )


def train(rank: Rank) -> Message:
    side = Trainer(rank, PACKAGES, "trl.generation.vllm_client", "trl.extras.vllm_client")
    with side.judging(starting=True):
        client = _Client(side)
    return sequence.run(side, client)


class _Client:
    def __init__(self, side: Trainer) -> None:
        self._side = side
        self._class = side.module.VLLMClient
        self.packs = hasattr(self._class, "update_named_params")
        settings = inspect.signature(self._class.generate).parameters
        self.regex_setting = next((name for name in settings if name.endswith("_regex")), None)
        self._takes_tokens = "list[int]" in str(settings["prompts"].annotation)
        # Some releases' trainers leave the chat template to the server.
        package = Path(side.module.__file__).parents[1]
        callers = (package / "trainer/grpo_trainer.py", package / "generation/vllm_generation.py")
        self._chats = any(b"vllm_client.chat(" in path.read_bytes() for path in callers if path.exists())

    def connect(self) -> None:
        side = self._side
        self._client = self._class(host=side.rank.host, server_port=side.port, group_port=side.group_port)

    def open_group(self) -> None:
        if not any("init_communicator" in call.route for call in self._side.calls):  # 0.16 has, by now
            card = self._side.rank.card
            call_with(
                self._client.init_communicator, device=card if self._side.on_cpu else self._side.rank.device
            )

    def generate(self, settings: Message) -> list[list[int]]:
        answers = []
        if self._chats:
            answers.append(self._client.chat([[{"role": "user", "content": model.PROMPT}]], n=2, **settings))
        prompt = [3, 4, 5] if self._takes_tokens and not self._chats else model.PROMPT
        answers.append(self._client.generate([prompt], n=2, **settings))
        return [
            ids for each in answers for ids in (each["completion_ids"] if isinstance(each, dict) else each)
        ]

    def update(self, weights: dict[str, Any]) -> None:
        if self.packs:
            metadata = [
                (name, str(t.dtype).removeprefix("torch."), list(t.shape)) for name, t in weights.items()
            ]
            self._client.update_named_params(metadata, iter(weights.items()))
        else:
            for name, tensor in weights.items():
                self._client.update_named_param(name, tensor)
        self._client.reset_prefix_cache()

    def close(self) -> None:
        self._client.close_communicator()
