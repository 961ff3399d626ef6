"""An engine core with no card, behind vLLM's real front end.

`LLM`, `LLMEngine` and `AsyncLLM` all reach their cards through an `EngineCoreClient`, so that is the one
class to replace. Arguments, configuration, tokenizer, requests and outputs remain the release's own.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import queue
import traceback
import types
from typing import Any

from inside.errors import ProbeFailure, Skipped
from inside.protocol import output
from inside.stand_ins import communicator, cuda

_CONSTRAINTS = ("guided_decoding", "structured_outputs")


def choose_platform() -> None:
    """Make vLLM take a platform that needs no card.

    Call this before the imports. A machine's cards show to vLLM even where none is given to the rank.
    """
    from vllm import envs
    from vllm.platforms import current_platform
    from vllm.platforms.interface import UnspecifiedPlatform

    if not getattr(envs, "VLLM_USE_V1", True):
        raise Skipped("this vLLM would run its V0 engine, for which there is no mock")
    os.environ["VLLM_USE_V1"] = "1"  # what a card would get
    answers = {
        "check_and_update_config": None,
        "get_device_name": "none",
        "get_device_total_memory": 80 << 30,
        "is_async_output_supported": True,
        "is_pin_memory_available": False,
        "supports_v1": True,
    }
    methods = {name: staticmethod(cuda.always(answer)) for name, answer in answers.items()}
    names = {"device_type": "cpu", "device_name": "cpu"}
    current_platform.__class__ = type("StandInPlatform", (UnspecifiedPlatform,), {**names, **methods})


def install() -> None:
    from vllm import ModelRegistry
    from vllm.v1.engine import async_llm, core_client, llm_engine

    from inside.stand_ins.worker import StandInModel

    ModelRegistry.register_model("LlamaForCausalLM", StandInModel)
    core_client.EngineCoreClient.__new__ = lambda real, *arguments, **keywords: StandInCore(
        real, keywords.get("vllm_config") or arguments[0]
    )
    for front in (llm_engine.LLMEngine, async_llm.AsyncLLM):
        front.add_request = _telling_settings(front.add_request)


class StandInCore:
    """vLLM's engine core, without a card."""

    engine_ranks_managed = (0,)

    def __init__(self, real: type, config: Any) -> None:
        from inside.stand_ins import worker

        self._real = real
        self._worker = worker.make(config)
        self._outputs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.resources = types.SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_core = types.SimpleNamespace(model_executor=self)
        communicator.install()
        communicator.watch_barriers(lambda waits: output.tell("barrier", ("server", waits)))
        cuda.install()

    def __getattr__(self, name: str) -> Any:
        """The real client's other methods: each `_async` twin, and those that only tend a card."""
        real = getattr(self._real, name, None)
        if inspect.iscoroutinefunction(real) and name.endswith("_async"):
            twin = getattr(self, name.removesuffix("_async"), cuda.always(None))
            return functools.partial(asyncio.to_thread, twin)
        if callable(real):
            return cuda.always(True if name.startswith("reset_") else None)
        raise AttributeError(f"StandInCore has no attribute {name!r}")

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def add_request(self, request: Any) -> None:
        import torch
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
        from vllm.v1.outputs import LogprobsTensors

        settings = request.sampling_params
        token, count = self._worker.model_runner.model.next_token(), settings.max_tokens
        of_request, of_batch = {}, {}
        if settings.logprobs is not None:
            shape = (count, settings.logprobs + 1)
            ranks = torch.ones(count, dtype=torch.int64)
            logprobs = LogprobsTensors(torch.full(shape, token), torch.zeros(shape), ranks)
            if "packed_logprobs" in EngineCoreOutputs.__struct_fields__:
                of_batch["packed_logprobs"] = logprobs.tolists([0, count])
            else:
                of_request["new_logprobs"] = logprobs.tolists()
        generated = EngineCoreOutput(
            request_id=request.request_id,
            new_token_ids=[token] * count,
            finish_reason=FinishReason.LENGTH,
            **of_request,
        )
        self._outputs.put(EngineCoreOutputs(outputs=[generated], scheduler_stats=_statistics(), **of_batch))

    async def add_request_async(self, request: Any) -> None:
        """Not in a thread: vLLM counts on adding all of a prompt's completions before the first ends."""
        self.add_request(request)

    def get_output(self) -> Any:
        return self._outputs.get()

    def collective_rpc(self, method: str, timeout: Any = None, args: Any = (), kwargs: Any = None) -> Any:
        try:
            call = getattr(self._worker, method)
            try:
                inspect.signature(call).bind(*args, **kwargs or {})
            except TypeError as error:
                raise ProbeFailure("protocol-mismatch", f"the worker's {method}(): {error}") from None
            return [call(*args, **kwargs or {})]
        except Exception:
            traceback.print_exc()  # as the real core does; a server may answer with less
            raise


def _statistics() -> Any:
    from vllm.v1.metrics.stats import SchedulerStats

    return SchedulerStats()


def _telling_settings(add_request: Any) -> Any:
    """Tell the trainer what reached the engine. A constraint ends here, as there is no grammar to compile."""

    @functools.wraps(add_request)
    def added(*arguments: Any, **keywords: Any) -> Any:
        from vllm import SamplingParams

        for given in (*arguments, *keywords.values()):
            if isinstance(given, SamplingParams):
                settings = {name: getattr(given, name) for name in given.__struct_fields__}
                for name in _CONSTRAINTS:
                    if settings.pop(name, None):
                        settings["regex"] = getattr(given, name).regex
                        setattr(given, name, None)
                output.tell("sampling", settings)
        return add_request(*arguments, **keywords)

    return added
