"""The wheel cache: each file is fetched once, with the user's credentials, and kept under its hash."""

import copy
import hashlib
import os
import queue
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from filelock import FileLock, Timeout

from stackshake.errors import InputError, RunnerError, Unbuildable
from stackshake.inputs.model import EnvironmentFile, IndexOptions, file_hash
from stackshake.locking.direct_files import locate_directly
from stackshake.locking.index_session import IndexSession
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import OWN_INDEX, Lock, Pin
from stackshake.locking.resolver import ResolvedFile, Resolver
from stackshake.settings import GB, cache_folder, size_setting
from stackshake.util import owners
from stackshake.util.files import link_or_copy
from stackshake.util.progress import Progress
from stackshake.util.redact import redact
from stackshake.util.text import count

DEFAULT_LIMIT = 15 * GB
_ATTEMPTS = 4  # in a row that bring nothing new
_PAUSE = 0.5
_THREADS = 6
# Python is the bottleneck with small chunks, but a cut connection loses the one that it was in.
_CHUNK, _SMALL_CHUNK = 1 << 20, 1 << 16
_TIMEOUT = (20, 40)  # to connect, and of silence; a mirror that is still fetching the file is asked again


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _limit() -> int:
    configured = size_setting("CACHE_LIMIT")
    return DEFAULT_LIMIT if configured is None else configured


