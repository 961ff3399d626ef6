"""What an environment file asks for, whatever its format."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from stackshake.catalogue import components
from stackshake.errors import InputError
from stackshake.util.files import digest

# Any mirror will do for the first, and a build such as torch 2.8.0+cu126 says all that the second does.
PUBLIC_INDEX = re.compile(r"https://(?:pypi\.org/simple|download\.pytorch\.org/whl/(cpu|cu\d+))/?")
VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass(frozen=True, kw_only=True)
class RequirementLine:
    """One requirement of a file."""

    name: str  # empty for a URL that does not say
    extras: tuple[str, ...] = ()
    specifier: str = ""
    marker: str = ""
    hashes: tuple[str, ...] = ()  # SHA-256
    url: str = field(default="", repr=False)  # of an archive or a git repository; may hold credentials
    path: Path | None = None  # of a local archive
    place: str = ""  # its file and line

    @property
    def is_direct(self) -> bool:
        return bool(self.url or self.path)

    @property
    def exact(self) -> str | None:
        """The one version that it allows, if so."""
        pins = re.findall(r"(?:^|,)==([^,*]+)(?=,|$)", self.specifier)
        return pins[0] if pins else None

    @property
    def with_extras(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "")

    @property
    def likely_name(self) -> str:
        """Its name or, failing that, its repository's."""
        last = urlsplit(self.url).path.partition("@")[0].rstrip("/").rpartition("/")[2]
        return self.name or canonicalize_name(last.removesuffix(".git"))

    def applies(self, python: str, arch: str) -> bool:
        return not self.marker or Marker(self.marker).evaluate(_linux(python, arch))

    def __str__(self) -> str:
        return self.likely_name + self.specifier


@dataclass(frozen=True, kw_only=True, repr=False)
class IndexOptions:
    """Where a file says that its packages are. URLs are as written, with credentials and ${VARIABLES}."""

    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class EnvironmentFile:
    """The file that a stack names under `requirements`, with all that it includes."""

    name: str  # as the matrix file has it
    folder: Path  # that of the matrix file
    requirements: tuple[RequirementLine, ...]
    constraints: tuple[RequirementLine, ...] = ()
    overrides: tuple[RequirementLine, ...] = ()
    preferences: tuple[RequirementLine, ...] = ()  # conda's own packages: pins for where the stack needs them
    indexes: IndexOptions = field(default_factory=IndexOptions)
    python: str = ""  # a specifier
    prereleases: bool = False
    no_binary: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    is_whole: bool = False  # a lock or a freeze: it lists dependencies too
    left_out: tuple[RequirementLine, ...] = ()  # what it installs from a folder, or from a file that is gone
    notes: tuple[str, ...] = ()

    def named(self, python: str) -> tuple[str, ...]:
        """The distributions that its author chose. A whole lock does not tell, so there: the known ones."""
        known = set(map(components.distribution, components.packages()))
        return tuple(
            each.likely_name
            for each in self.requirements
            if each.likely_name in known or (each.name and not self.is_whole)
            if all(each.applies(python, arch) for arch in ("x86_64", "aarch64"))
        )

    def without_public_indexes(self) -> "EnvironmentFile | None":
        """These options less the indexes that the user's own mirror can stand for.

        For a machine that reaches only its own mirror. None where no index of the file can be spared.
        """
        own, hashed = self.indexes, all(each.hashes or each.is_direct for each in self.requirements)
        spare = [url for url in (own.default, *own.extra) if url and (hashed or PUBLIC_INDEX.fullmatch(url))]
        if not spare:
            return None
        build = next((found[1] for url in spare if (found := PUBLIC_INDEX.fullmatch(url)) and found[1]), None)
        requirements = self.requirements
        if build:
            unsaid = [
                each for each in requirements if each.name == "torch" and each.exact and "+" not in each.exact
            ]
            requirements = tuple(
                replace(each, specifier=f"=={each.exact}+{build}") if each in unsaid else each
                for each in requirements
            )
        indexes = replace(
            own,
            default=None if own.default in spare else own.default,
            extra=tuple(url for url in own.extra if url not in spare),
        )
        note = f"{self.name}: an index that it names does not answer, so your own is used in its place"
        return replace(self, requirements=requirements, indexes=indexes, notes=(*self.notes, note))

    @cached_property
    def digest(self) -> str:
        """A hash of its meaning and local archives. Comments, order, credentials and place do not count."""
        groups = (self.requirements, self.constraints, self.overrides, self.preferences, self.left_out)
        urls = (self.indexes.default or "", *self.indexes.extra, *self.indexes.find_links)
        indexes = [
            os.path.relpath(url, self.folder) if os.path.isabs(url) else without_credentials(url)
            for url in urls
            if url
        ]
        options = (self.indexes.no_index, self.prereleases, self.no_binary, self.only_binary, self.python)
        return digest(list(map(_meanings, groups)), indexes, options)[:16]


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).replace(f"?{parts.query}", "", 1)


def expanded(url: str) -> str:
    """The text with each ${VARIABLE} replaced, as pip does."""
    if unset := [name for name in VARIABLE.findall(url) if name not in os.environ]:
        raise InputError(f"a requirements file uses the variable {unset[0]} in a URL, and it is not set")
    return VARIABLE.sub(lambda found: os.environ[found[1]], url)


def file_hash(path: Path) -> str:
    sha256 = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                sha256.update(chunk)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return sha256.hexdigest()


def _meanings(group: Iterable[RequirementLine]) -> list[str]:
    return sorted(
        {
            digest(each.with_extras, each.specifier, each.marker, each.hashes, without_credentials(each.url))
            + (each.path.name + file_hash(each.path) if each.path else "")
            for each in group
        }
    )


def _linux(python: str, arch: str) -> dict[str, str]:
    minor = ".".join(python.split(".")[:2])
    return {
        "implementation_name": "cpython",
        "implementation_version": f"{minor}.99",
        "os_name": "posix",
        "platform_machine": arch,
        "platform_python_implementation": "CPython",
        "platform_release": "0",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": f"{minor}.99",
        "python_version": minor,
        "sys_platform": "linux",
    }
