"""The inputs of a result that only its own machine can check: hidden values, and what is installed."""

import hmac
import os
import platform
import secrets
from functools import cache
from pathlib import Path

from stackshake.catalogue.variables import hidden_env
from stackshake.errors import InputError, RunnerError
from stackshake.matrix.model import Stack
from stackshake.results.model import LocalState
from stackshake.settings import cache_folder
from stackshake.util.files import digest


def local_state(stack: Stack) -> LocalState | None:
    """The stack's state on this machine now. None for a stack that its files describe in full."""
    hidden = hidden_env(stack.env)
    if not (hidden or stack.interpreter or stack.image_file):
        return None
    key = _secret_key(cache_folder())
    return LocalState(
        machine=_signed(key, "machine"),
        env=_signed(key, hidden) if hidden else "",
        installed=_installed(stack),
        host=_signed(key, platform.node()),
    )


def _signed(key: bytes, value: object) -> str:
    """A hash against which no guess can be tried without `key`."""
    return hmac.new(key, digest(value).encode(), "sha256").hexdigest()[:16]


@cache
def _secret_key(folder: Path) -> bytes:
    """Random, made once, and never part of a result."""
    from filelock import FileLock

    path = folder / "secret-key"
    with FileLock(cache_folder("held") / "secret-key"):
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
        return path.read_bytes()


def _installed(stack: Stack) -> str:
    """A hash of an `interpreter`'s packages, or of an image file. Empty where neither is on this machine."""
    if stack.image_file and os.path.exists(stack.image_file):
        status = os.stat(stack.image_file)
        return digest(status.st_size, status.st_mtime_ns)[:16]
    if not stack.python:
        return ""
    from stackshake.analysis.installed import InstalledDistribution, open_installed, open_site_folders

    try:
        environment = open_installed(stack.python)
        added = open_site_folders([], python_path=_folders(stack.env.get("PYTHONPATH", "")))
    except (InputError, RunnerError):
        return ""
    not_inherited = _folders(os.environ.get("PYTHONPATH", ""))
    own = [source for source in environment.sources if source.root not in not_inherited]
    packages = [
        (source.name, source.version, source.recorded)
        for source in (*added.sources, *own)
        if isinstance(source, InstalledDistribution)
    ]
    return digest(environment.python, packages)[:16]


def _folders(search_path: str) -> list[str]:
    return [os.path.abspath(folder) for folder in search_path.split(os.pathsep) if folder]
