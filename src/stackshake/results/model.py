"""The record of one cell, and its JSON form. Fields may be added, each with a default; none is renamed."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

FORMAT = 1
# Free-form data is cut at this many levels, when it is written and when it is read.
DEEPEST = 24
TOO_DEEP = "(nested too deep to record)"

Status = Literal["pass", "fail", "untested"]
Verdict = Literal["pass", "partial", "fail", "unbuildable", "untested", "error"]
# The verdicts that say something about a stack.
MEASURED: frozenset[Verdict] = frozenset({"pass", "partial", "fail", "unbuildable"})


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """What one probe came to."""

    name: str
    status: Status
    seconds: float = 0
    failure: str | None = None  # an id from the catalogue
    detail: str = ""  # one line: the cause, or why it could not run
    log: str = ""  # bounded; the output and stacks of every rank
    blocked_by: str | None = None  # the failed probe that this one depends on
    flaky: bool = False  # failed once, and passed when it was run again unchanged
    known: str | None = None  # the reason that matrix.yaml gives for this known failure
    data: Mapping[str, Any] = field(default_factory=dict)  # transport, bandwidth, a switch that helps
    blames: tuple[str, ...] | None = None  # the packages that a failure names; see `failures.failures_of`


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """What a known rule says of a probe that could not run. Never changes a verdict."""

    probe: str
    failure: str
    detail: str
    fix: str = ""
    claim: str = ""  # the start of `detail`, such as "predicted to fail"
    cause: str = ""  # the rest of it


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The machine on which a cell ran."""

    arch: str = ""
    accelerator: str | None = None  # its name, or None on a machine without cards
    model: str = ""
    count: int = 0
    driver: str = ""

    @property
    def label(self) -> str:
        """Results under different labels are never merged or compared."""
        cards = f"{self.count}x {self.model}, driver {self.driver}" if self.accelerator else "no accelerator"
        return f"{cards}, {self.arch}" if self.arch else cards


@dataclass(frozen=True, kw_only=True)
class LocalState:
    """Hashes of what only the machine of a run can check again. Its secret key signs all but `installed`."""

    machine: str = ""  # equal wherever the key is
    host: str = ""
    env: str = ""  # the values that are not shown
    installed: str = ""  # an `interpreter`'s packages, or an image file


@dataclass(frozen=True, kw_only=True)
class CellSide:
    """One stack as it took part in a cell."""

    stack: str
    entry: Mapping[str, Any] = field(default_factory=dict)  # its item in matrix.yaml
    versions: Mapping[str, str] = field(default_factory=dict)  # as seen inside
    # As locked, else as installed. In stack cells only.
    packages: Mapping[str, str] = field(default_factory=dict)
    runtime: str = ""
    lock: str | None = None  # the lock's hash
    image: str | None = None  # the image's id
    base: str | None = None
    replaced: Mapping[str, str] = field(default_factory=dict)  # the base's versions that the lock replaced
    node: str | None = None  # where a scheduler put it: for the probes on cards, if any ran
    image_name: str | None = None  # by which the image is run or pulled
    # The hash of each package that comes from a file or a repository, where a version does not tell it.
    direct: Mapping[str, str] = field(default_factory=dict)
    local: LocalState | None = None


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The result of one stack, pair or drill."""

    kind: Literal["stack", "pair", "drill"]
    id: str
    verdict: Verdict
    accelerator: str = ""
    trainer: str | None = None
    server: str | None = None
    cached: bool = False
    detail: str = ""  # one line: the first probe that broke, or why nothing ran
    versions: Mapping[str, str] = field(default_factory=dict)  # as seen inside; a pair's are in `sides`
    probes: tuple[ProbeResult, ...] = ()
    predictions: tuple[Prediction, ...] = ()
    notes: tuple[str, ...] = ()
    known: str | None = None  # set where known failures excuse all that failed
    log: str = ""  # of the resolver or the build, where that is what failed
    sides: Mapping[str, CellSide] = field(default_factory=dict)  # "stack", or "trainer" and "server"
    topology: str | None = None
    hardware: Hardware = Hardware()
    inputs: str = ""  # hash of what was asked for (locks, Dockerfiles, env); equal on every machine
    key: str = ""  # hash of all that a reuse depends on; empty where the cell is never reused
    command: str = ""  # reproduces this cell
    time: str = ""  # ISO 8601, UTC
    seconds: float = 0
    setup: str = ""  # hash of the rest that the matrix file decides: probes, topology, a template's includes
    kept: str | None = None  # the verdict of a stored measurement that this attempt did not replace
    blames: tuple[str, ...] | None = None  # as a probe's, for `detail`
    source_only: bool = False  # it is unbuildable as a package has no wheel, but a source


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def document(cells: Iterable[Cell], **extra: object) -> dict[str, object]:
    """A results document: what `--json` prints, and with one cell, what a result file holds."""
    return {**extra, "format": FORMAT, "cells": [asdict(cell) for cell in cells]}
