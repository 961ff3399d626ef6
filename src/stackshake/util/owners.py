"""What stackshake made: a run's containers and scratch folders, and its files in a cache that users share."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from stackshake.settings import cache_folder
from stackshake.util.files import digest


@cache
def _machine() -> str:
    """Process ids compare only within one host and one PID namespace."""
    namespace = Path("/proc/self/ns/pid")
    return digest(socket.gethostname(), os.readlink(namespace) if namespace.exists() else "")[:12]


def _started(pid: int) -> str | None:
    """When the process started, which tells it from a later one with its id. None if it is gone."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    return None if fields[0] == "Z" else fields[19]


def this_run() -> str:
    return f"{_machine()}-{os.getpid()}-{_started(os.getpid())}"


def is_gone(owner: str) -> bool:
    """Whether the run that made something has ended.

    True only where it is certain: an owner on another machine counts as alive.
    """
    machine, pid, started, *_ = (*owner.split("-"), "", "")
    return machine == _machine() and pid.isdigit() and _started(int(pid)) not in (started, "")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder in the cache that goes when the block ends or, after a kill, when the next one is made."""
    sweep_scratch()
    with tempfile.TemporaryDirectory(prefix=f"{this_run()}-", dir=cache_folder("scratch")) as name:
        os.chmod(name, 0o755)
        yield Path(name)


def sweep_scratch() -> None:
    for folder in cache_folder("scratch").iterdir():
        if is_gone(folder.name):
            shutil.rmtree(folder, ignore_errors=True)


def remove_matching(folder: Path, pattern: str) -> None:
    """Remove the entries whose names only stackshake would give. The cache folder may hold the user's too."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if not re.fullmatch(pattern, path.name):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
