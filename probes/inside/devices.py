"""Opening a card, telling the runner's faults from the stack's, and the `device` probe."""

from __future__ import annotations

import ctypes
import re
import uuid
from collections.abc import Sequence

from inside.rank import ProbeFailure, Rank, RunnerFault
from inside.wire import Message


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
            raise RunnerFault(f"GPU {card} of the sandbox cannot be used: {name} gave CUDA error {code}")
    return f"GPU-{uuid.UUID(bytes=identity.raw)}", version.value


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


def open_npu(card: int) -> str | None:
    import torch

    if not torch.npu.is_available() or torch.npu.device_count() <= card:
        raise RunnerFault(f"NPU {card} of the sandbox cannot be used: it sees {torch.npu.device_count()}")
    torch.npu.set_device(card)
    torch.empty(1, device=f"npu:{card}")
    identity = str(getattr(torch.npu.get_device_properties(card), "uuid", ""))
    return identity if identity.strip("0-") else None  # not every CANN tells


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


def probe(rank: Rank) -> Message:
    import torch

    data: Message = {}
    if rank.backend == "nccl":
        major, minor = torch.cuda.get_device_capability(rank.card)
        built = torch.cuda.get_arch_list()
        data = {"model": torch.cuda.get_device_name(rank.card), "capability": f"sm_{major}{minor}"}
        if built and not runs_on(built, (major, minor)):
            raise ProbeFailure(
                "unsupported-gpu-arch",
                f"{data['model']} is {data['capability']}, and torch is built for {' '.join(built)}",
            )
    elif rank.backend == "hccl":
        data = {"model": torch.npu.get_device_name(rank.card)}
    with rank.phase("run a kernel", patience=10):  # PTX and NPU operators compile at first use
        values = (torch.arange(64 * 64) % 7).float().reshape(64, 64)
        on_device = values.to(rank.device)
        product = (on_device @ on_device + 1).cpu()
    rank.check_equal(product, values @ values + 1, f"a matrix product on {rank.device}")
    return data
