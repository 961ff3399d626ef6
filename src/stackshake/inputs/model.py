"""What an environment file asks for, whatever its format."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from stackshake.catalogue import components
from stackshake.errors import InputError
from stackshake.inputs.places import Place
from stackshake.util.files import digest
from stackshake.util.versions import numbers

# Any mirror will do for the first, and a build such as torch 2.8.0+cu126 says all that the second does.
PUBLIC_INDEX = re.compile(r"https://(?:pypi\.org/simple|download\.pytorch\.org/whl/(cpu|cu\d+))/?")
VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
# PyTorch's index and its mirrors keep each build in a folder of that name.
_BUILD_FOLDER = re.compile(r"/(?:whl|[\w-]*torch[\w-]*)/(?:\w+/)?(cpu|xpu|cu\d+|rocm[\d.]+)(?:/[\w.]*)?/?$")
# Both in the order in which one is taken where several would do.
_USUAL_PYTHONS = ("3.11", "3.12", "3.13", "3.10")
_NEWEST_PYTHON = "3.14"  # few stacks run on it, so it is taken only for a package that is meant for it alone
_RARE_PYTHONS = tuple(f"3.{minor}" for minor in (*range(14, 20), 9, 8, 7, 6))

Format = Literal[
    "requirements", "pyproject", "uv.lock", "pylock", "poetry.lock", "conda", "dockerfile", "listing"
]
UnreadKind = Literal[
    "git",  # a package from a repository
    "url",  # from a source archive
    "folder",  # from a folder
    "location",  # from a path that does not exist, or a URL of another kind
    "variable",  # one that has no value
    "version",  # a range that pip has no form for
    "include",  # a requirements file that is not at hand
    "dynamic",  # a list of dependencies that only a build would tell
    "project",  # a setting that is not followed, or files that disagree
    "image",  # a base image whose packages are not known
    "command",  # an install that cannot be followed
]


@dataclass(frozen=True, kw_only=True, repr=False)
class Index:
    """An index that a package is pinned to. The URL is as written, with credentials and ${VARIABLES}."""

    url: str
    is_flat: bool = False  # a page or folder of files, as for --find-links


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
    index: Index | None = field(default=None, repr=False)  # the only one that it may come from
    place: Place = field(default_factory=Place)
    step: int = 0  # which of a file's installs it belongs to, in their order
    upgrades: bool = False  # its install replaces a release that would do
    no_deps: bool = False  # its install leaves its dependencies alone
    is_in_image: bool = False  # a base image has it, with the dependencies of the day of its release

    @property
    def is_direct(self) -> bool:
        return bool(self.url or self.path)

    @property
    def exact(self) -> str | None:
        """The one version that it allows, if so."""
        pins = sorted(re.findall(r"(?:^|,)==([^,*]+)(?=,|$)", self.specifier), key=len, reverse=True)
        return next((pin for pin in pins if "," not in self.specifier or self.allows(pin)), None)

    @property
    def is_contradictory(self) -> bool:
        """Whether it pins a version that it also rules out, as when two lines of a file disagree."""
        return not self.exact and bool(re.search(r"(?:^|,)==[^,*]+(?=,|$)", self.specifier))

    @property
    def with_extras(self) -> str:
        return self.name + (f"[{','.join(self.extras)}]" if self.extras else "")

    @property
    def likely_name(self) -> str:
        """Its name or, failing that, its repository's."""
        if self.name:
            return self.name
        path = urlsplit(self.url).path if self.url else str(self.path or "")
        last = path.partition("@")[0].partition("/archive/")[0].rstrip("/").rpartition("/")[2]
        return canonicalize_name(re.sub(r"\.git$|(-\d.*)?\.(tar\.gz|zip)$", "", last)).strip("-")

    @property
    def wheel_version(self) -> str | None:
        """The version in the file name of the wheel that it names, if it names one."""
        filename = self.path.name if self.path else unquote(urlsplit(self.url).path.rpartition("/")[2])
        return str(parse_wheel_filename(filename)[1]) if filename.endswith(".whl") else None

    def allows(self, version: str) -> bool:
        return SpecifierSet(self.specifier).contains(version, prereleases=True)

    def overlaps(self, other: "RequirementLine") -> bool:
        """Whether both allow some version. If so, there is one at a bound or just above it."""
        bounds = re.findall(r"\d[\w.+!]*\w|\d", f"0,{self.specifier},{other.specifier}")
        above = [".".join(map(str, (*numbers(bound), 0, 0, 1))) for bound in bounds]
        return any(self.allows(version) and other.allows(version) for version in (*bounds, *above))

    def applies(self, python: str, arch: str) -> bool:
        return marker_holds(self.marker, python, arch)

    def with_build(self, build: str) -> "RequirementLine":
        """An exact pin with a build such as cu126, unless it names one. Any other line stays as it is."""
        if not self.exact or "+" in self.exact:
            return self
        return replace(self, specifier=f"=={self.exact}+{build}")

    def as_unread(self, kind: UnreadKind, reason: str, name: str = "", version: str = "") -> "Unread":
        name = name or self.likely_name
        return Unread(
            kind=kind, reason=reason, place=self.place, name=name, version=version, marker=self.marker
        )

    def __str__(self) -> str:
        return self.likely_name + self.specifier


