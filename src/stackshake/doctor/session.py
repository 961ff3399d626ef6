"""Probing Pythons that exist, with each outcome as a cell."""

import platform
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stackshake.accelerators import detect_hardware
from stackshake.errors import RunnerError
from stackshake.pipeline.cells import untested_cell, with_outcome, with_sides
from stackshake.probing.drills import DRILLS, Drill
from stackshake.probing.prober import Prober, UnfinishedStack
from stackshake.probing.values import InstalledStack, ProbeOptions, ProbesOutcome
from stackshake.results.failures import with_blame
from stackshake.results.masking import masked
from stackshake.results.model import Cell, Hardware

Tell = Callable[[str], None]


def hardware_or_fault() -> tuple[Hardware, str]:
    """This machine's hardware, or why it cannot be told. The probes on CPU are still worth running then."""
    try:
        return detect_hardware(), ""
    except RunnerError as error:
        return Hardware(arch=platform.machine()), str(error)


class HostSession:
    """One prober on this machine. A fault of the runner ends a cell as `error`, and not the session."""

    def __init__(self, hardware: Hardware, options: ProbeOptions, command: Sequence[str], tell: Tell) -> None:
        self._hardware = hardware
        self._options = options
        self._command = shlex.join(["stackshake", *command])
        self._prober = Prober(hardware, options, progress=tell)
        self._threads = ThreadPoolExecutor(len(DRILLS))

    def __enter__(self) -> "HostSession":
        return self

    def __exit__(self, *_: object) -> None:
        # The prober closes first, so that an interrupt does not wait for the drills that hang.
        self._prober.close()
        self._threads.shutdown()

    def stack(self, subject: InstalledStack) -> Cell:
        return self._cell([subject.id], lambda: self._prober.stack(subject))

    def pair(self, trainer: InstalledStack, server: InstalledStack) -> Cell:
        return self._cell([trainer.id, server.id], lambda: self._prober.pair(trainer, server))

    def pair_not_run(self, alone: Sequence[Cell], outcome: ProbesOutcome) -> Cell:
        """The pair of two stack cells, with an `outcome` that says why it was not probed."""
        versions = {"trainer": alone[0].versions, "server": alone[1].versions}
        outcome = replace(outcome, versions=versions, accelerator=alone[0].accelerator)
        return self._cell([cell.id for cell in alone], lambda: outcome)

    def drills(self, subject: InstalledStack, drills: Sequence[Drill]) -> list[Cell]:
        """These drills, all at once."""
        return list(self._threads.map(lambda drill: self._drill(subject, drill), drills))

    def _drill(self, subject: InstalledStack, drill: Drill) -> Cell:
        fault = replace(drill.injection, ranks=max(drill.injection.ranks, self._options.ranks or 2))

        def probe() -> ProbesOutcome:
            outcome = self._prober.drill(subject, drill.probe, fault)
            # Some drills have a trainer and a server, which are both this stack.
            return replace(outcome, versions={"stack": next(iter(outcome.versions.values()), {})})

        return replace(self._cell([drill.name], probe), kind="drill")

    def _cell(self, ids: Sequence[str], probe: Callable[[], ProbesOutcome]) -> Cell:
        started = time.monotonic()
        try:
            outcome = probe()
        except UnfinishedStack as error:
            outcome = error.outcome
        except RunnerError as error:
            outcome = ProbesOutcome(verdict="error", detail=str(error))
        cell = with_sides(untested_cell(ids, outcome.accelerator, self._hardware, self._command), ids, "host")
        return masked(with_blame(with_outcome(cell, outcome, time.monotonic() - started)))
