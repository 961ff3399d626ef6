"""The nearest versions with no known problem: on the same accelerator, and with every pin kept."""

import functools
from collections.abc import Iterator, Sequence

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import api_index, release_index
from stackshake.catalogue.probes import StackRole
from stackshake.checking.model import Check, Finding, Nearest, Versions
from stackshake.checking.records import Records
from stackshake.checking.releases import Side, component, is_withdrawn, parsed, pins, releases
from stackshake.checking.verdict import check_sides, sides_of
from stackshake.util.versions import numbers

_Sides = tuple[Side, ...]
_MOST_STEPS = 4
_PYTHONS = tuple(f"3.{minor}" for minor in range(9, 15))


def nearest(
    versions: Versions,
    server: Versions | None = None,
    *,
    records: Records | None = None,
    accelerator: str | None = None,
    role: StackRole = "both",
    limit: int = 3,
) -> list[Nearest]:
    """For what `check` says to break: sets that differ in the fewest packages, then by the fewest releases.

    Only given packages move, and those that are pinned by one that moves. Each set moves other packages.
    Failing that, one side of a pair is given the other's versions.
    """
    start = sides_of(versions, server, accelerator, role)
    first = check_sides(start, records)
    if not first.findings:
        return []
    found = list(_Search(records, first).solutions(start, first, _MOST_STEPS))
    if server is not None and not found:  # as where the sides have different frameworks
        alike = (sides_of(side.given, side.given, side.accelerator) for side in start)
        found = [sides for sides in alike if check_sides(sides, records).answer == "no-known-problem"]
    best: dict[frozenset[tuple[str, str]], Nearest] = {}
    for sides in sorted(found, key=lambda sides: _distance(start, sides)):
        changes = {
            old.name: moved
            for old, new in zip(start, sides, strict=True)
            if (
                moved := {key: version for key, version in new.given.items() if old.given.get(key) != version}
            )
        }
        keys = frozenset((side, key) for side, moved in changes.items() for key in moved)
        if not any(each <= keys for each in best):
            best[keys] = Nearest(
                versions=sides[0].given, server=sides[1].given if sides[1:] else None, changes=changes
            )
    return list(best.values())[:limit]


class _Search:
    """Each step moves one package of a finding to the nearest release that is rid of that finding."""

    def __init__(self, records: Records | None, first: Check) -> None:
        self._records = records
        self._unknown = set(first.no_data)
        self._seen: set[_Sides] = set()

    def solutions(self, sides: _Sides, now: Check, steps: int) -> Iterator[_Sides]:
        finding, halfway, solved = now.findings[0], [], False
        for name, key in dict.fromkeys(finding.involves):
            place = next(number for number, side in enumerate(sides) if side.name == name)
            for follow in (False, True):
                better = None
                for moved in _moves(sides, place, key, follow):
                    result = check_sides(moved, self._records)
                    if not self._unknown.issuperset(result.no_data):
                        continue
                    if not result.findings:
                        solved = True
                        yield moved
                        break
                    if not any(_alike(finding, each) for each in result.findings):
                        better = min(better or (moved, result), (moved, result), key=_unsolved)
                else:
                    halfway += [better] if better and better[0] not in self._seen else []
                    continue
                break
        for moved, result in sorted(halfway, key=_unsolved)[:2] if steps > 1 and not solved else ():
            self._seen.add(moved)
            if further := list(self.solutions(moved, result, steps - 1)):
                yield from further
                return


def _unsolved(option: tuple[_Sides, Check]) -> int:
    return len({frozenset(each.involves) for each in option[1].findings})


def _alike(one: Finding, other: Finding) -> bool:
    return set(one.involves) == set(other.involves) and (one.basis, one.failure) == (
        other.basis,
        other.failure,
    )


def _moves(sides: _Sides, place: int, key: str, follow: bool) -> Iterator[_Sides]:
    """The sides with each other release of one package, nearest first. `follow`: its pins move with it."""
    side = sides[place]
    brought = (
        *component(key).brings,
        *api_index.BUILT_FOR_TORCH * ("torch" in (key, *component(key).brings)),
    )
    followers = [each for each in brought if each in side.given] if follow else []
    if key not in side.given or (follow and not followers):
        return
    for version in _outward(key, side.given[key]):
        given = {each: old for each, old in side.given.items() if each not in followers} | {key: version}
        pinned = side.moved(given).versions
        given |= {each: pinned[each] for each in followers if each in pinned}
        # A core package that no pin settles stays. Of any other, such as CUDA, the set then says nothing.
        given = {each: side.given[each] for each in followers if component(each).core is not None} | given
        yield (*sides[:place], side.moved(given), *sides[place + 1 :])


@functools.cache
def _choices(key: str) -> Sequence[str]:
    if key == "python":
        return _PYTHONS
    if key in api_index.BUILT_FOR_TORCH:
        pinned = (pins("vllm", version, DEFAULT.name).get(key) for version in releases("vllm"))
        return list(dict.fromkeys(filter(None, pinned)))
    by_torch = {each.pins[key] for each in release_index.releases("torch").values() if key in each.pins}
    return releases(key) or sorted(by_torch, key=numbers)


def _position(key: str, version: str) -> float:
    """Among the indexed releases; between two of them for any other."""
    known = _choices(key)
    if version in known:
        return known.index(version)
    return sum(numbers(each) <= numbers(version) for each in known) - 0.5


def _outward(key: str, version: str) -> list[str]:
    """Of two that are as near, the newer comes first."""
    start, known = _position(key, version), _choices(key)
    # vllm-ascend has little but release candidates.
    usable = (
        (abs(place - start), -place, each)
        for place, each in enumerate(known)
        if each != version
        and not is_withdrawn(key, each)
        and not ((found := parsed(each)) and found.is_prerelease and key != "vllm_ascend")
    )
    return [each for _, _, each in sorted(usable)]


def _distance(start: _Sides, sides: _Sides) -> tuple[int, float]:
    steps = [
        abs(_position(key, version) - _position(key, old.given.get(key, version)))
        for old, new in zip(start, sides, strict=True)
        for key, version in new.given.items()
        if old.given.get(key) != version
    ]
    return len(steps), sum(steps)
