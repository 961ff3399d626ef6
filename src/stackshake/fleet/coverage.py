"""Holding the shards' results against the plan, so that what is missing shows."""

import shlex
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from stackshake.matrix.model import Selection, Stack
from stackshake.results.facts import is_foreign, seen_versions
from stackshake.results.masking import masker
from stackshake.results.model import MEASURED, Cell, Side

PlannedInputs = Mapping[tuple[str, str], Set[str]]


@dataclass(frozen=True, kw_only=True)
class Coverage:
    found: tuple[Cell, ...]
    missing: tuple[Cell, ...]  # an `untested` cell for each planned one that has no result
    outdated: tuple[Cell, ...]  # results for other inputs, or for cells that are not planned


def cover(cells: Iterable[Cell], selection: Selection, inputs: PlannedInputs) -> Coverage:
    mask = masker()
    planned = {(cell.kind, cell.id): cell for cell in map(mask, _planned(selection, inputs))}
    found, outdated = [], []
    for cell in cells:
        wanted = planned.get((cell.kind, cell.id))
        if cell.kind == "drill" or (
            wanted and _is_for(cell, wanted, inputs.get((cell.kind, cell.id), set()))
        ):
            found.append(cell)
        else:
            outdated.append(cell)
    # A runner records the stacks of another accelerator as untested. That is no result from their own shard.
    answered = {(cell.kind, cell.id) for cell in found if not is_foreign(cell)}
    stale = {(cell.kind, cell.id) for cell in outdated}
    missing = tuple(
        replace(cell, detail=f"{cell.detail}; the only results are for other inputs")
        if key in stale
        else cell
        for key, cell in planned.items()
        if key not in answered
    )
    return Coverage(found=tuple(found), missing=missing, outdated=tuple(outdated))


def _planned(selection: Selection, inputs: PlannedInputs) -> Iterable[Cell]:
    def untested(cell: Cell, **stacks: Stack) -> Cell:
        return replace(
            cell,
            accelerator=next(iter(stacks.values())).accelerator,
            detail="no shard reported this cell",
            sides={role: Side(stack=stack.id, entry=stack.entry()) for role, stack in stacks.items()},
            inputs=min(inputs.get((cell.kind, cell.id), ()), default=""),
            command=shlex.join(["stackshake", "matrix", "--only", cell.id]),
        )

    for stack in selection.stacks:
        yield untested(Cell(kind="stack", id=stack.id, verdict="untested"), stack=stack)
    for pair in selection.pairs:
        cell = Cell(
            kind="pair", id=pair.id, verdict="untested", trainer=pair.trainer.id, server=pair.server.id
        )
        yield untested(cell, trainer=pair.trainer, server=pair.server)


def _is_for(cell: Cell, wanted: Cell, hashes: Set[str]) -> bool:
    if hashes and cell.inputs:
        return cell.inputs in hashes
    if cell.verdict not in MEASURED:
        return True
    # With no hash to go by, the cell must at least agree with what the matrix file asks for.
    for role, side in wanted.sides.items():
        recorded = cell.sides.get(role)
        if recorded and recorded.entry:
            if recorded.entry != side.entry:
                return False
        elif any(_differs(side.entry.get(name), seen) for name, seen in seen_versions(cell, role).items()):
            return False
    return True


def _differs(asked: object, seen: str) -> bool:
    if not isinstance(asked, str) or not asked[:1].isdigit():
        return False
    return not f"{seen.lower()}.".replace("+", ".").startswith(f"{asked.lower()}.".replace("+", "."))
