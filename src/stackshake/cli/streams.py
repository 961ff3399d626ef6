"""Standard streams on which a command's exit code does not depend: closed, cut off, or in any encoding."""

import codecs
import io
import os
import sys
from typing import Any

_ASCII = {"→": "->", "×": "x", "…": "...", "·": "-", "✓": "+", "◐": "~", "✗": "x", "⊘": "/", "○": "o"}


class _Output(io.FileIO):
    """A file that drops what is written after its reader has left, as `head` does."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def prepare_streams() -> None:
    """Replace this process's `sys.stdout` and `sys.stderr`, and open either if it started without."""
    codecs.register_error("stackshake", _nearest_ascii)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115
        if stream is getattr(sys, f"__{name}__"):
            stream.flush()
            stream = io.TextIOWrapper(
                io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False)),
                stream.encoding,
                errors="stackshake",
                line_buffering=stream.line_buffering or stream.write_through,
            )
        setattr(sys, name, stream)


def _nearest_ascii(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_ASCII.get(letter, "?") for letter in error.object[error.start : error.end]), error.end
