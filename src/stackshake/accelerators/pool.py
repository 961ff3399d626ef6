"""Handing out distinct, idle cards on a machine that others use too."""

import contextlib
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackshake.accelerators.base import Device
from stackshake.accelerators.discovery import Card, list_cards
from stackshake.errors import InputError, RunnerError

# Not TMPDIR: all users of the machine must meet at the same files.
LOCK_FOLDER = Path("/tmp")
# Seconds for a killed rank's memory to be given back. An NPU refuses a new process for about as long.
SETTLING = 10.0


@dataclass(frozen=True, kw_only=True)
class DeviceLease:
    """The cards that one cell may use."""

    devices: tuple[Device, ...] = ()
    shared: bool = False  # the only GPU, on which ranks may take turns
    shortage: str = ""  # why there are fewer than were wanted
    contended: bool = False  # others' work made it smaller, so another day may differ


def parse_devices(text: str | None) -> tuple[int, ...] | None:
    """The value of --devices."""
    if text is None:
        return None
    if not re.fullmatch(r" *[0-9]{1,4}( *, *[0-9]{1,4})* *", text):
        raise InputError(f"--devices takes card numbers such as 4,5, not {text!r}")
    indexes = tuple(int(part) for part in text.split(","))
    if len(set(indexes)) < len(indexes):
        raise InputError(f"--devices names a card twice: {text}")
    return indexes


def visible(cards: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
    """As the runtimes read their variable: the list ends at the first entry that names no card."""
    ascend = bool(cards) and cards[0].device.accelerator == "ascend"
    setting = env.get("ASCEND_RT_VISIBLE_DEVICES" if ascend else "CUDA_VISIBLE_DEVICES")
    if setting is None:
        return list(cards)
    found: list[Card] = []
    for entry in map(str.strip, setting.split(",")):
        named = [
            card
            for position, card in enumerate(cards)
            if entry == str(position if ascend else card.device.index)
            or (entry.startswith("GPU-") and card.device.identity.startswith(entry))
        ]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return found


def why_busy(card: Card, named: bool) -> str:
    if card.fault or card.has_processes:
        return card.fault or "a process is using it"
    # Processes in other containers may not be listed, so memory counts too. An idle NPU holds some GiB,
    # and a GPU that was named may be driving a display.
    allowance = 256
    if card.device.accelerator == "ascend" or named:
        allowance = max(allowance, card.total_mib // 8)
    return f"{card.used_mib} MiB are in use" if card.used_mib > allowance else ""


class CardPool:
    def __init__(self, named: Sequence[int] | None, closed: threading.Event) -> None:
        self._named = named
        self._closed = closed
        self._turn = threading.Lock()
        self._settled_at = 0.0

    @contextlib.contextmanager
    def take(self, wanted: int) -> Iterator[DeviceLease]:
        """Up to `wanted` cards, locked against other runs. One cell of this run holds cards at a time."""
        with self._turn:
            while True:
                with contextlib.ExitStack() as locks:
                    hand = self._deal(wanted, locks)
                    if not hand.contended or time.monotonic() > self._settled_at or self._closed.is_set():
                        try:
                            yield hand
                        finally:
                            if hand.devices:
                                self._settled_at = time.monotonic() + SETTLING
                        return
                self._closed.wait(1)

    @contextlib.contextmanager
    def take_elsewhere(
        self, sides: Sequence[Callable[[], Sequence[Device]]], wanted: int
    ) -> Iterator[DeviceLease]:
        """An equal share of distinct cards from each side's machine, where no lock of ours reaches."""
        with self._turn:
            self._closed.wait(self._settled_at - time.monotonic())
            taken: list[Device] = []
            for idle_cards in sides:
                taken += [card for card in idle_cards() if card not in taken][: wanted // len(sides)]
            shortage = f"needs {wanted} cards, {len(taken)} are idle" if len(taken) < wanted else ""
            try:
                yield DeviceLease(devices=tuple(taken), shortage=shortage)
            finally:
                if taken:
                    self._settled_at = time.monotonic() + SETTLING

    def _deal(self, wanted: int, locks: contextlib.ExitStack) -> DeviceLease:
        cards = self._candidates()
        taken: list[Card] = []
        refusals = []
        for card in cards:
            if len(taken) == wanted:
                break
            reason = why_busy(card, self._named is not None) or _lock(card.device, locks)
            if reason:
                refusals.append(f"card {card.device.index}: {reason}")
            else:
                taken.append(card)
        shortage = ""
        if len(taken) < wanted:
            count = (
                f"{len(taken)} of the {len(cards)} visible are idle" if refusals else f"{len(cards)} visible"
            )
            shortage = "; ".join([f"needs {wanted} cards, {count}", *refusals[:8]])
        return DeviceLease(
            devices=tuple(sorted((card.device for card in taken), key=lambda device: device.index)),
            shared=len(cards) == len(taken) == 1 and taken[0].shareable,
            shortage=shortage,
            # Which cards are visible is no part of a result's key.
            contended=bool(shortage) and bool(refusals),
        )

    def _candidates(self) -> list[Card]:
        cards = list_cards()
        if self._named is None:
            return visible(cards, os.environ)
        by_index = {card.device.index: card for card in cards}
        for index in self._named:
            if index not in by_index:
                raise InputError(f"--devices: there is no card {index}; this machine has {sorted(by_index)}")
        return [by_index[index] for index in self._named]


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
        raise RunnerError(f"cannot lock card {device.index} at {path}: {error.strerror}") from None
    return ""
