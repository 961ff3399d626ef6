"""The base of launchers. It needs only the standard library, as `doctor` runs from a bare checkout."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from stackshake.accelerators.pool import DeviceLease, LeaseRequest
from stackshake.errors import Untestable
from stackshake.results.model import Hardware
from stackshake.runtimes.sandbox import Environment

if TYPE_CHECKING:
    from stackshake.runtimes.base import InstallPlan


class Launcher(ABC):
    """What starts an installed stack's sandboxes, and leases their cards. A subclass sets `hardware`."""

    hardware: Hardware
    host_address: str | None = None  # for a pair across two hosts: where the other side reaches this one
    identity = ""  # what else a result's reuse depends on, such as the cluster
    parallel: int | None = None  # cells at a time, where they run on other machines
    nodes: int | None = None  # the number of nodes that a pair is held to
    queues = False  # each sandbox takes a place that others wait for, so none is kept for a later cell

    @abstractmethod
    def lease(self, request: LeaseRequest) -> AbstractContextManager[DeviceLease]:
        """Up to `request.count` cards. A lease with fewer says why."""

    @abstractmethod
    def environment(self, plan: "InstallPlan", image: str | None) -> Environment:
        """The installed stack, as something that starts sandboxes."""

    def shell(self, plan: "InstallPlan", image: str | None, command: str | None) -> int:
        """Run a shell command in the stack or, with None, a shell on this terminal. Returns its exit code."""
        raise Untestable("this runtime opens no shell; use docker, venv or apptainer for that")
