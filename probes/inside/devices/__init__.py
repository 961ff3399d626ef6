"""The `device` probe. Each module beside this one is an accelerator."""

from __future__ import annotations

from inside.rank import Rank
from inside.wire import Message


def probe(rank: Rank) -> Message:
    import torch

    data = rank.accelerator.describe(rank.card) if rank.on_cards else {}
    with rank.phase("run a kernel", patience=10):  # PTX and NPU operators compile at first use
        values = (torch.arange(64 * 64) % 7).float().reshape(64, 64)
        on_device = values.to(rank.device)
        product = (on_device @ on_device + 1).cpu()
    rank.check_equal(product, values @ values + 1, f"a matrix product on {rank.device}")
    return data
