"""What the core asks of a framework."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stackshake.catalogue.components import Component
from stackshake.catalogue.probes import ProbeSpec, RoleSpec


@dataclass(frozen=True, kw_only=True)
class EntryPoint:
    """A part of a framework that a run loads, for the `framework` probe."""

    name: str  # such as trainer, client, server or worker extension
    role: Literal["trainer", "server"]  # the side that loads it; those of one side share a process
    places: tuple[str, ...]  # "module:name" or "module", for each release; the first that exists is loaded
    # The functions that every run goes through, as "name" in that module or "module:name". They are read,
    # with the framework's functions that they call, and their calls are held against the engine.
    # A run goes through those of other modules only where the stack has the engine.
    runs: tuple[str, ...] = ()
    engine: str | None = "vllm"  # the key of the component that it calls into
    needs_engine: bool = True  # it is left out of a stack that lacks the engine
    # The first release that has it, and the first that has it no more. Any other must have it.
    since: str = "0"
    before: str | None = None

    def runs_in(self, own_module: str = "") -> list[tuple[str, str]]:
        """The module and the name of each function in `runs`."""
        places = (run.rpartition(":") for run in self.runs)
        return [(module or own_module, name) for module, _, name in places]


@dataclass(frozen=True, kw_only=True)
class ServerFault:
    """A break between a framework's server and its vLLM that `rollout` shows, and no reading of source."""

    symbol: str  # what the server uses
    before: str  # the framework's first release without it
    vllm_since: str
    text: str  # goes on from the framework's name, with {} for vLLM's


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
    entry_points: tuple[EntryPoint, ...] = ()
    # For a server: where its releases keep the function that loads a tokenizer from a folder.
    tokenizer_loaders: tuple[str, ...] = ()
    # What each side runs in `protocol` and `rollout`.
    client: RoleSpec | None = None
    server: RoleSpec | None = None
    trainer: RoleSpec | None = None  # for `rollout`; without one, the client runs, and only on cards
    any_trainer: RoleSpec | None = None  # the client, for a server that trainers drive by their own code
    since: str = "0"  # its first release with that client and server
    server_faults: tuple[ServerFault, ...] = ()
    # For the index that `check` reads: the client's methods that a step of training calls, where a release
    # has them; and by route, the field that a server hands to a dataclass, and where that is kept.
    client_calls: tuple[str, ...] = ()
    messages: Mapping[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return self.component.key
