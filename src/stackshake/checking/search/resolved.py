"""Moves among the releases on the user's index. Each set is resolved by uv, and its source is read."""

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.analysis.files import DistributionFiles, SitePackages
from stackshake.analysis.run import offers
from stackshake.catalogue import api_index
from stackshake.catalogue.components import distribution
from stackshake.checking.model import Finding, SideName
from stackshake.checking.question import Question, is_package
from stackshake.checking.releases import Side, side_of
from stackshake.checking.run import CheckOptions, Outcome, check_question
from stackshake.checking.search.declared import Fitting, Pins
from stackshake.checking.search.model import Goal, Move, Moves, Slot, Trial, are_alike
from stackshake.checking.search.shipped import ShippedSource, has_trained
from stackshake.checking.settling import Settled
from stackshake.checking.verdict import check_sides
from stackshake.checking.walking import walk
from stackshake.errors import RunnerError
from stackshake.locking.environment import as_file, resolve_environment
from stackshake.results.versions import package_key
from stackshake.util.progress import Progress
from stackshake.util.versions import first_passing

_Test = Callable[[str], bool]  # of a release
# Modules that packages take for granted, as every environment once had them, and what brings each.
_BUILD_TOOLS = {"setuptools": "setuptools", "distutils": "setuptools"}


