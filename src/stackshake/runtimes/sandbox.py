"""The small interface behind which the host, a virtual environment and a container look alike."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from stackshake.accelerators.base import Device


@dataclass(frozen=True, kw_only=True)
class Placement:
    """What a new sandbox gets. It sees exactly `devices`, numbered from 0 in this order."""

    devices: tuple[Device, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # set on top of the environment's own
    beside: "Sandbox | None" = None  # be one machine with it: its network, processes and shared memory
    neighbours: tuple[Device, ...] = ()  # the cards of the sandbox that is, or will be, beside this one
    probe_files: tuple[Path, ...] = ()  # the user's probes; the agent gets their paths as arguments
    peer: "Sandbox | None" = None  # the other side of its pair, if that is running already
    stopped: threading.Event = field(default_factory=threading.Event)  # ends any wait in a queue


class Sandbox(Protocol):
    """A running `probes/agent.py`. It exits, ending its ranks, when its standard input closes."""

    @property
    def address(self) -> str:
        """The IPv4 address at which the other sandboxes of this run reach it."""

    def write(self, data: bytes) -> None:
        """To the agent's standard input. Raises OSError once the agent is gone."""

    def read(self) -> bytes:
        """Block for more of the agent's standard output. Empty once it is gone or closed."""

    def post_mortem(self) -> str:
        """After an unasked end: the exit status and the end of standard error.

        Raises RunnerError where the runner is to blame: killed for memory, or the engine is gone.
        """

    def close(self) -> None:
        """End the agent and all that it started. Never raises; may be called twice, from any thread."""


def node_of(sandbox: Sandbox) -> str:
    """The node on which a scheduler or a prefix has put a sandbox. Empty for any other."""
    return getattr(sandbox, "node", "")


def cards_of(sandbox: Sandbox) -> tuple[Device, ...]:
    """The cards that a sandbox reports to have got, where they were leased by count."""
    return getattr(sandbox, "devices", ())


def why_silent(sandbox: Sandbox) -> str:
    """A scheduler's reason for an agent that has stopped answering. It may take a while to come."""
    return str(getattr(sandbox, "why_silent", str)())


class Environment(Protocol):
    """An installed stack."""

    def start(self, placement: Placement) -> Sandbox:
        """Start a sandbox. Raises RunnerError where the runner cannot."""
