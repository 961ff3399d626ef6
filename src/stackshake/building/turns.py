"""Runs on one machine take turns at building and evicting, so that they share layers and free space."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from stackshake.building.engine import Engine
from stackshake.files import digest
from stackshake.progress import Progress
from stackshake.settings import cache_folder


@contextmanager
def build_turn(engine: Engine, progress: Progress) -> Iterator[None]:
    lock = FileLock(cache_folder("held") / f"engine-{digest(engine.identity)[:12]}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        with progress.task("wait for another run's build"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
