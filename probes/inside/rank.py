"""What a probe is given: its place among the ranks, and the means to meet the others and to report."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NoReturn

from inside import accelerator, faults, system
from inside.errors import ProbeFailure as ProbeFailure
from inside.errors import RunnerFault as RunnerFault
from inside.errors import Skipped as Skipped
from inside.wire import Channel, Message

# Deadlines are held from outside. A library's own would end the rank before its stack is taken.
LIBRARY_TIMEOUT = timedelta(hours=1)


class Rank:
    """One process of a probe."""

    def __init__(self, spec: Message, channel: Channel) -> None:
        self.rank: int = spec["rank"]
        self.world: int = spec["world"]
        self.role: str = spec["role"]  # "stack", "trainer" or "server"
        self.backend: str = spec["backend"]  # torch's: "gloo" on CPU, else the accelerator's
        self.on_cards = self.backend != "gloo"
        self.accelerator = accelerator.load(spec.get("accelerator"))  # the stack's, even on CPU
        self.host: str = spec["host"]  # the address of rank 0
        self.card: int = spec["card"]
        self.device = f"{self.accelerator.device_type}:{self.card}" if self.on_cards else "cpu"
        self.arguments: dict[str, Any] = spec.get("arguments", {})
        self._channel = channel
        self._fault = spec.get("fault")
        self._counts: Counter[str] = Counter()
        self._depth = 0
        self._kept: list[object] = []

    @contextlib.contextmanager
    def phase(
        self, name: str, hang: str | None = None, patience: float = 1, package: str | None = None
    ) -> Iterator[None]:
        """Tell the host where this rank is. A hang in here is the failure `hang`.

        The deadline starts anew at each phase, multiplied by `patience`. `package` is what it imports.
        """
        faults.before_phase(self._fault, name)
        depth = self._depth
        self._channel.send("enter", phase=name, hang=hang, patience=patience, depth=depth, package=package)
        self._depth += 1
        try:
            yield
        finally:
            self._depth = depth
        # Not sent after an exception, which so belongs to the phase that raised it.
        self._channel.send("leave", depth=depth)

    def load(self, module: str) -> Any:
        """Import in mid-handshake, with time allowed for it."""
        with self.phase(f"import {module}", "import-error", patience=10, package=module):
            return importlib.import_module(module)

    @contextlib.contextmanager
    def collective(self, name: str) -> Iterator[None]:
        """A numbered phase that lasts until the device has finished. The first builds the communicator."""
        hardware = self.accelerator if self.on_cards else accelerator.Accelerator()
        hang, patience = hardware.collective_limits(not self._counts, name not in self._counts)
        self._counts[name] += 1
        with self.phase(f"{name} #{self._counts[name]}", hang, patience):
            yield
            self.synchronize()

    def check(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise ProbeFailure("wrong-values", otherwise)

    def check_equal(self, got: Any, expected: Any, what: str) -> None:
        import torch

        if not torch.equal(got, expected):
            wrong = int((got != expected).sum()) if got.shape == expected.shape else expected.numel()
            raise ProbeFailure("wrong-values", f"{what}: {wrong} of {expected.numel()} values are wrong")

    def skip(self, reason: str) -> NoReturn:
        raise Skipped(reason)

    def keep(self, thing: Any) -> Any:
        """Hold a store or group until the rank is killed, as slower peers may still be using it."""
        self._kept.append(thing)
        return thing

    def port(self) -> int:
        """For rank 0, a free port to listen on. For the others that port, once rank 0 listens."""
        if self.rank:
            return int(self._channel.receive()["port"])
        holder = self.keep(system.reserve_port())
        port: int = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        faults.before_listening(self._fault, holder)
        self._channel.send("port", port=port)
        return port

    def exchange(self, value: Any = None) -> list[Any]:
        """Every rank's `value`, by rank, once all have given theirs. It goes through the host, as JSON."""
        self._channel.send("offer", value=value)
        return list(self._channel.receive()["values"])

    def store(self) -> Any:
        """A TCPStore that rank 0 hosts and all have joined."""
        from torch.distributed import TCPStore

        with self.phase("rendezvous", "rendezvous-timeout"):
            return self.keep(TCPStore(self.host, self.port(), self.world, self.rank == 0, LIBRARY_TIMEOUT))

    def init_process_group(self) -> None:
        """Form torch.distributed's default group on this rank's backend."""
        import torch.distributed as dist

        # torch 2.5 logs the repr of its store, which now and then raises for a bare TCPStore.
        store = dist.PrefixStore("default", self.store())
        hang = "gloo-connect" if self.backend == "gloo" else "rendezvous-timeout"
        with self.phase("init_process_group", hang):
            dist.init_process_group(
                self.backend, store=store, rank=self.rank, world_size=self.world, timeout=LIBRARY_TIMEOUT
            )

    def claim_device(self) -> str | None:
        """Make this rank's card the current one, and return what identifies it."""
        if not self.on_cards:
            return None
        with self.phase("open the device"):
            return self.accelerator.open(self.card)

    def synchronize(self) -> None:
        if self.on_cards:
            self.accelerator.synchronize()
