"""Running the caller's own command, or a shell, inside a built stack."""

import os
import shutil
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from stackshake.accelerators.base import Device
from stackshake.accelerators.pool import LeaseRequest, LocalCards
from stackshake.catalogue.probes import MOST_RANKS
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.sandbox import Placement


@contextmanager
def idle_cards(accelerator: str, named: Sequence[int] | None) -> Iterator[tuple[Device, ...]]:
    with LocalCards().lease(LeaseRequest(count=MOST_RANKS, named=named)) as lease:
        yield tuple(device for device in lease.devices if device.accelerator == accelerator)


def open_shell(environment: ContainerEnvironment, command: str | None, named: Sequence[int] | None) -> int:
    """Run `command`, or a shell, in a new container. Its output goes to standard error."""
    engine = environment.engine
    terminal = command is None and sys.stdin.isatty()
    with idle_cards(environment.accelerator if engine.is_local else "", named) as devices:
        # A person's own work may need the network, which probes never get.
        container = environment.create(
            Placement(devices=devices), ["-c", _SHELL, command or ""], online=True, tty=terminal
        )
        try:
            container.start()
            if terminal:
                size = shutil.get_terminal_size()
                with engine.errors("resize a terminal"):
                    engine.api.resize(container.id, size.lines, size.columns)

            def forward_input() -> None:
                with suppress(OSError, ValueError):
                    while data := os.read(sys.stdin.fileno(), 4096):
                        container.write(data)
                    container.write(b"\nexit\n")

            with _raw(terminal):
                if command is None:
                    threading.Thread(target=forward_input, daemon=True).start()
                stream = container.stream
                output = stream.chunks() if terminal else (data for _, data in stream.frames())
                for data in output:
                    sys.stderr.buffer.write(data)
                    sys.stderr.buffer.flush()
            with engine.errors("wait for a container"):
                return int(engine.api.wait(container.id)["StatusCode"])
        finally:
            container.close()


# A command gets no input. It is ended when ours closes, so that it cannot outlive us holding a card.
_SHELL = """
import os, shutil, subprocess, sys, threading
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
shell = shutil.which("bash") or "/bin/sh"
if not sys.argv[1]:
    os.execv(shell, [shell])
threading.Thread(target=lambda: (os.read(0, 1), os._exit(137)), daemon=True).start()
os._exit(subprocess.call([shell, "-c", sys.argv[1]], stdin=subprocess.DEVNULL) % 256)
"""


@contextmanager
def _raw(terminal: bool) -> Iterator[None]:
    if not terminal:
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
