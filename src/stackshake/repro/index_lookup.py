"""What the user's index has of the versions in a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest

from packaging.version import Version

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.release_index import pinned, pythons_of, releases
from stackshake.locking.conflicts import Conflict
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Target
from stackshake.locking.resolver import Release, Request, Resolver
from stackshake.matrix.stacks import DEFAULT_PYTHON
from stackshake.matrix.values import OLDEST_PYTHON, package_name
from stackshake.util.versions import numbers, specifier


@dataclass(frozen=True)
class IndexLookup:
    """The wheels for one Python and architecture, and some sources. Nothing is built to answer."""

    indexes: Indexes
    python: str
    arch: str
    sources: frozenset[str] = frozenset()  # the packages for which a source will do

    @property
    def _resolver(self) -> Resolver:
        return Resolver(self.indexes, Target(python=".".join(self.python.split(".")[:2]), arch=self.arch))

    def _resolve(self, requirements: Sequence[str], cutoff: datetime | None = None) -> dict[str, Release]:
        names = frozenset(map(package_name, requirements))
        unread = dict.fromkeys(sorted(names & self.sources), ())
        wheels = names - self.sources if unread else None
        return self._resolver.resolve(
            Request(
                requirements=tuple(requirements),
                dependencies=False,
                wheels=wheels,
                metadata=unread,
                cutoff=cutoff,
            )
        )

    def newest(self, requirement: str, cutoff: datetime | None = None) -> Release | None:
        try:
            return next(iter(self._resolve([requirement], cutoff).values()))
        except Conflict:
            return None

    def has(self, name: str, version: str) -> bool:
        return self.newest(specifier(name, version)) is not None

    def nearest(self, name: str, version: str) -> str | None:
        """Another build of the same release, else the nearer of its neighbours; the older in a tie."""
        wanted = Version(version)
        below = self.newest(f"{name}<={wanted}")
        if below and below.version.release == wanted.release:
            return below.version.public
        found = [below.version] if below else []
        found += self._next_after(name, wanted)

        def distance(other: Version) -> list[int]:
            return [abs(a - b) for a, b in zip_longest(other.release, wanted.release, fillvalue=0)]

        return min(found, key=distance).public if found else None

    def _next_after(self, name: str, version: Version) -> list[Version]:
        """The resolver names only the newest that fits, so this starts near and walks down."""
        major, minor = (*version.release, 0)[:2]
        floor = f"{name}>={version.base_version}"
        for limit in (f",=={version.base_version}", f",<{major}.{minor + 2}", f",<{major + 1}", ""):
            lowest = []
            while release := self.newest(floor + limit):
                lowest = [release.version]
                limit = f",<={lowest[0].public},!={lowest[0].public}"
            if lowest:
                return lowest
        return []

    def absent(self, requirements: Sequence[str]) -> list[str]:
        """Those of some releases that the index lacks."""
        return self.look_up(requirements)[1]

    def look_up(self, requirements: Sequence[str]) -> tuple[dict[str, Release], list[str]]:
        """What the index has, and what it lacks. A gap takes one question if uv names it; else, halving."""
        rest, gaps = list(requirements), list[str]()
        while rest:
            try:
                return self._resolve(rest), gaps
            except Conflict as conflict:
                named = [each for each in rest if [package_name(each)] == conflict.reason.names[:1]]
                if len(rest) > 1 and not (
                    named and conflict.reason.kind in ("not-on-index", "no-wheel", "python")
                ):
                    first, second = self.look_up(rest[: len(rest) // 2]), self.look_up(rest[len(rest) // 2 :])
                    return first[0] | second[0], gaps + first[1] + second[1]
                gaps += named or rest
                rest = [each for each in rest if each not in gaps]
        return {}, gaps


def pythons_to_try(versions: Mapping[str, str]) -> list[str]:
    """The report's Python, then the others by nearness, less those that a pinned release has no wheel for."""
    asked = versions.get("python", DEFAULT_PYTHON)
    minor = numbers(asked)[1]
    newest = max(numbers(python)[1] for release in releases("torch").values() for python in release.pythons)
    minors = sorted({minor, *range(OLDEST_PYTHON, newest + 1)}, key=lambda other: (abs(other - minor), other))
    named = {key: versions[key] for key in components.core() if key in versions}
    for key in (*filter(None, (each.torch_plugin for each in ACCELERATORS.values())), "torch"):
        pins = (pinned(name, version, key) for name, version in named.items())
        if key not in named and (pin := next(filter(None, pins), None)):
            named[key] = pin
    limits = [known for name, version in named.items() if (known := pythons_of(name, version))]
    fitting = [each for each in minors if all(f"3.{each}" in known for known in limits)]
    return [asked if each == minor else f"3.{each}" for each in fitting or minors]
