"""NVIDIA GPUs: opening one, telling the runner's faults from the stack's, and finding NCCL."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import uuid
from collections.abc import Sequence
from types import MappingProxyType

from inside import inventory
from inside.accelerator import Accelerator
from inside.errors import ProbeFailure, RunnerFault
from inside.wire import Message

# These come with the driver, so a healthy stack lacks them on a machine without one.
_DRIVER_LIBRARY = re.compile(r"libcuda\.so|libnvidia-")
_DRIVER_SYMBOL = re.compile(r"cu[A-Z]|nvml[A-Z]")
# The library is older than the driver; or it is newer, and this card has no forward compatibility.
_COMPAT_ERRORS = {803: "cuda-compat-shadow", 804: "driver-too-old"}


class Cuda(Accelerator):
    """NVIDIA's GPUs, through torch.cuda and the driver."""

    device_type = "cuda"
    visible_variable = "CUDA_VISIBLE_DEVICES"
    libraries = MappingProxyType({"vllm": ("*.so", "vllm_flash_attn/*.so")})
    connect_patience = 3

    def excuse_symbols(
        self, absent: set[str], undefined: set[tuple[str, str]]
    ) -> tuple[set[str], set[tuple[str, str]]]:
        return (
            {name for name in absent if not _DRIVER_LIBRARY.match(name)},
            {(name, path) for name, path in undefined if not _DRIVER_SYMBOL.match(name)},
        )

    def inventory(self) -> Message:
        cuda, path = inventory.torch_attribute("cuda"), _nccl_path()
        nccl = _nccl_version(path)
        if "torch" in sys.modules and cuda and not nccl:
            nccl, path = _built_in_nccl(), "built into torch"
        return {
            "versions": {"cuda": cuda, "nccl": nccl},
            "nccl_path": path,
            "vllm_nccl": _nccl_version(os.environ.get("VLLM_NCCL_SO_PATH", "")),
        }

    def open(self, card: int) -> str | None:
        return open_gpu(card)

    def identify(self, card: int) -> str | None:
        return ask_driver(card)[0]

    def describe(self, card: int) -> Message:
        import torch

        major, minor = torch.cuda.get_device_capability(card)
        built = torch.cuda.get_arch_list()
        data = {"model": torch.cuda.get_device_name(card), "capability": f"sm_{major}{minor}"}
        if built and not runs_on(built, (major, minor)):
            raise ProbeFailure(
                "unsupported-gpu-arch",
                f"{data['model']} is {data['capability']}, and torch is built for {' '.join(built)}",
            )
        return data

    def collective_limits(self, first: bool, first_of_its_kind: bool) -> tuple[str, float]:
        # NCCL connects lazily, for each kind of operation.
        return "collective-timeout", self.connect_patience if first_of_its_kind else 1

    def synchronize(self) -> None:
        import torch

        torch.cuda.synchronize()


ACCELERATOR = Cuda()


def ask_driver(card: int) -> tuple[str, int]:
    """The GPU's UUID and the newest CUDA that the driver runs (12080 is 12.8), asked without the stack."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise RunnerFault(f"the GPU driver's library does not load in the sandbox: {error}") from None
    device, version, identity = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(driver, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    for name, arguments in (
        ("cuInit", (0,)),
        ("cuDriverGetVersion", (ctypes.byref(version),)),
        ("cuDeviceGet", (ctypes.byref(device), card)),
        (get_uuid, (identity, device)),
    ):
        code = getattr(driver, name)(*arguments)
        if code:
            _blame_compat_library(code)
            raise RunnerFault(f"GPU {card} of the sandbox cannot be used: {name} gave CUDA error {code}")
    return f"GPU-{uuid.UUID(bytes=identity.raw)}", version.value


def _blame_compat_library(code: int) -> None:
    """An image may bring a libcuda of its own. Its refusal of the driver is the stack's failure."""
    own = [path for path in inventory.loaded_libraries() if re.search(r"/compat/.*libcuda\.so", path)]
    if own and code in _COMPAT_ERRORS:
        raise ProbeFailure(
            _COMPAT_ERRORS[code], f"{own[0]} is loaded in place of the driver's library: CUDA error {code}"
        )


def open_gpu(card: int) -> str:
    import torch

    identity, ceiling = ask_driver(card)
    if int(torch.version.cuda.split(".")[0]) > ceiling // 1000:
        raise ProbeFailure(
            "driver-too-old",
            f"torch is built for CUDA {torch.version.cuda}, and the driver goes up to "
            f"CUDA {ceiling // 1000}.{ceiling % 1000 // 10}",
        )
    torch.cuda.set_device(card)
    torch.empty(1, device=f"cuda:{card}")  # makes the context, which is slow, before the clock starts
    return identity


def runs_on(architectures: Sequence[str], capability: tuple[int, int]) -> bool:
    """Machine code runs on later cards of its generation, PTX on all later cards, `sm_90a` on 9.0 alone."""
    for name in architectures:
        match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", name)
        if not match:
            continue
        built = (int(match[2]), int(match[3]))
        any_generation = match[1] == "compute" and not match[4]
        if built == capability or (
            built < capability and match[4] != "a" and (any_generation or built[0] == capability[0])
        ):
            return True
    return False


def _nccl_path() -> str:
    """The library that torch has loaded. Without torch, the one that it would load."""
    paths = [
        path for path in inventory.loaded_libraries() if re.match(r"libnccl[.-]", os.path.basename(path))
    ]
    paths = [path for path in paths if "libnccl-net" not in path]
    preloaded = [path for path in re.split("[ :]", os.environ.get("LD_PRELOAD", "")) if "libnccl." in path]
    if not paths and "torch" not in sys.modules:
        wheels = (os.path.join(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
        paths = [path for path in wheels if os.path.exists(path)]
    return next(iter([path for path in preloaded if _nccl_version(path)] + paths), "")


def _nccl_version(path: str) -> str:
    """Ask the library: torch.cuda.nccl.version() only tells what torch was compiled against."""
    code = ctypes.c_int()
    try:
        if not path or ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code)):
            return ""
    except (OSError, AttributeError):
        return ""
    major, rest = divmod(code.value, 10000 if code.value >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _built_in_nccl() -> str:
    try:
        return ".".join(map(str, sys.modules["torch"].cuda.nccl.version()[:3]))
    except (AttributeError, RuntimeError, TypeError):
        return ""
