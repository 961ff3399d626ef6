"""What reaches a terminal or a CI log."""

import pytest

from stackshake.cli.output.cells import print_cells
from stackshake.results.store import load_results
from stackshake.util import resources
from stackshake.util.progress import Progress


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("  two\r\nlines \x1b[31min red", "  two lines in red"),
        ("::error::from a package's name", ": :error::from a package's name"),
        ("https://me:hunter22@mirror.example", "https://***@mirror.example"),
    ],
)
def test_a_line_of_progress_stays_one_line_of_text(capsys, message, shown):
    Progress().say(message)
    assert capsys.readouterr().err == f"{shown}\n"


def test_no_row_of_the_table_is_padded(capsys):
    cells = load_results([resources.ROOT / "docs/results"]).cells
    print_cells(cells)
    rows = capsys.readouterr().out.splitlines()
    assert all(any(row.startswith(f" {cell.id} ") for row in rows) for cell in cells if cell.kind == "stack")
    assert [row for row in rows if row != row.rstrip()] == []
