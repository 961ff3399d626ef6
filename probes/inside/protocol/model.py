"""Weights for the `engine` probe's model, such that what it generates tells which of them it holds."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from inside import engine
from inside.stand_ins.communicator import to_bytes

WEIGHTS_FILE = "model.safetensors"
HEAD = "lm_head.weight"
PROMPT = "t3 t4 t5"
FIRST_TOKEN = 10
_CHAT_TEMPLATE = "{% for message in messages %}{{ message['content'] }} {% endfor %}"


def weights(token: int) -> dict[str, Any]:
    """Weights with which the model says `token` to any prompt: all are positive, and its row is largest."""
    import torch

    tensors = {}
    for offset, (name, shape) in enumerate(_shapes().items(), token):
        # Not random: two torch releases need not draw the same numbers. All are exact in float16.
        steps = (torch.arange(torch.Size(shape).numel()) + offset) % 251 + 1
        tensors[name] = (steps / 2**14).to(torch.float16).reshape(shape)
    tensors[HEAD][token] = 8
    return tensors


def write() -> str:
    """The model's folder. It holds weights, as TRL's server cannot be told to make some up."""
    from safetensors.torch import save_file

    folder = Path(engine.write_model(1))
    save_file(weights(FIRST_TOKEN), str(folder / WEIGHTS_FILE), {"format": "pt"})
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "chat_template": _CHAT_TEMPLATE}))
    return str(folder)


def digest(tensor: Any) -> str:
    return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(to_bytes(tensor)).hexdigest()[:16]}"


def _shapes() -> dict[str, tuple[int, ...]]:
    config = engine.model_config(1)
    hidden, wide, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    layer = {
        **{f"self_attn.{part}_proj": (hidden, hidden) for part in "qkvo"},
        "mlp.gate_proj": (wide, hidden),
        "mlp.up_proj": (wide, hidden),
        "mlp.down_proj": (hidden, wide),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    return {
        "model.embed_tokens.weight": (words, hidden),
        **{
            f"model.layers.{number}.{name}.weight": shape
            for number in range(config["num_hidden_layers"])
            for name, shape in layer.items()
        },
        "model.norm.weight": (hidden,),
        HEAD: (words, hidden),
    }
