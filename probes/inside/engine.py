"""The `engine` probe: vLLM starts a tiny model with dummy weights and generates a token, offline."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from inside.rank import Rank
from inside.wire import Message


def model_config(cards: int) -> Message:
    """A two-layer Llama whose every dimension divides among `cards`."""
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": 2,
        "num_attention_heads": 2 * cards,
        "num_key_value_heads": 2 * cards,
        "hidden_size": 256 * cards,
        "intermediate_size": 512 * cards,
        "vocab_size": 512 * cards,
        "max_position_embeddings": 256,
        "torch_dtype": "float16",
    }


def write_model(cards: int) -> str:
    """A folder with a configuration and a tokenizer. Older engines cannot start without the latter."""
    config = model_config(cards)
    vocabulary = {f"t{number}": number for number in range(config["vocab_size"])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "t0"},
    }
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "t0", "eos_token": "t2"}
    folder = tempfile.mkdtemp(dir=os.environ.get("STACKSHAKE_SCRATCH"))
    for name, content in (("config", config), ("tokenizer", tokenizer), ("tokenizer_config", special)):
        Path(folder, f"{name}.json").write_text(json.dumps(content))
    return folder


def probe(rank: Rank) -> Message:
    cards = rank.arguments["cards"]
    with rank.phase("start the engine"):
        from vllm import LLM, SamplingParams

        engine = LLM(
            model=write_model(cards),
            load_format="dummy",
            tensor_parallel_size=cards,
            enforce_eager=True,
            max_model_len=256,
            max_num_seqs=4,
            gpu_memory_utilization=0.3,
        )
    with rank.phase("generate"):
        sampling = SamplingParams(max_tokens=1, temperature=0, ignore_eos=True)
        outputs = rank.keep(engine).generate("t3 t4 t5", sampling)
    tokens = list(outputs[0].outputs[0].token_ids)
    rank.check(len(tokens) == 1 and 0 <= tokens[0] < 512 * cards, f"the engine generated {tokens}")
    return {"detail": f"tensor parallel size {cards}", "tensor_parallel_size": cards}
