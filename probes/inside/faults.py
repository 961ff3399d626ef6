"""The faults that a drill causes in one rank. Nothing here reports: the ordinary probes must notice."""

from __future__ import annotations

import socket
import time

from inside.wire import Message


def before_phase(fault: Message | None, phase: str) -> None:
    if fault and fault.get("before") == phase:
        {"stray": _do_something_else, "crash": _crash, "extra-group": _make_an_extra_group}[fault["do"]]()


def before_listening(fault: Message | None, holder: socket.socket) -> None:
    if fault and fault["do"] == "take-port":
        holder.listen()


def _do_something_else() -> None:
    while True:
        time.sleep(60)


def _crash() -> None:
    import ctypes

    ctypes.string_at(0)


def _make_an_extra_group() -> None:
    """Groups are named by a counter in each process, so this rank's next one gets a name of its own."""
    import torch.distributed as dist

    dist.new_group([dist.get_rank()], backend="gloo")
