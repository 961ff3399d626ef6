"""The environments of one report: the one that failed and, if it names one, the one that worked."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.locking.store import LockStore
from stackshake.matrix import values
from stackshake.matrix.model import Matrix, Pair, Stack
from stackshake.pipeline.obstacles import Obstacle
from stackshake.pipeline.recorder import blank_cell
from stackshake.reports.model import Reading
from stackshake.repro.nearest_lock import LockedRequest, lock_nearest
from stackshake.repro.stack_requests import StackRequest, requests_from_report, without_notes
from stackshake.results.masking import masked
from stackshake.results.model import Cell, CellSide, Hardware
from stackshake.util.progress import Progress

STACK_IDS = ("reported", "trainer", "server", "worked", "worked-trainer", "worked-server")
_NOT_INSTALLED = re.compile(r"No module named '\w+'|No package metadata was found|which is not installed")


@dataclass(frozen=True, kw_only=True)
class Rebuild:
    """A report's locked stacks. `reported` and `worked` are by role: "stack", or "trainer" and "server"."""

    reported: Mapping[str, LockedRequest]
    worked: Mapping[str, LockedRequest]
    notes: tuple[str, ...]

    @property
    def sides(self) -> list[LockedRequest]:
        return list(
            {side.stack.id: side for side in (*self.reported.values(), *self.worked.values())}.values()
        )

    def matrix(self, folder: Path) -> Matrix:
        pairs = [_pair(sides) for sides in (self.reported, self.worked) if "server" in sides]
        return Matrix(folder=folder, stacks=tuple(side.stack for side in self.sides), pairs=tuple(pairs))

    def excused(self, cells: Sequence[Cell]) -> list[Cell]:
        """The cells, with no failure counted that a package left out for want of a container may explain."""
        skipped = {side.stack.id: side.lock.left_out for side in self.sides if side.lock}

        def judged(cell: Cell) -> Cell:
            names = dict.fromkeys(name for side in cell.id.split("+") for name in skipped.get(side, ()))
            failed = [probe for probe in cell.probes if probe.status == "fail"]
            lacking = [probe for probe in failed if _NOT_INSTALLED.search(f"{probe.detail}\n{probe.log}")]
            if not names or not lacking:
                return cell
            why = (
                f"{', '.join(names)} can be built only in a container, and {lacking[0].name} misses a package"
            )
            probes = tuple(
                replace(probe, status="untested", failure=None, detail=f"{why}: {probe.detail}")
                if probe in lacking
                else probe
                for probe in cell.probes
            )
            if other := next((probe for probe in failed if probe not in lacking), None):
                return replace(cell, probes=probes, detail=f"{other.name}: {other.detail}")
            return replace(cell, probes=probes, verdict="untested", detail=why)

        return list(map(judged, cells))

    def unrun(self, hardware: Hardware, again: Sequence[str], why: Obstacle) -> list[Cell]:
        """The cells as they stand when nothing is probed. Their versions are the lock's."""
        cells = []
        groups = [{"stack": side} for side in self.sides]
        for sides in groups + [dict(group) for group in (self.reported, self.worked) if "server" in group]:
            obstacle = sides["stack"].obstacle or why if "stack" in sides else why
            described = {role: _side(side) for role, side in sides.items()}
            cell = replace(
                blank_cell([side.stack for side in sides.values()], hardware, again),
                verdict=obstacle.verdict,
                detail=obstacle.detail,
                log=obstacle.log,
                sides=described,
                versions=described["stack"].versions if "stack" in sides else {},
            )
            cells.append(masked(cell))
        return cells


def cells_of(sides: Mapping[str, LockedRequest], cells: Sequence[Cell]) -> list[Cell]:
    ids = [side.stack.id for side in sides.values()]
    return [cell for cell in cells if cell.id in (*ids, "+".join(ids))]


def rebuild(
    reading: Reading, failing: Mapping[str, StackRequest], folder: Path, progress: Progress
) -> Rebuild:
    locks, done, notes = LockStore(folder), list[tuple[StackRequest, LockedRequest]](), list[str]()

    def locked(sides: Mapping[str, StackRequest], single: str, prefix: str) -> dict[str, LockedRequest]:
        alike = all(
            without_notes(request) == without_notes(next(iter(sides.values()))) for request in sides.values()
        )
        result = {}
        for role, request in sides.items():
            side = next((side for other, side in done if other == without_notes(request)), None)
            if not side:
                side = lock_nearest(single if alike else prefix + role, request, locks, progress)
                done.append((without_notes(request), side))
            for note in (part for text in (*request.notes, *side.notes) for part in _parts(text)):
                if (text := f"{side.stack.id}: {note}") not in notes:
                    notes.append(text)
                    progress.say(f"note: {text}")
            result[role] = side
        return result

    reported, worked = locked(failing, "reported", ""), {}
    if reading.worked:
        try:
            good = requests_from_report(reading, worked=True)
            good = {role: replace(request, sources=failing[role].sources) for role, request in good.items()}
        except InputError:
            good = dict(failing)
        if all(without_notes(good[role]) == without_notes(failing[role]) for role in good):
            notes.append(f"what worked ({worked_versions(reading)}) gives no other stack, so it is not built")
        else:
            worked = locked(good, "worked", "worked-")
    return Rebuild(reported=reported, worked=worked, notes=tuple(notes))


def _parts(note: str) -> list[str]:
    """A long list goes on in further notes, as every place that shows one cuts it at some length."""
    return textwrap.wrap(note, 1500, subsequent_indent="and ", break_on_hyphens=False)


def worked_versions(reading: Reading) -> str:
    return ", ".join(f"{key} {value}" for key, value in reading.worked.items())


def locked_versions(stack: Stack, lock: Lock) -> dict[str, str]:
    """The version of each component, as far as the lock tells."""
    found = {key: lock.packages.get(distribution(key)) for key in COMPONENTS}
    found |= {"python": stack.versions["python"], "cann": lock.cann}
    for key in components.only_for(stack.accelerator):
        for name in COMPONENTS[key].wheels_among(lock.packages):
            found[key] = values.version(key, lock.packages[name])
    # The usual build carries its tag inside the wheel, and not in the wheel's name.
    if found["torch"] == stack.versions.get("torch", "").partition("+")[0]:
        found["torch"] = stack.versions["torch"]
    return {key: version for key, version in found.items() if version}


def _pair(sides: Mapping[str, LockedRequest]) -> Pair:
    return Pair(trainer=sides["trainer"].stack, server=sides["server"].stack)


def _side(side: LockedRequest) -> CellSide:
    stack, lock = side.stack, side.lock
    if not lock:
        return CellSide(stack=stack.id, entry=stack.entry())
    versions = locked_versions(stack, lock)
    return CellSide(
        stack=stack.id, entry=stack.entry(), versions=versions, packages=lock.packages, lock=lock.hash
    )
