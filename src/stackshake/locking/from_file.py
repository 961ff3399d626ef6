"""Locking a stack that has a `requirements` file: every pin of the file is kept, or a note says why not."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackshake.accelerators import owner_of_build
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.errors import Unbuildable, Untestable
from stackshake.inputs.model import PUBLIC_INDEX, EnvironmentFile, RequirementLine, build_of_index
from stackshake.locking.additions import axes_as_packages
from stackshake.locking.conflicts import Conflict, MissingBuild
from stackshake.locking.direct_files import pin_directly
from stackshake.locking.environment import newest_allowed
from stackshake.locking.lockfile import OWN_INDEX, Lock, Pin
from stackshake.locking.resolver import TORCH_FAMILY, ResolverRequest
from stackshake.locking.tools import LockTools
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name
from stackshake.util import owners
from stackshake.util.versions import agree

# Solves a stack, given the terms that a file adds to the request, and whether it may share a bare stack.
Solve = Callable[[Stack, ResolverRequest, bool], Lock]
# They belong to one release and build of torch.
_WITH_TORCH = re.compile(r"nvidia-.*|cuda-.*|triton|torchvision|torchaudio")


def lock_from_file(stack: Stack, tools: LockTools, solve: Solve) -> Lock:
    """The lock of what the file's installer would give today, unless the stack has a date of its own."""
    assert stack.requirements
    with owners.scratch_folder() as folder:
        return _FileLock(axes_as_packages(stack), stack.requirements, tools, folder).lock(solve)


