"""A runtime: a store, which keeps installed stacks, and a launcher, which starts their sandboxes."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from stackshake.accelerators.pool import CardSource, LocalCards
from stackshake.dockerfiles.layers import Layer
from stackshake.errors import Untestable
from stackshake.locking.lockfile import Lock, Target
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.runtimes.sandbox import Environment

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache


@dataclass(frozen=True, kw_only=True)
class InstallPlan:
    """How a stack will exist in a runtime. Making one builds nothing but a base."""

    stack: Stack
    lock: Lock | None = None  # None for an image that exists
    name: str  # of the image or the environment; equal names hold equal things
    layers: Mapping[str, Layer] = field(default_factory=dict)  # by an id that covers all below them too
    base: str | None = None
    python: str = "python3"
    files: Mapping[str, str] = field(default_factory=dict)  # the build folder
    replaced: Mapping[str, str] = field(default_factory=dict)
    host_folders: tuple[str, ...] = ()
    file: str | None = None  # in which an image from a registry runs, where no engine keeps it
    emulated: bool = False
    notes: tuple[str, ...] = ()
    host_address: str | None = None  # for a pair across two hosts: where the other side reaches this one


@dataclass(frozen=True, kw_only=True)
class Installation:
    """A stack that is installed, and ready to be started."""

    environment: Environment
    image: str | None = None
    launcher: CardSource | None = None  # leases its cards
    name: str | None = None  # by which a person can run the image


class Store(Protocol):
    """Where stacks are kept. By whose fault it fails, it raises RunnerError, Unbuildable or Untestable."""

    arch: str
    ledger: LayerUsage

    def target(self, stack: Stack) -> Target:
        """The platform to lock the stack for."""

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        """How the stack will be installed, to run on `hardware`."""

    def turn(self) -> AbstractContextManager[object]:
        """A lock against other runs, held around making room and installing."""

    def stored(self) -> list[str]:
        """The names of what stackshake has installed here, in any run."""

    def free_space(self) -> int:
        """The bytes that are free for installs."""

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str | None:
        """Install it unless it is there, and hold it until `release`. Returns its image's id, if any."""

    def release(self, plan: InstallPlan) -> None:
        """Let other runs evict it again."""

    def evict(self, name: str) -> bool:
        """Remove an installed stack. False where it is in use."""

    def close(self) -> None:
        """Release everything, and remove what this run has left running."""


class Launcher(CardSource, Protocol):
    """What starts an installed stack's sandboxes, and leases their cards."""

    hardware: Hardware
    host_address: str | None  # for a pair across two hosts: where the other side reaches this one

    def environment(self, plan: InstallPlan, image: str | None) -> Environment:
        """The installed stack, as something that starts sandboxes."""

    def shell(self, plan: InstallPlan, image: str | None, command: str | None) -> int:
        """Run a shell command in the stack or, with None, a shell on this terminal. Returns its exit code."""


class Runtime:
    """A store and a launcher under one name. The pipeline uses nothing of them but these members."""

    def __init__(
        self, name: str, store: Store, launcher: Launcher, interpreters: Launcher | None = None
    ) -> None:
        """`interpreters` starts the environments that exist, if anything does. It may be `launcher`."""
        self.name = name
        # What else a result's reuse depends on.
        self.identity: str = getattr(launcher, "identity", "") + getattr(store, "repository", "")
        self.parallel: int | None = getattr(launcher, "parallel", None)  # cells at a time, on other machines
        self.interpreters = interpreters
        self.builds_on_host: bool = getattr(store, "builds_on_host", False)  # and not in a container
        self.arch = store.arch
        self.ledger = store.ledger
        self.hardware = launcher.hardware
        self._store = store
        self._launcher = launcher

    def target(self, stack: Stack) -> Target:
        return self._store.target(stack)

    def runs_outside(self, stack: Stack) -> bool:
        """Whether a stack's sandboxes are not started by the launcher of all others."""
        return bool(stack.interpreter and self.interpreters) and self.interpreters is not self._launcher

    def plan(self, stack: Stack, lock: Lock | None) -> InstallPlan:
        if stack.python:
            if not self.interpreters or self._launcher.host_address:
                raise Untestable(f"this {self.name} runtime cannot run a stack with `interpreter`")
            if (there := self.interpreters.hardware) != self.hardware:
                raise Untestable(f"its machine has {there.label}, and this run is for {self.hardware.label}")
            return InstallPlan(stack=stack, name=stack.python, python=stack.python)
        if stack.image_file and not getattr(self._store, "takes_image_files", False):
            raise Untestable(f"{stack.image} needs the runtime apptainer or slurm, and this is {self.name}")
        return replace(self._store.plan(stack, lock, self.hardware), host_address=self._launcher.host_address)

    def turn(self) -> AbstractContextManager[object]:
        return self._store.turn()

    def stored(self) -> list[str]:
        return self._store.stored()

    def free_space(self) -> int:
        return self._store.free_space()

    def size_of_bases(self) -> int:
        """The bytes of the base images that stackshake has pulled."""
        return int(getattr(self._store, "size_of_bases", int)())

    def needs_wheels(self, plan: InstallPlan) -> bool:
        """False where the store can have the stack without building it, as from a registry."""
        return bool(plan.lock) and getattr(self._store, "needs_wheels", bool)(plan)

    def needs_space(self, plan: InstallPlan) -> bool:
        """False where installing the stack stores nothing here."""
        return bool(plan.layers) and getattr(self._store, "needs_space", bool)(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> Installation:
        if plan.stack.interpreter and self.interpreters:
            # This machine's cards have one pool, whatever starts the sandboxes.
            cards = self._launcher if isinstance(self.interpreters, LocalCards) else self.interpreters
            return Installation(environment=self.interpreters.environment(plan, None), launcher=cards)
        image = self._store.install(plan, missing, wheels)
        return Installation(
            environment=self._launcher.environment(plan, image),
            image=image,
            launcher=self._launcher,
            name=image and self._name_of(plan, image),
        )

    def _name_of(self, plan: InstallPlan, image: str) -> str:
        if "@" in image:
            return image
        own: str | None = getattr(self._store, "name_of", lambda plan: None)(plan)
        return own or plan.stack.image or plan.name

    def release(self, plan: InstallPlan) -> None:
        if not plan.stack.interpreter:
            self._store.release(plan)

    def evict(self, name: str) -> bool:
        return self._store.evict(name)

    def enter(self, plan: InstallPlan, installed: Installation, command: str | None) -> int:
        return self._launcher.shell(plan, installed.image, command)

    def close(self) -> None:
        self._store.close()
