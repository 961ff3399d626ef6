"""The `kubernetes` runtime's store: images that the nodes pull, as they are or built into a registry."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stackshake.dockerfiles.layers import Layer
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.lockfile import Lock, Target
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, Store, StoreWrapper
from stackshake.runtimes.contents import find_contents
from stackshake.runtimes.kubernetes.launcher import KubernetesLauncher
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

NEEDS_REGISTRY = "the nodes pull what stackshake builds, so it needs --set registry=HOST/REPOSITORY"


class NoBuilds(Store):
    """What takes the place of a registry's store where none is set. It refuses every stack."""

    def __init__(self) -> None:
        self.arch = ""  # until a pod has told it
        self.ledger = LayerUsage("kubernetes")

    def target(self, stack: Stack) -> Target:
        if stack.base:
            raise Untestable(NEEDS_REGISTRY)
        return super().target(stack)

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        raise Untestable(NEEDS_REGISTRY)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str:
        raise Untestable(NEEDS_REGISTRY)


class ClusterStore(StoreWrapper):
    """`image` stacks, which never come to this machine, beside all that `built` holds."""

    def __init__(self, launcher: KubernetesLauncher, built: Store, progress: Progress) -> None:
        super().__init__(built)
        self._launcher = launcher
        self._progress = progress
        self._ids: dict[str, str | RunnerError] = {}

    def look_into(self, stack: Stack) -> InstallPlan:
        """An `image` stack's digest and Python, as pods report them. Only the Python is remembered."""
        name, launcher = stack.image or "", self._launcher
        if name not in self._ids:
            try:
                self._ids[name] = self._id_of(name)
            except RunnerError as error:
                self._ids[name] = error
        if isinstance(image := self._ids[name], RunnerError):
            raise image

        def output(command: list[str]) -> str:
            return launcher.run_to_end(self.runnable(name, image), command)[1]

        python = find_contents(output, name, image, stack.env.get("STACKSHAKE_PYTHON")).python
        return InstallPlan(stack=stack, name=image, base=name, python=python)

    def runnable(self, name: str, image: str) -> str:
        """The reference by which the nodes get this very image."""
        return image if self._launcher.kubernetes.pulls else name

    def _id_of(self, name: str) -> str:
        with self._progress.task(f"pull {name} in the cluster"):
            for program in ("/bin/sh", "python3", "python"):
                if image := self._launcher.run_to_end(name, [program, "-c", ""])[0]:
                    return image
        raise Untestable(f"{name} has neither a shell nor a Python on its PATH")

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        if stack.arch not in (None, hardware.arch):
            raise Untestable(f"the stack is for {stack.arch}, and this run's nodes are {hardware.arch}")
        if stack.image:
            return self.look_into(stack)
        if self.inner.arch != hardware.arch:
            raise Untestable(
                f"the engine builds for {self.inner.arch}, and this run's nodes are {hardware.arch}"
            )
        return super().plan(stack, lock, hardware)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str | None:
        return plan.name if plan.stack.image else super().install(plan, missing, wheels)
