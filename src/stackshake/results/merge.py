"""Joining results. Nothing here depends on the order in which cells arrive."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from stackshake.results.facts import is_postdated, moment, roles, seen_versions, supported_verdict
from stackshake.results.masking import masker
from stackshake.results.model import MEASURED, Cell, CellSide, Hardware
from stackshake.results.store import cell_path, load_results, write_cell
from stackshake.util.files import digest

# Where results go that are for other cells or inputs than the matrix file's. Readers skip hidden folders.
OUTDATED = ".outdated"

# Between cells of one date, the less hopeful one stands.
_DOUBT = {"pass": 0, "partial": 1, "untested": 2, "error": 3, "unbuildable": 4, "fail": 5}
_CELL_FILE = re.compile(r"(stack|pair|drill)-.*\.[0-9a-f]{12}\.json")
_Key = TypeVar("_Key")


def merge(cells: Iterable[Cell]) -> list[Cell]:
    """One cell for each id, hardware and inputs: the newest measurement, else the newest attempt."""
    kept = []
    for _, namesakes in sorted(_grouped(cells, lambda cell: (cell.kind, cell.id)).items()):
        measured = [cell for cell in namesakes if cell.verdict in MEASURED]
        standing = (cell for cell in namesakes if not any(_answers(other, cell) for other in measured))
        groups = _grouped(standing, lambda cell: (cell.hardware.label, _inputs(cell)))
        kept += [_newest(group) for _, group in sorted(groups.items())]
    return kept


def current(cells: Iterable[Cell]) -> list[Cell]:
    """One cell for each id and hardware: that of the inputs that were tried last."""
    newest = [_newest(group) for group in _grouped(merge(cells), _place).values()]
    stacks = {(cell.id, cell.hardware.label): cell for cell in newest if cell.kind == "stack"}
    return [_unless_outdated(cell, stacks) if cell.kind == "pair" else cell for cell in newest]


def write_merged(folder: Path, cells: Sequence[Cell], outdated: Sequence[Cell], held: Iterable[Cell]) -> None:
    """Make `folder` hold `cells` in place of those that it `held`. What a run has added since then stays."""
    written = _write(folder, cells)
    _write(folder / OUTDATED, outdated, apart=True)
    merged = {(_place(cell), cell.time) for cell in held}
    for path in set(folder.iterdir()) - written:
        if _CELL_FILE.fullmatch(path.name) and path.is_file():
            loaded = load_results([path])
            if not loaded.damaged and all((_place(cell), cell.time) in merged for cell in loaded.cells):
                path.unlink()


def retire(folder: Path, planned: Collection[tuple[str, str]]) -> list[Cell]:
    """Move the stacks and pairs whose kind and id are not `planned` into `OUTDATED`, and return them."""
    retired: list[Cell] = []
    for path in sorted(folder.iterdir()):
        if not _CELL_FILE.fullmatch(path.name) or not path.is_file():
            continue
        loaded = load_results([path])
        kept = any(cell.kind == "drill" or (cell.kind, cell.id) in planned for cell in loaded.cells)
        if loaded.cells and not loaded.damaged and not kept:
            target = folder / OUTDATED / path.name
            target.parent.mkdir(exist_ok=True)
            if target.exists():  # retired before: the newer one takes the name
                target.rename(target.with_suffix(f".{digest(target.read_bytes().hex())[:12]}.json"))
            path.rename(target)
            retired += loaded.cells
    return retired


def _write(folder: Path, cells: Sequence[Cell], apart: bool = False) -> set[Path]:
    mask = masker()
    written = set()
    for group in _grouped(cells, _place).values():
        newest = _newest(group)
        for cell in group:
            path = cell_path(folder, cell.kind, cell.id, cell.hardware)
            if apart or cell is not newest:
                path = path.with_suffix(f".{digest(_inputs(cell))[:12]}.json")
            write_cell(path, mask(cell))
            written.add(path)
    return written


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], _Key]) -> dict[_Key, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return groups


def _place(cell: Cell) -> tuple[str, str, str]:
    return cell.kind, cell.id, cell.hardware.label


def _versions(cell: Cell) -> set[tuple[str, str, str]]:
    return {(role, *item) for role in roles(cell) for item in seen_versions(cell, role).items()}


def _inputs(cell: Cell) -> str:
    """The hash of the inputs; for a writer that gives none, the versions are all that tells them apart."""
    return (cell.inputs or repr(sorted(_versions(cell)))) + cell.setup


def _answers(measurement: Cell, attempt: Cell) -> bool:
    """Whether `attempt` measured nothing, and `measurement` is the result that it was after."""
    if attempt.verdict in MEASURED or attempt.inputs != measurement.inputs:
        return False
    if attempt.setup and measurement.setup and attempt.setup != measurement.setup:
        return False
    if attempt.hardware != Hardware() and attempt.hardware.label != measurement.hardware.label:
        return False
    return bool(attempt.inputs) or _versions(attempt) <= _versions(measurement)


def _newest(cells: Sequence[Cell]) -> Cell:
    if len(cells) == 1:
        return cells[0]
    return max(
        cells,
        key=lambda cell: (
            moment(cell),
            _DOUBT[supported_verdict(cell)],
            not cell.cached,
            digest(asdict(cell)),
        ),
    )


def _state(side: CellSide) -> tuple[str, str] | None:
    return (side.local.env, side.local.installed) if side.local else None


def _unless_outdated(pair: Cell, stacks: Mapping[tuple[str, str], Cell]) -> Cell:
    """A pair says nothing of a stack that has been given another lock or image since."""
    for role, name in roles(pair).items():
        stack = stacks.get((name, pair.hardware.label))
        then, now = pair.sides.get(role), stack.sides.get("stack") if stack else None
        if not (stack and then and now) or pair.verdict not in MEASURED:
            continue
        if moment(stack) < moment(pair) and not is_postdated(stack):
            continue
        relocked = then.lock and now.lock and then.lock != now.lock
        replaced = not then.lock and then.image and now.image and then.image != now.image
        edited = then.entry and now.entry and then.entry != now.entry
        edited = edited and (not now.lock or then.entry.get("env") != now.entry.get("env"))
        signed_alike = then.local and now.local and then.local.machine == now.local.machine
        if relocked or replaced or edited or (signed_alike and _state(then) != _state(now)):
            detail = f"{name} has changed since this pair was run"
            blank = replace(pair, probes=(), predictions=(), notes=(), known=None, sides={}, log="", key="")
            return replace(blank, verdict="untested", detail=detail)
    return pair
