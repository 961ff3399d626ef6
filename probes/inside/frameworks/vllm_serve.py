"""`vllm serve`: its command, and its side of `protocol` and `rollout`, started as TRL asks."""

from __future__ import annotations

from inside import inventory
from inside.protocol import server
from inside.rank import Rank
from inside.wire import Message

_WHERE_KNOWN = {"weight_transfer_config": '{"backend": "nccl"}', "logprobs_mode": "processed_logprobs"}
_CLI = "vllm.entrypoints.cli.main"


def command(model: str, settings: Message) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}".removesuffix("=True") for name, value in settings.items()]
    if inventory.has_module(_CLI):
        return [_CLI, "serve", model, *flags]
    return ["vllm.entrypoints.openai.api_server", f"--model={model}", *flags]


def serve(rank: Rank) -> Message:
    side = server.Server(rank, ("vllm",))
    known = side.load("vllm.engine.arg_utils").EngineArgs.__dataclass_fields__
    more = {name: value for name, value in _WHERE_KNOWN.items() if name in known}
    return side.run(lambda settings: command(side.model, settings | more), {"VLLM_SERVER_DEV_MODE": "1"})
