"""Each framework's releases against the engine's, as the page and the Markdown draw them."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import api_index
from stackshake.site.answers import LOOKS, Answers
from stackshake.site.questions import ENGINE, GRIDS, Sheet, title


@dataclass(frozen=True, kw_only=True)
class Grid:
    """One framework × vLLM."""

    sheet: Sheet
    columns: Sequence[str]  # oldest first
    rows: Mapping[str, Sequence[str]]  # by release, newest first: the look of each square

    @property
    def framework(self) -> str:
        return title(self.sheet.keys[0])

    @property
    def title(self) -> str:
        return f"{self.framework} × {title(ENGINE)}"

    @property
    def tally(self) -> dict[str, int]:
        counts = Counter(look for looks in self.rows.values() for look in looks)
        return {look: counts[look] for look in LOOKS if counts[look]}

    def having(self, looks: Sequence[str], wanted: Collection[str]) -> str:
        """The columns of a row that have one of the wanted looks."""
        chosen = [column for column, look in zip(self.columns, looks, strict=True) if look in wanted]
        return spans(chosen, self.columns)


def grids(answers: Answers) -> list[Grid]:
    found = []
    for sheet in (Sheet((key, ENGINE)) for key in GRIDS):
        rows, columns = answers.axes(sheet)
        known = api_index.releases(sheet.keys[0])
        # Releases from before a framework had a server are indexed only for what builds on them.
        first = next((row for row in rows if row in known and known[row].client), rows[0])
        rows = rows[rows.index(first) :]
        looks = {row: answers.looks(sheet, row) for row in reversed(rows)}
        found.append(Grid(sheet=sheet, columns=columns, rows=looks))
    return found


def spans(chosen: Collection[str], releases: Sequence[str]) -> str:
    """As "0.17.0 to 0.19.1, 0.21.0"."""
    runs = (list(run) for inside, run in itertools.groupby(releases, set(chosen).__contains__) if inside)
    return ", ".join(" to ".join(dict.fromkeys((run[0], run[-1]))) for run in runs)
