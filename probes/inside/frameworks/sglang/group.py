"""SGLang's weight-update group, and the `weight-update` probe, which forms it on cards.

It is a torch process group beside each side's default one. The trainer is its rank 0 and hosts its store.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterable
from typing import Any

from inside import weights
from inside.frameworks.sglang.no_card import offer_a_toolkit, without_card
from inside.rank import LIBRARY_TIMEOUT, Rank
from inside.wire import Message

NAME = "weight_update_group"
# SGLang's engine sets these as it starts, and the trainers that are made for it set the first to match.
_SERVER_SETTINGS = {"NCCL_CUMEM_ENABLE": "0", "NCCL_NVLS_ENABLE": "0"}
_TRAINER_SETTINGS = {"NCCL_CUMEM_ENABLE": "0"}


def probe(rank: Rank) -> Message:
    """The tensors of `weight-sync`, sent as SGLang takes them: all broadcasts begin before one is awaited."""
    apply_settings(serving=rank.rank > 0)
    if rank.on_cards:
        offer_a_toolkit()
    else:
        without_card()
    if rank.rank:
        rank.load("sglang.srt.model_executor.model_runner")  # with its kernels, as a server has by now
    create = own_function(rank) if rank.rank or has_sglang() else as_trainers_do
    rank.exchange()  # neither side's imports count against the rendezvous
    with rank.phase("rendezvous", "rendezvous-timeout"):
        start_default_group(rank.backend)
        group = rank.keep(join(create, rank.backend, rank.host, rank.port(), rank.rank))
    tensors = weights.sample_weights(rank, sender=0)
    with rank.collective("broadcast"):
        broadcast(group, (tensor for _, tensor, _ in tensors))
    for name, tensor, expected in tensors:
        rank.check_equal(tensor.cpu(), expected, name)
    return {"detail": "" if has_sglang() else "the trainer joined with torch alone"}


def has_sglang() -> bool:
    return importlib.util.find_spec("sglang") is not None


def apply_settings(serving: bool) -> None:
    for name, value in (_SERVER_SETTINGS if serving else _TRAINER_SETTINGS).items():
        os.environ.setdefault(name, value)


def own_function(rank: Rank) -> Callable[..., Any]:
    """The installed SGLang's `init_custom_process_group`."""
    found: Callable[..., Any] | None = getattr(
        rank.load("sglang.srt.utils"), "init_custom_process_group", None
    )
    return found or rank.skip("this SGLang has no init_custom_process_group in sglang.srt.utils")


def as_trainers_do(*, backend: str, init_method: str, world_size: int, rank: int, group_name: str) -> Any:
    """The group as a trainer without SGLang makes it. torch has no public call for one beside the default."""
    from torch.distributed import distributed_c10d as c10d

    store, _, _ = next(c10d.rendezvous(init_method, rank, world_size, timeout=LIBRARY_TIMEOUT))
    place: tuple[Any, ...] = (
        world_size,
        rank,
        [],
        c10d.Backend(backend),
        c10d.PrefixStore(group_name, store),
    )
    group, _ = c10d._new_process_group_helper(*place, group_name=group_name, timeout=LIBRARY_TIMEOUT)
    c10d._world.pg_group_ranks[group] = {member: member for member in range(world_size)}
    return group


def start_default_group(backend: str) -> None:
    """Each side has one of its own, which here has a single rank."""
    import torch.distributed as dist

    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)


def join(create: Callable[..., Any], backend: str, host: str, port: int, rank: int) -> Any:
    address = f"[{host}]" if ":" in host else host
    return create(
        backend=backend, init_method=f"tcp://{address}:{port}", world_size=2, rank=rank, group_name=NAME
    )


def broadcast(group: Any, tensors: Iterable[Any]) -> None:
    import torch.distributed as dist

    for work in [dist.broadcast(tensor, src=0, group=group, async_op=True) for tensor in tensors]:
        work.wait()
