"""The search: the most promising set is checked first, and its first break says what to move next."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from stackshake.checking.model import Finding
from stackshake.checking.search.model import Goal, Moves, Slot, Trial, VersionSource


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """The working sets, best first, or else the set that came nearest."""

    solutions: tuple[Trial, ...]
    closest: Trial
    trials: int
    is_cut_short: bool  # it stopped at its limit, with sets still to try


class _Cost(NamedTuple):
    """Forward before backward, then the fewest packages, a recorded run, and the smallest steps."""

    backward: int
    packages: int
    untrained: bool
    steps: float


def search(source: VersionSource, goal: Goal, start: Trial | None = None) -> SearchResult:
    """The least changes that meet a goal. `start` is the check of the goal's own moves, if that is known."""
    return _Search(source, goal).run(start)


class _Search:
    def __init__(self, source: VersionSource, goal: Goal) -> None:
        self._source = source
        self._goal = goal
        # Each entry has the least that a working set can cost that way. Its moves are found when it is due.
        self._queue: list[tuple[_Cost, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._seen: set[frozenset[tuple[Slot, str | None]]] = set()
        self._trials: list[Trial] = []
        self._solutions: list[Trial] = []

    def run(self, start: Trial | None) -> SearchResult:
        self._take(start or self._source.judge(self._source.complete(self._goal.fixed, self._goal)))
        while self._queue and len(self._solutions) < self._goal.sets:
            if len(self._trials) >= self._goal.most_trials:
                break
            heapq.heappop(self._queue)[-1]()
        return SearchResult(
            solutions=tuple(sorted(self._solutions, key=lambda trial: self._cost(trial.moves))),
            closest=min(self._trials, key=self._distance_from_working),
            trials=len(self._trials),
            is_cut_short=bool(self._queue) and not self._solutions,
        )

    def _take(self, trial: Trial) -> None:
        self._trials.append(trial)
        obstacles = self._goal.obstacles(trial)
        if not obstacles:
            self._solutions.append(trial)
            return
        if self._solutions:
            return  # further sets are worth having only where one step gives them
        # The break that leaves the fewest choices comes first. With none, this set is a dead end.
        finding = min(obstacles, key=lambda finding: len(self._movable(finding)))
        for slot in self._movable(finding):
            others = {other.involves for other in obstacles if slot not in other.involves}
            for newer in (True, False):
                cost = self._cost(trial.moves)
                is_backward = not newer and not self._source.is_open(slot)
                least = _Cost(
                    backward=cost.backward + int(is_backward),
                    packages=len({*trial.moves, slot}) + len(others),
                    untrained=False,
                    steps=0,
                )
                self._later(least, partial(self._mend, trial, finding, slot, newer, len(others)))

    def _mend(self, trial: Trial, finding: Finding, slot: Slot, newer: bool, others: int) -> None:
        if self._is_needless({*trial.moves, slot}):
            return
        if chosen := self._source.mend(trial, finding, slot, newer, self._goal):
            moves = self._source.complete(chosen, self._goal)
            versions = frozenset((moved, move.version) for moved, move in moves.items())
            if versions not in self._seen:
                self._seen.add(versions)
                cost = self._cost(moves)
                self._later(cost._replace(packages=cost.packages + others), partial(self._judge, moves))

    def _judge(self, moves: Moves) -> None:
        if not self._is_needless(set(moves)):
            self._take(self._source.judge(moves))

    def _later(self, cost: _Cost, step: Callable[[], None]) -> None:
        heapq.heappush(self._queue, (cost, next(self._order), step))

    def _movable(self, finding: Finding) -> list[Slot]:
        """Those that the user left open come first: pinning one changes none of their choices."""
        slots = [slot for slot in dict.fromkeys(finding.involves) if not self._goal.keeps(slot)]
        return sorted(slots, key=lambda slot: not self._source.is_open(slot))

    def _is_needless(self, slots: set[Slot]) -> bool:
        return any(solution.moves.keys() <= slots for solution in self._solutions)

    def _cost(self, moves: Moves) -> _Cost:
        pinned = [move for move in moves.values() if not move.is_new_pin]
        return _Cost(
            backward=sum(1 for move in pinned if move.steps < 0),
            packages=len(moves),
            untrained=not self._source.has_trained(moves),
            steps=sum(abs(move.steps) for move in pinned),
        )

    def _distance_from_working(self, trial: Trial) -> tuple[bool, int]:
        """A set that does not install hides its other breaks, so it counts as further away."""
        obstacles = self._goal.obstacles(trial)
        unread = trial.outcome is not None and not all(side.site for side in trial.outcome.sides)
        return unread, len({finding.involves for finding in obstacles})
