"""verl: it reaches its servers through Ray, so it has no HTTP client for `protocol`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks.base import EntryPoint, Framework

_VLLM = "verl.workers.rollout.vllm_rollout"
_SGLANG = "verl.workers.rollout.sglang_rollout"

_ENTRY_POINTS = (
    EntryPoint(name="trainer", role="trainer", places=("verl.trainer.main_ppo:main",), engine=None),
    EntryPoint(
        name="client",
        role="trainer",
        places=(f"{_VLLM}:ServerAdapter", f"{_VLLM}:vLLMAsyncRollout", f"{_VLLM}:vLLMRollout"),
        runs=(
            f"{_VLLM}.vllm_rollout_spmd:__init__",
            f"{_VLLM}.vllm_rollout_spmd:generate_sequences",
            f"{_VLLM}.vllm_rollout:update_weights",
        ),
    ),
    EntryPoint(
        name="server",
        role="server",
        places=(f"{_VLLM}.vllm_async_server:vLLMHttpServer", f"{_VLLM}.vllm_async_server:AsyncvLLMServer"),
        runs=("launch_server", "run_server", "init_engine", "generate"),
        since="0.4",
    ),
    EntryPoint(
        name="worker extension",
        role="server",
        places=(f"{_VLLM}.utils:vLLMColocateWorkerExtension",),
        runs=("__new__", "update_weights_from_ipc"),
        since="0.7.1",
    ),
    EntryPoint(
        name="client for SGLang",
        role="trainer",
        places=(f"{_SGLANG}.sglang_rollout",),
        engine="sglang",
    ),
)

VERL = Framework(component=COMPONENTS["verl"], entry_points=_ENTRY_POINTS)
