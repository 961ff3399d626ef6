"""The versions that an environment comes to, as far as the shipped index can tell with no network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from stackshake.catalogue import api_index, release_index
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.checking.machine import unfit_wheels
from stackshake.checking.model import Finding, NoData, SideName, Versions
from stackshake.checking.needs import unmet_needs
from stackshake.checking.pins import conflicts, unmet_requirements
from stackshake.checking.question import Setup, is_package
from stackshake.checking.releases import accepts, is_withdrawn, parsed, releases, side_of
from stackshake.inputs.model import EnvironmentFile, RequirementLine
from stackshake.results.versions import package_key

if TYPE_CHECKING:
    from stackshake.analysis.files import SitePackages
    from stackshake.locking.resolution import Resolution

_PYTHONS = tuple(f"3.{minor}" for minor in range(8, 20))
OFFLINE = "offline, only the shipped facts and the cached wheels of a freeze or lock are read"


@dataclass(frozen=True, kw_only=True)
class Settled:
    """One environment on one Python, with a version for each package that could be given one."""

    name: SideName
    setup: Setup
    python: str  # as stated, else the one that is taken for it
    versions: Versions  # by `package_key`, with those of the machine
    file: EnvironmentFile | None = None
    lines: Mapping[str, RequirementLine] = field(default_factory=dict)  # by distribution
    findings: tuple[Finding, ...] = ()  # why it cannot be installed
    no_data: tuple[NoData, ...] = ()
    notes: tuple[str, ...] = ()
    resolution: "Resolution | None" = None  # uv's, where it was asked
    unresolved: NoData | None = None  # why uv had no answer
    is_resolved: bool = False  # `versions` holds every package that an install takes
    site: "SitePackages | None" = None  # the files of those packages, where they can be read


def settle_offline(name: SideName, setup: Setup, python: str) -> Settled:
    """The pins as they are, and for each range the newest indexed release that the others allow."""
    file = setup.as_file()
    lines = file.wanted(python, setup.arch)
    versions = machine_versions(setup, file, python)
    versions |= {key: version for key, version in setup.stated.items() if is_package(key)}
    limits = {package_key(name): line for name, line in file.limits(python, setup.arch).items()}
    ranges, findings, no_data = {}, [], list(unread_parts(name, setup, file, python))
    for line in lines.values():
        key = package_key(line.name or line.likely_name)
        if key in versions or any(missing.package == key for missing in no_data):
            continue
        if line.is_contradictory:
            findings.append(_contradiction(name, line))
        elif line.exact:
            versions[key] = line.exact
        else:
            ranges[key] = line.specifier
    versions = _without_replaced(name, setup, file, lines, versions)
    versions = with_libraries(with_build(versions, file, python, setup.arch))
    # A constraint counts once an indexed release brings its package.
    for key, line in limits.items():
        if key not in versions and key not in ranges and _is_brought(name, setup, versions, key):
            ranges[key] = line.specifier
    notes = []
    for key, allowed in ranges.items():
        if release := _newest_fitting(name, setup, versions, key, allowed, file):
            versions = with_build({**versions, key: release}, file, python, setup.arch)
            if not allowed.startswith("==") or allowed.endswith("*"):
                notes.append(f"{distribution(key)}{allowed} is taken to be {release}")
        else:
            no_data.append(NoData(side=name, package=key, version=allowed, decides=True))
    versions = _with_image_dependencies(name, setup, file, versions)
    if "python" not in versions and not _fits_an_allowed_python(name, setup, file, versions):
        versions["python"] = python
    return Settled(
        name=name,
        setup=setup,
        python=python,
        versions=versions,
        file=file,
        lines=lines,
        findings=tuple(findings),
        no_data=tuple(no_data),
        notes=tuple(notes),
    )


def unresolved(shipped: Settled, reason: str) -> Settled:
    """The environment as the shipped index has it, with the reason why uv did not say more."""
    missing = NoData(side=shipped.name, package="", version="", decides=True, reason=reason)
    return replace(shipped, unresolved=missing)


def machine_versions(setup: Setup, file: EnvironmentFile, python: str) -> dict[str, str]:
    """Python, the driver and the libraries that no wheel brings, where the user or the file states them."""
    versions = {"nccl": file.nccl} if file.nccl else {}
    if file.stated_python or len(file.pythons(setup.arch)) > 1:
        versions["python"] = python
    return versions | setup.machine


def with_build(versions: Versions, file: EnvironmentFile, python: str, arch: str) -> dict[str, str]:
    """The versions with the tag of the build of torch that the file chooses."""
    build = file.torch_build(python, arch)
    if not build or not build.is_binding:
        return dict(versions)
    torch = versions.get("torch") or side_of("stack", versions).versions.get("torch")
    if not torch or "+" in torch:
        return dict(versions)
    line = file.wanted(python, arch).get("torch") or file.limits(python, arch).get("torch")
    if line and not accepts(line.specifier, torch):
        return dict(versions)  # a later install has replaced that torch with the usual build of another
    return {**versions, "torch": f"{torch}+{build.name}"}


def with_libraries(versions: Versions) -> dict[str, str]:
    """The versions, with that of NCCL where one wheel carries it."""
    found = dict(versions)
    for key, library in COMPONENTS.items():
        wheels = library.wheels_among(versions) if library.replaceable else []
        if len(wheels) == 1:
            found.setdefault(key, versions[wheels[0]])
    return found


def unread_parts(name: SideName, setup: Setup, file: EnvironmentFile, python: str) -> Iterator[NoData]:
    """What the user named and the readers could not make into a release."""
    for missing in setup.not_understood:
        yield replace(missing, side=name)
    for unread in file.unread_for(python, setup.arch):
        package = package_key(unread.name) if unread.name else ""
        yield NoData(side=name, package=package, version=unread.version, decides=True, reason=str(unread))


def _contradiction(name: SideName, line: RequirementLine) -> Finding:
    return Finding(
        failure="unbuildable",
        basis="metadata",
        kind="conflict",
        package=line.likely_name,
        provider=line.likely_name,
        symbol=line.likely_name,
        detail=f"{line.place}: no release is {line}",
        involves=((name, package_key(line.likely_name)),),
        probe="install",
    )


def _declared_breaks(name: SideName, setup: Setup, versions: Versions) -> list[Finding]:
    """Why an installer would not take these versions together."""
    side = side_of(name, versions, setup.accelerator)
    found = [*unmet_requirements(side), *conflicts(side), *unfit_wheels(side), *unmet_needs(side)]
    return [finding for finding in found if finding.kind in ("requirement", "wheel") and not finding.warning]


def _without_replaced(
    name: SideName,
    setup: Setup,
    file: EnvironmentFile,
    lines: Mapping[str, RequirementLine],
    versions: Versions,
) -> dict[str, str]:
    """The versions, less those that a later install replaces because they do not fit what it installs."""
    kept = dict(versions)
    if len({line.step for line in lines.values()}) > 1:
        for finding in _declared_breaks(name, setup, versions):
            dependency = lines.get(finding.provider or "")
            if dependency and file.on_conflict(lines.get(finding.package or ""), dependency) == "replaces":
                kept.pop(package_key(dependency.likely_name), None)
    return kept


def image_day(file: EnvironmentFile) -> str:
    """The day on which the release in the file's base image came out, or nothing."""
    held = (line for line in file.requirements if line.is_in_image)
    indexed = (release_index.releases(package_key(line.name)).get(line.exact or "") for line in held)
    return max((release.date for release in indexed if release), default="")


