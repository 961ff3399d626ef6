"""What the user's `--set` says of Kubernetes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stackshake.catalogue.probes import MOST_RANKS
from stackshake.errors import InputError
from stackshake.runtimes import registry
from stackshake.runtimes.kubernetes.template import read_template
from stackshake.runtimes.scheduled import ClusterSettings, number_in

KEYS = (*ClusterSettings.KEYS, "context", "namespace", "template", "resource", "cards", registry.KEY)


@dataclass(frozen=True, kw_only=True)
class KubernetesSettings:
    """The cluster, and the shape of its pods."""

    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    context: str | None = None
    namespace: str | None = None
    template: Mapping[str, Any] = field(default_factory=dict)
    template_file: str | None = None
    resource: str | None = None  # the cards' name
    cards: int = 0  # the most that a pod asks for
    one_card_will_do: bool = False  # where no node gives two

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "KubernetesSettings":
        namespace, resource, file = map(settings.get, ("namespace", "resource", "template"))
        if namespace and not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
            raise InputError(
                f"--set namespace takes lower-case letters, digits and dashes, not {namespace!r}"
            )
        if resource and not re.fullmatch(r"[a-z0-9][a-z0-9.-]*/[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", resource):
            raise InputError(f"--set resource takes the devices' name, as nvidia.com/gpu, not {resource!r}")
        cards = number_in(settings, "cards", MOST_RANKS)
        if cards and not resource:
            raise InputError("--set cards needs the devices' name too, as --set resource=nvidia.com/gpu")
        return cls(
            cluster=ClusterSettings.of(settings),
            context=settings.get("context"),
            namespace=namespace,
            template=read_template(Path(file).expanduser(), resource) if file else {},
            template_file=file,
            resource=resource,
            cards=(cards or 2) if resource else 0,
            one_card_will_do=bool(resource and not cards),
        )

    @property
    def spec(self) -> Mapping[str, Any]:
        """The template's pod spec."""
        return dict(self.template.get("spec", {}))

    @property
    def container(self) -> Mapping[str, Any]:
        """The template's container."""
        return next(iter(self.spec.get("containers", ())), {})

    @property
    def pulls(self) -> bool:
        """False where the template may have the nodes use an image that no registry has."""
        return bool(self.container.get("imagePullPolicy", "Always") == "Always")
