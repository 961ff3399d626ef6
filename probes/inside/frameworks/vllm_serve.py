"""`vllm serve` in `protocol` and `rollout`, started as TRL's documentation asks."""

from __future__ import annotations

from inside.protocol import server
from inside.rank import Rank
from inside.wire import Message

_WHERE_KNOWN = {"weight_transfer_config": '{"backend": "nccl"}', "logprobs_mode": "processed_logprobs"}


def serve(rank: Rank) -> Message:
    side = server.Server(rank, ("vllm",))
    known = side.load("vllm.engine.arg_utils").EngineArgs.__dataclass_fields__
    settings = {**side.settings, **{name: value for name, value in _WHERE_KNOWN.items() if name in known}}
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in settings.items()]
    return side.run("vllm.entrypoints.cli.main", ["serve", side.model, *flags], {"VLLM_SERVER_DEV_MODE": "1"})
