"""The few calls to CUDA that a weight sync makes, answered on CPU."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import types
import uuid
from typing import Any


class StandInStream:
    """A stream or an event. Work on CPU is done when its call returns, so there is nothing to wait for."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    synchronize = record = wait = wait_event = wait_stream = __exit__ = __init__

    def __enter__(self) -> StandInStream:
        return self


def install() -> None:
    """Replace the parts of torch.cuda that the frameworks call.

    Call this after the imports. `is_available` stays false, or later ones would load kernels.
    """
    import torch

    card = types.SimpleNamespace(uuid=uuid.uuid4(), multi_processor_count=1)
    answers = {
        "current_device": 0,
        "current_device_index": 0,
        "current_stream": StandInStream(),
        "default_stream": StandInStream(),
        "device_count": 1,
        "device_index": contextlib.nullcontext(),
        "empty_cache": None,
        "get_device_properties": card,
        "is_available": False,
        "set_device": None,
        "set_device_index": None,
        "set_stream": None,
        "stream": contextlib.nullcontext(),
        "synchronize": None,
    }
    for module in (torch.cuda, getattr(torch, "accelerator", None)):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, always(answer))
    torch.cuda.Stream = torch.cuda.Event = torch.Event = StandInStream
    torch.cpu.device = always(contextlib.nullcontext())  # for code that takes torch.cpu for torch.cuda
    torch.Tensor.record_stream = always(None)
    torch.empty = _on_cpu(torch.empty)


def hide_libraries_that_need_the_driver() -> None:
    """vLLM does without an extension that is absent, but not without one that cannot load."""
    create = importlib.machinery.ExtensionFileLoader.create_module

    def create_module(loader: Any, spec: Any) -> Any:
        try:
            return create(loader, spec)
        except ImportError as error:
            if "libcuda.so" in str(error):
                raise ModuleNotFoundError(str(error), name=spec.name) from None
            raise

    importlib.machinery.ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]


def always(answer: Any) -> Any:
    return lambda *_, **__: answer


def _on_cpu(make: Any) -> Any:
    @functools.wraps(make)
    def made(*arguments: Any, **keywords: Any) -> Any:
        if str(keywords.get("device")).startswith("cuda"):
            keywords["device"] = "cpu"
        return make(*arguments, **keywords)

    return made
