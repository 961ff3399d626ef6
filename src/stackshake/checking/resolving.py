"""The packages that an environment really has: those that are installed, or those that uv resolves it to."""

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stackshake.accelerators import DEFAULT
from stackshake.analysis.files import SitePackages
from stackshake.analysis.installed import open_installed
from stackshake.catalogue import components
from stackshake.catalogue.components import TORCH_FAMILY, distribution
from stackshake.checking.model import Finding, NoData, SideName
from stackshake.checking.question import Setup
from stackshake.checking.releases import releases, side_of
from stackshake.checking.settling import (
    OFFLINE,
    Settled,
    image_day,
    machine_versions,
    unread_parts,
    unresolved,
    with_build,
    with_libraries,
)
from stackshake.inputs.model import EnvironmentFile, RequirementLine
from stackshake.locking.resolution import Resolution, Unmet
from stackshake.results.versions import package_key
from stackshake.util.progress import Progress
from stackshake.util.text import did_you_mean

_DRIVER_FILE = Path("/proc/driver/nvidia/version")
_PYTHONS = ("3.11", "3.12", "3.13", "3.10")
# `pip freeze` leaves these out, installed or not.
_UNLISTED_BY_PIP = ("setuptools", "pip", "wheel")


def settle_installed(name: SideName, setup: Setup) -> Settled:
    """An interpreter's packages, on this machine's driver unless another is stated."""
    site = open_installed(setup.interpreter or None)
    versions = {package_key(package): files.version for package, files in site.distributions.items()}
    versions = with_libraries(versions) | {"python": site.python} | _local_driver() | setup.machine
    no_data = [
        NoData(side=name, package=package_key(package), version="", decides=True, reason=reason)
        for package, reason in site.unread.items()
    ]
    return Settled(
        name=name,
        setup=replace(setup, arch=site.arch),
        python=site.python,
        versions=versions,
        no_data=tuple(no_data),
        is_resolved=True,
        site=site,
    )


def _local_driver() -> dict[str, str]:
    """The kernel module's version, unless a forward-compatibility package may stand in for its library."""
    if not _DRIVER_FILE.exists() or "compat" in os.environ.get("LD_LIBRARY_PATH", ""):
        return {}
    if any(Path("/usr/local").glob("cuda*/compat/**/libcuda.so*")):
        return {}
    version = re.search(r"\b\d{3}\.\d+(?:\.\d+)?\b", _DRIVER_FILE.read_text())
    return {"driver": version[0]} if version else {}


def settle_resolved(shipped: Settled, *, offline: bool, progress: Progress) -> Settled:
    """What the user's installer would take today. Where uv cannot say, `shipped` stands, with the reason."""
    name, setup = shipped.name, shipped.setup
    file = _for_accelerator(shipped)
    with progress.task("resolve the versions") as task:
        file = _with_image(file, shipped, offline)
        python, resolution = _resolve(shipped, file, offline, task.update)
    if resolution.unreachable:
        return unresolved(replace(shipped, resolution=resolution), resolution.unreachable)
    # With no index, uv passes over each release that is not cached, and so an open package may be too old.
    if offline and (
        not resolution.packages or resolution.packages.keys() - {*shipped.lines, *_UNLISTED_BY_PIP}
    ):
        return unresolved(shipped, OFFLINE)

    no_data = list(unread_parts(name, setup, file, python))
    named = {missing.package for missing in no_data}
    for package, reason in resolution.unread.items():
        if package_key(package) not in named:
            version = shipped.versions.get(package_key(package), "")
            no_data.append(
                NoData(side=name, package=package_key(package), version=version, decides=True, reason=reason)
            )
    findings = []
    for unmet in resolution.conflicts:
        if missing_release := _not_on_index(shipped, unmet, offline):
            no_data.append(missing_release)
        else:
            findings.append(_unmet_finding(name, unmet))
    settled = replace(shipped, findings=tuple(findings), no_data=tuple(no_data), resolution=resolution)
    if not resolution.packages:
        return settled

    versions = {package_key(package): version for package, version in resolution.versions.items()}
    # A package that no index has is still judged by the shipped facts, and a build keeps its tag.
    for key, version in shipped.versions.items():
        if distribution(key) in resolution.unread or version.partition("+")[0] == versions.get(key):
            versions[key] = version
    versions = with_libraries(with_build(versions, file, python, setup.arch))
    notes = resolution.notes
    if python != shipped.python:
        notes += (f"it is judged on Python {python}, as it cannot be installed on {shipped.python}",)
    return replace(
        settled,
        python=python,
        versions=versions | machine_versions(setup, file, python),
        notes=notes,
        is_resolved=True,
        site=_open(replace(settled, file=file, python=python), resolution, offline, progress),
    )


def _open(settled: Settled, resolution: Resolution, offline: bool, progress: Progress) -> SitePackages:
    """The resolved packages' files. A module that they lack may be in a package that could not be read."""
    from stackshake.analysis.wheels import open_resolved
    from stackshake.locking.environment import indexes_for
    from stackshake.locking.lockfile import Target

    assert settled.file
    python, arch = settled.python, settled.setup.arch
    indexes = indexes_for(settled.file, Target(python=python, arch=arch))
    packages = resolution.packages.values()
    site = open_resolved(
        packages, python=python, arch=arch, indexes=indexes, offline=offline, progress=progress
    )
    for missing in settled.no_data:
        if missing.package and not site.distribution(missing.package):
            site.unread[distribution(missing.package)] = missing.reason
    return site


