"""Text for people: counts, near matches, and lines that cannot act as markup or commands."""

import difflib
import re
from collections.abc import Iterable

ESCAPE_CODES = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\(B)")
# Control characters but tab and newline, those that reorder text, and those that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|(?<=\])\(", re.I)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def without_controls(text: str) -> str:
    """The text with no escape code, and no control character but tab and newline."""
    return _UNPRINTABLE.sub("", ESCAPE_CODES.sub("", text))


def line(text: str, limit: int = 400) -> str:
    """One bounded line, in which neither a terminal nor a GitHub Actions runner finds a command."""
    text = " ".join(without_controls(text[: limit * 4].replace("\r", " ")).split()).replace("##[", "## [")
    text = f": {text[1:]}" if text.startswith("::") else text
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def markdown(text: str, limit: int = 400) -> str:
    """One line that Markdown shows as it is, in a table too."""
    return _MARKDOWN.sub(r"\\\g<0>", line(text, limit)).translate(_ENTITIES)


def normalised_name(name: str) -> str:
    """A package's name in its one spelling. `doctor` may lack the library that has this."""
    return re.sub(r"[-_.]+", "-", name).lower()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A clause to append to an error message: the nearest choice, else all of them."""
    known = sorted(choices)
    near = difflib.get_close_matches(word[:100].lower(), known, n=1)
    return f"; did you mean {near[0]!r}?" if near else f"; choose from {', '.join(known)}"
