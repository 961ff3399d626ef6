"""The symbols of torch's releases, which scripts/build_index.py writes from the real wheels.

Reading them from a wheel takes a gigabyte. torch_symbols.zip has:

    builds.json   by `build_key`, oldest first: the version, and the functions that it takes from NCCL
    KEY           the hashes that this build defines or the one before it, but not both, 4 bytes each
"""

import functools
import hashlib
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

PATH = Path(__file__).with_name("torch_symbols.zip")


@dataclass(frozen=True, kw_only=True)
class TorchSymbols:
    """What one build of torch offers to extensions, and takes from NCCL."""

    version: str
    hashes: frozenset[int]  # of the symbols that it defines
    from_nccl: tuple[str, ...]

    def defines(self, symbol: str) -> bool:
        return symbol_hash(symbol) in self.hashes


def symbol_hash(symbol: str) -> int:
    return zlib.crc32(symbol.encode())


def build_key(version_file: bytes, arch: str) -> str:
    """The name of a build. Its torch/version.py states its commit and its CUDA, whatever the Python."""
    return f"{arch}-{hashlib.sha256(version_file).hexdigest()[:16]}"


@functools.cache
def _archive() -> zipfile.ZipFile:
    return zipfile.ZipFile(PATH)


def versions() -> dict[str, str]:
    """The version of each indexed build, by its key."""
    return {key: build["version"] for key, build in json.loads(_archive().read("builds.json")).items()}


def indexed(key: str) -> TorchSymbols | None:
    builds = json.loads(_archive().read("builds.json"))
    if key not in builds:
        return None
    hashes: set[int] = set()
    for earlier in builds:
        changed = _archive().read(earlier)
        hashes.symmetric_difference_update(struct.unpack(f"<{len(changed) // 4}I", changed))
        if earlier == key:
            break
    build = builds[key]
    return TorchSymbols(
        version=build["version"], hashes=frozenset(hashes), from_nccl=tuple(build["from_nccl"])
    )


def encode(builds: Mapping[str, TorchSymbols]) -> bytes:
    """The content of torch_symbols.zip for these builds, by key and oldest first."""
    listed = {key: {"version": build.version, "from_nccl": build.from_nccl} for key, build in builds.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("builds.json"), json.dumps(listed), zipfile.ZIP_DEFLATED)
        previous: Iterable[int] = ()
        for key, build in builds.items():
            changed = sorted(build.hashes.symmetric_difference(previous))
            archive.writestr(zipfile.ZipInfo(key), struct.pack(f"<{len(changed)}I", *changed))
            previous = build.hashes
    return buffer.getvalue()
