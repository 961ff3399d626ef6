"""The `hang` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.output.hang import print_json, print_judgement
from stackshake.errors import InputError
from stackshake.hangs.capture import SECONDS, capture
from stackshake.hangs.judgement import judge
from stackshake.hangs.saved import read_saved
from stackshake.util.encoding import encoding_of
from stackshake.util.files import read_limited

_EXIT_CODES = {"progressing": 0, "hung": 1, "unknown": 3}
_LARGEST_FILE = 256 << 20
_LONGEST_LOOK = 3600


def command(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PID|FILE]...",
            help="Processes to look at, with their descendants; by default, all your distributed jobs. "
            "Or files to judge together: what --json saved on each node, or py-spy dumps.",
            show_default=False,
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to watch.")] = SECONDS,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the answer and the capture as JSON.")
    ] = False,
) -> None:
    """Say why a running job hangs: who waits for whom, and where.

    It only reads: it sends no signal, pauses nothing and connects to none of the job's ports.
    Exits with 1 if the job is hung, 0 if it progresses, and 3 if that is not known.

    Example: stackshake hang --seconds 30
    """
    words = [word for text in inputs or () for word in _words(text)]
    pids = [int(word) for word in words if _is_pid(word)]
    files = [word for word in words if not _is_pid(word)]
    if pids and files:
        raise InputError(f"{files[0]!r} is no pid; give either pids or files")
    if not 1 <= seconds <= _LONGEST_LOOK:
        raise InputError(f"--seconds must be between 1 and {_LONGEST_LOOK}")
    processes = read_saved([(name, _text_of(name)) for name in files]) if files else capture(pids, seconds)
    judgement = judge(processes, were_named=bool(words))
    if as_json:
        print_json(judgement, processes)
    else:
        print_judgement(judgement)
    raise typer.Exit(_EXIT_CODES[judgement.verdicts[0].answer])


def _is_pid(word: str) -> bool:
    return word.isascii() and word.isdecimal() and len(word) < 10


def _words(text: str) -> list[str]:
    """`"$(pgrep ...)"` and `pgrep -d,` give several pids as one argument."""
    parts = text.replace(",", " ").split()
    return parts if parts and all(map(_is_pid, parts)) else [text]


def _text_of(name: str) -> str:
    data = sys.stdin.buffer.read(_LARGEST_FILE) if name == "-" else read_limited(Path(name), _LARGEST_FILE)
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
