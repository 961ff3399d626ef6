"""The releases at which something stops working, found in the results and in the answers of `check`."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlencode

from stackshake.catalogue import components
from stackshake.catalogue.pair_rules import PAIR_RULES
from stackshake.checking.verdict import check
from stackshake.results.failures import failures_of
from stackshake.site.answers import BREAKING, Answers
from stackshake.site.questions import ENGINE, ENGINE_PAIRS, VersionGrid, title
from stackshake.site.ranges import spans
from stackshake.site.table import Entry, Section
from stackshake.util.versions import numbers

BASES = {"measured": "measured", "source": "read from source", "metadata": "declared", "rule": "by rule"}


@dataclass(frozen=True, kw_only=True)
class ReleaseBoundary:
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


def boundaries(
    sections: Sequence[Section], answers: Answers, grids: Sequence[VersionGrid]
) -> list[ReleaseBoundary]:
    """Those between a trainer and a server, then those inside a stack that break the most releases."""
    gaps = _narrowest([gap for section in sections for gap in _gaps(section)])
    between = list(_between_sides(answers, gaps))
    inside = sorted(_inside_a_stack(answers, grids), key=lambda boundary: -boundary.reach)
    # A long run of measured ones does not push the others off the first screen.
    return [*between[:3], *inside[:3], *between[3:], *inside[3:]]


def _between_sides(answers: Answers, gaps: Sequence[_Gap]) -> Iterator[ReleaseBoundary]:
    steps = defaultdict(list)
    reasons = {rule.failure: rule.why for rule in PAIR_RULES}
    for older, newer in itertools.pairwise(answers.axes(ENGINE_PAIRS)[0]):
        for finding in check({ENGINE: older}, {ENGINE: newer}).findings:
            if finding.basis == "rule" and finding.failure in reasons:
                steps[finding.probe, reasons[finding.failure]].append((older, newer))
    left = list(gaps)
    for (probe, why), found in sorted(steps.items(), key=lambda item: len(item[1])):
        starts, (older, newer) = [newer for _, newer in found], found[-1]
        more = f" and {len(starts) - 1} earlier releases" if len(starts) > 1 else ""
        boundary = ReleaseBoundary(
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
        yield ReleaseBoundary(
            heading=f"Between {title(gap.key)} {gap.older} and {gap.newer}",
            claim=f"Two stacks that each work by themselves fail the {gap.probe} probe as a pair.",
            evidence=f"Trainer {cell.trainer}, server {cell.server}{cause}.",
            basis="measured",
            link=f"#{gap.entry.anchor}",
        )


def _gaps(section: Section) -> Iterator[_Gap]:
    """The gaps of a section, less those that another pair was seen to cross in the same direction."""
    own = [
        *section.stacks.values(),
        *(entry for (one, other), entry in section.pairs.items() if one == other),
    ]
    broken = {entry.cell.trainer or entry.cell.id for entry in own if entry.cell.verdict == "fail"}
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
            if probe.status == "pass":
                for key in ends:
                    crossed[key, probe.name].add(ends[key])
        if ends and (failed := entry.failed) and not broken & {trainer, server}:
            named = {key for failure in failures_of(entry.cell) for key in failure.blames}
            key = min(ends, key=lambda key: key not in named)
            older, newer = sorted(ends[key], key=numbers)
            gap = _Gap(key=key, older=older, newer=newer, probe=failed.name, entry=entry)
            found.append((gap, ends[key][0] == older))
    for gap, upward in found:
        passed = (sides if upward else sides[::-1] for sides in crossed[gap.key, gap.probe])
        if not any(
            replace(gap, older=older, newer=newer).holds(gap.older, gap.newer) for older, newer in passed
        ):
            yield gap


def _narrowest(gaps: Sequence[_Gap]) -> list[_Gap]:
    """The gaps that hold no other gap."""
    kept: list[_Gap] = []
    by_start = sorted(gaps, key=lambda gap: numbers(gap.older), reverse=True)
    for gap in sorted(by_start, key=lambda gap: numbers(gap.newer)):
        alike = (other for other in kept if (other.key, other.probe) == (gap.key, gap.probe))
        if not any(gap.holds(other.older, other.newer) for other in alike):
            kept.append(gap)
    return kept


def _inside_a_stack(answers: Answers, grids: Sequence[VersionGrid]) -> Iterator[ReleaseBoundary]:
    """Each release from which on, to the newest, a release of another package breaks that did not before."""
    ends: dict[tuple[str, str], dict[VersionGrid, list[str]]] = defaultdict(lambda: defaultdict(list))
    for grid in grids:
        rows, columns = answers.axes(grid)
        for row in rows:
            statuses = zip(columns, answers.statuses(grid, row), strict=True)
            sound = [column for column, status in statuses if status not in BREAKING]
            if sound and sound[-1] != columns[-1]:
                ends[grid.keys[1], columns[columns.index(sound[-1]) + 1]][grid].append(row)
    for (key, version), broken in ends.items():
        cases = [
            (grid, row, answers.get(grid, (row, version)).reasons[0])
            for grid in broken
            for row in broken[grid]
        ]
        # The example is the newest release with the commonest reason.
        votes = Counter(reason.finding for _, _, reason in cases)
        grid, row, reason = max(reversed(cases), key=lambda case: votes[case[2].finding])
        names = (_broken_releases(answers, *item, version) for item in broken.items())
        yield ReleaseBoundary(
            heading=f"From {title(key)} {version}",
            claim=f"Breaks {'; '.join(names)}.",
            evidence=f"{reason.text}.",
            basis=reason.label,
            link="?" + urlencode({"q": f"{grid.keys[0]} {row} {key} {version}"}),
            reach=len(cases),
        )


def _broken_releases(answers: Answers, grid: VersionGrid, newly: Sequence[str], version: str) -> str:
    """The releases that `version` breaks, with those among them that an earlier one broke already."""
    releases = answers.axes(grid)[0]
    between = releases[releases.index(newly[0]) : releases.index(newly[-1]) + 1]
    breaking = [release for release in between if answers.status(grid, (release, version)) in BREAKING]
    return f"{title(grid.keys[0])} {spans(breaking, releases)}"
