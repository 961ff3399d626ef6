"""Whether a mentioned version is the one that failed, one that worked, or one that is only talked about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackshake.catalogue.components import COMPONENTS
from stackshake.reports import wording
from stackshake.reports.formats import Source
from stackshake.reports.mentions import Mention, plausible
from stackshake.reports.text import ReportText
from stackshake.util.versions import agree, numbers

Stance = Literal["failed", "worked", "aside"]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Versions that are named in one breath, and so share what is said of them."""

    mentions: tuple[Mention, ...]
    stance: Stance
    before: str  # the words of their clause
    after: str


def weigh(text: ReportText, mentions: Sequence[Mention], good: Sequence[tuple[int, int]]) -> list[Claim]:
    """Whether each mention is of the failing set-up or of one that worked.

    `good` holds the stretches of the text that describe a working set-up.
    """
    everything = sorted([*mentions, *_bare_versions(text, mentions)], key=lambda mention: mention.start)
    runs: list[list[Mention]] = []
    for mention in everything:
        last = runs[-1] if runs else []
        between = text.body[last[-1].end : mention.start] if last else "\n"
        repeated = ") (" in between or (any(other.key == mention.key for other in last) and "," in between)
        if (
            len(between) < 20
            and wording.JOINED.fullmatch(between)
            and not (repeated or mention.column)
            and len(last) < 12
        ):
            last.append(mention)
        else:
            runs.append([mention])
    named = set(mentions)
    claims = []
    for number, run in enumerate(runs):
        floor = runs[number - 1][-1].end if number else 0
        ceiling = runs[number + 1][0].start if number + 1 < len(runs) else len(text.body)
        claim = _claim(text, run, floor, ceiling)
        if claim.stance == "worked" and _only_environment(text, claim, everything):
            claim = replace(claim, stance="failed")
        if claim.stance == "failed" and any(start <= run[0].start < end for start, end in good):
            claim = replace(claim, stance="worked")
        elif claim.stance == "failed" and named.isdisjoint(run) and not _says_failed(claim):
            continue
        if claim.stance == "failed" and wording.RETRIED.search(f"{claim.before}@{claim.after}"):
            claim = replace(claim, mentions=tuple(replace(mention, source=Source.RETRY) for mention in run))
        claims.append(claim)
    return claims


def worked_sections(text: ReportText) -> list[tuple[int, int]]:
    """Stretches under a label such as "The healthy machines:"."""
    labels = list(wording.SECTION.finditer(text.body))
    ends = [label.start() for label in labels[1:]] + [len(text.body)]
    return [(label.end(), end) for label, end in zip(labels, ends, strict=False) if label["good"]][:50]


def _claim(text: ReportText, run: list[Mention], floor: int, ceiling: int) -> Claim:
    start, end = run[0].start, max(mention.end for mention in run)
    before = wording.CLAUSE_END.split(text.body[max(floor, start - 80) : start])[-1]
    following = text.body[end : max(end, min(ceiling, end + 80))].removeprefix(".x")
    # In a flattened paste, a capital letter is all that is left of a line break.
    after = re.split(r" (?:[A-Z][a-z]+ |#)", wording.CLAUSE_END.split(following)[0])[0]
    stance: Stance = "failed"
    if run[0].column:
        before, after = f"{run[0].column} ", ""
        stance = (
            "worked"
            if wording.GOOD_COLUMN.search(before) and not wording.NOT_GOOD.search(before)
            else "failed"
        )
    elif max(mention.source for mention in run) < Source.TOOL and not re.search(
        r"\S {3,}\S", text.body[start:end]
    ):
        # Words between two claims of one clause belong to the second if they lead up to it.
        leads_on = end + len(after) >= ceiling < len(text.body) and re.search(
            r"\b(?:on|with|in|to|using|under) $", after
        )
        stance = _stance(text, start, end, before, "" if leads_on else after, following)
    return Claim(mentions=tuple(run), stance=stance, before=before, after=after)