class WheelCache:
    """The downloaded files, each named by its hash. Other files in that folder are the user's."""

    def __init__(self, indexes: Indexes, progress: Progress) -> None:
        self._indexes = indexes
        self._session = IndexSession(indexes)
        self._progress = progress
        self._folder = cache_folder("wheels")
        self._stopped = threading.Event()
        _limit()  # a mistyped one is refused before any work
        self._described: dict[str, Pin] = {}

    def stop(self) -> None:
        """End the downloads of every thread."""
        self._stopped.set()

    def missing(self, pins: Sequence[Pin]) -> list[Pin]:
        """The pins whose files are not here. One that has been cut short is removed, and so is among them."""
        self._drop_damaged(pin for pin in pins if pin.size not in (0, _size(self._folder / pin.sha256)))
        return [pin for pin in pins if not (self._folder / pin.sha256).exists()]

    def _drop_damaged(self, pins: Iterable[Pin]) -> list[str]:
        """Remove those of these files that no longer have their hash, and return their names."""
        dropped = []
        for pin in pins:
            path = self._folder / pin.sha256
            with suppress(InputError, FileNotFoundError):  # it is not there
                if file_hash(path) != pin.sha256:
                    path.unlink()
                    dropped.append(pin.filename)
        return dropped

    def described(self, release: ResolvedFile) -> Pin:
        """The release's pin with its hash and size, found out where the index does not state them."""
        if release.url not in self._described:
            self._described[release.url] = self._describe(release)
        return self._described[release.url]

    def _describe(self, release: ResolvedFile) -> Pin:
        if not release.pin.sha256 or (not release.pin.size and release.url.startswith("file:")):
            path = self.fetch(release)
            return replace(release.pin, sha256=path.name, size=path.stat().st_size)
        if not release.pin.size:
            with (
                suppress(requests.RequestException, ValueError),
                self._request("HEAD", release.url, 0) as reply,
            ):
                return replace(release.pin, size=int(reply.headers.get("Content-Length", 0)))
        return release.pin

    def fetch(self, release: ResolvedFile) -> Path:
        return self._fetch(release.pin, release.url, lambda size: None)

    def download(self, title: str, lock: Lock, pins: Sequence[Pin], into: Path | None = None) -> None:
        """Bring `pins` into the cache and, as hard links that outlive any trimming, `into` a folder."""

        def with_indexes_of(file: EnvironmentFile | None) -> None:
            own = copy.copy(self)
            own._indexes = self._indexes.with_file(file, lock.target)
            own._session = IndexSession(own._indexes)
            with owners.scratch_folder() if file else nullcontext(self._folder) as scratch:
                own._download(title, lock, pins, into, scratch)

        try:
            with_indexes_of(lock.file)
        except RunnerError as error:
            if not lock.file or lock.file.indexes == IndexOptions():
                raise
            # Each file has its hash, so any index that has it will do. A package's private index stays.
            mirrored = lock.file.without_public_indexes() or lock.file
            try:
                with_indexes_of(replace(mirrored, indexes=IndexOptions(names=lock.file.indexes.names)))
            except RunnerError:
                raise error from None

    def _download(
        self, title: str, lock: Lock, pins: Sequence[Pin], into: Path | None, scratch: Path
    ) -> None:
        def keep(pin: Pin) -> bool:
            try:
                os.utime(self._folder / pin.sha256)
                if into:
                    link_or_copy(self._folder / pin.sha256, into / pin.filename)
            except FileNotFoundError:
                return False
            return True

        if into:
            into.mkdir(parents=True, exist_ok=True)
        absent = self.missing(pins)
        wanted = sorted((pin for pin in pins if pin in absent or not keep(pin)), key=lambda pin: -pin.size)
        if not wanted:
            return
        failed = threading.Event()
        total = sum(pin.size for pin in wanted)
        with self._progress.task(f"download {count(len(wanted), 'file')} for {title}", total) as task:
            urls = {
                pin.filename: locate_directly(pin, lock.file, self._indexes, scratch)
                for pin in wanted
                if pin.origin not in ("", OWN_INDEX)
            }
            if on_index := [pin for pin in wanted if pin.filename not in urls]:
                resolver = Resolver(self._indexes, lock.target)
                urls |= resolver.locate(on_index, lock.torch_build, lock.from_torch_index)

            def advance(size: int) -> None:
                if failed.is_set():
                    raise RunnerError("the download was stopped")
                task.advance(size)

            def get(pin: Pin) -> None:
                while not failed.is_set() and not keep(pin):
                    self._fetch(pin, urls[pin.filename], advance)

            try:
                self._for_each(get, wanted)
            finally:
                failed.set()

    def _for_each(self, work: Callable[[Pin], None], pins: Sequence[Pin]) -> None:
        """In threads that nobody waits for, so that a stalled server holds up neither an error nor Ctrl-C.

        Half of them start from the small end of `pins`, so that round trips pass while large files flow.
        """
        waiting = deque(pins)
        outcomes = queue.SimpleQueue[Exception | None]()

        def serve(take: Callable[[], Pin]) -> None:
            try:
                while True:
                    try:
                        pin = take()
                    except IndexError:
                        break
                    work(pin)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

        for take in (waiting.popleft, waiting.pop) * (_THREADS // 2):
            threading.Thread(target=serve, args=(take,), daemon=True).start()
        running = _THREADS
        while running:
            if self._stopped.is_set():
                raise RunnerError("the download was stopped")
            with suppress(queue.Empty):
                if error := outcomes.get(timeout=0.2):
                    raise error
                running -= 1

    @contextmanager
    def staged(self, title: str, lock: Lock, pins: Sequence[Pin]) -> Iterator[Path]:
        """A folder that holds the files of `pins` for as long as an install needs them."""
        with owners.scratch_folder() as folder:
            self.download(title, lock, pins, folder)
            try:
                yield folder
            except (RunnerError, Unbuildable):
                if damaged := self._drop_damaged(pins):
                    raise RunnerError(
                        f"the cached {damaged[0]} was damaged; the next run fetches it again"
                    ) from None
                raise

    def size(self) -> int:
        return sum(stat.st_size for _, stat in self._entries())

    def trim(self, limit: int | None = None, keep: Sequence[Pin] = ()) -> int:
        """Remove the least recently used files until the cache is within `limit`. Returns the bytes freed."""
        limit = _limit() if limit is None else limit
        entries = sorted(self._entries(), key=lambda entry: entry[1].st_mtime)
        size, freed, kept = sum(stat.st_size for _, stat in entries), 0, {pin.sha256 for pin in keep}
        for path, stat in entries:
            if size - freed > limit and path.stem not in kept and stat.st_nlink == 1:
                with suppress(Timeout), self._lock(path.stem, timeout=0):
                    path.unlink(missing_ok=True)
                    freed += stat.st_size
        return freed

    def _entries(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if re.fullmatch(r"[0-9a-f]{64}(\.part)?", path.name) and path.is_file():
                    yield path, path.stat()

    def _lock(self, name: str, timeout: float = -1) -> FileLock:
        # Three digits of the hash, so that lock files do not pile up without bound.
        return FileLock(cache_folder("held") / f"wheel-{name[:3]}", timeout=timeout)

    def _fetch(self, pin: Pin, url: str, advance: Callable[[int], None]) -> Path:
        name = pin.sha256 or hashlib.sha256(url.encode()).hexdigest()
        with self._lock(name):
            if pin.sha256 and (self._folder / name).exists():
                return self._folder / name
            part = self._folder / f"{name}.part"
            if not pin.sha256:
                part.unlink(missing_ok=True)  # nothing would show that it is of another file
            # Bytes left by an earlier run may be the wrong ones, so they earn a second try from the start.
            for _ in range(1 + part.exists()):
                found = self._complete(pin, url, part, advance)
                if found == (pin.sha256 or found):
                    return part.replace(self._folder / found)
                part.unlink()
        raise RunnerError(f"{pin.filename} is refused: its hash differs from the one in the lock")

    def _complete(self, pin: Pin, url: str, part: Path, advance: Callable[[int], None]) -> str:
        """Transfer until the file is whole, for as long as the attempts get further. Returns its hash."""
        furthest, failures = 0, 0
        while True:
            try:
                return self._transfer(url, part, advance)
            except requests.RequestException as error:
                status = error.response.status_code if error.response is not None else None
                failures = 1 if _size(part) > furthest else failures + 1
                furthest = max(furthest, _size(part))
                if status == 416:
                    part.unlink(missing_ok=True)
                if failures == _ATTEMPTS or (status and status < 500 and status not in (408, 416, 429)):
                    why = f"it answered {status}" if status else redact(str(error), self._indexes.secrets())
                    raise RunnerError(f"the package index failed for {pin.filename}: {why[:300]}") from None
            if self._stopped.wait(_PAUSE * 2 ** (failures - 1)):
                raise RunnerError("the download was stopped")

    def _transfer(self, url: str, part: Path, advance: Callable[[int], None]) -> str:
        """Go on from what `part` holds, if the server allows it. Returns the whole file's hash."""
        sha256 = hashlib.sha256()
        with (
            self._chunks(url, _size(part)) as (resumed, chunks),
            part.open("a+b" if resumed else "w+b") as file,
        ):
            file.seek(0)
            while earlier := file.read(_CHUNK):
                sha256.update(earlier)
            for chunk in chunks:
                if self._stopped.is_set():
                    raise RunnerError("the download was stopped")
                file.write(chunk)
                sha256.update(chunk)
                advance(len(chunk))
        return sha256.hexdigest()

    @contextmanager
    def _chunks(self, url: str, offset: int) -> Iterator[tuple[bool, Iterator[bytes]]]:
        if url.startswith("file:"):
            with open(unquote(urlsplit(url).path), "rb") as file:
                yield False, iter(lambda: file.read(_CHUNK), b"")
        else:
            with self._request("GET", url, offset) as reply:
                length = reply.headers.get("Content-Length", "")
                large = length.isdecimal() and int(length) > 16 * _CHUNK
                yield reply.status_code == 206, reply.iter_content(_CHUNK if large else _SMALL_CHUNK)

    def _request(self, method: str, url: str, offset: int) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        return self._session.request(method, url, headers, _TIMEOUT)
