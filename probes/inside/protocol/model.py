"""Weights for the tiny model, such that what it generates tells which of them it holds."""

from __future__ import annotations

import hashlib
from typing import Any

from inside import tiny_model
from inside.stand_ins.communicator import to_bytes

PROMPT = "t3 t4 t5"
FIRST_TOKEN = 10


def weights(token: int) -> dict[str, Any]:
    """Weights with which the model says `token` to any prompt: all are positive, and its row is largest."""
    import torch

    tensors = {}
    for offset, (name, shape) in enumerate(tiny_model.shapes().items(), token):
        # Not random: two torch releases need not draw the same numbers. All are exact in float16.
        steps = (torch.arange(torch.Size(shape).numel()) + offset) % 251 + 1
        tensors[name] = (steps / 2**14).to(torch.float16).reshape(shape)
    tensors[tiny_model.HEAD][token] = 8
    return tensors


def digest(tensor: Any) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(to_bytes(tensor)).hexdigest()[:16]}"