class ResolvedSource:
    """Finds the release to move to with the cheapest test that shows a finding, and checks whole sets."""

    def __init__(
        self,
        question: Question,
        start: Sequence[Settled],
        options: CheckOptions,
        on_status: Callable[[str], object],
        cpu_seconds: float = math.inf,
    ) -> None:
        """Once `cpu_seconds` are spent, the next reading of source raises RunnerError."""
        self._deadline = time.process_time() + cpu_seconds
        self._question = question
        self._options = replace(options, history=False, progress=Progress(silent=True))
        self._on_status = on_status
        self.pins = {settled.name: Pins(settled) for settled in start}

    def complete(self, moves: Moves, goal: Goal) -> Moves:
        completed: dict[Slot, Move] = {}
        for name, pins in self.pins.items():
            chosen = {package: move for package, move in _of_side(moves, name).items() if not move.is_forced}
            kept = [distribution(key) for side, key in (*goal.fixed, *goal.held) if side == name]
            by_recipe = _by_recipe(pins, chosen)
            chosen = {package: move for package, move in by_recipe.items() if package not in kept} | chosen
            for package, move in Fitting(pins, chosen, kept).moves().items():
                completed[name, package_key(package)] = move
        return completed

    def _check_time(self) -> None:
        if time.process_time() > self._deadline:
            raise RunnerError("the search took too long")

    def judge(self, moves: Moves) -> Trial:
        self._check_time()
        shown = [
            f"{distribution(key)} {move.version}" for (_, key), move in moves.items() if not move.is_forced
        ]
        self._on_status(f"check {', '.join(shown) or 'the present versions'}")
        first, *server = (pins.setup_with(_of_side(moves, name)) for name, pins in self.pins.items())
        question = replace(self._question, setup=first, server=server[0] if server else None)
        outcome = check_question(question, self._options)
        for settled in outcome.sides:
            if settled.resolution and settled.resolution.unreachable:
                raise RunnerError(settled.resolution.unreachable)
        return self.trial_of(outcome, moves)

    def trial_of(self, outcome: Outcome, moves: Moves) -> Trial:
        check = outcome.check
        return Trial(
            moves=moves,
            sides=tuple(self._side(settled.name, settled.versions) for settled in outcome.sides),
            findings=check.findings,
            no_data=check.no_data,
            measured=check.measured,
            outcome=outcome,
        )

    def is_open(self, slot: Slot) -> bool:
        return self.pins[slot[0]].is_open(distribution(slot[1]))

    def has_trained(self, moves: Moves) -> bool:
        sides = []
        for name, pins in self.pins.items():
            pinned = {package: line.exact for package, line in pins.lines.items()}
            pinned |= {package: move.version for package, move in _of_side(moves, name).items()}
            versions = {package_key(package): version for package, version in pinned.items() if version}
            sides.append(self._side(name, versions))
        return has_trained(sides, self._options.records)

    def mend(self, trial: Trial, finding: Finding, slot: Slot, newer: bool, goal: Goal) -> Moves | None:
        name, key = slot
        package, pins = distribution(key), self.pins[name]
        earlier = trial.moves.get(slot)
        # Going back on a step that a finding called for would bring that finding back.
        turns_back = earlier and not earlier.is_forced and earlier.steps and (earlier.steps > 0) != newer
        if not is_package(key) or not pins.can_move(package) or (turns_back and slot not in goal.fixed):
            return None
        if finding.kind == "overwrite":
            return self._without_unneeded(trial, finding, slot) if newer else None
        is_missing = finding.kind == "module" and not finding.provider
        if is_missing and newer and (restored := self._with_missing_package(trial, finding, name)):
            return restored
        self._on_status(f"look for {'a newer' if newer else 'an older'} {package} without {finding.id}")
        release = self._nearest_without(trial, finding, slot, newer, goal)
        return {**trial.moves, slot: pins.move(package, release, finding.detail)} if release else None

    def _nearest_without(self, trial: Trial, finding: Finding, slot: Slot, newer: bool, goal: Goal) -> str:
        """The package's nearest release in one direction that is rid of a finding, or an empty text."""
        name, key = slot
        package, settled = distribution(key), _settled(trial, name)
        is_conflict = finding.kind == "requirement" and settled.resolution and settled.resolution.conflicts
        candidates = self._candidates(trial, slot, newer, goal)
        line = self.pins[name].lines.get(package)
        if line and not line.exact and is_conflict:  # uv has tried the releases in the file's range
            candidates = [release for release in candidates if not line.allows(release)]
        elif line and not line.exact:
            candidates = list(filter(line.allows, candidates)) or candidates
        shipped = check_sides(trial.sides, self._options.records).findings
        if any(are_alike(finding, other) for other in shipped):
            indexed = ShippedSource(trial.sides, self._options.records)
            if given := indexed.nearest_without(trial.sides, finding, slot, candidates, goal):
                return given[key]
            # The shipped facts rule out every release that they know.
            candidates = [release for release in candidates if release not in api_index.releases(key)]
        if is_conflict:
            return self._resolving(trial, finding, slot, candidates)
        if finding.line is not None and settled.site:
            candidates = self._without_known_breaks(trial, slot, candidates)
            return first_passing(candidates, self._source_test(trial, finding, settled, package))
        return ""

    def _candidates(self, trial: Trial, slot: Slot, newer: bool, goal: Goal) -> list[str]:
        """The releases in one direction that the kept packages allow, nearest first."""
        name, package = slot[0], distribution(slot[1])
        pins = self.pins[name]
        kept = {
            distribution(key): version
            for side, key in (*goal.fixed, *goal.held)
            if side == name and key != slot[1] and (version := _version(trial, (side, key)))
        }
        releases = pins.outward(package, _version(trial, slot) or pins.first_version(package), newer)
        if slot in goal.fixed:  # a target steps back no further than to where it was
            first = pins.first_version(package)
            too_old = pins.outward(package, first, newer=False) if first else []
            releases = [release for release in releases if release not in too_old]
        return list(filter(pins.allowed_by(package, kept), releases))

    def _without_known_breaks(self, trial: Trial, slot: Slot, candidates: list[str]) -> list[str]:
        """Those releases whose source, as the shipped facts have it, fits the other packages."""
        name, key = slot
        if not api_index.releases(key):
            return candidates

        def breaks(release: str) -> bool:
            sides = [
                side.moved({**side.given, key: release}) if side.name == name else side
                for side in trial.sides
            ]
            findings = check_sides(sides, self._options.records).findings
            return any(finding.basis == "source" and slot in finding.involves for finding in findings)

        return [release for release in candidates if not breaks(release)] or candidates

    def _resolving(self, trial: Trial, finding: Finding, slot: Slot, candidates: list[str]) -> str:
        """The nearest release with which uv no longer finds this package in a conflict."""
        name, package = slot[0], distribution(slot[1])
        pins = self.pins[name]
        if pins.is_open(package) and not (package in pins.lines and pins.lines[package].specifier):
            return ""  # uv has tried its releases
        moved = {
            other: move.version and f"=={move.version}" for other, move in _of_side(trial.moves, name).items()
        }
        # A pin outside this conflict that allows none of the candidates is moved by `complete`.
        for other, line in pins.lines.items():
            if not line.exact or other in moved or (name, package_key(other)) in finding.involves:
                continue
            if not any(map(pins.allowed_by(package, {other: line.exact}), candidates)):
                moved[other] = None

        def resolves_up_to(release: str) -> bool:
            low, high = sorted((candidates[0], release), key=pins.releases(package).index)
            file = replace(pins.file_with(moved | {package: f">={low},<={high}"}), is_whole=False)
            resolution = resolve_environment(file, pins.target.python, pins.target.arch)
            if resolution.unreachable:
                raise RunnerError(resolution.unreachable)
            return not any(package in unmet.packages for unmet in resolution.conflicts)

        test = functools.cache(resolves_up_to)
        return first_passing(candidates, test) if candidates and test(candidates[-1]) else ""

    def _source_test(self, trial: Trial, finding: Finding, settled: Settled, package: str) -> _Test:
        """Whether a release of `package` ends this finding, and the others between the same packages."""
        pins = self.pins[settled.name]
        related = [
            other
            for other in trial.findings
            if other.line is not None and other.provider == finding.provider
            if package == finding.provider or other.package == finding.package
        ]
        if package == finding.provider and finding.kind in ("import", "attribute"):
            names = {other.symbol for other in related if other.kind in ("import", "attribute")}
            return lambda release: all(
                offers(pins.opened(package, release), symbol, pins.target.python) for symbol in sorted(names)
            )

        def found_in(environment: Settled) -> set[str]:
            self._check_time()
            walked = walk(environment, trial.side(settled.name), Progress(silent=True))
            return {other.id for other in walked.findings if not other.warning}

        @functools.cache
        def smallest() -> Settled:
            """A run that starts at the one package is quicker to read, if it still shows the finding."""
            if not finding.package:
                return settled
            alone = replace(settled, file=as_file([finding.package]), setup=replace(settled.setup, code=()))
            starts_there = (
                not finding.reached_from or self._owner(settled, finding.reached_from[0]) == finding.package
            )
            return alone if starts_there or finding.id in found_in(alone) else settled

        def is_rid(release: str) -> bool:
            site = settled.site
            assert site
            present = site.distribution(package)
            if present and package == finding.package:
                kept = {_has_use(present, pins.opened(package, release), other) for other in related}
                if True in kept or kept == {False}:
                    return kept == {False}
            others = [files for files in site.sources if files.name != package]
            sources = [pins.opened(package, release), *others]
            swapped = SitePackages(sources, python=site.python, arch=site.arch, unread=site.unread)
            return found_in(replace(smallest(), site=swapped)).isdisjoint(other.id for other in related)

        return is_rid

    def _owner(self, settled: Settled, place: str) -> str | None:
        """The distribution that holds the file of a FILE:LINE."""
        path = place.rpartition(":")[0]
        sources = settled.site.sources if settled.site else []
        return next((files.name for files in sources if files.has(path)), None)

    def _with_missing_package(self, trial: Trial, finding: Finding, name: SideName) -> Moves | None:
        """A pin for what a package imports without requiring it. Its name is never guessed."""
        pins, top = self.pins[name], finding.symbol.partition(".")[0]
        before = pins.start.site and pins.start.site.find_module(top)
        if before and before.distribution.name:
            package, version = before.distribution.name, before.distribution.version
        else:
            key = package_key(finding.package or "")
            release = api_index.releases(key).get(_version(trial, (name, key)) or "")
            package = _BUILD_TOOLS.get(top, top.replace("_", "-"))
            is_known = top in _BUILD_TOOLS or (release and package in release.undeclared)
            if not is_known or not pins.releases(package):
                return None
            version = pins.releases(package)[-1]
        slot = (name, package_key(package))
        if slot in trial.moves or not pins.is_open(package):
            return None
        return {**trial.moves, slot: pins.move(package, version, finding.detail)}

    def _without_unneeded(self, trial: Trial, finding: Finding, slot: Slot) -> Moves | None:
        """Of two wheels that write the same file, leave out the one that nothing requires any longer."""
        resolution = _settled(trial, slot[0]).resolution
        resolved = resolution and resolution.packages.get(distribution(slot[1]))
        if not resolved or resolved.required_by:
            return None
        return {**trial.moves, slot: Move(version=None, reason=finding.detail)}

    def _side(self, name: SideName, versions: Mapping[str, str]) -> Side:
        return side_of(name, versions, self.pins[name].accelerator)


