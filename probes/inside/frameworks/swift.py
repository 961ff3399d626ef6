"""ms-swift in `protocol` and `rollout`: `swift rollout`, and the client that GRPO uses."""

from __future__ import annotations

import dataclasses
import importlib
from typing import Any

from inside.protocol import model, sequence, server
from inside.protocol.calls import call_with
from inside.protocol.trainer import Trainer
from inside.rank import Rank
from inside.stand_ins import cuda
from inside.wire import Message

PACKAGES = ("ms-swift", "trl", "vllm")  # version 3 takes its worker extension from TRL


def serve(rank: Rank) -> Message:
    side = server.Server(rank, PACKAGES)
    rollout = side.load("swift.pipelines.infer.rollout", "swift.llm.infer.rollout")
    with side.judging(starting=True):
        arguments = rollout.SwiftRolloutDeploy.args_class
    if side.on_cpu:
        arguments._check_device_count = cuda.always(None)
    offered = {
        "model": side.model,
        "model_type": "llama",
        "template": "default",
        "torch_dtype": "float16",
        **side.settings,
    }
    taken = {field.name for field in dataclasses.fields(arguments)}
    flags = [f"--{'vllm_' * (f'vllm_{name}' in taken)}{name}={value}" for name, value in offered.items()]
    return side.run("swift.cli.rollout", flags)


def train(rank: Rank) -> Message:
    side = Trainer(
        rank, PACKAGES, "swift.rlhf_trainers.vllm_client", "swift.trainers.rlhf_trainer.vllm_client"
    )
    with side.judging(starting=True):
        client = _Client(side)
    return sequence.run(side, client)


class _Client:
    packs = False

    def __init__(self, side: Trainer) -> None:
        self._side = side
        self._class = side.module.VLLMClient
        settings = dataclasses.fields(side.module.RequestConfig)
        self.regex_setting = next((field.name for field in settings if field.name.endswith("_regex")), None)

    def connect(self) -> None:
        side = self._side
        one = {"host": side.rank.host, "server_port": side.port, "group_port": side.group_port}
        several = {f"{name}s": [value] for name, value in one.items()}
        self._client = call_with(self._class, **one, **several, connection_timeout=3600)

    def open_group(self) -> None:
        if hasattr(self._client, "update_flattened_params"):  # these releases first close an earlier run's
            self._client.close_communicator()
        call_with(self._client.init_communicator, device=self._side.rank.card)
        self._if_there("get_engine_type", "reset_mm_cache")

    def generate(self, settings: Message) -> list[list[int]]:
        module = self._side.module
        kind = getattr(module, "RolloutInferRequest", None) or module.InferRequest
        request = kind(messages=[{"role": "user", "content": model.PROMPT}])
        config = call_with(module.RequestConfig, **settings, return_details=True, logprobs=True)
        answers = self._client.infer(
            [dataclasses.asdict(request)], dataclasses.asdict(config), use_tqdm=False
        )
        choices = [getattr(answer, "response", answer).choices[0] for answer in answers]
        # Early releases return only text, in which each token is "t" and its number.
        return [[int(word[1:]) for word in choice.message.content.split()] for choice in choices]

    def update(self, weights: dict[str, Any]) -> None:
        import vllm

        if hasattr(self._client, "update_flattened_params"):
            bucket = importlib.import_module(".utils", self._side.module.__package__).FlattenedTensorBucket(
                named_tensors=list(weights.items())
            )
            self._client.update_flattened_params(bucket.get_metadata(), bucket.get_flattened_tensor())
        else:
            for name, tensor in weights.items():
                self._client.update_named_param(name, tensor)
        self._if_there("process_weights_after_loading", "reset_prefix_cache")
        if hasattr(vllm.LLMEngine, "reset_encoder_cache"):  # the trainer goes by its own vLLM
            self._if_there("reset_encoder_cache")

    def close(self) -> None:
        self._client.close_communicator()

    def _if_there(self, *methods: str) -> None:
        for name in methods:
            if hasattr(self._client, name):
                getattr(self._client, name)()
