"""Moves and verdicts from the shipped facts alone. They take no network, and resolve nothing."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import api_index, release_index
from stackshake.checking.model import Finding, NoData, Versions
from stackshake.checking.records import Records
from stackshake.checking.releases import Side, component, is_withdrawn, parsed, pins, releases
from stackshake.checking.search.model import Goal, Move, Moves, Slot, Trial, are_alike
from stackshake.checking.verdict import check_sides
from stackshake.util.versions import numbers

_PYTHONS = tuple(f"3.{minor}" for minor in range(9, 15))


class ShippedSource:
    """Moves the given packages among the indexed releases, each with the packages that it pins."""

    def __init__(self, start: tuple[Side, ...], records: Records | None) -> None:
        self._start = start
        self._records = records

    @functools.cached_property
    def _unknown(self) -> set[NoData]:
        return set(check_sides(self._start, self._records).no_data)

    def complete(self, moves: Moves, goal: Goal) -> Moves:
        completed = dict(moves)
        for (name, key), move in goal.fixed.items():
            side = next(side for side in self._start if side.name == name)
            for follower, version in _with_followers(side, key, move.version or "", goal).items():
                if version != side.given.get(follower):
                    reason = f"it goes with {key} {move.version}"
                    completed.setdefault((name, follower), _move(side, follower, version, reason))
        return completed

    def judge(self, moves: Moves) -> Trial:
        sides = tuple(_moved(side, moves) for side in self._start)
        check = check_sides(sides, self._records)
        return Trial(
            moves=moves, sides=sides, findings=check.findings, no_data=check.no_data, measured=check.measured
        )

    def mend(self, trial: Trial, finding: Finding, slot: Slot, newer: bool, goal: Goal) -> Moves | None:
        name, key = slot
        side, start = trial.side(name), next(side for side in self._start if side.name == name)
        if key not in side.given:
            return None
        given = self.nearest_without(trial.sides, finding, slot, _outward(key, side.given[key], newer), goal)
        if given is None:
            return None
        moves = {moved: move for moved, move in trial.moves.items() if moved[0] != name}
        for changed, old in start.given.items():
            if given.get(changed) != old:
                reason = finding.detail if changed == key else f"it goes with {key} {given[key]}"
                earlier = trial.moves.get((name, changed))
                is_same = earlier and earlier.version == given.get(changed)
                move = _move(start, changed, given.get(changed), reason)
                moves[name, changed] = earlier if earlier and is_same else move
        return moves

    def nearest_without(
        self, sides: tuple[Side, ...], finding: Finding, slot: Slot, versions: Sequence[str], goal: Goal
    ) -> Versions | None:
        """A side's given versions with the first of these releases that leaves the least to mend."""
        name, key = slot
        best: tuple[int, Versions] | None = None
        for given in _options(next(side for side in sides if side.name == name), key, versions, goal):
            moved = tuple(side.moved(given) if side.name == name else side for side in sides)
            check = check_sides(moved, self._records)
            if any(missing.package == key for missing in set(check.no_data) - self._unknown):
                continue
            if any(are_alike(finding, other) for other in check.findings):
                continue
            if not any(slot in other.involves for other in check.findings):
                return given
            left = len({frozenset(other.involves) for other in check.findings})
            if best is None or left < best[0]:
                best = left, given
        return best[1] if best else None

    def is_open(self, slot: Slot) -> bool:
        return False

    def has_trained(self, moves: Moves) -> bool:
        return has_trained((_moved(side, moves) for side in self._start), self._records)


def has_trained(sides: Iterable[Side], records: Records | None) -> bool:
    """Whether a recorded run of these versions trained."""
    matches = records.matching(*sides) if records else ()
    return any("rollout" in match.measurement.passed for match in matches)


def distance(old: Versions, new: Versions) -> tuple[int, float]:
    """How many packages differ, and by how many indexed releases in all."""
    steps = [
        abs(_position(key, version) - _position(key, old.get(key, version)))
        for key, version in new.items()
        if old.get(key) != version
    ]
    return len(steps), sum(steps)


def is_usual(key: str, version: str) -> bool:
    """Whether a release is one to offer. vllm-ascend has little but release candidates."""
    found = parsed(version)
    return not (found and found.is_prerelease) or key == "vllm_ascend"


def _options(side: Side, key: str, versions: Sequence[str], goal: Goal) -> Iterator[Versions]:
    """The given versions with each release of one package: alone, and then with the packages that it pins."""
    for version in versions:
        yield {**side.given, key: version}
    if _followers(side, key, goal):
        for version in versions:
            yield _with_followers(side, key, version, goal)


def _followers(side: Side, key: str, goal: Goal) -> list[str]:
    brought = component(key).brings
    if "torch" in (key, *brought):
        brought += api_index.BUILT_FOR_TORCH
    return [other for other in brought if other in side.given and not goal.keeps((side.name, other))]


def _with_followers(side: Side, key: str, version: str, goal: Goal) -> Versions:
    followers = _followers(side, key, goal)
    given = {other: old for other, old in side.given.items() if other not in followers} | {key: version}
    pinned = side.moved(given).versions
    given |= {other: pinned[other] for other in followers if other in pinned}
    # A core package that no pin settles stays. Of any other, such as CUDA, the set then says nothing.
    return {other: side.given[other] for other in followers if component(other).core is not None} | given


def _move(start: Side, key: str, version: str | None, reason: str) -> Move:
    steps = 0.0
    if version and key in start.given:
        steps = _position(key, version) - _position(key, start.given[key])
    return Move(version=version, reason=reason, steps=steps)


def _moved(side: Side, moves: Moves) -> Side:
    own = {key: move.version for (name, key), move in moves.items() if name == side.name}
    if not own:
        return side
    return side.moved({key: version for key, version in {**side.given, **own}.items() if version})


@functools.cache
def _choices(key: str) -> Sequence[str]:
    """The indexed releases of a package or library, oldest first."""
    if key == "python":
        return _PYTHONS
    if key in api_index.BUILT_FOR_TORCH:
        pinned = (pins("vllm", version, DEFAULT.name).get(key) for version in releases("vllm"))
        return list(dict.fromkeys(filter(None, pinned)))
    of_torch = release_index.releases("torch").values()
    return releases(key) or sorted({torch.pins[key] for torch in of_torch if key in torch.pins}, key=numbers)


@functools.lru_cache(maxsize=4096)
def _outward(key: str, version: str, newer: bool) -> Sequence[str]:
    """The newer or the older releases that are worth offering, nearest first."""
    position = _position(key, version)
    if newer:
        found = [release for place, release in enumerate(_choices(key)) if place > position]
    else:
        found = [release for place, release in enumerate(_choices(key)) if place < position][::-1]
    return [release for release in found if not is_withdrawn(key, release) and is_usual(key, release)]


@functools.lru_cache(maxsize=4096)
def _position(key: str, version: str) -> float:
    """Among the indexed releases; between two of them for any other."""
    known = _choices(key)
    if version in known:
        return known.index(version)
    return sum(1 for release in known if numbers(release) <= numbers(version)) - 0.5
