"""An environment file while it is being read, and the parts of a project that are asked for."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.catalogue import components
from stackshake.errors import InputError
from stackshake.inputs.model import (
    EnvironmentFile,
    Format,
    IndexOptions,
    RequirementLine,
    TorchBuild,
    Unread,
    UnreadKind,
)
from stackshake.inputs.places import Place, SourceFile, read_text
from stackshake.util.text import did_you_mean

# Fewer exact pins than this are a list that someone chose, not the output of `pip freeze`.
_FREEZE = 25


@cache
def stack_packages() -> frozenset[str]:
    """The names of torch, vLLM, the frameworks and the other packages that a stack has a key for."""
    return frozenset(map(components.distribution, components.packages()))


def names_in(requirements: Iterable[object]) -> set[str]:
    """The names that a list of requirements begins with, whether or not the rest of each can be read."""
    texts = (item for item in requirements if isinstance(item, str))
    return {canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in texts}


@dataclass(frozen=True, kw_only=True)
class Parts:
    """Which extras and dependency groups of a project are installed, as the options of `uv sync` say."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    all_extras: bool = False
    all_groups: bool = False
    default_groups: bool = True
    without: tuple[str, ...] = ()  # extras and groups that are left out in any case
    dev_tools: bool = True  # if not, the group `dev` is a default only where it holds a package of the stack
    members: tuple[str, ...] = ()  # of a workspace, in place of its root; "*" for all

    def choose(
        self,
        extras: Collection[str],
        groups: Mapping[str, Collection[str]],
        defaults: Iterable[str],
        conflicts: Iterable[Collection[str]],
        place: Place,
    ) -> tuple[list[str], list[str]]:
        """The extras and the groups to install. `groups` has the names of each group's packages."""
        for name in (*self.extras, *self.groups):
            if name not in extras and name not in groups:
                hint = did_you_mean(name, [*extras, *groups]) if extras or groups else ""
                raise InputError(f"{place}: no extra or dependency group {name!r}{hint}")
        # A name that only the other kind has can mean nothing else.
        chosen_extras = {name for name in self.extras if name in extras}
        chosen_extras |= {name for name in self.groups if name not in groups}
        chosen_groups = {name for name in self.groups if name in groups}
        chosen_groups |= {name for name in self.extras if name not in extras}
        asked = chosen_extras | chosen_groups
        displaced: set[str] = set()
        for rivals in conflicts:
            if len(both := sorted(asked.intersection(rivals))) > 1:
                raise InputError(f"{place}: {' and '.join(both)} are declared as conflicting; choose one")
            if both:
                displaced.update(rivals)
        if self.default_groups:
            if not self.dev_tools and stack_packages().isdisjoint(groups.get("dev", ())):
                displaced.add("dev")
            chosen_groups |= {name for name in defaults if name in groups and name not in displaced}
        if self.all_extras:
            chosen_extras.update(extras)
        if self.all_groups:
            chosen_groups.update(groups)
        return sorted(chosen_extras - set(self.without)), sorted(chosen_groups - set(self.without))


