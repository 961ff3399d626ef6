"""What the pipeline asks of a runtime."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from stackshake.accelerators.base import Device
from stackshake.dockerfiles.layers import Layer
from stackshake.locking.lockfile import Lock, Target
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.launcher import Environment
from stackshake.runtimes.layer_usage import LayerUsage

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
    emulated: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Installation:
    environment: Environment
    image: str | None = None
    idle_cards: Callable[[], Sequence[Device]] | None = None  # where the cards are on another machine


class Runtime(Protocol):
    """Its methods raise RunnerError, Unbuildable or Untestable, by whose fault a failure is."""

    name: str
    arch: str
    hardware: Hardware
    ledger: LayerUsage

    def target(self, stack: Stack) -> Target: ...

    def plan(self, stack: Stack, lock: Lock | None) -> InstallPlan: ...

    def turn(self) -> AbstractContextManager[object]:
        """Held around making room and installing, against other runs."""

    def stored(self) -> list[str]:
        """The names of what stackshake has installed here, in any run."""

    def free_space(self) -> int: ...

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> Installation:
        """Install it unless it is there, and keep other runs from evicting it until `release`."""

    def release(self, plan: InstallPlan) -> None: ...

    def evict(self, name: str) -> bool:
        """False where it is in use."""

    def enter(self, plan: InstallPlan, installed: Installation, command: str | None) -> int:
        """Run a shell command in the stack or, with None, a shell on this terminal. Returns its exit code."""

    def close(self) -> None: ...
