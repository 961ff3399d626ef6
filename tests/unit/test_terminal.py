"""What reaches a terminal or a CI log."""

import os
import re
import subprocess
import sys

import pytest

from made_up_results import lookalikes, pair, stack, write
from stackshake.cli.output.cells import print_cells
from stackshake.results.store import load_results
from stackshake.util import resources
from stackshake.util.progress import Progress, wrapped
from stackshake.util.text import ESCAPE_CODES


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


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Output goes to a terminal of 100 columns. Call it for the rows so far."""
    for name, value in {"COLUMNS": "100", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    return lambda: re.split(r"[\r\n]", ESCAPE_CODES.sub("", "".join(capsys.readouterr())))


def test_no_word_is_broken_at_100_columns(terminal):
    cells = load_results([resources.ROOT / "docs/results"]).cells
    print_cells(cells)
    rows = terminal()
    assert [row for row in rows if len(row) > 100 and "again: " not in row] == []
    words = {word.strip(",:") for row in rows for word in row.split()}
    stacks = [cell for cell in cells if cell.kind == "stack"]
    assert {cell.id for cell in stacks} | {probe.name for cell in stacks for probe in cell.probes} <= words


def test_a_long_sentence_wraps_between_words(terminal):
    sentence = "needs-hardware: " + "nccl-version-mismatch takes two cards to test here. " * 5
    rows = wrapped(sentence, sys.stdout).splitlines()
    assert max(map(len, rows)) <= 100 and " ".join(rows).split() == sentence.split()


def test_a_long_status_leaves_the_name_the_bar_and_the_clock(terminal):
    progress = Progress()
    with progress.task("build cuda-py3.11-vllm0.8.5.post1-nccl2.27.3") as task:
        task.update("step 7/12: RUN " + "install-pinned nvidia-cublas-cu12==12.8.4.1 " * 3)
        progress._bars.refresh()
    (*_, row) = (row for row in terminal() if "step 7/12" in row)
    assert re.match(r"build cuda-py3.11-vllm0.8.5.post1-nccl2.27.3 .{12} \d:\d\d:\d\d step", row)
    assert len(row) <= 100


@pytest.mark.parametrize("server", ["server", "a-server-with-a-long-name" * 3])
def test_explicit_pairs_name_their_server_and_have_no_empty_row(terminal, server):
    print_cells([pair("production", server), pair("candidate", server, "partial")])
    rows = [row.split() for row in terminal() if row.strip(" ─")][:-1]
    assert server in rows[0] + rows[1]
    assert [(row[0], row[-1]) for row in rows[1:]] == [("production", "pass"), ("candidate", "partial")]


def test_a_wide_grid_is_drawn_in_symbols(terminal):
    names = [f"cuda-py3.11-vllm0.{number}.0" for number in range(10, 26)]
    print_cells([pair(trainer, server, "partial") for trainer in names for server in names])
    rows = terminal()
    assert sum(row.count("◐") == 16 and len(row) <= 100 for row in rows) == 16
    assert any("◐ partial" in row for row in rows)


def test_stacks_that_differ_have_different_rows(capsys):
    print_cells(lookalikes(), ["six"])
    table = capsys.readouterr().out
    assert all(text in table for text in ("transformers 5.0.0", "peft 0.17.0", "numpy 2.3.0", "six 1.17.0"))


@pytest.mark.parametrize("encoding", ["ascii", "latin-1"])
def test_output_in_any_encoding_keeps_the_exit_code(cli, tmp_path, encoding):
    old, new = write(tmp_path / "1.json", stack("栈", "fail")), write(tmp_path / "2.json", stack("栈"))
    done = cli("diff", old, new, env={"PYTHONIOENCODING": encoding}, encoding=encoding)
    assert done.returncode == 0 and "?: fail -> pass" in done.stdout


@pytest.mark.parametrize(("new", "code"), [("pass", 0), ("fail", 1)])
def test_a_pipe_whose_reader_has_left_keeps_the_exit_code(tmp_path, new, code):
    paths = write(tmp_path / "1.json", stack("a")), write(tmp_path / "2.json", stack("a", new))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "stackshake", "diff", *paths]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


def test_closed_streams_give_no_traceback(cli):
    assert cli("explain", "-", preexec_fn=lambda: (os.close(0), os.close(1))).returncode == 2
