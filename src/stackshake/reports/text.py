"""A report as plain text: without markup, control characters or credentials, and with its line numbers."""

import bisect
import html
import re
import unicodedata
from collections.abc import Iterable

from stackshake.redact import MASK, redact
from stackshake.reports.sift import Piece

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\t\v\f\u2028\u2029\ufffd", " ")
    | dict.fromkeys("‐‑‒–—−", "-")
    | dict.fromkeys("“”「」", '"')
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("│┃", "|")
    | {"、": ",", "【": "[", "】": "]", "→": "->"}
)
_TAGS = "details|summary|pre|code|b|i|p|br|em|strong|div|span|ul|ol|li|table|tbody|thead|tr|td|th|h[1-6]|img|a|sub"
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
_COMMENT = re.compile(r"<!--[^<]{0,2000}?-->")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#39|#x27);")
# What redact() leaves, because it is a credential only in the loose forms that people type.
_LOOSE_SECRETS = (
    re.compile(
        r"((?:\b(?:login|token|password|passwd|api[ _-]?key|access[ _-]?key)(?: is)?|密码|密钥|令牌)[是为]?[ :=\"']{1,4})"
        r"(?=[^\s\"']{0,200}[\d!@#$%])[^\s\"',;]{6,}",
        re.I,
    ),
    re.compile(r"((?:\bkey|_(?:auth|pass|pwd|ak|sk|dsn|cookie))[\"']?=[\"']?)[^\s\"',;]{6,}", re.I),
    re.compile(
        r"()\b(?:eyJ[\w-]{8,}[\w.-]*|(?:xox[abps]|glpat|nvapi|pypi|ms)-(?=[\w-]{0,40}\d{2})[\w-]{20,})"
    ),
    re.compile(r"()\b(?:hf_(?=[a-z_]{0,40}[A-Z\d])|wandb_v1_|AIza)[\w-]{12,}"),
    re.compile(r"()(?<![\w+.])(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{32,}(?!\w)"),
)


class Text:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        lines: list[str] = []
        self._numbers: list[int] = []
        for piece in pieces:
            own = _clean(piece.text).split("\n")
            lines += own
            self._numbers += range(piece.line, piece.line + len(own))
        self.body = "\n".join(lines)
        self._starts = [0, *(found.end() for found in re.finditer("\n", self.body))]

    def place(self, offset: int) -> str:
        return f"line {self._numbers[bisect.bisect_right(self._starts, offset) - 1]}"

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
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).translate(_PUNCTUATION)
    # Issue templates keep example versions in comments.
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    text = redact(text)
    for pattern in _LOOSE_SECRETS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text
