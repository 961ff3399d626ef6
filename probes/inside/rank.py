"""What a probe is given: its place among the ranks, and the means to meet the others and to report."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NoReturn

from inside import faults, system
from inside.wire import Channel, Message

# Deadlines are held from outside. A library's own would end the rank before its stack is taken.
LIBRARY_TIMEOUT = timedelta(hours=1)


class ProbeFailure(Exception):
    """A fault that the probe itself can name, by its id in the catalogue."""

    def __init__(self, failure: str, detail: str) -> None:
        super().__init__(detail)
        self.failure = failure


class RunnerFault(Exception):
    """The machine is to blame, not the stack."""


class Skipped(Exception):
    """The probe cannot run here."""


class Rank:
    def __init__(self, spec: Message, channel: Channel) -> None:
        self.rank: int = spec["rank"]
        self.world: int = spec["world"]
        self.role: str = spec["role"]  # "stack", "trainer" or "server"
        self.backend: str = spec["backend"]  # "gloo", "nccl" or "hccl"
        self.host: str = spec["host"]  # the address of rank 0
        self.card: int = spec["card"]
        self.device = {"gloo": "cpu", "nccl": f"cuda:{self.card}", "hccl": f"npu:{self.card}"}[self.backend]
        self.arguments: dict[str, Any] = spec.get("arguments", {})
        self._channel = channel
        self._fault = spec.get("fault")
        self._counts: Counter[str] = Counter()
        self._depth = 0
        self._kept: list[object] = []

    @contextlib.contextmanager
    def phase(self, name: str, hang: str | None = None, patience: float = 1) -> Iterator[None]:
        """Tell the host where this rank is. A hang in here is the failure `hang`.

        The deadline starts anew at each phase, multiplied by `patience`.
        """
        faults.before_phase(self._fault, name)
        depth = self._depth
        self._channel.send("enter", phase=name, hang=hang, patience=patience, depth=depth)
        self._depth += 1
        try:
            yield
        finally:
            self._depth = depth
        # Not sent after an exception, which so belongs to the phase that raised it.
        self._channel.send("leave", depth=depth)

    def load(self, module: str) -> Any:
        """Import in mid-handshake, with time allowed for it."""
        with self.phase(f"import {module}", "import-error", patience=10):
            return importlib.import_module(module)

    @contextlib.contextmanager
    def collective(self, name: str) -> Iterator[None]:
        """A numbered phase that lasts until the device has finished. The first builds the communicator."""
        lazy = self.backend != "gloo" and not self._counts[name]
        hang = "collective-timeout"
        if self.backend == "hccl":
            hang = "hccl-timeout" if self._counts else "hccl-connect"
        self._counts[name] += 1
        with self.phase(f"{name} #{self._counts[name]}", hang, 3 if lazy and self.backend == "nccl" else 1):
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

        store = self.store()
        hang = "gloo-connect" if self.backend == "gloo" else "rendezvous-timeout"
        with self.phase("init_process_group", hang):
            dist.init_process_group(
                self.backend, store=store, rank=self.rank, world_size=self.world, timeout=LIBRARY_TIMEOUT
            )

    def claim_device(self) -> str | None:
        """Make this rank's card the current one, and return what identifies it."""
        if self.backend == "gloo":
            return None
        from inside import devices

        with self.phase("open the device"):
            return devices.open_gpu(self.card) if self.backend == "nccl" else devices.open_npu(self.card)

    def synchronize(self) -> None:
        if self.backend != "gloo":
            import torch

            (torch.cuda if self.backend == "nccl" else torch.npu).synchronize()
