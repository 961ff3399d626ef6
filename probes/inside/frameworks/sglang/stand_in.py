"""An engine with no card, behind SGLang's real HTTP app.

A request reaches the release's own handlers in scheduler, worker and model runner. Those objects are made
without their constructors, around a model that only holds weights.
"""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import sys
import traceback
import types
from collections.abc import AsyncIterator
from typing import Any

from inside import tiny_model
from inside.frameworks.sglang import group, without_card
from inside.protocol import model, output
from inside.stand_ins.cuda import always

ADMIN_KEY = "SGLANG_ADMIN_API_KEY"  # from 1.0 on, a server that has none takes no weights
HTTP_SERVER = "sglang.srt.entrypoints.http_server"
_SAMPLING = "sglang.srt.sampling.sampling_params"
_SCHEDULER = "sglang.srt.managers.scheduler"
_WORKER = "sglang.srt.managers.tp_worker"
_RUNNER = "sglang.srt.model_executor.model_runner"
MODULES = (HTTP_SERVER, _SAMPLING, _SCHEDULER, _WORKER, _RUNNER)  # to import before `install`
# Where later releases keep their settings, and the handlers of the scheduler and of the model runner.
_CONTEXT = "sglang.srt.runtime_context"
_MANAGER = "sglang.srt.managers.scheduler_components.weight_updater"
_UPDATER = "sglang.srt.model_executor.model_runner_components.weight_updater"
# What those modules' questions about the running engine come to, with one rank and a plain model.
_ANSWERS = {
    "assert_weight_cache_inactive": always(None),
    "_unsupported_derived_weight_cache_error": always(None),
    "control_request_barrier": always(None),
    "control_request_all_gather_object": lambda own: [own],
}

choose_platform = without_card


def install() -> None:
    group.start_default_group("gloo")
    logging.getLogger("sglang").addHandler(_CaughtErrors(logging.ERROR))
    context = getattr(sys.modules.get(_CONTEXT), "get_context", always(None))()
    if hasattr(context, "override_server_args"):  # the default settings, where the launcher would put its own
        context.override_server_args(admin_api_key=os.environ[ADMIN_KEY]).install()
    app = sys.modules[HTTP_SERVER]
    app.set_global_state(types.SimpleNamespace(tokenizer_manager=StandInTokenizerManager()))


class SglangStandInModel:
    """A model that keeps the weights that it is given, and computes nothing."""

    def __init__(self) -> None:
        self._weights = model.weights(model.FIRST_TOKEN)

    def load_weights(self, weights: Any) -> None:
        loaded = dict(weights)
        self._weights.update(loaded)
        output.tell("loaded", {name: model.digest(tensor) for name, tensor in loaded.items()})

    def next_token(self) -> int:
        return int(self._weights[tiny_model.HEAD].float().sum(dim=1).argmax())


class StandInTokenizerManager:
    """The real one passes each request to the scheduler's process."""

    def __init__(self) -> None:
        self._model = SglangStandInModel()
        self._scheduler = _scheduler(_worker(self._model))

    def __getattr__(self, name: str) -> Any:
        handle = getattr(self._scheduler, name)

        async def passed_on(request: Any, _: Any = None) -> tuple[bool, str]:
            answer = await asyncio.to_thread(handle, request)
            return answer.success, answer.message

        return passed_on

    async def generate_request(self, request: Any, _: Any = None) -> AsyncIterator[Any]:
        taken = sys.modules[_SAMPLING].SamplingParams(**request.sampling_params)
        settings = {name: getattr(taken, name, None) for name in request.sampling_params}
        output.tell("sampling", {**settings, "max_tokens": taken.max_new_tokens})
        tokens = [(0.0, self._model.next_token(), None)] * taken.max_new_tokens
        yield {"meta_info": {"output_token_logprobs": tokens}}


def _worker(held: SglangStandInModel) -> Any:
    state = {"tp_rank": 0, "device": "cpu", "model": held, "_model_update_group": {}}
    if module := _later(_UPDATER):
        # Beginning and ending undo and redo a quantization, which is the model's affair.
        methods = {"begin_weight_update": always(None), "end_weight_update": always(None)}
        state["weight_updater"] = _bare(module.WeightUpdater, **state, **methods, get_model=always(held))
    runner = _bare(sys.modules[_RUNNER].ModelRunner, **state)
    return _bare(sys.modules[_WORKER].TpModelWorker, model_runner=runner, _model_runner=runner)


def _scheduler(worker: Any) -> Any:
    idle = {"flush_cache": always(True), "wait_for_launched_forward": always(None)}
    real = sys.modules[_SCHEDULER].Scheduler
    scheduler = _bare(real, **idle, tp_worker=worker, record_weight_version_change=always(None))
    if module := _later(_MANAGER):
        return _bare(
            module.SchedulerWeightUpdaterManager,
            **idle,
            tp_worker=worker,
            draft_worker=None,
            scheduler=scheduler,
        )
    return scheduler


def _later(name: str) -> Any:
    """A module of later releases, which the server has imported by now if it has it."""
    module = sys.modules.get(name)
    for function, answer in _ANSWERS.items():
        if hasattr(module, function):
            setattr(module, function, answer)
    return module


def _bare(real: Any, **attributes: Any) -> Any:
    """An object with the methods of `real`, its fields' defaults, and these attributes."""
    fields = dataclasses.fields(real) if dataclasses.is_dataclass(real) else ()
    for field in fields:
        if field.default is not dataclasses.MISSING:
            attributes.setdefault(field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            attributes.setdefault(field.name, field.default_factory())
    unbound = {name: staticmethod(value) if callable(value) else value for name, value in attributes.items()}
    return object.__new__(type(f"StandIn{real.__name__}", (real,), unbound))


class _CaughtErrors(logging.Handler):
    """SGLang logs and answers with an exception's text alone, and only its frames tell whose fault it is."""

    def emit(self, record: logging.LogRecord) -> None:
        if sys.exc_info()[1]:
            traceback.print_exc()
