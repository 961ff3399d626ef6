"""The order of work for a matrix that may not fit on the disk at once.

Like a block nested loop: the stacks that came first stay while the others pass through the last free place.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Side = TypeVar("Side", bound=Hashable)


@dataclass(frozen=True)
class Load(Generic[Side]):
    """Install a side. Unless it is the `last_try`, `LoadOrder.refuse` may say that it does not fit."""

    side: Side
    protected: tuple[Side, ...]  # the sides of the cell that it is loaded for
    last_try: bool
    coming: Side | None  # the side that will most likely be loaded after it


@dataclass(frozen=True)
class Unload(Generic[Side]):
    """Let go of a side."""

    side: Side


@dataclass(frozen=True)
class Start(Generic[Side]):
    """Begin the cell of these loaded sides, without waiting for it."""

    sides: tuple[Side, ...]


class Wait:
    """Wait for all cells that were begun."""


Step = Load[Side] | Unload[Side] | Start[Side] | Wait


class LoadOrder(Generic[Side]):
    """The steps that run each of some cells once, with at most `most_loaded` sides at a time."""

    def __init__(self, cells: Sequence[tuple[Side, ...]], most_loaded: int) -> None:
        self._waiting = dict.fromkeys(cells)
        self._cells_of: dict[Side, list[tuple[Side, ...]]] = {}
        for cell in cells:
            for side in dict.fromkeys(cell):
                self._cells_of.setdefault(side, []).append(cell)
        self._most_loaded = max(2, most_loaded)
        self._loaded: list[Side] = []
        self._held_back: list[tuple[Side, ...]] = []
        self._refused = False

    def steps(self) -> Iterator[Step[Side]]:
        while self._waiting:
            cell = self._next(self._loaded)
            for side in dict.fromkeys(cell):
                if side not in self._loaded:
                    yield from self._load(side, cell)
        yield from self._flush()

    def refuse(self) -> None:
        """Note that the last `Load` did not fit. The next steps unload something, and try it again."""
        self._refused = True

    def _next(self, loaded: Sequence[Side]) -> tuple[Side, ...]:
        """The first cell that lacks a side: among those of the longest-loaded side, if any."""
        for cells in (*(self._cells_of[side] for side in loaded), self._waiting):
            for cell in cells:
                if cell in self._waiting and not all(side in loaded for side in cell):
                    return cell
        return ()

    def _load(self, side: Side, cell: tuple[Side, ...]) -> Iterator[Step[Side]]:
        with_it = [*self._loaded, side]
        coming = next((other for other in self._next(with_it) if other not in with_it), None)
        while True:
            spare = [other for other in self._loaded if other not in cell]
            if len(self._loaded) < self._most_loaded:
                self._refused = False
                yield Load(side, cell, not spare, coming)
                if not self._refused:
                    break
            yield from self._flush()
            done = [
                other for other in spare if not any(user in self._waiting for user in self._cells_of[other])
            ]
            for leaving in done or spare[-1:]:
                self._loaded.remove(leaving)
                yield Unload(leaving)
        self._loaded.append(side)
        for ready in self._cells_of[side]:
            if ready in self._waiting and all(member in self._loaded for member in ready):
                del self._waiting[ready]
                # A stack is probed while the next one builds. Pairs wait, as their time-outs need quiet.
                if len(ready) == 1:
                    yield Start(ready)
                else:
                    self._held_back.append(ready)

    def _flush(self) -> Iterator[Step[Side]]:
        # A stack's pair with itself first imports in a second sandbox, which can go on while others wait.
        for cell in sorted(self._held_back, key=lambda cell: cell[0] == cell[1]):
            yield Start(cell)
        self._held_back.clear()
        yield Wait()
