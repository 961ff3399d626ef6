"""What the user's index has of the versions in a report."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.release_index import pinned, pythons_of, releases
from stackshake.locking.index_client import IndexClient, IndexFile
from stackshake.locking.index_session import CONNECTIONS
from stackshake.locking.lockfile import Target
from stackshake.matrix.stacks import DEFAULT_PYTHON
from stackshake.matrix.values import OLDEST_PYTHON, package_name
from stackshake.util.versions import numbers, specifier


@dataclass(frozen=True, kw_only=True)
class FoundRelease:
    """A release, and the file of it that would be installed."""

    version: Version
    file: IndexFile
    uploaded: datetime | None


@dataclass(frozen=True)
class IndexLookup:
    """The wheels for one Python and architecture, and some sources."""

    client: IndexClient
    python: str
    arch: str
    sources: frozenset[str] = frozenset()  # the packages for which a source will do

    def _releases(self, name: str) -> dict[Version, FoundRelease]:
        target = Target(python=".".join(self.python.split(".")[:2]), arch=self.arch)
        return {
            release.version: FoundRelease(version=release.version, file=file, uploaded=release.uploaded)
            for release in self.client.releases(name)
            if (file := release.file_for(target)) and (name in self.sources or not file.is_source)
        }

    def newest(self, requirement: str, cutoff: datetime | None = None) -> FoundRelease | None:
        """The release that an installer would take, as of `cutoff`."""
        wanted = Requirement(requirement).specifier
        is_exact = any(clause.operator == "==" and "*" not in clause.version for clause in wanted)
        usable = {
            version: release
            for version, release in self._releases(package_name(requirement)).items()
            if is_exact or not release.file.yanked
            if not cutoff or (release.uploaded and release.uploaded <= cutoff)
        }
        fitting = list(wanted.filter(usable))
        return usable[max(fitting)] if fitting else None

    def has(self, name: str, version: str) -> bool:
        return self.newest(specifier(name, version)) is not None

    def nearest(self, name: str, version: str) -> str | None:
        """Another build of the same release, else the nearer of its neighbours; the older in a tie."""
        wanted = Version(version)
        below = self.newest(f"{name}<={wanted.public}")
        if below and below.version.release == wanted.release:
            return below.version.public
        usable = [found for found, release in self._releases(name).items() if not release.file.yanked]
        neighbours = [below.version] if below else []
        neighbours += sorted(SpecifierSet(f">={wanted.base_version}").filter(usable))[:1]

        def distance(other: Version) -> list[int]:
            return [abs(a - b) for a, b in zip_longest(other.release, wanted.release, fillvalue=0)]

        return min(neighbours, key=distance).public if neighbours else None

    def absent(self, requirements: Sequence[str]) -> list[str]:
        """Those of some releases that the index lacks."""
        return self.look_up(requirements)[1]

    def look_up(self, requirements: Sequence[str]) -> tuple[dict[str, FoundRelease], list[str]]:
        """What the index has, by name, and the requirements that it cannot meet."""
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            answers = dict(zip(requirements, pool.map(self.newest, requirements), strict=True))
        found = {package_name(wanted): release for wanted, release in answers.items() if release}
        return found, [wanted for wanted, release in answers.items() if not release]


def pythons_to_try(versions: Mapping[str, str]) -> list[str]:
    """The report's Python, then the others by nearness, less those that a pinned release has no wheel for."""
    asked = versions.get("python", DEFAULT_PYTHON)
    minor = numbers(asked)[1]
    newest = max(numbers(python)[1] for release in releases("torch").values() for python in release.pythons)
    minors = sorted({minor, *range(OLDEST_PYTHON, newest + 1)}, key=lambda other: (abs(other - minor), other))
    named = {key: versions[key] for key in components.core() if key in versions}
    for key in (*filter(None, (accelerator.torch_plugin for accelerator in ACCELERATORS.values())), "torch"):
        pins = (pinned(name, version, key) for name, version in named.items())
        if key not in named and (pin := next(filter(None, pins), None)):
            named[key] = pin
    limits = [known for name, version in named.items() if (known := pythons_of(name, version))]
    fitting = [other for other in minors if all(f"3.{other}" in known for known in limits)]
    return [asked if other == minor else f"3.{other}" for other in fitting or minors]
