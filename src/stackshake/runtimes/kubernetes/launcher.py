"""The `kubernetes` runtime's launcher: one pod for each sandbox, which `kubectl attach` connects to."""

import ipaddress
import os
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.errors import RunnerError
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.command import CommandSandbox, Machine, loader_command
from stackshake.runtimes.kubernetes.kubectl import Kubectl
from stackshake.runtimes.kubernetes.manifest import PodRequest
from stackshake.runtimes.kubernetes.pod import NoNode, Pod
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.kubernetes.template import CONTAINER
from stackshake.runtimes.sandbox import Placement
from stackshake.runtimes.scheduled import ScheduledLauncher
from stackshake.util.files import digest

# Seconds. A control plane takes a node for lost after 50, of which a probe has waited out 20 or more.
_NODE_PATIENCE = 40
_NETWORK_PATIENCE = 20  # seconds, in which a network plugin also learns of a new pod
# Nothing listens there yet, so a refusal is the peer's own answer. A network policy drops the packets.
_KNOCK = """
import errno, socket, sys
with socket.socket() as client:
    client.settimeout(int(sys.argv[2]))
    sys.exit(client.connect_ex((sys.argv[1], 60999)) not in (0, errno.ECONNREFUSED))
"""


class PodSandbox(CommandSandbox):
    """A pod that is running."""

    def __init__(self, pod: Pod, python: str) -> None:
        attach = ("attach", pod.name, f"--container={CONTAINER}", "--stdin", "--quiet")
        super().__init__(pod.kubectl.command(*attach), pod.kubectl.env)
        self.pod = pod
        self.python = python
        pod.on_loss = self._process.kill  # the connection to a lost node would stay open

    def node_name(self, machine: Machine) -> str:
        return self.pod.status.node

    def why_waiting(self) -> str:
        return self.errors() or f"{self.pod} runs, and does not answer"

    def why_ended(self) -> str:
        self.pod.wait_for_end(10)  # its status comes a moment after its end
        return "; ".join(filter(None, [f"{self.pod}: {self.pod.reason()}", self.errors()]))

    def why_silent(self) -> str:
        return f"{self.pod}: {self.pod.reason()}" if self.pod.wait_for_end(_NODE_PATIENCE) else ""

    def why_no_cards(self) -> str:
        if self.missing_tools and not self.complaint:
            return f"{super().why_no_cards()}; does the template need `runtimeClassName: nvidia`?"
        return self.complaint

    def driver_paths(self, variables: Mapping[str, str]) -> dict[str, str]:
        paths: dict[str, str] = {}
        known = {"PATH": os.defpath, **variables}
        for accelerator in ACCELERATORS.values():
            for name, folder in accelerator.mounted_driver.items():
                if folder not in known.get(name, "").split(":"):
                    paths[name] = known[name] = ":".join(filter(None, [known.get(name), folder]))
        return paths

    def close(self) -> None:
        # The agent ends with its input or with the pod, so kubectl need not stay for that.
        self._process.terminate()
        super().close()
        self.pod.close()


class KubernetesLauncher(ScheduledLauncher):
    """The sandboxes of one namespace. `survey_with` comes before any `launch`."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self.kubernetes = settings
        self.kubectl = Kubectl(settings.context, settings.namespace)
        place = (self.kubectl.server, self.kubectl.namespace, settings.template, settings.resource)
        super().__init__(settings.cluster, digest(place))
        self.arch: str | None = None  # of the nodes to use, once that is known

    def survey_with(self, image: str, python: str) -> str:
        """Learn the hardware from a pod with the most cards that any will have. Returns its node."""
        settings, never = self.kubernetes, threading.Event()
        request = PodRequest(
            image=image, command=loader_command(python), cards=settings.cards, arch=self.arch
        )
        try:
            first = self._attached(replace(request, optional=settings.one_card_will_do), never)
        except NoNode:
            request = replace(request, cards=1)
            first = self._attached(request, never)
        self.hardware = self.survey(first, request.cards)
        self.arch = self.hardware.arch
        if request.cards == 1 and not self.nodes:
            second = Pod(self.kubectl, settings, replace(request, not_on_node=first.node, optional=True))
            with closing(second), suppress(NoNode):
                second.start(lambda status: bool(status.node), never)
                self.spreads_cards = True
        return first.node

    def launch(self, plan: InstallPlan, image: str | None, placement: Placement) -> PodSandbox:
        if placement.beside and self.kubernetes.spec.get("hostNetwork"):
            raise RunnerError(
                "two pods with hostNetwork look like one machine, and cannot see each other's GPUs;"
                " set `topology: two-hosts`, or take hostNetwork out of the template"
            )
        name = plan.stack.image if plan.stack.image and not self.kubernetes.pulls else image
        request = PodRequest(
            image=name or plan.name,
            command=loader_command(plan.python),
            cards=len(placement.devices),
            arch=self.arch,
            on_node=self.required_node(placement),
            not_on_node=self.avoided_node(placement),
        )
        sandbox = self._attached(request, placement.stopped)
        if name != image and (found := sandbox.pod.status.image_id) != image:
            sandbox.close()
            raise RunnerError(f"{name} is {found} in {sandbox.pod}, and this run began with {image}")
        return sandbox

    def check_network(self, sandbox: CommandSandbox, placement: Placement) -> None:
        assert isinstance(sandbox, PodSandbox)
        if not isinstance(peer := placement.peer, PodSandbox):
            return
        if ipaddress.ip_address(peer.address).is_loopback and not self.kubernetes.spec.get("hostNetwork"):
            raise RunnerError(f"{peer.pod} has no IPv4 address at which another pod can reach it")
        knock = [sandbox.python, "-c", _KNOCK, peer.address, str(_NETWORK_PATIENCE)]
        if sandbox.run(knock, {}, placement.stopped)["code"] != 0:
            raise RunnerError(
                f"{sandbox.pod} cannot reach {peer.pod} at {peer.address}; does a NetworkPolicy forbid it?"
            )

    def run_to_end(self, image: str, command: list[str]) -> tuple[str, str]:
        """The image's id and the command's output. Either may be empty if there is no such program."""
        request = PodRequest(image=image, command=command, attached=False, arch=self.arch)
        with closing(Pod(self.kubectl, self.kubernetes, request)) as pod:
            status = pod.start(lambda status: status.exited or status.lacks_program, threading.Event())
            if status.lacks_program:
                return status.image_id, ""
            if status.disruption or status.start_fault:
                raise RunnerError(f"{pod} could not run {image}: {pod.reason()}")
            return status.image_id, pod.log()

    def _attached(self, request: PodRequest, stopped: threading.Event) -> PodSandbox:
        pod = Pod(self.kubectl, self.kubernetes, request)
        try:
            pod.start(lambda status: status.running, stopped)
            return PodSandbox(pod, request.command[0])
        except BaseException:
            pod.close()
            raise
