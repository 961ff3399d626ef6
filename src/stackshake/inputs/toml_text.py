"""A TOML file whose values can be found again in its text."""

import re
import sys
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs.places import Excerpt, Place, SourceFile

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_STRING_OR_COMMENT = re.compile(
    r'#[^\n]*|"""(?:[^\\]|\\[\s\S])*?"{3,5}|\'\'\'[\s\S]*?\'{3,5}|"(?:[^"\\\n]|\\.)*"|\'[^\'\n]*\''
)
_MARK = "\ue000"
_KINDS = {dict: "a table", list: "a list", str: "a text", bool: "true or false"}


class _Located(str):
    """A string, with the offset in the file of its first character."""

    start: int


class Toml:
    """A parsed file. With `locate`, its strings know where they stand; a large lock does without."""

    def __init__(self, source: SourceFile, locate: bool = True) -> None:
        self.source = source
        try:
            self.data: dict[str, Any] = tomllib.loads(source.text)
            if locate and _MARK not in source.text:
                self.data = _unmarked(tomllib.loads(_STRING_OR_COMMENT.sub(_marked, source.text)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            problem, _, where = str(error).partition(" (at ")
            at = re.match(r"line (\d+)", where)
            number = int(at[1]) if at else len(source.text.splitlines())
            raise InputError(f"{Place(file=source.name, line=number)}: not valid TOML: {problem}") from None

    def excerpt(self, value: str) -> Excerpt:
        """A string of this file. From its first escape on, its characters have no place."""
        if not isinstance(value, _Located):
            return Excerpt.at(value, max(0, self.source.text.find(value)))
        written = self.source.text[value.start : value.start + len(value)]
        same = len(value) if written == value else max(0, written.find("\\"))
        plain = Excerpt(value[:same], range(value.start, value.start + same))
        return Excerpt.join([plain, Excerpt.foreign(value[same:])])

    def place(self, near: str) -> Place:
        """The line of a string of this file, or else of the first key or text like it."""
        if isinstance(near, _Located):
            return self.source.place(near.start)
        key = re.search(rf"(?m)^[ \t]*\"?{re.escape(near)}\"? *=", self.source.text)
        return self.source.place(key.start() if key else max(0, self.source.text.find(near)))

    def error(self, near: str, problem: str) -> InputError:
        return InputError(f"{self.place(near)}: {problem}")

    def get(self, kind: type, *keys: str, within: Any = None) -> Any:
        """The value below these keys of the file or of a table `within` it, or an empty one."""
        value = self.data if within is None else within
        for depth, key in enumerate(keys, 1):
            wanted = kind if depth == len(keys) else dict
            value = value.get(key, wanted())
            if not isinstance(value, wanted):
                raise self.error(key, f"{'.'.join(keys[:depth])} must be {_KINDS[wanted]}")
        return value

    def items(self, kind: type, *keys: str, within: Any = None) -> list[Any]:
        """A list whose items are all of one kind."""
        values: list[Any] = self.get(list, *keys, within=within)
        if not all(isinstance(value, kind) for value in values):
            raise self.error(keys[-1], f"each item of {'.'.join(keys)} must be {_KINDS[kind]}")
        return values

    def lists(self, *keys: str, within: Any = None) -> dict[str, list[Any]]:
        """A table of lists, such as the extras, by their normalised names."""
        names = self.get(dict, *keys, within=within)
        return {canonicalize_name(name): self.get(list, *keys, name, within=within) for name in names}

    def python(self, *keys: str) -> str:
        try:
            return str(SpecifierSet(self.get(str, *keys)))
        except InvalidSpecifier:
            raise self.error(keys[-1], f"{keys[-1]} is not a range such as >=3.10") from None


def _marked(token: re.Match[str]) -> str:
    """A string with its own offset written into it, which the parser then hands back."""
    if token[0].startswith("#"):
        return token[0]
    opening = re.match(r"(?:\"{3}|'{3})(?:\r?\n)?|.", token[0])
    assert opening
    return f"{opening[0]}{_MARK}{token.start() + opening.end()}{_MARK}{token[0][opening.end() :]}"


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if isinstance(value, dict):
        table: dict[str, Any] = {}
        for key, item in value.items():
            _merge(table, key.rpartition(_MARK)[2], _unmarked(item))
        return table
    if isinstance(value, str) and value.startswith(_MARK):
        _, start, text = value.split(_MARK, 2)
        located = _Located(text)
        located.start = int(start)
        return located
    return value


def _merge(table: dict[str, Any], key: str, value: Any) -> None:
    """A quoted key got another mark each time that it was written, so its parts are put together again."""
    if isinstance(value, dict) and isinstance(table.get(key), dict):
        for inner, item in value.items():
            _merge(table[key], inner, item)
    elif isinstance(value, list) and isinstance(table.get(key), list):
        table[key] += value
    else:
        table[key] = value
