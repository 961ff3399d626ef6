"""One environment's pins, and the moves that its packages' declared requirements force."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackshake.accelerators import DEFAULT
from stackshake.analysis.files import Unreadable
from stackshake.analysis.wheels import Wheel, open_release
from stackshake.catalogue.components import TORCH_FAMILY
from stackshake.checking.question import Setup
from stackshake.checking.releases import accepts, parsed, side_of
from stackshake.checking.search.model import Move
from stackshake.checking.search.shipped import is_usual
from stackshake.checking.settling import Settled
from stackshake.inputs.model import EnvironmentFile, RequirementLine, linux_environment
from stackshake.locking.environment import indexes_for
from stackshake.locking.index_client import IndexClient
from stackshake.locking.index_session import CONNECTIONS
from stackshake.locking.lockfile import Target
from stackshake.results.versions import package_key
from stackshake.util.versions import first_passing

_MOST_FORCED = 200


@dataclass(frozen=True)
class _Unmet:
    """A pinned package's requirement that another line of the file rules out."""

    package: str
    dependency: str
    allowed: str
    is_optional: bool = False  # only an extra declares it, so only the dependency moves, and forward


def changed_file(
    file: EnvironmentFile, specifiers: Mapping[str, str | None], python: str, arch: str
) -> EnvironmentFile:
    """The file as it would be with these ranges in place of its own. None leaves a package out."""

    def changed(lines: Sequence[RequirementLine]) -> tuple[RequirementLine, ...]:
        kept = [line for line in lines if specifiers.get(line.name, "") is not None]
        return tuple(
            replace(line, specifier=wanted, hashes=()) if (wanted := specifiers.get(line.name)) else line
            for line in kept
        )

    listed = file.wanted(python, arch)
    last_step = max((line.step for line in file.requirements), default=0)
    added = tuple(
        RequirementLine(name=name, specifier=specifier, step=last_step)
        for name, specifier in specifiers.items()
        if specifier and name not in listed
    )
    return replace(
        file,
        requirements=changed(file.requirements) + added,
        constraints=changed(file.constraints),
        overrides=changed(file.overrides),
        preferences=changed(file.preferences),
    )


