"""Write docs/commands.md from each command's --help. A test checks that the page is current."""

import contextlib
import io
import os
from unittest import mock

from stackshake import cli
from stackshake.util.resources import ROOT

PAGE = ROOT / "docs/commands.md"
_INTRODUCTION = """# Commands

This page is each command's `--help`, as `python scripts/write_commands.py` writes it.
`nox -s matrix -- ARGS` does the same as `stackshake matrix ARGS`, and so for `repro` and `publish`.
The README lists the exit codes, and [images.md](images.md#settings) the environment variables.
"""


def _help(command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output, mock.patch.dict(os.environ, COLUMNS="100"):
        cli.run([command, "--help"])
    return output.getvalue()


def page() -> str:
    """The whole text of the page."""
    rows = "".join(f"| [`{name}`](#{name}) | {summary} |\n" for name, summary in cli.COMMANDS.items())
    sections = "".join(f"\n## {name}\n\n```text\n{_help(name)}```\n" for name in cli.COMMANDS)
    return f"{_INTRODUCTION}\n| Command | What it does |\n|---|---|\n{rows}{sections}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
