"""Ambiguous versions, settled by a report's fingerprints or by the pins of its other versions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stackshake.catalogue import release_index
from stackshake.reports.fingerprint import Clue, best_match
from stackshake.reports.infer import INDEXED, pins_of
from stackshake.reports.model import Version
from stackshake.util.versions import agree

# The first of each pair pins the second.
_PINNED = (
    ("vllm", "torch"),
    ("vllm_ascend", "torch"),
    ("vllm_ascend", "torch_npu"),
    ("torch_npu", "torch"),
    ("torch", "nccl"),
)


def settle(
    stated: Mapping[str, Version], clues: Sequence[Clue], accelerator: str | None
) -> dict[str, Version]:
    """The stated versions, with each tie resolved that the evidence decides."""
    versions = dict(stated)
    ties = [key for key, version in stated.items() if version.ambiguous]
    # Twice, as one settled tie can settle another.
    for key in ties * 2:
        tie = versions[key]
        if not tie.ambiguous:
            continue
        rivals = (tie.value, *tie.candidates)
        # The index knows nothing of a development build, so it cannot rule one out.
        if key in INDEXED and any(
            "dev" in rival or not release_index.matching(key, rival) for rival in rivals
        ):
            continue
        for allowed, reason in _evidence(key, versions, clues, accelerator):
            left = [rival for rival in rivals if any(agree(rival.partition("+")[0], one) for one in allowed)]
            if len(left) == 1:
                evidence = f"of {' and '.join(rivals)}, which the report names alike, the one that {reason}"
                versions[key] = replace(tie, value=left[0], evidence=evidence, candidates=(), ambiguous=False)
                break
    return versions


def _evidence(
    key: str, versions: Mapping[str, Version], clues: Sequence[Clue], accelerator: str | None
) -> Iterator[tuple[Sequence[str], str]]:
    """The releases of `key` that each piece of evidence allows, the most trusted first."""
    releases = {
        name: release_index.matching(name, versions[name].value)
        for name in INDEXED
        if name in versions and not versions[name].ambiguous
    }
    for name in INDEXED:
        if name not in releases and (match := best_match(name, clues)):
            releases[name] = list(match.releases)
            if name == key:
                yield match.releases, f"ran: {match.evidence}"
    for upper, lower in _PINNED:
        # vLLM's own pins hold only for its CUDA build.
        if key not in (upper, lower) or (upper == "vllm" and accelerator not in (None, "cuda")):
            continue
        pins = pins_of(upper, lower)
        if key == lower and releases.get(upper):
            yield [pin for release in releases[upper] for pin in pins[release]], f"the report's {upper} pins"
        elif key == upper and lower in versions and not versions[lower].ambiguous:
            value = versions[lower].value.partition("+")[0]
            fitting = [release for release in pins if any(agree(pin, value) for pin in pins[release])]
            yield fitting, f"pins {lower} {value}"
