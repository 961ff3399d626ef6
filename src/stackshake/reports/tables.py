"""Markdown tables whose header says what a cell is: a column for each side, or a column for each package."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

_RULE = re.compile(r"^(?=.{0,400}\|)(?=.{0,400}--)[-|: ]{5,1000}$", re.M)
_CELL = re.compile(r"[^|]+")


@dataclass(frozen=True, kw_only=True)
class TableCell:
    """One cell of a table in a report."""

    column: str  # its header
    row: str  # the first cell of its row
    start: int
    end: int


def table_cells(body: str) -> Iterator[TableCell]:
    for rule in itertools.islice(_RULE.finditer(body), 20):
        header = body[max(0, rule.start() - 1000) : rule.start()].rstrip("\n").rpartition("\n")[2]
        columns = [cell.strip() for cell in header.strip().removeprefix("|").removesuffix("|").split("|")]
        offset = rule.end() + 1
        for line in itertools.takewhile(lambda line: "|" in line, body[offset : offset + 5000].split("\n")):
            cells = list(_CELL.finditer(line.rstrip(), len(line) - len(line.lstrip())))
            for column, cell in zip(columns, cells, strict=False):
                yield TableCell(
                    column=column,
                    row=cells[0][0].strip(),
                    start=offset + cell.start(),
                    end=offset + cell.end(),
                )
            offset += len(line) + 1
