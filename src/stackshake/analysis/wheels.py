"""Distributions on an index, of which only the lists of files and what is read are fetched."""

import functools
import io
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.utils import canonicalize_name

from stackshake.analysis import archives
from stackshake.analysis.archives import ARCHIVE_ERRORS, Member
from stackshake.analysis.archives_cache import (
    ArchiveBytes,
    LocalBytes,
    RemoteBytes,
    Window,
    archives_folder,
    trim_cache,
)
from stackshake.analysis.files import (
    LARGEST_FILE,
    DistributionFiles,
    Metadata,
    SitePackages,
    Unreadable,
    parse_metadata,
)
from stackshake.locking.index_client import IndexClient, IndexFile
from stackshake.locking.index_session import CONNECTIONS, IndexUnavailable
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Target
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.resolution import ResolvedPackage

_LISTING = "listing-1"  # the number goes up with any change to _Listing or to how it is made
_SOURCES = (".py", ".pyi")
_MOST_SOURCES_AT_ONCE = 32 << 20
# A freeze does not say on which glibc it was made, so any wheel for Linux will do.
_ANY_GLIBC = "2.45"


class _Listing(msgspec.Struct):
    """What is known of an archive before any module is read."""

    metadata: str
    entry_points: str
    top_level: list[str]
    members: msgspec.Raw  # by path; decoded only for an archive that is looked into


class Wheel(DistributionFiles):
    """A wheel, or a source archive laid out as one."""

    def __init__(self, file: IndexFile, key: str, content: ArchiveBytes, listing: _Listing) -> None:
        self.name, self.version, self.key = file.name, file.version, key
        self.file = file
        self.complete = not file.is_source
        self._content, self._listing = content, listing
        self._fetching = threading.Lock()

    @functools.cached_property
    def metadata(self) -> Metadata:
        return parse_metadata(self._listing.metadata, self._listing.entry_points)

    @functools.cached_property
    def _members(self) -> dict[str, Member]:
        return msgspec.msgpack.decode(self._listing.members, type=dict[str, Member])

    @functools.cached_property
    def _folders(self) -> dict[str, set[str]]:
        return archives.folders_of(self._members)

    @property
    def paths(self) -> Collection[str]:
        return self._members.keys()

    def names_in(self, folder: str) -> Collection[str]:
        return self._folders.get(folder, ()) if folder else self._listing.top_level

    def has(self, path: str) -> bool:
        return path in self._members

    def size(self, path: str) -> int:
        return self._members[path].size

    def checksum(self, path: str) -> str:
        member = self._members[path]
        return f"{member.crc:08x} {member.size}"

    def file_key(self, path: str) -> str:
        """The same in every release that has the file unchanged."""
        return f"{self.name} {path} {self.checksum(path)}"

    def read(self, path: str) -> bytes:
        member = self._members[path]
        if path.endswith(_SOURCES) and not self._content.has(member.start, member.end):
            self._fetch_sources(member)
        try:
            return archives.read_member(self._content, member, LARGEST_FILE)
        except ARCHIVE_ERRORS as error:
            if isinstance(self._content, RemoteBytes) and not isinstance(error, ValueError):
                self._content.discard()
            raise Unreadable(f"{path} in {self.file.filename} cannot be read: {error}") from None

    def _fetch_sources(self, wanted: Member) -> None:
        """Fetch the Python files together, since one import of a package leads to many."""
        sources = [member for path, member in self._members.items() if path.endswith(_SOURCES)]
        ranges = archives.ranges_of(member for member in sources if member.compressed <= LARGEST_FILE)
        if sum(end - start for start, end in ranges) > _MOST_SOURCES_AT_ONCE:
            ranges = [(start, end) for start, end in ranges if start <= wanted.start < end]
        with self._fetching, ThreadPoolExecutor(CONNECTIONS // 2) as pool:
            absent = [span for span in ranges if not self._content.has(*span)]
            for _ in pool.map(lambda span: len(self._content.read(*span)), absent):
                pass

    def open(self, path: str) -> IO[bytes]:
        try:
            return archives.open_member(self._content, self._members[path])
        except ARCHIVE_ERRORS as error:
            raise Unreadable(f"{path} in {self.file.filename} cannot be read: {error}") from None


def open_file(client: IndexClient, file: IndexFile) -> Wheel:
    """A wheel or source archive, of which this fetches the list of files and the metadata."""
    try:
        key, content = _located(client, file)
        folder = archives_folder() / key
        try:
            if file.is_source:
                content = _converted(file, content, folder / "as-wheel.zip")
            return Wheel(file, key, content, _cached_listing(folder) or _listed(content, folder))
        except ARCHIVE_ERRORS:
            shutil.rmtree(folder, ignore_errors=True)  # what came may have been damaged on the way
            raise
    except IndexUnavailable as error:
        raise Unreadable(str(error)) from None
    except (*ARCHIVE_ERRORS, OSError) as error:
        raise Unreadable(f"{file.filename} cannot be read: {error}") from None


def _located(client: IndexClient, file: IndexFile) -> tuple[str, ArchiveBytes]:
    """The name of a file's folder in the cache, and its bytes."""
    url = file.url
    if not url and _may_be_local(client.indexes, file):
        with suppress(IndexUnavailable):
            url = client.locate(file)
    if url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path))
        stat = path.stat()
        return digest(str(path), stat.st_size, stat.st_mtime_ns), LocalBytes(path)
    key = file.sha256 or _key_without_hash(client, file)
    return key, RemoteBytes(client, file, archives_folder() / key)


