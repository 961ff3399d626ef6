"""Operators and methods of text, versions, paths, lists, sets and dictionaries.

What is wholly known is worked out by Python itself, with pure functions of bounded cost.
"""

import operator
import re
from collections.abc import Callable, Iterable
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from stackshake.analysis.flow import Flow
from stackshake.analysis.values import (
    MAYBE,
    MISSING,
    TRUTHY,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Function,
    Instance,
    Items,
    Model,
    Module,
    Named,
    Table,
    Text,
    Unknown,
    escape,
    merged,
    truth,
)

LONGEST = 20_000  # characters of a text, or items of a container


class VersionInfo(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = "final"
    serial: int = 0


class VersionText(str):
    """A version that compares as one, as `torch.__version__` does."""

    def _compare(self, test: Callable[[Any, Any], bool], other: Any) -> bool:
        text = ".".join(map(str, other)) if isinstance(other, tuple) else str(other)
        return test(Version(self), Version(text))

    def __lt__(self, other: Any) -> bool:
        return self._compare(operator.lt, other)

    def __le__(self, other: Any) -> bool:
        return self._compare(operator.le, other)

    def __gt__(self, other: Any) -> bool:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Any) -> bool:
        return self._compare(operator.ge, other)


class NotKnown(Exception):
    """A value has an unknown part."""


SCALARS = (str, int, float, type(None), Version, PurePosixPath, Specifier, SpecifierSet, Requirement)
_HOST = (*SCALARS, slice, range, re.Match, type)
_BY_IDENTITY = (Module, Class, Function)
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": lambda one, other: one * other if max(abs(one), abs(other)) < 1 << 32 else UNKNOWN,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": lambda one, other: UNKNOWN if re.search(r"%[^sd]", str(one)) else one % other,
    "BitOr": operator.or_,
    "BitAnd": operator.and_,
    "USub": operator.neg,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Slice": slice,
}
_COSTLY_METHODS = ("center", "ljust", "rjust", "zfill", "expandtabs", "format_map", "to_bytes", "translate")


def known(value: Any) -> Any:
    """A value as Python has it. Raises NotKnown, also for a large one."""
    room = LONGEST

    def convert(part: Any, depth: int) -> Any:
        nonlocal room
        room -= len(part) if isinstance(part, str) else 1
        if room < 0 or depth > 4:
            raise NotKnown
        if isinstance(part, _HOST):
            return part
        if isinstance(part, tuple):
            return tuple(convert(inner, depth + 1) for inner in part)
        if type(part) is Items and not part.open:
            return part.kind(convert(inner, depth + 1) for inner in part.values)
        if type(part) is Table and not part.open:
            return {convert(key, depth + 1): convert(inner, depth + 1) for key, inner in part.names.items()}
        raise NotKnown

    return convert(value, 0)


def abstract(flow: Flow, value: Any) -> Any:
    """The reverse of `known`."""
    if isinstance(value, str | tuple | list | set | frozenset | dict | range) and len(value) > LONGEST:
        return TRUTHY
    if isinstance(value, int) and value.bit_length() > 64:
        return TRUTHY
    if isinstance(value, (*_HOST, Unknown)):
        return value
    if isinstance(value, tuple):
        return tuple(abstract(flow, item) for item in value)
    if isinstance(value, list):
        return Items(list, [abstract(flow, item) for item in value], flow.condition)
    if isinstance(value, set | frozenset):
        return Items(set, [abstract(flow, item) for item in sorted(value, key=str)], flow.condition)
    if isinstance(value, dict):
        return Table({key: abstract(flow, item) for key, item in value.items()}, flow.condition)
    return UNKNOWN


def computed(flow: Flow, function: Callable[..., Any], arguments: Arguments) -> Any:
    """The result of a pure function; unknown if an argument is, or if it raises."""
    try:
        if arguments.more_positional or arguments.more_keywords:
            raise NotKnown
        keywords = {name: known(value) for name, value in arguments.keywords.items()}
        return abstract(flow, function(*map(known, arguments.positional), **keywords))
    except Exception:
        flow.unseen_errors += 1
        return UNKNOWN


def is_key(value: Any, depth: int = 0) -> bool:
    if isinstance(value, tuple):
        return depth < 3 and len(value) < 20 and all(is_key(item, depth + 1) for item in value)
    return isinstance(value, (str, int, float, type(None), type, *_BY_IDENTITY))


def cache_key(values: Iterable[Any]) -> tuple[Any, ...] | None:
    key = tuple(values)
    return key if is_key(key) else None


def elements(value: Any) -> tuple[list[Any], bool]:
    """What a loop over a value surely meets, and whether that is all."""
    if isinstance(value, tuple | str | range):
        return list(value), True
    if type(value) is Items:
        return list(value.values), not value.open
    if type(value) is Table:
        keys = [key for key, item in value.names.items() if item is not MAYBE]
        return keys, not value.open and len(keys) == len(value.names)
    return [], False


