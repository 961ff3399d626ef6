"""ms-swift: GRPO's client, and `swift rollout`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import RoleSpec
from stackshake.frameworks.base import EntryPoint, Framework

# Where ms-swift 4 keeps each part, and where ms-swift 3 does.
_TRAINERS = ("swift.rlhf_trainers", "swift.trainers.rlhf_trainer")
_ROLLOUTS = ("swift.pipelines.infer.rollout", "swift.llm.infer.rollout")
_ENGINES = ("swift.infer_engine", "swift.llm.infer.infer_engine")
_WEIGHTS = ("init_communicator", "update_named_param")

_ENTRY_POINTS = (
    EntryPoint(
        name="trainer",
        role="trainer",
        places=tuple(f"{package}.grpo_trainer:GRPOTrainer" for package in _TRAINERS),
        needs_engine=False,
        since="3.1.1",
    ),
    EntryPoint(
        name="client",
        role="trainer",
        places=tuple(f"{package}.vllm_client:VLLMClient" for package in _TRAINERS),
        runs=("__init__", *_WEIGHTS),
        since="3.4",
    ),
    EntryPoint(
        name="server",
        role="server",
        places=tuple(f"{module}:SwiftRolloutDeploy" for module in _ROLLOUTS),
        runs=("__init__",),
        since="3.4",
    ),
    EntryPoint(
        name="engine",
        role="server",
        places=tuple(f"{package}.vllm_engine:VllmEngine" for package in _ENGINES),
        runs=("__init__", "_prepare_generation_config", "_add_request"),
        since="3",
    ),
    EntryPoint(
        name="worker extension",
        role="server",
        places=(
            *(f"{module}:WeightSyncWorkerExtension" for module in _ROLLOUTS),
            "trl.scripts.vllm_serve:WeightSyncWorkerExtension",
        ),
        runs=(*_WEIGHTS, "update_flattened_params"),
        since="3.5",
    ),
)

SWIFT = Framework(
    component=COMPONENTS["ms_swift"],
    builds_on=("trl", "vllm"),
    client=RoleSpec(code="frameworks.swift:train", packages=("ms_swift", "vllm")),
    trainer=RoleSpec(code="frameworks.swift:grpo", packages=("ms_swift", "vllm")),
    server=RoleSpec(code="frameworks.swift:serve", packages=("ms_swift", "vllm")),
    since="3.4",
    entry_points=_ENTRY_POINTS,
    client_calls=(
        "__init__",
        *_WEIGHTS,
        "get_engine_type",
        "reset_mm_cache",
        "infer",
        "update_flattened_params",
        "process_weights_after_loading",
        "reset_prefix_cache",
    ),
)