@dataclass(frozen=True, kw_only=True)
class Unread:
    """Something that a file names and whose contents are not known, such as a git commit."""

    kind: UnreadKind
    reason: str  # a clause that stands alone and holds no credential: "trl comes from a git repository"
    place: Place
    name: str = ""  # of the package, where it is one and is known
    version: str = ""  # what that package calls itself, where a lock or a listing says
    marker: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class TorchBuild:
    """The build of torch that a file chooses, such as cu126 or cpu."""

    name: str
    place: Place
    is_binding: bool = True  # else the usual build is taken for a release that has no such build


@dataclass(frozen=True, kw_only=True, repr=False)
class IndexOptions:
    """Where a file says that its packages are. URLs are as written, with credentials and ${VARIABLES}."""

    default: str | None = None
    extra: tuple[str, ...] = ()  # in order of priority, all above the default
    explicit: tuple[str, ...] = ()  # these serve only the requirements whose `index` they are
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    strategy: str = "unsafe-best-match"  # in uv's words. This one is pip's; uv's own is "first-index"
    names: tuple[tuple[str, str], ...] = ()  # (URL, name), for UV_INDEX_NAME_PASSWORD

    def with_explicit(self, url: str) -> "IndexOptions":
        return self if url in self.explicit else replace(self, explicit=(*self.explicit, url))

    def with_later(self, later: "IndexOptions") -> "IndexOptions":
        """These together with those of a later install into the same environment."""
        return IndexOptions(
            default=later.default or self.default,
            extra=tuple(dict.fromkeys((*self.extra, *later.extra))),
            explicit=tuple(dict.fromkeys((*self.explicit, *later.explicit))),
            find_links=tuple(dict.fromkeys((*self.find_links, *later.find_links))),
            no_index=self.no_index or later.no_index,
            trusted_hosts=(*self.trusted_hosts, *later.trusted_hosts),
            strategy=self.strategy if self.extra else later.strategy,
            names=(*self.names, *later.names),
        )


