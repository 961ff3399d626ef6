"""Models of the functions that make texts, lists and dictionaries."""

from functools import partial
from typing import Any

from stackshake.analysis import containers
from stackshake.analysis.containers import elements, new_items
from stackshake.analysis.library import MODELS, Library, model, or_unknown
from stackshake.analysis.values import (
    TRUTHY,
    UNKNOWN,
    Arguments,
    Record,
    Table,
    truth,
)


@model("builtins.bool")
def _bool(walker: Library, arguments: Arguments) -> Any:
    return or_unknown(truth(arguments.get(0, default=False)))


@model("builtins.str")
def _str(walker: Library, arguments: Arguments) -> Any:
    return containers.joined([arguments.get(0, default="")])


@model("builtins.len")
def _len(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    return len(values) if is_whole else TRUTHY if values else UNKNOWN


def _collect(kind: type, walker: Library, arguments: Arguments) -> Any:
    return new_items(walker, kind, *elements(arguments.get(0, default=())))


MODELS.update({f"builtins.{kind.__name__}": partial(_collect, kind) for kind in (list, set, tuple)})
MODELS["builtins.frozenset"] = MODELS["builtins.set"]


@model("builtins.dict", "collections.OrderedDict")
def _dict(walker: Library, arguments: Arguments) -> Any:
    table = Table({}, walker.condition)
    for other in (*arguments.positional, Table(arguments.keywords, open=arguments.more_keywords)):
        containers.update(walker, table, other)
    return table


@model("builtins.dict.fromkeys")
def _fromkeys(walker: Library, arguments: Arguments) -> Any:
    keys, is_whole = elements(arguments.get(0))
    names = dict.fromkeys(filter(containers.is_key, keys), arguments.get(1, default=None))
    return Table(names, walker.condition, not is_whole or not all(map(containers.is_key, keys)))


@model("copy.copy", "copy.deepcopy")
def _copy(walker: Library, arguments: Arguments) -> Any:
    value = arguments.get(0)
    return value if isinstance(value, containers.SCALARS) else UNKNOWN


def _quantifier(settles: bool, walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    answers = set(map(truth, values))
    if settles in answers:
        return settles
    return UNKNOWN if None in answers or not is_whole else not settles


MODELS["builtins.any"] = partial(_quantifier, True)
MODELS["builtins.all"] = partial(_quantifier, False)


@model("builtins.map")
def _map(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(1))
    if not is_whole or len(arguments.positional) != 2 or len(values) > 50:
        return UNKNOWN
    return new_items(walker, list, [walker.call(arguments.get(0), Arguments([value])) for value in values])


@model("builtins.zip")
def _zip(walker: Library, arguments: Arguments) -> Any:
    columns = [elements(value) for value in arguments.positional]
    if arguments.more_positional or not all(is_whole for _, is_whole in columns):
        return UNKNOWN
    return new_items(walker, list, list(zip(*(values for values, _ in columns), strict=False)))


@model("builtins.enumerate")
def _enumerate(walker: Library, arguments: Arguments) -> Any:
    values, is_whole = elements(arguments.get(0))
    start = arguments.get(1, "start", 0)
    return (
        new_items(walker, list, list(enumerate(values, start)))
        if is_whole and type(start) is int
        else UNKNOWN
    )


@model("contextlib.suppress")
def _suppress(walker: Library, arguments: Arguments) -> Any:
    return Record({"suppresses": UNKNOWN if arguments.more_positional else tuple(arguments.positional)})
