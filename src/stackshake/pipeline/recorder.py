"""Making each cell's record, storing it, and finding the one that an earlier run stored."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stackshake import __version__
from stackshake.catalogue.probes import roles_of
from stackshake.errors import RunnerError
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Matrix, Stack
from stackshake.pipeline.cells import untested_cell, with_outcome
from stackshake.pipeline.keys import joined, setup_hash
from stackshake.pipeline.known import with_known
from stackshake.pipeline.local_state import local_state
from stackshake.pipeline.obstacles import Obstacle
from stackshake.pipeline.planning import PlannedStack
from stackshake.probing.values import ProbeOptions, ProbesOutcome
from stackshake.results.attempts import save_attempt, settle_attempt
from stackshake.results.facts import failed_probes, is_postdated
from stackshake.results.failures import with_blame
from stackshake.results.masking import masked
from stackshake.results.merge import OUTDATED
from stackshake.results.model import MEASURED, Cell, CellSide, Hardware, LocalState, ProbeResult
from stackshake.results.store import load_cell, save_cell
from stackshake.util.files import digest

Sides = tuple[PlannedStack, ...]  # a stack, or a trainer and a server


def blank_cell(stacks: Sequence[Stack], hardware: Hardware, again: Sequence[str]) -> Cell:
    """An `untested` cell of these stacks. `again` is the command that runs their matrix."""
    ids = [stack.id for stack in stacks]
    command = shlex.join([*again, "--only", "+".join(ids), "--force"])
    return untested_cell(ids, stacks[0].accelerator, hardware, command)


def _direct_files(lock: Lock) -> dict[str, str]:
    return {pin.name: pin.sha256[:12] for pin in lock.pins if pin.origin}


class CellRecorder:
    """The results of one run, in a results folder."""

    def __init__(self, folder: Path, matrix: Matrix, options: ProbeOptions, again: Sequence[str]) -> None:
        self._folder = folder
        self._matrix = matrix
        self._again = again
        self._probes = options.fingerprint()
        self._local_states: dict[str, LocalState | None] = {}
        self._setups: dict[tuple[Path | None, ...], str] = {}

    def key(self, sides: Sides, of_sides: Sequence[ProbeResult] = ()) -> str:
        """The hash of all that a cell's reuse depends on.

        `of_sides`, here and below, are the known failures of a pair's stacks.
        """
        places = [
            (side.inputs, side.runtime.name, side.runtime.hardware.label, side.plan and side.plan.name)
            for side in sides
        ]
        extras = [
            side.plan and (side.plan.host_folders, side.plan.host_address, side.runtime.identity)
            for side in sides
        ]
        not_run = [probe.name for probe in of_sides]
        hidden = [state.env for side in sides if (state := self._local_state(side.stack))]
        return digest(places, extras, hidden, self._setup(sides), not_run, self._probes, __version__)[:32]

    def reusable(self, sides: Sides, of_sides: Sequence[ProbeResult] = ()) -> Cell | None:
        blank = self._blank(sides)
        stored = load_cell(self._folder, blank.kind, blank.id, blank.hardware)
        # A cell that was retired, and is planned again, comes back.
        cell = stored or load_cell(self._folder / OUTDATED, blank.kind, blank.id, blank.hardware)
        if not cell or cell.verdict not in MEASURED or is_postdated(cell):
            return None
        if cell.key != self.key(sides, of_sides):
            return None
        judged = with_known(cell, self._matrix.known_failures, of_sides)
        if judged != stored:
            self.save(judged)
        with self._writing():
            settle_attempt(self._folder, judged)
        return replace(judged, cached=True)

    def blocked(self, sides: Sides, obstacle: Obstacle) -> Cell:
        cell = replace(
            self._described(sides, [None] * len(sides)),
            verdict=obstacle.verdict,
            detail=obstacle.detail,
            log=obstacle.log,
            known=obstacle.known,
            blames=obstacle.blames,
            source_only=obstacle.source_only,
            key=self.key(sides) if obstacle.lasting else "",
        )
        return self._finished(cell)

    def probed(
        self,
        sides: Sides,
        images: Sequence[str | None],
        outcome: ProbesOutcome,
        seconds: float,
        of_sides: Sequence[ProbeResult] = (),
        image_names: Sequence[str | None] = (),
    ) -> Cell:
        cell = with_outcome(self._described(sides, images), outcome, seconds)
        names = dict(zip(cell.sides, image_names, strict=False))
        cell = replace(
            cell, sides={role: replace(side, image_name=names.get(role)) for role, side in cell.sides.items()}
        )
        # The host's toolkit can change under an unchanged image, and an environment that exists at any time.
        unsteady = any(side.stack.interpreter or (side.plan and side.plan.host_folders) for side in sides)
        if len({id(side.runtime) for side in sides}) > 1:
            # It gets no key, as a firewall between two hosts is no part of any.
            note = f"the server ran on another engine, with {sides[-1].runtime.hardware.label}"
            cell = replace(cell, topology="two-engines", notes=(*cell.notes, note))
        elif outcome.reusable and not unsteady:
            cell = replace(cell, key=self.key(sides, of_sides))
        return self._finished(cell, of_sides)

    def with_kept(self, cell: Cell) -> Cell:
        """The cell, marked if it must not replace the stored measurement of the same inputs."""
        # A probe that was left out for a passing reason, such as busy cards, does not clear its failure.
        unrun = {probe.name for probe in cell.probes if probe.status == "untested" and not cell.key}
        if cell.verdict in MEASURED and not (cell.verdict == "partial" and unrun):
            return cell
        earlier = load_cell(self._folder, cell.kind, cell.id, cell.hardware)
        if not earlier or earlier.verdict not in MEASURED or earlier.inputs != cell.inputs:
            return cell
        if cell.verdict == "partial" and not any(probe.name in unrun for probe in failed_probes(earlier)):
            return cell
        note = f"the stored result, {earlier.verdict} at {earlier.time}, is kept"
        return replace(cell, kept=earlier.verdict, notes=(*cell.notes, note))

    def save(self, cell: Cell) -> None:
        """Store a cell. Where a measurement of the same inputs is kept, it is stored as an attempt."""
        with self._writing():
            if cell.kept or self.with_kept(cell).kept:
                save_attempt(self._folder, cell)
            else:
                save_cell(self._folder, cell)
                settle_attempt(self._folder, cell)

    def note_state(self, stack: Stack) -> None:
        """Look at a stack before it is probed, so that an install during the run outdates its results."""
        self._local_state(stack)

    def _local_state(self, stack: Stack) -> LocalState | None:
        if stack.id not in self._local_states:
            self._local_states[stack.id] = local_state(stack)
        return self._local_states[stack.id]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunnerError(f"cannot write a result to {self._folder}: {error.strerror}") from None

    def _blank(self, sides: Sides) -> Cell:
        return blank_cell([side.stack for side in sides], sides[0].runtime.hardware, self._again)

    def _described(self, sides: Sides, images: Sequence[str | None]) -> Cell:
        described: dict[str, CellSide] = {}
        notes: list[str] = []
        for role, side, image in zip(roles_of(len(sides)), sides, images, strict=True):
            plan, alone = side.plan, role == "stack"
            lock = plan.lock if plan else None
            described[role] = CellSide(
                stack=side.stack.id,
                entry=side.stack.entry(),
                packages=lock.packages if lock and alone else {},
                runtime=side.runtime.name,
                lock=lock.hash if lock else None,
                image=image,
                base=plan.base if plan else None,
                replaced=plan.replaced if plan and alone else {},
                direct=_direct_files(lock) if lock and alone else {},
                local=self._local_state(side.stack),
            )
            if lock and alone:
                notes += lock.notes
            if plan and (alone or plan.emulated):
                notes += plan.notes
        inputs = joined(side.inputs for side in sides)
        return replace(
            self._blank(sides),
            sides=described,
            inputs=inputs,
            setup=self._setup(sides),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _setup(self, sides: Sides) -> str:
        templates = tuple(side.stack.template for side in sides)
        if templates not in self._setups:
            self._setups[templates] = setup_hash(self._matrix, [side.stack for side in sides])
        return self._setups[templates]

    def _finished(self, cell: Cell, of_sides: Sequence[ProbeResult] = ()) -> Cell:
        return masked(with_known(with_blame(cell), self._matrix.known_failures, of_sides))
