"""Importing SGLang as it is imported on a card, where there is none.

Left to itself it takes the branches for other hardware, which import packages that a CUDA stack lacks.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import shutil
import sys
import types
from typing import Any

_CARD = types.SimpleNamespace(
    name="StandIn", major=8, minor=0, total_memory=80 << 30, multi_processor_count=108
)
_ANSWERS = {
    "is_available": True,
    "current_device": 0,
    "device_count": 1,
    "get_device_capability": (_CARD.major, _CARD.minor),
    "get_device_name": _CARD.name,
    "get_device_properties": _CARD,
}


def without_card() -> None:
    """Make SGLang import as it would on a card.

    Call this before anything of `sglang.srt` is imported. A torch without CUDA is left as it is.
    """
    import torch

    if not torch.version.cuda or torch.cuda.is_available():
        return
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, _for_sglang(getattr(torch.cuda, name), answer))
    _leave_out_kernels_that_need_the_driver()
    offer_a_toolkit()


def _for_sglang(real: Any, answer: Any) -> Any:
    """Other packages get the true answer, or they would go on to open the card."""

    @functools.wraps(real)
    def answered(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return answer if caller.partition(".")[0] == "sglang" else real(*arguments, **keywords)

    return answered


def _leave_out_kernels_that_need_the_driver() -> None:
    """The Python half of SGLang's kernel packages stays real, so a name that it lacks is still missed."""
    import torch

    loader: Any = importlib.machinery.ExtensionFileLoader
    create = loader.create_module
    register_fake = getattr(torch.library, "register_fake", None)

    def create_module(self: Any, spec: Any) -> Any:
        try:
            return create(self, spec)
        except ImportError as error:
            if "libcuda.so" not in str(error) or f"{os.sep}sgl_kernel{os.sep}" not in spec.origin:
                raise
            torch.library.register_fake = register_unless_left_out
            return types.ModuleType(spec.name)

    def register_unless_left_out(operator: Any, *arguments: Any, **keywords: Any) -> Any:
        if register_fake and not str(operator).startswith("sgl_kernel::"):
            return register_fake(operator, *arguments, **keywords)
        return lambda function: function

    loader.create_module = create_module


def offer_a_toolkit() -> None:
    """Some of SGLang's kernel packages import only if a toolkit's folder exists. They need nothing in it."""
    import torch

    named = {"CUDA_HOME", "CUDA_PATH"} & set(os.environ)
    if not (named or shutil.which("nvcc") or os.path.isdir("/usr/local/cuda")):
        os.environ["CUDA_HOME"] = os.path.dirname(torch.__file__)
