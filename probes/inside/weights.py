"""vLLM's probes: its stateless group, and the two ways in which a trainer sends weights to it."""

from __future__ import annotations

import importlib.util
from typing import Any

from inside.rank import ProbeFailure, Rank
from inside.wire import Message

# Name, dtype and shape. The largest spans several of NCCL's buffers. The sizes also tell packed layouts
# apart: some releases split a tensor that exceeds the buffer, and pad one that is no multiple of 16 bytes.
TENSORS = (
    ("embed.weight", "bfloat16", (4096, 1024)),
    ("norm.weight", "float32", (1024,)),
    ("head.weight", "float32", (512, 1000)),
    ("head.bias", "bfloat16", (7,)),
    ("head.scale", "bfloat16", (8,)),  # no wider than the one before: without padding it is viewed in place
)
PACKED_BUFFER = 4 << 20
# Where only a few keys cross an open connection, half a deadline settles it.
_BRIEF = 0.5
_NATIVE = "vllm.distributed.weight_transfer"


def stateless_group(rank: Rank) -> None:
    group = _join(rank)
    with rank.phase("broadcast_obj", "rendezvous-timeout"):
        got = group.broadcast_obj({"from": 0} if rank.rank == 0 else None, src=0)
    rank.check(got == {"from": 0}, f"broadcast_obj gave {got!r}")
    # The second barrier and the all-gather after it catch a first one that left the counters uneven.
    for number in (1, 2):
        with rank.phase(f"all_gather_obj #{number}", "barrier-mismatch" if number > 1 else None, _BRIEF):
            got = group.all_gather_obj((number, rank.rank))
        rank.check(got == [(number, peer) for peer in range(rank.world)], f"all_gather_obj gave {got!r}")
        with rank.phase(f"barrier #{number}", "barrier-mismatch", _BRIEF):
            group.barrier()


def weight_sync(rank: Rank) -> None:
    """The `weight-sync` probe.

    As ms-swift, and TRL up to 1.10: the server hosts the store, and the trainer is the last rank.
    """
    communicator = _communicator(rank, _join(rank))
    trainer = rank.world - 1
    for name, tensor, expected in sample_weights(rank, trainer):
        with rank.collective("broadcast"):
            communicator.broadcast(tensor, src=trainer)
        with rank.phase(f"barrier after {name}", "barrier-mismatch"):
            communicator.group.barrier()
        rank.check_equal(tensor.cpu(), expected, name)


def weight_transfer(rank: Rank) -> Message:
    """vLLM's own transfer: the trainer is rank 0 and hosts the store, and no barrier follows a tensor.

    TRL uses it from 1.11 on.
    """
    native = rank.accelerator.vllm_package == "vllm"
    if native and rank.load(_NATIVE) and importlib.util.find_spec(f"{_NATIVE}.nccl_common"):
        common = rank.load(f"{_NATIVE}.nccl_common")
        with rank.phase("create the communicator", patience=3):
            communicator = common.stateless_init_process_group(
                rank.host, rank.port(), rank.rank, rank.world, rank.device
            )
        _require_enabled(rank.keep(communicator))
    else:  # the first releases with this transfer, and Ascend's, call the same two classes
        communicator = _communicator(rank, _join(rank))
    for name, tensor, expected in sample_weights(rank, 0):
        with rank.collective("broadcast"):
            communicator.broadcast(tensor, src=0)
        rank.check_equal(tensor.cpu(), expected, name)
    if rank.on_cards:  # the packing code needs a card's streams
        _packed_broadcast(rank, communicator)
    return {"packed": rank.on_cards}


class _ChunkRecorder:
    """A communicator that sends nothing, and notes the bytes of each broadcast."""

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self.sizes: list[int] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._communicator, name)

    def broadcast(self, tensor: Any, *args: Any, **kwargs: Any) -> None:
        self.sizes.append(tensor.numel() * tensor.element_size())