@dataclass(kw_only=True, repr=False, eq=False)
class Collector:
    """What has been read so far. Its fields mean what those of `EnvironmentFile` do."""

    folder: Path  # where the installer is taken to run
    shown_from: Path | None  # files are named from here, so that they read the same on every machine
    opens_files: bool = True  # not for pasted text
    is_for_stack: bool = False  # a stack is to be built from it, so notes say what that will lack
    format: Format = "requirements"
    files: list[Path] = field(default_factory=list)
    requirements: list[RequirementLine] = field(default_factory=list)
    constraints: list[RequirementLine] = field(default_factory=list)
    overrides: list[RequirementLine] = field(default_factory=list)
    preferences: list[RequirementLine] = field(default_factory=list)
    excluded: set[str] = field(default_factory=set)
    indexes: IndexOptions = field(default_factory=IndexOptions)
    python: str = ""
    python_pin: str = ""
    build: TorchBuild | None = None
    cuda: str = ""
    nccl: str = ""
    prereleases: bool = False
    exclude_newer: str = ""
    no_binary: list[str] = field(default_factory=list)
    only_binary: list[str] = field(default_factory=list)
    is_whole: bool = False
    roots: set[str] | None = None
    left_out: list[RequirementLine] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unused: dict[str, Collection[str]] = field(default_factory=dict)  # extras and groups, with their packages
    projects: list[tuple[Path, RequirementLine]] = field(default_factory=list)  # folders still to be read
    included: set[tuple[Path, bool]] = field(default_factory=set)  # each with whether it was as constraints

    def another(self) -> "Collector":
        """An empty one for the same project."""
        return Collector(
            folder=self.folder,
            shown_from=self.shown_from,
            opens_files=self.opens_files,
            is_for_stack=self.is_for_stack,
        )

    def shown(self, path: Path) -> str:
        return os.path.relpath(path, self.shown_from) if self.shown_from else str(path)

    def open(self, path: Path, asked_at: Place | None = None) -> SourceFile:
        path = Path(os.path.abspath(path))
        source = SourceFile(name=self.shown(path), text=read_text(path, asked_at), path=path)
        self.files.append(path)
        return source

    def beside(self, source: SourceFile, name: str) -> Path | None:
        """The file of this name in the same folder, if there is one."""
        if source.path and os.path.isfile(source.path.parent / name):
            return source.path.parent / name
        return None

    def read_python_pin(self, path: Path) -> None:
        """Take the Python from a .python-version. It may name another, such as pyenv's `system`."""
        if pin := re.search(r"(?m)^(?:cpython|python)?[-@]?(3\.\d+)", self.open(path).text):
            self.python_pin = pin[1]

    def cannot_read(self, kind: UnreadKind, place: Place, reason: str, name: str = "") -> None:
        self.unread.append(Unread(kind=kind, place=place, reason=reason, name=name))

    def leave_out(self, line: RequirementLine, why: str, version: str = "", is_own: bool = False) -> None:
        """Record a package that comes from a folder. The user's own project is no unknown package."""
        self.left_out.append(line)
        if self.is_for_stack:
            self.notes.append(f"{line.place}: {line.name or 'a package'} is left out, as {why}")
        if not is_own or line.name in stack_packages():
            reason = f"{line.name or 'a package'} comes from a folder, not from a release"
            self.unread.append(line.as_unread("folder", reason, version=version))

    def add_direct(self, line: RequirementLine, into: list[RequirementLine], version: str = "") -> None:
        """Add a package that is named by a URL or a path. Only a wheel's name says which release it is."""
        into.append(line)
        if line.wheel_version:
            return
        is_git = line.url.startswith("git+")
        if is_git and not version and (tag := re.search(r"@v?(\d+\.\d+[\w.]*)(?:#|$)", line.url)):
            version = tag[1]
        origin = "a git repository" if is_git else "a source archive"
        reason = f"{line.likely_name} comes from {origin}, not from a release"
        self.unread.append(line.as_unread("git" if is_git else "url", reason, version=version))

    def note_unused(self, source: SourceFile, parts: Mapping[str, Collection[str]]) -> None:
        """Name the extras and groups that are not installed. `parts` has the packages of each."""
        self.unused |= parts
        if unused := sorted(parts):
            self.notes.append(
                f"{source.name}: these extras and groups are not asked for, and left out: {', '.join(unused)}"
            )

    def set_build(self, build: TorchBuild) -> None:
        """Choose a build of torch, once its lines are read. An exact pin says it by itself."""
        pinned = False
        for number, line in enumerate(self.requirements):
            if build.is_binding and line.name == "torch" and line.exact:
                self.requirements[number] = line.with_build(build.name)
                pinned = True
        if not pinned:
            self.build = build

    def forget(self, names: Collection[str]) -> None:
        """Drop all that was read of these packages, as when they are uninstalled."""
        for group in (self.requirements, self.constraints, self.overrides, self.preferences, self.left_out):
            group[:] = [line for line in group if line.likely_name not in names]
        self.unread = [unread for unread in self.unread if unread.name not in names]
        if "torch" in names:
            self.build, self.nccl = None, ""

    def forget_all(self) -> None:
        """Empty the environment, as an exact sync does first."""
        lines = (*self.requirements, *self.constraints, *self.overrides, *self.preferences, *self.left_out)
        self.forget({line.likely_name for line in lines})
        self.unread.clear()
        self.notes.clear()
        self.python, self.roots = "", None

    def uninstall(self, names: Collection[str]) -> None:
        self.forget(names)
        self.excluded.update(names)

    def take(self, other: "Collector") -> None:
        """Become what another has read, and keep the files, notes and unread things of both."""
        kept = {
            "format": self.format,
            "files": [*self.files, *other.files],
            "unread": [*self.unread, *other.unread],
            "notes": [*self.notes, *other.notes],
            "python_pin": other.python_pin or self.python_pin,
            "cuda": other.cuda or self.cuda,
        }
        vars(self).update(vars(other) | kept)

    def install_over(self, later: "Collector", upgrades: bool = False, no_deps: bool = False) -> None:
        """Add what a later install brings into the same environment."""
        first = max((line.step + 1 for line in self.requirements), default=0)
        self._make_way_for(later, upgrades)
        installed = {line.likely_name for line in self.requirements}
        if later.build and "torch" not in installed and not self.build:
            self.build = later.build
        installed -= {line.likely_name for line in later.requirements}
        self.requirements += [
            replace(line, step=first + line.step, upgrades=upgrades, no_deps=no_deps or line.no_deps)
            for line in later.requirements
        ]
        # These count for their own install alone.
        self.constraints += [line for line in later.constraints if line.likely_name not in installed]
        self.overrides += [line for line in later.overrides if line.likely_name not in installed]
        self.preferences += later.preferences
        self.left_out += later.left_out
        self.unread += later.unread
        self.notes += later.notes
        self.files += later.files
        if later.requirements and not no_deps:
            self.excluded.clear()  # a dependency may bring them back
        self.excluded -= {line.likely_name for line in later.requirements}
        self.excluded |= later.excluded
        self.indexes = self.indexes.with_later(later.indexes)
        self.python = ",".join(filter(None, (self.python, later.python)))
        self.python_pin = self.python_pin or later.python_pin
        self.cuda, self.nccl = later.cuda or self.cuda, later.nccl or self.nccl
        self.prereleases |= later.prereleases
        self.exclude_newer = later.exclude_newer or self.exclude_newer
        self.no_binary += later.no_binary
        self.only_binary += later.only_binary
        self._add_roots(later, had_lines=bool(first))

    def _make_way_for(self, later: "Collector", upgrades: bool) -> None:
        replaced = {line.name for line in later.left_out if not line.marker}
        replaced |= {unread.name for unread in later.unread if unread.name and not unread.marker}
        by_url = {line.likely_name for line in (*self.left_out, *self.requirements) if not line.specifier}
        for line in later.requirements:
            if not line.marker and (upgrades or (line.exact and line.name in by_url)):
                replaced.add(line.likely_name)
        self.forget(replaced)
        named = {line.likely_name for line in (*later.constraints, *later.overrides)}
        named |= {line.likely_name for line in later.requirements if line.specifier}
        # What a constraint decided stays installed, until a line that it does not satisfy replaces it.
        steps = {line.likely_name: line.step for line in self.requirements}
        self.requirements += [
            replace(line, step=steps[line.name])
            for line in self.constraints
            if line.name in named & steps.keys()
        ]
        self.constraints = [line for line in self.constraints if line.likely_name not in named]
        self.overrides = [line for line in self.overrides if line.likely_name not in named]

    def _add_roots(self, later: "Collector", had_lines: bool) -> None:
        if not later.requirements:
            return
        asked = later.roots
        if not later.lists_dependencies:
            asked = {line.likely_name for line in later.requirements}
        elif asked is None:
            asked = {line.name for line in later.requirements} & stack_packages()
        self.roots = (self.roots or set()) | asked
        self.is_whole = later.lists_dependencies and not had_lines

    @property
    def lists_dependencies(self) -> bool:
        """Whether it is a lock or a freeze."""
        lines = self.requirements
        if (
            self.is_whole
            or self.format == "dockerfile"
            or not lines
            or any(line.step for line in lines if self.format != "conda")
        ):
            return self.is_whole
        pinned = [line for line in lines if line.exact or line.is_direct]
        return len(pinned) >= max(_FREEZE, 0.9 * len(lines)) or all(line.hashes for line in lines)

    def _python_of_wheels(self) -> str:
        """The one Python that the wheels that it names were built for, if they tell."""
        names = [line.path.name if line.path else line.url for line in self.requirements if line.is_direct]
        minors = {tag[1] for name in names if (tag := re.search(r"-cp3(\d+)-cp3\1-", name))}
        return f"3.{minors.pop()}" if len(minors) == 1 else ""

    def _frameworks_left_out(self) -> list[Unread]:
        """A project that has its frameworks only in extras says little without one of those."""
        frameworks = stack_packages().intersection(map(components.distribution, components.headline())) - {
            "torch"
        }
        holders = sorted(part for part, names in self.unused.items() if frameworks.intersection(names))
        if not holders or any(
            line.likely_name in frameworks for line in (*self.requirements, *self.left_out)
        ):
            return []
        reason = f"its frameworks are in extras or groups that were not asked for: {', '.join(holders)}"
        return [
            Unread(
                kind="project",
                reason=reason,
                place=Place(file=self.shown(self.files[0]) if self.files else ""),
            )
        ]

    def result(self, name: str) -> EnvironmentFile:
        # A constraint or an override installs nothing by itself.
        idle = {line.likely_name for line in (*self.constraints, *self.overrides)} - stack_packages()
        idle -= {line.likely_name for line in (*self.requirements, *self.left_out)}
        unread = [item for item in self.unread if item.name not in idle or item.kind not in ("git", "url")]
        return EnvironmentFile(
            name=name,
            folder=self.folder,
            format=self.format,
            files=tuple(dict.fromkeys(self.files)),
            requirements=tuple(self.requirements),
            constraints=tuple(self.constraints),
            overrides=tuple(self.overrides),
            preferences=tuple(self.preferences),
            excluded=tuple(sorted(self.excluded)),
            indexes=self.indexes,
            python=self.python,
            python_pin=self.python_pin or self._python_of_wheels(),
            build=self.build,
            cuda=self.cuda,
            nccl=self.nccl,
            prereleases=self.prereleases,
            exclude_newer=self.exclude_newer,
            no_binary=tuple(self.no_binary),
            only_binary=tuple(self.only_binary),
            is_whole=self.lists_dependencies,
            roots=None if self.roots is None else frozenset(self.roots),
            left_out=tuple(self.left_out),
            unread=tuple(dict.fromkeys((*unread, *self._frameworks_left_out()))),
            notes=tuple(dict.fromkeys(self.notes)),
        )