def _may_be_local(indexes: Indexes, file: IndexFile) -> bool:
    urls = (indexes.default or "http", *indexes.extra)
    return not file.sha256 or not all(url.startswith("http") for url in urls)


def _key_without_hash(client: IndexClient, file: IndexFile) -> str:
    """A name for the content of a file that is listed without a hash, and may have been replaced."""
    place = [urlsplit(url) for url in ([file.url] if file.url else client.indexes.urls)]
    folder = archives_folder() / digest([(url.hostname, url.port, url.path) for url in place], file.filename)
    if not client.session.offline:
        # A zip file ends with its members' checksums, and a gzip file with that of the whole.
        content = RemoteBytes(client, msgspec.structs.replace(file, size=0), folder / os.urandom(8).hex())
        try:
            tail = content.read(max(0, content.size - (1 << 18)), content.size)
        finally:
            content.discard()
        write_atomic(folder / "key", digest(file.filename, content.size, tail.hex()))
    if not (folder / "key").exists():
        raise Unreadable(f"{file.filename} is not in the cache, and no index is asked when offline")
    return (folder / "key").read_text()


def _converted(file: IndexFile, content: ArchiveBytes, path: Path) -> ArchiveBytes:
    if not path.exists():
        from stackshake.analysis.archives_source import LARGEST_SOURCE, as_wheel

        if content.size > LARGEST_SOURCE:
            raise ValueError(f"it is over the limit of {LARGEST_SOURCE >> 20} MiB for a source archive")
        source = io.BufferedReader(Window(content, 0, content.size, keep=False), 8 << 20)
        write_atomic(path, as_wheel(source, file.filename, file.name))
    return LocalBytes(path)


def _cached_listing(folder: Path) -> _Listing | None:
    try:
        listing = msgspec.msgpack.decode((folder / _LISTING).read_bytes(), type=_Listing)
    except (OSError, ValueError):
        return None
    with suppress(OSError):
        os.utime(folder)  # it has been used
    return listing


def _listed(content: ArchiveBytes, folder: Path) -> _Listing:
    members = archives.list_members(content)
    infos = [path for path in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)]
    if not infos:
        raise ValueError("it has no METADATA")
    wanted = [infos[0], infos[0].replace("/METADATA", "/entry_points.txt")]
    startup = [path for path in members if path.endswith(".pth") and "/" not in path]
    texts = {
        path: archives.read_member(content, members[path], LARGEST_FILE).decode(errors="replace")
        for path in (*wanted, *startup[:16])
        if path in members
    }
    listing = _Listing(
        metadata=texts[wanted[0]].partition("\n\n")[0],
        entry_points=texts.get(wanted[1], ""),
        top_level=sorted({"".join(path.partition("/")[:2]) for path in members}),
        members=msgspec.Raw(msgspec.msgpack.encode(members)),
    )
    write_atomic(folder / _LISTING, msgspec.msgpack.encode(listing))
    return listing


