"""The two-way connection to an attached container."""

import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

STDOUT = 1
_HEADER = struct.Struct(">BxxxL")
_T = TypeVar("_T")


class Stream:
    """A socket that one thread reads while others write.

    The SDK waits on the descriptor before each read, and so never sees what TLS has already taken from it.
    And OpenSSL allows one call at a time, so none may block.
    """

    def __init__(self, attached: Any) -> None:
        """`attached` is what the SDK's `attach_socket` returns."""
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.setblocking(False)
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._socket.send, rest[:65536], selectors.EVENT_WRITE) :]

    def chunks(self) -> Iterator[bytes]:
        """All that comes, as it comes. A terminal's output has this form."""
        while chunk := self._when_ready(self._socket.recv, 65536, selectors.EVENT_READ):
            yield chunk

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """Each piece of output, with the number of its standard stream."""
        held = b""
        for chunk in self.chunks():
            held += chunk
            while len(held) >= _HEADER.size:
                number, size = _HEADER.unpack_from(held)
                if len(held) < (end := _HEADER.size + size):
                    break
                if size:
                    yield number, held[_HEADER.size : end]
                held = held[end:]

    def shutdown(self) -> None:
        """Hang up, which wakes a reader even if the engine is gone."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _when_ready(self, call: Callable[[Any], _T], argument: object, usual: int) -> _T:
        while True:
            try:
                with self._lock:
                    return call(argument)
            except ssl.SSLWantReadError:
                wanted = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                wanted = selectors.EVENT_WRITE
            except BlockingIOError:
                wanted = usual
            with selectors.PollSelector() as selector:
                selector.register(self._socket, wanted)
                selector.select(1)  # another thread's call may take in what this one waits for
