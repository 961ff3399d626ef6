"""What the core asks of an accelerator."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Device:
    accelerator: str  # "cuda" or "ascend"
    index: int  # as nvidia-smi or npu-smi counts it; on Ascend, N of /dev/davinciN
    identity: str  # the GPU's UUID, or the NPU's bus id
    model: str = ""