def _resolve(
    shipped: Settled, file: EnvironmentFile, offline: bool, on_status: Callable[[str], object]
) -> tuple[str, Resolution]:
    """The resolution on its Python. Where nobody has stated one, on the first usual Python that fits."""
    from stackshake.locking.environment import resolve_environment

    def on(python: str) -> Resolution:
        found = resolve_environment(file, python, shipped.setup.arch, offline=offline, on_status=on_status)
        if (completed := _completed(file, found)) is not file:
            return resolve_environment(
                completed, python, shipped.setup.arch, offline=offline, on_status=on_status
            )
        return found

    first = on(shipped.python)
    if "python" in shipped.versions or not _needs_other_python(first):
        return shipped.python, first
    for python in _PYTHONS:
        if python != shipped.python and file.allows_python(python):
            other = on(python)
            if other.packages and not _needs_other_python(other):
                return python, other
    return shipped.python, first


def _with_image(file: EnvironmentFile, shipped: Settled, offline: bool) -> EnvironmentFile:
    """The file, preferring what its base image holds: the dependencies of the day on which that was made."""
    from stackshake.locking.environment import resolve_environment

    if not (day := image_day(file)):
        return file
    held = tuple(line for line in file.requirements if line.is_in_image and line.exact)
    image = replace(file, requirements=held, exclude_newer=day)
    then = resolve_environment(image, shipped.python, shipped.setup.arch, offline=offline)
    upgraded = {line.likely_name for line in file.requirements if line.upgrades}
    preferred = [
        RequirementLine(name=name, specifier=f"=={version}")
        for name, version in then.versions.items()
        if name not in upgraded
    ]
    return replace(file, preferences=(*file.preferences, *preferred))


def _needs_other_python(resolution: Resolution) -> bool:
    return any(unmet.reason.kind in ("python", "no-wheel") for unmet in resolution.conflicts)


def _completed(file: EnvironmentFile, resolution: Resolution) -> EnvironmentFile:
    """The file, with the declared dependencies that it does not list and that are there all the same."""
    if resolution.absent and file.format == "requirements":
        return replace(file, is_whole=False)  # pip adds them
    unlisted = [RequirementLine(name=name) for name in _UNLISTED_BY_PIP if name in resolution.absent]
    if unlisted and file.format == "listing":
        return replace(file, requirements=(*file.requirements, *unlisted))
    return file


def _for_accelerator(shipped: Settled) -> EnvironmentFile:
    """The file to resolve. On another accelerator than CUDA, vLLM is built against that one's torch."""
    assert shipped.file
    side = side_of(shipped.name, shipped.versions, shipped.setup.accelerator)
    if side.accelerator == DEFAULT.name or "torch" not in side.versions or shipped.file.is_whole:
        return shipped.file
    brought = [
        RequirementLine(name=distribution(key), specifier=f"=={side.versions[key]}")
        for key in ("vllm", "torch_npu", "torch")
        if key in side.versions and distribution(key) not in shipped.lines
    ]
    family = [RequirementLine(name=name) for name in TORCH_FAMILY if name != "torch"]
    torch = RequirementLine(name="torch", specifier=f"=={side.versions['torch']}")
    return replace(
        shipped.file,
        requirements=(*shipped.file.requirements, *brought),
        overrides=(*shipped.file.overrides, torch, *family),
    )


def _not_on_index(shipped: Settled, unmet: Unmet, offline: bool) -> NoData | None:
    """A name that no index has may be mistyped or private, which says nothing of the environment.

    Only a file's pin of a package that is known to be public cannot be installed for certain.
    """
    reason = str(unmet)
    if unmet.reason.kind == "not-on-index" and unmet.reason.package:
        key = package_key(unmet.reason.package.name)
    elif unmet.reason.kind == "other" and shipped.setup.is_typed:  # as uv words a series that never was
        given = side_of(shipped.name, shipped.versions).given
        unheard_of = [key for key in map(package_key, unmet.packages) if releases(key) and key in given]
        key = next((key for key in unheard_of if given[key] not in releases(key)), "")
    else:
        key = ""
    if not key:
        return None
    if releases(key) and not (shipped.setup.is_typed or offline) and "+" not in shipped.versions.get(key, ""):
        return None
    if near := difflib.get_close_matches(key, set(components.packages()) - {key}, n=1, cutoff=0.66):
        reason += did_you_mean(key, near)
    version = shipped.versions.get(key, "")
    return NoData(side=shipped.name, package=key, version=version, decides=True, reason=reason)


def _unmet_finding(name: SideName, unmet: Unmet) -> Finding:
    needs = unmet.reason.needs
    package = needs[0].by.name if needs else next(iter(unmet.packages), "environment")
    provider = needs[0].of.name.lower() if needs else package
    return Finding(
        failure="mixed-install" if needs else "unbuildable",
        basis="metadata",
        kind="requirement",
        package=package,
        provider=provider,
        symbol=provider,
        detail=str(unmet) if unmet.installs else f"it cannot be installed: {unmet}",
        involves=tuple((name, package_key(involved)) for involved in unmet.packages or (package,)),
        probe="install",
        warning=unmet.installs,
    )