def _packed_broadcast(rank: Rank, communicator: Any) -> None:
    """Each side computes the chunks with its own release. They are compared first, as unequal ones hang."""
    module = rank.load(f"{rank.accelerator.vllm_package}.distributed.weight_transfer.packed_tensor")
    weights, recorder = sample_weights(rank, 0), _ChunkRecorder(communicator)
    with rank.phase("lay out the packed chunks", patience=3):
        _run_packed(rank, module, recorder, weights)
        sent, awaited = rank.exchange(recorder.sizes)[:2]
    if sent != awaited:
        raise ProbeFailure(
            "protocol-mismatch",
            f"the trainer packs the weights into chunks of {sent} bytes, and the server expects {awaited}",
        )
    with rank.collective("packed broadcast"):
        received = _run_packed(rank, module, communicator, weights)
    if rank.rank == 0:  # the sender
        return
    for name, _, expected in weights:
        rank.check(name in received, f"the packed broadcast did not deliver {name}")
        rank.check_equal(received[name].cpu(), expected, f"{name}, packed")


def _run_packed(rank: Rank, module: Any, group: Any, weights: list[tuple[str, Any, Any]]) -> dict[str, Any]:
    """This rank's end of a packed broadcast. Returns the tensors that it received."""
    end = "consumer" if rank.rank else "producer"
    call = getattr(module, f"packed_nccl_broadcast_{end}", None) or getattr(module, f"packed_broadcast_{end}")
    received: dict[str, Any] = {}
    if rank.rank == 0:
        call(
            iterator=iter([(name, tensor) for name, tensor, _ in weights]),
            group=group,
            src=0,
            post_iter_func=lambda item: item[1],
            buffer_size_bytes=PACKED_BUFFER,
        )
    else:
        call(
            iterator=iter([(name, (list(tensor.shape), tensor.dtype)) for name, tensor, _ in weights]),
            group=group,
            src=0,
            post_unpack_func=lambda items: received.update((name, t.clone()) for name, t in items),
            buffer_size_bytes=PACKED_BUFFER,
        )
    return received


def _join(rank: Rank) -> Any:
    from vllm.distributed.utils import StatelessProcessGroup

    with rank.phase("rendezvous", "rendezvous-timeout"):
        return rank.keep(
            StatelessProcessGroup.create(
                host=rank.host, port=rank.port(), rank=rank.rank, world_size=rank.world
            )
        )


def _communicator(rank: Rank, group: Any) -> Any:
    own, (module, name) = rank.accelerator, rank.accelerator.vllm_communicator
    kind = getattr(rank.load(f"{own.vllm_package}.distributed.device_communicators.{module}"), name)
    with rank.phase("create the communicator", own.connect_hang, own.connect_patience):
        communicator = kind(group, device=rank.device)
    _require_enabled(communicator)
    return rank.keep(communicator)


def _require_enabled(communicator: Any) -> None:
    # Up to 0.6 it starts out disabled, for the sake of CUDA graphs, and `available` tells the truth.
    if communicator.available and hasattr(communicator, "change_state"):
        communicator.disabled = False
    if communicator.disabled:
        raise ProbeFailure(
            "communicator-disabled",
            f"{type(communicator).__name__} switched itself off, so its broadcasts would send nothing",
        )


def sample_weights(rank: Rank, sender: int) -> list[tuple[str, Any, Any]]:
    """Each tensor's name, this rank's copy on its device, and what the sender's holds."""
    import torch

    weights = []
    for offset, (name, dtype, shape) in enumerate(TENSORS):
        # Not random: two torch releases need not draw the same numbers. All are exact in bfloat16.
        count = torch.Size(shape).numel()
        expected = ((torch.arange(count) + offset) % 251 + 1).to(getattr(torch, dtype)).reshape(shape)
        mine = expected.clone() if rank.rank == sender else torch.zeros_like(expected)
        weights.append((name, mine.to(rank.device), expected))
    return weights
