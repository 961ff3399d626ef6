"""SGLang as a server: its HTTP app, and the process group through which any trainer sends it weights."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import ProbeSpec, RoleSpec
from stackshake.frameworks.base import EntryPoint, Framework

_GROUP = RoleSpec(code="frameworks.sglang.group:probe", packages=("sglang",))

_WEIGHT_UPDATE = ProbeSpec(
    name="weight-update",
    code=_GROUP.code,  # the trainer needs only torch
    roles={"stack": _GROUP, "server": _GROUP},
    runs_on="cards",
    needs=("store", "device"),
    ranks=2,
    trainer_hosts=True,
    weight_sync=True,
)

_ENTRY_POINTS = (
    EntryPoint(
        name="server",
        role="server",
        places=("sglang.srt.entrypoints.http_server:app", "sglang.srt.server:app"),
        engine=None,
    ),
    EntryPoint(
        name="model runner",
        role="server",
        places=("sglang.srt.model_executor.model_runner:ModelRunner",),
        engine=None,
        since="0.3",
    ),
    # The server only warns of a model that does not import, and then says that it is not supported.
    EntryPoint(name="Llama", role="server", places=("sglang.srt.models.llama",), engine=None, since="0.4"),
)

SGLANG = Framework(
    component=COMPONENTS["sglang"],
    probes=lambda library: (_WEIGHT_UPDATE,),
    inside="frameworks.sglang",
    entry_points=_ENTRY_POINTS,
    tokenizer_loaders=(
        "sglang.srt.hf_transformers:get_tokenizer",
        "sglang.srt.utils.hf_transformers_utils:get_tokenizer",
        "sglang.srt.hf_transformers_utils:get_tokenizer",
    ),
    server=RoleSpec(code="frameworks.sglang.server:serve", packages=("sglang",)),
    any_trainer=RoleSpec(code="frameworks.sglang.client:train"),
    since="0.4",
)