def _with_image_dependencies(
    name: SideName, setup: Setup, file: EnvironmentFile, versions: Versions
) -> dict[str, str]:
    """The versions, with the transformers of the base image's day, if later installs leave that in place."""
    day, key = image_day(file), "transformers"
    if not day or key in versions:
        return dict(versions)
    then = [version for version, release in api_index.releases(key).items() if release.date <= day]
    held = {**versions, key: then[-1]} if then else dict(versions)
    if len(_declared_breaks(name, setup, held)) > len(_declared_breaks(name, setup, versions)):
        return dict(versions)
    return held


def _fits_an_allowed_python(name: SideName, setup: Setup, file: EnvironmentFile, versions: Versions) -> bool:
    """Whether the versions can be installed on some Python in the range that the file allows."""
    if not file.python:
        return True
    for python in filter(file.allows_python, _PYTHONS):
        breaks = _declared_breaks(name, setup, {**versions, "python": python})
        if all(finding.provider != "python" for finding in breaks):
            return True
    return False


def _is_brought(name: SideName, setup: Setup, versions: Versions, key: str) -> bool:
    side = side_of(name, versions, setup.accelerator)
    present = (api_index.releases(other).get(version) for other, version in side.versions.items())
    return key in side.versions or any(release and key in release.requires for release in present)


def _newest_fitting(
    name: SideName, setup: Setup, versions: Versions, key: str, allowed: str, file: EnvironmentFile
) -> str | None:
    """The release that an installer takes for a range: the newest that adds no conflict, else the fewest.

    None where no indexed release will do and the file's own indexes may have one that does.
    """
    is_override = distribution(key) in file.overridden
    pinned = side_of(name, versions, setup.accelerator).versions.get(key)
    if pinned and accepts(allowed, pinned) and not is_override:
        return pinned
    fitting = [release for release in reversed(releases(key)) if accepts(allowed, release)]
    usual = [release for release in fitting if not is_withdrawn(key, release) and _is_final(release)]
    candidates = usual or fitting
    if not candidates or is_override:
        return candidates[0] if candidates else None
    before = {finding.id for finding in _declared_breaks(name, setup, versions)}
    added = {}
    for release in candidates:
        breaks = _declared_breaks(name, setup, {**versions, key: release})
        added[release] = len({finding.id for finding in breaks} - before)
        if not added[release]:
            return release
    if file.indexes.default or file.indexes.extra or file.indexes.find_links:
        return None
    return min(candidates, key=added.__getitem__)


def _is_final(release: str) -> bool:
    version = parsed(release)
    return bool(version and not version.is_prerelease)
