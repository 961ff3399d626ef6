"""TRL in `protocol` and `rollout`: `trl vllm-serve`, and the client that GRPO uses."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from inside import inventory, system, tiny_model
from inside.errors import ProbeFailure
from inside.protocol import model, sequence, server
from inside.protocol.calls import call_with
from inside.protocol.trainer import Trainer
from inside.rank import Rank
from inside.rollout import training
from inside.rollout.supervisor import Supervisor
from inside.wire import Message

PACKAGES = ("trl", "vllm")
_CLIENTS = ("trl.generation.vllm_client", "trl.extras.vllm_client")
_ZERO_3 = {
    "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": 1 << 20},
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
}


def serve(rank: Rank) -> Message:
    side = server.Server(rank, PACKAGES)
    script = side.load("trl.scripts.vllm_serve")
    with side.judging(starting=True):
        taken = {field.name for field in dataclasses.fields(script.ScriptArguments)}

    def command(settings: Message) -> list[str]:
        flags = [f"--{name}={value}" for name, value in settings.items() if name in taken]
        return [script.__name__, f"--model={side.model}", *flags]

    return side.run(command)


def grpo(rank: Rank) -> Message:
    """The trainer's side of `rollout`."""
    side = Supervisor(rank, PACKAGES)
    side.load("trl.trainer.grpo_trainer")
    config = side.load("trl.trainer.grpo_config").GRPOConfig
    ways = [("server", ""), ("server", training.LORA)]
    if hasattr(config, "vllm_mode"):
        ways += [("colocate", ""), ("colocate", training.LORA)]
    return side.run(__name__, [*ways, ("server", training.LIGER), ("server", training.ZERO_3)])


def fit(job: training.Training) -> None:
    """Run GRPOTrainer, as a user's script does."""
    import datasets
    from trl import GRPOConfig, GRPOTrainer

    settings = {
        **training.SETTINGS,
        "output_dir": job.folder,
        "use_cpu": job.on_cpu,
        "vllm_mode": job.mode,
        "vllm_server_host": job.host,
        "vllm_server_port": job.port,
        "vllm_gpu_memory_utilization": 0.3,
        "vllm_max_model_length": tiny_model.MAX_LENGTH,
        "max_prompt_length": tiny_model.MAX_LENGTH // 2,
    }
    if job.variant == training.LIGER:
        has_own_switch = GRPOConfig.__dataclass_fields__.get("use_liger_loss")
        settings["use_liger_loss" if has_own_switch else "use_liger_kernel"] = True
        if job.on_cpu:  # its loss is plain torch, but Triton's interpreter cannot run its layers
            layers = ("rope", "rms_norm", "swiglu", "cross_entropy", "fused_linear_cross_entropy")
            settings["liger_kernel_config"] = dict.fromkeys(layers, False)
    if job.variant == training.ZERO_3:
        settings |= {"deepspeed": _ZERO_3, "use_cpu": False}  # with which accelerate leaves DeepSpeed out
    adapter = None
    if job.lora:
        from peft import LoraConfig

        adapter = LoraConfig(
            task_type="CAUSAL_LM",
            r=training.LORA_RANK,
            lora_alpha=training.LORA_ALPHA,
            target_modules="all-linear",
        )
    _prepare_client(job)
    GRPOTrainer(
        model=job.model,
        args=call_with(GRPOConfig, **settings),
        reward_funcs=job.rewards,
        train_dataset=datasets.Dataset.from_dict({"prompt": [training.PROMPT] * 8}),
        peft_config=adapter,
    ).train()


def _prepare_client(job: training.Training) -> None:
    """Give the client and the colocated engine the settings that GRPOConfig does not pass on."""
    from vllm import LLM

    client = importlib.import_module(next(filter(inventory.has_module, _CLIENTS))).VLLMClient
    client.__init__ = training.with_keywords(client.__init__, group_port=job.group_port)
    LLM.__init__ = training.with_keywords(LLM.__init__, enforce_eager=True)
    if job.on_cpu and hasattr(client, "update_named_params"):  # these releases refuse any other device
        join = client.init_communicator
        client.init_communicator = lambda self, device=0: join(self, "cuda")


def train(rank: Rank) -> Message:
    side = Trainer(rank, PACKAGES, *_CLIENTS)
    with side.judging(starting=True):
        client = _Client(side)
    return sequence.run(side, client)


def misshapen(answer: Message, own_server: str) -> str | None:
    """A field of an answer whose lists are not nested as in the source of the trainer's own server.

    The client hands such a field on unread, so only the trainer's loss would meet it.
    """
    declared = re.search(r"class GenerateResponse\(BaseModel\):\n((?: +\w+: .+\n)+)", own_server)
    for name, annotation in re.findall(r"(\w+): (.+)", declared[1] if declared else ""):
        value, depth, expected = answer.get(name), 0, annotation.count("list[")
        while isinstance(value, list) and value:
            value, depth = value[0], depth + 1
        if isinstance(value, (int, float)) and depth != expected:
            return f"the field {name!r} has {depth} levels of lists where the trainer expects {expected}"
    return None


class _Client:
    def __init__(self, side: Trainer) -> None:
        self._side = side
        self._class = side.module.VLLMClient
        self.packs = hasattr(self._class, "update_named_params")
        self._taken = inspect.signature(self._class.generate).parameters
        self.regex_setting = next((name for name in self._taken if name.endswith("_regex")), None)
        package = Path(side.module.__file__).parents[1]
        self._own_server = system.read(package / "scripts/vllm_serve.py")
        # Some releases' trainers leave the chat template to the server.
        callers = ("trainer/grpo_trainer.py", "generation/vllm_generation.py")
        self._chats = any("vllm_client.chat(" in system.read(package / name) for name in callers)

    def connect(self) -> None:
        side = self._side
        self._client = self._class(host=side.rank.host, server_port=side.port, group_port=side.group_port)

    def open_group(self) -> None:
        rank = self._side.rank
        if not any("init_communicator" in call.route for call in self._side.calls):  # 0.16 has, by now
            call_with(self._client.init_communicator, device=f"{rank.accelerator.device_type}:{rank.card}")

    def generate(self, settings: Message) -> list[list[int]]:
        keywords = {name: value for name, value in settings.items() if name in self._taken}
        if "generation_kwargs" in self._taken:
            keywords["generation_kwargs"] = {name: settings[name] for name in settings.keys() - keywords}
        answers = []
        if self._chats:
            answers.append(self._client.chat([[{"role": "user", "content": model.PROMPT}]], n=2, **keywords))
        takes_tokens = "list[int]" in str(self._taken["prompts"].annotation) and not self._chats
        answers.append(self._client.generate([[3, 4, 5] if takes_tokens else model.PROMPT], n=2, **keywords))
        answers = [answer if isinstance(answer, dict) else {"completion_ids": answer} for answer in answers]
        if fault := misshapen(answers[-1], self._own_server):
            raise ProbeFailure("protocol-mismatch", fault)
        return [tokens for answer in answers for tokens in answer["completion_ids"]]

    def update(self, weights: dict[str, Any]) -> None:
        if self.packs:
            metadata = [
                (name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape))
                for name, tensor in weights.items()
            ]
            self._client.update_named_params(metadata, iter(weights.items()))
        else:
            for name, tensor in weights.items():
                self._client.update_named_param(name, tensor)
        self._client.reset_prefix_cache()

    def close(self) -> None:
        self._client.close_communicator()
