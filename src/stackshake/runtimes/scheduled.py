"""The base of launchers that ask for a number of cards, and learn from inside the sandbox what they got."""

import contextlib
import threading
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from stackshake.accelerators import ACCELERATORS, by_accelerator, hardware_of
from stackshake.accelerators.base import Card, Device
from stackshake.accelerators.pool import SETTLING, DeviceLease, LeaseRequest, visible, why_busy
from stackshake.errors import InputError, RunnerError
from stackshake.results.model import Hardware
from stackshake.runtimes.command import CommandSandbox, Machine
from stackshake.runtimes.launcher import Launcher
from stackshake.runtimes.sandbox import Placement, node_of
from stackshake.util.text import count

if TYPE_CHECKING:
    from stackshake.runtimes.base import InstallPlan


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    """The settings that every scheduler has."""

    nodes: int | None = None  # the number that a pair is held to
    parallel: int = 4  # cells at a time
    queue_timeout: int = 1800  # seconds for a sandbox to be scheduled, pulled and started

    KEYS = ("nodes", "parallel", "queue-timeout")

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "ClusterSettings":
        """The settings that `--set` gave."""
        return cls(
            nodes=number_in(settings, "nodes", 2),
            parallel=number_in(settings, "parallel", 64) or cls.parallel,
            queue_timeout=number_in(settings, "queue-timeout", 7 * 86400) or cls.queue_timeout,
        )


def number_in(settings: Mapping[str, str], key: str, most: int) -> int | None:
    """The setting of this name, which must be from 1 to `most`."""
    if (text := settings.get(key)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= most):
        raise InputError(f"--set {key} takes a number from 1 to {most}, not {text!r}")
    return int(text)


