"""The members of a wheel, read one at a time and within limits. Nothing is extracted to disk."""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple, cast

from stackshake.analysis.archives_cache import ArchiveBytes, Window

MOST_MEMBERS = 150_000
LARGEST_DIRECTORY = 16 << 20
LARGEST_LIBRARY = 4 << 30
DEEPEST_PATH = 64
HIGHEST_RATIO = 200  # of a library's size to its compressed size

_SMALL_ARCHIVE = 1 << 20  # fetched whole, in one request
_TAIL = 1 << 18  # holds the directory and the metadata of most wheels
_LARGEST_GAP = 1 << 18  # fetched along, rather than make another request
_LARGEST_RANGE = 4 << 20
_INSTALLED_AS = re.compile(r"[^/]+\.data/(?:(?:purelib|platlib)/(.+)|.*)")

# What a damaged or hostile archive raises.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, ValueError, EOFError, NotImplementedError)


class Member(NamedTuple):
    """Where a file lies in a zip archive."""

    start: int  # of its local header
    end: int
    method: int
    compressed: int
    size: int
    crc: int


def check_path(path: str) -> None:
    """Raise ValueError for a path that an installer would refuse, or that is nested past the limit."""
    parts = path.split("/")
    if not parts[0] or ".." in parts or "\\" in path:
        raise ValueError(f"the path {path[:80]!r} leads out of the archive")
    if len(parts) > DEEPEST_PATH:
        raise ValueError(f"a path is nested deeper than the limit of {DEEPEST_PATH}")


def list_members(archive: ArchiveBytes) -> dict[str, Member]:
    """The files that installing puts in site-packages, by their paths there."""
    size = archive.size
    archive.read(0 if size <= _SMALL_ARCHIVE else size - _TAIL, size)
    with zipfile.ZipFile(Window(archive, 0, size, keep=True, largest_read=LARGEST_DIRECTORY)) as directory:
        entries = sorted(directory.infolist(), key=lambda entry: entry.header_offset)
        ends = [*(entry.header_offset for entry in entries[1:]), directory.start_dir]
    if len(entries) > MOST_MEMBERS:
        raise ValueError(f"it has more than the limit of {MOST_MEMBERS:,} files")
    members = {}
    for entry, end in zip(entries, ends, strict=False):
        path, start = entry.filename.removeprefix("./"), entry.header_offset
        if entry.is_dir():
            continue
        check_path(path)
        if not 0 <= start <= end - entry.compress_size <= size:
            raise ValueError("its files overlap")
        if data := _INSTALLED_AS.fullmatch(path):
            path = data[1]
        if path:
            # A local header's name and extra field take at most 64 KiB each.
            end = min(end, start + entry.compress_size + (1 << 17) + 64)
            members[path] = Member(
                start, end, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC
            )
    return members


def read_member(archive: ArchiveBytes, member: Member, limit: int) -> bytes:
    if max(member.size, member.compressed) > limit:
        raise ValueError(f"it is over the limit of {limit >> 20} MiB")
    # zipfile inflates no more than the stated size, and compares the checksum.
    return _inflating(io.BytesIO(archive.read(member.start, member.end)), member).read(member.size + 1)


def open_member(archive: ArchiveBytes, member: Member) -> IO[bytes]:
    """A member of any size, fetched as far as it is read. Seeking backwards starts over."""
    if member.size > LARGEST_LIBRARY:
        raise ValueError(f"it is over the limit of {LARGEST_LIBRARY >> 30} GiB")
    if member.size > max(HIGHEST_RATIO * member.compressed, 16 << 20):
        raise ValueError(f"it inflates to more than the limit of {HIGHEST_RATIO} times its size")
    return _inflating(_ReadAhead(Window(archive, member.start, member.end, keep=False)), member)


class _ReadAhead(io.RawIOBase):
    """A stream that is fetched in ever larger pieces, as most readers want only a little of its start."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._piece, self._piece_start, self._position = b"", 0, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (self._position if whence else 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        offset = self._position - self._piece_start
        if not 0 <= offset < len(self._piece):
            self._window.seek(self._position)
            self._piece = self._window.read(min(max(1 << 17, 2 * self._position), 2 * _LARGEST_RANGE))
            self._piece_start, offset = self._position, 0
        data = self._piece[offset : offset + size]
        self._position += len(data)
        return data


def _inflating(stream: io.BytesIO | _ReadAhead, member: Member) -> IO[bytes]:
    """The content of the member whose local header `stream` starts with."""
    if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that wheels are not")
    signature, name_length, extra_length = struct.unpack("<4s22xHH", stream.read(30))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile("it is not where the archive's directory says")
    stream.seek(30 + name_length + extra_length)
    entry = zipfile.ZipInfo()
    entry.compress_type, entry.CRC = member.method, member.crc
    entry.compress_size, entry.file_size = member.compressed, member.size
    return cast("IO[bytes]", zipfile.ZipExtFile(stream, "r", entry))


def ranges_of(members: Iterable[Member]) -> list[tuple[int, int]]:
    """A few large ranges of the archive that hold these members."""
    ranges: list[tuple[int, int]] = []
    for member in sorted(members):
        is_near = ranges and member.start - ranges[-1][1] < _LARGEST_GAP
        if is_near and member.end - ranges[-1][0] <= _LARGEST_RANGE:
            ranges[-1] = (ranges[-1][0], member.end)
        else:
            ranges.append((member.start, member.end))
    return ranges


def folders_of(members: Mapping[str, Member]) -> dict[str, set[str]]:
    """The names in each folder, as `DistributionFiles.names_in` gives them."""
    folders: dict[str, set[str]] = {}
    for path in members:
        folder, _, name = path.rpartition("/")
        while folder not in folders:
            folders[folder] = {name}
            if not folder:
                break
            folder, _, name = folder.rpartition("/")
            name += "/"
        folders[folder].add(name)
    return folders
