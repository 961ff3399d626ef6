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
