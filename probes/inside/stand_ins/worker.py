"""A worker with no card, whose model only holds weights. Its extension and transfer engine are real."""

from __future__ import annotations

import importlib
import os
import types
from collections.abc import Iterable
from typing import Any

import torch

from inside import tiny_model
from inside.protocol import model, output
from inside.protocol.calls import call_with
from inside.stand_ins.cuda import always


class StandInModel(torch.nn.Module):  # type: ignore[misc]
    """A model that keeps the weights that it is given, and computes nothing."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        from safetensors.torch import load_file

        super().__init__()
        self._weights = load_file(os.path.join(vllm_config.model_config.model, tiny_model.WEIGHTS_FILE))

    def load_weights(self, weights: Iterable[tuple[str, Any]]) -> set[str]:
        loaded = {name: tensor.clone() for name, tensor in weights}
        self._weights.update(loaded)
        output.tell("loaded", {name: model.digest(tensor) for name, tensor in loaded.items()})
        return set(loaded)

    def next_token(self) -> int:
        return int(self._weights[tiny_model.HEAD].float().sum(dim=1).argmax())

    def forward(self, input_ids: Any, positions: Any) -> Any:
        """vLLM knows a model that generates text by the names here."""
        raise NotImplementedError

    compute_logits = sample = get_input_embeddings = embed_input_ids = forward


class StandInRunner:
    """The model runner through which a worker reaches the stand-in model."""

    def __init__(self, config: Any) -> None:
        self.vllm_config, self.model_config = config, config.model_config
        self.model = StandInModel(config)

    def get_model(self) -> StandInModel:
        return self.model

    on_target_weights_replaced = reset_lora_state = always(None)


def make(config: Any) -> Any:
    """vLLM's own worker class where its methods carry the weights, and otherwise the framework's alone."""
    from vllm.distributed import parallel_state

    parallel = config.parallel_config
    native = getattr(config, "weight_transfer_config", None) is not None
    bases = [_find("vllm.v1.worker.gpu_worker.Worker")] if native else []
    if isinstance(parallel.worker_cls, type):
        bases = [parallel.worker_cls]
        vllms_own: Any = parallel.worker_cls.__base__
        vllms_own.__init__ = always(None)
    if parallel.worker_extension_cls:
        bases.append(_find(parallel.worker_extension_cls))
    kind = type("StandInWorker", tuple(bases), {"_validate_triton": always(None)})
    parallel_state._WORLD = types.SimpleNamespace(rank=0, local_rank=0, world_size=1)
    worker = kind(config, 0, 0, "") if native else kind()
    worker.vllm_config, worker.model_config, worker.parallel_config = config, config.model_config, parallel
    worker.rank = worker.local_rank = 0
    worker.device = torch.device("cpu")
    worker.model_runner = StandInRunner(config)
    if native and worker.weight_transfer_engine is None:  # as its `load_model` would
        worker.weight_transfer_engine = call_with(
            _find("vllm.distributed.weight_transfer.factory.WeightTransferEngineFactory").create_engine,
            config=config.weight_transfer_config,
            vllm_config=config,
            parallel_config=parallel,
            device=worker.device,
            model=worker.model_runner.model,
        )
    return worker


def _find(qualified: str) -> Any:
    module, _, name = qualified.rpartition(".")
    return getattr(importlib.import_module(module), name)
