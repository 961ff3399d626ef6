"""For each release of a framework, the ranges of vLLM releases that get the same answer."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from stackshake.catalogue import api_index
from stackshake.site.answers import Answers
from stackshake.site.questions import ENGINE, TRAINERS, TRANSFORMERS, VersionGrid, title


@dataclass(frozen=True, kw_only=True)
class VersionRange:
    """Neighbouring releases with one status."""

    status: str
    text: str  # such as "0.17.0 to 0.19.1"
    link: str  # to the answer for its newest release


@dataclass(frozen=True, kw_only=True)
class RangeRow:
    """Neighbouring releases of one package, which have the same ranges of the other."""

    releases: Sequence[str]  # oldest first
    ranges: Sequence[VersionRange]  # newest first

    @property
    def text(self) -> str:
        return _from_to(self.releases)

    def having(self, status: str) -> str:
        return ", ".join(found.text for found in self.ranges if found.status == status)


@dataclass(frozen=True, kw_only=True)
class RangeTable:
    """One package against another, in one stack."""

    grid: VersionGrid
    rows: Sequence[RangeRow]  # newest first

    @property
    def package(self) -> str:
        return title(self.grid.keys[0])

    @property
    def other(self) -> str:
        return title(self.grid.keys[1])


def range_tables(answers: Answers) -> list[RangeTable]:
    grids = [*(VersionGrid((key, ENGINE)) for key in TRAINERS), TRANSFORMERS]
    return [_table(answers, grid) for grid in grids if answers.has(grid)]


def _table(answers: Answers, grid: VersionGrid) -> RangeTable:
    releases, others = answers.axes(grid)
    known = api_index.releases(grid.keys[0])
    # Releases from before a framework had a server are indexed only for what builds on them.
    first = next((release for release in releases if release in known and known[release].client), releases[0])
    rows = []
    for statuses, run in itertools.groupby(
        releases[releases.index(first) :], lambda release: answers.statuses(grid, release)
    ):
        alike = list(run)
        ranges = []
        for status, places in itertools.groupby(range(len(others)), statuses.__getitem__):
            versions = [others[place] for place in places]
            query = f"{grid.keys[0]} {alike[-1]} {grid.keys[1]} {versions[-1]}"
            link = "?" + urlencode({"q": query})
            ranges.append(VersionRange(status=status, text=_from_to(versions), link=link))
        rows.append(RangeRow(releases=alike, ranges=ranges[::-1]))
    return RangeTable(grid=grid, rows=rows[::-1])


def spans(chosen: Collection[str], releases: Sequence[str]) -> str:
    """The chosen releases as ranges, such as "0.17.0 to 0.19.1, 0.21.0"."""
    runs = itertools.groupby(releases, set(chosen).__contains__)
    return ", ".join(_from_to(list(run)) for is_chosen, run in runs if is_chosen)


def _from_to(releases: Sequence[str]) -> str:
    return releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"
