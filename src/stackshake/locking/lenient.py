"""Resolving past what is no real conflict: the stack's date, a missing wheel, a withdrawn release."""

import email
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stackshake.catalogue import components, recipes
from stackshake.catalogue.components import distribution
from stackshake.inputs.model import RequirementLine
from stackshake.locking.conflicts import Conflict, NoWheel
from stackshake.locking.resolver import (
    TORCH_FAMILY,
    ResolvedFile,
    ResolverRequest,
)
from stackshake.locking.sources import (
    BUILD_TOOLS,
    build_requirements,
    declared_requirements,
)
from stackshake.locking.tools import LockTools
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name

JUST_AFTER = timedelta(days=2)


def always_wheels() -> set[str]:
    return {*map(distribution, components.core()), *TORCH_FAMILY}


class LenientResolver:
    """A resolver that loosens a stack's request, one package at a time, and adds to `notes` what it did."""

    def __init__(self, stack: Stack, tools: LockTools, notes: list[str]) -> None:
        self._stack = stack
        self._resolver = tools.resolver
        self._wheels = tools.wheels
        self._sources = tools.sources
        self._notes = notes

    def resolve(self, request: ResolverRequest) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
        """Resolve, loosening single packages where only the date or a missing wheel is in the way."""
        while True:
            try:
                return self._on_final_releases(request, self._resolver.resolve(request))
            except Conflict as conflict:
                request = self._loosened(request, conflict)
            except NoWheel as error:
                request = self._with_source_read(request, error)

    def with_build_tools(
        self, request: ResolverRequest, releases: dict[str, ResolvedFile]
    ) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
        """The solution with the tools that build its sources, as those are built against the stack."""
        while sources := [
            release for release in releases.values() if release.pin.is_source and release.pin.name != "vllm"
        ]:
            tools = [tool for source in sources for tool in build_requirements(self._wheels.fetch(source))]
            new = [tool for tool in dict.fromkeys((*BUILD_TOOLS, *tools)) if tool not in request.requirements]
            if not new:
                break
            request, releases = self.resolve(replace(request, requirements=(*request.requirements, *new)))
        return request, releases

    def _with_source_read(self, request: ResolverRequest, error: NoWheel) -> ResolverRequest:
        """Learn the dependencies of a source that uv would have built. Failing that, ask for a wheel."""
        name, release = error.package, f"{error.package}=={error.version}"
        if error.version and release not in self._resolver.declared:
            archive = self._wheels.fetch(self._resolver.source_release(release))
            try:
                requirements = declared_requirements(archive)
                if requirements is None and not self._sources.may_run:
                    self._notes.append(
                        f"{release} states no dependencies and is not run, so it is given none"
                    )
                    requirements = ()
                elif requirements is None:
                    requirements = self._sources.read(release, archive).requirements
                self._resolver.declared[release] = requirements
                return request
            except NoWheel as failure:
                error = NoWheel(name, str(failure), failure.log, error.version)
        if request.wheels is None or name in (*request.wheels, *map(package_name, self._stack.packages)):
            raise error
        return replace(request, wheels=request.wheels | {name})

    def _on_final_releases(
        self, request: ResolverRequest, releases: dict[str, ResolvedFile]
    ) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
        """The solution with final releases of the loosened packages, where uv chose pre-releases."""
        for name in sorted(request.later):
            if name in releases and (version := releases[name].version).is_prerelease:
                final = replace(
                    request, requirements=(*request.requirements, f"{name}<{version.base_version}")
                )
                with suppress(Conflict):
                    found = self._resolver.resolve(final)
                    if not found[name].version.is_prerelease:
                        request, releases = final, found
        return request, releases

    def _loosened(self, request: ResolverRequest, conflict: Conflict) -> ResolverRequest:
        blocked = conflict.too_new | conflict.source_only | conflict.not_on_index
        if gone := (blocked & recipes.withdrawn()) - request.dropped:
            self._notes.append(
                f"left out, as its release of the time was withdrawn: {', '.join(sorted(gone))}"
            )
            return replace(request, dropped=request.dropped | gone)
        sources = conflict.source_only - always_wheels() - request.sources - request.never_built
        if sources := set(filter(self._stack.may_build, sources)):
            return replace(request, sources=request.sources | sources)
        if not request.cutoff:
            raise conflict

        # A conflict counts only if it holds without the date, which also hides files that have none.
        request_today, today = self.resolve(replace(request, cutoff=None))
        pinned = (today[name].uploaded for name in request.exempt if name in today)
        later = max([request.cutoff, *(time + JUST_AFTER for time in pinned if time)])
        involved = (conflict.too_new or conflict.needed) - request.exempt
        if newer := involved - set(request.later):
            self._notes.append(
                f"a pin needs newer dependencies than the stack's; those are as of {later.date()}"
            )
            if conflict.too_new and not request.later:
                newer |= self._also_too_new(request, today)
            return replace(request, later={**request.later, **dict.fromkeys(newer, later)})
        if involved:
            return replace(request, exempt=request.exempt | involved)
        self._notes.append("nothing resolves as of the stack's date, so dependencies are today's")
        return request_today

    def _also_too_new(self, request: ResolverRequest, today: Mapping[str, ResolvedFile]) -> set[str]:
        """What a pinned framework needs and the date does not have. uv would name one in each run."""
        assert request.cutoff
        late = {
            name for name, release in today.items() if release.uploaded and release.uploaded > request.cutoff
        }
        pinned = {package_name(wanted) for wanted in request.requirements if re.search(r"==[^,*]+$", wanted)}
        frameworks = late & pinned & set(map(distribution, components.add_ons()))
        open_to_date = late - request.exempt - set(map(package_name, request.overrides))
        needs = {
            name: spec
            for framework in sorted(frameworks)
            for name, spec in self._needs(today[framework])
            if name in open_to_date
        }
        blocked = set[str]()
        while names := sorted(needs.keys() - blocked):
            by_then = ResolverRequest(
                requirements=tuple(f"{name}<={today[name].version.public}" for name in names),
                cutoff=request.cutoff,
                dependencies=False,
                wheels=frozenset(),
                metadata=dict.fromkeys(names, ()),
            )
            try:
                found = self._resolver.resolve(by_then)
            except Conflict as conflict:
                if not (unborn := conflict.too_new & set(names)):
                    break
                blocked |= unborn
                continue
            return blocked | {
                name
                for name in names
                if not all(
                    clause.contains(found[name].pin.version, True)
                    for clause in needs[name]
                    if clause.operator != "!="
                )
            }
        return blocked

    def _needs(self, release: ResolvedFile) -> Iterator[tuple[str, SpecifierSet]]:
        """A wheel's own dependencies on the target, without those of its extras."""
        if release.pin.is_source:
            return
        target = self._resolver.target
        with zipfile.ZipFile(self._wheels.fetch(release)) as wheel:
            names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
            lines = email.message_from_bytes(wheel.read(names[0])).get_all("Requires-Dist") if names else ()
        for line in lines or ():
            with suppress(InvalidRequirement):
                need = Requirement(line)
                listed = RequirementLine(name=canonicalize_name(need.name), marker=str(need.marker or ""))
                if (
                    need.specifier
                    and "extra" not in listed.marker
                    and listed.applies(target.python, target.arch)
                ):
                    yield listed.name, need.specifier