class Pins:
    """The lines of an environment's file, and the releases that its indexes have. Packages go by name."""

    def __init__(self, start: Settled) -> None:
        assert start.file
        self.start = start
        self.file = start.file
        self.target = Target(python=".".join(start.python.split(".")[:2]), arch=start.setup.arch)
        where = (self.target.python, self.target.arch)
        self.lines = self.file.limits(*where) | self.file.wanted(*where)
        self.accelerator = side_of(start.name, start.versions, start.setup.accelerator).accelerator
        self._client = IndexClient(indexes_for(self.file, self.target))
        self._releases: dict[str, list[str]] = {}
        self._opened: dict[tuple[str, str], Wheel] = {}
        self._needs: dict[tuple[str, str], dict[str, str]] = {}

    def first_version(self, name: str) -> str | None:
        """The version that the file pins or, where it leaves that open, that an install takes today."""
        line = self.lines.get(name)
        if version := (line and line.exact) or self.start.versions.get(package_key(name)):
            return version
        if not line or not line.specifier:
            return None
        listed = [release.version for release in self._client.releases(name) if not release.yanked]
        return str(max(SpecifierSet(line.specifier).filter(listed), default="")) or None

    def is_open(self, name: str) -> bool:
        return name not in self.lines or not self.lines[name].exact

    def can_move(self, name: str) -> bool:
        line = self.lines.get(name)
        return not (line and line.is_direct) and all(unread.name != name for unread in self.file.unread)

    def is_listed(self, name: str, version: str) -> bool:
        """Whether an index has this release, in any build and for any Python."""
        return self._client.release(name, version.partition("+")[0]) is not None

    def releases(self, name: str) -> list[str]:
        """Those worth offering that install on the target, oldest first."""
        if name not in self._releases:
            listed = [
                (release.version.public, file.is_source)
                for release in self._client.releases(name)
                if (file := release.file_for(self.target)) and not file.yanked
                if is_usual(package_key(name), release.version.public)
            ]
            # A source in place of a wheel would have to be compiled. Some packages never have a wheel.
            first = (self.first_version(name) or "").partition("+")[0]
            takes_sources = dict(listed).get(first, all(is_source for _, is_source in listed))
            if takes_sources and not self.file.may_build(name):
                takes_sources = False
            usable = (version for version, is_source in listed if takes_sources or not is_source)
            self._releases[name] = list(dict.fromkeys(usable))
        return self._releases[name]

    def outward(self, name: str, version: str | None, newer: bool) -> list[str]:
        """The newer or the older releases, nearest first."""
        now = parsed((version or "").partition("+")[0])
        if not now:
            return [] if newer else self.releases(name)[::-1]
        if newer:
            return [release for release in self.releases(name) if Version(release) > now]
        return [release for release in reversed(self.releases(name)) if Version(release) < now]

    def opened(self, name: str, version: str) -> Wheel:
        if (name, version) not in self._opened:
            python, arch = self.target.python, self.target.arch
            self._opened[name, version] = open_release(self._client, name, version, python, arch)
        return self._opened[name, version]

    def needs(self, name: str, version: str) -> dict[str, str]:
        """The range that a release declares for each dependency. Empty where its files cannot be read."""
        if (name, version) not in self._needs:
            self._needs[name, version] = self._read_needs(name, version)
        return self._needs[name, version]

    def _read_needs(self, name: str, version: str) -> dict[str, str]:
        line = self.lines.get(name)
        if not self.can_move(name) or (line and line.no_deps):
            return {}
        try:
            requirements = self.opened(name, version.partition("+")[0]).metadata.requirements
        except Unreadable:
            return {}  # the resolver and the check meet the same package, and say so
        markers = linux_environment(self.target.python, self.target.arch)
        extras = ("", *(line.extras if line else ()))
        ignored = {*self.file.overridden, *self.file.excluded, name}
        if self.accelerator != DEFAULT.name:  # there a recipe says which torch goes with which vLLM
            ignored.update(TORCH_FAMILY)
        needs: dict[str, SpecifierSet] = {}
        for need in requirements:
            applies = not need.marker or any(need.marker.evaluate(markers | {"extra": e}) for e in extras)
            dependency = str(canonicalize_name(need.name))
            if applies and dependency not in ignored:
                needs[dependency] = needs.get(dependency, SpecifierSet()) & need.specifier
        return {dependency: str(allowed) for dependency, allowed in needs.items()}

    def optional_floors(self, name: str, version: str) -> dict[str, str]:
        """The oldest release that it works with, of each package that one of its extras is named after.

        Such a package is used wherever it is installed, or refused, whether or not the extra was asked for.
        """
        try:
            requirements = self.opened(name, version.partition("+")[0]).metadata.requirements
        except Unreadable:
            return {}
        floors = {}
        for need in requirements:
            dependency = str(canonicalize_name(need.name))
            extra = re.fullmatch(r'extra == "([\w-]+)"', str(need.marker or ""))
            if extra and f"-{extra[1]}-" in f"-{dependency}-" and dependency not in self.file.overridden:
                clauses = [str(clause) for clause in need.specifier if clause.operator in (">", ">=")]
                floors[dependency] = ",".join(clauses)
        return floors

    def move(self, name: str, version: str, reason: str) -> Move:
        """To this release, in the build that the file has, such as +cu126."""
        release, _, build = (self.first_version(name) or "").partition("+")
        first, wanted = parsed(release), Version(Version(version).public)
        steps = 0
        if first:
            low, high = sorted((first, wanted))
            steps = sum(1 for other in self.releases(name) if low < Version(other) <= high)
        line = self.lines.get(name)
        if build and "+" not in version and line and "+" in line.specifier:
            version = f"{version}+{build}"
        return Move(
            version=version,
            reason=reason,
            steps=-max(steps, 1) if first and wanted < first else steps,
            is_new_pin=self.is_open(name) and (not line or line.allows(version)),
        )

    def setup_with(self, moves: Mapping[str, Move]) -> Setup:
        specifiers = {name: move.version and f"=={move.version}" for name, move in moves.items()}
        setup = self.start.setup
        stated = setup.machine | {"python": setup.machine.get("python", self.start.python)}
        return replace(setup, file=self.file_with(specifiers), stated=stated, ranges={}, is_whole=False)

    def file_with(self, specifiers: Mapping[str, str | None]) -> EnvironmentFile:
        return changed_file(self.file, specifiers, self.target.python, self.target.arch)

    def allowed_by(self, name: str, versions: Mapping[str, str]) -> Callable[[str], bool]:
        """Whether a release of a package is within the ranges that these packages declare."""
        ranges = [self.needs(other, version).get(name, "") for other, version in versions.items()]
        return lambda release: all(accepts(allowed, release) for allowed in ranges if allowed)


