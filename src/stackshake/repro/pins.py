"""Which versions follow from which, offline."""

from stackshake.reports.index import matching, releases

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


def pinned(package: str, version: str, key: str) -> str | None:
    """The version of `key` that a release asks for, itself or through torch_npu or torch."""
    if not (fitting := matching(package, version)):
        return None
    pins = releases(package)[fitting[-1]].pins
    if key in pins:
        return pins[key].removesuffix(".*").partition("+")[0]
    through = next((name for name in ("torch_npu", "torch") if name in pins), None)
    return pinned(through, pins[through], key) if through else None


def pythons_of(package: str, version: str) -> list[str]:
    """Those that a release has wheels for; empty where that is not known or one wheel serves all."""
    fitting = matching(package, version)
    return releases(package)[fitting[-1]].pythons if fitting else []
