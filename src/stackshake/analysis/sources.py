"""A distribution's Python files as text and as outlines, and the names that they define. Cached on disk."""

import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from stackshake.analysis import nodes, parsing
from stackshake.analysis.files import DistributionFiles, Unreadable
from stackshake.settings import cache_folder
from stackshake.util.files import write_atomic

Fact = TypeVar("Fact")
LARGEST_MODULE = 4 << 20
_DEFINITION = re.compile(rb"\n(?:class |def |async def )(\w+)|\n([A-Za-z_]\w*)(?: = |: )")
_COPY = re.compile(r"/(modular_|convert_|dummy_|tests?/)")  # such files repeat what others define
_OUTLINE = msgspec.msgpack.Decoder(nodes.Outline)
_DEFINITIONS = msgspec.msgpack.Decoder(dict[str, list[str]])


class Sources:
    """The readers of source files. Each raises Unreadable."""

    def __init__(self) -> None:
        self.lines = functools.lru_cache(maxsize=64)(self._lines)
        self.words = functools.lru_cache(maxsize=256)(self._words)
        self.outline = functools.lru_cache(maxsize=4096)(self._outline)
        self.definitions = functools.cache(self._definitions)
        try:
            self._folder: Path | None = cache_folder("outlines", _format())
        except OSError:
            self._folder = None

    def text(self, distribution: DistributionFiles, path: str) -> str:
        if distribution.size(path) > LARGEST_MODULE:
            raise Unreadable(f"it is over the limit of {LARGEST_MODULE >> 20} MiB")
        try:
            return importlib.util.decode_source(distribution.read(path))
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise Unreadable(f"it is not Python text: {error}") from None

    def _outline(self, distribution: DistributionFiles, path: str) -> nodes.Outline:
        def parse() -> nodes.Outline:
            try:
                return parsing.outline(self.text(distribution, path))
            except RecursionError:
                raise Unreadable("it is nested too deeply") from None
            except SyntaxError as error:
                python = "{}.{}".format(*sys.version_info)
                place = f" (line {error.lineno})" if error.lineno else ""
                raise Unreadable(f"Python {python} cannot parse it: {error.msg}{place}") from None

        # The user's own files are edited faster than their dates can tell.
        key = f"outline {distribution.file_key(path)}" if distribution.name else None
        return self._cached(key, _OUTLINE.decode, parse)

    def _lines(self, distribution: DistributionFiles, path: str) -> Sequence[str]:
        return self.text(distribution, path).split("\n")

    def _words(self, distribution: DistributionFiles, path: str) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.text(distribution, path)))

    def _definitions(self, distribution: DistributionFiles, top: str) -> Mapping[str, Sequence[str]]:
        """The modules of the package `top` that define each name at their left margin."""
        paths = sorted(
            path for path in distribution.paths if path.startswith(f"{top}/") and path[-3:] == ".py"
        )

        paths = [path for path in paths if not _COPY.search(path)]

        def scan() -> dict[str, list[str]]:
            found: dict[str, list[str]] = {}
            for path in paths:
                if distribution.size(path) <= LARGEST_MODULE:
                    pairs = _DEFINITION.findall(b"\n" + distribution.read(path))
                    for name in {defined or assigned for defined, assigned in pairs}:
                        found.setdefault(name.decode(), []).append(module_name(path))
            return found

        content = distribution.key or " ".join(map(distribution.file_key, paths))
        return self._cached(f"definitions {top} {content}", _DEFINITIONS.decode, scan)

    def _cached(self, key: str | None, decode: Callable[[bytes], Any], compute: Callable[[], Fact]) -> Fact:
        if not (key and self._folder):
            return compute()
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        path = f"{self._folder}/{name[:2]}/{name[2:32]}"
        with suppress(OSError, msgspec.DecodeError), open(path, "rb") as file:
            kept: Fact = decode(file.read())
            return kept
        fact = compute()
        with suppress(OSError):
            write_atomic(Path(path), msgspec.msgpack.encode(fact))
        return fact


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@functools.cache
def _format() -> str:
    """A name that changes with the code which fills the cache."""
    code = b"".join(Path(str(module.__file__)).read_bytes() for module in (nodes, parsing))
    return hashlib.sha256(code + _DEFINITION.pattern).hexdigest()[:12]
