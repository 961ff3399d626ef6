"""The files of distributions, installed or on an index, and where an import finds a module among them."""

import copy
import functools
import posixpath
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import HeaderParser
from typing import IO, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackshake.errors import RunnerError

LARGEST_FILE = 16 << 20  # that is read whole; compiled libraries are streamed

# The first Python that has, or no longer has, these modules of the standard library.
_ADDED = {(3, 9): "graphlib zoneinfo", (3, 11): "tomllib", (3, 14): "annotationlib compression"}
_REMOVED = {
    (3, 10): "formatter parser symbol",
    (3, 11): "binhex",
    (3, 12): "asynchat asyncore distutils imp smtpd",
    (3, 13): "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib ossaudiodev pipes"
    " sndhdr spwd sunau telnetlib uu xdrlib",
}


class Unreadable(RunnerError):
    """A file could not be had, so nothing is known of it. This never means that the file is absent."""


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a distribution declares."""

    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()
    entry_points: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # group, name: "module:name"

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        """`requires`, parsed, without the lines that are no valid requirement."""
        parsed = []
        for line in self.requires:
            with suppress(InvalidRequirement):
                parsed.append(Requirement(line))
        return parsed


def parse_metadata(metadata: str, entry_points: str = "") -> Metadata:
    """The fields of a METADATA or PKG-INFO file and of an entry_points.txt."""
    headers = HeaderParser().parsestr(metadata.partition("\n\n")[0])
    groups: dict[str, dict[str, str]] = {}
    for group, line in ini_lines(entry_points):
        name, _, target = line.partition("=")
        groups.setdefault(group, {})[name.strip()] = target.partition("[")[0].replace(" ", "")
    return Metadata(
        requires=tuple(headers.get_all("Requires-Dist", [])),
        requires_python=headers.get("Requires-Python", ""),
        extras=tuple(headers.get_all("Provides-Extra", [])),
        entry_points=groups,
    )


def egg_requirements(text: str) -> tuple[str, ...]:
    """The lines of an egg-info's requires.txt as requirements, with their sections as markers."""
    lines = []
    for section, line in ini_lines(text):
        extra, _, marker = section.partition(":")
        conditions = [f"({marker})"] if marker else []
        if extra:
            conditions.append(f'extra == "{extra}"')
        lines.append(f"{line} ; {' and '.join(conditions)}" if conditions else line)
    return tuple(lines)


