"""One pod: creating it, following its status, and deleting it however this process ends."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.command import Watchdog
from stackshake.runtimes.kubernetes.kubectl import Kubectl, Refusal
from stackshake.runtimes.kubernetes.manifest import LABEL, OWNER, PATIENCE, PodRequest, manifest_of
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.kubernetes.status import PodStatus
from stackshake.runtimes.kubernetes.template import CONTAINER
from stackshake.util.text import line

_RETRIES = 120  # seconds for which the kubelet may try again after a fault that can pass
_OPTIONAL_WAIT = 60  # seconds for which an optional pod waits for a node
_NODE_COMING = {"TriggeredScaleUp", "Nominated"}  # the events of the cluster autoscaler, and of Karpenter
_FULL = re.compile(r"exceeded quota|cannot be fulfilled on resourcequotas")
_MALFORMED = re.compile(r"\(BadRequest\)|is invalid|error validating data")
_STALE = 600  # seconds, which also cover a clock that is a little off


class NoImage(RunnerError):
    """A pod's image cannot be pulled."""


class NoNode(RunnerError):
    """No node can take an optional pod."""


class Pod:
    """A pod that this process has asked for. `close` deletes it."""

    def __init__(self, kubectl: Kubectl, settings: KubernetesSettings, request: PodRequest) -> None:
        self.kubectl = kubectl
        self._settings = settings
        self._optional = request.optional
        self._manifest = manifest_of(request, settings)
        self.name: str = self._manifest["metadata"]["name"]
        self.status = PodStatus()
        self.on_loss: Callable[[], None] = lambda: None  # is called once its node or the pod itself is gone
        self._watch: subprocess.Popen[bytes] | None = None
        self._watch_fault = ""
        self._guard = threading.Lock()
        self._closed = threading.Event()
        delete = kubectl.command("delete", "pod", self.name, "--wait=false", "--ignore-not-found")
        self._watchdog = Watchdog(delete, kubectl.env)

    def start(self, until: Callable[[PodStatus], bool], stopped: threading.Event) -> PodStatus:
        """Create it, and wait for a status. Raises RunnerError, with the cluster's reason, if none comes."""
        seconds = self._settings.cluster.queue_timeout
        due = time.monotonic() + seconds
        self._create(due, stopped)
        threading.Thread(target=self._follow, daemon=True).start()
        retried_until, pull_fault = float("inf"), ""
        given_up_at = min(due, time.monotonic() + _OPTIONAL_WAIT) if self._optional else float("inf")
        while not until(status := self.status):
            now = time.monotonic()
            if status.pull_fault or status.start_fault or self._watch_fault:
                retried_until = min(retried_until, now + _RETRIES)
            if status.pull_fault and (not pull_fault or status.pull_fault.startswith("Err")):
                pull_fault = status.pull_fault  # a back-off need not say what it was after
            if status.lacks_image or (status.pull_fault and now > min(due, retried_until)):
                raise NoImage(f"{self} cannot get its image: {line(pull_fault, 700)}")
            if status.over or status.lacks_program or (status.start_fault and now > retried_until):
                raise RunnerError(f"{self} did not start: {self.reason()}")
            if self._watch_fault and ("forbidden" in self._watch_fault or now > retried_until):
                raise RunnerError(f"{self} cannot be watched: {self._watch_fault}")
            if status.unschedulable and now > given_up_at:
                if not any(event.get("reason") in _NODE_COMING for event in self._events()):
                    raise NoNode(f"{self} did not start: {self.reason()}")
                given_up_at = due
            if now > due:
                raise RunnerError(f"{self} did not start within {seconds} s: {self.reason()}")
            if stopped.wait(0.05):
                raise RunnerError("probing was stopped")
        return status

    def _create(self, due: float, stopped: threading.Event) -> None:
        manifest = json.dumps(self._manifest)
        while True:
            try:
                # If this process is killed meanwhile, the watchdog must not delete before kubectl creates.
                self.kubectl.run("create", "--filename=-", given=manifest, holds=[self._watchdog.descriptor])
                return
            except Refusal as refusal:
                if self._settings.template_file and _MALFORMED.search(refusal.reason):
                    raise InputError(f"{self._settings.template_file}: {refusal.reason}") from None
                # A quota refuses where a queue would wait.
                if not _FULL.search(refusal.reason) or time.monotonic() > due or stopped.wait(2):
                    raise

    def _follow(self) -> None:
        """Watch the pod's status, and begin again whenever the API server ends the watch."""
        watch = ("get", "pod", self.name, "--watch", "--output-watch-events", "--output=json")
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        while not self.status.gone:
            with self._guard:
                if self._closed.is_set():
                    return
                try:
                    self._watch = process = subprocess.Popen(
                        self.kubectl.command(*watch),
                        env=self.kubectl.env,
                        stderr=subprocess.STDOUT,
                        start_new_session=True,
                        **pipes,
                    )
                except OSError as error:
                    self._watch_fault = f"cannot start kubectl: {error.strerror or error}"
                    return
            said = ""
            with process:
                for text in process.stdout or ():
                    try:
                        self._see(json.loads(text))
                    except ValueError:
                        said = line(text.decode(errors="replace"))
            if "(NotFound)" in said:
                self._see({"type": "DELETED", "object": self.status.pod})
            elif process.returncode:
                self._watch_fault = said
            self._closed.wait(1)

    def _see(self, event: Mapping[str, Any]) -> None:
        if event["type"] not in ("ADDED", "MODIFIED", "DELETED"):
            return
        self.status, self._watch_fault = PodStatus(event["object"], event["type"] == "DELETED"), ""
        if self.status.gone or self.status.node_lost:
            self.on_loss()

    def wait_for_end(self, seconds: float) -> bool:
        """Whether the cluster says, within that time, that it has ended or is lost."""
        due = time.monotonic() + seconds
        while not (self.status.over or self.status.disruption):
            if time.monotonic() > due or self._closed.wait(0.05):
                return False
        return True

    def reason(self) -> str:
        """Where it stands, with the cluster's last word on a pod that is still being set up."""
        status, events = self.status, []
        if status.node and not (status.running or status.over or status.disruption):
            events = self._events()
        last = sorted(
            events, key=lambda event: (event["type"] == "Warning", event.get("lastTimestamp") or "")
        )
        said = [status.reason, *(event.get("message", "") for event in last[-1:]), self._watch_fault]
        return line("; ".join(filter(None, said)), 700)

    def _events(self) -> list[dict[str, Any]]:
        selector = f"--field-selector=involvedObject.name={self.name}"
        with suppress(RunnerError, ValueError):
            return list(json.loads(self.kubectl.run("get", "events", selector, "--output=json"))["items"])
        return []

    def log(self) -> str:
        return self.kubectl.run("logs", self.name, f"--container={CONTAINER}")

    def close(self) -> None:
        with self._guard:
            self._closed.set()
            if self._watch:
                self._watch.kill()
        self._watchdog.fire(20)

    def __str__(self) -> str:
        return f"the pod {self.name}" + (f" on {self.status.node}" if self.status.node else "")


def sweep(kubectl: Kubectl) -> list[str]:
    """Delete the pods of runs whose machine was lost, and return their names. None of them is running."""
    listed = json.loads(kubectl.run("get", "pods", f"--selector={LABEL}={OWNER}", "--output=json"))
    names = [pod["metadata"]["name"] for pod in listed["items"] if is_abandoned(pod, time.time())]
    if names:
        kubectl.run("delete", "pod", *names, "--wait=false", "--ignore-not-found")
    return names


def is_abandoned(pod: Mapping[str, Any], now: float) -> bool:
    """Whether it has ended long ago, or has still not started long after its run would have given up."""
    status, patience = PodStatus(pod), pod["metadata"].get("annotations", {}).get(PATIENCE, "")
    if status.running or not patience.isdecimal():
        return False
    changes = (entry.get("lastTransitionTime") for entry in pod.get("status", {}).get("conditions", ()))
    since = max(filter(None, [pod["metadata"]["creationTimestamp"], *changes]))
    idle = now - datetime.fromisoformat(since.replace("Z", "+00:00")).timestamp()
    return idle > _STALE + (0 if status.over else int(patience))
