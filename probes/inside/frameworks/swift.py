"""ms-swift in `protocol` and `rollout`: `swift rollout`, and the client that GRPO uses."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import json
from pathlib import Path
from typing import Any

from inside import inventory
from inside.protocol import model, sequence, server
from inside.protocol.calls import call_with
from inside.protocol.trainer import Trainer
from inside.rank import Rank
from inside.rollout import training
from inside.rollout.supervisor import Supervisor
from inside.stand_ins import cuda
from inside.wire import Message

PACKAGES = ("ms-swift", "trl", "vllm")  # version 3 takes its worker extension from TRL
# Where ms-swift 4 keeps each part, and where ms-swift 3 does.
_CLIENTS = ("swift.rlhf_trainers.vllm_client", "swift.trainers.rlhf_trainer.vllm_client")
_PIPELINES = ("swift.pipelines.train.rlhf", "swift.llm.train.rlhf")
_MODEL = {"model_type": "llama", "template": "default"}


def serve(rank: Rank) -> Message:
    side = server.Server(rank, PACKAGES)
    rollout = side.load("swift.pipelines.infer.rollout", "swift.llm.infer.rollout")
    with side.judging(starting=True):
        arguments = rollout.SwiftRolloutDeploy.args_class
    if side.on_cpu:
        arguments._check_device_count = cuda.always(None)

    def command(settings: Message) -> list[str]:
        offered = {"model": side.model, **_MODEL, **settings}
        offered["torch_dtype"] = offered.pop("dtype")
        taken = {field.name for field in dataclasses.fields(arguments)}
        flags = [
            f"--vllm_{name}={value}" if f"vllm_{name}" in taken else f"--{name}={value}"
            for name, value in offered.items()
        ]
        return ["swift.cli.rollout", *flags]

    return side.run(command)


def grpo(rank: Rank) -> Message:
    """The trainer's side of `rollout`."""
    side = Supervisor(rank, PACKAGES)
    side.load(*_PIPELINES)
    side.load("swift.rlhf_trainers.grpo_trainer", "swift.trainers.rlhf_trainer.grpo_trainer")
    ways = [("server", ""), ("server", training.LORA)]
    if (
        hasattr(side.load(*_CLIENTS).VLLMClient, "update_adapter_flattened_param")
        and side.rank.role == "stack"
    ):
        ways.append(("server", training.ADAPTER))
    return side.run(__name__, ways)


def fit(job: training.Training) -> None:
    """Run what `swift rlhf --rlhf_type grpo` runs."""
    pipeline, client, rewards = (
        importlib.import_module(next(filter(inventory.has_module, places)))
        for places in (_PIPELINES, _CLIENTS, ("swift.rewards.orm", "swift.plugin.orm"))
    )

    class Reward(rewards.ORM):  # type: ignore[misc,name-defined]
        def __call__(self, completions: Any, **_: Any) -> list[float]:
            return job.rewards(completions)

    rewards.orms["stackshake"] = Reward
    dataset = Path(job.folder, "prompts.jsonl")
    dataset.write_text(8 * (json.dumps({"messages": [{"role": "user", "content": training.PROMPT}]}) + "\n"))
    tuner = "lora" if job.lora else "full"
    offered = {
        **training.SETTINGS,
        **_MODEL,
        "rlhf_type": "grpo",
        "model": job.model,
        "torch_dtype": "float32",
        "dataset": dataset,
        "split_dataset_ratio": 0,
        "reward_funcs": "stackshake",
        "output_dir": job.folder,
        "use_cpu": job.on_cpu,
        "top_k": -1,
        "repetition_penalty": 1.0,
        "tuner_type": tuner,
        "train_type": tuner,
        "lora_rank": training.LORA_RANK,
        "lora_alpha": training.LORA_ALPHA,
        "lora_dropout": 0,
        "vllm_mode": job.mode,
        "vllm_server_host": job.host,
        "vllm_server_port": job.port,
        "check_model": False,  # which would ask the hub for a later one
    }
    if job.on_cpu:
        offered["ddp_backend"] = "gloo"
    taken = {field.name for field in dataclasses.fields(pipeline.SwiftRLHF.args_class)}
    connect = client.VLLMClient.__init__
    ports = {"group_port": job.group_port, "group_ports": [job.group_port]}
    port = {name: ports[name] for name in ports.keys() & inspect.signature(connect).parameters}
    client.VLLMClient.__init__ = training.with_keywords(connect, **port)
    pipeline.rlhf_main([f"--{name}={value}" for name, value in offered.items() if name in taken])


def train(rank: Rank) -> Message:
    side = Trainer(rank, PACKAGES, *_CLIENTS)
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
