"""ms-swift: GRPO's client, and `swift rollout`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import RoleSpec
from stackshake.frameworks.base import Framework

SWIFT = Framework(
    component=COMPONENTS["ms_swift"],
    builds_on=("trl", "vllm"),
    client=RoleSpec(code="frameworks.swift:train", packages=("ms_swift", "vllm")),
    server=RoleSpec(code="frameworks.swift:serve", packages=("ms_swift", "vllm")),
    since="3.4",
)
