"""The `kubernetes` runtime's store: images that the nodes pull, as they are or built into a registry."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from stackshake.dockerfiles.layers import Layer
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.lockfile import Lock, Target
from stackshake.locking.store import target_of
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.contents import find_contents
from stackshake.runtimes.kubernetes.launcher import KubernetesLauncher
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.runtimes.registry import RegistryStore
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

NEEDS_REGISTRY = "the nodes pull what stackshake builds, so it needs --set registry=HOST/REPOSITORY"


class ClusterStore:
    """`image` stacks, which never come to this machine, beside all that `built` holds."""

    def __init__(self, launcher: KubernetesLauncher, built: RegistryStore | None, progress: Progress) -> None:
        self.arch = launcher.arch or ""
        self.ledger = built.ledger if built else LayerUsage("kubernetes")
        self.repository = built.repository if built else ""
        self._launcher = launcher
        self._built = built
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

    def _builder(self) -> RegistryStore:
        if not self._built:
            raise Untestable(NEEDS_REGISTRY)
        return self._built

    def target(self, stack: Stack) -> Target:
        return self._builder().target(stack) if self._built or stack.base else target_of(stack, self.arch)

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        if stack.arch not in (None, hardware.arch):
            raise Untestable(f"the stack is for {stack.arch}, and this run's nodes are {hardware.arch}")
        if stack.image:
            return self.look_into(stack)
        if (builder := self._builder()).arch != hardware.arch:
            raise Untestable(
                f"the engine builds for {builder.arch}, and this run's nodes are {hardware.arch}"
            )
        return builder.plan(stack, lock, hardware)

    def turn(self) -> AbstractContextManager[object]:
        return self._built.turn() if self._built else nullcontext()

    def stored(self) -> list[str]:
        return self._built.stored() if self._built else []

    def free_space(self) -> int:
        return self._built.free_space() if self._built else 0

    def size_of_bases(self) -> int:
        return self._built.size_of_bases() if self._built else 0

    def needs_wheels(self, plan: InstallPlan) -> bool:
        return self._builder().needs_wheels(plan)

    def needs_space(self, plan: InstallPlan) -> bool:
        return self._builder().needs_space(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str:
        return plan.name if plan.stack.image else self._builder().install(plan, missing, wheels)

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        """The Python of an installed stack. Only the built image can say where a Dockerfile has put it."""
        return self._built.python_of(plan, image) if self._built else plan.python

    def release(self, plan: InstallPlan) -> None:
        """Nothing is held here."""

    def evict(self, name: str) -> bool:
        return self._builder().evict(name)

    def close(self) -> None:
        if self._built:
            self._built.close()
