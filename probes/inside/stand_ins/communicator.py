"""A communicator that carries tensors through the store of vLLM's real stateless group."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from inside.errors import ProbeFailure

_HCCL = "vllm_ascend.distributed.device_communicators.pyhccl"


class StandInCommunicator:
    """vLLM's communicator, with its broadcasts carried on CPU."""

    available, disabled = True, False

    def __init__(self, group: Any, device: Any = None, *_: Any, **__: Any) -> None:
        import torch

        self.group, self.rank, self.world_size = group, group.rank, group.world_size
        self.device = torch.device("cpu")
        self._count = 0
        # The real one sends its unique id in this way, and some releases' barriers count such messages.
        group.broadcast_obj(b"unique id" if self.rank == 0 else None, src=0)

    def broadcast(self, tensor: Any, src: int, stream: Any = None) -> None:
        self._count += 1
        key, store = f"stackshake/broadcast/{self._count}", self.group.store
        if self.rank == src:
            store.set(key, to_bytes(tensor))
            store.get(f"{key}/received")
        else:
            fill(tensor, store.get(key))
            store.set(f"{key}/received", b"yes")

    def destroy(self) -> None:
        pass


def install() -> None:
    """Calls of the real classes give the stand-in, wherever those have been imported to."""
    from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator

    classes = [PyNcclCommunicator]
    if _HCCL in sys.modules:
        classes.append(sys.modules[_HCCL].PyHcclCommunicator)
    for real in classes:
        real.__new__ = lambda _, *arguments, **keywords: StandInCommunicator(*arguments, **keywords)


def watch_barriers(report: Callable[[bool], None]) -> None:
    """Report each entry to the group's real barrier, and each exit.

    `report` is told True as this process enters the group's real barrier, and False as it leaves.
    """
    from vllm.distributed.utils import StatelessProcessGroup

    barrier = StatelessProcessGroup.barrier

    def watched(*arguments: Any, **keywords: Any) -> None:
        report(True)
        barrier(*arguments, **keywords)
        report(False)

    StatelessProcessGroup.barrier = watched


def to_bytes(tensor: Any) -> bytes:
    whole = tensor.detach().cpu().contiguous()
    return ctypes.string_at(whole.data_ptr(), whole.numel() * whole.element_size())


def fill(tensor: Any, data: bytes) -> None:
    """Copy received bytes into a tensor of their size.

    Where the sizes differ, NCCL hangs or delivers wrong values.
    """
    import torch

    raw = tensor.view(-1).view(torch.uint8)
    if raw.numel() != len(data):
        raise ProbeFailure(
            "protocol-mismatch", f"the trainer sent {len(data)} bytes where the server expects {raw.numel()}"
        )
    raw.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
