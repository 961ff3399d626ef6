"""The manifest of one pod. Without a template it keeps to the Baseline policy."""

import uuid
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stackshake.accelerators import by_accelerator
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.kubernetes.template import CONTAINER, merged

LABEL, OWNER = "app.kubernetes.io/managed-by", "stackshake"
PATIENCE = "stackshake/queue-timeout"  # an annotation: the seconds after which nobody waits for its start
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_LONGEST_CELL = 3600
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True, kw_only=True)
class PodRequest:
    """What one pod runs, and where."""

    image: str
    command: Sequence[str]
    attached: bool = True  # it reads the input of the first client that attaches, and no other's
    cards: int = 0
    arch: str | None = None
    on_node: str | None = None
    not_on_node: str | None = None
    optional: bool = False  # it is soon given up if no node has its cards


def manifest_of(request: PodRequest, settings: KubernetesSettings) -> dict[str, Any]:
    """Our defaults, under the user's template, under what a sandbox depends on."""
    container: dict[str, Any] = {
        "name": CONTAINER,
        "image": request.image,
        # The kubelet would put a variable's value in the place of $(NAME).
        "command": [word.replace("$", "$$") for word in request.command],
        "stdin": request.attached,
        "stdinOnce": request.attached,
    }
    if request.cards:
        container["resources"] = {"limits": {settings.resource: str(request.cards)}}
    else:
        # An image may name all cards, which a node's runtime then hands out behind the scheduler's back.
        hidden = (item for kind, none in by_accelerator(()) for item in kind.access(none).env.items())
        container["env"] = [{"name": name, "value": value} for name, value in hidden]
    metadata = {
        "name": f"stackshake-{uuid.uuid4().hex[:10]}",
        "labels": {LABEL: OWNER},
        "annotations": {PATIENCE: str(settings.cluster.queue_timeout)},
    }
    spec = {"restartPolicy": "Never", "containers": [container]}
    own = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    pod: dict[str, Any] = deepcopy(merged(merged(_defaults(request, settings), dict(settings.template)), own))
    if request.on_node:
        _require_node(pod["spec"], "In", request.on_node)
    if request.not_on_node:
        _require_node(pod["spec"], "NotIn", request.not_on_node)
    return pod


def _defaults(request: PodRequest, settings: KubernetesSettings) -> dict[str, Any]:
    container: dict[str, Any] = {
        "name": CONTAINER,
        "workingDir": "/",
        "imagePullPolicy": "IfNotPresent" if "@" in request.image else "Always",
    }
    spec: dict[str, Any] = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service called vllm would set VLLM_PORT to a URL
        "terminationGracePeriodSeconds": 10,
        # It also ends a pod whose image never comes, which would hold its cards for ever.
        "activeDeadlineSeconds": settings.cluster.queue_timeout + _LONGEST_CELL,
    }
    if arch := _ARCHITECTURES.get(request.arch or ""):
        spec["nodeSelector"] = {"kubernetes.io/arch": arch}
    if not settings.spec.get("hostPID"):
        spec["shareProcessNamespace"] = True  # so that the agent is not process 1
    mounts = settings.container.get("volumeMounts", ())
    if not settings.spec.get("hostIPC") and not any(
        mount.get("mountPath") == _SHARED_MEMORY for mount in mounts
    ):
        spec["volumes"] = [{"name": "stackshake-shm", "emptyDir": {"medium": "Memory", "sizeLimit": "8Gi"}}]
        container["volumeMounts"] = [{"name": "stackshake-shm", "mountPath": _SHARED_MEMORY}]
    # A service mesh's proxy between two ranks would be blamed on their stacks.
    metadata = {
        "labels": {"sidecar.istio.io/inject": "false"},
        "annotations": {"linkerd.io/inject": "disabled"},
    }
    return {"metadata": metadata, "spec": spec}


def _require_node(spec: dict[str, Any], operator: str, node: str) -> None:
    """Add a condition on the node to each of the user's terms, of which a node needs to meet only one."""
    required = spec
    for key in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        required = required.setdefault(key, {})
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    for term in required["nodeSelectorTerms"]:
        term.setdefault("matchFields", []).append(
            {"key": "metadata.name", "operator": operator, "values": [node]}
        )
