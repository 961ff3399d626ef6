"""The bytes of an archive on an index, fetched by range requests and kept in the cache under its hash.

Each archive has a folder, in which a file START-END holds those bytes. A file appears whole and never
changes, so that processes share the cache without locks.
"""

import hashlib
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from stackshake.analysis.files import Unreadable
from stackshake.locking.index_client import IndexClient, IndexFile
from stackshake.locking.index_session import IndexUnavailable
from stackshake.settings import GB, cache_folder

if TYPE_CHECKING:
    import requests
    from _typeshed import WriteableBuffer

LARGEST_ARCHIVE = 4 << 30
CACHE_LIMIT = 5 * GB
_IN_USE = 3600  # seconds after its last use for which an archive is not trimmed
_SPAN = re.compile(r"(\d+)-(\d+)")


class ArchiveBytes(Protocol):
    """An archive to read any part of."""

    @property
    def size(self) -> int: ...

    def has(self, start: int, end: int) -> bool:
        """Whether reading these bytes takes no request."""

    def read(self, start: int, end: int, keep: bool = True) -> bytes: ...


class LocalBytes:
    """An archive on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def has(self, start: int, end: int) -> bool:
        return True

    def read(self, start: int, end: int, keep: bool = True) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                return file.read(end - start)
        except OSError as error:
            raise Unreadable(f"cannot read {self.path}: {error.strerror}") from None


class RemoteBytes:
    """An archive on an index. From one that serves no ranges, it is downloaded whole."""

    def __init__(self, client: IndexClient, file: IndexFile, folder: Path) -> None:
        self._client, self._file, self._folder = client, file, folder
        self._size = file.size
        self._spans: list[tuple[int, int]] | None = None

    @property
    def size(self) -> int:
        if not self._size:
            self._fetch(0, 1 << 16, keep=True)  # the reply states it
        return self._size

    def _span_with(self, start: int, end: int) -> tuple[int, int] | None:
        if self._spans is None:
            names = os.listdir(self._folder) if self._folder.is_dir() else []
            self._spans = [(int(span[1]), int(span[2])) for span in map(_SPAN.fullmatch, names) if span]
        return next((span for span in self._spans if span[0] <= start and end <= span[1]), None)

    def has(self, start: int, end: int) -> bool:
        return self._span_with(start, end) is not None

    def read(self, start: int, end: int, keep: bool = True) -> bytes:
        """These bytes. With `keep`, those that had to be fetched go to the cache."""
        data = self._cached(start, end)
        if data is None:
            data = self._fetch(start, end, keep)
        if data is None:
            data = self._cached(start, end)
        if data is None or len(data) != end - start:
            raise Unreadable(f"the package index sent too little of {self._file.filename}")
        return data

    def _cached(self, start: int, end: int) -> bytes | None:
        if start == end:
            return b""
        while span := self._span_with(start, end):
            path = self._folder / f"{span[0]}-{span[1]}"
            with suppress(FileNotFoundError), path.open("rb") as file:
                if len(data := os.pread(file.fileno(), end - start, start - span[0])) == end - start:
                    return data
            self._spans = [other for other in self._spans or () if other != span]  # trimmed, or cut short
        return None

    def discard(self) -> None:
        """Forget what the cache holds, as it is damaged."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._spans = None

    def _fetch(self, start: int, end: int, keep: bool) -> bytes | None:
        """The bytes, or None if the whole archive came instead, and is in the cache now."""
        session, filename = self._client.session, self._file.filename

        def receive(reply: "requests.Response") -> bytes | None:
            if reply.status_code != 206:
                self._store_whole(lambda write: session.copy(reply, write, self._size or LARGEST_ARCHIVE))
                return None
            stated = re.fullmatch(r"bytes (\d{1,15})-\d+/(\d{1,15})", reply.headers.get("Content-Range", ""))
            if not stated or int(stated[1]) != start or self._size not in (0, int(stated[2])):
                raise Unreadable(f"the package index sent another part of {filename} than was asked for")
            self._size = int(stated[2])
            chunks: list[bytes] = []
            session.copy(reply, chunks.append, end - start)
            data = b"".join(chunks)
            if len(data) == self._size:
                self._store_whole(lambda write: write(data))
            elif keep:
                self._store(start, lambda write: write(data))
            return data

        headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
        try:
            url = "" if session.offline else self._client.locate(self._file)
            return session.get(url, filename, headers, receive)
        except IndexUnavailable as error:
            raise Unreadable(str(error)) from None
        except OSError as error:
            raise Unreadable(f"cannot write to the cache at {self._folder}: {error.strerror}") from None

    def _store_whole(self, produce: Callable[[Callable[[bytes], object]], object]) -> None:
        def checked(write: Callable[[bytes], object]) -> None:
            sha256 = hashlib.sha256()

            def hash_and_write(chunk: bytes) -> None:
                sha256.update(chunk)
                write(chunk)

            produce(hash_and_write)
            if self._file.sha256 not in ("", sha256.hexdigest()):
                raise Unreadable(f"{self._file.filename} is refused: its hash differs from the one listed")

        self._size = self._store(0, checked)

    def _store(self, start: int, produce: Callable[[Callable[[bytes], object]], object]) -> int:
        """Keep what `produce` writes as the bytes from `start` on, and return where they end."""
        self._folder.mkdir(parents=True, exist_ok=True)
        temporary = self._folder / f".{uuid.uuid4().hex}.part"
        try:
            with temporary.open("wb") as file:
                produce(file.write)
                end = start + file.tell()
            temporary.replace(self._folder / f"{start}-{end}")
        finally:
            temporary.unlink(missing_ok=True)
        if self._spans is not None:
            self._spans.append((start, end))
        return end


class Window(io.RawIOBase):
    """A part of an archive as a file. No single read may be larger than `largest_read`."""

    def __init__(
        self, archive: ArchiveBytes, start: int, end: int, *, keep: bool, largest_read: int = LARGEST_ARCHIVE
    ) -> None:
        self._archive, self._start, self._length = archive, start, end - start
        self._keep, self._largest_read = keep, largest_read
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = (0, self._position, self._length)[whence] + offset
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._length - self._position)
        size = left if size < 0 else min(size, left)
        if size > self._largest_read:
            raise ValueError(f"its directory is over the limit of {self._largest_read >> 20} MiB")
        start = self._start + self._position
        self._position += size
        return self._archive.read(start, start + size, self._keep)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


def archives_folder() -> Path:
    return cache_folder("archives")


def trim_cache(limit: int = CACHE_LIMIT) -> int:
    """Remove the least recently used archives until the cache is within `limit`. Returns the bytes freed."""
    folders = []
    for folder in archives_folder().glob("[0-9a-f]" * 64):
        with suppress(OSError):
            size = sum(file.stat().st_size for file in os.scandir(folder))
            folders.append((folder.stat().st_mtime, size, folder))
    total, freed = sum(size for _, size, _ in folders), 0
    for used, size, folder in sorted(folders):
        if total - freed > limit and (not limit or time.time() - used > _IN_USE):
            shutil.rmtree(folder, ignore_errors=True)
            freed += size
    return freed
