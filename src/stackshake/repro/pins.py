"""Which versions follow from which, offline."""

# The packages that make a stack, the one that decides the others first.
CORE = ("vllm_ascend", "vllm", "torch_npu", "torch")
# Known to the reader, and installed as `packages`.
TRAINERS = ("trl", "ms_swift", "transformers")
# What an install of each package brings along.
FOLLOWERS = {
    "vllm_ascend": ("vllm", "torch_npu", "torch", "cann"),
    "vllm": ("vllm_ascend", "torch_npu", "torch", "cann", "nccl", "cuda"),
    "torch_npu": ("torch", "cann"),
    "torch": ("torch_npu", "cann", "nccl", "cuda"),
}


def distribution(key: str) -> str:
    return key.replace("_", "-")
