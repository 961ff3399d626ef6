"""Holding the shards' results against the plan, so that what is missing shows."""

import shlex
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from stackshake.accelerators import DEFAULT
from stackshake.catalogue.probes import TOPOLOGIES, ProbeSpec, roles_of
from stackshake.frameworks import built_in
from stackshake.matrix.model import Matrix, Selection, Stack
from stackshake.matrix.select import select
from stackshake.pipeline.keys import planned_inputs, planned_setups, released_inputs
from stackshake.probing.user_probes import read_user_probes
from stackshake.results.facts import is_foreign, seen_versions
from stackshake.results.masking import masker
from stackshake.results.model import MEASURED, Cell, CellSide

PlannedInputs = Mapping[tuple[str, str], Set[str]]


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """A matrix's planned cells, as found, missing or outdated among some results."""

    found: tuple[Cell, ...]
    missing: tuple[Cell, ...]  # an `untested` cell for each planned one that has no result
    outdated: tuple[Cell, ...]  # results for other inputs, or for cells that are not planned


def cover_matrix(cells: Iterable[Cell], matrix: Matrix) -> Coverage:
    """Which cells of a whole matrix the results cover."""
    return cover(cells, select(matrix, ()), planned_inputs(matrix), matrix)


def cover(
    cells: Iterable[Cell], selection: Selection, inputs: PlannedInputs, matrix: Matrix | None = None
) -> Coverage:
    """Which planned cells the results cover.

    With `matrix`, a result must also be for its probes, topology and templates.
    """
    mask, setups = masker(), planned_setups(matrix) if matrix else {}
    planned = {
        (cell.kind, cell.id): mask(replace(cell, setup=setups.get((cell.kind, cell.id), "")))
        for cell in _planned(selection, inputs)
    }
    added = _added_probes(matrix) if matrix else []
    released = released_inputs(matrix) if matrix else {}

    def has_setup(cell: Cell, wanted: Cell) -> bool:
        if not matrix:
            return True
        return cell.setup == wanted.setup if cell.setup else _shows_setup(cell, matrix.topology, added)

    found, outdated = [], []
    for cell in cells:
        key = (cell.kind, cell.id)
        wanted, hashes = planned.get(key), {*inputs.get(key, ()), *released.get(key, ())}
        if cell.kind == "drill" or (wanted and _is_for(cell, wanted, hashes) and has_setup(cell, wanted)):
            found.append(cell)
        else:
            outdated.append(cell)
    # A runner records the stacks of another accelerator as untested. That is no result from their own shard.
    answered = {(cell.kind, cell.id) for cell in found if not is_foreign(cell)}
    stale = {(cell.kind, cell.id) for cell in outdated}
    missing = tuple(
        replace(cell, detail=f"{cell.detail}; the only results are for other inputs or probes")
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
            sides={role: CellSide(stack=stack.id, entry=stack.entry()) for role, stack in stacks.items()},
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


def _added_probes(matrix: Matrix) -> list[ProbeSpec]:
    requested = (probe for probe in built_in(DEFAULT.library) if probe.name in matrix.probes)
    return [*requested, *read_user_probes(matrix.probe_files)]


def _shows_setup(cell: Cell, topology: str, added: Iterable[ProbeSpec]) -> bool:
    """For a cell with no hash of its setup: whether it has this topology, and the probes that apply to it."""
    chosen = cell.topology in TOPOLOGIES and not any(probe.data.get("shared_card") for probe in cell.probes)
    if cell.kind == "pair" and chosen and cell.topology != topology:
        return False
    sides = roles_of(2 if cell.kind == "pair" else 1)
    due = {
        probe.name
        for probe in added
        if cell.kind in probe.kinds
        and all(set(probe.of_role(role).packages) <= seen_versions(cell, role).keys() for role in sides)
    }
    return not cell.probes or due <= {probe.name for probe in cell.probes}


def _differs(asked: object, seen: str) -> bool:
    if not isinstance(asked, str) or not asked[:1].isdigit():
        return False
    return not f"{seen.lower()}.".replace("+", ".").startswith(f"{asked.lower()}.".replace("+", "."))
