"""The model that the probes make on the spot: a two-layer Llama, whose token number N is the word "tN"."""

from __future__ import annotations

import json
import os
import tempfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from inside.wire import Message

WEIGHTS_FILE = "model.safetensors"
HEAD = "lm_head.weight"
MAX_LENGTH = 256
# Long enough to fill two blocks of vLLM's prefix cache.
PROMPT_TOKENS = tuple(range(100, 140))
# The largest difference in a log-prob that rounding explains. In float32 it is about 5e-6.
FLOAT32_TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 0.1
_SPECIAL_TOKENS = {"unk_token": "<unk>", "pad_token": "<pad>", "eos_token": "<eos>"}
_CHAT_TEMPLATE = "{% for message in messages %}{{ message['content'] }} {% endfor %}"


def config(workers: int = 1) -> Message:
    """The configuration, in which every dimension divides among that many tensor-parallel workers."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": 2,
        "num_attention_heads": 2 * workers,
        "num_key_value_heads": 2 * workers,
        "hidden_size": 256 * workers,
        "intermediate_size": 512 * workers,
        "vocab_size": 512 * workers,
        "max_position_embeddings": MAX_LENGTH,
        "pad_token_id": 1,
        "eos_token_id": 2,
        "torch_dtype": "float16",
    }


def write(workers: int = 1, weights: Mapping[str, Any] | None = None) -> str:
    """A new folder with the configuration, the tokenizer and any weights."""
    model = config(workers)
    words = [*_SPECIAL_TOKENS.values()]
    words += (f"t{number}" for number in range(len(words), model["vocab_size"]))
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate(words)},
            "unk_token": words[0],
        },
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "chat_template": _CHAT_TEMPLATE,
        **_SPECIAL_TOKENS,
    }
    folder = Path(tempfile.mkdtemp(dir=os.environ.get("STACKSHAKE_SCRATCH")))
    if weights:
        from safetensors.torch import save_file

        save_file(dict(weights), str(folder / WEIGHTS_FILE), {"format": "pt"})
        model["torch_dtype"] = str(weights[HEAD].dtype).removeprefix("torch.")
    for name, content in (("config", model), ("tokenizer", tokenizer), ("tokenizer_config", settings)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


def text_of(tokens: Sequence[int]) -> str:
    return " ".join(f"t{token}" for token in tokens)


def shapes(workers: int = 1) -> dict[str, tuple[int, ...]]:
    """The shape of each tensor, by its name in transformers."""
    model = config(workers)
    hidden, wide, words = model["hidden_size"], model["intermediate_size"], model["vocab_size"]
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
            for number in range(model["num_hidden_layers"])
            for name, shape in layer.items()
        },
        "model.norm.weight": (hidden,),
        HEAD: (words, hidden),
    }


def noise(seed: str, count: int) -> Any:
    """Numbers from -1 to 1 that are the same under any torch, which torch's own random ones need not be."""
    import torch

    prime = 2**31 - 1
    state = torch.arange(count, device="cpu") + zlib.crc32(seed.encode()) % prime
    for _ in range(3):
        state = (state * 48271 + 12345) % prime
        state = state * state % prime
    return state.double() / prime * 2 - 1


def random_weights(workers: int = 1) -> dict[str, Any]:
    """Weights in float32, at a scale at which every tensor has a say in the log-probs."""
    import torch

    tensors = {}
    for name, shape in shapes(workers).items():
        values = noise(name, torch.Size(shape).numel()).reshape(shape)
        is_norm = len(shape) == 1
        tensors[name] = (1 + values / 10 if is_norm else values * 2 / shape[1] ** 0.5).float()
    return tensors


def log_probs(model: Any, prompt: Sequence[int], completion: Sequence[int]) -> Any:
    """The log-prob of each token of a completion, by a model of transformers."""
    import torch

    tokens = torch.tensor([[*prompt, *completion]], device=next(model.parameters()).device)
    with torch.no_grad():
        logits = model(input_ids=tokens).logits[0, len(prompt) - 1 : -1]
    return logits.double().cpu().log_softmax(-1)[range(len(completion)), list(completion)]


def largest_difference(model: Any, samples: Sequence[Message]) -> float:
    """How far the log-probs of an engine's samples are from the model's. A NaN counts as infinite."""
    import torch

    differences = [
        log_probs(model, sample["prompt"], sample["tokens"])
        - torch.tensor([float("nan") if value is None else value for value in sample["log_probs"]])
        for sample in samples
    ]
    infinite = float("inf")
    return float(torch.cat(differences).abs().nan_to_num(infinite, infinite).max())
