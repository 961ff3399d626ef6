"""A report as plain text: without markup, prefixes or credentials, and with its line numbers."""

import bisect
import html
import re
from collections.abc import Iterable

from stackshake.reports.large_logs import Piece
from stackshake.util.redact import redact_prose

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_PUNCTUATION = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
    | dict.fromkeys("\t\v\f\xa0\u2002\u2003\u2007\u2009\u2028\u2029\u202f\u3000\ufffd", " ")
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("“”「」", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("│┃", "|")
    | {"、": ",", "【": "[", "】": "]", "→": "->"}
)
_TAGS = "details|summary|pre|code|[abip]|br|em|strong|div|span|[uo]l|li|table|tbody|thead|t[rdh]|h[1-6]|img"
_MARKUP = (
    # Colour codes whose escape character was lost or spelt out.
    (
        re.compile(
            r"(?:\\x1b|\\033|\\u001b|\^\[|␛| (?=\[\d{1,2}(?:;\d{1,3}){0,4}m))?\[\d{1,2}(?:;\d{1,3}){0,4}m"
        ),
        "",
    ),
    (re.compile(rf"</?(?:{_TAGS})(?: [^<>\n]{{0,500}})?/?>", re.I), " "),
    (re.compile(r"```[a-z]{0,10}(?=\s|$)|```"), " "),
    (re.compile(r"`|\*\*"), ""),
    (re.compile(r"\\n(?!ccl|vidia)|\\t(?!orch|r[al])"), " "),
    (re.compile(r"\\([_*#\[\]()<>+.\"'|=-])"), r"\1"),
    (re.compile(r"(?<=\d)。(?=\d{1,3}(?:[。.]\d|\b))"), "."),
    (re.compile(r"^(?:> ?)+(?!=)", re.M), ""),
)
_PREFIX = re.compile(r"((?:(?:\([^()\n]{0,80}pid=\d+[^()\n]{0,60}\)|\[(?:rank|default)\d+\]:) ?)+)")
_COMMENT = re.compile(r"<!--[^<]{0,2000}?-->")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#39|#x27);")


class ReportText:
    """A report's text, with the means to say where a place in it is."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        lines: list[str] = []
        self._numbers: list[int] = []
        self._prefixes: list[str] = []
        for piece in pieces:
            for number, line in enumerate(_clean(piece.text).split("\n"), piece.line):
                # In the middle of a line, a prefix shows where a paste lost a line break.
                parts = ["", *_PREFIX.split(line)]
                parts = parts[2:] if len(parts) > 2 and not parts[1].strip() else parts
                lines += parts[1::2]
                self._prefixes += parts[::2]
                self._numbers += [number] * (len(parts) // 2)
        self.body = "\n".join(lines)
        self._starts = [0, *(found.end() for found in re.finditer("\n", self.body))]

    def place(self, offset: int) -> str:
        return f"line {self._numbers[bisect.bisect_right(self._starts, offset) - 1]}"

    def prefix(self, offset: int) -> str:
        """What Ray, vLLM or torchrun had put before this line to name its process."""
        return self._prefixes[bisect.bisect_right(self._starts, offset) - 1]

    def quote(self, start: int, end: int) -> str:
        return f"{self.place(start)}: {' '.join(self.body[start:end].split())[:200]}"

    def before(self, offset: int, reach: int) -> str:
        """What stands before `offset` on its line."""
        return self.body[max(0, offset - reach) : offset].rpartition("\n")[2]

    def after(self, offset: int, reach: int) -> str:
        return self.body[offset : offset + reach].partition("\n")[0]


def _clean(text: str) -> str:
    """Every step keeps the line breaks, so that line numbers stay true."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _INVISIBLE.sub("", text).translate(_PUNCTUATION)
    # Issue templates keep example versions in comments.
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return redact_prose(text)
