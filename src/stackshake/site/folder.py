"""The output folder, which may also hold the user's own files. Those are never replaced or removed."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from stackshake.errors import InputError
from stackshake.results.store import SITE_MANIFEST
from stackshake.util.files import write_atomic

# Stands near the top of every file, so that a copy of a site can be published over.
MARK = "Written by stackshake publish"

_BADGE_LINE = re.compile(r"([0-9a-f]{64}) (badges/[a-z0-9._+-]+\.svg)")


def write_folder(folder: Path, files: Mapping[str, str], force: bool = False) -> None:
    """Write `files` by their relative paths, and remove the badges of cells that are gone."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out: {folder} is not a folder")
    for name in files:
        if not force and not _may_replace(folder / name):
            raise InputError(
                f"{folder / name} was not written by stackshake; move it, choose another --out, "
                "or replace it with --force"
            )
    manifest = folder / SITE_MANIFEST
    earlier = manifest.read_text(errors="replace").splitlines() if manifest.is_file() else []
    for match in filter(None, map(_BADGE_LINE.fullmatch, earlier)):
        path = folder / match[2]
        if match[2] not in files and path.is_file() and _sha256(path.read_bytes()) == match[1]:
            path.unlink()
    contents = {name: text.encode(errors="replace") for name, text in files.items()}
    write_atomic(manifest, "".join(f"{_sha256(contents[name])} {name}\n" for name in sorted(contents)))
    for name, content in contents.items():
        write_atomic(folder / name, content)


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return MARK.encode() in file.read(400)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
