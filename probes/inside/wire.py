"""JSON lines, and logs of bounded size."""

from __future__ import annotations

import json
import socket
from typing import Any

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return json.dumps(message, default=str).encode() + b"\n"


class Lines:
    """Turns a stream's chunks into messages."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, chunk: bytes) -> list[Message]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        messages = []
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:
                continue  # a writer was killed in mid-line
            if isinstance(message, dict):
                messages.append(message)
        return messages


class Channel:
    """A worker's blocking connection to its agent."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self._lines = Lines()
        self._waiting: list[Message] = []

    def send(self, event: str, **fields: object) -> None:
        self.socket.sendall(encode({"event": event, **fields}))

    def receive(self) -> Message:
        while not self._waiting:
            chunk = self.socket.recv(65536)
            if not chunk:
                raise EOFError("the agent is gone")
            self._waiting = self._lines.feed(chunk)
        return self._waiting.pop(0)


class BoundedLog:
    """Keeps the start and the end of a stream."""

    def __init__(self, each_end: int = 16384) -> None:
        self._each_end = each_end
        self._head = self._tail = b""
        self.size = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._each_end - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-self._each_end :]

    def text(self) -> str:
        dropped = self.size - len(self._head) - len(self._tail)
        gap = f"\n[... {dropped} bytes left out ...]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")
