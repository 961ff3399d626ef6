"""Models of the standard library's decorators."""

from dataclasses import replace
from functools import partial
from typing import Any

from stackshake.analysis.library import MODELS, Library, model
from stackshake.analysis.values import (
    TRUTHY,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Decorated,
    Field,
    Function,
    Property,
    truth,
)


@model("stackshake.first", "abc.abstractmethod", "typing.final", "typing.override", "typing.no_type_check")
@model("typing.overload", "typing.runtime_checkable", "functools.total_ordering", "functools.update_wrapper")
def _first(walker: Library, arguments: Arguments) -> Any:
    return arguments.get(0)


@model("typing.cast")
def _second(walker: Library, arguments: Arguments) -> Any:
    return arguments.get(1)


@model("functools.wraps", "stackshake.marks")
def _marks(walker: Library, arguments: Arguments) -> Any:
    """A maker of decorators that change nothing of a call."""
    return walker.library("stackshake.first")


@model("functools.lru_cache", "functools.cache")
def _cache(walker: Library, arguments: Arguments) -> Any:
    function = arguments.get(0, default=None)
    if function is None or isinstance(function, int):
        return walker.library("functools.cache")
    return replace(function, results={}) if type(function) is Function else function


def _method(binds: str, walker: Library, arguments: Arguments) -> Any:
    function = arguments.get(0)
    if type(function) is Decorated:
        function = walker.decorated(function)
    return replace(function, binds=binds) if type(function) is Function else UNKNOWN


MODELS["builtins.staticmethod"] = partial(_method, "nothing")
MODELS["builtins.classmethod"] = partial(_method, "class")


@model("builtins.property")
def _property(walker: Library, arguments: Arguments) -> Any:
    return Property(arguments.get(0, "fget"))


@model("functools.cached_property")
def _cached_property(walker: Library, arguments: Arguments) -> Any:
    return Property(arguments.get(0), cached=True)


@model("functools.partial")
def _partial(walker: Library, arguments: Arguments) -> Any:
    if not arguments.positional or arguments.more_positional or arguments.more_keywords:
        return TRUTHY
    return Bound(arguments.positional[0], tuple(arguments.positional[1:]), dict(arguments.keywords))


@model("dataclasses.dataclass")
def _dataclass(walker: Library, arguments: Arguments) -> Any:
    if not arguments.positional:
        return Bound(walker.library("dataclasses.dataclass"), (), arguments.keywords)
    of = arguments.get(0)
    if type(of) is Class:
        of.is_dataclass = True
        of.keyword_only = truth(arguments.keywords.get("kw_only")) is True
        of.open |= bool(arguments.keywords.get("init") is False and "__init__" not in of.names)
    return of


@model("dataclasses.field")
def _field(walker: Library, arguments: Arguments) -> Any:
    return UNKNOWN if arguments.more_keywords else Field(arguments.keywords)
