"""The index of releases, which scripts/build_index.py writes from the real wheels.

It is a zip file, so that a report loads only the members that it names:

    releases.json             each package's releases, oldest first, with their pins
    PACKAGE/frames/PATH       runs of lines, as [function, one mark for each line]; see line_hashes.py
    PACKAGE/logs/BASENAME     logging calls, as line number, level letter and first word
    PACKAGE/symbols/LIBRARY   the addresses of each exported function, modulo the page size

Outside releases.json, a line is the releases that share some content, a tab, and that content as JSON.
"""

import functools
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackshake.util.versions import numbers

PATH = Path(__file__).with_name("release_index.zip")


@dataclass(frozen=True, kw_only=True)
class IndexedRelease:
    """What the index knows of one release."""

    date: str
    pins: Mapping[str, str]  # of torch, torch_npu, nccl and cuda
    pythons: list[str]  # empty where one wheel serves all
    withdrawn: bool


@functools.cache
def _archive() -> zipfile.ZipFile:
    return zipfile.ZipFile(PATH)


@functools.cache
def releases(package: str) -> Mapping[str, IndexedRelease]:
    """Oldest first; empty for a package that is not indexed."""
    data = json.loads(_archive().read("releases.json")).get(package, {})
    return {version: IndexedRelease(**entry) for version, entry in data.items()}


@functools.lru_cache(maxsize=16)
def variants(package: str, kind: str, name: str) -> list[tuple[list[str], Any]]:
    """Each different content of a member, with the releases that have it."""
    try:
        lines = _archive().read(f"{package}/{kind}/{name}").decode().splitlines()
    except KeyError:
        return []
    return [(head.split(), json.loads(body)) for head, _, body in (line.partition("\t") for line in lines)]


def matching(package: str, version: str) -> list[str]:
    """The releases that a stated version may mean: itself, or those that share the numbers that it gives."""
    known, public = releases(package), version.partition("+")[0].lower()
    if public in known:
        return [public]
    given = numbers(public)[:3]
    return [release for release in known if given and numbers(release)[: len(given)] == given]


def pinned(package: str, version: str, key: str) -> str | None:
    """The version of `key` that a release asks for, itself or through torch_npu or torch."""
    if not (fitting := matching(package, version)):
        return None
    pins = releases(package)[fitting[-1]].pins
    if key in pins:
        return pins[key].removesuffix(".*").partition("+")[0]
    through = next((name for name in ("torch_npu", "torch") if name in pins), None)
    return pinned(through, pins[through], key) if through else None


def pythons_of(package: str, version: str) -> list[str]:
    """The Pythons that a release has wheels for; none where that is not known or one wheel serves all."""
    fitting = matching(package, version)
    return releases(package)[fitting[-1]].pythons if fitting else []
