"""The agent's handle on one worker: its process, its channel, its output and its stack."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from inside import system
from inside.wire import BoundedLog, Lines, Message, encode

WORKER = Path(__file__).resolve().parents[1] / "worker.py"
# Picked out as the output passes, since a bounded log may lose the lines that hold it.
_TRANSPORT = re.compile(rb" via ((?:P2P|SHM|NET|COLLNET)(?:/[A-Za-z]+)?)[/ \n]")


class Child:
    """One worker process, as the agent sees it."""

    def __init__(self, number: int, parent: Child | None, seconds: float) -> None:
        """Start a fresh interpreter, or have `parent` fork."""
        self.id = number
        self.parent = parent
        self.pid: int | None = None
        self.limit: float | None = time.monotonic() + seconds
        self.port: int | None = None  # to be announced once something listens on it
        self.stack_due: float | None = None  # when the stack that was asked for is to be sent
        self.state = ""
        self.killed = False
        self.log, self.stack, self.lines = BoundedLog(), BoundedLog(8192), Lines()
        self.transports: set[str] = set()
        self.oom_kills = system.oom_kills()
        self.process: subprocess.Popen[bytes] | None = None
        self._seam = b""

        self.channel, far = socket.socketpair()
        self.log_pipe, log = os.pipe()
        self.stack_pipe, stack = os.pipe()
        for pipe in (self.log_pipe, self.stack_pipe):
            os.set_blocking(pipe, False)
        try:
            if parent:
                socket.send_fds(parent.channel, [number.to_bytes(8, "big")], [far.fileno(), log, stack])
            else:
                self.process = subprocess.Popen(
                    [sys.executable, "-u", str(WORKER), str(far.fileno()), str(stack)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=(far.fileno(), stack),
                    start_new_session=True,
                )
                self.pid = self.process.pid
        finally:
            far.close()
            os.close(log)
            os.close(stack)

    def tell(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # its end is reported when it is reaped
            self.channel.sendall(encode(message))

    def messages(self) -> list[Message] | None:
        """What it has said since the last call, or None once it can say no more."""
        try:
            chunk = self.channel.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except OSError:
            return None
        return self.lines.feed(chunk) if chunk else None

    def read_pipe(self, pipe: int) -> bool:
        """Take what is there. False once the pipe has no writer."""
        try:
            chunk = os.read(pipe, 1 << 20)
        except BlockingIOError:
            return True
        if pipe == self.log_pipe:
            self.log.add(chunk)
            self.transports.update(name.decode() for name in _TRANSPORT.findall(self._seam + chunk))
            self._seam = chunk[-64:]
        elif chunk:
            self.stack.add(chunk)
            if self.stack_due:
                self.stack_due = time.monotonic() + 0.1  # it comes in many small writes
        return bool(chunk)

    def ask_for_stack(self) -> None:
        self.stack_due = time.monotonic() + 2
        if self.pid:
            self.state = system.state(self.pid)
            system.send_signal(self.pid, system.STACK_SIGNAL)
            system.send_signal(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        self.killed = True
        if self.pid:
            system.send_signal(self.pid, signal.SIGKILL)
            system.send_signal(-self.pid, signal.SIGKILL)

    def last_words(self, code: int | None) -> Message:
        """Its `ended` message. `code` is None where it was lost with its parent, or could not be killed."""
        if self.process:
            self.process.returncode = code or 0  # reaped by the agent, not by Popen
        if self.pid:
            system.send_signal(-self.pid, signal.SIGKILL)
        for pipe in (self.log_pipe, self.stack_pipe):
            self.read_pipe(pipe)
            os.close(pipe)
        self.channel.close()
        unasked_kill = code == -signal.SIGKILL and not self.killed
        return {
            "event": "ended",
            "code": code,
            "asked": self.killed or (bool(self.state) and code == -system.STACK_SIGNAL),
            "oom": unasked_kill and system.oom_kills() > self.oom_kills,
            "log": self.log.text(),
            "stack": self.stack.text(),
            "transports": sorted(self.transports),
        }
