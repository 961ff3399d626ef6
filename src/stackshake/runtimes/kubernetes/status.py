"""What a pod's status means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackshake.runtimes.kubernetes.template import CONTAINER

_PULL_FAULTS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_IMAGE = re.compile(
    r"ErrImageNeverPull|InvalidImageName|not found|manifest unknown|denied|unauthorized|no basic auth"
    r"|authentication required|no match for platform|403 Forbidden",
    re.I,
)
_NO_PROGRAM = re.compile(r"executable file .*not found|exec: .*(no such file|permission denied)", re.I)


@dataclass(frozen=True)
class PodStatus:
    """A pod as the API server last showed it."""

    pod: Mapping[str, Any] = field(default_factory=dict)
    gone: bool = False

    @property
    def _status(self) -> Mapping[str, Any]:
        return dict(self.pod.get("status", {}))

    @property
    def _container(self) -> Mapping[str, Any]:
        return next(
            (status for status in self._status.get("containerStatuses", ()) if status["name"] == CONTAINER),
            {},
        )

    def _state(self, name: str) -> Mapping[str, Any]:
        return dict(self._container.get("state", {}).get(name, {}))

    def _condition(self, kind: str, status: str) -> Mapping[str, Any]:
        conditions = self._status.get("conditions", ())
        return next((entry for entry in conditions if (entry["type"], entry["status"]) == (kind, status)), {})

    @property
    def node(self) -> str:
        return str(self.pod.get("spec", {}).get("nodeName", ""))

    @property
    def image_id(self) -> str:
        """The image that it runs, mostly as `REPOSITORY@sha256:...`. Empty until the container is made."""
        return str(self._container.get("imageID", "")).rpartition("://")[2]

    @property
    def running(self) -> bool:
        return bool(self._state("running"))

    @property
    def exited(self) -> bool:
        return bool(self._state("terminated"))

    @property
    def over(self) -> bool:
        """Whether nothing more will run in it."""
        return self.gone or self.exited or self._status.get("phase") in ("Succeeded", "Failed")

    @property
    def node_lost(self) -> bool:
        """Whether the control plane has marked it unready, and not its kubelet."""
        unready = self._condition("Ready", "False")
        by_gate = unready.get("reason") == "ReadinessGatesNotReady"
        return bool(unready and not by_gate and self._condition("ContainersReady", "True"))

    @property
    def disruption(self) -> str:
        """Why the cluster has ended it or is ending it, or nothing."""
        if said := _said(self._condition("DisruptionTarget", "True")) or _said(self._status):
            return said
        if self.node_lost:
            return "NodeNotReady: its node has stopped answering"
        if self.gone or "deletionTimestamp" in self.pod.get("metadata", {}):
            return "it was deleted"
        if self._state("terminated").get("reason") == "OOMKilled":
            return "OOMKilled: it ran out of memory"
        return ""

    @property
    def unschedulable(self) -> bool:
        return self._condition("PodScheduled", "False").get("reason") == "Unschedulable"

    @property
    def pull_fault(self) -> str:
        waiting = self._state("waiting")
        return _said(waiting) if waiting.get("reason") in _PULL_FAULTS else ""

    @property
    def lacks_image(self) -> bool:
        """Whether pulling again would not help."""
        return bool(_NO_IMAGE.search(self.pull_fault))

    @property
    def lacks_program(self) -> bool:
        """Whether its command does not exist. containerd ends such a container, and CRI-O never makes it."""
        return bool(_NO_PROGRAM.search(_said(self._state("terminated") or self._state("waiting"))))

    @property
    def start_fault(self) -> str:
        """Why its container could not be started, though its image is there."""
        state = self._state("terminated") or self._state("waiting")
        faults = ("StartError", "ContainerCannotRun", "CreateContainerError", "CreateContainerConfigError")
        return _said(state) if state.get("reason") in faults else ""

    @property
    def reason(self) -> str:
        """The cluster's own words for where it stands."""
        ended = self._state("terminated")
        return (
            self.disruption
            or self.start_fault
            or (f"{_said(ended)}, with exit code {ended.get('exitCode')}" if ended else "")
            or _said(self._state("waiting"))
            or _said(self._condition("PodScheduled", "False"))
            or f"it is {self._status.get('phase', 'not known to the API server')}"
        )


def _said(part: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (part.get("reason"), part.get("message"))))
