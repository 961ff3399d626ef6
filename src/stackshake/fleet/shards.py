"""Dividing cells among shards so that each shard builds few images.

The trainer × server grid is cut into tiles. With the stacks in k bins, a tile holds the pairs between two
bins, in both directions, and so needs about 2/k of the images.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from stackshake.catalogue import components
from stackshake.catalogue.release_index import releases
from stackshake.errors import InputError
from stackshake.matrix.model import Matrix, Selection, Stack

LayerKey = Callable[[Stack], str]


@dataclass
class _Share:
    """Cells, by their place in the selection, and the stacks whose images they need."""

    stacks: list[int] = field(default_factory=list)
    pairs: list[int] = field(default_factory=list)
    images: set[str] = field(default_factory=set)

    @property
    def size(self) -> int:
        return len(self.stacks) + len(self.pairs)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text!r}: give I/N with I from 1 to N, such as 2/3")
    return int(match[1]), int(match[2])


def shard(selection: Selection, index: int, count: int, layer_key: LayerKey | None = None) -> Selection:
    """Shard `index` of `count`, counted from 1. Every shard must be given the same selection and keys."""
    if not 1 <= index <= count:
        raise InputError(f"there is no shard {index} of {count}")
    busy = split(selection, count, layer_key)
    return busy[index - 1] if index <= len(busy) else Selection(stacks=())


def split(selection: Selection, count: int, layer_key: LayerKey | None = None) -> list[Selection]:
    """The shards that have work, in order. Those after them, up to `count`, are empty."""
    groups = _layer_groups(selection, layer_key or _layer_key)
    units = _tiles(selection, groups, count) + _stack_cells(selection, groups)
    shards = [_Share() for _ in range(min(count, len(units)))]
    for unit in sorted(units, key=lambda unit: (-len(unit.images), -unit.size, sorted(unit.images))):
        chosen = min(shards, key=lambda work: _cost(work, unit))
        chosen.stacks += unit.stacks
        chosen.pairs += unit.pairs
        chosen.images |= unit.images
    return [
        Selection(
            stacks=tuple(selection.stacks[place] for place in sorted(work.stacks)),
            pairs=tuple(selection.pairs[place] for place in sorted(work.pairs)),
        )
        for work in shards
        if work.size
    ]


def _cost(work: _Share, unit: _Share) -> tuple[int, int, int]:
    new = len(unit.images - work.images)
    return len(work.images) + new, new, work.size


def _layer_groups(selection: Selection, layer_key: LayerKey) -> list[list[Stack]]:
    stacks = {stack.id: stack for stack in selection.stacks}
    stacks.update((side.id, side) for pair in selection.pairs for side in (pair.trainer, pair.server))
    groups = defaultdict(list)
    for _, stack in sorted(stacks.items()):
        groups[stack.accelerator, layer_key(stack)].append(stack)
    return list(groups.values())


def _stack_cells(selection: Selection, groups: Sequence[Sequence[Stack]]) -> list[_Share]:
    places = {stack.id: place for place, stack in enumerate(selection.stacks)}
    owned = ({stack.id for stack in group if stack.id in places} for group in groups)
    return [_Share(stacks=[places[name] for name in names], images=names) for names in owned if names]


def _tiles(selection: Selection, groups: Sequence[Sequence[Stack]], count: int) -> list[_Share]:
    # The most bins whose k(k-1)/2 two-bin tiles each get a shard of their own.
    bins = (1 + math.isqrt(1 + 8 * count)) // 2
    bin_of: dict[str, int] = {}
    for accelerator in {group[0].accelerator for group in groups}:
        bin_of |= _bins([group for group in groups if group[0].accelerator == accelerator], bins)
    tiles: defaultdict[tuple[object, ...], _Share] = defaultdict(_Share)
    for place, pair in enumerate(selection.pairs):
        sides = (pair.trainer.id, pair.server.id)
        tile = tiles[(pair.accelerator, *sorted(bin_of[side] for side in sides))]
        tile.pairs.append(place)
        tile.images.update(sides)
    return list(tiles.values())


def _bins(groups: Sequence[Sequence[Stack]], count: int) -> dict[str, int]:
    """Even bins. A group stays in one, unless it would fill more than a bin alone."""
    room = math.ceil(sum(map(len, groups)) / count)
    pieces = [group[start : start + room] for group in groups for start in range(0, len(group), room)]
    sizes = [0] * count
    bin_of = {}
    for piece in sorted(pieces, key=len, reverse=True):
        emptiest = sizes.index(min(sizes))
        sizes[emptiest] += len(piece)
        bin_of.update({stack.id: emptiest for stack in piece})
    return bin_of


def layer_key(matrix: Matrix) -> LayerKey:
    """The key that is equal for stacks that share their large layers."""
    return _layer_key


def _layer_key(stack: Stack) -> str:
    # It does not read the locks: one shard may write them before the next works out its share.
    torch = stack.versions.get("torch")
    for name in components.core():
        if not torch and (version := stack.versions.get(name)):
            release = releases(name).get(version)
            torch = (release and release.pins.get("torch")) or f"{name} {version}"
    if file := stack.requirements or stack.dockerfile:
        return f"{file.name} {torch}"
    return stack.image or f"{stack.accelerator} {stack.base or stack.versions.get('python')} {torch}"
