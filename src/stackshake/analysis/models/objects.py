"""Models of the functions that look at objects, such as `hasattr` and `inspect.signature`."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from stackshake.analysis import containers
from stackshake.analysis.calls import parameters
from stackshake.analysis.library import Library, model, or_unknown
from stackshake.analysis.values import (
    MISSING,
    TRUTHY,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Function,
    Instance,
    Items,
    Module,
    Named,
    Raised,
    Record,
    Super,
    Table,
    Text,
    Unknown,
    is_subclass,
)


@model("builtins.hasattr")
def _hasattr(walker: Library, arguments: Arguments) -> Any:
    holder, name = arguments.get(0), arguments.get(1)
    if not isinstance(name, str):
        return UNKNOWN
    if isinstance(holder, (*containers.SCALARS, tuple)) and not isinstance(holder, PurePosixPath):
        return hasattr(holder, name)
    value = _member_if_any(walker, holder, name)
    if value is MISSING:
        return False
    if type(holder) is Module and name in holder.names and value is not UNKNOWN:
        return True
    return UNKNOWN if isinstance(value, Unknown) or type(holder) in (Items, Table) else True


def _member_if_any(walker: Library, holder: Any, name: str) -> Any:
    try:
        return walker.member(holder, name)
    except Raised as raised:
        if raised.is_a(AttributeError) is False:
            raise
        return UNKNOWN


@model("builtins.getattr")
def _getattr(walker: Library, arguments: Arguments) -> Any:
    holder, name, default = arguments.get(0), arguments.get(1), arguments.get(2, default=MISSING)
    if not isinstance(name, str):
        walker.unseen_errors += 1
        return UNKNOWN
    if default is MISSING:
        return walker.attribute(holder, name)
    value = MISSING if holder is None and not name.startswith("__") else _member_if_any(walker, holder, name)
    if type(value) is Named:  # it may not be there
        return UNKNOWN
    return default if value is MISSING else value


@model("builtins.setattr", "builtins.object.__setattr__")
def _setattr(walker: Library, arguments: Arguments) -> Any:
    walker.set_member(arguments.get(0), arguments.get(1), arguments.get(2))
    return None


@model("builtins.delattr")
def _delattr(walker: Library, arguments: Arguments) -> Any:
    walker.set_member(arguments.get(0), arguments.get(1), UNKNOWN)
    return None


def _type_of(value: Any) -> Any:
    kind = type(value)
    if kind is Instance:
        return value.of
    if kind is Items:
        return value.kind
    if kind is Raised:
        return value.kind
    if isinstance(value, str | Text):
        return str
    if isinstance(value, tuple):
        return tuple
    return dict if kind is Table else kind if isinstance(value, containers.SCALARS) else UNKNOWN


@model("builtins.type")
def _type(walker: Library, arguments: Arguments) -> Any:
    return _type_of(arguments.get(0)) if len(arguments.positional) == 1 else UNKNOWN


@model("builtins.isinstance")
def _isinstance(walker: Library, arguments: Arguments) -> Any:
    value, kinds = arguments.get(0), arguments.get(1)
    answers = []
    if not isinstance(kinds, tuple):
        kinds = (kinds,)
    for kind in kinds:
        if type(kind) is Named and isinstance(value, (*containers.SCALARS, tuple)):
            host = {"packaging.version.Version": Version, "pathlib.Path": PurePosixPath}.get(kind.name)
            answers.append(isinstance(value, host) if host else False if value is None else None)
        elif type(kind) is Class and isinstance(value, containers.SCALARS) and not kind.foreign:
            answers.append(False)
        elif type(value) in (Items, Table) and kind not in (str, int, float, bool, tuple, _type_of(value)):
            answers.append(None)  # it may stand for a frozenset, a view or an OrderedDict
        else:
            answers.append(is_subclass(_type_of(value), kind))
    return True if True in answers else UNKNOWN if None in answers else False


@model("builtins.issubclass")
def _issubclass(walker: Library, arguments: Arguments) -> Any:
    return or_unknown(is_subclass(arguments.get(0), arguments.get(1)))


@model("builtins.callable")
def _callable(walker: Library, arguments: Arguments) -> Any:
    value = arguments.get(0)
    if isinstance(value, containers.SCALARS):
        return False
    return True if type(value) in (Function, Class, Bound) else UNKNOWN


@model("inspect.signature")
def _signature(walker: Library, arguments: Arguments) -> Any:
    signature = parameters(arguments.get(0))
    if not signature:
        return UNKNOWN
    names = filter(
        None, [*signature.positional, signature.star, *signature.keyword_only, signature.double_star]
    )
    table = Table(dict.fromkeys(names, TRUTHY), walker.condition)
    if type(arguments.get(0)) is not Function:
        table.names.pop("self", None)
    return Record({"parameters": table})


@model("builtins.globals")
def _globals(walker: Library, arguments: Arguments) -> Any:
    module = walker.stack[-1].module
    return Table(module.names, open=True, owner=module)


@model("builtins.vars", "builtins.locals")
def _vars(walker: Library, arguments: Arguments) -> Any:
    if arguments.positional:
        return walker.member(arguments.get(0), "__dict__")
    frame = walker.stack[-1]
    return _globals(walker, arguments) if frame.names is frame.module.names else UNKNOWN


@model("builtins.exec")
def _exec(walker: Library, arguments: Arguments) -> Any:
    walker.stack[-1].module.open = True
    walker.unsure()
    return walker.not_entered(arguments)


@model("builtins.super")
def _super(walker: Library, arguments: Arguments) -> Any:
    frame = walker.stack[-1]
    first = frame.function.node.signature.positional[:1] if frame.function else []
    after = arguments.get(0, default=frame.of_class)
    of = arguments.get(1, default=frame.names.get(first[0]) if first else None)
    return Super(after, of) if type(after) is Class and type(of) in (Instance, Class) else UNKNOWN


@model("stackshake.initialise")
def _initialise(walker: Library, arguments: Arguments) -> Any:
    instance, after, *rest = arguments.positional
    walker.initialise(instance, after, replace(arguments, positional=rest))
    return None


@model("logging.getLogger")
def _logger(walker: Library, arguments: Arguments) -> Any:
    return walker.library("logging.Logger")


@model("sys.exit", "builtins.exit", "builtins.quit", "os._exit")
def _exit(walker: Library, arguments: Arguments) -> Any:
    raise Raised(SystemExit)
