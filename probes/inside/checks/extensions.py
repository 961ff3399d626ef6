"""Finding the installed libraries that are built against torch."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from inside.abi_rules import TORCH_LIBRARY
from inside.distributions import Distribution, source_of

_PT_LOAD, _PT_DYNAMIC, _DT_NEEDED, _DT_STRTAB = 1, 2, 1, 5


def linking_torch(distribution: Distribution, device_type: str) -> list[Path]:
    """Those of its libraries that name one of torch's, less those for another Python or kind of card."""
    found = []
    for path in sorted(set(_libraries(distribution))):
        if ".cpython-" in path.name and not path.name.endswith(EXTENSION_SUFFIXES[0]):
            continue
        parts = {match[1] for name in needed(path) if (match := TORCH_LIBRARY.match(name))}
        if parts and parts <= {None, "cpu", "python", device_type}:
            found.append(path)
    return found


def _libraries(distribution: Distribution) -> Iterator[Path]:
    yield from (distribution.root / file for file in distribution.files if file.endswith(".so"))
    editable = any(re.search(r"__editable__|\.egg-link$", file) for file in distribution.files)
    if editable or not any(file.endswith((".py", ".so")) for file in distribution.files):
        # Built in a checkout, or installed without a list of its files.
        for source in filter(None, map(source_of, distribution.modules)):
            if source.stem == "__init__":
                for folder, _, files in os.walk(source.parent):
                    yield from (Path(folder, file) for file in files if file.endswith(".so"))


def needed(path: Path) -> list[str]:
    """The libraries that a 64-bit little-endian ELF file names. Any other file names none."""
    try:
        with path.open("rb") as file:

            def at(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(size)

            if at(0, 6) != b"\x7fELF\x02\x01":
                return []
            table, size, count = struct.unpack("<Q14xHH", at(32, 26))
            segments = [struct.unpack("<I4xQQ8xQ", at(table + n * size, 40)) for n in range(count)]
            entries = [
                entry
                for kind, offset, _, length in segments
                if kind == _PT_DYNAMIC
                for entry in struct.iter_unpack("<qQ", at(offset, length))
            ]
            address = dict(reversed(entries))[_DT_STRTAB]
            strings = next(
                offset + address - start
                for kind, offset, start, length in segments
                if kind == _PT_LOAD and start <= address < start + length
            )
            names = [at(strings + value, 256) for tag, value in entries if tag == _DT_NEEDED]
    except (OSError, struct.error, KeyError, StopIteration):
        return []
    return [os.fsdecode(name.partition(b"\0")[0]) for name in names]
