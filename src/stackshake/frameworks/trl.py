"""TRL: GRPO's client, and `trl vllm-serve`, which from 1.11 on only starts `vllm serve`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import RoleSpec
from stackshake.frameworks.base import EntryPoint, Framework, ServerFault

_SERVER = "trl.scripts.vllm_serve"
_WEIGHTS = ("init_communicator", "update_named_param")

_ENTRY_POINTS = (
    EntryPoint(
        name="trainer",
        role="trainer",
        places=("trl.trainer.grpo_trainer:GRPOTrainer",),
        runs=("__init__", "trl.generation.vllm_generation:_init_vllm"),
        needs_engine=False,
        since="0.14",
    ),
    EntryPoint(
        name="trainer",
        role="trainer",
        places=("trl.trainer.ppo_trainer:PPOTrainer",),
        engine=None,
        before="0.14",
    ),
    EntryPoint(
        name="client",
        role="trainer",
        places=("trl.generation.vllm_client:VLLMClient", "trl.extras.vllm_client:VLLMClient"),
        runs=("__init__", *_WEIGHTS),
        since="0.16",
    ),
    EntryPoint(
        name="server", role="server", places=(f"{_SERVER}:main",), runs=("llm_worker", "main"), since="0.16"
    ),
    EntryPoint(
        name="worker extension",
        role="server",
        places=(f"{_SERVER}:WeightSyncWorkerExtension", f"{_SERVER}:WeightSyncWorker"),
        runs=_WEIGHTS,
        since="0.16",
        before="1.11",
    ),
    EntryPoint(name="vllm serve", role="server", places=("vllm.entrypoints.cli.serve",), since="1.11"),
)

# https://github.com/huggingface/trl/pull/3690
_SENDS_DTYPE = ServerFault(
    symbol="vllm.LLM.collective_rpc(torch.dtype)",
    before="0.19.1",
    vllm_since="0.9",
    text="hangs in its first weight sync in server mode: it sends a torch.dtype, which {} does not serialise",
)

TRL = Framework(
    component=COMPONENTS["trl"],
    builds_on=("vllm",),
    client=RoleSpec(code="frameworks.trl:train", packages=("trl", "vllm")),
    trainer=RoleSpec(code="frameworks.trl:grpo", packages=("trl", "vllm")),
    server=RoleSpec(code="frameworks.trl:serve", packages=("trl", "vllm")),
    since="0.16",
    entry_points=_ENTRY_POINTS,
    server_faults=(_SENDS_DTYPE,),
    client_calls=("__init__", *_WEIGHTS, "update_named_params", "generate", "chat", "reset_prefix_cache"),
)
