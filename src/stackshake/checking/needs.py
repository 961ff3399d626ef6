"""What the releases of one stack need of one another, as the index has read it from their source."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import api_index
from stackshake.catalogue.api_index import Need
from stackshake.catalogue.components import distribution
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side, accepts
from stackshake.frameworks import FRAMEWORKS

# What an install brings along in a release of its own choice, starting with the one that needs the other.
_LEFT_OPEN = ("trl", "transformers")


def unmet_needs(side: Side) -> list[Finding]:
    """The findings on one side. A dependency that is not given breaks it only if all its releases do."""
    return [*_with_open(side, _LEFT_OPEN), *_undeclared(side)]


def _undeclared(side: Side) -> Iterator[Finding]:
    for key, version in side.given.items():
        release = api_index.releases(key).get(version)
        if not release:
            continue
        for name in release.undeclared:
            if name in side.others:
                continue
            yield Finding(
                failure="import-error",
                basis="source",
                kind="undeclared",
                package=distribution(key),
                provider=name,
                symbol=name.replace("-", "_"),
                detail=f"install {name}: {side.title(key)} does not load without it, and does not require it",
                involves=side.involves(key),
                probe="framework",
                warning=True,
            )


def _with_open(side: Side, keys: Sequence[str]) -> list[Finding]:
    if not keys:
        return _unmet(side)
    key, ranges = keys[0], _ranges(side, keys[0])
    if key in side.versions or not ranges:
        return _with_open(side, keys[1:])
    # The search through a framework's releases is slow, and cannot mend what breaks without it.
    if keys[1:] and _breaks(without := _with_open(side, keys[1:])):
        return without
    allowed = _allowed(key, tuple(ranges.values()))
    if not allowed:
        asking = {holder: declared for holder, declared in ranges.items() if declared}
        detail = " and ".join(f"{side.title(holder)} requires {key}{asking[holder]}" for holder in asking)
        finding = Finding(
            failure="mixed-install",
            basis="metadata",
            kind="requirement",
            package=distribution(next(iter(asking))),
            provider=distribution(key),
            symbol=distribution(key),
            detail=f"{detail}, which no release meets",
            involves=side.involves(*ranges),
            probe="install",
        )
        return [finding, *_with_open(side, keys[1:])]

    def having(version: str) -> list[Finding]:
        pinned_by = {**side.pinned_by, key: next(iter(ranges))}
        return _with_open(
            replace(side, versions={**side.versions, key: version}, pinned_by=pinned_by), keys[1:]
        )

    newest = having(allowed[0])
    settled = _breaks(_unmet(side)) if _breaks(newest) else set()
    caused = [finding for finding in newest if not finding.warning and finding.id not in settled]
    if not caused:
        return newest
    rest = [finding for finding in newest if finding not in caused]
    if keys[1:]:
        sound = next((version for version in allowed if _breaks(having(version)) <= settled), None)
    else:
        needs = [need for _, _, need, warning in _needs(side) if need.of == key and not warning]
        sound = next(
            (version for version in allowed if not any(_is_unmet(need, version) for need in needs)), None
        )
    involves = side.involves(*ranges)
    if sound:
        advice = f"an install may pick {key} {allowed[0]}, so pin {key} {sound}"
        detail = f"{advice}: {caused[0].detail}"
        return [*rest, replace(caused[0], detail=detail, warning=True, open_pin=(key, sound))]
    first, *others = (
        replace(finding, involves=tuple(dict.fromkeys(finding.involves + involves))) for finding in caused
    )
    ending = f". No {key} that {' and '.join(map(side.title, ranges))} would take works here"
    return [*rest, replace(first, detail=first.detail + ending), *others]


def _breaks(findings: Sequence[Finding]) -> set[str]:
    """The ids of those that are no mere warnings."""
    return {finding.id for finding in findings if not finding.warning}


def _ranges(side: Side, target: str) -> dict[str, str]:
    """By each package that requires `target`, the range that it declares."""
    releases = ((key, api_index.releases(key).get(version)) for key, version in side.versions.items())
    return {
        key: release.requires[target] for key, release in releases if release and target in release.requires
    }


@functools.lru_cache(maxsize=4096)
def _allowed(key: str, ranges: tuple[str, ...]) -> list[str]:
    """Newest first. An install takes a withdrawn release only where no other will do."""
    known = api_index.releases(key)
    fitting = [version for version in reversed(list(known)) if all(accepts(one, version) for one in ranges)]
    return [version for version in fitting if not known[version].withdrawn] or fitting


@functools.lru_cache(maxsize=1 << 16)
def _is_unmet(need: Need, version: str) -> bool:
    return api_index.within(need.of, version, need.unmet)


def _needs(side: Side) -> Iterator[tuple[str, str, Need, bool]]:
    """Each need that applies, after the framework that is run and the package that has the need.

    Last comes whether it is only a warning.
    """
    roles: Sequence[str] = ("trainer", "server") if side.name == "stack" else (side.name,)
    if side.name == "stack" and "vllm" not in side.versions:
        roles = ("alone",)
    present = {
        key: found for key in FRAMEWORKS if (found := api_index.releases(key).get(side.versions.get(key, "")))
    }
    beneath = {key for release in present.values() for key in release.imports}
    for key, release in present.items():
        # Under ms-swift, TRL's own trainer and server need not load.
        own = [(key, need) for need in release.needs] if key in side.given or key not in beneath else []
        borrowed = [
            (other, need)
            for other, names in release.imports.items()
            if other in present
            for role in roles
            for need in present[other].needs_of_imports.get(names.get(role, ""), ())
        ]
        for holder, need in (*own, *borrowed):
            mended = need.unless and (need.unless in side.versions or side.accelerator != DEFAULT.name)
            if need.role in roles and not mended:
                yield key, holder, need, key in beneath


def _unmet(side: Side) -> list[Finding]:
    found: dict[str, Finding] = {}
    for key, holder, need, warning in _needs(side):
        if not _is_unmet(need, side.versions.get(need.of, "")):
            continue
        version = side.versions[need.of]
        last, first = _offered_around(need, version)
        detail = f"{side.title(holder)} {_sentence(need, version, last, first)}"
        if holder != key:
            detail += f"; {side.title(key)} loads that part of it"
        elif warning:
            detail += f". That stops only {distribution(key)}'s own {need.role.replace('alone', 'trainer')}"
        finding = Finding(
            failure=need.failure,
            basis="source",
            kind=need.kind,
            package=distribution(holder),
            provider=distribution(need.of),
            symbol=need.symbol,
            file=need.where.replace(".", "/") + ".py",
            last_with=last,
            first_with=first,
            detail=detail,
            involves=side.involves(need.of, holder, key),
            probe="tokenizer" if holder == "vllm" else "framework",
            warning=warning,
        )
        earlier = found.get(finding.id)
        if not earlier or (earlier.warning and not warning):
            found[finding.id] = finding
    return list(found.values())


def _offered_around(need: Need, version: str) -> tuple[str, str]:
    """The nearest older and newer release that meet a need, or nothing for either."""
    order = api_index.places(need.of)
    earlier = [last for _, last in need.offered if order[last] < order[version]]
    later = [first for first, _ in need.offered if order[first] > order[version]]
    return earlier[-1] if earlier else "", later[0] if later else ""


def _sentence(need: Need, version: str, last: str, first: str) -> str:
    name = distribution(need.of)
    if need.kind in ("import", "attribute") and not need.unless:
        if last:
            return f"{need.what}, last in {name} {last}"
        if first:
            return f"{need.what}, first in {name} {first}"
        return f"{need.what}, which no indexed release of {name} has"
    sentence = f"{need.what}, with {name} {version}"
    if last:
        return f"{sentence} (it works up to {last})"
    return f"{sentence} (it works from {first})" if first else sentence
