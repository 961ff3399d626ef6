"""What the core asks of a framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackshake.catalogue.components import Component
from stackshake.catalogue.probes import ProbeSpec, RoleSpec


@dataclass(frozen=True, kw_only=True)
class Framework:
    """A training or serving package, and the probes that come with it."""

    component: Component
    # Given the name of the accelerator's own probe, such as nccl, on which they may depend.
    probes: Callable[[str], Sequence[ProbeSpec]] = lambda library: ()
    preloaded: bool = False  # the fork server imports it once, for all CPU probes
    inside: str | None = None  # its module under probes/inside; see probes/inside/frameworks/__init__.py
    source: Path | None = None  # that module's file, if it is not among stackshake's own
    builds_on: tuple[str, ...] = ()  # the frameworks that it installs or runs, and whose place it takes
    # What each side runs in `protocol` and `rollout`.
    client: RoleSpec | None = None
    server: RoleSpec | None = None
    any_trainer: RoleSpec | None = None  # the client, for a server that trainers drive by their own code
    since: str = "0"  # its first release with that client and server

    @property
    def key(self) -> str:
        return self.component.key
