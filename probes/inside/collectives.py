"""The `collectives` probe: each operation from one element to 64 MiB, with its values checked."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Any

from inside.rank import Rank
from inside.wire import Message

SIZES = (1, 1 << 10, 1 << 18, 1 << 24)  # float32 elements in the largest buffer of an operation
TIMED_REPEATS = 5

# An operation's call, the tensors that it fills, and what they must then hold.
Prepared = tuple[Callable[[], object], list[Any], list[Any]]


def bus_bandwidth(operation: str, size: int, seconds: float, world: int) -> float:
    """The GB/s as nccl-tests defines them. `size` is the bytes of the whole array, all ranks' parts."""
    share = (world - 1) / world
    factor = {"all_reduce": 2 * share, "all_gather": share, "reduce_scatter": share}.get(operation, 1)
    return size / seconds * factor / 1e9


def _all_reduce(rank: Rank, base: Any) -> Prepared:
    import torch.distributed as dist

    values = base * (rank.rank + 1)
    return lambda: dist.all_reduce(values), [values], [base * sum(range(1, rank.world + 1))]


def _all_gather(rank: Rank, base: Any) -> Prepared:
    import torch.distributed as dist

    part = base[: max(1, len(base) // rank.world)]
    expected = [part + peer for peer in range(rank.world)]
    gathered = [part.new_zeros(len(part)) for _ in expected]
    mine = expected[rank.rank].clone()
    return lambda: dist.all_gather(gathered, mine), gathered, expected


def _broadcast(rank: Rank, base: Any) -> Prepared:
    import torch.distributed as dist

    values = base + rank.rank
    return lambda: dist.broadcast(values, src=0), [values], [base]


def _reduce_scatter(rank: Rank, base: Any) -> Prepared:
    import torch.distributed as dist

    part = base[: max(1, len(base) // rank.world)]
    parts = [part + (peer + rank.rank) for peer in range(rank.world)]
    mine = part.new_zeros(len(part))
    expected = (part + rank.rank) * rank.world + sum(range(rank.world))
    return lambda: dist.reduce_scatter(mine, parts), [mine], [expected]


def _send_recv(rank: Rank, base: Any) -> Prepared:
    import torch.distributed as dist

    after, before = (rank.rank + 1) % rank.world, (rank.rank - 1) % rank.world
    sent, received = base + rank.rank, base.new_zeros(len(base))

    def ring() -> None:
        if rank.rank % 2 == 0:
            dist.send(sent, after)
        dist.recv(received, before)
        if rank.rank % 2:
            dist.send(sent, after)

    return ring, [received], [base + before]


OPERATIONS = {
    "all_gather": _all_gather,
    "all_reduce": _all_reduce,
    "broadcast": _broadcast,
    "reduce_scatter": _reduce_scatter,
    "send_recv": _send_recv,
}


def probe(rank: Rank) -> Message:
    import torch
    import torch.distributed as dist

    rank.init_process_group()
    # A run of small all-gathers, each with its own values, shows ranks that are out of step.
    for step in range(1, 9):
        _run(rank, "all_gather", torch.full((1,), step * 1000.0).to(rank.device))
    bandwidth, left_out = {}, []
    for size in SIZES:
        # Whole numbers, so that sums are exact in any order; a prime period, so that a shift shows.
        base = torch.arange(1, 252, dtype=torch.float32).repeat(size // 251 + 1)[:size].to(rank.device)
        for name in [name for name in OPERATIONS if name not in left_out]:
            try:
                seconds = _run(rank, name, base, timed=size == SIZES[-1])
            except RuntimeError as error:
                lacking = re.search(r"not? support|not implemented", str(error), re.I)
                if not (lacking and rank.backend == "gloo" and name == "reduce_scatter"):
                    raise
                left_out.append(name)
                continue
            bandwidth[name] = round(bus_bandwidth(name, size * 4, seconds, rank.world), 3)
    with rank.collective("barrier"):
        dist.barrier()
    detail = f"{rank.world} ranks on {rank.backend}, all_reduce {bandwidth['all_reduce']} GB/s"
    if left_out:
        detail += f"; this gloo has no {', '.join(left_out)}"
    return {"detail": detail, "bytes": SIZES[-1] * 4, "bus_bandwidth_gb_s": bandwidth, "left_out": left_out}


def _run(rank: Rank, name: str, base: Any, timed: bool = False) -> float:
    """Check one operation, and return the seconds that one call takes."""
    import torch.distributed as dist

    call, filled, expected = OPERATIONS[name](rank, base)
    if timed:
        with rank.collective("barrier"):
            dist.barrier()
    started = time.perf_counter()
    with rank.collective(name):
        call()
    seconds = time.perf_counter() - started
    for got, wanted in zip(filled, expected):
        rank.check_equal(got, wanted, f"{name} of {len(base)} elements")
    if timed and rank.backend != "gloo":  # a card is so fast that one call measures only the launch
        with rank.collective("barrier"):
            dist.barrier()
        with rank.collective(name):
            started = time.perf_counter()
            for _ in range(TIMED_REPEATS):
                call()
            rank.synchronize()
            seconds = (time.perf_counter() - started) / TIMED_REPEATS
    return seconds
