"""From a file and targets to the least change: a search for each release of the targets, newest first."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from packaging.version import Version

from stackshake.catalogue.components import distribution
from stackshake.checking.model import NoData
from stackshake.checking.question import Question, Setup
from stackshake.checking.releases import is_withdrawn, parsed, releases, side_of
from stackshake.checking.resolving import settle_resolved
from stackshake.checking.run import CheckOptions
from stackshake.checking.search.model import Goal, Move, Moves, Slot, Trial
from stackshake.checking.search.resolved import ResolvedSource
from stackshake.checking.search.run import SearchResult, search
from stackshake.checking.search.shipped import ShippedSource, is_usual
from stackshake.checking.settling import Settled, settle_offline
from stackshake.errors import InputError, RunnerError
from stackshake.results.versions import package_key
from stackshake.upgrade.model import PinChange, Upgrade
from stackshake.upgrade.targets import UpgradeTarget
from stackshake.util.progress import Progress
from stackshake.util.text import did_you_mean

MOST_TRIALS = 30  # sets that are resolved and read, over all releases of the targets
_TRIALS_FOR_A_TARGET = 12
_ASKED = "you asked for it"
_NOT_RESOLVED = "no index was asked, so the set was not resolved and its source was not read"


def plan_upgrade(
    setup: Setup, targets: Sequence[UpgradeTarget], held: Collection[str], options: CheckOptions
) -> Upgrade:
    """The least change to a file that has the targets and that `check` clears. `held` packages stay."""
    if both := [target.name for target in targets if target.key in held]:
        raise InputError(f"{both[0]} is both a target and held")
    start = settle_offline("stack", setup, setup.as_file().pythons(setup.arch)[0])
    goal = Goal(held=frozenset(("stack", key) for key in held), mends_code=not targets)
    if options.reach != "index":
        return _from_shipped_facts(start, targets, goal, options)
    with options.progress.task("search for a set that works") as task:
        try:
            start = settle_resolved(start, offline=False, progress=Progress(silent=True))
            if start.unresolved:
                raise RunnerError(start.unresolved.reason)
            known = [*start.versions, *map(package_key, start.lines)]
            if start.is_resolved and (absent := sorted(set(held) - set(known))):
                raise InputError(f"--hold {absent[0]}: it is not installed{did_you_mean(absent[0], known)}")
            return _Planner(start, targets, goal, options, lambda step: task.update(step, always=True)).plan()
        except RunnerError as error:
            return Upgrade(answer="unknown", python=start.python, not_judged=(str(error),))


class _Planner:
    def __init__(
        self,
        start: Settled,
        targets: Sequence[UpgradeTarget],
        goal: Goal,
        options: CheckOptions,
        on_status: Callable[[str], object],
    ) -> None:
        self._start = start
        self._targets = targets
        self._source = ResolvedSource(Question(setup=start.setup), [start], options, on_status)
        self._pins = self._source.pins["stack"]
        self._trials = 0
        # A held package that the file leaves open stays only if it is pinned.
        pinned = {
            slot: self._pins.move(distribution(slot[1]), version, "you hold it")
            for slot in sorted(goal.held)
            if self._source.is_open(slot) and (version := start.versions.get(slot[1]))
        }
        self._goal = replace(goal, fixed=pinned)

    def plan(self) -> Upgrade:
        asked = {target.key: self._newest(target) for target in self._targets}
        first = result = self._search(asked)
        versions: dict[str, str] | None = asked
        is_cut_short = first.is_cut_short
        while versions and not result.solutions:
            versions = self._step_back(versions, result.closest)
            if versions and self._trials >= MOST_TRIALS:
                versions, is_cut_short = None, True
            if versions:
                result = self._search(versions)
        if result.solutions and all(
            target.allows((versions or asked)[target.key]) for target in self._targets
        ):
            found = self._found(result.solutions[0])
            if result is first:
                return found
            newest = ", ".join(f"{distribution(key)} {version}" for key, version in asked.items())
            why = self._goal.obstacles(first.closest)[0].detail
            return replace(found, notes=(*found.notes, f"no working set was found for {newest}: {why}"))
        is_unknown = first.is_cut_short or (
            is_cut_short and not all(target.exact for target in self._targets)
        )
        return Upgrade(
            answer="unknown" if is_unknown else "none",
            python=self._start.python,
            blockers=tuple(self._goal.obstacles(first.closest)),
            newest_working={distribution(key): version for key, version in (versions or {}).items()},
            not_judged=(f"the search stopped at its limit, after {self._trials} sets",) if is_unknown else (),
            sets_checked=self._trials,
        )

    def _newest(self, target: UpgradeTarget) -> str:
        if not self._pins.can_move(target.name):
            place = self._pins.lines[target.name].place if target.name in self._pins.lines else "the file"
            raise InputError(
                f"{place} takes {target.name} from a URL, a path or a repository; change it there"
            )
        if target.exact and self._pins.is_listed(target.name, target.exact):
            return target.exact
        fitting = list(filter(target.allows, self._pins.releases(target.name)))
        if not fitting:
            raise InputError(f"no index has a release of {target} for Python {self._pins.target.python}")
        return fitting[-1]

    def _goal_with(self, versions: dict[str, str]) -> Goal:
        fixed: dict[Slot, Move] = {
            ("stack", key): self._pins.move(distribution(key), version, _ASKED)
            for key, version in versions.items()
        }
        most_trials = min(_TRIALS_FOR_A_TARGET, MOST_TRIALS - self._trials)
        return replace(self._goal, fixed={**fixed, **self._goal.fixed}, most_trials=most_trials)

    def _search(self, versions: dict[str, str]) -> SearchResult:
        result = search(self._source, self._goal_with(versions))
        self._trials += result.trials
        return result

    def _step_back(self, versions: dict[str, str], closest: Trial) -> dict[str, str] | None:
        """The targets with one of them older: past what blocks it, if that can be told. None at the end."""
        goal = self._goal_with(versions)
        blockers = goal.obstacles(closest)
        blamed = [key for key in versions if any(("stack", key) in found.involves for found in blockers)]
        is_exact = {target.key: bool(target.exact) for target in self._targets}
        for key in sorted(versions, key=lambda key: (is_exact[key], key not in blamed)):
            slot: Slot = ("stack", key)
            name = distribution(key)
            present = parsed((self._pins.first_version(name) or "").partition("+")[0])
            older = self._pins.outward(name, versions[key], newer=False)
            older = [release for release in older if not present or Version(release) >= present]
            blocker = next((found for found in blockers if slot in found.involves), None)
            moves = self._source.mend(closest, blocker, slot, False, goal) if blocker else None
            if moves and (last := moves[slot].version):
                older = [release for release in older if Version(release) <= Version(last)] or older[-1:]
            if older:
                return versions | {key: older[0]}
        return None

    def _found(self, trial: Trial) -> Upgrade:
        assert trial.outcome
        (settled,) = trial.outcome.sides
        changes = _changes(trial.moves, self._start)
        packages = settled.resolution.packages if settled.resolution else {}
        notes = list(trial.outcome.notes)
        notes += [warning.detail for warning in trial.outcome.check.warnings if warning.kind == "extra"]
        for name, change in changes.items():
            if name in packages and packages[name].is_other_build:
                notes.append(f"no index of yours has {name} {change.new}, so its usual build was read")
        if self._pins.file.is_whole and changes:
            for name in sorted(packages.keys() - self._pins.lines.keys() - changes.keys()):
                if package_key(name) not in self._start.versions:
                    reason = f"{' and '.join(packages[name].required_by) or 'the new set'} requires it"
                    changes[name] = PinChange(old=None, new=packages[name].version, reason=reason)
        return Upgrade(
            answer="unknown" if trial.no_data else "found",
            python=settled.python,
            changes=changes,
            is_resolved=settled.is_resolved,
            code=trial.findings,
            not_judged=tuple(map(_sentence, trial.no_data)),
            has_trained=any("rollout" in run.passed for run in trial.measured),
            sets_checked=self._trials,
            notes=tuple(notes),
        )


def _from_shipped_facts(
    start: Settled, targets: Sequence[UpgradeTarget], goal: Goal, options: CheckOptions
) -> Upgrade:
    """A set that is only a suggestion, as nothing can be resolved."""
    fixed: dict[Slot, Move] = {}
    for target in targets:
        known = [release for release in releases(target.key) if not is_withdrawn(target.key, release)]
        fitting = [release for release in known if target.allows(release) and is_usual(target.key, release)]
        if not (version := target.exact or (fitting and fitting[-1])):
            reason = f"no index was asked, and the shipped facts have no release of {target}"
            return Upgrade(answer="unknown", python=start.python, not_judged=(reason,))
        fixed["stack", target.key] = Move(version=version, reason=_ASKED)
    side = side_of("stack", start.versions, start.setup.accelerator)
    of_machine: set[Slot] = {("stack", key) for key in ("python", "driver", "cuda", "cann")}
    goal = replace(goal, fixed=fixed, held=goal.held | of_machine)
    result = search(ShippedSource((side,), options.records), goal)
    moves = result.solutions[0].moves if result.solutions else {}
    return Upgrade(
        answer="unknown",
        python=start.python,
        changes={
            name: change
            for name, change in _changes(moves, start).items()
            if change.new and (name in start.lines or ("stack", package_key(name)) in fixed)
        },
        blockers=() if result.solutions else result.closest.findings,
        not_judged=(_NOT_RESOLVED,),
        sets_checked=result.trials,
    )


def _changes(moves: Moves, start: Settled) -> dict[str, PinChange]:
    changes = {}
    for (_, key), move in moves.items():
        name = distribution(key)
        line = start.lines.get(name)
        pinned = line.exact if line else None
        if not (pinned and move.version and parsed(pinned) == parsed(move.version)):
            old = pinned or start.versions.get(key)
            changes[name] = PinChange(
                old=old, new=move.version, reason=move.reason, is_new_pin=move.is_new_pin
            )
    return changes


def _sentence(missing: NoData) -> str:
    package = f"{distribution(missing.package)} {missing.version}".strip()
    reason = missing.reason or "it was not read"
    return f"{package}: {reason}" if package else reason
