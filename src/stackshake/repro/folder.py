"""The folder that `repro` leaves: matrix.yaml, locks/, a build folder for each stack, and summary.md."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import yaml

from stackshake.catalogue import components
from stackshake.catalogue.components import distribution
from stackshake.dockerfiles.render import write_folder
from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Stack
from stackshake.repro.rebuild import STACK_IDS, Rebuild
from stackshake.repro.stack_requests import StackRequest, without_notes
from stackshake.util.files import digest, write_atomic
from stackshake.util.text import line

_TITLE = "# Written by `stackshake repro`. Run it again with `stackshake matrix -f` and this file."


def usual_folder(sides: Mapping[str, StackRequest]) -> Path:
    """The same for the same request, so that a second run finds its locks and results."""
    versions = next(iter(sides.values())).versions
    key = next(key for key in components.core() if key in versions)
    asked = digest([asdict(without_notes(request)) for request in sides.values()])
    return Path("repro", f"{distribution(key)}-{versions[key].partition('+')[0]}-{asked[:6]}")


def claim(folder: Path) -> None:
    """Refuse a folder in which anything but an earlier repro's files would be replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file, not a folder")
    matrix = folder / "matrix.yaml"
    if matrix.is_file() and matrix.read_bytes().startswith(_TITLE.encode()):
        return
    for name in ("matrix.yaml", "summary.md", *STACK_IDS):
        if (folder / name).exists():
            raise InputError(f"{folder / name} was not written by repro; give --out another folder")


def write(folder: Path, built: Rebuild, render: Callable[[Stack, Lock], dict[str, str]]) -> None:
    matrix = built.matrix(folder)
    pairs = [{"trainer": pair.trainer.id, "server": pair.server.id} for pair in matrix.pairs]
    content = {"version": 1, "stacks": [stack.entry() for stack in matrix.stacks], "pairs": pairs or "none"}
    comments = "".join(f"# {line(note, 2000)}\n" for note in built.notes)
    write_atomic(folder / "matrix.yaml", f"{_TITLE}\n{comments}{yaml.safe_dump(content, sort_keys=False)}")
    for name in STACK_IDS:
        _remove_build_folder(folder / name)
        if name not in (side.stack.id for side in built.sides):
            for lock in folder.glob(f"locks/{name}.*.txt"):
                lock.unlink()
    for side in built.sides:
        if side.lock:
            write_folder(folder / side.stack.id, render(side.stack, side.lock))


def _remove_build_folder(folder: Path) -> None:
    """An earlier report's Dockerfile must not pass for this one's. Files that the user added stay."""
    for name in ("Dockerfile", "install-pinned", "lock.txt"):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
