"""For a cell that does not work: the nearest versions that were seen to."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import components
from stackshake.results.facts import WORKING
from stackshake.results.model import Cell

# Candidates weighed on each side of a stack, in order of version. It keeps the work for one cell constant.
_REACH = 8

_Release = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Alternative:
    """A cell that works, and how it differs from one that does not."""

    change: str  # "stack", "trainer", "server" or "both"
    trainer: str  # or the stack
    server: str | None
    differences: str


def version_order(versions: Mapping[str, str]) -> tuple[_Release, ...]:
    return tuple(_release(versions.get(name, "")) for name in components.headline())


class Neighbours:
    """The cells of one section that work, and of which no rule predicts a failure."""

    def __init__(
        self, cells: Iterable[Cell], versions: Mapping[str, Mapping[str, str]], order: Sequence[str]
    ) -> None:
        self._versions = versions
        self._order = order
        self._rank = {name: rank for rank, name in enumerate(order)}
        self._releases = [version_order(versions[name]) for name in order]
        # By what would change, what would stay, and verdict: the ranks of the stacks that work there.
        self._working: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        cells = [cell for cell in cells if cell.kind != "drill"]
        broken = {cell.id for cell in cells if cell.kind == "stack" and cell.verdict == "fail"}
        for cell in filter(_works, cells):
            if cell.kind == "stack":
                self._working["stack", "", cell.verdict].append(self._rank[cell.id])
            elif cell.trainer and cell.server and not broken & {cell.trainer, cell.server}:
                self._working["trainer", cell.server, cell.verdict].append(self._rank[cell.trainer])
                self._working["server", cell.trainer, cell.verdict].append(self._rank[cell.server])
                if cell.trainer == cell.server:
                    self._working["both", "", cell.verdict].append(self._rank[cell.server])
        for ranks in self._working.values():
            ranks.sort()

    def nearest(self, cell: Cell) -> tuple[Alternative, ...]:
        if _works(cell) or cell.kind == "drill":
            return ()
        if not cell.trainer or not cell.server or cell.kind == "stack":
            return self._options("stack", cell.id)
        options = self._options("trainer", cell.trainer, cell.server)
        options += self._options("server", cell.server, cell.trainer)
        return options or self._options("both", cell.server)

    def _options(self, change: str, name: str, kept: str = "") -> tuple[Alternative, ...]:
        """The nearest stack to put in `name`'s place; a pass goes before any partial."""
        rank = self._rank[name]
        ranks = self._working.get((change, kept, "pass")) or self._working.get((change, kept, "partial"))
        if not ranks:
            return ()
        place = bisect_left(ranks, rank)
        candidates = ranks[max(0, place - _REACH) : place + _REACH]
        best = self._order[min(candidates, key=lambda other: (self._distance(rank, other), -other))]
        sides = {"stack": (best, None), "trainer": (best, kept), "server": (kept, best), "both": (best, best)}
        trainer, server = sides[change]
        old, new = self._versions[name], self._versions[best]
        changed = (
            package
            for package in components.headline()
            if package in new and old.get(package) != new[package]
        )
        differences = ", ".join(f"{package} {new[package]}" for package in changed)
        return (Alternative(change=change, trainer=trainer, server=server, differences=differences),)

    def _distance(self, one: int, other: int) -> tuple[int, int]:
        """Fewest packages changed, then the smallest steps."""
        changed = [(a, b) for a, b in zip(self._releases[one], self._releases[other], strict=True) if a != b]
        return len(changed), sum(abs(_magnitude(a) - _magnitude(b)) for a, b in changed)


def _works(cell: Cell) -> bool:
    return cell.verdict in WORKING and not cell.predictions


def _release(version: str) -> _Release:
    return tuple(map(int, re.findall(r"[0-9]{1,6}", version.partition("+")[0])[:4]))


def _magnitude(release: _Release) -> int:
    return sum(part * weight for part, weight in zip(release, (10**6, 10**4, 100, 1), strict=False))