class _FileLock:
    def __init__(self, stack: Stack, file: EnvironmentFile, tools: LockTools, folder: Path) -> None:
        self._stack = stack
        self._file = file
        self._tools = tools
        self._resolver = tools.resolver
        self._folder = folder
        self._notes: list[str] = []
        self._own = {*map(distribution, stack.versions), *map(package_name, stack.packages)}
        self._direct: dict[str, Pin] = {}
        self._overrides = self._here(file.overrides)
        self._requirements = self._here(file.requirements)
        self._constraints = self._here(file.constraints)

    def lock(self, solve: Solve) -> Lock:
        known = set(map(distribution, components.packages())) - self._own - _names(self._requirements)
        for line in self._file.left_out:
            if line.name in known and line.applies(self._resolver.target.python, self._resolver.target.arch):
                raise Untestable(
                    f"{line.place}: {line.name} cannot be installed as the file has it, and the stack"
                    " needs it; name a release, a wheel or a git commit"
                )
        stack, terms = self._as_written()
        try:
            lock = self._solve(solve, stack, terms)
        except MissingBuild as error:
            build = self._file.build
            if not (error.is_absent and terms.torch_build and build and not build.is_binding):
                raise
            self._notes.append(
                f"{build.place}: this torch has no {build.name} build, so the usual one is used"
            )
            lock = self._solve(solve, stack, replace(terms, torch_build=None))
        except Conflict as conflict:
            involved = [
                line for name in conflict.reason.names for line in self._listed() if line.name == name
            ]
            places = dict.fromkeys(str(line.place) for line in involved)
            conflict.args = (f"{conflict} ({'; '.join(list(places)[:2]) or self._file.name})",)
            raise
        direct = {pin.sha256: pin for pin in self._direct.values()}
        lock = replace(lock, pins=tuple(direct.get(pin.sha256) or self._marked(pin) for pin in lock.pins))
        self._check_hashes(lock)
        return replace(lock, notes=(*lock.notes, *self._file.notes, *self._notes, *self._not_kept(lock)))

    def _solve(self, solve: Solve, stack: Stack, terms: ResolverRequest) -> Lock:
        # A bare stack is resolved without the file's rules, so it is shared only where there are none.
        has_rules = terms.cutoff or terms.never_built or terms.torch_build or self._resolver.indexes.pinned
        try:
            return solve(stack, terms, not (self._file.is_whole or has_rules))
        except Conflict:
            if not self._departs():
                raise
            return solve(*self._as_preferences(stack, terms), False)

    def _marked(self, pin: Pin) -> Pin:
        """The pin, marked if it has a private index. A build folder then holds its file."""
        indexes = self._resolver.indexes
        index = indexes.pinned.get(pin.name)
        if not index or PUBLIC_INDEX.fullmatch(index.url) or build_of_index(index.url):
            return pin
        is_usual = index.url.rstrip("/") == (indexes.default or "").rstrip("/")
        return pin if is_usual else replace(pin, origin=OWN_INDEX)

    def _here(self, group: Iterable[RequirementLine]) -> list[RequirementLine]:
        """Those for this target, each with its name. A file or commit is fetched on the way."""
        found, target = [], self._resolver.target
        for line in group:
            if not line.applies(target.python, target.arch):
                continue
            if line.is_direct and line.likely_name not in self._own:
                if not line.wheel_version and self._stack.wheels_only:
                    raise Unbuildable(f"{line.place}: {line} is not a wheel, and the stack has wheels_only")
                if not line.wheel_version and not self._file.may_build(line.likely_name):
                    raise Unbuildable(f"{line.place}: {line} is not a wheel, and the file forbids builds")
                pin = pin_directly(line, self._tools, self._folder)
                if self._direct.setdefault(pin.name, pin).sha256 != pin.sha256:
                    raise Unbuildable(f"{line.place}: {pin.name} is given twice, as different files")
                line = replace(line, name=pin.name)
            found.append(replace(line, name=line.likely_name))
        return found

    def _listed(self) -> list[RequirementLine]:
        return [*self._requirements, *self._constraints, *self._overrides]

    def _text(self, listed: RequirementLine) -> str:
        if listed.is_direct:
            return f"{listed.with_extras} @ {(self._folder / self._direct[listed.name].filename).as_uri()}"
        if listed.name in TORCH_FAMILY and _is_build(listed.exact or ""):  # asked for through `torch`
            return listed.with_extras + re.sub(r"\+[\w.]+", "", listed.specifier)
        return listed.with_extras + listed.specifier

    def _as_written(self) -> tuple[Stack, ResolverRequest]:
        """The stack as if its keys said what the file does. A key that it has wins over the file."""
        stack, file = self._stack, self._file
        overridden = _names(self._overrides)
        required = {"torch", *_names(self._requirements)}
        wanted = [*self._requirements, *(line for line in self._constraints if line.name in required)]
        versions, packages = dict(stack.versions), list(stack.packages)
        for line in wanted:
            key = line.name.replace("-", "_")
            if self._gives_way(line):
                if line.extras:
                    packages.append(line.with_extras)
                continue
            core = key in components.core() and key not in components.foreign_to(stack.accelerator)
            if line.name in overridden:
                packages.append(line.with_extras)
            elif (
                core
                and line.exact
                and key not in versions
                and ("+" not in line.exact or _is_build(line.exact))
            ):
                versions[key] = _three_parts(line.exact)
                if line.extras:
                    packages.append(line.with_extras)
            else:
                packages.append(self._text(line))
        constraints = [line for line in self._constraints if not self._gives_way(line)]
        preferred = {line.name: line.exact for line in file.preferences if line.exact}
        sources = {name for name, pin in self._direct.items() if pin.is_source}
        from_source = set() if stack.wheels_only else set(file.no_binary) - {":all:", *TORCH_FAMILY}
        terms = ResolverRequest(
            requirements=(),
            constraints=tuple(map(self._text, constraints)),
            overrides=tuple(self._text(line) for line in self._overrides if not self._gives_way(line)),
            preferred=preferred,
            exempt=frozenset({*(line.name for line in constraints if line.exact), *overridden, *preferred}),
            sources=frozenset(sources | from_source),
            wheels=None if stack.wheels_only or ":all:" in file.only_binary else frozenset(file.only_binary),
            hashes={line.name: line.hashes for line in self._listed() if line.hashes},
            prereleases=file.prereleases,
            never_built=frozenset(file.only_binary),
            dropped=frozenset(file.excluded) - self._own,
            cutoff=newest_allowed(file),
            torch_build=_chosen_build(file),
        )
        if ":all:" in file.only_binary and not stack.wheels_only:
            stack = replace(stack, wheels_only=True, from_source=tuple(sorted(from_source)))
        packages = [wanted for wanted in packages if package_name(wanted) not in terms.dropped]
        stack = replace(stack, versions=versions, packages=tuple(sorted(set(packages))), requirements=None)
        return replace(stack, as_of=stack.as_of or "today"), terms

    def _gives_way(self, listed: RequirementLine) -> bool:
        """Whether a key of the stack decides this package instead."""
        versions, name = self._stack.versions, listed.name
        other_torch = "cuda" in versions or self._differs("torch")
        swapped = any(
            COMPONENTS[key].replaceable and COMPONENTS[key].wheels_among([name]) for key in versions
        )
        return name in self._own or swapped or (other_torch and bool(_WITH_TORCH.fullmatch(name)))

    def _differs(self, key: str) -> bool:
        own = self._stack.versions.get(key)
        pins = (line.exact for line in self._listed() if line.name == distribution(key) and line.exact)
        return bool(own) and any(not agree(own or "", pin) for pin in pins)

    def _departs(self) -> bool:
        """Whether the stack's own keys change what the file installs, so that other pins may not fit."""
        return bool(self._own & _names(self._listed())) or (
            self._file.is_whole and bool(self._stack.packages)
        )

    def _as_preferences(self, stack: Stack, terms: ResolverRequest) -> tuple[Stack, ResolverRequest]:
        """The same, with each exact pin free to move where the stack's own keys need that."""
        pins = {line.name: line.exact for line in self._listed() if line.exact and not self._gives_way(line)}
        # Another vLLM or framework would be another stack, unless what the stack names brings it along.
        brought = {key for own in self._stack.versions for key in COMPONENTS[own].brings}
        fixed = {
            *map(distribution, set(components.packages()) - brought - {"transformers"}),
            *_names(self._overrides),
        }
        pins = {name: version for name, version in pins.items() if name not in fixed}
        loose = [
            line for line in self._requirements if line.name in pins and not _WITH_TORCH.fullmatch(line.name)
        ]
        loose += [line for line in self._requirements if line.name in pins and line.name in TORCH_FAMILY]
        packages = {wanted for wanted in stack.packages if package_name(wanted) not in pins}
        preferred = {name: version.partition("+")[0] for name, version in pins.items()}
        versions = {key: value for key, value in stack.versions.items() if distribution(key) not in pins}
        terms = replace(
            terms,
            requirements=tuple(line.with_extras for line in loose),
            constraints=tuple(wanted for wanted in terms.constraints if package_name(wanted) not in pins),
            preferred={**terms.preferred, **preferred},
            exempt=terms.exempt - pins.keys(),
        )
        return replace(stack, versions=versions, packages=tuple(sorted(packages))), terms

    def _check_hashes(self, lock: Lock) -> None:
        pins = {pin.name: pin for pin in lock.pins}
        for line in self._listed():
            pin = pins.get(line.name)
            same_release = pin and line.exact and Version(line.exact) == Version(pin.version)
            if pin and same_release and line.hashes and pin.sha256 not in line.hashes:
                raise Unbuildable(
                    f"{line.place}: the index's {pin.filename} has none of the hashes that the file gives"
                )

    def _not_kept(self, lock: Lock) -> list[str]:
        """A note for each reason that some of the file's pins are not in the lock."""
        reasons: dict[str, list[str]] = {}

        def note(listed: RequirementLine, why: str) -> None:
            now = lock.packages.get(listed.name)
            reasons.setdefault(why, []).append(f"{listed} (now {now})" if now else str(listed))

        for line in (
            *self._requirements,
            *(line for line in self._constraints if line.name in lock.packages),
        ):
            if not _holds(line, lock.packages) or (line.is_direct and line.name not in self._direct):
                note(line, self._why_not(line, lock))
        for line in self._file.preferences:
            if line.name not in lock.packages:
                note(line, "they are conda's, and no wheel of the stack needs them")
            elif not _holds(line, lock.packages):
                note(line, "they are conda's, and the stack's wheels need or have other releases")
        target = self._resolver.target
        for line in self._file.requirements:
            if not line.applies(target.python, target.arch) and line.likely_name not in _names(
                self._requirements
            ):
                note(line, f"their markers are not for Python {target.python} on Linux {target.arch}")
        if ":all:" in self._file.no_binary:
            reasons["wheels are used where there are any"] = ["--no-binary :all:"]
        return [
            f"{self._file.name}: not kept, as {why}: {', '.join(dict.fromkeys(pins))}"
            for why, pins in reasons.items()
        ]

    def _why_not(self, listed: RequirementLine, lock: Lock) -> str:
        locked = lock.packages.get(listed.name, "")
        if self._gives_way(listed):
            return "the stack's own keys decide"
        if listed.name in self._file.excluded:
            return "the file excludes them"
        if listed.name in _names(self._overrides):
            return "the file overrides them"
        if (
            listed.exact
            and locked
            and _three_parts(listed.exact).partition("+")[0] == locked.partition("+")[0]
        ):
            return (
                "another build stands in"
                if lock.substitute
                else "the index has that build under another name"
            )
        if self._departs():
            return "they do not fit the stack's own versions"
        return "the recipe for this accelerator decides" if lock.cann else "they cannot be had"


def _names(group: Sequence[RequirementLine]) -> set[str]:
    return {line.name for line in group}


def _holds(listed: RequirementLine, locked: Mapping[str, str]) -> bool:
    return listed.name in locked and SpecifierSet(listed.specifier).contains(
        locked[listed.name], prereleases=True
    )


def _is_build(version: str) -> bool:
    """Whether its local part is one that a stack's `torch` or `vllm` understands."""
    local = version.partition("+")[2]
    return local in ("cpu", "empty") or bool(local and owner_of_build(local))


def _chosen_build(file: EnvironmentFile) -> str | None:
    """The build of torch that conda or a project's index chooses. A pip file's index does that by itself."""
    if file.build and file.format != "requirements" and _is_build(f"0+{file.build.name}"):
        return file.build.name
    return None


def _three_parts(version: str) -> str:
    """To pip, 2.8 is 2.8.0. To a stack it is the newest 2.8.x."""
    parsed = Version(version)
    padded = ".".join(map(str, (*parsed.release, 0, 0)[: max(3, len(parsed.release))]))
    return str(parsed).replace(parsed.base_version, padded, 1)
