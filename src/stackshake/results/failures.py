"""A cell's failures as fields: which probe, which failure, and which packages are blamed."""

import re
from dataclasses import dataclass, replace

from stackshake.results.facts import BROKEN, failed_probes, roles, supported_verdict
from stackshake.results.model import Cell
from stackshake.results.versions import cell_versions, mentioned

# `protocol` ends each failure with the versions of both sides, whichever package is at fault.
_BOTH_SIDES = re.compile(r"\(trainer: [^()]*; server: [^()]*\)")


@dataclass(frozen=True, kw_only=True)
class RecordedFailure:
    """One cause of a cell's `fail` or `unbuildable`."""

    probe: str  # empty where the stack did not install, or no probe is named
    failure: str  # an id from the catalogue, "unbuildable" or "unknown"
    detail: str  # for people to read
    blames: tuple[str, ...]  # the `package_key` of each package that the error names
    source_only: bool = False  # a package has no wheel, and pip would try to build its source


def failures_of(cell: Cell) -> list[RecordedFailure]:
    """The cell's failures, less those that only follow from another. Empty unless the cell is broken."""
    if supported_verdict(cell) not in BROKEN:
        return []
    cell = with_blame(cell)
    found = [
        RecordedFailure(
            probe=probe.name,
            failure=probe.failure or "unknown",
            detail=probe.detail,
            blames=probe.blames or (),
        )
        for probe in failed_probes(cell)
        if not probe.blocked_by
    ]
    if found:
        return found
    whole = RecordedFailure(
        probe="",
        failure="unbuildable" if cell.verdict == "unbuildable" else "unknown",
        detail=cell.detail,
        blames=cell.blames or (),
        source_only=cell.source_only,
    )
    return [whole]


def with_blame(cell: Cell) -> Cell:
    """The cell with `blames` on each failure that has none, taken from the packages that its error names.

    New cells pass through here once, before they are stored. Results of release 0.1 lack the fields,
    and this is their migration.
    """
    if supported_verdict(cell) not in BROKEN:
        return cell
    packages = {name for role in roles(cell) for name in cell_versions(cell, role)}

    def named_in(error: str) -> tuple[str, ...]:
        return tuple(sorted(mentioned(_BOTH_SIDES.sub("", error), packages)))

    probes = tuple(
        replace(probe, blames=named_in(probe.detail))
        if probe.status == "fail" and probe.blames is None
        else probe
        for probe in cell.probes
    )
    if cell.blames is not None:
        return replace(cell, probes=probes)
    return replace(
        cell,
        probes=probes,
        blames=named_in(cell.detail),
        source_only=cell.verdict == "unbuildable" and cell.detail.endswith("has no wheel"),
    )
