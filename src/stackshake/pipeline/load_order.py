"""The order of work for a matrix that may not fit on the disk at once.

Like a block nested loop: the stacks that came first stay while the others pass through the last free place.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Generic, Protocol, TypeVar

Side = TypeVar("Side", bound=Hashable)


class Stage(Protocol[Side]):  # type: ignore[misc]
    def load(self, side: Side, protected: Collection[Side], last_try: bool) -> bool:
        """Make a side ready to be probed. False, unless it is the `last_try`, where another must go first."""

    def unload(self, side: Side) -> None: ...

    def start(self, sides: Sequence[Side]) -> None:
        """Begin the cell of these loaded sides, and return at once."""

    def finish(self) -> None:
        """Wait for all cells that were begun."""


class Order(Generic[Side]):
    def __init__(self, cells: Sequence[tuple[Side, ...]], most_loaded: int) -> None:
        self._waiting = dict.fromkeys(cells)
        self._cells_of: dict[Side, list[tuple[Side, ...]]] = {}
        for cell in cells:
            for side in dict.fromkeys(cell):
                self._cells_of.setdefault(side, []).append(cell)
        self._most_loaded = max(2, most_loaded)
        self._loaded: list[Side] = []
        self._held_back: list[tuple[Side, ...]] = []

    def run(self, stage: Stage[Side], coming: Callable[[Side], None] = lambda side: None) -> None:
        """`coming` hears of the side that will most likely be loaded after the one that is about to be."""
        while self._waiting:
            cell = self._next(self._loaded)
            for side in dict.fromkeys(cell):
                if side not in self._loaded:
                    with_it = [*self._loaded, side]
                    for later in [other for other in self._next(with_it) if other not in with_it][:1]:
                        coming(later)
                    self._load(stage, side, cell)
        self._flush(stage)

    def _next(self, loaded: Sequence[Side]) -> tuple[Side, ...]:
        """The first cell that lacks a side: among those of the longest-loaded side, if any."""
        for cells in (*(self._cells_of[side] for side in loaded), self._waiting):
            for cell in cells:
                if cell in self._waiting and not all(side in loaded for side in cell):
                    return cell
        return ()

    def _load(self, stage: Stage[Side], side: Side, cell: tuple[Side, ...]) -> None:
        while True:
            spare = [other for other in self._loaded if other not in cell]
            if len(self._loaded) < self._most_loaded and stage.load(side, cell, last_try=not spare):
                break
            self._flush(stage)
            done = [
                other for other in spare if not any(each in self._waiting for each in self._cells_of[other])
            ]
            for leaving in done or spare[-1:]:
                self._loaded.remove(leaving)
                stage.unload(leaving)
        self._loaded.append(side)
        for ready in self._cells_of[side]:
            if ready in self._waiting and all(each in self._loaded for each in ready):
                del self._waiting[ready]
                # A stack is probed while the next one builds. Pairs wait, as their time-outs need quiet.
                if len(ready) == 1:
                    stage.start(ready)
                else:
                    self._held_back.append(ready)

    def _flush(self, stage: Stage[Side]) -> None:
        # A stack's pair with itself first imports in a second sandbox, which can go on while others wait.
        for cell in sorted(self._held_back, key=lambda cell: cell[0] == cell[1]):
            stage.start(cell)
        self._held_back.clear()
        stage.finish()
