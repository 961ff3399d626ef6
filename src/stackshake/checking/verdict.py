"""What the shipped facts and recorded results say of one stack, or of a trainer and a server."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from stackshake.catalogue import api_index
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import StackRole
from stackshake.checking.machine import unfit_wheels
from stackshake.checking.model import Check, Finding, Measurement, NoData, Versions, answer_of
from stackshake.checking.needs import unmet_needs
from stackshake.checking.pins import conflicts, unmet_requirements
from stackshake.checking.protocol import mismatches
from stackshake.checking.records import Records
from stackshake.checking.releases import Side, component, pins, releases, side_of
from stackshake.checking.rules import clashes, server_faults

_ORDER = ("measured", "source", "metadata", "rule")


def check(
    versions: Versions,
    server: Versions | None = None,
    *,
    records: Records | None = None,
    accelerator: str | None = None,
    role: StackRole = "both",
) -> Check:
    """The check of these versions, with no network. With `server`, `versions` are the trainer's.

    Without `records`, nothing counts as measured. The accelerator is by default the one that the keys imply.
    `role` is that of a single stack.
    """
    return check_sides(sides_of(versions, server, accelerator, role), records)


def sides_of(
    versions: Versions, server: Versions | None, accelerator: str | None, role: StackRole = "both"
) -> tuple[Side, ...]:
    if server is None:
        return (side_of("stack" if role == "both" else role, versions, accelerator),)
    # A side that names only a framework is for the other's accelerator.
    shared = accelerator or side_of("stack", {**versions, **server}).accelerator
    return side_of("trainer", versions, shared), side_of("server", server, shared)


def check_sides(sides: Sequence[Side], records: Records | None) -> Check:
    return _check_sides(tuple(sides), records)


@functools.lru_cache(maxsize=16384)
def _check_sides(sides: tuple[Side, ...], records: Records | None) -> Check:
    read = [finding for side in sides for finding in _of_one(side)]
    if len(sides) == 2:
        read += [*mismatches(*sides), *clashes(*sides)]
    matches = list(records.matching(*sides)) if records else []
    measured = tuple(match.measurement for match in matches)
    found = [finding for match in matches for finding in match.failures]
    found += [finding for finding in read if not any(_refutes(run, finding) for run in measured)]
    no_data = [missing for side in sides for missing in _no_data(side, measured)]
    return checked(found, measured, no_data)


def checked(found: Iterable[Finding], measured: Sequence[Measurement], no_data: Sequence[NoData]) -> Check:
    """The check that these findings come to, with the firmest evidence first."""
    ordered = sorted(found, key=lambda finding: _ORDER.index(finding.basis))
    findings = tuple(finding for finding in ordered if not finding.warning)
    return Check(
        answer=answer_of(findings, no_data),
        findings=findings,
        warnings=tuple(finding for finding in ordered if finding.warning),
        measured=tuple(measured),
        no_data=tuple(no_data),
    )


@functools.lru_cache(maxsize=16384)
def _of_one(side: Side) -> list[Finding]:
    own_server = mismatches(side, side) if side.name == "stack" else []
    declared = [*unmet_requirements(side), *conflicts(side), *unfit_wheels(side)]
    return [*unmet_needs(side), *own_server, *server_faults(side), *declared]


def _refutes(measurement: Measurement, finding: Finding) -> bool:
    """Whether the probe that would show a finding has passed on these very versions."""
    if finding.warning or finding.basis == "metadata" or finding.probe not in measurement.passed:
        return False
    return measurement.side == finding.side and not any(
        key in measurement.lacks for _, key in finding.involves
    )


def _no_data(side: Side, measured: Sequence[Measurement]) -> Iterator[NoData]:
    """The given packages that are neither indexed nor part of a recorded run of this very stack."""
    packages = {key: version for key, version in side.given.items() if component(key).module}
    packages |= {name: version for name, version in side.others.items() if not _carries_library(name)}
    if not packages:
        yield NoData(side=side.name, package="", version="", decides=True, reason="no package is named")
    if any(run.side in (side.name, "pair") and not run.lacks for run in measured):
        packages = {key: version for key, version in packages.items() if key in side.others}
    with_needs = [key for key in side.versions if api_index.releases(key)]
    vllm_pins = pins("vllm", side.versions.get("vllm", ""), side.accelerator)
    for key, version in packages.items():
        # An old vLLM is known by its pins, which say nothing of a framework on it.
        indexed = api_index.releases(key) if key in with_needs and len(with_needs) > 1 else releases(key)
        if version not in indexed and not (key in api_index.BUILT_FOR_TORCH and key in vllm_pins):
            yield NoData(side=side.name, package=key, version=version, decides=True)


def _carries_library(name: str) -> bool:
    """Whether this is a wheel of NCCL or the like, which is judged under its component's key."""
    return any(library.replaceable and library.wheels_among([name]) for library in COMPONENTS.values())
