"""YAML as a tree of text that remembers its lines. No scalar is converted, so `3.10` stays "3.10"."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from stackshake.errors import InputError
from stackshake.util.files import read_limited

MAX_BYTES = 1024 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 20


@dataclass(frozen=True)
class YamlNode:
    """One YAML value, with its file and line."""

    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    path: Path
    line: int
    key_line: int = 0  # where the key that holds this value stands
    size: int = 1  # values below and including this one, with aliases expanded
    column: int = 0

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {message}")

    def key_error(self, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.key_line or self.line}: {message}")

    def text(self, what: str) -> str:
        if not isinstance(self.value, str):
            raise self._wrong_type(what, "a single value")
        return self.value

    def mapping(self, what: str) -> "dict[str, YamlNode]":
        if not isinstance(self.value, dict):
            raise self._wrong_type(what, "a mapping (key: value)")
        return self.value

    def sequence(self, what: str) -> "list[YamlNode]":
        """An empty value is an empty list, as when every item is commented out."""
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            raise self._wrong_type(what, "a list")
        return self.value

    def one_or_more(self) -> "list[YamlNode]":
        return self.value if isinstance(self.value, list) else [self]

    def _wrong_type(self, what: str, wanted: str) -> InputError:
        if isinstance(self.value, str):
            return self.error(f"{what} must be {wanted}, not {self.value[:60]!r}")
        found = "empty" if self.value is None else "a list" if isinstance(self.value, list) else "a mapping"
        return self.error(f"{what} must be {wanted}, but is {found}")


def read_tree(path: Path, if_empty: str = "; `stackshake init` writes a starter") -> YamlNode:
    return parse_tree(read_limited(path, MAX_BYTES), path, if_empty)


def parse_tree(data: bytes, path: Path, if_empty: str) -> YamlNode:
    """`path` is what errors name."""
    try:
        events = yaml.parse(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return _Builder(path, events, if_empty).document()
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: {error.reason}; save the file as UTF-8 text") from error
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, data, error) from error


def _syntax_error(path: Path, data: bytes, error: yaml.MarkedYAMLError) -> InputError:
    index = error.problem_mark.line if error.problem_mark else 0
    source = b"".join(data.splitlines()[index : index + 1])
    problem = f"{error.problem}"
    if b"\t" in source:
        problem = "a tab; YAML indents with spaces"
    elif b"\xc2\xa0" in b"".join(data.splitlines()[max(0, index - 1) : index + 1]):
        problem = "a no-break space on this line or the one above; type a plain space"
    elif source.startswith(b"```"):
        problem = "a Markdown fence; remove this line"
    elif "alphabetic or numeric" in problem and b"*" in source:
        problem = "a pattern that starts with * needs quotes"
    elif "nesting depth" in problem:
        problem = f"over the limit of {MAX_DEPTH} levels of nesting"
    elif error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return InputError(f"{path}, line {index + 1}: {problem}")


class _Builder:
    """Builds from parser events, so that limits apply before any work that they bound."""

    def __init__(self, path: Path, events: Iterator[yaml.Event], if_empty: str) -> None:
        self._if_empty = if_empty
        self._path = path
        self._events = events
        self._anchors: dict[str, YamlNode] = {}
        self._values = 0

    def document(self) -> YamlNode:
        next(self._events)
        if isinstance(next(self._events), yaml.DocumentStartEvent):
            root = self._node(next(self._events), 0)
            next(self._events)
            if not isinstance(event := next(self._events), yaml.StreamEndEvent):
                raise self._at(event).error("a second YAML document; the file holds one")
            if root.value is not None:
                return root
        raise InputError(f"{self._path}, line 1: the file is empty{self._if_empty}")

    def _at(self, event: yaml.Event) -> YamlNode:
        mark = event.start_mark
        return YamlNode(None, self._path, mark.line + 1 if mark else 1, column=mark.column if mark else 0)

    def _count(self, here: YamlNode, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise here.error(f"over the limit of {MAX_VALUES:,} values, counting what aliases expand to")

    def _node(self, event: yaml.Event, depth: int) -> YamlNode:
        here, before = self._at(event), self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise here.error(
                    f"no anchor &{event.anchor} above; a pattern that starts with * needs quotes"
                )
            self._count(here, self._anchors[event.anchor].size)
            return self._anchors[event.anchor]
        if depth > MAX_DEPTH:
            raise here.error(f"over the limit of {MAX_DEPTH} levels of nesting")
        if (tag := getattr(event, "tag", None)) and tag.rpartition(":")[2] not in (
            "str",
            "int",
            "float",
            "bool",
        ):
            raise here.error(f"the YAML tag {tag!r} is not supported")
        value: str | list[YamlNode] | dict[str, YamlNode] | None
        if isinstance(event, yaml.ScalarEvent):
            # A long text counts for more, or aliases to it would cost time without limit.
            self._count(here, len(event.value) // 100)
            value = None if not event.style and event.value in ("", "~", "null") else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = list(self._children(depth))
        else:
            value = self._mapping(depth)
        self._count(here, 1)
        node = YamlNode(value, self._path, here.line, size=self._values - before, column=here.column)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[YamlNode]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            name = key.text("a key")
            if name in own:
                raise key.error(f"{name!r} is given twice, first on line {own[name].key_line}")
            own[name] = replace(value, key_line=key.line)
        merged: dict[str, YamlNode] = {}
        if "<<" in own:
            for source in reversed(own.pop("<<").one_or_more()):
                merged |= source.mapping("<<")
        return merged | own
