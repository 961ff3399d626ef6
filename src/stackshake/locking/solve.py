"""From a stack to its lock: which date, overrides and builds to ask the resolver for."""

import re
import tarfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.errors import RunnerError, Unbuildable, Untestable
from stackshake.locking.additions import SERVERS, axes_as_packages, between, on_top_of, with_runtime_extra
from stackshake.locking.ascend import ascend_recipe, with_leader
from stackshake.locking.backtracking import without_outdated
from stackshake.locking.conflicts import Conflict, IncompleteIndex, MissingBuild
from stackshake.locking.lenient import JUST_AFTER, LenientResolver, always_wheels
from stackshake.locking.lockfile import BareStack, Lock
from stackshake.locking.resolver import (
    TORCH_FAMILY,
    ResolvedFile,
    Resolver,
    ResolverRequest,
    trim_resolver_cache,
    uv_version,
)
from stackshake.locking.sources import (
    BUILD_TOOLS,
    needing_toolkit,
    toolkit_note,
)
from stackshake.locking.tools import LockTools
from stackshake.locking.uv_command import TIME_FORMAT
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name
from stackshake.util.versions import specifier

_UNDATED = "the index gives no upload dates, so dependencies are today's"


def solve(
    stack: Stack,
    inputs: str,
    tools: LockTools,
    allow_substitute: bool,
    bare: BareStack | None = None,
    terms: ResolverRequest | None = None,
) -> Lock:
    """A stack's lock. Given that of its `bare` stack, as few of those pins move as can be.

    `terms` are what a requirements file adds to the request; their cutoff is the latest that will do.

    Raises Unbuildable for the stack's fault, RunnerError for the index's, and Untestable for no such build.
    """
    stack, resolver = axes_as_packages(stack), tools.resolver
    try:
        lock = _Solution(stack, tools, bare, terms).lock(inputs, allow_substitute)
        return on_top_of(lock, bare) if bare else lock
    except Conflict as conflict:
        resolver.check_indexes()
        # Only a name that the user typed can be wrong. Any other is missing from the index.
        typed = set(map(package_name, stack.packages)) - set(map(distribution, components.core()))
        if conflict.not_on_index and not (conflict.not_on_index & typed and _has_torch(resolver)):
            raise IncompleteIndex(conflict) from None
        raise
    finally:
        trim_resolver_cache()


def _is_exact(requirement: str) -> bool:
    return bool(re.search(r"==[^,*]+$", requirement))


def _has_torch(resolver: Resolver) -> bool:
    try:
        resolver.release("torch")
    except Conflict as conflict:
        return not conflict.not_on_index
    return True


def _build_of(releases: Mapping[str, ResolvedFile]) -> str | None:
    """Which build of torch a resolution holds, as "cu128" or "cpu". None where that cannot be told."""
    if "torch" in releases and (suffix := releases["torch"].pin.version.partition("+")[2]):
        return suffix
    builds = {
        "cu" + "".join(found.pin.version.split(".")[:2])
        for name, found in releases.items()
        if name.startswith("nvidia-cuda-runtime")
    }
    return None if len(builds) > 1 else min(builds, default="cpu")


