"""Cutting a large log down to what can matter, in one pass and in bounded memory.

Its start and its end are kept whole. Of the rest, only the surroundings of the first few different matches
of each pattern are kept, so the slower readers that follow see about the same amount whatever the size.
"""

import itertools
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.signatures import FailureSignature, failures, fold
from stackshake.util.text import ESCAPE_CODES

WHOLE = 512 << 10
_ENDS = 128 << 10
_NEAR = 400
_LISTING = 16_000
_LETTERS = bytes(code if chr(code) in string.ascii_lowercase else 32 for code in range(256))
# A plugin's name starts with that of its host, and the patterns below allow for the rest.
_NAMES = tuple(
    dict.fromkeys((component.module or key).partition("_")[0] for key, component in COMPONENTS.items())
)
# Each starts with a literal word, which the regular expression engine finds quickly.
_PATTERNS = {
    **{
        name + r"(?:[-_](?:npu|ascend|openai|cu1\d))?[\W]{0,40}v?\d{1,3}\.\d[\w.+]{0,40}": _NEAR
        for name in _NAMES
    },
    r"version\W{0,4}[\d.]{3,20}": _NEAR,
    r"engine \(v[\w.+]{3,40}": _NEAR,
    r"used to build pytorch": _LISTING,
    r"package {2,80}version": _LISTING,
    r"packages in environment": _LISTING,
    r"torch==\d[\w.+]{0,20}\n": _LISTING,
    r"visible_devices=[\d,\"']{1,40}": _NEAR,
    r"nccl_[a-z0-9_]{2,30}(?:=| set by environment to )[\w^=,.]{1,30}": _NEAR,
    r"hccl_[a-z_]{2,30}=\w{1,30}": _NEAR,
    r"gloo_socket_ifname=\w{1,30}": _NEAR,
    r"torch(?:_npu)?/[\w/]{1,80}\.py\", line \d{1,5}": _NEAR,
    r"vllm(?:_ascend)?/[\w/]{1,80}\.py\", line \d{1,5}": _NEAR,
    r"frame #\d: c10[\w:]{1,80}": 2 * _NEAR,
    r"error: [a-z' ]{3,20}": _NEAR,
    r"init_communicator": _NEAR,
    r"torch_npu": _NEAR,
}


@dataclass(frozen=True)
class Piece:
    """An excerpt of a large log, with its first line's number."""

    line: int  # of its first character, in the whole input
    text: str


@dataclass
class _Watch:
    pattern: re.Pattern[str]
    word: bytes
    reach: int
    seen: set[str] = field(default_factory=set)

    def new_spans(self, lower: str) -> Iterator[tuple[int, int]]:
        room = (2 if self.reach == _LISTING else 30) - len(self.seen)
        if room > 0:
            fresh = (text for text in dict.fromkeys(self.pattern.findall(lower)) if text not in self.seen)
            for text in itertools.islice(fresh, room):
                self.seen.add(text)
                at = lower.find(text)
                yield at - self.reach, at + len(text) + self.reach


def excerpt_large_log(chunks: Iterable[str]) -> list[Piece]:
    plain = (ESCAPE_CODES.sub("", chunk).replace("\r\n", "\n").replace("\r", "\n") for chunk in chunks)
    first, second = next(plain, ""), next(plain, None)
    if second is None and len(first) <= WHOLE:
        return [Piece(1, first)]
    return list(_sift_large(itertools.chain([first, second or ""], plain)))


def _sift_large(chunks: Iterator[str]) -> Iterator[Piece]:
    signatures = {sign for failure in failures().values() for sign in failure.signatures}
    needs = {re.escape(need): _NEAR for signature in signatures for need in signature.needs}
    watches = [
        _Watch(re.compile(pattern), [*_words(pattern), b""][0], reach)
        for pattern, reach in (_PATTERNS | needs).items()
    ]
    unseen = {signature: _required_words(signature) for signature in signatures}
    line, overlap, chunk = 1, "", next(chunks)
    for following in itertools.chain(filter(None, chunks), [None]):
        # A chunk that ends inside a line hands its last words on, so that no match is cut in two.
        text = overlap + chunk
        lower = fold(text)
        # Most patterns fail on the chunk's few different words, without a search of the chunk itself.
        words = {
            word for word in set(lower.encode(errors="replace").translate(_LETTERS).split()) if len(word) < 80
        }
        vocabulary = b" ".join(words)
        spans = [span for watch in watches if watch.word in vocabulary for span in watch.new_spans(lower)]
        for signature, (inner, outer) in list(unseen.items()):
            possible = inner <= words and all(word in vocabulary for word in outer)
            if possible and (found := signature.locate(lower)):
                spans.append((found[0] - _NEAR, found[0] + _NEAR))
                del unseen[signature]
        if line == 1 and not overlap:
            spans.append((0, _ENDS))
        if following is None:
            spans.append((len(text) - _ENDS, len(text)))
        yield from _pieces(text, spans, line)
        overlap = "" if text.endswith("\n") else text[-_NEAR:].rpartition("\n")[2].partition(" ")[2] or " "
        line, chunk = line + text.count("\n"), following or ""


def _words(text: str) -> list[bytes]:
    return text.encode().translate(_LETTERS).split()


def _required_words(signature: FailureSignature) -> tuple[set[bytes], list[bytes]]:
    """Those that stand whole in any match, and those at the edges, which may be part of a longer word."""
    parts = [_words(part) for part in signature.parts]
    outer = {word for words in parts for word in words[:1] + words[-1:]}
    return {word for words in parts for word in words[1:-1]}, sorted(outer, key=len, reverse=True)


def _pieces(text: str, spans: list[tuple[int, int]], line: int) -> Iterator[Piece]:
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + 2 * _NEAR:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([max(0, start), end])
    counted = 0
    for start, end in merged:
        # Widen to whole lines, or else whole words: half a version would read as another version.
        floor = max(0, start - _NEAR)
        start = text.rfind("\n", floor, start) + 1 or text.rfind(" ", floor, start) + 1 or floor
        stops = (text.find(stop, end, end + _NEAR) for stop in "\n ")
        end = next((stop for stop in stops if stop >= 0), end + _NEAR)
        line, counted = line + text.count("\n", counted, start), start
        yield Piece(line, text[start:end])