def ini_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line that is no heading or comment, with the [section] that it is in."""
    section = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("[") and line.endswith("]"):
            section = line[1:-1].strip()
        elif line and not line.startswith("#"):
            yield section, line


class DistributionFiles(ABC):
    """One distribution's files, by their paths below site-packages, such as `torch/nn/__init__.py`.

    Reading raises KeyError for a path that it does not have, and Unreadable where the content cannot be had.
    """

    name: str  # normalised; empty for a plain folder
    version: str
    key: str | None = None  # names all its content for good; None where files can be edited in place
    root: str = ""  # distributions with the same root share one entry of sys.path
    # False for a source archive, whose build may add modules: that it lacks one proves nothing.
    complete: bool = True
    # The build that was asked for is on no index. These are another's files, with other compiled libraries.
    is_other_build: bool = False

    def __repr__(self) -> str:
        return f"{self.name} {self.version}".strip() or self.root

    @property
    @abstractmethod
    def metadata(self) -> Metadata: ...

    @property
    @abstractmethod
    def paths(self) -> Collection[str]:
        """Every file. `has` and `names_in` are cheaper."""

    @abstractmethod
    def names_in(self, folder: str) -> Collection[str]:
        """The files and folders directly in `folder`, which is "" for the top. A folder's name ends in /."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A file of at most LARGEST_FILE bytes."""

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """A file of any size, to seek in."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def file_key(self, path: str) -> str:
        """A key for caching what was worked out from a file. It changes with the content, and reads none."""

    def checksum(self, path: str) -> str | None:
        """What the distribution says that a file holds, to compare with another of the same environment."""
        return None

    def has(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return name in self.names_in(folder)


@dataclass(frozen=True, kw_only=True)
class ModuleFile:
    """Where an import finds a module."""

    name: str
    kind: Literal["source", "extension", "bytecode", "namespace"]
    distribution: DistributionFiles  # of a namespace package, the first that has a part of it
    path: str  # of a namespace package, its folder
    is_package: bool = False
    locations: tuple[tuple[str, str], ...] = ()  # a package's __path__, as roots with a folder below each


class SitePackages:
    """The distributions that one interpreter can import from, in the order of its sys.path.

    `unread` holds the reason for each distribution that belongs here and could not be listed. While there is
    one, a top-level module that is not found may be among its files.
    """

    def __init__(
        self,
        sources: Iterable[DistributionFiles],
        *,
        python: str,
        arch: str = "x86_64",
        unread: Mapping[str, str] | None = None,
        interpreter: str | None = None,
    ) -> None:
        self.python, self.arch = python, arch  # "3.11" or "3.11.7", and "x86_64" or "aarch64"
        self.python_version = tuple(int(number) for number in re.findall(r"\d+", python)[:3])
        self.unread = dict(unread or {})
        self.interpreter = interpreter  # of an installed environment
        self._arrange(list(sources))

    def _arrange(self, sources: list[DistributionFiles]) -> None:
        self.sources = sources
        self.distributions: dict[str, DistributionFiles] = {}
        self._roots: dict[str, list[DistributionFiles]] = {}
        for source in sources:
            self._roots.setdefault(source.root, []).append(source)
            if source.name:
                self.distributions.setdefault(source.name, source)
        self._found: dict[str, ModuleFile | None] = {}
        self._listings: dict[tuple[str, str], dict[str, list[DistributionFiles]]] = {}
        self._search_path: list[tuple[str, str]] | None = None

    def with_folders(self, folders: Sequence[DistributionFiles]) -> "SitePackages":
        """This environment with `folders`, such as the user's code, at the front of sys.path."""
        extended = copy.copy(self)
        extended._arrange([*folders, *self.sources])
        return extended

    def distribution(self, name: str) -> DistributionFiles | None:
        return self.distributions.get(canonicalize_name(name))

    @functools.cached_property
    def standard_library(self) -> frozenset[str]:
        """The top-level modules that come with this version of Python."""
        names = set(sys.stdlib_module_names)
        for table, comes in ((_ADDED, True), (_REMOVED, False)):
            for version, modules in table.items():
                if (self.python_version >= version) == comes:
                    names.update(modules.split())
                else:
                    names.difference_update(modules.split())
        return frozenset(names)

    def find_module(self, name: str) -> ModuleFile | None:
        """The file that `import name` loads, if no code changes the search. Not for the standard library."""
        if name not in self._found:
            parent = name.rpartition(".")[0]
            if not parent:
                self._found[name] = self.find_in(self.search_path, name)
            elif package := self.find_module(parent):
                self._found[name] = self.find_in(package.locations, name)
            else:
                self._found[name] = None
        return self._found[name]

    def find_in(self, locations: Iterable[tuple[str, str]], name: str) -> ModuleFile | None:
        """The module of the last part of `name` in these folders, each a root and a path below it."""
        last = name.rpartition(".")[2]
        portions = []
        for root, folder in locations:
            inner = posixpath.join(folder, last)
            is_folder = f"{last}/" in self.listing(root, folder)
            if is_folder and (found := self._module_file(root, inner, "__init__", name)):
                return ModuleFile(**{**vars(found), "is_package": True, "locations": ((root, inner),)})
            if found := self._module_file(root, folder, last, name):
                return found
            if is_folder:
                portions.append((root, inner))
        if not portions:
            return None
        root, inner = portions[0]
        first = self.listing(root, posixpath.dirname(inner))[f"{last}/"][0]
        return ModuleFile(
            name=name,
            kind="namespace",
            distribution=first,
            path=inner,
            is_package=True,
            locations=tuple(portions),
        )

    def _module_file(self, root: str, folder: str, stem: str, name: str) -> ModuleFile | None:
        listing = self.listing(root, folder)
        for suffix, kind in self._suffixes:
            if holders := listing.get(stem + suffix):
                path = posixpath.join(folder, stem + suffix)
                # mypyc and Cython put the source beside what they compiled, and only that can be read.
                if kind == "extension" and f"{stem}.py" in listing:
                    continue
                return ModuleFile(name=name, kind=kind, distribution=holders[0], path=path)
        return None

    @functools.cached_property
    def _suffixes(self) -> list[tuple[str, Literal["source", "extension", "bytecode"]]]:
        tag = "".join(map(str, self.python_version[:2]))
        platforms = (f"{self.arch}-linux-gnu", f"{self.arch}-linux-musl", "darwin")
        tagged = [f".cpython-{tag}{threads}-{platform}.so" for threads in ("", "t") for platform in platforms]
        stable = [".abi3.so", f".abi3-{self.arch}-linux-gnu.so", ".abi3t.so", ".so"]
        return [
            *((suffix, "extension") for suffix in tagged + stable),
            (".py", "source"),
            (".pyc", "bytecode"),
        ]

    def listing(self, root: str, folder: str) -> Mapping[str, Sequence[DistributionFiles]]:
        """The names in one folder, as `names_in` gives them, with the distributions that have each."""
        if (root, folder) not in self._listings:
            holders: Sequence[DistributionFiles] = self._roots.get(root, ())
            if folder:
                parent, name = posixpath.split(folder)
                holders = self.listing(root, parent).get(f"{name}/", ()) if name else ()
            names: dict[str, list[DistributionFiles]] = {}
            for holder in holders:
                for name in holder.names_in(folder):
                    names.setdefault(name, []).append(holder)
            self._listings[root, folder] = names
        return self._listings[root, folder]

    def find_file(self, path: str) -> DistributionFiles | None:
        """The first distribution that has a file at `path`."""
        folder, name = posixpath.split(path)
        return next(
            (found[0] for root in self._roots if (found := self.listing(root, folder).get(name))), None
        )

    @property
    def search_path(self) -> Sequence[tuple[str, str]]:
        """sys.path: each root, and the folders below it that its .pth files name."""
        if self._search_path is None:
            self._search_path = []
            for root in self._roots:
                self._search_path.append((root, ""))
                for _, line in self._pth_lines(root):
                    folder = posixpath.normpath(line)
                    if not line.startswith(("import ", "import\t")) and not folder.startswith(("/", ".")):
                        self._search_path.append((root, folder))
        return self._search_path

    def startup_lines(self) -> list[tuple[DistributionFiles, str]]:
        """The lines of .pth files that Python would run as it starts. They may install import hooks."""
        lines = [found for root in self._roots for found in self._pth_lines(root)]
        return [(source, line) for source, line in lines if line.startswith(("import ", "import\t"))]

    def _pth_lines(self, root: str) -> Iterator[tuple[DistributionFiles, str]]:
        listing = self.listing(root, "")
        for name in sorted(name for name in listing if name.endswith(".pth")):
            source = listing[name][0]
            if source.name:  # in a plain folder, a .pth file is a checkpoint of torch
                for _, line in ini_lines(source.read(name).decode(errors="replace")):
                    yield source, line