def _stance(text: ReportText, start: int, end: int, before: str, after: str, following: str) -> Stance:
    if wording.ASIDE_BEFORE.search(before) or wording.ASIDE_AFTER.match(after):
        installed = re.search(r"(?:not |in)compatible with $", before)
        return "failed" if installed else "aside"
    if wording.FORMER.search(before) or (wording.FROM_TO.match(after) and not wording.RETREAT.search(before)):
        return "worked"
    clause = f"{before[-50:]} {after[:50]}"
    rest = wording.SENTENCE_END.split(text.body[end : end + 120].removeprefix(".x"))[0]
    if wording.NOT_GOOD.search(clause):
        return "aside" if wording.RETREAT.search(before) else "failed"
    if wording.IS_GOOD.search(before[-50:]) or wording.IS_GOOD.search(after[:50]):
        leftover = wording.IS_GOOD.sub("", clause)
        contrast = re.search(r"\b(?:but|however|yet)\b|但|不过", rest) and not (
            re.search(r"\d\.\d", rest) or wording.CHANGED.search(rest)
        )
        retreat = wording.RETREAT.search(before)
        return (
            "failed"
            if not retreat and (wording.ELSEWHERE.search(clause) or wording.BAD.search(leftover) or contrast)
            else "worked"
        )
    # "With 0.6.2, all is well" and "I went back to 0.6.2, and it works".
    sequel = wording.CLAUSE_END.split(wording.SENTENCE_END.split(following)[0][len(after) + 1 :])[0]
    opens = not after.strip(" 后时上") and re.search(
        r"^\W*(?:with|on|in|under|using)\W*$|[在用]$", before, re.I
    )
    qualified = wording.NOT_GOOD.search(sequel) or wording.ELSEWHERE.search(sequel)
    if (opens or wording.RETREAT.search(before)) and wording.IS_GOOD.search(sequel) and not qualified:
        return "worked"
    return "failed"


def _only_environment(text: ReportText, claim: Claim, everything: Sequence[Mention]) -> bool:
    """A list of versions, and then "it ran last week", with no sign that any of them has changed since."""
    keys = {mention.key for mention in claim.mentions}
    if len(keys) < 2 or re.search(r"\w", claim.before) or wording.CHANGED.search(text.body, 0, 20_000):
        return False
    values = [mention.value for mention in claim.mentions]
    return all(
        any(agree(other.value, value) for value in values) for other in everything if other.key in keys
    )


def _says_failed(claim: Claim) -> bool:
    clause = f"{claim.before} {claim.after}"
    upgraded = re.search(r"(?:\bto|->|到|至|\bnow \w*|现在\w*) ?v?$", claim.before)
    return bool(upgraded or wording.BAD.search(clause) or wording.NOT_GOOD.search(clause))


def _bare_versions(text: ReportText, mentions: Sequence[Mention]) -> Iterator[Mention]:
    """The 0.6.2 of "vLLM 0.6.3 hangs; it worked on 0.6.2", given to the package that the text is about."""
    inside = {
        offset
        for mention in mentions
        for offset in range(mention.start, min(mention.end, mention.start + 200))
    }
    tried = 0
    for found in wording.BARE.finditer(text.body):
        value = found[1].lower()
        if (
            found.start(1) in inside
            or not value.isascii()
            or not wording.BARE_LEAD.search(text.before(found.start(), 12))
        ):
            continue
        if (tried := tried + 1) > 500:
            return
        short = len(numbers(value)) < 3 and text.after(found.end(), 2) != ".x"
        near = text.body[max(0, found.start() - 160) : found.start()].rpartition("\n\n")[2]
        words = [_canonical(word) for word in reversed(wording.KEY_WORD.findall(near))]
        keys = [key for key in words if plausible(key, value)]
        # With no name nearby, only a version of the same series as one that is named can be placed.
        alike = [m.key for m in mentions if m.source >= Source.COMMAND and _same_series(m.value, value)]
        key = next((key for key in keys if key in alike), None) or next(iter(keys), None)
        if key is None and len(set(alike)) == 1:
            key = alike[0]
        if key and not (short and key not in alike and key not in words[:1]):
            yield Mention(key=key, value=value, source=Source.PROSE, start=found.start(), end=found.end())


def _canonical(word: str) -> str:
    word = word.lower().replace("-", "_")
    return next((key for key, component in COMPONENTS.items() if word in component.aliases), word)


def _same_series(one: str, other: str) -> bool:
    a, b = numbers(one), numbers(other)
    return len(a) > 1 and len(b) > 1 and a[0] == b[0] and abs(a[1] - b[1]) <= 4
