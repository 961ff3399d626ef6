"""The record of a virtual environment's files, by which it is checked and shares its wheels with others.

Environments share by hard links, so none depends on another. What people edit is copied instead, and any
change to a file shows in the record of every environment that has it.
"""

import csv
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.locking.lockfile import Pin
from stackshake.util.files import link_or_copy, write_atomic

COMPLETE = "stackshake-complete"  # the file of an environment that holds the record
_SMALLEST_SHARED = 10**6  # bytes of a wheel; smaller ones are as quickly unpacked again
_COPIED = re.compile(r"\.(py|pth|json|ya?ml|toml|cfg|txt|jinja)$|\.dist-info/|^\.\./")


def is_shareable(pin: Pin) -> bool:
    """Whether environments share this wheel. What is built from source depends on the rest of its own."""
    return not pin.is_source and pin.size >= _SMALLEST_SHARED


def site_packages(folder: Path) -> Path:
    return next(folder.glob("lib/python*/site-packages"))


@dataclass(frozen=True, kw_only=True)
class VenvFiles:
    """An environment as it was installed. Paths are relative to its site-packages."""

    states: Mapping[str, list[int]]  # the size and the time of each file but bytecode
    wheels: Mapping[str, list[str]]  # the files of each wheel that can be shared, by the wheel's hash
    top_level: list[str]  # the names in site-packages, to which pip would add

    @classmethod
    def read(cls, folder: Path) -> "VenvFiles | None":
        """The record in an environment's folder. None where the install did not end."""
        try:
            return cls(**json.loads((folder / COMPLETE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def first_change(self, folder: Path) -> str | None:
        """A file that was added, edited or removed since. Shared disks are often purged of old files."""
        site = next(folder.glob("lib/python*/site-packages"), None)
        if site is None:
            return "site-packages"
        if differing := set(self.top_level) ^ set(_top_level(site)):
            return min(differing)
        return next(self._changed(site, self.states), None)

    def has_wheel(self, folder: Path, pin: Pin) -> bool:
        """Whether every file of this wheel is still as it was installed."""
        with suppress(KeyError, StopIteration):
            return not any(self._changed(site_packages(folder), self.wheels[pin.sha256]))
        return False

    def _changed(self, site: Path, paths: Iterable[str]) -> Iterator[str]:
        return (path for path in paths if _state(f"{site}/{path}") != self.states[path])


def write_record(folder: Path, pins: Iterable[Pin]) -> None:
    """Record an environment that has just been installed from `pins`, which marks it as complete."""
    site = site_packages(folder)
    listed = {
        canonicalize_name(record.parent.name.partition("-")[0]): _hashes_in(record)
        for record in site.glob("*.dist-info/RECORD")
    }
    claims = defaultdict(set)
    for hashes in listed.values():
        for path, content in hashes.items():
            claims[path].add(content)
    states = {path: state for path in (*claims, "../../../pyvenv.cfg") if (state := _state(f"{site}/{path}"))}
    wheels = {}
    for pin in filter(is_shareable, pins):
        paths = list(listed.get(canonicalize_name(pin.name), ()))
        # Where two wheels write different things to one path, the file may be the other's.
        if paths and all(len(claims[path]) == 1 and path in states for path in paths):
            wheels[pin.sha256] = paths
    record = VenvFiles(states=states, wheels=wheels, top_level=_top_level(site))
    write_atomic(folder / COMPLETE, json.dumps(asdict(record)))


@dataclass(frozen=True)
class InstalledWheel:
    """A wheel that some environment holds unchanged."""

    site: Path
    paths: list[str]

    def share_with(self, folder: Path) -> None:
        """Put its files into another environment, with what bytecode there is. No file is overwritten."""
        site = site_packages(folder)
        for parent in {os.path.dirname(path) for path in self.paths}:
            os.makedirs(os.path.normpath(site / parent), exist_ok=True)
        for path in self.paths:
            source, target = self.site / path, site / path
            if os.path.lexists(target):
                continue
            if _COPIED.search(path):
                shutil.copy2(source, target)  # with its time, which the bytecode names
            else:
                link_or_copy(source, target)
                shutil.copymode(source, target)
        tag = site.parent.name.removeprefix("python").replace(".", "")
        for module in map(Path, self.paths):
            # Python replaces a file of bytecode, and never writes into one.
            bytecode = f"{module.parent}/__pycache__/{module.stem}.cpython-{tag}.pyc"
            if module.suffix == ".py" and os.path.exists(f"{self.site}/{bytecode}"):
                (site / bytecode).parent.mkdir(exist_ok=True)
                link_or_copy(self.site / bytecode, site / bytecode)


def installed_wheels(pins: Iterable[Pin], folders: Iterable[Path]) -> dict[Pin, InstalledWheel]:
    """Those of `pins` that one of these environments can share."""
    wanted, found = set(filter(is_shareable, pins)), {}
    for folder in folders:
        if wanted and (files := VenvFiles.read(folder)):
            for pin in [pin for pin in wanted if files.has_wheel(folder, pin)]:
                found[pin] = InstalledWheel(site_packages(folder), files.wheels[pin.sha256])
                wanted.remove(pin)
    return found


def size_of_own_files(folder: Path) -> int:
    """The bytes that removing a folder would free: those of the files that no other folder shares."""
    states = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(folder) for name in names)
    return sum(state.st_size for state in states if state.st_nlink == 1)


def _hashes_in(record: Path) -> dict[str, str]:
    with record.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return {row[0]: row[1] for row in csv.reader(file) if row[1:] and not row[0].endswith(".pyc")}


def _state(path: str) -> list[int] | None:
    try:
        state = os.stat(path)
    except OSError:
        return None
    return [state.st_size, state.st_mtime_ns]


def _top_level(site: Path) -> list[str]:
    return sorted(name for name in os.listdir(site) if name != "__pycache__")
