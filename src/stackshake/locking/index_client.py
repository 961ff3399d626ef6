"""What the user's indexes list of a package: its releases, and the file of each for a Python and platform."""

import functools
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin, urlsplit

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackshake.locking.index_session import IndexSession, IndexUnavailable
from stackshake.locking.indexes import Indexes, user_indexes
from stackshake.locking.lockfile import Target
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic

if TYPE_CHECKING:
    import requests

_FRESH = 600  # seconds for which a page in the cache counts as the list of all releases
_LARGEST_PAGE = 64 << 20
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1"
_WHEEL = re.compile(r"([\w.]+)-([\w.+!]+)-(?:\d[\w.]*-)?([\w.]+)-([\w.]+)-([\w.]+)\.whl", re.ASCII)
_SOURCE = re.compile(r"([\w.-]+?)-(\d[\w.+!]*(?:-\d+)?)\.(?:tar\.gz|tgz|tar\.bz2|zip)", re.ASCII)
_OTHER_SYSTEM = re.compile(r"-(?:win|macosx|musllinux|ios|android)[^-]*\.whl$")


class IndexFile(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """A wheel or source archive that an index lists."""

    name: str
    version: str
    filename: str
    sha256: str = ""  # empty where the index gives none
    size: int = 0  # likewise 0
    uploaded: str = ""  # in ISO 8601
    yanked: bool = False
    requires_python: str = ""
    url: str = ""  # The cache holds none, as a URL may be signed. `IndexClient.locate` finds it again.

    def __repr__(self) -> str:
        return self.filename

    @property
    def is_source(self) -> bool:
        return not self.filename.endswith(".whl")


@dataclass(frozen=True, kw_only=True)
class ListedRelease:
    """A release, with its files for Linux."""

    version: Version
    files: tuple[IndexFile, ...]

    @property
    def yanked(self) -> bool:
        return all(file.yanked for file in self.files)

    @property
    def uploaded(self) -> datetime | None:
        """When its first file came, if the index says so."""
        with suppress(ValueError):
            first = min(file.uploaded for file in self.files if file.uploaded)
            return datetime.fromisoformat(first[:19]).replace(tzinfo=timezone.utc)
        return None

    def file_for(self, target: Target) -> IndexFile | None:
        """The file that an installer takes: the best wheel, else the source archive."""
        ranked = [
            (file.yanked, rank, -_build_number(file), place, file)
            for place, file in enumerate(self.files)
            if (rank := _rank(file, target)) is not None and _allows(file.requires_python, target.python)
        ]
        return min(ranked)[-1] if ranked else None


def _build_number(file: IndexFile) -> int:
    """The number after the version, with which a wheel replaces an earlier upload."""
    found = re.match(r"[^-]+-[^-]+-(\d{1,9})", file.filename)
    return int(found[1]) if found else -1


@functools.cache
def _tag_ranks(target: Target) -> dict[tuple[str, str, str], int]:
    return {(tag.interpreter, tag.abi, tag.platform): rank for tag, rank in target.tags.items()}


def _rank(file: IndexFile, target: Target) -> int | None:
    """The lowest is best. None for a wheel that does not install there."""
    ranks = _tag_ranks(target)
    if not (wheel := _WHEEL.fullmatch(file.filename)):
        return len(ranks)
    pythons, abis, platforms = (part.lower().split(".") for part in wheel.groups()[2:])
    tags = ((python, abi, platform) for python in pythons for abi in abis for platform in platforms)
    return min((ranks[tag] for tag in tags if tag in ranks), default=None)


@functools.cache
def _allows(requires_python: str, python: str) -> bool:
    """Whether the newest patch of this Python is new enough. As for uv, an upper bound does not count."""
    try:
        floors = [clause for clause in SpecifierSet(requires_python) if clause.operator in (">", ">=")]
    except InvalidSpecifier:
        return True
    return all(clause.contains(f"{python}.99") for clause in floors)


class _Link(msgspec.Struct, rename="kebab"):
    """A file on a page in JSON. Decoding into this takes a twentieth of pypi-simple's time."""

    filename: str
    url: str
    hashes: dict[str, str] = {}
    size: int | None = None
    upload_time: str | None = None
    yanked: bool | str | None = False
    requires_python: str | None = None


class _JsonPage(msgspec.Struct):
    files: list[_Link]


@dataclass(frozen=True)
class _Page:
    """One index's files of one package."""

    files: Mapping[str, msgspec.Raw]  # by version; a list of IndexFile each, decoded only when asked for
    time: float
    url: str = ""  # this and `links` are there only if it was fetched in this run
    links: Mapping[str, str] | None = None  # by file name

    def files_of(self, version: str) -> list[IndexFile]:
        return msgspec.msgpack.decode(self.files[version], type=list[IndexFile])


@dataclass(frozen=True, repr=False)
class _Index:
    url: str  # empty for the default index
    is_flat: bool = False  # one list of all packages' files, as for --find-links


class IndexClient:
    """The user's indexes, for use from any thread. What cannot be found out raises IndexUnavailable."""

    def __init__(self, indexes: Indexes | None = None, *, offline: bool = False) -> None:
        self.indexes = indexes or user_indexes()
        self.session = IndexSession(self.indexes, offline=offline)
        self._pages: dict[tuple[_Index, str], _Page] = {}

    def releases(self, name: str) -> list[ListedRelease]:
        """Oldest first, with pre-releases and yanked ones. Empty if no index has the package."""
        files: dict[Version, list[IndexFile]] = {}
        for page in self._pages_of(canonicalize_name(name), _FRESH):
            for text in page.files:
                if version := _version(text):
                    files.setdefault(version, []).extend(page.files_of(text))
        return [ListedRelease(version=version, files=tuple(files[version])) for version in sorted(files)]

    def release(self, name: str, version: str) -> ListedRelease | None:
        """What `name==version` installs. A release does not change, so the cache answers at any age."""
        if not (wanted := _version(version)):
            return None
        for age in (float("inf"), 0):
            files: dict[Version, list[IndexFile]] = {}
            for page in self._pages_of(canonicalize_name(name), age, wanted.local):
                for text in page.files:
                    if _matches(text, wanted):
                        files.setdefault(Version(text), []).extend(page.files_of(text))
            if files:
                return ListedRelease(version=max(files), files=tuple(files[max(files)]))
        return None

    def locate(self, file: IndexFile) -> str:
        """The URL of a file, which may hold credentials."""
        if file.url:
            return file.url
        for page in self._pages_of(file.name, 0, Version(file.version).local):
            if page.links and file.filename in page.links:
                return urljoin(page.url, page.links[file.filename]).partition("#")[0]
        raise IndexUnavailable(f"no index lists {file.filename} any longer")

    def _pages_of(self, name: str, age: float, build: str | None = None) -> Iterator[_Page]:
        """The pages that an installer would look at, none older than `age` seconds unless offline."""
        indexes = self.indexes
        for place in indexes.find_links:
            yield self._page(_Index(place, is_flat=True), name, age)
        if build and indexes.torch and re.fullmatch(r"cpu|cu\d+", build):
            yield self._page(_Index(f"{indexes.torch.rstrip('/')}/{build}"), name, age)
        if indexes.no_index:
            return
        for url in (*indexes.extra, indexes.default or ""):
            page = self._page(_Index(url), name, age)
            yield page
            if page.files and indexes.strategy == "first-index":
                return

    def _page(self, index: _Index, name: str, age: float) -> _Page:
        known = self._pages.get((index, name))
        if known and known.links is not None:
            return known
        parts = urlsplit(index.url)
        if index.url and parts.scheme in ("", "file"):
            page = _local_page(Path(unquote(parts.path) if parts.scheme else index.url), name, index.is_flat)
        else:
            place = digest(parts.netloc.rpartition("@")[2], parts.path.rstrip("/"), name)
            path = cache_folder("index-pages") / place
            cached = known or _cached_page(path)
            if cached and (time.time() - cached.time < age or (self.session.offline and age)):
                page = cached
            else:
                page = self._fetch(index, name)
                with suppress(OSError):
                    write_atomic(path, msgspec.msgpack.encode(page.files))
        self._pages[index, name] = page
        return page

    def _fetch(self, index: _Index, name: str) -> _Page:
        def receive(reply: "requests.Response") -> _Page:
            body = bytearray()
            self.session.copy(reply, body.extend, _LARGEST_PAGE)
            if "json" not in reply.headers.get("Content-Type", ""):
                return _page_of(name, _html_links(bytes(body), reply.url), reply.url)
            try:
                return _page_of(name, msgspec.json.decode(body, type=_JsonPage).files, reply.url)
            except (ValueError, RecursionError):
                raise IndexUnavailable(
                    f"the package index sent a page for {name} that is not valid"
                ) from None

        url = index.url
        if not url and not self.session.offline:
            from pypi_simple import PYPI_SIMPLE_ENDPOINT

            url = PYPI_SIMPLE_ENDPOINT
        if not index.is_flat:
            url = f"{url.rstrip('/')}/{name}/"
        try:
            return self.session.get(url, f"the list of {name}'s files", {"Accept": _ACCEPT}, receive)
        except IndexUnavailable as error:
            # An index that is kept in a bucket answers 403 for what it lacks, as PyTorch's does.
            is_last = index.url == (self.indexes.default or "")
            lacks = error.status == 403 and not is_last and not self.indexes.credentials(url)
            if error.status == 404 or lacks:
                return _page_of(name, [], url)
            raise


@functools.lru_cache(maxsize=4096)
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _matches(text: str, wanted: Version) -> bool:
    """As for `==`: a version without a local part matches every build of it."""
    if not text.lstrip("0").startswith(str(wanted.major).lstrip("0")) and not wanted.epoch:
        return False
    return _version(text if wanted.local else text.partition("+")[0]) == wanted


def _cached_page(path: Path) -> _Page | None:
    try:
        files = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
        return _Page(files, path.stat().st_mtime)
    except (OSError, ValueError):
        return None


def _html_links(page: bytes, url: str) -> list[_Link]:
    from pypi_simple import ProjectPage, UnsupportedRepoVersionError

    try:
        packages = ProjectPage.from_html("", page, url).packages
    except (UnsupportedRepoVersionError, ValueError):
        raise IndexUnavailable("the package index sent a page that is not valid") from None
    return [
        _Link(
            filename=unquote(urlsplit(package.url).path.rpartition("/")[2]),
            url=package.url,
            hashes=package.digests,
            yanked=package.is_yanked,
            requires_python=package.requires_python,
        )
        for package in packages
    ]


def _local_page(place: Path, name: str, is_flat: bool) -> _Page:
    if not is_flat:
        place = place / name / "index.html"
    if place.is_file():
        return _page_of(name, _html_links(place.read_bytes(), place.as_uri()), place.as_uri())
    entries = os.listdir(place) if place.is_dir() else []
    return _page_of(name, [_Link(entry, (place / entry).absolute().as_uri()) for entry in entries], "")


def _page_of(name: str, links: list[_Link], url: str) -> _Page:
    files: dict[str, list[IndexFile]] = {}
    urls = {}
    is_remote = url.startswith("http")
    for link in links:
        if _OTHER_SYSTEM.search(link.filename) or (
            is_remote and link.url.lower().lstrip().startswith("file:")
        ):
            continue
        found = _WHEEL.fullmatch(link.filename) or _SOURCE.fullmatch(link.filename)
        if not found or _normalised(found[1]) != name:
            continue
        sha256 = link.hashes.get("sha256", "").lower()
        urls[link.filename] = link.url
        files.setdefault(found[2], []).append(
            IndexFile(
                name=name,
                version=found[2],
                filename=link.filename,
                sha256=sha256 if re.fullmatch("[0-9a-f]{64}", sha256) else "",
                size=min(max(link.size or 0, 0), 1 << 50),
                uploaded=link.upload_time or "",
                yanked=bool(link.yanked),
                requires_python=link.requires_python or "",
            )
        )
    encoded = {version: msgspec.Raw(msgspec.msgpack.encode(listed)) for version, listed in files.items()}
    return _Page(encoded, time.time(), url, urls)


_normalised = functools.lru_cache(maxsize=1024)(canonicalize_name)
