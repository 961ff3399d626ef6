"""Whose fault an error is: one stack's, the two sides' together, or only the stand-ins'."""

from __future__ import annotations

import re
from pathlib import Path

from inside.protocol.output import Error

_OURS = str(Path(__file__).resolve().parents[1])
_NO_CARD = re.compile(
    r"libcuda\.so|no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|CUDA (driver|error)|NVML"
    r"|infer device type|libascend|libhccl|torch_npu|_OpNamespace|StandIn",
    re.I,
)
# vLLM's code that works on what the stand-ins made up.
_FED_BY_STAND_INS = re.compile(r"/vllm/(v1/engine/output_processor|model_executor/|platforms/)")
_GONE = re.compile(
    r"ImportError: cannot import name|No module named '\w+\.|unexpected keyword argument"
    r"|AttributeError: (?!'NoneType')|required (positional|keyword-only) argument",
    re.I,
)
# vLLM hands a framework's keywords on to these classes, so their refusal is raised within vLLM.
_PASSED_ON = re.compile(r"(Args|Config|Params)\.__init__\(\) got an unexpected keyword argument")
_UNFORESEEN = (
    "AssertionError",
    "AttributeError",
    "IndexError",
    "KeyError",
    "NotImplementedError",
    "TypeError",
)
_IMPORT = re.compile(r"^(ImportError|ModuleNotFoundError)|\bpip install\b")
_NO_COMPILER = re.compile(r"\bnvcc\b|CUDA_HOME|find (a )?C compiler|Python\.h|\bninja\b", re.I)
NEEDS_TOOLKIT = "it compiles kernels, and needs a `base` image with a CUDA toolkit"
_KERNELS = re.compile(r"vllm\._\w*C\w*|flash_attn|flashinfer|libcudart|deep_gemm")
# The code of a real engine that works on the card, and so on the stand-ins for it.
_DRIVES_THE_CARD = re.compile(
    r"/vllm/(v1/(worker|attention|sample|executor)/|v1/kv_cache|v1/core/kv_cache_utils|worker/|attention/|platforms/"
    r"|compilation/|kernels/|ir/|triton_utils/|device_allocator/|_custom_ops|utils/(mem|torch|platform|cpu)_"
    r"|distributed/device_communicators/|model_executor/(custom_op|warmup/|layers/(attention|utils)))"
)
_ABOUT_THE_CARD = re.compile(
    r"platform|device|\bcpu\b|gpu|cuda|triton|backend|\bV[01]\b|compil|swap space|bf16|float(16|32)", re.I
)
_OF_TRANSFORMERS = re.compile(r"'(Llama|PreTrained|Tokenizers)\w*' object has no attribute", re.I)


def is_probes_own(error: Error, on_cpu: bool, starting: bool) -> bool:
    """Whether an error of a real engine or trainer may come of the probe, and not of the stack.

    `starting`: the engine was at work that the stand-ins are not yet known to fit.
    """
    if _is_verdict(error) or _is_message_refused(error):
        return False
    # An error within torch or the standard library is its caller's.
    callers = [
        file for file, _ in error.frames if re.search(r"-packages/(?!torch/)", file) or file.startswith(_OURS)
    ]
    place = callers[-1] if callers else ""
    # A server may have taken the port that was free a moment ago.
    if "address already in use" in error.text.lower():
        return True
    if not on_cpu:
        return place.startswith(_OURS)
    if _NO_CARD.search(error.text) or _KERNELS.search(error.text):
        return True
    if _is_gloos(error):
        return False
    if place.startswith(_OURS):
        return True
    if _IMPORT.search(error.text) or _PASSED_ON.search(error.text) or _OF_TRANSFORMERS.search(error.text):
        return False
    if "/triton/" in place:
        return True
    if not starting:
        return False
    if not error.frames:  # it died without a word
        return True
    return bool(_DRIVES_THE_CARD.search(place) or _ABOUT_THE_CARD.search(error.text))


def comes_of_mocks(error: Error) -> bool:
    """Whether the error is surely one that a GPU would not give."""
    if _is_verdict(error) or _is_gloos(error):
        return False
    raised_by_mock = bool(error.frames) and error.frames[-1][0].startswith(f"{_OURS}/stand_ins/")
    return raised_by_mock or bool(_NO_CARD.search(error.text))


def needs_compiler(error: Error) -> bool:
    """Whether a kernel was to be compiled where there is no compiler or CUDA toolkit."""
    return bool(_NO_COMPILER.search(error.text)) or any("cuda_home" in name for _, name in error.frames)


def _is_gloos(error: Error) -> bool:
    """Whether the workers could not form or use a group on gloo, as they do beside a card too."""
    return bool(re.search(r"Dist(Network|Store)Error|third_party/gloo|Socket Timeout", error.text))


def is_stand_ins(error: Error, starting: bool) -> bool:
    """Whether the error might not arise on a card. While the server starts, any might but a missing name."""
    if _is_verdict(error) or _is_message_refused(error):
        return False
    files = [file for file, _ in error.frames] or [""]
    if _NO_CARD.search(error.text):
        return True
    if _IMPORT.search(error.text) and not files[-1].startswith(_OURS):
        return False
    if files[-1].startswith(_OURS) or any(_FED_BY_STAND_INS.search(file) for file in files):
        return True
    if starting and not _GONE.search(error.text):
        return True
    if _PASSED_ON.search(error.text):
        return False
    # vLLM is taken to agree with itself, so such an error within it comes of something that is stood in for.
    callers = [file for file, name in error.frames if name != "__getattr__" or "/vllm/" not in file] or [""]
    return error.text.startswith(_UNFORESEEN) and bool(re.search(r"-packages/(vllm|torch)/", callers[-1]))


def failure(error: Error, starting: bool) -> str | None:
    """The id for an error that is the stacks' own. None leaves it to the catalogue's signatures."""
    if _is_message_refused(error) or _is_verdict(error):
        return "protocol-mismatch"
    if _GONE.search(error.text):
        return "api-mismatch"
    if _IMPORT.search(error.text):
        return "import-error"
    return None if starting else "protocol-mismatch"


def describe(error: Error) -> str:
    text = re.sub(r"^[\w.]*ProbeFailure: | \(/\S+\.py\)", "", error.text)[:240]
    places = [(file, name) for file, name in error.frames if "-packages/" in file]
    if not places or _is_verdict(error):
        return text
    file, name = places[-1]
    return f"{text}, in {file.rpartition('-packages/')[2]}" + (f":{name}" if name.isidentifier() else "")


def _is_verdict(error: Error) -> bool:
    return error.text.partition(":")[0].endswith("ProbeFailure")


def _is_message_refused(error: Error) -> bool:
    return any(re.fullmatch(r"parse_\w+_info", name) for _, name in error.frames)