def _by_recipe(pins: Pins, chosen: Mapping[str, Move]) -> dict[str, Move]:
    """The moves that an accelerator's recipe adds where vLLM or its plugin moves. No metadata says them."""
    key = ACCELERATORS[pins.accelerator].vllm_plugin
    if not key:
        return {}
    versions = {package: move.version for package, move in chosen.items()}
    plugin = versions.get(distribution(key))
    if not plugin and (vllm := versions.get("vllm")):
        fitting = (
            release
            for release in reversed(pins.releases(distribution(key)))
            if side_of("stack", {key: release}).versions.get("vllm") == vllm.partition("+")[0]
        )
        plugin = next(fitting, None)
    if not plugin:
        return {}
    reason = f"the recipe of {distribution(key)} {plugin} has it"
    recipe = {
        distribution(other): version for other, version in side_of("stack", {key: plugin}).versions.items()
    }
    return {
        package: replace(pins.move(package, version, reason), is_forced=True)
        for package, version in recipe.items()
        if not pins.is_open(package) and (pins.first_version(package) or "").partition("+")[0] != version
    }


def _has_use(present: DistributionFiles, other: DistributionFiles, finding: Finding) -> bool | None:
    """Whether another release uses a missing name as the present one does. None where it takes a reading.

    The text only steers the search: the set that it leads to is read in full.
    """
    if finding.kind not in ("import", "attribute") or not finding.line or not present.has(finding.file):
        return None
    name = finding.symbol.rpartition(".")[2].encode()
    text = other.read(finding.file) if other.has(finding.file) else b""
    if name not in text:
        return False
    lines = present.read(finding.file).splitlines()[finding.line - 1 : finding.line]
    is_unconditional = bool(lines) and lines[0].startswith((b"from ", b"import "))
    return True if is_unconditional and name in lines[0] and lines[0] in text.splitlines() else None


def _of_side(moves: Moves, name: SideName) -> dict[str, Move]:
    return {distribution(key): move for (side, key), move in moves.items() if side == name}


def _settled(trial: Trial, name: SideName) -> Settled:
    assert trial.outcome
    return next(settled for settled in trial.outcome.sides if settled.name == name)


def _version(trial: Trial, slot: Slot) -> str | None:
    if slot in trial.moves:
        return trial.moves[slot].version
    return _settled(trial, slot[0]).versions.get(slot[1])