def new_items(flow: Flow, kind: type, values: list[Any], is_whole: bool = True) -> Any:
    if len(values) > LONGEST:
        return TRUTHY
    if kind is tuple:
        return tuple(values) if is_whole else UNKNOWN
    if kind is set:
        keys = list(dict.fromkeys(filter(is_key, values)))
        return Items(set, keys, flow.condition, not is_whole or not all(map(is_key, values)))
    return Items(list, values, flow.condition, not is_whole)


def joined(parts: Iterable[Any]) -> Any:
    """Text of which some parts may be unknown."""
    spelt = "".join(
        part.words if type(part) is Text else str(part) if isinstance(part, SCALARS) else "…"
        for part in parts
    )
    if len(spelt) > LONGEST:
        return TRUTHY
    if "…" not in spelt:
        return spelt
    return Text(spelt.partition("…")[0], spelt.rpartition("…")[2], spelt)


def operate(flow: Flow, name: str, operands: list[Any]) -> Any:
    """The result of an operator, by the name of its class in `ast`."""
    first, last = operands[0], operands[-1]
    if name in ("Is", "IsNot", "In", "NotIn", "Not"):
        if name == "Not":
            answer = truth(first)
        else:
            answer = _is_same(first, last) if name.startswith("Is") else contains(last, first)
        return UNKNOWN if answer is None else answer != ("Not" in name)
    if name == "Add":
        if isinstance(first, str | Text) or isinstance(last, str | Text):
            return joined(operands)
        if type(first) is Items or type(last) is Items or (type(first) is tuple and type(last) is tuple):
            (head, head_whole), (tail, tail_whole) = elements(first), elements(last)
            return new_items(
                flow, tuple if type(first) is tuple else list, head + tail, head_whole and tail_whole
            )
    if name == "BitOr" and type(first) is Table:
        union = Table(dict(first.names), flow.condition, first.open)
        update(flow, union, last)
        return union
    if (
        name in ("Eq", "NotEq")
        and (first is None or last is None)
        and (same := _is_same(first, last)) is not None
    ):
        return same == (name == "Eq")
    if name in ("Eq", "NotEq") and isinstance(first, _BY_IDENTITY) and isinstance(last, _BY_IDENTITY):
        return (first is last) == (name == "Eq")
    if name not in _OPERATORS or isinstance(first, Unknown) or isinstance(last, Unknown):
        return UNKNOWN
    errors = flow.unseen_errors
    result = computed(flow, _OPERATORS[name], Arguments(operands))
    flow.unseen_errors = errors
    return result


def _is_same(one: Any, other: Any) -> bool | None:
    if isinstance(one, Unknown) and isinstance(other, Unknown):
        return True if type(one) is Named and type(other) is Named and one.name == other.name else None
    if isinstance(other, Unknown):
        one, other = other, one
    if isinstance(one, Unknown):
        is_something = (
            one.truth or type(one) is Text or (type(one) is Named and not one.name.startswith("sys."))
        )
        return False if other is None and is_something else None
    if one is other:
        return True
    is_singleton = (bool, type(None), Instance, type, *_BY_IDENTITY)
    return False if isinstance(one, is_singleton) or isinstance(other, is_singleton) else None


def contains(holder: Any, item: Any) -> bool | None:
    if isinstance(holder, str) and isinstance(item, str):
        return item in holder
    if isinstance(holder, SpecifierSet) and isinstance(item, Version):
        return item in holder
    if type(holder) is Table and is_key(item):
        found = holder.names.get(item, MISSING)
        return None if found is MAYBE or (found is MISSING and holder.open) else found is not MISSING
    if type(holder) is Items or isinstance(holder, tuple):
        values, is_whole = (holder, True) if isinstance(holder, tuple) else (holder.values, not holder.open)
        if is_whole and not values:
            return False
        if is_key(item) and item in values:
            return True
        return False if is_whole and is_key(item) and all(map(is_key, values)) else None
    return None


def item(flow: Flow, holder: Any, key: Any) -> Any:
    """`holder[key]`."""
    if type(holder) is Table:
        found = holder.names.get(key, MAYBE) if is_key(key) else MAYBE
        if found is not MAYBE:
            return flow.force(found)
        if not is_key(key) and not holder.owner:  # whichever value it is may be changed
            for value in holder.names.values():
                if type(value) in (Items, Table):
                    value.open = True
    elif isinstance(key, int | slice):
        values, is_whole = (holder, True) if isinstance(holder, str) else elements(holder)
        try:
            if is_whole and (isinstance(key, int) or isinstance(holder, str)):
                return values[key]
            if is_whole:
                return new_items(flow, list if type(holder) is Items else tuple, list(values[key]))
        except (IndexError, TypeError, ValueError):
            pass
    flow.unseen_errors += 1
    return UNKNOWN


