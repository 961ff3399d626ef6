"""From a request to a stack that locks, as near to the report as the index allows. Each change is noted."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.release_index import matching, releases
from stackshake.errors import RunnerError, StackshakeError, Unbuildable, Untestable
from stackshake.frameworks import FRAMEWORKS
from stackshake.locking.conflicts import Conflict, IncompleteIndex, MissingBuild, NoWheel
from stackshake.locking.index_client import IndexClient
from stackshake.locking.lenient import always_wheels
from stackshake.locking.lockfile import Lock
from stackshake.locking.resolver import TORCH_FAMILY
from stackshake.locking.sources import needing_toolkit, toolkit_note
from stackshake.locking.store import LockStore, target_of
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.pipeline.obstacles import FAULTS, Obstacle
from stackshake.repro.differences import differing, unexplained
from stackshake.repro.index_lookup import FoundRelease, IndexLookup, pythons_to_try
from stackshake.repro.stack_requests import StackRequest, known_add_ons
from stackshake.util.progress import Progress
from stackshake.util.versions import numbers, specifier

_FORCED = "the resolver rejects this combination, so it is forced as reported"
_TAKES_NUMPY_2 = (2, 3)  # an older torch breaks with the NumPy of a later date
# They belong to one build of torch.
_OF_A_BUILD = re.compile(r"nvidia-(?!ml-py).*|cuda-(bindings|toolkit)")


@dataclass(frozen=True, kw_only=True)
class LockedRequest:
    """The stack that a request came to, with its lock."""

    stack: Stack
    lock: Lock | None = None
    obstacle: Obstacle | None = None  # why there is no lock
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # the report's packages that are not installed
    changed: tuple[str, ...] = ()  # the names of those that are installed in another release or build


def lock_nearest(name: str, request: StackRequest, locks: LockStore, progress: Progress) -> LockedRequest:
    return _NearestLock(name, request, locks, progress).result()


class _NearestLock:
    def __init__(self, name: str, request: StackRequest, locks: LockStore, progress: Progress) -> None:
        self._name = name
        self._request = request
        self._locks = locks
        self._progress = progress
        self._client = IndexClient()
        self._pythons = pythons_to_try(request.versions)
        self._versions = {**request.versions, "python": self._pythons[0]}
        self._packages = dict(request.packages)
        self._stand_ins: dict[str, str] = {}  # for dependencies whose pins cannot be met
        self._force = False
        self._as_of: str | None = None
        self._notes: list[str] = []
        self._missing: list[str] = []
        self._changed: set[str] = set()
        self._trusted = known_add_ons()  # the known frameworks and what they depend on
        self._sources: set[str] = set()  # those of them that have no wheel

    def result(self) -> LockedRequest:
        lock = obstacle = None
        try:
            with self._progress.task(f"look up the versions of {self._name}"):
                self._choose_core()
                self._choose_add_ons()
            if self._request.extras:
                self._trust_dependencies()
                with self._progress.task(f"look up the other packages of {self._name}"):
                    self._choose_extras()
            lock = self._with_nccl(self._lock())
            self._account_for(lock)
        except FAULTS as error:
            obstacle = Obstacle.of(error)
        return LockedRequest(
            stack=self._stack(),
            lock=lock,
            obstacle=obstacle,
            notes=tuple(self._notes),
            missing=tuple(self._missing),
            changed=tuple(sorted(self._changed)),
        )

    def _account_for(self, lock: Lock) -> None:
        """Whatever became of a stated version on the way, a note says so."""
        self._notes += lock.notes
        self._missing += sorted(set(lock.left_out) - set(map(values.package_name, self._missing)))
        self._notes += unexplained(self._request, lock, [*self._request.notes, *self._notes])
        # A dependency may have brought back what was left out.
        self._missing = [
            wanted for wanted in self._missing if values.package_name(wanted) not in lock.packages
        ]
        listed = set(map(values.package_name, self._missing))
        for name, version in differing(self._request, lock).items():
            if name in lock.packages:
                self._changed.add(name)
            elif name not in listed and (name in self._request.packages or name in always_wheels()):
                self._missing.append(f"{name}=={version}")

    def _stack(self) -> Stack:
        wheels_only = bool(set(self._packages) - known_add_ons())
        return Stack(
            id=self._name,
            accelerator=self._request.accelerator,
            arch=self._request.arch,
            chip=self._request.chip,
            versions={
                key: values.version(key, self._versions[key])
                for key in components.axes()
                if key in self._versions
            },
            packages=tuple(sorted(_requirements(self._packages | self._stand_ins))),
            env=self._request.env,
            force=self._force,
            as_of=self._as_of,
            wheels_only=wheels_only,
            from_source=tuple(sorted(self._sources)) if wheels_only else (),
            sources=self._request.sources,
        )

    def _index(self, python: str | None = None) -> IndexLookup:
        sources = frozenset(self._trusted - always_wheels())
        return IndexLookup(self._client, python or self._versions["python"], self._request.arch, sources)

    def _choose_core(self) -> None:
        """Choose a Python that has the core's releases, and the nearest release for one that no index has."""
        # Under an accelerator's plugin, a vLLM without a wheel is built from its source.
        plugin_key = ACCELERATORS[self._request.accelerator].vllm_plugin or ""
        from_source = plugin_key and _is_release("vllm", self._versions.get("vllm", ""))
        keys = [
            key for key in components.core() if key in self._versions and not (key == "vllm" and from_source)
        ]
        for key in keys:
            name, (version, plus, tag) = distribution(key), self._versions[key].partition("+")
            # Early releases of vllm-ascend have only a source, which needs CANN to build.
            if version == "latest" or (key != plugin_key and _is_release(key, version)):
                continue
            if not any(self._index(python).has(name, version) for python in self._pythons):
                found = (self._index(python).nearest(name, version) for python in self._pythons)
                if nearest := next(filter(None, found), None):
                    self._versions[key] = nearest + plus + tag
                    self._notes.append(f"no index has a wheel of {key} {version}; the nearest is {nearest}")
        plugin, asked = (
            versions.get(plugin_key, "") for versions in (self._versions, self._request.versions)
        )
        if numbers(plugin) != numbers(asked) and (vllm := self._versions.pop("vllm", None)):
            # Kept, it would make a mismatch that the reporter never had.
            self._notes.append(
                f"vllm {vllm} gives way to the release that goes with that {distribution(plugin_key)}"
            )
        wanted = [specifier(distribution(key), self._versions[key]) for key in keys if key in self._versions]
        pythons = pythons_to_try(
            {**self._versions, "python": self._request.versions.get("python", self._pythons[0])}
        )
        python = next(
            (candidate for candidate in pythons if not self._index(candidate).absent(wanted)), pythons[0]
        )
        self._versions["python"] = python
        if "python" not in self._request.versions:
            self._notes.append(f"the report names no Python, so {python} is used")
        elif python != (asked := self._request.versions["python"]):
            self._notes.append(
                f"these versions have no wheels for Python {asked}; {python} is the nearest that has"
            )

    def _choose_add_ons(self) -> None:
        index = self._index()
        wanted = {name: version for name, version in self._packages.items() if name in known_add_ons()}
        for requirement in self._request.loose:
            if wanted.get(name := values.package_name(requirement)) == "latest":
                self._packages[name] = wanted[name] = self._of_the_time(requirement) or "latest"
        found, absent = index.look_up(_requirements(wanted))
        for name in map(values.package_name, absent):
            version = self._packages.pop(name)
            nearest = index.nearest(name, version) if version != "latest" else None
            if nearest and (release := index.newest(f"{name}=={nearest}")):
                self._packages[name], found[name] = nearest, release
                self._notes.append(f"no index has {name} {version}; the nearest release is used, {nearest}")
            else:
                self._leave_out([f"{name}=={version}"], "no index has them")
        self._note_sources(found)
        if date := self._date_of(found):
            self._as_of = (date + timedelta(days=2)).date().isoformat()

    def _date_of(self, add_ons: Mapping[str, FoundRelease]) -> datetime | None:
        """When the stack was installed at the earliest, where its vLLM or torch does not tell."""
        core = {
            key: value
            for key in components.core()
            if (value := self._versions.get(key, "latest")) != "latest"
        }
        dates = {name: release.uploaded for name, release in add_ons.items() if release.uploaded}
        if not core:
            return max(dates.values(), default=None)
        # A framework's dependencies are as new as it is, and at torch's date each would be a clash.
        newest = max((dates[name] for name in map(distribution, FRAMEWORKS) if name in dates), default=None)
        if not newest or set(core) != {"torch"} or numbers(core["torch"]) < _TAKES_NUMPY_2:
            return None
        torch = self._index().newest(specifier("torch", core["torch"]))
        return newest if torch and torch.uploaded and torch.uploaded < newest else None

    def _of_the_time(self, requirement: str) -> str | None:
        """The release that a range meant when the report's newest framework or torch came out."""
        index, core = self._index(), {distribution(key): self._versions.get(key) for key in components.core()}
        pins = [
            specifier(name, version)
            for name, version in (core | self._packages).items()
            if version and version != "latest" and (name in core or name in known_add_ons())
        ]
        dates = (release.uploaded for release in index.look_up(pins)[0].values())
        newest: datetime | None = max(filter(None, dates), default=None)
        release = index.newest(requirement, newest and newest + timedelta(days=2)) or index.newest(
            requirement
        )
        if release:
            self._changed.add(release.file.name)
            self._notes.append(f"the report has only {requirement}, so {release.file.version} is a guess")
        return release.file.version if release else None

    def _trust_dependencies(self) -> None:
        """Lock the known frameworks alone. What they depend on may be built from source."""
        known = {name: version for name, version in self._packages.items() if name in known_add_ons()}
        if not known and not {"vllm", "vllm_ascend"} & set(self._versions):
            return
        with tempfile.TemporaryDirectory(prefix="stackshake-") as folder, suppress(Unbuildable, Untestable):
            request = replace(self._request, packages=known, build_by_hand=False, sources="container")
            locks = LockStore(Path(folder))
            locks.declared = self._locks.declared
            alone = _NearestLock(f"{self._name}-frameworks", request, locks, self._progress)
            alone._versions, alone._as_of = dict(self._versions), self._as_of
            lock = alone._lock()
            if alone._force:  # more pins cannot end that conflict
                self._force = True
                self._notes += [note for note in alone._notes if note.startswith(_FORCED)]
            self._trusted |= set(lock.packages)
            self._sources |= {pin.name for pin in lock.pins if pin.is_source}

    def _choose_extras(self) -> None:
        wanted = {name: version for name, version in self._packages.items() if name not in known_add_ons()}
        found, absent = self._index().look_up(_requirements(wanted))
        for requirement in absent:
            del self._packages[values.package_name(requirement)]
        self._leave_out(absent, "no index has a wheel for them")
        self._sources -= set(found)
        self._note_sources(found)

    def _note_sources(self, found: Mapping[str, FoundRelease]) -> None:
        """One that cannot be built here is left out, as it would keep the whole stack from being built."""
        pins = [release.file for release in found.values()]
        for pin in needing_toolkit(pins):
            self._missing.append(f"{pin.name}=={self._packages.pop(pin.name)}")
            self._notes.append(f"{self._missing[-1]} is left out: {toolkit_note(pin)}")
        sources = sorted(pin.name for pin in pins if pin.is_source and pin.name in self._packages)
        self._sources |= set(sources)
        if self._request.sources == "skip":
            gone = [f"{name}=={self._packages.pop(name)}" for name in sources]
            self._leave_out(gone, "they have no wheel and no container builds them")

    def _leave_out(self, requirements: list[str], why: str) -> None:
        if requirements:
            self._missing += requirements
            self._notes.append(f"left out, as {why}: {', '.join(requirements)}")

    def _lock(self) -> Lock:
        while True:
            stack = self._stack()
            try:
                return self._locks.ensure(stack, target_of(stack, self._request.arch), self._progress)
            except (Unbuildable, RunnerError) as error:
                if not self._give_way(error):
                    raise
            except MissingBuild as error:
                if not self._take_usual_build(error):
                    raise

    def _take_usual_build(self, error: MissingBuild) -> bool:
        """Where the reported build of torch is out of reach, and the caller did not insist on it."""
        release, _, build = self._versions.get("torch", "").partition("+")
        if not build or self._request.build_by_hand:
            return False
        self._versions["torch"] = release
        self._changed.update(TORCH_FAMILY)
        self._notes.append(f"torch's usual build is used: {str(error).partition(' cause: ')[0]}")
        if gone := [
            f"{name}=={self._packages.pop(name)}"
            for name in list(self._packages)
            if _OF_A_BUILD.fullmatch(name)
        ]:
            self._notes.append(f"left out, as they belong to torch's {build} build: {', '.join(gone)}")
        return True

    def _give_way(self, error: StackshakeError) -> bool:
        """Change the stack so that it may lock. False where nothing is left to change."""
        reason = error.reason if isinstance(error, Conflict) else None
        # Any other package goes before a framework does.
        suspects = [name for name in _suspects(error) if name in self._packages]
        culprit = min(suspects, key=lambda name: name in known_add_ons(), default=None)
        no_wheel = isinstance(error, NoWheel) or (reason and reason.kind == "no-wheel")
        lacking = no_wheel or (reason and reason.kind == "not-on-index")
        extras = sorted(set(self._packages) - known_add_ons())
        if isinstance(error, Conflict) and (needed := self._trusted_sources(error)):
            self._trusted |= needed
            self._sources |= needed
        elif reason and "torch" in reason.names and self._versions.get("torch") == "latest":
            del self._versions["torch"]  # a guess is never forced
            self._notes.append(f"the guess of torch gives way to the report's packages: {error}")
        elif isinstance(error, Unbuildable) and not self._force and not lacking:
            self._force = True
            self._notes.append(f"{_FORCED}: {error}")
        elif isinstance(error, Conflict) and (
            self._replace_withdrawn(error) or self._force_one_of_clash(error)
        ):
            self._force = True
        elif culprit and not (culprit in known_add_ons() and extras and no_wheel):
            self._missing.append(f"{culprit}=={self._packages.pop(culprit)}")
            self._notes.append(f"{self._missing[-1]} is left out: {error}")
        elif extras and no_wheel:
            self._missing += [f"{name}=={self._packages.pop(name)}" for name in extras]
            self._notes.append(
                f"left out, as the stack does not install from wheels alone: {', '.join(extras)}"
            )
        else:
            return False
        return True

    def _trusted_sources(self, conflict: Conflict) -> set[str]:
        """What has no wheel, and is needed by the reported release of a framework's dependency."""
        reason = conflict.reason
        if reason.kind != "no-wheel" or not reason.package or not self._stack().wheels_only:
            return set()
        needed = any(need.by.name in self._trusted for need in reason.needs)
        return (
            ({reason.package.name} & conflict.source_only) - always_wheels() - self._sources
            if needed
            else set()
        )

    def _replace_withdrawn(self, conflict: Conflict) -> bool:
        """Force the nearest release in place of one that vLLM or a framework pins, and that no index has."""
        reason, core = conflict.reason, set(map(distribution, components.core()))
        gone = reason.package
        if reason.kind != "not-on-index" or not (gone and gone.exact and reason.needs):
            return False
        taken = (*core, *self._packages, *self._stand_ins)
        if reason.needs[0].by.name not in core | known_add_ons() or gone.name in taken:
            return False
        if nearest := self._index().nearest(gone.name, gone.exact):
            self._stand_ins[gone.name] = nearest
            self._notes.append(f"{conflict}; the nearest release is forced in its place, {nearest}")
        return bool(nearest)

    def _force_one_of_clash(self, conflict: Conflict) -> bool:
        """Force one of two pins of a package that the report does not show, as an installer leaves one."""
        if conflict.reason.kind != "clash":
            return False
        one, other = conflict.reason.needs
        name = one.of.name
        if name in (*map(distribution, self._versions), *self._packages, *self._stand_ins):
            return False
        spec = (other if one.by.name in self._packages else one).of.spec.rstrip(",")
        if release := self._index().newest(name + spec):
            self._stand_ins[name] = release.file.version
            self._notes.append(f"{conflict}; {release.file.version} is forced")
        return bool(release)

    def _with_nccl(self, lock: Lock) -> Lock:
        if not (stated := self._request.nccl):
            return lock
        name = max(COMPONENTS["nccl"].wheels_among(lock.packages), default=None)
        if not name:
            self._notes.append(f"NCCL {stated} is left out: this torch takes no NCCL from a wheel")
            return lock
        own, index = lock.packages[name], self._index()
        if stated != "latest" and numbers(own)[: len(numbers(stated))] == numbers(stated):
            return lock
        chosen = (
            stated if stated == "latest" or index.has(name, stated) else index.nearest(name, stated) or own
        )
        if chosen != stated:
            self._notes.append(f"no index has {name} {stated}; the nearest release is used, {chosen}")
        if chosen == own:
            return lock
        self._versions["nccl"] = chosen
        self._notes.append(f"NCCL {chosen} is forced over torch's own {own}")
        return self._lock()


def _suspects(error: StackshakeError) -> list[str]:
    """The packages without which the error might not come, the likeliest first."""
    if isinstance(error, Conflict):
        return [*error.reason.names, *error.dependents]
    if isinstance(
        error, IncompleteIndex
    ):  # the index's fault, unless a listed package asks for what it lacks
        return [need.by.name for need in error.conflict.reason.needs]
    return [error.package] if isinstance(error, NoWheel) else []


def _is_release(key: str, version: str) -> bool:
    public = version.partition("+")[0]
    fitting = matching(key, public) if re.fullmatch(r"\d+\.\d+", public) else [public]
    return any(name in releases(key) and not releases(key)[name].withdrawn for name in fitting)


def _requirements(packages: Mapping[str, str]) -> list[str]:
    """The packages as requirements. People write trl 0.15 for any 0.15.x; a listing's 24.1 is exact."""
    return [
        values.requirement(specifier(name, version) if name in known_add_ons() else f"{name}=={version}")
        for name, version in packages.items()
    ]
