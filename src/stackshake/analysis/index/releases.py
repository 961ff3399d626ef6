"""The releases of the indexed packages, and readings of one against many of another."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from packaging.specifiers import SpecifierSet

from stackshake.analysis.files import DistributionFiles
from stackshake.analysis.sources import module_name
from stackshake.catalogue.api_index import BUILT_FOR_TORCH
from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks import FRAMEWORKS
from stackshake.results.versions import package_key

Result = TypeVar("Result")
ENGINE, MODELS = "vllm", "transformers"


def top(key: str) -> str:
    """The name under which a component is imported."""
    return COMPONENTS[key].module or key


@dataclass(frozen=True, eq=False)
class ReleaseFiles:
    """One release of a component."""

    key: str
    files: DistributionFiles
    date: str = ""
    withdrawn: bool = False

    @property
    def version(self) -> str:
        return self.files.version

    @functools.cached_property
    def modules(self) -> dict[str, str]:
        """The file of each of its source modules."""
        paths = (path for path in self.files.paths if path.startswith(f"{top(self.key)}/"))
        return {module_name(path): path for path in paths if path.endswith(".py")}

    def text(self, module: str) -> str:
        return (
            self.files.read(self.modules[module]).decode(errors="replace") if module in self.modules else ""
        )


Releases = Mapping[str, Sequence[ReleaseFiles]]  # by component, oldest first
Partners = Mapping[str, ReleaseFiles | None]  # by component; None for one that is not installed
_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "python_version": "3.11",
}


def declared(release: ReleaseFiles) -> tuple[dict[str, str], dict[str, str]]:
    """The ranges of other components that it requires, and those that only its extra of their name does."""
    required: dict[str, str] = {}
    extra = {}
    for requirement in release.files.metadata.requirements:
        key, marker = package_key(requirement.name), requirement.marker
        if key not in COMPONENTS and key not in BUILT_FOR_TORCH:
            continue
        if not marker or marker.evaluate({**_LINUX, "extra": ""}):
            required[key] = str(requirement.specifier & SpecifierSet(required.get(key, "")))
        elif key in FRAMEWORKS and requirement.specifier and marker.evaluate({**_LINUX, "extra": key}):
            extra[key] = str(requirement.specifier)
    if python := release.files.metadata.requires_python:
        required["python"] = str(SpecifierSet(python))
    return required, extra


def other_ranges(release: ReleaseFiles) -> dict[str, str]:
    """The ranges that it requires of packages that are no components."""
    listed = release.files.metadata.requirements
    applying = (
        other for other in listed if not other.marker or other.marker.evaluate({**_LINUX, "extra": ""})
    )
    found = {package_key(other.name): str(other.specifier) for other in applying if other.specifier}
    return {name: text for name, text in found.items() if name not in COMPONENTS}


def spans(releases: Sequence[ReleaseFiles], chosen: Callable[[ReleaseFiles], bool]) -> list[list[str]]:
    """The first and last version of each run of chosen releases."""
    found: list[list[str]] = []
    going = False
    for release in releases:
        if chosen(release) and going:
            found[-1][1] = release.version
        elif chosen(release):
            found.append([release.version, release.version])
        going = chosen(release)
    return found


def of_its_time(release: ReleaseFiles, releases: Releases) -> Partners:
    """For each package that it meets, the newest release that was out and that it accepts."""
    required, extra = declared(release)
    keys = dict.fromkeys([*FRAMEWORKS[release.key].builds_on, ENGINE, MODELS])
    others = {}
    for key in (key for key in keys if key != release.key):
        accepted = SpecifierSet((extra | required).get(key, ""))
        best = max(
            reversed(releases[key]), key=lambda other: (other.version in accepted, other.date <= release.date)
        )
        others[key] = best
    return others


def across(
    releases: Sequence[ReleaseFiles], read: Callable[[ReleaseFiles], Result], suspects: Iterable[int]
) -> dict[ReleaseFiles, Result]:
    """What `read` gives for each release, at the cost of a few readings.

    The first, the last and those at the places `suspects` are read. Between two with equal results, all are
    taken to have that result. Between two that differ, the change is searched by halves.
    """
    found = {place: read(releases[place]) for place in sorted({0, len(releases) - 1, *suspects})}
    gaps = list(itertools.pairwise(found))
    while gaps:
        low, high = gaps.pop()
        if found[low] == found[high]:
            found |= dict.fromkeys(range(low + 1, high), found[low])
        elif high - low > 1:
            middle = (low + high) // 2
            found[middle] = read(releases[middle])
            gaps += [(low, middle), (middle, high)]
    return {release: found[place] for place, release in enumerate(releases)}
