"""Writing a build folder where the user's own files may be. Those are never replaced or removed."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stackshake.dockerfiles.render import render
from stackshake.errors import InputError
from stackshake.inputs.model import file_hash
from stackshake.locking.lockfile import read_lock
from stackshake.matrix.model import Stack
from stackshake.util.files import write_atomic

MANIFEST = ".stackshake-rendered"


def replace_folder(folder: Path, stack: Stack, files: Mapping[str, str | bytes]) -> None:
    """Write all of `files`, or none if one would replace a file that is not as stackshake left it."""
    for path in (folder.parent, folder):
        if path.exists() and not path.is_dir():
            raise InputError(f"--out: {path} is not a folder")
    hashes = {name: _hash(content) for name, content in files.items()}
    written = _written(folder, stack)
    for name, new in hashes.items():
        path = folder / name
        if path.is_symlink() or (
            path.exists() and not (path.is_file() and _is_one_of(path, name, {(name, new), *written}))
        ):
            raise InputError(
                f"{path} was not written by stackshake, or was edited since; move it or choose another --out"
            )
    # With the earlier hashes first, so that a run that is cut short can be repeated.
    write_atomic(folder / MANIFEST, _listing({*written, *hashes.items()}))
    for name, content in files.items():
        write_atomic(folder / name, content)
    for name in {name for name, _ in written} - hashes.keys():
        if (folder / name).is_file() and _is_one_of(folder / name, name, written):
            (folder / name).unlink()
    write_atomic(folder / MANIFEST, _listing(set(hashes.items())))


def _is_one_of(path: Path, name: str, known: set[tuple[str, str]]) -> bool:
    """A checkout on Windows changes the line ends, which is no edit."""
    if (name, file_hash(path)) in known:
        return True
    return not name.startswith("files/") and (name, _hash(path.read_bytes().replace(b"\r\n", b"\n"))) in known


def _written(folder: Path, stack: Stack) -> set[tuple[str, str]]:
    """Names and hashes. Earlier releases kept no list: their files are what the folder's lock renders to."""
    with suppress(OSError):
        listing = (folder / MANIFEST).read_text(errors="replace")
        return {
            (name, sha256)
            for sha256, name in re.findall(r"(?m)^(\w{64})  ((?:files/)?\w[\w.+!-]*)$", listing)
        }
    with suppress(OSError, InputError):
        base = re.search(r"(?m)^ARG BASE=(\S+)", (folder / "Dockerfile").read_text(errors="replace"))
        python = re.search(r"command -v (\S+)\)", (folder / "install-pinned").read_text(errors="replace"))
        if base and python:
            earlier = render(stack, read_lock(folder / "lock.txt"), base[1], python[1])
            return {(name, _hash(text)) for name, text in earlier.items()}
    return set()


def _listing(hashes: set[tuple[str, str]]) -> str:
    return "".join(f"{sha256}  {name}\n" for name, sha256 in sorted(hashes))


def _hash(content: str | bytes) -> str:
    return hashlib.sha256(
        content.encode(errors="replace") if isinstance(content, str) else content
    ).hexdigest()
