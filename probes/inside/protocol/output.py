"""A server's output: the tracebacks in it, and the lines by which the stand-ins speak to the trainer."""

from __future__ import annotations

import json
import os
import re
import traceback
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

MARK = "-- stackshake "
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# vLLM's process name and log header, and the bar of an exception group.
_PREFIX = re.compile(
    r"(?:\[rank\d+\]: )?(?:\([\w =]+ pid=\d+\) )*(?:(?P<level>[A-Z]+) [\d: .-]+ \[[^]]*\] ?)?(?: +\| )?"
)
# What multiprocessing and vLLM print before the traceback that ends a process.
_LAST_WORDS = re.compile(r"Process \S+:|\w+ (failed to start|encountered a fatal error)\.")
_FRAME = re.compile(r' +File "(.+)", line \d+, in (.+)')


def tell(what: str, value: Any) -> None:
    os.write(1, line(what, value))


def line(what: str, value: Any) -> bytes:
    return f"\n{MARK}{json.dumps([what, value], default=str)}\n".encode()


def told(text: str) -> tuple[str, Any] | None:
    """What a line says, if it is one of `tell`'s."""
    if not text.startswith(MARK):
        return None
    what, value = json.loads(text[len(MARK) :])
    return what, value


@dataclass
class Error:
    """An exception of either side, with its frames."""

    text: str = ""  # the first line of "Class: message"
    frames: list[tuple[str, str]] = field(default_factory=list)  # file and function, outermost first
    fatal: bool = False  # it ended a process
    replaces: bool = False  # it was raised while the one before was being handled


class Tracebacks:
    """Finds errors in lines of output. Those that are logged as warnings have been dealt with."""

    def __init__(self) -> None:
        self._error: Error | None = None
        self._before = ""
        self._fatal = False

    def feed(self, text: str) -> Error | None:
        text = _COLOUR.sub("", text).rstrip()
        prefix = _PREFIX.match(text)
        assert prefix
        text = text[prefix.end() :]
        if not text or prefix["level"] in ("DEBUG", "INFO", "WARNING"):
            return None
        before, self._before, error = self._before, text, self._error
        if text == "Traceback (most recent call last):":
            if not before.startswith(("During handling", "The above exception")):
                self._fatal = bool(_LAST_WORDS.fullmatch(before))
            self._error = Error(fatal=self._fatal, replaces=before.startswith("During handling"))
        elif error and (frame := _FRAME.fullmatch(text)):
            error.frames.append((frame[1], frame[2]))
        elif error and re.match(r"[A-Za-z_][\w.<>]*(: |$)", text) and not text.startswith("INFO: "):
            error.text, self._error = text, None
            return error
        return None


def of_exception(error: BaseException) -> Error:
    return of_traceback(error, error.__traceback__)


def of_traceback(error: BaseException, trace: TracebackType | None) -> Error:
    codes = [frame.f_code for frame, _ in traceback.walk_tb(trace)]
    frames = [(code.co_filename, code.co_name) for code in codes]
    return Error(f"{type(error).__name__}: {error}".splitlines()[0], frames)