def open_release(client: IndexClient, name: str, version: str, python: str, arch: str = "x86_64") -> Wheel:
    """The file that `name==version` installs on this Python and architecture."""
    target = Target(python=".".join(python.split(".")[:2]), arch=arch)
    try:
        release = client.release(name, version)
    except IndexUnavailable as error:
        raise Unreadable(str(error)) from None
    if not release:
        raise Unreadable(f"no index has {name} {version}")
    file = release.file_for(target)
    if not file or file.is_source:
        file = release.file_for(Target(python=target.python, arch=arch, glibc=_ANY_GLIBC))
    if not file:
        raise Unreadable(f"{name} {version} has no file for Python {target.python} on {arch} Linux")
    return open_file(client, file)


def open_pins(
    pins: Mapping[str, str],
    *,
    python: str,
    arch: str = "x86_64",
    indexes: Indexes | None = None,
    offline: bool = False,
    progress: Progress | None = None,
    client: IndexClient | None = None,
) -> SitePackages:
    """The environment of exactly these versions, by name. A `client` stands for `indexes` and `offline`."""
    client = client or IndexClient(indexes, offline=offline)
    openers: dict[str, Callable[[], Wheel]] = {
        canonicalize_name(name): functools.partial(open_release, client, name, version, python, arch)
        for name, version in pins.items()
    }
    return _open_all(openers, client, python, arch, progress)


def open_resolved(
    packages: "Iterable[ResolvedPackage]",
    *,
    python: str,
    arch: str = "x86_64",
    indexes: Indexes | None = None,
    offline: bool = False,
    progress: Progress | None = None,
    client: IndexClient | None = None,
) -> SitePackages:
    """The environment of a resolution. A file with no URL is looked up on the indexes."""
    client = client or IndexClient(indexes, offline=offline)

    openers: dict[str, Callable[[], Wheel]] = {
        package.name: functools.partial(_open_resolved, client, package) for package in packages
    }
    return _open_all(openers, client, python, arch, progress)


def _open_resolved(client: IndexClient, package: "ResolvedPackage") -> Wheel:
    is_archive = package.filename.endswith((".whl", ".zip", ".tgz", ".tar.gz", ".tar.bz2"))
    if not is_archive or not re.match("https?:|file:|$", package.url):
        raise Unreadable(f"{package.name} comes from a repository or a folder, which only a build would read")
    file = IndexFile(
        name=package.name,
        version=package.version,
        filename=package.filename,
        url=package.url,
        sha256=package.sha256 if re.fullmatch("[0-9a-f]{64}", package.sha256) else "",
        size=package.size,
    )
    wheel = open_file(client, file)
    wheel.is_other_build = package.is_other_build
    return wheel


def _open_all(
    openers: Mapping[str, Callable[[], Wheel]],
    client: IndexClient,
    python: str,
    arch: str,
    progress: Progress | None,
) -> SitePackages:
    wheels, unread = [], {}
    requests = client.session.traffic.requests
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(CONNECTIONS)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        futures = {name: pool.submit(opener) for name, opener in sorted(openers.items())}
        task = None
        for done, (name, future) in enumerate(futures.items(), 1):
            try:
                wheels.append(future.result())
            except Unreadable as error:
                unread[name] = str(error)
            if progress and client.session.traffic.requests > requests:  # a warm cache is silent
                task = task or stack.enter_context(progress.task("list files", len(futures), unit="package"))
                task.advance(done - task.done)
    if client.session.traffic.requests > requests:
        trim_cache()
    return SitePackages(wheels, python=python, arch=arch, unread=unread)