@dataclass(frozen=True, kw_only=True)
class EnvironmentFile:
    """An environment as a file describes it, with all that the file includes."""

    name: str  # as the matrix file or the command line has it
    folder: Path  # that of the matrix file, or of the file itself
    requirements: tuple[RequirementLine, ...]
    format: Format = "requirements"
    files: tuple[Path, ...] = ()  # all that were read, the main one first
    extras: tuple[str, ...] = ()  # those of a project that were asked for
    groups: tuple[str, ...] = ()
    constraints: tuple[RequirementLine, ...] = ()
    overrides: tuple[RequirementLine, ...] = ()
    preferences: tuple[RequirementLine, ...] = ()  # conda's own packages: pins for where the stack needs them
    excluded: tuple[str, ...] = ()  # never installed, or uninstalled, whatever requires them
    indexes: IndexOptions = field(default_factory=IndexOptions)
    python: str = ""  # a specifier
    python_pin: str = ""  # from .python-version, such as 3.12
    build: TorchBuild | None = None  # apart from torch's own line; `torch_build` has the last word
    cuda: str = ""  # the toolkit of a base image or of conda. torch's wheels bring their own
    nccl: str = ""  # conda's, where conda's torch loads it
    prereleases: bool = False
    exclude_newer: str = ""  # uv takes no release after this date or time
    no_binary: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    is_whole: bool = False  # a lock or a freeze: it lists dependencies too
    roots: frozenset[str] | None = None  # where it lists dependencies too: the names that were asked for
    left_out: tuple[RequirementLine, ...] = ()  # what it installs from a folder, or from a file that is gone
    unread: tuple[Unread, ...] = ()
    notes: tuple[str, ...] = ()

    def allows_python(self, python: str) -> bool:
        """Whether any patch release of this Python fits."""
        return _allows_python(self.python, ".".join(python.split(".")[:2]))

    @property
    def stated_python(self) -> str | None:
        """The Python that its installer would use, such as 3.12, where the file leaves no choice."""
        if self.python_pin and self.allows_python(self.python_pin):
            return self.python_pin
        allowed = [python for python in (*_USUAL_PYTHONS, *_RARE_PYTHONS) if self.allows_python(python)]
        return allowed[0] if len(allowed) == 1 else None

    def pythons(self, arch: str = "x86_64") -> tuple[str, ...]:
        """The stated Python; else one for each set of packages that the markers give, the likeliest first."""
        if self.stated_python:
            return (self.stated_python,)
        allowed = [python for python in _USUAL_PYTHONS if self.allows_python(python)]
        allowed = allowed or [python for python in _RARE_PYTHONS if self.allows_python(python)][:1]
        if allowed and not self.is_whole and self.allows_python(_NEWEST_PYTHON):
            usual = {name for python in allowed for name in _by_name(self.requirements, python, arch)}
            if _by_name(self.requirements, _NEWEST_PYTHON, arch).keys() - usual:
                allowed.append(_NEWEST_PYTHON)
        markers = sorted({line.marker for line in (*self._lines, *self.left_out)})
        distinct: dict[tuple[bool, ...], str] = {}
        for python in allowed:
            distinct.setdefault(tuple(marker_holds(marker, python, arch) for marker in markers), python)
        return tuple(distinct.values()) or _USUAL_PYTHONS[:1]

    def wanted(self, python: str, arch: str = "x86_64") -> dict[str, RequirementLine]:
        """What it installs, by name: one line each, after markers, constraints, overrides and later installs.

        A wheel that is named by its path or URL gets its version as a pin.
        """
        overrides = _by_name(self.overrides, python, arch)
        constraints = _by_name(self.constraints, python, arch)
        result = {}
        for name, lines in _by_name(self.requirements, python, arch).items():
            # An override replaces every requirement of its name, also where its own marker does not hold.
            if name in self.excluded or (name in self.overridden and name not in overrides):
                continue
            line = _last_installed(lines)
            if name in overrides:
                line = replace(_merged(overrides[name]), step=line.step, extras=line.extras, index=line.index)
            if name in constraints:
                line = replace(_merged([line, *constraints[name]]), step=line.step, no_deps=line.no_deps)
            if line.is_direct and line.wheel_version:
                line = replace(line, specifier=f"=={line.wheel_version}")
            result[name] = line
        return result

    def limits(self, python: str, arch: str = "x86_64") -> dict[str, RequirementLine]:
        """The constraints, overrides and conda's pins that count only if something brings their package."""
        wanted = _by_name(self.requirements, python, arch)
        lines = _by_name((*self.overrides, *self.constraints, *self.preferences), python, arch)
        return {name: _merged(group) for name, group in lines.items() if name not in wanted}

    def unread_for(self, python: str, arch: str = "x86_64") -> list[Unread]:
        """`unread`, less what markers leave out."""
        return [unread for unread in self.unread if marker_holds(unread.marker, python, arch)]

    def passed_over(self, python: str, arch: str = "x86_64") -> list[RequirementLine]:
        """The lines of packages that are not installed, as their markers are for other Pythons or systems."""
        installed = _by_name(self.requirements, python, arch)
        return [line for line in self.requirements if line.likely_name not in installed]

    def asked_for(self, python: str, arch: str = "x86_64") -> frozenset[str] | None:
        """The names that its author chose, as against dependencies. None where a freeze hides that."""
        installed = frozenset(self.wanted(python, arch))
        if self.roots is not None:
            return self.roots & installed
        return None if self.is_whole else installed

    @cached_property
    def overridden(self) -> frozenset[str]:
        """The names whose versions are set on purpose against what other packages declare."""
        return frozenset(line.likely_name for line in self.overrides)

    def on_conflict(
        self, package: RequirementLine | None, dependency: RequirementLine
    ) -> Literal["refuses", "keeps", "replaces"]:
        """What the installer does where `package` declares a range that the line of `dependency` is outside.

        It refuses the file, keeps the line's version all the same, or replaces it in a later install.
        `package` is None for one that the file does not list.
        """
        if dependency.likely_name in self.overridden:
            return "keeps"
        step = package.step if package else max((line.step for line in self.requirements), default=0)
        if (package and package.no_deps) or dependency.step > step:
            return "keeps"
        return "replaces" if dependency.step < step else "refuses"

    def torch_build(self, python: str, arch: str = "x86_64") -> TorchBuild | None:
        """The build that torch's version, its index, conda or a base image chooses."""
        torch = self.wanted(python, arch).get("torch") or self.limits(python, arch).get("torch")
        if torch and (build := (torch.exact or "").partition("+")[2]):
            return TorchBuild(name=build, place=torch.place)
        if torch and torch.index:
            build = build_of_index(torch.index.url)
            return TorchBuild(name=build, place=torch.place) if build else None
        return self.build

    def may_build(self, name: str) -> bool:
        """Whether the file lets this package be built from its source."""
        if name in self.only_binary:
            return False
        return name in self.no_binary or ":all:" not in self.only_binary

    def named(self, python: str) -> tuple[str, ...]:
        """The distributions that its author chose, and of a freeze's the known ones."""
        known = set(map(components.distribution, components.packages()))
        chosen = known | (self.roots or set())
        return tuple(
            line.likely_name
            for line in self.requirements
            if line.likely_name in chosen or (line.name and not self.is_whole)
            if all(line.applies(python, arch) for arch in ("x86_64", "aarch64"))
        )

    def without_public_indexes(self) -> "EnvironmentFile | None":
        """These options less the indexes that the user's own mirror can stand for.

        For a machine that reaches only its own mirror. None where no index of the file can be spared.
        """
        own = self.indexes
        hashed = all(line.hashes or line.is_direct for line in self.requirements)
        general = [url for url in (own.default, *own.extra) if url]
        spare = [url for url in (*general, *own.explicit) if hashed or PUBLIC_INDEX.fullmatch(url)]
        if not spare:
            return None
        public = [url for url in general if PUBLIC_INDEX.fullmatch(url)]
        build = next(filter(None, map(build_of_index, public)), "")
        requirements = []
        for line in self.requirements:
            if build and line.name == "torch":
                line = line.with_build(build)
            if line.index and line.index.url in spare:
                line = replace(line, index=None)
            requirements.append(line)
        indexes = replace(
            own,
            default=None if own.default in spare else own.default,
            extra=tuple(url for url in own.extra if url not in spare),
            explicit=tuple(url for url in own.explicit if url not in spare),
        )
        note = f"{self.name}: an index that it names does not answer, so your own is used in its place"
        return replace(self, requirements=tuple(requirements), indexes=indexes, notes=(*self.notes, note))

    @cached_property
    def digest(self) -> str:
        """A hash of its meaning and local archives. Comments, order, credentials and place do not count."""
        own = self.indexes
        groups = (self.requirements, self.constraints, self.overrides, self.preferences, self.left_out)
        urls = (own.default or "", *own.extra, *own.explicit, *own.find_links)
        indexes = [self._portable(url) for url in urls if url]
        options: list[object] = [
            own.no_index,
            self.prereleases,
            self.no_binary,
            self.only_binary,
            self.python,
        ]
        # Each counts only where it decides something, so that other files keep their digests and locks.
        pinned = {line.name: line.index.url for line in self._lines if line.index and not line.hashes}
        further = {
            "pinned": {name: self._portable(url) for name, url in pinned.items()},
            "strategy": own.extra and own.strategy != IndexOptions.strategy and own.strategy,
            "build": self.build and self.format != "requirements" and self.build.name,
            "excluded": self.excluded,
            "exclude_newer": self.exclude_newer,
        }
        options += [(key, value) for key, value in further.items() if value]
        return digest(list(map(_meanings, groups)), indexes, options)[:16]

    @property
    def _lines(self) -> tuple[RequirementLine, ...]:
        return (*self.requirements, *self.constraints, *self.overrides)

    def _portable(self, url: str) -> str:
        return os.path.relpath(url, self.folder) if os.path.isabs(url) else without_credentials(url)


