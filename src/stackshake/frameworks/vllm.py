"""vLLM: its stateless group, the two ways in which it takes weights, and its engine."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import ProbeSpec, RoleSpec
from stackshake.frameworks.base import Framework

_TRANSFER = "vllm.distributed.weight_transfer"


def _probes(library: str) -> tuple[ProbeSpec, ...]:
    return (
        ProbeSpec(
            name="stateless-group",
            code="weights:stateless_group",
            needs=("store",),
            ranks=2,
            vllm=True,
            feature=True,
            since={"vllm": "0.6.4"},
        ),
        # It does not need `nccl`: vLLM may load another library than torch, which is one way to align a pair.
        ProbeSpec(
            name="weight-sync",
            code="weights:weight_sync",
            runs_on="cards",
            needs=("stateless-group", "device"),
            ranks=2,
            vllm=True,
            feature=True,
            since={"vllm": "0.6.5", "vllm_ascend": "0.8.4"},
            weight_sync=True,
        ),
        ProbeSpec(
            name="weight-transfer",
            code="weights:weight_transfer",
            runs_on="cards",
            needs=("device",),
            ranks=2,
            vllm=True,
            feature=True,
            since={"vllm": "0.16", "vllm_ascend": "0.22.1"},
            trainer_hosts=True,
            weight_sync=True,
        ),
        ProbeSpec(
            name="engine",
            code="engine:probe",
            runs_on="either",
            needs=("imports", "abi", "tokenizer", "device", library),
            kinds=("stack",),
            ranks=1,
            vllm=True,
            feature=True,
            since={"vllm": "0.2"},
            deadline=120,
            cards="all",
            env={},
            real_engine=True,
        ),
    )


VLLM = Framework(
    component=COMPONENTS["vllm"],
    probes=_probes,
    preloaded=True,
    inside="frameworks.vllm",
    tokenizer_loaders=(
        "vllm.tokenizers.registry:get_tokenizer",
        "vllm.transformers_utils.tokenizer:get_tokenizer",
    ),
    server=RoleSpec(code="frameworks.vllm_serve:serve", packages=("vllm",)),
    messages={
        "/init_weight_transfer_engine": (
            "init_info",
            tuple(
                f"{_TRANSFER}.{name}:NCCLWeightTransferInitInfo" for name in ("nccl_common", "nccl_engine")
            ),
        ),
        "/update_weights": ("update_info", (f"{_TRANSFER}.nccl_engine:NCCLWeightTransferUpdateInfo",)),
    },
)
