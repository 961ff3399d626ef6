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
    """A dependency whose version is not given is a break only if each release that it may have is."""
    return [*_with_open(side, _LEFT_OPEN), *_undeclared(side)]


def _undeclared(side: Side) -> Iterator[Finding]:
    for key, version in side.given.items():
        release = api_index.releases(key).get(version)
        for name in release.undeclared if release else ():
            yield Finding(
                failure="import-error",
                basis="source",
                detail=f"install {name}: {side.title(key)} does not load without it, and does not require it",
                involves=side.involves(key),
                probe="framework",
                warning=True,
                unless=name,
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
        detail = " and ".join(
            f"{side.title(each)} requires {key}{text}" for each, text in ranges.items() if text
        )
        finding = Finding(
            failure="mixed-install",
            basis="metadata",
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
    caused = [each for each in newest if not each.warning and each.detail not in settled]
    if not caused:
        return newest
    rest = [each for each in newest if each not in caused]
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
        return [*rest, replace(caused[0], detail=f"{advice}: {caused[0].detail}", warning=True)]
    ending = f". No {key} that {' and '.join(map(side.title, ranges))} would take works here"
    widened = (replace(each, involves=tuple(dict.fromkeys(each.involves + involves))) for each in caused)
    return [
        *rest,
        *(replace(each, detail=each.detail + ending * (not number)) for number, each in enumerate(widened)),
    ]


def _breaks(findings: Sequence[Finding]) -> set[str]:
    return {each.detail for each in findings if not each.warning}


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
    fitting = [version for version in reversed(list(known)) if all(accepts(each, version) for each in ranges)]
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
    found: dict[tuple[str, str], Finding] = {}
    for key, holder, need, warning in _needs(side):
        if not _is_unmet(need, side.versions.get(need.of, "")):
            continue
        detail = f"{side.title(holder)} {_sentence(need, side.versions[need.of])}"
        if holder != key:
            detail += f"; {side.title(key)} loads that part of it"
        elif warning:
            detail += f". That stops only {distribution(key)}'s own {need.role.replace('alone', 'trainer')}"
        finding = Finding(
            failure=need.failure,
            basis="source",
            detail=detail,
            involves=tuple(dict.fromkeys(side.involves(need.of, holder, key))),
            probe="tokenizer" if holder == "vllm" else "framework",
            warning=warning,
        )
        earlier = found.get((holder, need.what))
        if not earlier or (earlier.warning and not warning):
            found[holder, need.what] = finding
    return list(found.values())


def _sentence(need: Need, version: str) -> str:
    """What is needed, and the release nearest to `version` that offers it."""
    order, name = api_index.places(need.of), distribution(need.of)
    earlier = [last for _, last in need.offered if order[last] < order[version]]
    later = [first for first, _ in need.offered if order[first] > order[version]]
    if need.what.startswith(("imports", "uses")) and not need.unless:
        if earlier:
            return f"{need.what}, last in {name} {earlier[-1]}"
        if later:
            return f"{need.what}, first in {name} {later[0]}"
        return f"{need.what}, which no indexed release of {name} has"
    bound = f"up to {earlier[-1]}" if earlier else f"from {later[0]}" if later else ""
    return f"{need.what}, with {name} {version}" + f" (it works {bound})" * bool(bound)
