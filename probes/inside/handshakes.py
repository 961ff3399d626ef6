"""torch.distributed's probes. Each takes its backend from the rank, so CPU and cards run the same lines."""

from __future__ import annotations

from typing import Any

from inside.rank import LIBRARY_TIMEOUT, Rank


def store(rank: Rank) -> None:
    shared = rank.store()
    with rank.phase("exchange keys", "rendezvous-timeout"):
        shared.set(f"greeting/{rank.rank}", f"from {rank.rank}")
        got = [shared.get(f"greeting/{peer}") for peer in range(rank.world)]
    rank.check(got == [f"from {peer}".encode() for peer in range(rank.world)], f"the store gave {got}")


def group(rank: Rank) -> None:
    """Values must cross: on a card, forming the group contacts nobody."""
    import torch.distributed as dist

    rank.init_process_group()
    _exchange(rank, rank.device)
    with rank.collective("barrier"):
        dist.barrier()


def subgroups(rank: Rank) -> None:
    """The `subgroups` probe: a group on the accelerator and then one on gloo, as vLLM makes them."""
    import torch.distributed as dist

    rank.init_process_group()
    _exchange(rank, rank.device)
    everyone = list(range(rank.world))
    with rank.phase("new_group on the device", "gloo-connect" if rank.backend == "gloo" else None, 2):
        on_device = dist.new_group(everyone, backend=rank.backend, timeout=LIBRARY_TIMEOUT)
    with rank.phase("new_group(gloo)", "gloo-connect"):
        on_cpu = dist.new_group(everyone, backend="gloo", timeout=LIBRARY_TIMEOUT)
    _exchange(rank, "cpu", on_cpu, " in the gloo group")
    _exchange(rank, rank.device, on_device, " in the device's group")


def _exchange(rank: Rank, device: str, members: Any = None, where: str = "") -> None:
    import torch
    import torch.distributed as dist

    base = torch.arange(1, 1025, dtype=torch.float32)
    values = (base * (rank.rank + 1)).to(device)
    with rank.collective(f"all_reduce{where}"):
        dist.all_reduce(values, group=members)
    rank.check_equal(values.cpu(), base * sum(range(1, rank.world + 1)), f"all_reduce{where}")
    last = rank.world - 1
    values = (base + rank.rank).to(device)
    with rank.collective(f"broadcast{where}"):
        dist.broadcast(values, src=last, group=members)
    rank.check_equal(values.cpu(), base + last, f"broadcast{where}")
