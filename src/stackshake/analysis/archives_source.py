"""A source archive, read as the wheel that it would most likely build. Nothing in it is run."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

from stackshake.analysis.archives import MOST_MEMBERS, check_path
from stackshake.analysis.files import LARGEST_FILE, egg_requirements

LARGEST_SOURCE = 512 << 20
LARGEST_INFLATED = 2 << 30
LARGEST_KEPT = 128 << 20

_KEPT = re.compile(r".*\.pyi?|(.*/)?PKG-INFO|.*\.egg-info/(top_level|requires|entry_points)\.txt")
_NO_MODULES = frozenset({"setup", "conftest", "noxfile", "versioneer", "test", "tests", "docs", "examples"})


class _Bounded(io.RawIOBase):
    """An inflating stream that ends in an error past LARGEST_INFLATED, or at a read past LARGEST_FILE."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= LARGEST_FILE:  # tarfile reads a header whole, however long it claims to be
            raise ValueError(f"a header is over the limit of {LARGEST_FILE >> 20} MiB")
        self._check(self._stream.tell() + size)
        return self._stream.read(size)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._check(offset)
        return self._stream.seek(offset)

    def tell(self) -> int:
        return self._stream.tell()

    def _check(self, position: int) -> None:
        if position > LARGEST_INFLATED:
            raise ValueError(f"it inflates to more than the limit of {LARGEST_INFLATED >> 30} GiB")


def as_wheel(source: IO[bytes], filename: str, name: str) -> bytes:
    """A zip file with the Python files and the metadata of a source archive, laid out as when installed."""
    members = _zip_members(source) if filename.endswith(".zip") else _tar_members(source, filename)
    files = _kept_files(members)
    infos = sorted((path for path in files if path.endswith(".egg-info/PKG-INFO")), key=len)
    info = infos[0].removesuffix("PKG-INFO") if infos else ""
    modules = files.get(f"{info}top_level.txt", b"").decode(errors="replace").split()
    prefix, modules = _layout(files, info, modules or [name.replace("-", "_")])

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        absent = set(modules)
        for path, data in files.items():
            top = _top_level(path, prefix)
            if top in modules:
                absent.discard(top)
                wheel.writestr(path.removeprefix(prefix), data)
        if f"{info}top_level.txt" in files:
            for module in sorted(filter(str.isidentifier, absent)):
                wheel.writestr(f"{module}.so", b"")  # the build compiles it
        wheel.writestr(f"{name}.dist-info/METADATA", _metadata(files, info))
        wheel.writestr(f"{name}.dist-info/entry_points.txt", files.get(f"{info}entry_points.txt", b""))
    return buffer.getvalue()


def _tar_members(source: IO[bytes], filename: str) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    import bz2
    import gzip

    inflated = bz2.BZ2File(source) if filename.endswith(".bz2") else gzip.GzipFile(fileobj=source)
    try:
        with tarfile.TarFile(fileobj=_Bounded(inflated)) as archive:
            for member in archive:
                yield member.name, member.size, archive.extractfile(member) if member.isfile() else None
    except (tarfile.TarError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _zip_members(source: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            encrypted = member.flag_bits & 1
            yield member.filename, member.file_size, archive.open(member) if plain and not encrypted else None


def _kept_files(members: Iterable[tuple[str, int, IO[bytes] | None]]) -> dict[str, bytes]:
    """Python files and metadata, by their paths below the archive's one folder."""
    files, total = {}, 0
    for number, (path, size, content) in enumerate(members):
        if number >= MOST_MEMBERS:
            raise ValueError(f"it has more than the limit of {MOST_MEMBERS:,} files")
        check_path(path)
        path = path.removeprefix("./").partition("/")[2]
        if content and _KEPT.fullmatch(path):
            total += size
            if size > LARGEST_FILE or total > LARGEST_KEPT:
                raise ValueError(f"its Python files are over the limit of {LARGEST_KEPT >> 20} MiB")
            files[path] = content.read(size)
    return files


def _top_level(path: str, prefix: str) -> str:
    if not path.startswith(prefix) or not path.endswith((".py", ".pyi")):
        return ""
    return re.split(r"/|\.pyi?$", path.removeprefix(prefix))[0]


def _layout(files: Mapping[str, bytes], info: str, expected: list[str]) -> tuple[str, list[str]]:
    """The folder that holds the top-level modules, and their names."""
    beside_info = info.rstrip("/").rpartition("/")[0]
    prefixes = [f"{beside_info}/".lstrip("/"), "src/", "python/", "lib/", ""]
    for prefix in prefixes:
        if any(_top_level(path, prefix) in expected for path in files):
            return prefix, expected
    if f"{info}top_level.txt" in files:
        return prefixes[0], expected
    for prefix in prefixes[1:]:
        packages = {
            _top_level(path, prefix)
            for path in files
            if re.fullmatch(rf"{re.escape(prefix)}\w+/__init__\.py", path)
        }
        if packages - _NO_MODULES:
            return prefix, sorted(packages - _NO_MODULES)
    raise ValueError("only building it would show which modules it installs")


def _metadata(files: Mapping[str, bytes], info: str) -> str:
    headers = files.get("PKG-INFO", b"").decode(errors="replace").partition("\n\n")[0].strip()
    if "\nRequires-Dist:" not in headers:
        for requirement in egg_requirements(files.get(f"{info}requires.txt", b"").decode(errors="replace")):
            headers += f"\nRequires-Dist: {requirement}"
    return f"{headers}\n"
