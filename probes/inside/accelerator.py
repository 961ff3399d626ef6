"""What the probes ask of an accelerator. Each has a module under devices/, which names it ACCELERATOR."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from inside.wire import Message


class Accelerator:
    """One kind of card, from within a stack. This class itself has no card, and serves ranks on CPU."""

    device_type = "cpu"  # as torch calls it
    plugins: tuple[str, ...] = ()  # the modules that teach torch and vLLM about it
    # The compiled libraries that `abi` binds besides torch's: patterns, by package.
    libraries: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    visible_variable = ""  # that lists the cards which a process sees
    vllm_package = "vllm"  # the one that holds its code for sending weights
    vllm_communicator = ("pynccl", "PyNcclCommunicator")  # the module and the class
    connect_hang: str | None = None  # the failure that a hang is, while a communicator is made
    connect_patience = 1.0

    def before_cpu_imports(self) -> None:
        """Keep the stack's imports from needing a card."""

    def import_plugins(self, rank: Any) -> str | None:
        """Import its plugins for the `imports` probe, and say what was done. None if it has none."""
        return None

    def excuse_symbols(
        self, absent: set[str], undefined: set[tuple[str, str]]
    ) -> tuple[set[str], set[tuple[str, str]]]:
        """The missing libraries, and symbols with their files, less those that a healthy stack may lack."""
        return absent, undefined

    def inventory(self) -> Message:
        """Its part of a stack's inventory. Its "versions" join the others."""
        return {}

    def open(self, card: int) -> str | None:
        """Make a card the current one, and return what identifies it."""
        return None

    def identify(self, card: int) -> str | None:
        """What identifies a card, if that can be told without opening it."""
        return None

    def network_problem(self, index: int) -> str:
        """Why the machine's card of this number cannot reach another machine, or nothing."""
        return ""

    def describe(self, card: int) -> Message:
        """What a result keeps of an open card. Raises ProbeFailure if the stack is not built for it."""
        return {}

    def collective_limits(self, first: bool, first_of_its_kind: bool) -> tuple[str, float]:
        """The failure that a hang in a collective is, and how many deadlines it may take."""
        return "collective-timeout", 1

    def synchronize(self) -> None:
        """Wait until the card has done all that was asked of it."""


def load(module: str | None) -> Accelerator:
    """The accelerator of a module such as "devices.cuda"."""
    found: Accelerator = importlib.import_module(f"inside.{module}").ACCELERATOR if module else Accelerator()
    return found


def known() -> list[Accelerator]:
    """Every accelerator: those under devices/, and those whose source the host has sent."""
    names = {
        f"devices.{module.name}"
        for module in pkgutil.iter_modules([str(Path(__file__).with_name("devices"))])
    }
    names |= {name[len("inside.") :] for name in sys.modules if name.startswith("inside.devices.")}
    return [load(name) for name in sorted(names)]
