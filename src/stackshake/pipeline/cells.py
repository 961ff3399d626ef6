"""The one maker of cells: from the ids of their stacks, and from what the probes came to."""

from collections.abc import Sequence
from dataclasses import replace

from stackshake.catalogue.probes import roles_of
from stackshake.probing.values import ProbesOutcome
from stackshake.results.model import Cell, CellSide, Hardware, now


def untested_cell(ids: Sequence[str], accelerator: str, hardware: Hardware, command: str) -> Cell:
    """The cell of one stack, or of a trainer and a server, before anything has run."""
    cell = Cell(
        kind="stack",
        id="+".join(ids),
        verdict="untested",
        accelerator=accelerator,
        hardware=hardware,
        command=command,
        time=now(),
    )
    if len(ids) == 2:
        return replace(cell, kind="pair", trainer=ids[0], server=ids[1])
    return cell


def with_sides(cell: Cell, ids: Sequence[str], runtime: str) -> Cell:
    """The cell with a side for each stack, of which no more is known than where it runs."""
    sides = zip(roles_of(len(ids)), ids, strict=True)
    return replace(cell, sides={role: CellSide(stack=name, runtime=runtime) for role, name in sides})


def with_outcome(cell: Cell, outcome: ProbesOutcome, seconds: float) -> Cell:
    """The cell, once its probes have run."""
    sides = {
        role: replace(
            side,
            versions=outcome.versions.get(role, side.versions),
            packages=side.packages or outcome.packages,
            node=outcome.nodes.get(role),
        )
        for role, side in cell.sides.items()
    }
    return replace(
        cell,
        verdict=outcome.verdict,
        detail=outcome.detail,
        probes=outcome.probes,
        predictions=outcome.predictions,
        notes=(*cell.notes, *outcome.notes),
        versions=outcome.versions.get("stack", {}),
        sides=sides,
        topology=outcome.topology,
        seconds=round(seconds, 2),
    )
