"""The `engine` probe: `vllm serve` loads a tiny model, and its log-probs agree with those of transformers."""

from __future__ import annotations

import importlib.metadata
import json
import threading
import traceback
import urllib.request
from typing import Any

from inside import programs, tiny_model
from inside.errors import Skipped
from inside.frameworks import vllm_serve
from inside.protocol import output, server
from inside.rank import Rank
from inside.stand_ins import platform
from inside.watch import Watch
from inside.wire import Message

_HOST = "127.0.0.1"
# Of two lengths, so that one batch has both. Asked twice, they also come from the prefix cache.
_REQUEST = {
    "prompt": [tiny_model.PROMPT_TOKENS, tiny_model.PROMPT_TOKENS[-5:]],
    "max_tokens": 4,
    "temperature": 0,
    "ignore_eos": True,
    "logprobs": 0,
}


def probe(rank: Rank) -> Message:
    if rank.on_cards:
        workers = rank.arguments["cards"]
        return _result(workers, _serve_and_compare(rank, workers), "")
    difference = _serve_and_compare(rank, 1)
    try:
        difference = max(difference, _serve_and_compare(rank, 2))
    except Skipped as reason:
        return _result(1, difference, f"; {platform.STOOD_IN}; two workers were not tested: {reason}")
    return _result(2, difference, f"; {platform.STOOD_IN}")


def _result(workers: int, difference: float, more: str) -> Message:
    return {
        "detail": f"tensor parallel size {workers}, log-probs within {difference:.0e} of transformers'{more}",
        "tensor_parallel_size": workers,
        "log_prob_difference": difference,
    }


def _serve_and_compare(rank: Rank, workers: int) -> float:
    """The largest difference between the server's log-probs and those of transformers."""
    watch = Watch(not rank.on_cards, f"vllm {importlib.metadata.version('vllm')}")
    watch.stage = "start the server" if workers == 1 else f"start the server with {workers} workers"
    with rank.phase("import the engine", patience=3):
        try:
            if not rank.on_cards:
                platform.preload()
            folder = tiny_model.write(workers, tiny_model.random_weights(workers))
        except (Skipped, MemoryError):
            raise
        except Exception as error:
            traceback.print_exc()
            raise watch.verdict("server", output.of_exception(error)) from None
    samples = _samples(rank, watch, folder, workers)
    with rank.phase("compare with transformers", patience=3):
        difference = tiny_model.largest_difference(_reference(folder), samples)
        if difference > (tiny_model.FLOAT16_TOLERANCE if rank.on_cards else tiny_model.FLOAT32_TOLERANCE):
            detail = f"at tensor parallel size {workers}, log-probs are {difference:.1e} from transformers'"
            raise watch.failure("wrong-values", detail)
    return difference


def _samples(rank: Rank, watch: Watch, folder: str, workers: int) -> list[Message]:
    port = programs.free_port()
    settings = {
        **server.small_engine(_HOST, port),
        "tensor_parallel_size": workers,
        "return_tokens_as_token_ids": True,
    }
    program = programs.Program(
        vllm_serve.command(folder, settings),
        watch.reader("server"),
        None if rank.on_cards else platform.install,
        {"VLLM_HOST_IP": _HOST},
    )

    def wait(*events: str) -> tuple[str, Any]:
        what, value = watch.until("refused", *events)
        if what not in events:
            watch.flush(program.flush)
            raise watch.first_error() or watch.failure(None, f"the server does not generate: {value}")
        return what, value

    threading.Thread(target=_ask, args=(watch, port, folder), daemon=True).start()
    try:
        with rank.phase(watch.stage, patience=3):
            while wait("listening", "joining")[0] == "joining":
                with rank.phase("form the workers' groups", "gloo-connect"):
                    wait("joined")
        watch.progress()
        watch.engine_is_up = watch.is_asked_to_generate = True
        watch.stage = "generate"
        with rank.phase(watch.stage):
            samples: list[Message] = wait("samples")[1]
            return samples
    finally:
        program.stop()


def _ask(watch: Watch, port: int, folder: str) -> None:
    """Tell the watch when the server listens, and then what it answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(
        f"http://{_HOST}:{port}/v1/completions",
        json.dumps({"model": folder, **_REQUEST}).encode(),
        {"Content-Type": "application/json"},
    )
    programs.wait_for_listener(_HOST, port)
    watch.tell("server", "listening")
    try:
        answers = [json.load(opener.open(request)) for _ in range(2)]
        watch.tell("server", "samples", [sample for answer in answers for sample in _samples_in(answer)])
    except Exception as error:
        body = error.read().decode(errors="replace") if hasattr(error, "read") else ""
        watch.tell("server", "refused", f"{type(error).__name__}: {error} {body[:240]}")


def _samples_in(answer: Message) -> list[Message]:
    prompts: Any = _REQUEST["prompt"]
    samples = [
        {
            "prompt": prompts[choice["index"]],
            "tokens": [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]],
            "log_probs": choice["logprobs"]["token_logprobs"],
        }
        for choice in answer["choices"]
    ]
    lengths = [len(sample["tokens"]) for sample in samples]
    if lengths != [_REQUEST["max_tokens"]] * len(prompts):
        raise ValueError(f"{len(prompts)} prompts got completions of {lengths} tokens")
    return samples


def _reference(folder: str) -> Any:
    try:
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(folder).float()
    except Exception as error:
        reason = output.of_exception(error).text
        raise Skipped(f"vLLM generates, but transformers cannot run the model to compare: {reason}") from None
