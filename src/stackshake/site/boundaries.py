"""The releases at which something stops working, found in the results and in the answers of `check`."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from stackshake.catalogue import components
from stackshake.checking.verdict import check
from stackshake.results.versions import mentioned
from stackshake.site.answers import BREAKING, Answers
from stackshake.site.grids import Grid, spans
from stackshake.site.questions import ENGINE, ENGINE_PAIRS, TRANSFORMERS, Sheet, title
from stackshake.site.table import Entry, Section
from stackshake.util.versions import numbers

BASES = {"measured": "measured", "source": "read from source", "metadata": "declared", "rule": "by rule"}


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A release, or several, across which something breaks."""

    heading: str
    claim: str
    evidence: str
    basis: str  # one of BASES
    link: str  # to one case of it on the page
    reach: int = 0  # how many releases of other packages it breaks


@dataclass(frozen=True, kw_only=True)
class _Gap:
    """Two releases of a component whose stacks each work, and fail a probe as a pair."""

    key: str
    older: str
    newer: str
    probe: str
    entry: Entry

    def holds(self, older: str, newer: str) -> bool:
        return numbers(self.older) <= numbers(older) and numbers(newer) <= numbers(self.newer)


def boundaries(sections: Sequence[Section], answers: Answers, grids: Sequence[Grid]) -> list[Boundary]:
    """Those between a trainer and a server, then those inside a stack that break the most releases."""
    gaps = _narrowest([gap for section in sections for gap in _gaps(section)])
    between = list(_between_sides(answers, gaps))
    sheets = [*(grid.sheet for grid in grids), TRANSFORMERS]
    inside = sorted(_inside_a_stack(answers, sheets), key=lambda each: -each.reach)
    # A long run of measured ones does not push the others off the first screen.
    return [*between[:3], *inside[:3], *between[3:], *inside[3:]]


def _between_sides(answers: Answers, gaps: Sequence[_Gap]) -> Iterator[Boundary]:
    steps = defaultdict(list)
    for older, newer in itertools.pairwise(answers.axes(ENGINE_PAIRS)[0]):
        for finding in check({ENGINE: older}, {ENGINE: newer}).findings:
            if finding.basis == "rule":
                steps[finding.probe, finding.detail.partition(": ")[2]].append((older, newer))
    left = list(gaps)
    for (probe, why), found in sorted(steps.items(), key=lambda item: len(item[1])):
        starts, (older, newer) = [newer for _, newer in found], found[-1]
        more = f" and {len(starts) - 1} earlier releases" * (len(starts) > 1)
        boundary = Boundary(
            heading=f"{'At' if more else 'From'} {title(ENGINE)} {newer}{more}",
            claim=f"A trainer and a server on either side break: {why}.",
            evidence=f"The releases are {', '.join(starts)}." if more else "",
            basis="rule",
            link="?" + urlencode({"q": f"{ENGINE} {older}", "server": f"{ENGINE} {newer}"}),
        )
        alike = [gap for gap in left if (gap.key, gap.probe) == (ENGINE, probe)]
        seen = [gap for gap in alike if any(gap.holds(*step) for step in found)]
        if seen and all(any(gap.holds(*step) for gap in seen) for step in found):
            left = [gap for gap in left if gap not in seen]
            shown = seen[-1]
            evidence = f"The {probe} probe failed between {shown.older} and {shown.newer}."
            boundary = replace(boundary, basis="measured", evidence=evidence, link=f"#{shown.entry.anchor}")
        yield boundary
    for gap in left:
        cell, failed = gap.entry.cell, gap.entry.failed
        cause = f" [{failed.failure}]" if failed and failed.failure else ""
        yield Boundary(
            heading=f"Between {title(gap.key)} {gap.older} and {gap.newer}",
            claim=f"Two stacks that each work by themselves fail the {gap.probe} probe as a pair.",
            evidence=f"Trainer {cell.trainer}, server {cell.server}{cause}.",
            basis="measured",
            link=f"#{gap.entry.anchor}",
        )


def _gaps(section: Section) -> Iterator[_Gap]:
    """A gap that a pair was seen to cross, in the same direction, is no boundary."""
    own = [*section.stacks.values(), *(each for (one, other), each in section.pairs.items() if one == other)]
    broken = {each.cell.trainer or each.cell.id for each in own if each.cell.verdict == "fail"}
    crossed = defaultdict(set)
    found = []
    for (trainer, server), entry in section.pairs.items():
        ends = {
            key: (one.partition("+")[0], other.partition("+")[0])
            for key in (*components.core(), *components.add_ons())
            if numbers(one := entry.versions["trainer"].get(key, ""))
            and numbers(other := entry.versions["server"].get(key, ""))
            and numbers(one) != numbers(other)
        }
        for probe in entry.cell.probes:
            for key in ends if probe.status == "pass" else ():
                crossed[key, probe.name].add(ends[key])
        if ends and (failed := entry.failed) and not broken & {trainer, server}:
            named = mentioned(failed.detail, ends.keys())
            key = min(ends, key=lambda key: key not in named)
            older, newer = sorted(ends[key], key=numbers)
            gap = _Gap(key=key, older=older, newer=newer, probe=failed.name, entry=entry)
            found.append((gap, ends[key][0] == older))
    for gap, upward in found:
        passed = (each if upward else each[::-1] for each in crossed[gap.key, gap.probe])
        if not any(
            replace(gap, older=older, newer=newer).holds(gap.older, gap.newer) for older, newer in passed
        ):
            yield gap


def _narrowest(gaps: Sequence[_Gap]) -> list[_Gap]:
    """One that holds another says nothing more."""
    kept: list[_Gap] = []
    by_start = sorted(gaps, key=lambda gap: numbers(gap.older), reverse=True)
    for gap in sorted(by_start, key=lambda gap: numbers(gap.newer)):
        alike = (each for each in kept if (each.key, each.probe) == (gap.key, gap.probe))
        if not any(gap.holds(each.older, each.newer) for each in alike):
            kept.append(gap)
    return kept


def _inside_a_stack(answers: Answers, sheets: Sequence[Sheet]) -> Iterator[Boundary]:
    """Each release from which on, to the newest, a release of another package breaks that did not before."""
    ends: dict[tuple[str, str], dict[Sheet, list[str]]] = defaultdict(lambda: defaultdict(list))
    for sheet in sheets:
        rows, columns = answers.axes(sheet)
        for row in rows:
            looks = zip(columns, answers.looks(sheet, row), strict=True)
            sound = [column for column, look in looks if look not in BREAKING]
            if sound and sound[-1] != columns[-1]:
                ends[sheet.keys[1], columns[columns.index(sound[-1]) + 1]][sheet].append(row)
    for (key, version), broken in ends.items():
        cases = [
            (sheet, row, answers.get(sheet, (row, version)).reasons[0])
            for sheet in broken
            for row in broken[sheet]
        ]
        # The example is the newest release with the commonest reason.
        votes = Counter(reason.text.replace(row, "") for _, row, reason in cases)
        sheet, row, reason = max(reversed(cases), key=lambda case: votes[case[2].text.replace(case[1], "")])
        names = (
            f"{title(each.keys[0])} {spans(rows, answers.axes(each)[0])}" for each, rows in broken.items()
        )
        yield Boundary(
            heading=f"From {title(key)} {version}",
            claim=f"No longer works with {'; '.join(names)}.",
            evidence=f"{reason.text}.",
            basis=reason.label,
            link="?" + urlencode({"q": f"{sheet.keys[0]} {row} {key} {version}"}),
            reach=len(cases),
        )
