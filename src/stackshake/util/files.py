"""Reading files within a limit, writing them whole or not at all, and naming content by its hash."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path

from stackshake.errors import InputError


def read_limited(path: Path, limit: int, asked_at: str = "") -> bytes:
    """A user's file of at most `limit` bytes. `asked_at` is the place that names it."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{asked_at}{asked_at and ': '}cannot read {path}: {error.strerror}") from None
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
