"""Leasing distinct, idle cards on a machine that others use too."""

import contextlib
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from stackshake.accelerators import ACCELERATORS, list_cards
from stackshake.accelerators.base import Card, Device
from stackshake.errors import InputError, RunnerError

# Not TMPDIR: all users of the machine must meet at the same files.
LOCK_FOLDER = Path("/tmp")
# Seconds for a killed rank's memory to be given back, before a card that looks busy is given up on.
SETTLING = 10.0


@dataclass(frozen=True, kw_only=True)
class DeviceLease:
    """The cards that one cell may use, for as long as it holds the lease."""

    devices: tuple[Device, ...] = ()
    shared: bool = False  # the only GPU, on which ranks may take turns
    shortage: str = ""  # why there are fewer than were wanted
    contended: bool = False  # others' work made it smaller, so another day may differ
    by_count: bool = False  # a scheduler picks the cards, and `devices` only stand in for them


def parse_devices(text: str | None) -> tuple[int, ...] | None:
    """The value of --devices."""
    if text is None:
        return None
    if not re.fullmatch(r" *[0-9]{1,4}( *, *[0-9]{1,4})* *", text):
        raise InputError(f"--devices takes device numbers such as 4,5, not {text!r}")
    indexes = tuple(int(part) for part in text.split(","))
    if len(set(indexes)) < len(indexes):
        raise InputError(f"--devices names a device twice: {text}")
    return indexes


@dataclass(frozen=True, kw_only=True)
class LeaseRequest:
    """The cards that a cell asks a launcher for."""

    count: int
    sides: int = 1  # the sandboxes among which they are split
    one_host: bool = False  # those sandboxes must share a machine
    named: Sequence[int] | None = None  # only these, by index
    taken: tuple[Device, ...] = ()  # by the cell's other side, which may be on the same machine
    stopped: threading.Event = field(default_factory=threading.Event)  # ends any wait


class CardSource(Protocol):
    """Whatever leases cards: a pool, or the launcher of a runtime."""

    def lease(self, request: LeaseRequest) -> AbstractContextManager[DeviceLease]:
        """Up to `request.count` cards. A lease with fewer says why."""


def why_busy(card: Card, named: bool) -> str:
    """Why a card cannot be leased, or nothing."""
    if card.fault or card.has_processes:
        return card.fault or "a process is using it"
    # Processes in other containers may not be listed, so memory counts too. A card that was named may be
    # driving a display.
    usual = ACCELERATORS[card.device.accelerator].idle_mib(card)
    if_named = max(usual, card.total_mib // 8)
    if card.used_mib <= (if_named if named else usual):
        return ""
    hint = f" (--devices {card.device.index} takes it even so)" if card.used_mib <= if_named else ""
    return f"{card.used_mib} MiB are in use{hint}"


class LocalCards:
    """This machine's cards, locked against other runs. One cell of this run holds cards at a time."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._settled_at = self._usable_at = 0.0

    @contextlib.contextmanager
    def lease(self, request: LeaseRequest) -> Iterator[DeviceLease]:
        with self._turn:
            request.stopped.wait(self._usable_at - time.monotonic())
            while True:
                with contextlib.ExitStack() as locks:
                    lease = _lock_idle_cards(request, locks)
                    if not lease.contended or time.monotonic() > self._settled_at or request.stopped.is_set():
                        try:
                            yield lease
                        finally:
                            if lease.devices:
                                now, kind = time.monotonic(), ACCELERATORS[lease.devices[0].accelerator]
                                self._settled_at, self._usable_at = now + SETTLING, now + kind.settling
                        return
                request.stopped.wait(1)


class RemoteCards:
    """Another machine's cards, which no lock of ours reaches. `idle` lists them, given any that are named."""

    def __init__(self, idle: Callable[[Sequence[int] | None], Sequence[Device]]) -> None:
        self._idle = idle
        self._turn = threading.Lock()
        self._settled_at = 0.0

    @contextlib.contextmanager
    def lease(self, request: LeaseRequest) -> Iterator[DeviceLease]:
        with self._turn:
            request.stopped.wait(self._settled_at - time.monotonic())
            idle = [card for card in self._idle(request.named) if card not in request.taken][: request.count]
            shortage = _too_few(request.count, len(idle))
            try:
                yield DeviceLease(devices=tuple(idle), shortage=shortage, contended=bool(shortage))
            finally:
                if idle:
                    self._settled_at = time.monotonic() + SETTLING


@contextlib.contextmanager
def lease_from_each(sources: Sequence[CardSource], request: LeaseRequest) -> Iterator[DeviceLease]:
    """An equal share of distinct cards from each source, in their order."""
    if len(sources) == 1:
        with sources[0].lease(request) as lease:
            yield lease
        return
    with contextlib.ExitStack() as leases:
        taken: tuple[Device, ...] = ()
        for source in sources:
            share = replace(request, count=request.count // len(sources), taken=taken)
            taken += leases.enter_context(source.lease(share)).devices
        shortage = _too_few(request.count, len(taken))
        yield DeviceLease(devices=taken, shortage=shortage, contended=bool(shortage))


def _too_few(wanted: int, idle: int) -> str:
    return f"needs {wanted} devices, {idle} are idle" if idle < wanted else ""


def _lock_idle_cards(request: LeaseRequest, locks: contextlib.ExitStack) -> DeviceLease:
    cards = _candidates(request.named)
    taken: list[Card] = []
    refusals = []
    for card in cards:
        if len(taken) == request.count:
            break
        reason = why_busy(card, request.named is not None) or _lock(card.device, locks)
        if reason:
            refusals.append(f"device {card.device.index}: {reason}")
        else:
            taken.append(card)
    shortage = ""
    if len(taken) < request.count:
        found = f"{len(taken)} of the {len(cards)} visible are idle" if refusals else f"{len(cards)} visible"
        shortage = "; ".join([f"needs {request.count} devices, {found}", *refusals[:8]])
    return DeviceLease(
        devices=tuple(sorted((card.device for card in taken), key=lambda device: device.index)),
        shared=len(cards) == len(taken) == 1 and taken[0].shareable,
        shortage=shortage,
        contended=bool(shortage) and bool(refusals),
    )


def visible(cards: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
    """Those of a machine's cards that the variables in `env` leave visible."""
    return ACCELERATORS[cards[0].device.accelerator].visible(cards, env) if cards else []


def _candidates(named: Sequence[int] | None) -> list[Card]:
    cards = list_cards()
    if named is None:
        return visible(cards, os.environ)
    by_index = {card.device.index: card for card in cards}
    for index in named:
        if index not in by_index:
            raise InputError(f"--devices: there is no device {index}; this machine has {sorted(by_index)}")
    return [by_index[index] for index in named]


def _lock(device: Device, locks: contextlib.ExitStack) -> str:
    """Lock the card, or say why not. The kernel drops the lock when this process ends, however it ends."""
    path = LOCK_FOLDER / f"stackshake-{re.sub(r'[^A-Za-z0-9-]', '_', device.identity)}.lock"
    try:
        with contextlib.suppress(FileExistsError):
            created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o444)
            os.close(created)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        locks.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return "another run of stackshake holds it"
    except OSError as error:
        raise RunnerError(f"cannot lock device {device.index} at {path}: {error.strerror}") from None
    return ""
