"""From a wish to a stack that locks, as near to the report as the index allows. Each step aside is noted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from stackshake.catalogue.release_index import matching, releases
from stackshake.errors import RunnerError, StackshakeError, Unbuildable
from stackshake.locking.conflicts import Conflict
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import Lock
from stackshake.locking.store import LockStore, target_of
from stackshake.matrix import values
from stackshake.matrix.model import VERSION_KEYS, Stack
from stackshake.pipeline.obstacles import FAULTS, Obstacle
from stackshake.repro.index_lookup import IndexLookup, pythons_to_try
from stackshake.repro.pins import CORE, TRAINERS, distribution
from stackshake.repro.stack_requests import StackRequest
from stackshake.util.progress import Progress
from stackshake.util.versions import numbers, specifier

_KNOWN = frozenset(map(distribution, TRAINERS))


@dataclass(frozen=True, kw_only=True)
class LockedRequest:
    stack: Stack
    lock: Lock | None = None
    obstacle: Obstacle | None = None  # why there is no lock
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # the report's packages that are not installed


def lock_nearest(name: str, wish: StackRequest, locks: LockStore, progress: Progress) -> LockedRequest:
    return _NearestLock(name, wish, locks, progress).result()


class _NearestLock:
    def __init__(self, name: str, wish: StackRequest, locks: LockStore, progress: Progress) -> None:
        self._name = name
        self._wish = wish
        self._locks = locks
        self._progress = progress
        self._pythons = pythons_to_try(wish.versions)
        self._versions = {**wish.versions, "python": self._pythons[0]}
        self._packages = dict(wish.packages)
        self._stand_ins: dict[str, str] = {}  # for dependencies whose pins cannot be met
        self._force = False
        self._as_of: str | None = None
        self._notes: list[str] = []
        self._missing: list[str] = []

    def result(self) -> LockedRequest:
        lock = obstacle = None
        try:
            with self._progress.task(f"look up the versions of {self._name}"):
                self._settle_core()
                self._settle_packages()
            lock = self._with_nccl(self._lock())
        except FAULTS as error:
            obstacle = Obstacle.of(error)
        return LockedRequest(
            stack=self._stack(),
            lock=lock,
            obstacle=obstacle,
            notes=tuple(self._notes),
            missing=tuple(self._missing),
        )

    def _stack(self) -> Stack:
        return Stack(
            id=self._name,
            accelerator=self._wish.accelerator,
            arch=self._wish.arch,
            chip=self._wish.chip,
            versions={
                key: values.version(key, self._versions[key]) for key in VERSION_KEYS if key in self._versions
            },
            packages=tuple(sorted(_requirements(self._packages | self._stand_ins))),
            env=self._wish.env,
            force=self._force,
            as_of=self._as_of,
            wheels_only=bool(set(self._packages) - _KNOWN),
        )

    def _shelf(self, python: str | None = None) -> IndexLookup:
        return IndexLookup(user_indexes(), python or self._versions["python"], self._wish.arch)

    def _settle_core(self) -> None:
        """Python gives way to a release that exists. One that does not becomes the nearest."""
        # On Ascend, a vLLM without a wheel is built from its source.
        from_source = self._wish.accelerator == "ascend" and _is_release(
            "vllm", self._versions.get("vllm", "")
        )
        keys = [key for key in CORE if key in self._versions and not (key == "vllm" and from_source)]
        for key in keys:
            name, (version, plus, tag) = distribution(key), self._versions[key].partition("+")
            # Early releases of vllm-ascend have only a source, which needs CANN to build.
            if version == "latest" or (key != "vllm_ascend" and _is_release(key, version)):
                continue
            if not any(self._shelf(python).has(name, version) for python in self._pythons):
                found = (self._shelf(python).nearest(name, version) for python in self._pythons)
                if nearest := next(filter(None, found), None):
                    self._versions[key] = nearest + plus + tag
                    self._notes.append(f"no index has a wheel of {key} {version}; the nearest is {nearest}")
        plugin, asked = (each.get("vllm_ascend", "") for each in (self._versions, self._wish.versions))
        if numbers(plugin) != numbers(asked) and (vllm := self._versions.pop("vllm", None)):
            # Kept, it would make a mismatch that the reporter never had.
            self._notes.append(f"vllm {vllm} gives way to the release that goes with that vllm-ascend")
        wanted = [specifier(distribution(key), self._versions[key]) for key in keys if key in self._versions]
        pythons = pythons_to_try(
            {**self._versions, "python": self._wish.versions.get("python", self._pythons[0])}
        )
        python = next((each for each in pythons if not self._shelf(each).absent(wanted)), pythons[0])
        self._versions["python"] = python
        if "python" not in self._wish.versions:
            self._notes.append(f"the report names no Python, so {python} is used")
        elif python != (asked := self._wish.versions["python"]):
            self._notes.append(
                f"these versions have no wheels for Python {asked}; {python} is the nearest that has"
            )

    def _settle_packages(self) -> None:
        shelf, absent = self._shelf(), []
        for requirement in shelf.absent(_requirements(self._packages)):
            name = values.package_name(requirement)
            version = self._packages.pop(name)
            if name in _KNOWN and version != "latest" and (nearest := shelf.nearest(name, version)):
                self._packages[name] = nearest
                self._notes.append(f"no index has {name} {version}; the nearest release is used, {nearest}")
            else:
                absent.append(f"{name}=={version}")
        if absent:
            self._missing += absent
            self._notes.append(f"left out, as no index has a wheel for them: {', '.join(absent)}")
        if all(self._versions.get(key, "latest") == "latest" for key in CORE):
            known = {name: version for name, version in self._packages.items() if name in _KNOWN}
            found = filter(None, map(shelf.newest, _requirements(known)))
            if dates := [release.uploaded for release in found if release.uploaded]:
                self._as_of = (max(dates) + timedelta(days=2)).date().isoformat()

    def _lock(self) -> Lock:
        while True:
            stack = self._stack()
            try:
                return self._locks.ensure(stack, target_of(stack, self._wish.arch), self._progress)
            except (Unbuildable, RunnerError) as error:
                if not self._give_way(error):
                    raise

    def _give_way(self, error: StackshakeError) -> bool:
        """Change the stack so that it may lock. False where nothing is left to change."""
        words = re.findall(r"[a-z0-9][a-z0-9-]*", str(error))
        if isinstance(
            error, RunnerError
        ):  # the index's fault, unless a listed package asks for what it lacks
            words = re.findall(r"no index has .*, which (\S+)", str(error))
        elif isinstance(error, Conflict):
            words += re.findall(r"([a-z0-9][a-z0-9-]*)\S* depends? on", " ".join(error.log.split()))
        culprit = next((word for word in words if word in self._packages), None)
        lacking = re.search("no index has|has no wheel|not a release on an index", str(error))
        extras = sorted(set(self._packages) - _KNOWN)
        if isinstance(error, Unbuildable) and not self._force and not lacking:
            self._force = True
            self._notes.append(f"the resolver rejects this combination, so it is forced as reported: {error}")
        elif isinstance(error, Conflict) and (self._replace_withdrawn(error) or self._settle_clash(error)):
            self._force = True
        elif culprit:
            self._missing.append(f"{culprit}=={self._packages.pop(culprit)}")
            self._notes.append(f"{self._missing[-1]} is left out: {error}")
        elif isinstance(error, Unbuildable) and extras and "has no wheel" in str(error):
            self._missing += [f"{name}=={self._packages.pop(name)}" for name in extras]
            self._notes.append(
                f"left out, as the stack does not install from wheels alone: {', '.join(extras)}"
            )
        else:
            return False
        return True

    def _replace_withdrawn(self, conflict: Conflict) -> bool:
        found = re.match(r"no index has (\S+) (\d[\w.]*), which (\S+)", str(conflict))
        core = set(map(distribution, CORE))
        if not found or found[3] not in core or found[1] in (*core, *self._packages, *self._stand_ins):
            return False
        if nearest := self._shelf().nearest(found[1], found[2]):
            self._stand_ins[found[1]] = nearest
            self._notes.append(f"{conflict}; the nearest release is forced in its place, {nearest}")
        return bool(nearest)

    def _settle_clash(self, conflict: Conflict) -> bool:
        """Two packages pin a third that the report does not show. An installer leaves one of the two."""
        clash = re.fullmatch(r"(\S+) .*?needs (\S+) (\S+), and (\S+) .*?needs \2 (\S+)", str(conflict))
        if not clash or clash[2] in (*map(distribution, self._versions), *self._packages, *self._stand_ins):
            return False
        name, spec = clash[2], clash[5] if clash[1] in self._packages else clash[3]
        if release := self._shelf().newest(name + "==" * spec[0].isdigit() + spec):
            self._stand_ins[name] = release.pin.version
            self._notes.append(f"{conflict}; {release.pin.version} is forced")
        return bool(release)

    def _with_nccl(self, lock: Lock) -> Lock:
        if not (stated := self._wish.nccl):
            return lock
        name = max((name for name in lock.packages if name.startswith("nvidia-nccl-cu")), default=None)
        if not name:
            self._notes.append(f"NCCL {stated} is left out: this torch takes no NCCL from a wheel")
            return lock
        own, shelf = lock.packages[name], self._shelf()
        if stated != "latest" and numbers(own)[: len(numbers(stated))] == numbers(stated):
            return lock
        chosen = (
            stated if stated == "latest" or shelf.has(name, stated) else shelf.nearest(name, stated) or own
        )
        if chosen != stated:
            self._notes.append(f"no index has {name} {stated}; the nearest release is used, {chosen}")
        if chosen == own:
            return lock
        self._versions["nccl"] = chosen
        self._notes.append(f"NCCL {chosen} is forced over torch's own {own}")
        return self._lock()


def _is_release(key: str, version: str) -> bool:
    public = version.partition("+")[0]
    fitting = matching(key, public) if re.fullmatch(r"\d+\.\d+", public) else [public]
    return any(name in releases(key) and not releases(key)[name].withdrawn for name in fitting)


def _requirements(packages: Mapping[str, str]) -> list[str]:
    """People write trl 0.15 for any 0.15.x; a listing's 24.1 is exact."""
    return [
        values.requirement(specifier(name, version) if name in _KNOWN else f"{name}=={version}")
        for name, version in packages.items()
    ]