class Fitting:
    """Moves pins, each by the smallest step, until they agree with what the pinned releases declare."""

    def __init__(self, pins: Pins, chosen: Mapping[str, Move], kept: Collection[str]) -> None:
        self._pins = pins
        self._kept = {*kept, *(name for name, move in chosen.items() if move.steps < 0 or not move.version)}
        self._moves = dict(chosen)
        self._given_up: set[_Unmet] = set()
        self._wanted = pins.file.wanted(pins.target.python, pins.target.arch)

    def moves(self) -> dict[str, Move]:
        """The chosen moves and the forced ones. What no move mends is left for the resolver to report."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(lambda pin: self._pins.needs(*pin), self._versions().items()))
        for _ in range(_MOST_FORCED):
            unmet = next((unmet for unmet in self._unmet() if unmet not in self._given_up), None)
            if not unmet:
                break
            if not self._mend(unmet):
                self._given_up.add(unmet)
        return self._moves

    def _versions(self) -> dict[str, str]:
        """Of the packages that are pinned: the kept and the moved ones first."""
        exact = {name: line.exact for name, line in self._wanted.items()}
        versions = exact | {name: move.version for name, move in self._moves.items()}
        names = sorted(versions, key=lambda name: (name not in self._kept, name not in self._moves))
        return {name: version for name in names if (version := versions[name])}

    def _firm(self) -> dict[str, str]:
        versions = self._versions().items()
        return {name: version for name, version in versions if name in self._kept or name in self._moves}

    def _unmet(self) -> Iterator[_Unmet]:
        versions, file = self._versions(), self._pins.file
        for name, version in versions.items():
            for dependency, allowed in self._pins.needs(name, version).items():
                line = self._pins.lines.get(dependency)
                untouched = name not in self._moves and dependency not in self._moves
                if line and untouched and file.on_conflict(self._wanted.get(name), line) != "refuses":
                    continue
                if dependency in versions:
                    is_met = accepts(allowed, versions[dependency])
                elif line and line.specifier and allowed and dependency not in self._moves:
                    releases = self._pins.releases(dependency)
                    is_met = any(line.allows(release) and accepts(allowed, release) for release in releases)
                else:
                    is_met = True
                if not is_met:
                    yield _Unmet(name, dependency, allowed)
        for name in sorted(self._moves.keys() & versions.keys()):
            for dependency, floor in self._pins.optional_floors(name, versions[name]).items():
                if dependency in versions and not accepts(floor, versions[dependency]):
                    yield _Unmet(name, dependency, floor, is_optional=True)

    def _mend(self, unmet: _Unmet) -> bool:
        if unmet.is_optional:
            return self._move_dependency(unmet, newer=True)
        for newer in (True, False):
            if self._move_dependency(unmet, newer) or self._move_package(unmet, newer):
                return True
        return False

    def _candidates(self, name: str, newer: bool) -> list[str]:
        earlier = self._moves.get(name)
        if (
            name in self._kept
            or not self._pins.can_move(name)
            or (earlier and earlier.steps > 0 and not newer)
        ):
            return []
        now = self._versions().get(name) or self._pins.first_version(name)
        return list(filter(self._pins.allowed_by(name, self._firm()), self._pins.outward(name, now, newer)))

    def _move_dependency(self, unmet: _Unmet, newer: bool) -> bool:
        candidates = self._candidates(unmet.dependency, newer)
        release = next((release for release in candidates if accepts(unmet.allowed, release)), None)
        if release:
            self._force(unmet.dependency, release, unmet)
        return bool(release)

    def _move_package(self, unmet: _Unmet, newer: bool) -> bool:
        wanted = self._versions().get(unmet.dependency)
        candidates = self._candidates(unmet.package, newer)
        if not wanted or not candidates:
            return False
        beyond = [wanted, *self._pins.outward(unmet.dependency, wanted, newer)]

        def allows(release: str, versions: Sequence[str]) -> bool:
            allowed = self._pins.needs(unmet.package, release).get(unmet.dependency, "")
            return any(accepts(allowed, version) for version in versions)

        # A package's ranges move with its releases, so the first that reaches the version is the one to try.
        release = first_passing(candidates, lambda release: allows(release, beyond))
        if not release or not allows(release, [wanted]):
            return False
        self._force(unmet.package, release, unmet, f", and {unmet.dependency} is {wanted}")
        return True

    def _force(self, name: str, release: str, unmet: _Unmet, more: str = "") -> None:
        declarer = f"{unmet.package} {self._versions()[unmet.package]}"
        verb = "works only with" if unmet.is_optional else "requires"
        reason = f"{declarer} {verb} {unmet.dependency}{unmet.allowed}{more}"
        earlier = self._moves.get(name)
        if earlier and not earlier.is_forced:
            self._moves[name] = self._pins.move(name, release, f"{earlier.reason}; {reason}")
        else:
            self._moves[name] = replace(self._pins.move(name, release, reason), is_forced=True)
