"""Pausing builds and downloads, so that a time-out can be tried again on a quiet machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A build that ended this many seconds ago may still have slowed the handshake that just timed out.
_AFTERMATH = 20


class BuildPause:
    """A lock that builds share, and that a retry takes to hold them all back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._working = 0
        self._pausing = 0
        self._ended = float("-inf")

    @contextmanager
    def busy(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._pausing)
            self._working += 1
        try:
            yield
        finally:
            with self._changed:
                self._working -= 1
                self._ended = time.monotonic()
                self._changed.notify_all()

    @contextmanager
    def quiet(self) -> Iterator[bool]:
        """Waits for what is under way, holds back the rest, and yields whether there had been any."""
        with self._changed:
            was_busy = self._working > 0 or time.monotonic() - self._ended < _AFTERMATH
            self._pausing += 1
            self._changed.wait_for(lambda: not self._working)
        try:
            yield was_busy
        finally:
            with self._changed:
                self._pausing -= 1
                self._changed.notify_all()
