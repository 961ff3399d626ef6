"""One stated value for each key, out of all that a report says of it."""

import re
from collections import Counter
from collections.abc import Sequence

from stackshake.catalogue import release_index
from stackshake.catalogue.components import COMPONENTS
from stackshake.reports.formats import Source
from stackshake.reports.mentions import Mention
from stackshake.reports.model import Version, VersionDisagreement
from stackshake.reports.text import ReportText
from stackshake.util.versions import agree, numbers


def choose(
    text: ReportText, mentions: Sequence[Mention]
) -> tuple[dict[str, Version], list[VersionDisagreement]]:
    versions, conflicts = {}, []
    for key in COMPONENTS:
        own = [mention for mention in mentions if mention.key == key]
        if not own:
            continue
        counts = Counter((mention.value, mention.source) for mention in own)
        own.sort(key=lambda m: (-m.source, -_tiebreak(text, m), -min(counts[m.value, m.source], 3), m.start))
        nearest = best = own[0]
        # The CUDA that torch was built for is not the installed toolkit, even if their numbers begin alike.
        if not (key == "cuda" and nearest.source == Source.RUN):
            for mention in own:
                if agree(best.value, mention.value) and len(mention.value) > len(best.value):
                    best = mention
        fitting = release_index.matching(key, best.value) if len(numbers(best.value)) < 3 else []
        rivals = _rivals(text, own, best)
        versions[key] = Version(
            value=best.value,
            origin="stated",
            evidence=text.quote(best.start, best.end),
            candidates=tuple(rivals or fitting),
            ambiguous=bool(rivals),
        )
        others = {m.value: m for m in reversed(own) if not agree(m.value, best.value)}
        for other in list(reversed(others.values()))[:5]:
            why = (
                "is nearer to what ran" if nearest.source > other.source else "is taken; either may be right"
            )
            detail = (
                f"{key} is {nearest.value} in {nearest.source.label} ({text.place(nearest.start)}) and "
                f"{other.value} in {other.source.label} ({text.place(other.start)}); the first {why}"
            )
            conflicts.append(
                VersionDisagreement(key=key, chosen=best.value, other=other.value, detail=detail)
            )
    return versions, conflicts


def _rivals(text: ReportText, ranked: Sequence[Mention], best: Mention) -> list[str]:
    """The other versions that are stated as firmly as the first, each in its fullest form."""
    first = ranked[0]
    if (first.key, first.source) == ("nccl", Source.RUN):
        return []  # each was loaded by some rank, which is a failure and no doubt
    tied = [m for m in ranked if (m.source, _tiebreak(text, m)) == (first.source, _tiebreak(text, first))]
    rivals: list[str] = []
    for mention in sorted(tied, key=lambda mention: -len(mention.value)):
        if not any(agree(mention.value, value) for value in (best.value, *rivals)):
            rivals.append(mention.value)
    return sorted(rivals[:5], key=numbers)


def _tiebreak(text: ReportText, mention: Mention) -> int:
    """Prefer the NCCL wheel for the newer CUDA, and the Python that holds the stack."""
    if mention.key == "python":
        return bool(re.match(r"\w+-packages/(?:torch|vllm)", text.after(mention.end, 30)))
    wheel = re.search(r"nccl.cu(\d\d)", text.body[mention.start : mention.end])
    return int(wheel[1]) if wheel else 0