def set_item(flow: Flow, holder: Any, key: Any, value: Any) -> None:
    if type(holder) is Items:
        holder.values, holder.open = [], True
    elif type(holder) is Table:
        if is_key(key) and len(holder.names) < LONGEST:
            flow.store(holder, key, value)
        elif holder.owner:
            escape(holder)
        else:  # its keys stay, but any of its values may have been replaced
            holder.open = True
            holder.names.update({name: merged(held, value) for name, held in holder.names.items()})


def remove(flow: Flow, holder: Table | Module | Class | Instance, key: Any) -> None:
    if not is_key(key):
        escape(holder)
    elif flow.condition is None or holder.born is flow.condition:
        holder.names.pop(key, None)
    elif key in holder.names:
        holder.names[key] = MAYBE


def update(flow: Flow, table: Table, other: Any) -> None:
    if type(other) is Table:
        for key, value in list(other.names.items()):
            flow.store(table, key, UNKNOWN if value is MAYBE and contains(table, key) else value)
        is_whole = not other.open
    else:
        pairs, is_whole = elements(other)
        for pair in pairs:
            parts, _ = elements(pair)
            set_item(flow, table, *(parts if len(parts) == 2 else (UNKNOWN, UNKNOWN)))
    if not is_whole:
        set_item(flow, table, UNKNOWN, UNKNOWN)


def extend(flow: Flow, holder: Items, values: list[Any], is_whole: bool = True) -> None:
    if (flow.condition and holder.born is not flow.condition) or len(holder.values) > LONGEST:
        holder.open = True
        return
    if holder.kind is set:
        is_whole = is_whole and all(map(is_key, values))
        values = [value for value in values if is_key(value) and value not in holder.values]
    holder.values += values
    holder.open |= not is_whole


def member(flow: Flow, holder: Any, name: str) -> Any:
    """An attribute or method of anything that has no source."""
    if type(holder) is Table:
        return Model(partial(_table_method, flow, holder, name))
    if type(holder) is Items:
        return Model(partial(_items_method, flow, holder, name))
    if isinstance(holder, type):
        return holder.__name__ if name == "__name__" else Named(f"builtins.{holder.__name__}.{name}")
    if isinstance(holder, PurePosixPath) and not hasattr(holder, name):
        return Bound(flow.library(f"pathlib.Path.{name}"), (holder,))
    if not isinstance(holder, (*_HOST, VersionInfo)) or name.startswith("_") or name in _COSTLY_METHODS:
        return UNKNOWN
    value = getattr(holder, name, UNKNOWN)
    if isinstance(holder, PurePosixPath) and name == "parents":
        return tuple(holder.parents)
    if name == "format" and isinstance(holder, str):
        if re.search(r"{[^}]*[:.\[]", holder):
            return UNKNOWN
    elif name in ("replace", "join") and len(str(holder)) > 500:
        return UNKNOWN
    return Model(partial(computed, flow, value)) if callable(value) else abstract(flow, value)


def _table_method(flow: Flow, table: Table, name: str, arguments: Arguments) -> Any:
    key = arguments.get(0)
    if name in ("get", "pop", "setdefault"):
        default = arguments.get(1, default=UNKNOWN if name == "pop" else None)
        is_there = contains(table, key)
        value = item(flow, table, key) if is_there else default if is_there is False else UNKNOWN
        if name == "pop":
            remove(flow, table, key)
        elif name == "setdefault" and not is_there:
            set_item(flow, table, key, value)
        return value
    if name in ("keys", "values", "items"):
        keys, is_whole = elements(table)
        if name == "keys":
            return new_items(flow, list, keys, is_whole)
        if table.owner:
            return UNKNOWN
        values = [table.names[key] for key in keys]
        return new_items(
            flow, list, values if name == "values" else list(zip(keys, values, strict=True)), is_whole
        )
    if name == "copy":
        return Table(dict(table.names), flow.condition, table.open)
    if name == "update":
        for other in (*arguments.positional, Table(arguments.keywords, open=arguments.more_keywords)):
            update(flow, table, other)
        return None
    escape(table)
    return UNKNOWN


def _items_method(flow: Flow, holder: Items, name: str, arguments: Arguments) -> Any:
    if name in ("append", "add"):
        extend(flow, holder, [arguments.get(0)])
    elif name in ("extend", "update"):
        for other in arguments.positional:
            extend(flow, holder, *elements(other))
    elif name == "insert":
        extend(flow, holder, [arguments.get(1)], is_whole=False)
    elif name in ("copy", "union"):
        parts = [elements(one) for one in (holder, *arguments.positional)]
        values = reduce(operator.add, (values for values, _ in parts))
        return new_items(flow, holder.kind, values, all(is_whole for _, is_whole in parts))
    elif name in ("index", "count", "issubset", "issuperset", "intersection", "difference", "isdisjoint"):
        return computed(flow, lambda one, *rest: getattr(one, name)(*rest), arguments.after(holder))
    elif name in ("sort", "reverse"):
        holder.open = True
    else:
        holder.values, holder.open = [], True
        return UNKNOWN
    return None
