"""A few numbers for each tensor, by which the engine's weights are held against the trainer's."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from inside import tiny_model
from inside.wire import Message

Fingerprints = Mapping[str, Sequence[float]]

# vLLM keeps these in one tensor. In the tiny model the parts are of one size.
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# A fingerprint is some weighted sums, and no hash, as merging a LoRA adapter rounds.
_SUMS = 3
_TOLERANCES = {"float32": 1e-4, "float16": 3e-3, "bfloat16": 2e-2}


def of_engine(model: Any) -> Message:
    """The dtype of vLLM's model, and the fingerprints of those of its tensors that are laid out as known."""
    tensors = {}
    for name, tensor in model.named_parameters():
        fused = next((word for word in _FUSED if word in name), "")
        parts = _FUSED.get(fused, ("",))
        for part, rows in zip(parts, tensor.chunk(len(parts)) if fused else [tensor]):
            tensors[name.replace(fused, part)] = rows
    dtype = str(next(model.parameters()).dtype).removeprefix("torch.")
    return {"dtype": dtype, "tensors": _of_tensors(tensors, dtype)}


def of_trainer(model: Any, dtype: str) -> Fingerprints:
    """The fingerprints that an engine of this dtype should have: any LoRA adapter is merged."""
    tensors = dict(model.named_parameters())
    for name, module in model.named_modules():
        if hasattr(module, "lora_A") and not module.merged:
            change = sum(module.get_delta_weight(adapter) for adapter in module.lora_A)
            tensors[f"{name}.base_layer.weight"] = module.base_layer.weight + change
    return _of_tensors(tensors, dtype)


def differing(ours: Fingerprints, theirs: Fingerprints, dtype: str) -> list[str]:
    """The names of the tensors that both have, with different values."""
    return [
        name
        for name in ours
        if name in theirs
        and not all(abs(one - other) <= _TOLERANCES[dtype] for one, other in zip(ours[name], theirs[name]))
    ]


def _of_tensors(tensors: Mapping[str, Any], dtype: str) -> Fingerprints:
    import torch

    shapes, found = tiny_model.shapes(), {}
    for wrapped_name, tensor in tensors.items():
        name = re.sub(r"^.*?(model\.(?:layers|embed_tokens|norm)|lm_head)", r"\1", wrapped_name)
        name = name.replace(".base_layer", "")
        if tuple(tensor.shape) == shapes.get(name):
            values = tensor.detach().to(getattr(torch, dtype)).cpu().double().flatten()
            found[name] = [round(total, 7) for total in (_coefficients(len(values)) @ values).tolist()]
    return found


@functools.cache
def _coefficients(count: int) -> Any:
    return tiny_model.noise("fingerprint", _SUMS * count).reshape(_SUMS, count)