class ScheduledLauncher(Launcher):
    """A launcher whose sandboxes are commands. A subclass says which, and sets `hardware` by `survey`."""

    hardware: Hardware  # its count is the most cards that one sandbox can get
    shares_cards = False  # others may be using the cards that a sandbox sees
    queues = True
    spreads_cards = False  # a sandbox gets one card at most, and a second node has one for its peer
    surveyed: Machine  # where `survey` ran

    def __init__(self, settings: ClusterSettings, identity: str) -> None:
        """`identity` stands for the cluster and the user's settings in each result's reuse key."""
        self.settings = settings
        self.identity = f"{identity} {settings.nodes}"
        self.nodes = settings.nodes
        self.parallel = settings.parallel
        self._turn = threading.Lock()
        self._unusable = ""  # why none of the cards that `survey` found can be used

    @abstractmethod
    def launch(self, plan: "InstallPlan", image: str | None, placement: Placement) -> CommandSandbox:
        """Start `loader_command(plan.python)` with `len(placement.devices)` cards.

        The second sandbox of a pair has the first as `placement.peer`. `required_node` and
        `avoided_node` say where it belongs.
        """

    def required_node(self, placement: Placement) -> str | None:
        """The node on which a sandbox must run, if any."""
        if placement.peer and (placement.beside or self.nodes == 1):
            return node_of(placement.peer)
        return None

    def avoided_node(self, placement: Placement) -> str | None:
        """The node on which a sandbox must not run, if any."""
        if placement.peer and (self.nodes == 2 or (self.spreads_cards and placement.devices)):
            return node_of(placement.peer)
        return None

    def survey(self, sandbox: CommandSandbox, cards: int | None) -> Hardware:
        """What a sandbox sees that was launched with this many `cards`, or with None all. It is closed."""
        never = threading.Event()
        with contextlib.closing(sandbox):
            self.surveyed = machine = sandbox.unpack((), self.settings.queue_timeout, never)
            found = [] if cards == 0 else visible(sandbox.list_cards(never), machine.variables)
        if sandbox.complaint and cards is None:
            raise RunnerError(f"the devices of {sandbox.node} cannot be used: {sandbox.complaint}")
        if found and all(card.fault for card in found):
            self._unusable = f"device {found[0].device.index} of {sandbox.node}: {found[0].fault}"
        elif len(found) < (cards or 0):
            raise _too_few(sandbox, cards or 0, len(found))
        return hardware_of(machine.arch, found[:cards])

    @contextlib.contextmanager
    def lease(self, request: LeaseRequest) -> Iterator[DeviceLease]:
        """Stand-ins for cards. Each sandbox asks for as many as it is given, and reports the real ones."""
        most = self.hardware.count
        if self.nodes == 2 or (self.spreads_cards and not request.one_host):
            most *= request.sides
        granted = min(request.count, most) if most >= request.sides and not self._unusable else 0
        shortage = ""
        if granted < request.count:
            shortage = self._unusable or f"needs {request.count} devices, and a node gives {most}"
        kind = self.hardware.accelerator or ""
        # Where no scheduler keeps two cells from taking the same card, they take turns.
        with self._turn if self.shares_cards else contextlib.nullcontext():
            yield DeviceLease(
                devices=tuple(Device(accelerator=kind, index=n, identity="") for n in range(granted)),
                shortage=shortage,
                by_count=True,
            )

    def environment(self, plan: "InstallPlan", image: str | None) -> "ScheduledEnvironment":
        return ScheduledEnvironment(self, plan, image)

    def variables(self, plan: "InstallPlan", image: str | None, machine: Machine) -> dict[str, str]:
        """What the agent gets on top of the variables that reached the loader."""
        return dict(plan.stack.env)

    def check_network(self, sandbox: CommandSandbox, placement: Placement) -> None:
        """Raise RunnerError if the sandbox, whose agent has not started yet, cannot reach its peer."""
        return

    def start(self, plan: "InstallPlan", image: str | None, placement: Placement) -> CommandSandbox:
        """A running agent. Raises RunnerError if it is not where, or has not what, was asked for."""
        sandbox = self.launch(plan, image, placement)
        try:
            machine = sandbox.unpack(placement.probe_files, self.settings.queue_timeout, placement.stopped)
            self._check_node(sandbox, machine, placement)
            variables = self.variables(plan, image, machine) | dict(placement.env)
            variables |= self._take_cards(sandbox, machine, placement)
            if placement.devices:
                variables |= sandbox.driver_paths({**machine.variables, **variables})
            sandbox.address = machine.address(variables)
            self.check_network(sandbox, placement)
            arguments = ACCELERATORS[plan.stack.accelerator].python_arguments() if image else ()
            sandbox.start_agent(placement.probe_files, variables, arguments)
        except BaseException:
            sandbox.close()
            raise
        return sandbox

    def _check_node(self, sandbox: CommandSandbox, machine: Machine, placement: Placement) -> None:
        if machine.arch != self.hardware.arch:
            raise RunnerError(f"{sandbox.node} is {machine.arch}, and this run began on {self.hardware.arch}")
        peer = placement.peer
        if self.nodes and isinstance(peer, CommandSandbox) and len({peer.node, sandbox.node}) != self.nodes:
            raise RunnerError(
                f"the pair is held to {count(self.nodes, 'node')}, and got {peer.node} and {sandbox.node}"
            )

    def _take_cards(self, sandbox: CommandSandbox, machine: Machine, placement: Placement) -> dict[str, str]:
        """Note the sandbox's cards. Returns the variables that hide any others that it sees."""
        wanted = len(placement.devices)
        if not wanted:
            return {
                name: value
                for accelerator, none in by_accelerator(())
                for name, value in accelerator.process_env(none).items()
            }
        settled = time.monotonic() + SETTLING  # the last cell's ranks may still be giving their memory back
        while True:
            listed = sandbox.list_cards(placement.stopped)
            seen = visible(listed, machine.variables)
            usable = self._usable(seen, sandbox, placement)
            busy = [f"device {card.device.index}: {why}" for card in seen if (why := why_busy(card, False))]
            if len(usable) >= wanted:
                break
            if not busy or time.monotonic() > settled or placement.stopped.wait(1):
                raise _too_few(sandbox, wanted, len(usable), busy[:8])
        own = usable[:wanted]
        for card in own:
            if (
                card.device.model not in self.hardware.model.split(" + ")
                or card.driver != self.hardware.driver
            ):
                raise RunnerError(
                    f"{sandbox.node} has {card.device.model} with driver {card.driver}, and this run is for"
                    f" {self.hardware.label}; hold it to one kind of node"
                )
        sandbox.devices = tuple(card.device for card in own)
        sandbox.spare = tuple(card.device for card in usable[wanted:][: len(placement.neighbours)])
        if own == seen:
            return {}
        by_position = [replace(card.device, index=listed.index(card)) for card in own]
        return ACCELERATORS[own[0].device.accelerator].process_env(by_position)

    def _usable(self, cards: Sequence[Card], sandbox: CommandSandbox, placement: Placement) -> list[Card]:
        # A sandbox that sees more cards than it asked for has not been given them all.
        shared = self.shares_cards or len(cards) > len(placement.devices) + len(placement.neighbours)
        usable = [card for card in cards if not (card.fault or (shared and why_busy(card, False)))]
        peer = placement.peer
        if not isinstance(peer, CommandSandbox) or peer.node != sandbox.node:
            return usable
        taken, spare = ({device.identity for device in held} for held in (peer.devices, peer.spare))
        free = [card for card in usable if card.device.identity not in taken]
        return sorted(free, key=lambda card: card.device.identity not in spare)


@dataclass(frozen=True)
class ScheduledEnvironment:
    """A stack as something that starts sandboxes through a `ScheduledLauncher`."""

    launcher: ScheduledLauncher
    plan: "InstallPlan"
    image: str | None

    def start(self, placement: Placement) -> CommandSandbox:
        return self.launcher.start(self.plan, self.image, placement)


def _too_few(sandbox: CommandSandbox, wanted: int, found: int, reasons: Sequence[str] = ()) -> RunnerError:
    said = f"a sandbox on {sandbox.node} needs {count(wanted, 'device')}, and can use {found}"
    return RunnerError("; ".join(filter(None, [said, sandbox.why_no_cards(), *reasons])))
