"""TRL: GRPO's client, and `trl vllm-serve`, which from 1.11 on only starts `vllm serve`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import RoleSpec
from stackshake.frameworks.base import Framework

TRL = Framework(
    component=COMPONENTS["trl"],
    builds_on=("vllm",),
    client=RoleSpec(code="frameworks.trl:train", packages=("trl", "vllm")),
    server=RoleSpec(code="frameworks.trl:serve", packages=("trl", "vllm")),
    since="0.16",
)