def build_of_index(url: str) -> str:
    """The build of torch that an index serves, such as cu126, or an empty text."""
    found = _BUILD_FOLDER.search(url)
    return found[1] if found else ""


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


@cache
def marker_holds(marker: str, python: str, arch: str) -> bool:
    """Whether a marker is true of this Python on Linux. An empty one is."""
    return not marker or Marker(marker).evaluate(linux_environment(python, arch))


def linux_environment(python: str, arch: str) -> dict[str, str]:
    """The values of the markers' variables for the newest patch release of this Python on Linux."""
    minor = ".".join(python.split(".")[:2])
    return {
        "extra": "",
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


@cache
def _allows_python(specifier: str, minor: str) -> bool:
    allowed = SpecifierSet(specifier)
    return any(f"{minor}.{patch}" in allowed for patch in range(40))


def _by_name(lines: Iterable[RequirementLine], python: str, arch: str) -> dict[str, list[RequirementLine]]:
    groups: dict[str, list[RequirementLine]] = {}
    for line in lines:
        if line.likely_name and line.applies(python, arch):
            groups.setdefault(line.likely_name, []).append(line)
    return groups


def _merged(lines: Sequence[RequirementLine]) -> RequirementLine:
    """One line that asks for all that these do. It has the place of the one that says most."""
    main = max(lines, key=lambda line: (line.is_direct, bool(line.exact), bool(line.specifier)))
    clauses = {clause for line in lines for clause in line.specifier.split(",") if clause}
    merged = replace(
        main,
        name=main.likely_name,
        extras=tuple(sorted({extra for line in lines for extra in line.extras})),
        specifier=",".join(sorted(clauses)),
        index=next((line.index for line in lines if line.index), None),
    )
    return replace(merged, specifier=f"=={merged.exact}") if merged.exact else merged


def _last_installed(lines: Sequence[RequirementLine]) -> RequirementLine:
    """The line that decides a package, after each install in turn. One that is satisfied changes nothing."""
    installs = [
        _merged([line for line in lines if line.step == step])
        for step in sorted({line.step for line in lines})
    ]
    current = installs[0]
    for later in installs[1:]:
        if later.upgrades or later.is_direct:
            current = later
        elif not later.specifier or (current.exact and later.allows(current.exact)):
            extras = tuple(sorted({*current.extras, *later.extras}))
            current = replace(current, extras=extras, step=later.step if later.exact else current.step)
        elif not current.exact and not later.exact and current.overlaps(later):
            current = replace(_merged([current, later]), step=later.step)
        else:
            current = later
    return current


def _meanings(group: Iterable[RequirementLine]) -> list[str]:
    return sorted(
        {
            digest(line.with_extras, line.specifier, line.marker, line.hashes, without_credentials(line.url))
            + (line.path.name + file_hash(line.path) if line.path else "")
            for line in group
        }
    )