class _Solution:
    def __init__(
        self,
        stack: Stack,
        tools: LockTools,
        bare: BareStack | None,
        terms: ResolverRequest | None,
    ) -> None:
        self._terms = terms
        self._stack = stack
        self._bare = {pin.name: pin.version for pin in bare.pins} if bare else {}
        self._resolver = tools.resolver
        self._wheels = tools.wheels
        self._versions = dict(stack.versions)
        self._notes: list[str] = []
        self._lenient = LenientResolver(stack, tools, self._notes)

    def lock(self, inputs: str, allow_substitute: bool) -> Lock:
        ascend = self._stack.accelerator == "ascend"
        request = self._request()
        request, releases = self._with_newest_add_ons(request)
        if self._stack.packages and self._stack.as_of != "today":
            request, releases = without_outdated(self._resolver, request, releases, self._bare)
        if "torch" not in releases and not self._stack.base:
            raise Unbuildable("these packages do not install torch; add a torch version to the stack")
        substitute = False
        build = self._wanted_build()
        if build and build != _build_of(releases):
            try:
                request, releases = self._with_build(request, releases, build)
            except Untestable:
                if not (ascend and allow_substitute):
                    raise
                substitute = True
                self._notes.append("a CUDA build of torch stands in for +cpu; it is never used on an NPU")
        triton = releases.get("triton")
        if "vllm" in releases and triton and triton.version < Version("3.3") and "setuptools" not in releases:
            # Those releases import it without saying so, and vLLM's engine imports triton.
            with_tools = replace(request, requirements=(*request.requirements, "setuptools"))
            request, releases = self._lenient.resolve(with_tools)
        if self._stack.sources != "skip":
            request, releases = self._lenient.with_build_tools(request, releases)
        releases = self._nearest_to_bare(request, releases)
        left_out = self._left_out(releases)
        releases = {name: release for name, release in releases.items() if name not in left_out}
        if "nccl" in self._versions:
            releases = self._with_nccl(releases)
        self._notes += map(toolkit_note, needing_toolkit(release.pin for release in releases.values()))
        return Lock(
            inputs=inputs,
            target=self._resolver.target,
            pins=tuple(self._wheels.described(releases[name]) for name in sorted(releases)),
            as_of=request.cutoff.strftime(TIME_FORMAT) if request.cutoff else "undated",
            resolver=f"uv {uv_version()}",
            torch_build=request.torch_build,
            from_torch_index=tuple(name for name in TORCH_FAMILY if request.torch_build and name in releases),
            left_out=left_out,
            cann=self._versions.get("cann"),
            substitute=substitute,
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _left_out(self, releases: Mapping[str, ResolvedFile]) -> tuple[str, ...]:
        """The packages that `sources: skip` does without. There is no stack without its vLLM."""
        pins = [releases[name].pin for name in sorted(releases.keys() - always_wheels())]
        pins = [pin for pin in pins if pin.is_source and self._stack.sources == "skip"]
        if pins:
            listed = ", ".join(f"{pin.name} {pin.version}" for pin in pins)
            self._notes.append(f"left out, as they have no wheel and no container builds them: {listed}")
        return tuple(pin.name for pin in pins)

    def _request(self) -> ResolverRequest:
        stack, versions = self._stack, self._versions
        ascend = stack.accelerator == "ascend"
        if ascend:
            versions = self._versions = with_leader(versions)
        terms, cutoff = self._terms or ResolverRequest(requirements=()), self._cutoff()
        cutoff = min(filter(None, (cutoff, terms.cutoff)), default=None)
        request = replace(terms, cutoff=cutoff, torch_build=None)
        if ascend:
            recipe = ascend_recipe(versions, stack.force, self._resolver)
            versions.update(recipe.versions)
            self._notes += recipe.notes
            dropped = recipe.dropped - set(map(package_name, stack.packages))
            overrides_of_both = (*recipe.overrides, *terms.overrides)
            request = replace(request, overrides=overrides_of_both, dropped=terms.dropped | dropped)

        keys = [key for key in components.core() if key in versions]
        named = {distribution(key): specifier(distribution(key), versions[key]) for key in keys}
        overrides = {package_name(override): override for override in request.overrides}
        exempt = {*terms.exempt, *named, *overrides, *map(package_name, stack.packages)}
        if terms.cutoff:  # a file's own date holds for all that the file leaves open
            exempt = {*terms.exempt, *named, *map(package_name, filter(_is_exact, stack.packages))}
        if "torch" in named and (ascend or stack.force):
            family = self._torch_family(named["torch"])
            overrides |= {
                name: f"{name}=={family[name].pin.version}" for name in TORCH_FAMILY if name in family
            }
            exempt |= {name for name in family if name.startswith(("torch", "nvidia-", "cuda-", "triton"))}
        if stack.force:
            overrides |= {name: wanted for name, wanted in named.items() if name not in overrides}
            overrides |= {
                package_name(wanted): wanted if ascend else with_runtime_extra(wanted)
                for wanted in stack.packages
                if re.search("[=<>@]", wanted)
            }
        if terms.wheels is not None or (self._add_ons() and not stack.wheels_only and not self._terms):
            # Held to wheels, uv would take a years-old release of a dependency to avoid one source.
            usual = self._bare.keys() - set(map(package_name, stack.packages))
            request = replace(request, wheels=frozenset({*usual, *always_wheels(), *(terms.wheels or ())}))
        # triton imports it without saying so, and SGLang imports triton.
        undeclared = ["setuptools"] if SERVERS.keys() & map(package_name, stack.packages) else []
        request = replace(
            request,
            requirements=(
                *named.values(),
                *(stack.packages if ascend else map(with_runtime_extra, stack.packages)),
                *terms.requirements,
                *undeclared,
            ),
            overrides=tuple(overrides.values()),
            exempt=frozenset(exempt),
            sources=request.sources | (set(stack.from_source) - always_wheels()),
        )
        return self._with_vllm_source(request, named["vllm"]) if ascend and "vllm" in named else request

    def _cutoff(self) -> datetime | None:
        """Settle the version of the package that dates the stack, and give the time to resolve as of."""
        as_of = self._stack.as_of
        now = datetime.now(timezone.utc)
        given = None
        if as_of and as_of != "today":
            given = datetime.fromisoformat(f"{as_of}T23:59:59+00:00")
        key = next((key for key in components.core() if key in self._versions), None)
        if key is None:
            return given or (None if as_of else self._date_of_add_ons(now))
        version = self._versions[key]
        wanted = specifier(distribution(key), version)
        release = self._any_release(wanted)
        if release.uploaded is None:
            if as_of != "today":
                self._notes.append(_UNDATED)
            given = None
        elif given and release.uploaded > given and not re.search(r"==.*\d$", wanted):
            release = self._any_release(wanted, cutoff=given)
        self._versions[key] = release.pin.version.partition("+")[0] + "".join(version.partition("+")[1:])
        if release.uploaded is None:
            return None
        return given or (now if as_of else min(now, release.uploaded + JUST_AFTER))

    def _add_ons(self) -> list[str]:
        known = set(map(distribution, components.add_ons()))
        return [
            wanted for wanted in self._stack.packages if package_name(wanted) in known and "@" not in wanted
        ]

    def _date_of_add_ons(self, now: datetime) -> datetime | None:
        """For a stack of frameworks alone: just after the release of its server, else of the newest."""
        leaders = [*SERVERS, *map(distribution, components.core())]
        leading = [
            wanted for name in leaders for wanted in self._stack.packages if package_name(wanted) == name
        ]
        leading, add_ons = [wanted for wanted in leading if "@" not in wanted], self._add_ons()
        if not add_ons and not (self._terms and leading):
            return None
        times = [self._newest(wanted).uploaded for wanted in leading[:1] or add_ons]
        if not all(times):
            self._notes.append(_UNDATED)
            return None
        return min(now, max(filter(None, times)) + JUST_AFTER)

    def _newest(self, wanted: str, cutoff: datetime | None = None) -> ResolvedFile:
        """The newest release that fits, be it a wheel or a source. No source is run."""
        name = package_name(wanted)
        wheels, unread = frozenset[str]() if self._stack.may_build(name) else None, {name: ()}
        try:
            return self._resolver.release(wanted, wheels=wheels, metadata=unread, cutoff=cutoff)
        except Conflict:
            if not cutoff:
                raise
            return self._newest(wanted)

    def _with_newest_add_ons(
        self, request: ResolverRequest
    ) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
        """Resolve. Left alone, uv would take an older framework sooner than dependencies after the date."""
        if self._terms and self._stack.as_of == "today":  # a user's file gets what uv alone would give
            return self._lenient.resolve(request)
        until = request.cutoff if self._stack.as_of else None
        open_ended = [wanted for wanted in self._add_ons() if not _is_exact(wanted)]
        # A file may say more than one thing of a package.
        said = Counter(map(package_name, (*self._stack.packages, *request.overrides)))
        newest = [self._newest(wanted, until).pin for wanted in open_ended if said[package_name(wanted)] == 1]
        pinned, notes = tuple(f"{pin.name}=={pin.version}" for pin in newest), list(self._notes)
        try:
            return self._lenient.resolve(replace(request, requirements=(*pinned, *request.requirements)))
        except Conflict as conflict:
            if not pinned:
                raise
            self._notes[:] = [*notes, f"the newest release does not fit, so an older one is used: {conflict}"]
            return self._lenient.resolve(request)

    def _any_release(self, wanted: str, **options: Any) -> ResolvedFile:
        """The newest fitting wheel or, for an exact vLLM on Ascend that has none, its source."""
        try:
            return self._resolver.release(wanted, **options)
        except Conflict:
            exact = re.fullmatch(r"(vllm)==([\w.]+\d)", wanted)
            if not exact or self._stack.accelerator != "ascend" or not self._stack.may_build("vllm"):
                raise
            return self._resolver.source_release(wanted)

    def _torch_family(self, torch: str) -> dict[str, ResolvedFile]:
        """A torch, with the torchvision and torchaudio that were built for it."""
        release = self._resolver.release(torch)
        alone = (f"torch=={release.pin.version}",)
        cutoff = release.uploaded and release.uploaded + JUST_AFTER
        try:
            companions = ("torchvision", f"torchaudio<={release.pin.version.partition('+')[0]}")
            return self._resolver.resolve(ResolverRequest(requirements=alone + companions, cutoff=cutoff))
        except Conflict:
            return self._resolver.resolve(ResolverRequest(requirements=alone))

    def _with_vllm_source(self, request: ResolverRequest, wanted: str) -> ResolverRequest:
        """Where vLLM has no wheel, or `+empty` is asked for: its source, with no device's requirements."""
        if not self._stack.may_build("vllm") or wanted.endswith("*") or "==" not in wanted:
            return request
        if not self._versions["vllm"].endswith("+empty") and not self._any_release(wanted).pin.is_source:
            return request
        path = self._wheels.fetch(self._resolver.source_release(wanted))
        with tarfile.open(path) as archive:
            listing = re.compile(r"[^/]+/requirements[/-]common\.txt")
            member = next((member for member in archive if listing.fullmatch(member.name)), None)
            file = member and archive.extractfile(member)
            if not file:
                raise Unbuildable(f"the source of {wanted} lists no common requirements")
            lines = [line.partition("#")[0].strip() for line in file.read().decode().splitlines()]
        try:
            needs = tuple(str(Requirement(line)) for line in lines if line and not line.startswith("-"))
        except InvalidRequirement as error:
            raise Unbuildable(f"the source of {wanted} has a bad requirement: {error}") from None
        self._notes.append("vLLM is built from its source with VLLM_TARGET_DEVICE=empty")
        return replace(
            request,
            requirements=(*request.requirements, *BUILD_TOOLS, "setuptools-scm", "jinja2"),
            sources=request.sources | {"vllm"},
            metadata={wanted: needs},
        )

    def _nearest_to_bare(
        self, request: ResolverRequest, releases: dict[str, ResolvedFile]
    ) -> dict[str, ResolvedFile]:
        """Put back each pin of the bare stack that what was added did not have to move."""
        whole = {name: release.pin.version for name, release in releases.items()}
        if self._stack.as_of == "today" or all(
            whole.get(name, own) == own for name, own in self._bare.items()
        ):
            return releases
        # What the stack names, such as `latest`, is settled already.
        named = {*map(package_name, self._stack.packages), *map(distribution, components.core())}
        kept = {
            name: version for name, version in self._bare.items() if name not in (*named, *request.preferred)
        }
        with suppress(Unbuildable):
            return self._resolver.resolve(
                replace(
                    request, constraints=(*request.constraints, *between(kept, whole)), preferred=whole | kept
                )
            )
        return releases

    def _wanted_build(self) -> str | None:
        if fixed := ACCELERATORS[self._stack.accelerator].fixed_torch_build:
            return fixed
        if cuda := self._versions.get("cuda"):
            return f"cu{cuda.replace('.', '')}"
        of_file = self._terms.torch_build if self._terms else None
        return self._versions.get("torch", "").partition("+")[2] or of_file

    def _with_build(
        self, request: ResolverRequest, releases: Mapping[str, ResolvedFile], build: str
    ) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
        """The same releases of torch and its family, in the build that was asked for and no other."""
        family = {
            name: releases[name].pin.version.partition("+")[0] for name in TORCH_FAMILY if name in releases
        }
        if "torch" not in family:
            raise Unbuildable(f"the stack asks for the {build} build, and installs no torch")
        overrides = [override for override in request.overrides if package_name(override) not in family]
        overrides += [f"{name}=={version}" for name, version in family.items() if name != "torch"]
        overrides += [f"torch=={family['torch']}+{build}"]
        request = replace(request, overrides=tuple(overrides), exempt=request.exempt | set(TORCH_FAMILY))
        notes = list(self._notes)
        try:
            if not self._resolver.indexes.torch and self._on_own_index(overrides[-1]):
                return self._lenient.resolve(request)
            return self._lenient.resolve(replace(request, torch_build=build))
        except (Conflict, RunnerError) as error:
            self._notes[:] = notes
            missing = f"torch {family['torch']}+{build} cannot be had (STACKSHAKE_TORCH_INDEX names a mirror)"
            raise MissingBuild(f"{missing}: {error}", is_absent=isinstance(error, Conflict)) from None

    def _on_own_index(self, wanted: str) -> bool:
        """Whether the user's own indexes have this build, as where one is a folder of PyTorch's."""
        try:
            self._resolver.release(wanted)
        except Conflict:
            return False
        return True

    def _with_nccl(self, releases: dict[str, ResolvedFile]) -> dict[str, ResolvedFile]:
        """The releases with the stack's own NCCL, swapped in last so that nothing else moves."""
        names = COMPONENTS["nccl"].wheels_among(releases)
        if not names:
            raise Unbuildable(
                "this build of torch does not take NCCL from a wheel, so `nccl` cannot replace it"
            )
        name = max(names)
        return releases | {name: self._resolver.release(specifier(name, self._versions["nccl"]))}
