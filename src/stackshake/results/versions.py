"""A cell's versions, and which of them to show."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.results.facts import headline_first, seen_versions
from stackshake.results.model import Cell, CellSide
from stackshake.util.text import normalised_name

_NAME = re.compile(r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?")
# For stacks that nothing else tells apart: how many of the packages that they did not name are shown.
_UNNAMED = 3


@functools.lru_cache(maxsize=4096)
def _dashed(name: str) -> str:
    return normalised_name(name.strip())


def package_key(name: str) -> str:
    """The one spelling of a package's name: a component's key, else its name on an index."""
    dashed = _dashed(name)
    return key if (key := dashed.replace("-", "_")) in COMPONENTS else dashed


def cell_versions(cell: Cell, role: str = "stack", own_cell: Cell | None = None) -> dict[str, str]:
    """One stack's versions by `package_key`: as seen inside, else as locked or installed, else as asked for.

    A pair lists few of them. `own_cell`, the stack cell of this side, adds the rest if it is the same stack.
    """
    side = cell.sides.get(role)
    seen = seen_versions(cell, role)
    versions: dict[str, str] = {}
    if own_cell and own_cell is not cell and _is_same_stack(side, seen, own_cell):
        versions = cell_versions(own_cell)
    if side:
        asked = {key: str(side.entry[key]) for key in COMPONENTS if key in side.entry}
        versions = asked | versions | {package_key(name): version for name, version in side.packages.items()}
    return versions | {package_key(name): version for name, version in seen.items()}


def _is_same_stack(side: CellSide | None, seen: Mapping[str, str], own_cell: Cell) -> bool:
    """Whether nothing tells a pair's side from this stack cell. Two runs may give one id to two stacks."""
    own_side = own_cell.sides.get("stack")
    if side and own_side and side.lock != own_side.lock:
        return False
    own = seen_versions(own_cell)
    return all(own.get(name, version) == version for name, version in seen.items() if name != "driver")


def named_packages(cell: Cell) -> set[str]:
    """The packages that the matrix entries of the cell's stacks name."""
    lists = (side.entry.get("packages") for side in cell.sides.values())
    found = (_NAME.match(str(item)) for items in lists if isinstance(items, list | tuple) for item in items)
    return {package_key(name[0]) for name in found if name}


def mentioned(text: str, packages: Iterable[str]) -> set[str]:
    """Those of `packages` that a text names, as a distribution or in the path of a module."""
    words = set(re.findall(r"[a-z0-9]+(?:[_-][a-z0-9]+)*", text.lower()))
    keys = set(map(package_key, words))
    return {
        name
        for name in packages
        if (key := package_key(name)) in keys or (key in COMPONENTS and COMPONENTS[key].module in words)
    }


def shown_packages(cells: Sequence[Cell], asked: Iterable[str] = ()) -> list[str]:
    """The packages for a table of these stacks: the usual ones, those that differ, and those `asked` for."""
    stacks = [cell_versions(cell) for cell in cells]
    candidates = set(components.packages()).union(*map(named_packages, cells))
    shown = {*components.headline(), *_differing(list(filter(None, stacks)), candidates)}
    alike = defaultdict(list)
    for cell, versions in zip(cells, stacks, strict=True):
        if any(side.packages for side in cell.sides.values()):
            alike[frozenset(item for item in versions.items() if item[0] in shown)].append(versions)
    for group in alike.values():
        unnamed = _differing(group, {name for versions in group for name in versions} - {"driver"})
        shown.update(sorted(unnamed)[:_UNNAMED])
    return sorted(shown | set(map(package_key, asked)), key=headline_first)


def listed(versions: Mapping[str, str], names: Iterable[str], asked: Iterable[str] = ()) -> list[str]:
    """`NAME VERSION` for each of `names` that is there. Of one that was `asked` for, absence is told too."""
    wanted = set(map(package_key, asked)) if versions else set()
    return [f"{name} {versions.get(name, 'absent')}" for name in names if name in versions or name in wanted]


def _differing(stacks: Sequence[Mapping[str, str]], names: Iterable[str]) -> set[str]:
    return {name for name in names if len({versions.get(name) for versions in stacks}) > 1}
