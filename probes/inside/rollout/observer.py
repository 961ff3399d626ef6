"""What an engine tells the probe: its samples with their log-probs, and the weights that gave them.

It changes nothing but that log-probs are always computed, since some servers never ask for them.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from inside import inventory, programs
from inside.protocol import output
from inside.rollout import fingerprints


def plugin_variables() -> dict[str, str]:
    """The variables under which a new interpreter finds this package, and its vLLM calls `install`."""
    folder = programs.scratch_folder()
    (folder / "inside").symlink_to(Path(__file__).resolve().parents[1])
    metadata = folder / "stackshake_observer-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: stackshake-observer\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[vllm.general_plugins]\nstackshake = {__name__}:install\n")
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
    if "VLLM_PLUGINS" in os.environ:  # which then names all that may be loaded
        variables["VLLM_PLUGINS"] = f"{os.environ['VLLM_PLUGINS']},stackshake"
    return variables


@functools.cache
def install() -> None:
    from vllm.outputs import RequestOutput
    from vllm.v1.engine import async_llm, llm_engine

    for front in (llm_engine.LLMEngine, async_llm.AsyncLLM):
        front.add_request = _asking_for_log_probs(front.add_request)
    RequestOutput.__init__ = _followed_by(RequestOutput.__init__, _tell_samples)
    places = filter(inventory.has_module, ("vllm.worker.worker_base", "vllm.v1.worker.worker_base"))
    wrapper = importlib.import_module(next(places)).WorkerWrapperBase
    wrapper.init_device = _followed_by(wrapper.init_device, _observe_worker)


def _followed_by(method: Any, observe: Callable[[Any], None]) -> Any:
    @functools.wraps(method)
    def followed(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        observe(self)
        return result

    return followed


def _asking_for_log_probs(add_request: Any) -> Any:
    from vllm import SamplingParams

    @functools.wraps(add_request)
    def added(*arguments: Any, **keywords: Any) -> Any:
        _tell_vital("engine's front end")
        for given in (*arguments, *keywords.values()):
            if isinstance(given, SamplingParams) and given.logprobs is None:
                given.logprobs = 0
        return add_request(*arguments, **keywords)

    return added


def _tell_vital(name: str) -> None:
    output.tell("vital", {"pid": os.getpid(), "name": name})


def _tell_samples(answer: Any) -> None:
    for completion in answer.outputs:
        if completion.finish_reason and completion.logprobs:
            tokens = list(completion.token_ids)
            values = [offered[token].logprob for token, offered in zip(tokens, completion.logprobs)]
            output.tell("sample", {"prompt": answer.prompt_token_ids, "tokens": tokens, "log_probs": values})


def _observe_worker(wrapper: Any) -> None:
    worker = wrapper.worker
    execute = worker.execute_model
    _tell_vital("engine's worker")

    @functools.wraps(execute)
    def executed(batch: Any, *arguments: Any, **keywords: Any) -> Any:
        if getattr(batch, "scheduled_new_reqs", None):
            output.tell("weights", fingerprints.of_engine(worker.get_model()))
        return execute(batch, *arguments, **keywords)

    worker.execute_model = executed
