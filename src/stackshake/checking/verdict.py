"""The check of one stack, or of a trainer and a server."""

import functools
from collections.abc import Iterator, Sequence

from stackshake.catalogue import api_index
from stackshake.catalogue.probes import StackRole
from stackshake.checking.model import Answer, Check, Finding, Measurement, NoData, Versions
from stackshake.checking.needs import unmet_needs
from stackshake.checking.pins import conflicts, unmet_requirements
from stackshake.checking.protocol import mismatches
from stackshake.checking.records import Records
from stackshake.checking.releases import Side, component, pins, releases, side_of
from stackshake.checking.rules import clashes
from stackshake.frameworks import FRAMEWORKS

_ORDER = ("measured", "source", "metadata", "rule")


def check(
    versions: Versions,
    server: Versions | None = None,
    *,
    records: Records | None = None,
    accelerator: str | None = None,
    role: StackRole = "both",
) -> Check:
    """With `server`, `versions` are the trainer's. Without `records`, nothing counts as measured.

    The accelerator is by default the one that the keys imply. `role` is that of a single stack.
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
    read = [finding for side in sides for finding in _of_one(side)]
    if len(sides) == 2:
        read += [*mismatches(*sides), *clashes(*sides)]
    recorded = list(records.of(*sides)) if records else []
    measured = tuple(measurement for measurement, _ in recorded)
    found = [finding for _, failures in recorded for finding in failures]
    found += [each for each in read if not any(_refutes(one, each) for one in measured)]
    found.sort(key=lambda each: _ORDER.index(each.basis))
    findings = tuple(each for each in found if not each.warning)
    no_data = tuple(each for side in sides for each in _no_data(side, measured))
    unknown = any(each.decides for each in no_data) or not all(map(_names_a_package, sides))
    answer: Answer = "breaks" if findings else "unknown" if unknown else "no-known-problem"
    warnings = tuple(each for each in found if each.warning)
    return Check(answer=answer, findings=findings, warnings=warnings, measured=measured, no_data=no_data)


@functools.lru_cache(maxsize=4096)
def _of_one(side: Side) -> list[Finding]:
    own_server = mismatches(side, side) if side.name == "stack" else []
    return [*unmet_needs(side), *own_server, *unmet_requirements(side), *conflicts(side)]


def _refutes(measurement: Measurement, finding: Finding) -> bool:
    """A probe that passed on these very versions outweighs what was read or predicted of it."""
    if finding.warning or finding.basis == "metadata" or finding.probe not in measurement.passed:
        return False
    return measurement.side == finding.side and not any(
        key in measurement.lacks for _, key in finding.involves
    )


def _names_a_package(side: Side) -> bool:
    return any(releases(key) or key in FRAMEWORKS for key in side.given)


def _no_data(side: Side, measured: Sequence[Measurement]) -> Iterator[NoData]:
    """A package such as DeepSpeed, of which no release is indexed, does not make the answer `unknown`."""
    with_needs = [key for key in side.versions if api_index.releases(key)]
    for key, version in side.given.items():
        # An old vLLM is known by its pins, which say nothing of a framework on it.
        indexed = api_index.releases(key) if key in with_needs and len(with_needs) > 1 else releases(key)
        seen = any(each.side in (side.name, "pair") and not each.lacks for each in measured)
        pinned = key in api_index.BUILT_FOR_TORCH and key in pins(
            "vllm", side.versions.get("vllm", ""), side.accelerator
        )
        if component(key).module and version not in indexed and not (seen or pinned):
            yield NoData(
                side=side.name, package=key, version=version, decides=bool(indexed) or key in FRAMEWORKS
            )
