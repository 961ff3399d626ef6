"""Readings of an environment's wheels, kept between runs under a hash of all that they depend on.

An installed environment can be edited in place, so nothing is kept of one.
"""

import functools
import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, TypeVar

from stackshake.analysis.files import LARGEST_FILE, SitePackages, Unreadable
from stackshake.analysis.installed import Folder
from stackshake.frameworks import FRAMEWORKS
from stackshake.locking import remembered
from stackshake.util.files import digest
from stackshake.util.resources import PROBES

Answer = TypeVar("Answer")
States = Mapping[str, Mapping[str, str]]  # by folder, the state of each path that was looked at


class WatchedFolder(Folder):
    """A folder of the user's code that notes the state of all that is looked at in it."""

    def __init__(self, folder: Path | str) -> None:
        super().__init__(folder)
        self.states: dict[str, str] = {}  # the path of a folder ends in /

    def names_in(self, folder: str) -> frozenset[str]:
        names = frozenset(super().names_in(folder))
        if f"{folder}/" not in self.states:
            self.states[f"{folder}/"] = digest(sorted(names))
        return names

    def open(self, path: str) -> IO[bytes]:
        self._note(path)
        return super().open(path)

    def _stat(self, path: str) -> os.stat_result:
        self._note(path)
        return super()._stat(path)

    def _note(self, path: str) -> None:
        if path not in self.states:
            self.states[path] = _state(Folder(self.root), path)


def _state(folder: Folder, path: str) -> str:
    """Small files go by their content, as they are edited faster than their dates can tell."""
    try:
        if path.endswith("/"):
            return digest(sorted(folder.names_in(path[:-1])))
        if folder.size(path) > LARGEST_FILE:
            return folder.file_key(path)
        return hashlib.sha256(Path(folder.location(path)).read_bytes()).hexdigest()
    except (KeyError, OSError, Unreadable):
        return "unreadable"


def states_of(folders: Sequence[WatchedFolder]) -> States:
    return {folder.root: folder.states for folder in folders}


def still_hold(states: States) -> bool:
    for root, by_path in states.items():
        folder = Folder(root)
        if any(_state(folder, path) != state for path, state in by_path.items()):
            return False
    return True


def entry(site: SitePackages, *question: object) -> Path | None:
    """Where the answer to a question about these wheels is kept; None if their files may change."""
    if site.interpreter or site.unread or not all(source.key for source in site.sources):
        return None
    wheels = [(source.name, source.version, source.key, source.is_other_build) for source in site.sources]
    frameworks = {key: (one.entry_points, one.builds_on) for key, one in FRAMEWORKS.items()}
    try:
        return remembered.entry_of(_reader(), frameworks, site.python, site.arch, wheels, *question)
    except OSError:
        return None


def kept(site: SitePackages, question: str, kind: type[Answer], compute: Callable[[], Answer]) -> Answer:
    """An answer that depends on the wheels alone."""
    path = entry(site, question)
    answer = remembered.recall(path, kind) if path else None
    if answer is None:
        answer = compute()
        if path:
            remembered.remember(path, answer)
    return answer


@functools.cache
def _reader() -> str:
    """A hash of the code and the data that do the reading, and of the Python that parses for them."""
    package = Path(__file__).parents[1]
    files = [*package.glob("analysis/**/*.py"), *package.glob("catalogue/*.*")]
    files.append(PROBES / "inside/abi_rules.py")
    content = hashlib.sha256(sys.version.encode())
    for file in sorted(files):
        content.update(file.read_bytes())
    return content.hexdigest()
