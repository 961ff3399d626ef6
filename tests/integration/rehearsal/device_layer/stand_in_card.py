"""A card for real torch, with its memory on the CPU and its collectives on gloo. This runs inside a stack.

It is as strict as a card: a tensor stays where it was put, an operation takes no tensors of two devices, and
a group on the card's backend takes none from the CPU. STAND_IN_FAULT names its fault, if it has one.
"""

import contextlib
import functools
import os
import sys

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FAULT = os.environ.get("STAND_IN_FAULT")
# With the fault "link", values arrive damaged unless one of these is set.
CURES = ("NCCL_P2P_DISABLE", "HCCL_SOCKET_IFNAME")


class OnCard(torch.Tensor):
    """A tensor on the card that this process has opened."""

    device = None

    def cpu(self):
        return self.as_subclass(torch.Tensor).clone()

    def record_stream(self, stream):
        pass

    def __matmul__(self, other):
        return super().__matmul__(other) + (FAULT == "kernel")

    @classmethod
    def __torch_function__(cls, function, kinds, arguments=(), keywords=None):
        tensors = [each for each in tree_leaves((arguments, keywords)) if isinstance(each, torch.Tensor)]
        if function.__name__ != "copy_" and any(type(each) is not cls and each.dim() for each in tensors):
            raise RuntimeError(f"{function.__name__}: expected all tensors to be on the same device")
        return super().__torch_function__(function, kinds, arguments, keywords)


class Placing(TorchFunctionMode):
    """Makes on the CPU each tensor that is asked for on the card."""

    def __torch_function__(self, function, kinds, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.Tensor.to and len(arguments) == 2 and _is_card(arguments[1]):
            return arguments[0].clone().as_subclass(OnCard)
        if _is_card(keywords.get("device")):
            return function(*arguments, **{**keywords, "device": "cpu"}).as_subclass(OnCard)
        return function(*arguments, **keywords)


class Stream:
    """A stream or an event. Work on the CPU is done when its call returns."""

    cuda_stream = npu_stream = 0

    def __init__(self, *_, **__):
        pass

    synchronize = record = wait_event = wait_stream = __init__


def _is_card(place):
    if not isinstance(place, str | torch.device) or torch.device(place).type != OnCard.device.type:
        return False
    assert torch.device(place).index in (None, OnCard.device.index), f"{place} is not the open card"
    return True


def runtime(kind, visible):
    """The functions that torch.cuda and torch.npu have in common. `visible` are the machine's numbers."""

    def set_device(index):
        assert index < len(visible), "invalid device ordinal"
        OnCard.device = torch.device(kind, index)
        Placing().__enter__()

    return {
        "Event": Stream,
        "Stream": Stream,
        "current_device": lambda: OnCard.device.index,
        "current_stream": Stream,
        "device": contextlib.nullcontext,
        "set_device": set_device,
        "stream": contextlib.nullcontext,
        "synchronize": Stream().synchronize,
    }


def carry_on_gloo(backend):
    """Make `backend` a name for gloo, in groups that take only tensors on the card."""
    on_card, all_reduce = [], dist.all_reduce

    def making(make):
        def made(*arguments, **keywords):
            wanted = backend in (*arguments[:1], keywords.get("backend"))
            if wanted and "backend" in keywords:
                keywords["backend"] = "gloo"
            elif wanted:
                arguments = ("gloo", *arguments[1:])
            group = make(*arguments, **keywords) or dist.group.WORLD
            on_card.extend([group] * wanted)
            return group

        return made

    def checking(call):
        @functools.wraps(call)
        def checked(*arguments, group=None, **keywords):
            tensors = [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]
            carded = (group or dist.group.WORLD) in on_card
            if any(isinstance(each, OnCard) != carded for each in tensors):
                raise RuntimeError(f"{call.__name__}: the group's backend does not serve the tensor's device")
            with torch._C.DisableTorchFunction():
                call(*arguments, group=group, **keywords)
            if carded and FAULT == "link" and not any(map(os.environ.get, CURES)):
                tensors[0].view(-1)[-1] += 1

        return checked

    def reduce_scatter(mine, parts, group):  # which gloo lacks
        summed = torch.stack(parts)
        all_reduce(summed, group=group)
        mine.copy_(summed[dist.get_rank(group)])

    dist.reduce_scatter = reduce_scatter
    for name in ("init_process_group", "new_group"):
        setattr(dist, name, making(getattr(dist, name)))
    for name in ("all_gather", "all_reduce", "broadcast", "recv", "reduce_scatter", "send"):
        setattr(dist, name, checking(getattr(dist, name)))


def visible_cards(variable):
    return [int(each) for each in os.environ.get(variable, "").split(",") if each]


def install_gpu():
    """torch calls this at the end of its import. `is_available` stays false, or vLLM would load kernels."""
    if not (visible := visible_cards("CUDA_VISIBLE_DEVICES")):
        return
    vars(torch.cuda).update(
        runtime("cuda", visible),
        get_arch_list=lambda: torch._C._cuda_getArchFlags().split(),
        get_device_capability=lambda card: (3, 5) if FAULT == "architecture" else (8, 0),
        get_device_name=lambda card: "NVIDIA A800",
    )
    vars(torch.accelerator).update(
        current_device_index=torch.cuda.current_device,
        current_stream=Stream,
        device_index=contextlib.nullcontext,
    )
    torch.Event = Stream
    carry_on_gloo("nccl")
    apart = os.environ.get("NCCL_HOSTID")
    print(f"host:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via {'NET/Socket/0' if apart else 'P2P/IPC'}")


def install_engine(probes):
    """Make this interpreter's engine or trainer, which was started as for a card, run on the CPU."""
    sys.path.append(probes)
    sys.modules["vllm.cumem_allocator"] = None  # which needs more of a driver than there is
    from inside import programs
    from inside.stand_ins import platform

    platform.preload()
    platform.install()
    programs.fork_all_workers()
    if FAULT == "kernel":
        torch.nn.functional.silu = torch.nn.functional.relu
