"""A runtime: a store, which keeps installed stacks, and a launcher, which starts their sandboxes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from stackshake.accelerators.pool import CardSource, LocalCards
from stackshake.dockerfiles.layers import Layer
from stackshake.errors import Untestable
from stackshake.locking.lockfile import Lock, Target
from stackshake.locking.store import target_of
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.launcher import Launcher as Launcher
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.runtimes.sandbox import Environment

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

T = TypeVar("T")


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


class Store(ABC):
    """Where stacks are kept. The defaults are those of a store that keeps nothing on this machine.

    A subclass sets `arch` and `ledger`. By whose fault it fails, it raises RunnerError, Unbuildable or
    Untestable.
    """

    arch: str
    ledger: LayerUsage
    identity = ""  # what else a result's reuse depends on, such as a registry
    builds_on_host = False  # it installs packages outside any container
    takes_image_files = False

    @abstractmethod
    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        """How the stack will be installed, to run on `hardware`."""

    @abstractmethod
    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str | None:
        """Install it unless it is there, and hold it until `release`. Returns its image's id, if any."""

    def target(self, stack: Stack) -> Target:
        """The platform to lock the stack for."""
        return target_of(stack, self.arch)

    def turn(self) -> AbstractContextManager[object]:
        """A lock against other runs, held around making room and installing."""
        return nullcontext()

    def stored(self) -> list[str]:
        """The names of what stackshake has installed here, in any run."""
        return []

    def free_space(self) -> int:
        """The bytes that are free for installs."""
        return 0

    def size_of_bases(self) -> int:
        """The bytes of the base images that stackshake has pulled."""
        return 0

    def needs_wheels(self, plan: InstallPlan) -> bool:
        """False where the store can have the stack without building it, as from a registry."""
        return True

    def needs_space(self, plan: InstallPlan) -> bool:
        """False where installing the stack stores nothing here."""
        return True

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        """The Python of an installed stack. Only the built image can say where a Dockerfile has put it."""
        return plan.python

    def name_of(self, plan: InstallPlan) -> str:
        """The name by which a person can run the stack's image."""
        return plan.stack.image or plan.name

    def release(self, plan: InstallPlan) -> None:
        """Let other runs evict it again."""
        return

    def evict(self, name: str) -> bool:
        """Remove an installed stack. False where it is in use."""
        return False

    def close(self) -> None:
        """Release everything, and remove what this run has left running."""
        return


class StoreWrapper(Store):
    """A store that does what `inner` does, but for the methods that a subclass overrides."""

    def __init__(self, inner: Store) -> None:
        self.inner = inner
        self.arch, self.ledger, self.identity = inner.arch, inner.ledger, inner.identity
        self.builds_on_host = inner.builds_on_host

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        return self.inner.plan(stack, lock, hardware)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str | None:
        return self.inner.install(plan, missing, wheels)

    def target(self, stack: Stack) -> Target:
        return self.inner.target(stack)

    def turn(self) -> AbstractContextManager[object]:
        return self.inner.turn()

    def stored(self) -> list[str]:
        return self.inner.stored()

    def free_space(self) -> int:
        return self.inner.free_space()

    def size_of_bases(self) -> int:
        return self.inner.size_of_bases()

    def needs_wheels(self, plan: InstallPlan) -> bool:
        return self.inner.needs_wheels(plan)

    def needs_space(self, plan: InstallPlan) -> bool:
        return self.inner.needs_space(plan)

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        return self.inner.python_of(plan, image)

    def name_of(self, plan: InstallPlan) -> str:
        return self.inner.name_of(plan)

    def release(self, plan: InstallPlan) -> None:
        self.inner.release(plan)

    def evict(self, name: str) -> bool:
        return self.inner.evict(name)

    def close(self) -> None:
        self.inner.close()


class _WithDefaults:
    """A store or a launcher that is no subclass of `base`, and takes from it the members that it lacks."""

    def __init__(self, part: object, base: type) -> None:
        self._part, self._base = part, base

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._part, name):
            return getattr(self._part, name)
        default = getattr(self._base, name)
        return partial(default, self) if callable(default) else default


def _completed(part: T, base: type) -> T:
    return part if isinstance(part, base) else cast(T, _WithDefaults(part, base))


class Runtime:
    """A store and a launcher under one name. The pipeline uses nothing of them but these members."""

    def __init__(
        self, name: str, store: Store, launcher: Launcher, interpreters: Launcher | None = None
    ) -> None:
        """`interpreters` starts the environments that exist, if anything does. It may be `launcher`."""
        self._store = _completed(store, Store)
        self._launcher = _completed(launcher, Launcher)
        self.interpreters = self._launcher if interpreters is launcher else interpreters
        self.name = name
        self.identity = self._launcher.identity + self._store.identity
        self.parallel = self._launcher.parallel
        self.builds_on_host = self._store.builds_on_host
        self.arch = store.arch
        self.ledger = store.ledger
        self.hardware = launcher.hardware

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
        if stack.image_file and not self._store.takes_image_files:
            raise Untestable(f"{stack.image} needs the runtime apptainer or slurm, and this is {self.name}")
        return replace(self._store.plan(stack, lock, self.hardware), host_address=self._launcher.host_address)

    def turn(self) -> AbstractContextManager[object]:
        return self._store.turn()

    def stored(self) -> list[str]:
        return self._store.stored()

    def free_space(self) -> int:
        return self._store.free_space()

    def size_of_bases(self) -> int:
        return self._store.size_of_bases()

    def needs_wheels(self, plan: InstallPlan) -> bool:
        return bool(plan.lock) and self._store.needs_wheels(plan)

    def needs_space(self, plan: InstallPlan) -> bool:
        return bool(plan.layers) and self._store.needs_space(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> Installation:
        if plan.stack.interpreter and self.interpreters:
            # This machine's cards have one pool, whatever starts the sandboxes.
            cards = self._launcher if isinstance(self.interpreters, LocalCards) else self.interpreters
            return Installation(environment=self.interpreters.environment(plan, None), launcher=cards)
        image = self._store.install(plan, missing, wheels)
        return Installation(
            environment=self._launcher.environment(self._with_python(plan, image), image),
            image=image,
            launcher=self._launcher,
            name=self._store.name_of(plan) if image and "@" not in image else image,
        )

    def _with_python(self, plan: InstallPlan, image: str | None) -> InstallPlan:
        return replace(plan, python=self._store.python_of(plan, image))

    def release(self, plan: InstallPlan) -> None:
        if not plan.stack.interpreter:
            self._store.release(plan)

    def evict(self, name: str) -> bool:
        return self._store.evict(name)

    def enter(self, plan: InstallPlan, installed: Installation, command: str | None) -> int:
        return self._launcher.shell(self._with_python(plan, installed.image), installed.image, command)

    def close(self) -> None:
        self._store.close()
