"""The nearest sets of versions with no known problem, for what `check` says to break."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stackshake.catalogue.probes import StackRole
from stackshake.checking.model import SideName, Versions
from stackshake.checking.question import Question
from stackshake.checking.records import Records
from stackshake.checking.releases import Side
from stackshake.checking.run import CheckOptions, Outcome
from stackshake.checking.search.model import Goal, Trial, are_alike
from stackshake.checking.search.run import search
from stackshake.checking.search.shipped import ShippedSource, distance
from stackshake.checking.verdict import check_sides, sides_of
from stackshake.errors import RunnerError

# Each is resolved and read in full, and `check` is to answer soon. `upgrade` tries more.
_MOST_RESOLVED_TRIALS = 3
_CPU_SECONDS = 8


@dataclass(frozen=True, kw_only=True)
class Nearest:
    """A set of versions with no known problem, and how it differs from the given one."""

    versions: Versions  # of the stack, or of the trainer
    server: Versions | None = None
    changes: Mapping[SideName, Versions] = field(default_factory=dict)  # an empty version: left out
    resolved: bool = False  # uv resolved it and its source was read; else only the shipped facts clear it

    def __str__(self) -> str:
        """As "vllm 0.11.2, torch 2.9.0" or "trl 0.24.0 on the server"."""
        parts = []
        for side, moved in self.changes.items():
            text = ", ".join(f"{key} {version}" if version else f"no {key}" for key, version in moved.items())
            parts.append(text if side == "stack" else f"{text} on the {side}")
        return "; ".join(parts)

    @property
    def advice(self) -> str:
        """The changes, and whether anything is left to confirm."""
        return str(self) if self.resolved else f"{self} (not resolved)"

    def to_json(self) -> dict[str, Any]:
        server = {} if self.server is None else {"server": dict(self.server)}
        changes = dict(self.changes)
        return {"versions": dict(self.versions), **server, "changes": changes, "resolved": self.resolved}


def nearest(
    versions: Versions,
    server: Versions | None = None,
    *,
    records: Records | None = None,
    accelerator: str | None = None,
    role: StackRole = "both",
    limit: int = 3,
) -> list[Nearest]:
    """The sets that the shipped facts clear, each moving other packages. None of them is resolved.

    Only given packages move, and those that are pinned by one that moves.
    Failing that, one side of a pair is given the other's versions.
    """
    start = sides_of(versions, server, accelerator, role)
    source = ShippedSource(start, records)
    first = source.judge({})
    if not first.findings:
        return []
    solutions = search(source, Goal(sets=limit), first).solutions
    found = [trial.sides for trial in solutions if set(trial.no_data) <= set(first.no_data)]
    if server is not None and not found:  # as where the sides have different frameworks
        alike = (sides_of(side.given, side.given, side.accelerator) for side in start)
        found = [sides for sides in alike if check_sides(sides, records).answer == "no-known-problem"]
    found.sort(key=lambda sides: _distance(start, sides))
    return [_unresolved(start, sides) for sides in found[:limit]]


def nearest_to(question: Question, outcome: Outcome, options: CheckOptions) -> list[Nearest]:
    """The sets to offer for a check's breaks, found at the depth at which that check was made."""
    if not outcome.check.findings:
        return []
    was_resolved = any(settled.resolution and not settled.resolution.unreachable for settled in outcome.sides)
    if options.reach == "index" and was_resolved and all(settled.file for settled in outcome.sides):
        return _resolved(question, outcome, options)
    first, *others = (settled.versions for settled in outcome.sides)
    server, accelerator = others[0] if others else None, question.setup.accelerator
    shipped = check_sides(sides_of(first, server, accelerator, question.role), options.records).findings
    # A set from the shipped facts says nothing of a break that only a reading of the source has shown.
    if not all(any(are_alike(found, known) for known in shipped) for found in outcome.check.findings):
        return []
    return nearest(first, server, records=options.records, accelerator=accelerator, role=question.role)


def _resolved(question: Question, outcome: Outcome, options: CheckOptions) -> list[Nearest]:
    from stackshake.checking.search.resolved import ResolvedSource

    with options.progress.task("look for a set that works") as task:
        source = ResolvedSource(question, outcome.sides, options, task.update, _CPU_SECONDS)
        goal = Goal(most_trials=1 + _MOST_RESOLVED_TRIALS)
        try:
            # Where pins conflict, what their requirements force is the first set to try.
            forced = source.complete({}, goal)
            solutions = search(source, goal, None if forced else source.trial_of(outcome, {})).solutions
        except RunnerError:
            return []  # the breaks stand without advice
    unknown = {missing.package for missing in outcome.check.no_data}
    return [
        _of_trial(trial) for trial in solutions if {missing.package for missing in trial.no_data} <= unknown
    ]


def _of_trial(trial: Trial) -> Nearest:
    changes: dict[SideName, dict[str, str]] = {}
    for (name, key), move in trial.moves.items():
        changes.setdefault(name, {})[key] = move.version or ""
    first, *server = ({**side.given, **changes.get(side.name, {})} for side in trial.sides)
    return Nearest(versions=first, server=server[0] if server else None, changes=changes, resolved=True)


def _distance(start: tuple[Side, ...], sides: tuple[Side, ...]) -> tuple[int, float]:
    of_sides = [distance(old.given, new.given) for old, new in zip(start, sides, strict=True)]
    return sum(packages for packages, _ in of_sides), sum(steps for _, steps in of_sides)


def _unresolved(start: tuple[Side, ...], sides: tuple[Side, ...]) -> Nearest:
    changes = {}
    for old, new in zip(start, sides, strict=True):
        if moved := {key: version for key, version in new.given.items() if old.given.get(key) != version}:
            changes[old.name] = moved
    return Nearest(versions=sides[0].given, server=sides[1].given if sides[1:] else None, changes=changes)
