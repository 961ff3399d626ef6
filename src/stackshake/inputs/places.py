"""Where something stands in a user's file, and text that remembers where it came from."""

import bisect
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from stackshake.util.encoding import encoding_of
from stackshake.util.files import read_limited

MAX_BYTES = 32 * 1024 * 1024
_ELSEWHERE = -1

# How a version is written: "==2.8.0" or a range, "^2.8", "=2.8.0=py311_0", or "2.8.0" alone, as in an ARG.
Notation = Literal["pip", "poetry", "conda", "bare"]


@dataclass(frozen=True, kw_only=True)
class Span:
    """The version text of a requirement, as offsets into `read_text` of its file. It may be empty."""

    start: int
    end: int
    notation: Notation = "pip"


@dataclass(frozen=True, kw_only=True)
class Place:
    """A file and a line."""

    file: str = ""  # as shown: from the matrix file's folder, or from the working folder
    line: int = 0
    path: Path | None = field(default=None, compare=False)  # None for text that is no file
    span: Span | None = None  # None where the version cannot be changed by editing this file

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


def read_text(path: Path, asked_at: Place | None = None) -> str:
    """A user's file, without its byte order mark and with its line ends as they are."""
    return decoded(read_limited(path, MAX_BYTES, str(asked_at or "")))


def decoded(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SourceFile:
    """The text of a file that is being read."""

    name: str
    text: str
    path: Path | None = None

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer(r"\r\n?|\n", self.text))]

    def place(self, offset: int = 0, span: Span | None = None) -> Place:
        line = bisect.bisect_right(self._line_starts, offset)
        return Place(file=self.name, line=line, path=self.path, span=span)

    def offset(self, line: int) -> int:
        """Where a line starts."""
        return self._line_starts[min(line, len(self._line_starts)) - 1]

    def excerpt(self, start: int = 0, end: int | None = None) -> "Excerpt":
        end = len(self.text) if end is None else end
        return Excerpt(self.text[start:end], range(start, end))


@dataclass(frozen=True, repr=False)
class Excerpt:
    """Text, with the offset in its file of each character.

    It lets a version be found again after lines were joined, quotes removed and variables replaced.
    """

    text: str
    offsets: Sequence[int]
    near: int | None = None  # its place, if none of its characters stands in the file

    @classmethod
    def foreign(cls, text: str) -> "Excerpt":
        """Text that does not stand in the file."""
        return cls(text, [_ELSEWHERE] * len(text))

    @classmethod
    def at(cls, text: str, offset: int) -> "Excerpt":
        """Text that the file means at this offset, and does not spell out."""
        return cls(text, [_ELSEWHERE] * len(text), offset)

    @classmethod
    def join(cls, parts: Iterable["Excerpt"]) -> "Excerpt":
        filled = [part for part in parts if part.text]
        if len(filled) == 1:
            return filled[0]
        offsets = [offset for part in filled for offset in part.offsets]
        return cls("".join(part.text for part in filled), offsets, filled[0].near if filled else None)

    def __getitem__(self, part: slice) -> "Excerpt":
        return Excerpt(self.text[part], self.offsets[part], self.near)

    @property
    def start(self) -> int | None:
        """The offset of its first character that stands in the file."""
        return next((offset for offset in self.offsets if offset != _ELSEWHERE), self.near)

    def strip(self) -> "Excerpt":
        return self[len(self.text) - len(self.text.lstrip()) : len(self.text.rstrip())]

    def lines(self) -> list["Excerpt"]:
        return [
            self[line.start() : line.end(1)] for line in re.finditer(r"([^\r\n]*)(?:\r\n?|\n|$)", self.text)
        ]

    def span(self, start: int, end: int, notation: Notation) -> Span | None:
        """Where these characters stand, if they stand together. An empty span follows the one before."""
        if start == end:
            before = self.offsets[start - 1] if start else _ELSEWHERE
            return None if before == _ELSEWHERE else Span(start=before + 1, end=before + 1, notation=notation)
        first = self.offsets[start]
        if first == _ELSEWHERE or list(self.offsets[start:end]) != list(range(first, first + end - start)):
            return None
        return Span(start=first, end=first + end - start, notation=notation)
