"""`vllm serve` in `protocol` and `rollout`, started as TRL's documentation asks."""

from __future__ import annotations

from inside.protocol import server
from inside.rank import Rank
from inside.wire import Message

_WHERE_KNOWN = {"weight_transfer_config": '{"backend": "nccl"}', "logprobs_mode": "processed_logprobs"}


def serve(rank: Rank) -> Message:
    side = server.Server(rank, ("vllm",))
    known = side.load("vllm.engine.arg_utils").EngineArgs.__dataclass_fields__
    settings = {
        "host": side.address,
        "port": side.port,
        "max_model_len": server.MAX_MODEL_LEN,
        "gpu_memory_utilization": server.GPU_MEMORY_UTILIZATION,
        **{name: value for name, value in _WHERE_KNOWN.items() if name in known},
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    arguments = ["serve", side.model, "--enforce-eager", *flags]
    return side.run("vllm.entrypoints.cli.main", arguments, {"VLLM_SERVER_DEV_MODE": "1"})
