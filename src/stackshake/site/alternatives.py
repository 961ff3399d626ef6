"""For a cell that does not work: the cells that ran in its place, ranked by `check`'s measure of nearness."""

import functools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import components
from stackshake.checking.search.shipped import distance
from stackshake.results.facts import WORKING
from stackshake.results.model import Cell

# Rows of the table that are weighed on each side of a stack. It keeps the work for one cell constant.
_REACH = 8


@dataclass(frozen=True, kw_only=True)
class Alternative:
    """A cell that works, and how it differs from one that does not."""

    change: str  # "stack", "trainer", "server" or "both"
    trainer: str  # or the stack
    server: str | None
    differences: str


class WorkingCells:
    """The cells of one section that work, and of which no rule predicts a failure."""

    def __init__(
        self, cells: Iterable[Cell], versions: Mapping[str, Mapping[str, str]], order: Sequence[str]
    ) -> None:
        self._order = order
        self._row = {name: row for row, name in enumerate(order)}
        shown = components.headline()
        self._versions = [
            {key: versions[name][key] for key in shown if key in versions[name]} for name in order
        ]
        self._distance = functools.cache(
            lambda row, other: distance(self._versions[row], self._versions[other])
        )
        # By what would change, what would stay, and verdict: the rows of the stacks that work there.
        self._working: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
        cells = [cell for cell in cells if cell.kind != "drill"]
        broken = {cell.id for cell in cells if cell.kind == "stack" and cell.verdict == "fail"}
        for cell in filter(_works, cells):
            if cell.kind == "stack":
                self._working["stack", "", cell.verdict].append(self._row[cell.id])
            elif cell.trainer and cell.server and not broken & {cell.trainer, cell.server}:
                self._working["trainer", cell.server, cell.verdict].append(self._row[cell.trainer])
                self._working["server", cell.trainer, cell.verdict].append(self._row[cell.server])
                if cell.trainer == cell.server:
                    self._working["both", "", cell.verdict].append(self._row[cell.server])
        for rows in self._working.values():
            rows.sort()

    def in_place_of(self, cell: Cell) -> tuple[Alternative, ...]:
        if _works(cell) or cell.kind == "drill":
            return ()
        if not cell.trainer or not cell.server or cell.kind == "stack":
            return self._options("stack", cell.id)
        options = self._options("trainer", cell.trainer, cell.server)
        options += self._options("server", cell.server, cell.trainer)
        return options or self._options("both", cell.server)

    def _options(self, change: str, name: str, kept: str = "") -> tuple[Alternative, ...]:
        """The nearest stack to put in `name`'s place; a pass goes before any partial."""
        row = self._row[name]
        rows = self._working.get((change, kept, "pass")) or self._working.get((change, kept, "partial"))
        if not rows:
            return ()
        place = bisect_left(rows, row)
        candidates = rows[max(0, place - _REACH) : place + _REACH]
        nearest = min(candidates, key=lambda other: (self._distance(row, other), abs(other - row), -other))
        best = self._order[nearest]
        sides = {"stack": (best, None), "trainer": (best, kept), "server": (kept, best), "both": (best, best)}
        trainer, server = sides[change]
        old, new = self._versions[row], self._versions[nearest]
        differences = ", ".join(f"{key} {version}" for key, version in new.items() if old.get(key) != version)
        return (Alternative(change=change, trainer=trainer, server=server, differences=differences),)


def _works(cell: Cell) -> bool:
    return cell.verdict in WORKING and not cell.predictions
