"""Reading files within a limit, writing them whole or not at all, and naming content by its hash."""

import errno
import hashlib
import json
import os
import shutil
import signal
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stackshake.errors import InputError


def read_limited(path: Path, limit: int, asked_at: str = "") -> bytes:
    """A user's file of at most `limit` bytes. `asked_at` is the place that names it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
        raise InputError(f"{asked_at}: {problem}" if asked_at else problem) from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit >> 20} MiB")
    return data


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a reader or a crash never meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        temporary.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def replace_together(contents: Mapping[Path, bytes]) -> None:
    """Give files that exist new contents: all of them, or none if one cannot be written.

    Everything that needs room on the disk comes first. Then only renames are left, and signals wait for them.
    Modes and owners stay, and a link goes on pointing at its file.
    """
    staged: list[tuple[Path, Path, Path]] = []  # each file, its new contents and a copy of its old ones
    try:
        for path, content in contents.items():
            target, stem = path.resolve(), f".{uuid.uuid4().hex}"
            if not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            new, old = target.with_name(f"{stem}.part"), target.with_name(f"{stem}.old")
            staged.append((target, new, old))
            _write_like(target, new, content)
            _write_like(target, old, target.read_bytes())
        held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        try:
            _rename_all(staged)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, held)
    finally:
        for _, new, old in staged:
            new.unlink(missing_ok=True)
            old.unlink(missing_ok=True)


def _write_like(model: Path, path: Path, content: bytes) -> None:
    status = model.stat()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    with suppress(PermissionError):
        os.chown(path, status.st_uid, status.st_gid)
    shutil.copymode(model, path)


def _rename_all(staged: list[tuple[Path, Path, Path]]) -> None:
    for done, (target, new, _) in enumerate(staged):
        try:
            os.replace(new, target)
        except BaseException:
            for changed, _, old in staged[:done]:
                os.replace(old, changed)
            raise


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:
        shutil.copyfile(source, target)  # a file system without hard links


def digest(*values: object) -> str:
    """A SHA-256 of JSON-like values that does not depend on the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
