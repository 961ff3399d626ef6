"""The trainer's program: `python -m inside.rollout.training JOB`, where JOB is a Training as JSON.

The framework syncs and generates by itself. Each time that it asks for rewards, its model is still the one
that should have generated, so that is when the engine's samples and weights are held against it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import json
import os
import sys
from typing import Any

from inside import tiny_model
from inside.protocol import output
from inside.rollout import fingerprints
from inside.stand_ins import errors
from inside.wire import Message

# The samples of the third step come from the weights after two.
STEPS = 3
GENERATIONS = 4
PROMPT = tiny_model.text_of(tiny_model.PROMPT_TOKENS)
# By the names of transformers and TRL, which ms-swift has taken over. Nothing bends the sampling, so that
# an engine's processed log-probs are the model's own.
SETTINGS = {
    "max_steps": STEPS,
    "learning_rate": 1e-3,
    "lr_scheduler_type": "constant",
    "per_device_train_batch_size": GENERATIONS,
    "gradient_accumulation_steps": 1,
    "num_generations": GENERATIONS,
    "max_completion_length": 4,
    "temperature": 1.0,
    "top_p": 1.0,
    "bf16": False,
    "fp16": False,
    "logging_steps": 1,
    "report_to": "none",
    "save_strategy": "no",
    "disable_tqdm": True,
    "dataloader_num_workers": 0,
    "ddp_find_unused_parameters": False,  # as LoRA with gradient checkpointing needs
    "use_vllm": True,
}
LORA_RANK, LORA_ALPHA = 8, 64
# With LORA the trainer merges its adapter before it sends. With ADAPTER, the server takes the adapter itself.
LORA, ADAPTER, LIGER, ZERO_3 = "LoRA", "a LoRA adapter", "Liger", "ZeRO-3"
# The package that each needs.
VARIANTS = {LORA: "peft", ADAPTER: "peft", LIGER: "liger_kernel", ZERO_3: "deepspeed"}


@dataclasses.dataclass
class Training:
    """One short run of a trainer, and the check of each of its steps."""

    framework: str  # the module whose `fit` runs the trainer, named after the framework's package
    mode: str  # "server" or "colocate"
    variant: str  # one of VARIANTS, or nothing for plain training of all weights
    on_cpu: bool
    model: str  # a folder
    folder: str  # for its output
    host: str
    port: int
    group_port: int

    def __post_init__(self) -> None:
        self.trainer: Any = None
        self._last_log_probs: Any = None
        self._history: list[fingerprints.Fingerprints] = []  # the trainer's, at each step

    @property
    def lora(self) -> bool:
        return self.variant in (LORA, ADAPTER)

    def run(self) -> None:
        if self.variant == ZERO_3 and self.on_cpu:
            _deepspeed_on_cpu()
        self._keep_the_trainer()
        importlib.import_module(self.framework).fit(self)
        # TRL measures this itself, on the log-probs that came over the wire.
        logged = (
            step.get("sampling/sampling_logp_difference/max") for step in self.trainer.state.log_history
        )
        output.tell("trained", [value for value in logged if value is not None])

    def rewards(self, completions: Any, **_: Any) -> list[float]:
        """The reward function. Unequal rewards are all that a step needs to move the weights."""
        output.tell("sampled", None)
        with open(0, closefd=False) as stdin:
            seen = json.loads(stdin.readline())
        output.tell("compared", self._compare(seen["samples"], seen["weights"]))
        return [float(number) for number in range(len(completions))]

    def _compare(self, samples: list[Message], engine: Message) -> Message:
        model, dtype = self.trainer.model, engine["dtype"]
        log_probs = tiny_model.log_probs(model, tiny_model.PROMPT_TOKENS[:1], tiny_model.PROMPT_TOKENS[1:])
        moved = (
            None if self._last_log_probs is None else float((log_probs - self._last_log_probs).abs().max())
        )
        with self._gathered(model):
            own = fingerprints.of_trainer(model, dtype)
        wrong = fingerprints.differing(own, engine["tensors"], dtype)
        stale = {
            name
            for earlier in self._history
            for name in set(wrong) - set(fingerprints.differing(earlier, engine["tensors"], dtype))
        }
        self._last_log_probs = log_probs
        self._history.append(own)
        return {
            "difference": tiny_model.largest_difference(model, samples),
            "moved": moved,
            "dtype": dtype,
            "compared": len(own.keys() & engine["tensors"].keys()),
            "wrong": wrong,
            "stale": len(stale),
        }

    def _gathered(self, model: Any) -> Any:
        """A context in which the model holds its whole tensors, which ZeRO-3 otherwise keeps elsewhere."""
        if self.variant != ZERO_3:
            return contextlib.nullcontext()
        return importlib.import_module("deepspeed").zero.GatheredParameters(list(model.parameters()))

    def _keep_the_trainer(self) -> None:
        """Every framework's trainer is transformers', but not every framework hands it out."""
        from transformers import Trainer

        train = Trainer.train

        @functools.wraps(train)
        def kept(trainer: Any, *arguments: Any, **keywords: Any) -> Any:
            self.trainer = trainer
            output.tell("training", None)
            if self.on_cpu and self.mode == "server":  # in the other mode there is no peer to wait for
                package = self.framework.rpartition(".")[2]
                errors.watch(package, lambda error: output.tell("mock-error", dataclasses.asdict(error)))
            return train(trainer, *arguments, **keywords)

        Trainer.train = kept


def _deepspeed_on_cpu() -> None:
    os.environ["DS_ACCELERATOR"] = "cpu"
    backend: Any = importlib.import_module("deepspeed.comm.torch")
    backend.build_shm_op = lambda: None  # which needs a compiler; gloo serves in its place
    importlib.import_module("deepspeed").init_distributed("gloo")


def with_keywords(function: Any, **fixed: Any) -> Any:
    """The function with these keywords, whatever its caller gives for them."""

    @functools.wraps(function)
    def called(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords | fixed)

    return called


if __name__ == "__main__":
    Training(**json.loads(sys.argv[1])).run()
    os._exit(0)  # an engine within this process would hold up the exit
