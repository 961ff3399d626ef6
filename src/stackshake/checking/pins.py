"""The versions of one stack, held against the ranges and pins that its releases declare."""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from stackshake.catalogue import api_index
from stackshake.catalogue.components import distribution
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side, accepts, component, pins
from stackshake.util.versions import agree, numbers


def unmet_requirements(side: Side) -> Iterator[Finding]:
    for key, version in side.versions.items():
        release = api_index.releases(key).get(version)
        pinned = pins(key, version, side.accelerator)
        for target, pin in pinned.items():
            if finding := _against_pin(side, key, target, pin):
                yield finding
        if not release:
            continue
        for target, declared in release.requires.items():
            # On another accelerator, vLLM is built against that one's torch.
            own_pin = target in ("torch", *api_index.BUILT_FOR_TORCH) and component(key).core is not None
            if target in side.versions and not own_pin and not _fits(target, declared, side.versions[target]):
                detail = f"{side.title(key)} requires {distribution(target)}{declared}, {_has(side, target)}"
                yield _finding(side, key, target, detail)
        for target, declared in release.extras.items():
            if target in side.versions and not accepts(declared, side.versions[target]):
                detail = f"{side.title(key)} declares {target}{declared} in an extra, {_has(side, target)}"
                yield replace(_finding(side, key, target, detail), kind="extra", warning=True)


def conflicts(side: Side) -> Iterator[Finding]:
    """Third packages whose declared ranges have nothing in common, or that are given outside one."""
    found = ((key, api_index.releases(key).get(version)) for key, version in side.given.items())
    ranges = [(key, release.other_ranges) for key, release in found if release]
    for (one, first), (other, second) in itertools.combinations(ranges, 2):
        for name in sorted(first.keys() & second.keys()):
            if not _overlap(first[name], second[name]):
                detail = (
                    f"{side.title(one)} requires {name}{first[name]}, and {side.title(other)} {second[name]}"
                )
                yield replace(_finding(side, one, other, detail), symbol=name)
    for key, declared in ranges:
        for name in sorted(declared.keys() & side.others.keys()):
            if not accepts(declared[name], side.others[name]):
                detail = f"{side.title(key)} requires {name}{declared[name]}, not {side.others[name]}"
                yield _finding(side, key, name, detail)


@functools.lru_cache(maxsize=4096)
def _overlap(one: str, other: str) -> bool:
    """Whether two ranges share a version. It is enough to try their bounds, and what lies just above each."""
    bounds = re.findall(r"\d[\w.]*\w|\d", f"{one},{other}")
    above = (".".join(map(str, (*numbers(bound), 0, 0, 1))) for bound in bounds)
    return any(accepts(one, version) and accepts(other, version) for version in (*bounds, *above, "0.0.1"))


def _fits(target: str, declared: str, version: str) -> bool:
    """Whether a version is in a declared range. Python 3.10 stands for any of its patch releases."""
    series = target == "python" and version.count(".") == 1
    return accepts(declared, version) or (series and accepts(declared, f"{version}.99"))


def _against_pin(side: Side, key: str, target: str, pin: str) -> Finding | None:
    version = side.versions[target]
    # What follows from one release fits together: its recipe may override the pins of its parts.
    if len(set(side.involves(key, target))) == 1 or agree(version, pin):
        return None
    if component(target).module and accepts(f"=={pin}", version):
        return None
    # A library may be swapped on purpose, and a plugin often fits its engine's next patch release.
    loose = component(target).module is None or (
        target == "vllm" and numbers(version)[:2] == numbers(pin)[:2]
    )
    # So may a torch that a vendor or its user built, with vLLM built against it.
    own_build = "+" in version or "dev" in version
    verb = "goes with" if component(target).module is None or target == "vllm" else "pins"
    detail = f"{side.title(key)} {verb} {distribution(target)} {pin}, {_has(side, target)}"
    return replace(_finding(side, key, target, detail), warning=loose or own_build)


def _has(side: Side, target: str) -> str:
    by = side.pinned_by.get(target)
    return f"and {side.title(by)} brings {side.versions[target]}" if by else f"not {side.versions[target]}"


def _finding(side: Side, key: str, target: str, detail: str) -> Finding:
    return Finding(
        failure="mixed-install",
        basis="metadata",
        kind="requirement",
        package=distribution(key),
        provider=distribution(target),
        symbol=distribution(target),
        detail=detail,
        involves=side.involves(target, key),
        probe="install",
    )
