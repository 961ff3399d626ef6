"""The one line that `doctor` prints and `repro` takes back."""

import re
from collections.abc import Mapping

_ORDER = ("python", "torch", "vllm", "nccl", "cuda", "driver", "cann", "torch_npu", "vllm_ascend")
_TRAINERS = ("trl", "ms_swift", "transformers")


def version_string(accelerator: str, arch: str, versions: Mapping[str, str]) -> str:
    fields = {"accelerator": accelerator, "arch": arch} | {
        key: versions.get(key) for key in _ORDER + _TRAINERS
    }
    return " ".join(f"{key}={_one_word(value)}" for key, value in fields.items() if value)


def _one_word(value: str) -> str:
    return re.sub(r"[^\w.+!-]", "_", value)
