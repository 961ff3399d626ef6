"""Where a walk starts: the user's files, packages' usual entry points, frameworks' parts and plugins."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from stackshake.analysis import nodes, user_code
from stackshake.analysis.calls import WATCHED_ALLOWANCE
from stackshake.analysis.files import DistributionFiles, Unreadable
from stackshake.analysis.flow import LimitReached
from stackshake.analysis.imports import USERS_ALLOWANCE
from stackshake.analysis.problems import UnreadSource
from stackshake.analysis.user_code import UserFile
from stackshake.analysis.values import (
    MISSING,
    UNKNOWN,
    Class,
    Decorated,
    Frame,
    Function,
    Instance,
    Module,
    Raised,
    Table,
)
from stackshake.analysis.walker import Walker
from stackshake.frameworks.base import EntryPoint


def start(walker: Walker, run: Callable[[], Any], certain: bool = True) -> Any:
    """Read from one starting point, and record how that fails. Gives its result, or MISSING."""
    walker.condition, walker.allowance = None, walker.steps + USERS_ALLOWANCE
    with walker.inside(Frame(Module(""), {})):
        try:
            return run()
        except Raised as raised:
            for one in raised.with_later():
                walker.record(one, certain)
        except (LimitReached, RecursionError, Unreadable) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            walker.unread[UnreadSource(package=None, file="", reason=reason)] = None
    return MISSING


def read_user_code(walker: Walker, files: Sequence[UserFile]) -> None:
    """A file that others import only under conditions may never run, and neither may any function."""
    first = user_code.starts(files)
    for one in first:
        as_script = one.is_named or one.is_script or "." in one.file.path.removesuffix(".py")
        start(walker, partial(_run_file, walker, one, as_script))
    begun = {one.file for one in first}
    for one in files:
        if one.file not in begun:
            start(walker, partial(_run_file, walker, one, False), certain=False)
    for module in list(walker.users_modules):
        for function, of in _functions(module):
            start(walker, partial(walker.maybe, partial(_read, walker, function, of, 4 * WATCHED_ALLOWANCE)))


def _run_file(walker: Walker, one: UserFile, as_script: bool) -> Any:
    if as_script or walker.site.find_module(one.file.name) != one.file:
        return walker.run_module(one.file, as_script=True)
    return walker.import_module(one.file.name)


def _functions(module: Module) -> Iterator[tuple[Function, Class | None]]:
    """The functions and methods that a module defines, without their decorators."""
    for value in list(module.names.values()):
        of = value if type(value) is Class and value.module is module else None
        members = list(of.names.values()) if of else [value]
        for held in members:
            while type(held) is Decorated:
                held = held.inner
            if type(held) is Function and held.frame.module is module:
                yield held, of


def _read(
    walker: Walker,
    function: Function,
    of: Class | None,
    allowance: int = USERS_ALLOWANCE,
    given: Mapping[str, Any] | None = None,
) -> Frame:
    """Read a function with arguments that are not known, but for those that are given."""
    signature = function.node.signature
    names: dict[str, Any] = dict.fromkeys([*signature.positional, *signature.keyword_only], UNKNOWN)
    if signature.star:
        names[signature.star] = UNKNOWN
    if signature.double_star:
        names[signature.double_star] = Table({}, open=True)
    if of and signature.positional and function.binds == "instance":
        names[signature.positional[0]] = Instance(of, born=walker.condition, open=True, escaped=True)
    walker.allowance = walker.steps + allowance
    return walker.run_function(function, {**names, **(given or {})})


def has_place(walker: Walker, place: str) -> bool:
    """Whether this release has the module of "module:name", and that so much as spells the name."""
    module, _, name = place.partition(":")
    file = walker.site.find_module(module)
    return bool(file and (not name or file.kind != "source" or file.is_package or walker.spells(file, name)))


def load(walker: Walker, place: str) -> Any:
    """What "module" or "module:name" stands for; MISSING where this release does not have it."""
    if not has_place(walker, place):
        return MISSING
    name, _, inner = place.partition(":")
    module = walker.import_module(name)
    return walker.member(module, inner) if inner else module


def main_modules(distribution: DistributionFiles) -> list[str]:
    """The top-level package that goes by a distribution's name or, failing that, its only one."""
    entries = distribution.names_in("")
    packages = [name[:-1] for name in entries if name[-1] == "/" and distribution.has(f"{name}__init__.py")]
    modules = [*packages, *(name[:-3] for name in entries if name.endswith(".py"))]
    modules = [name for name in modules if name.isidentifier() and name[0] != "_" and name != "tests"]
    same = [name for name in modules if name.lower() == distribution.name.replace("-", "_")]
    return same or (modules if len(modules) == 1 else [])


def read_entry_point(walker: Walker, entry: EntryPoint, certain: bool = True) -> tuple[str | None, int]:
    """Load a part of a framework, and read the functions that every run goes through.

    Gives the module that has loaded, and the number of those functions.
    """
    for place in entry.places:
        module = place.partition(":")[0]
        if not has_place(walker, place):
            continue
        if start(walker, partial(load, walker, place), certain) is not MISSING:
            break
        if module not in walker.modules:
            return None, 0
    else:
        return None, 0
    functions = []
    for home, name in entry.runs_in(module):
        functions += functions_named(walker, home, name, certain)
    for function, of in functions:
        start(walker, partial(read_with_inner, walker, function, of), certain)
    return module, len(functions)


def functions_named(
    walker: Walker, home: str, name: str, certain: bool = True
) -> list[tuple[Function, Class | None]]:
    module = start(walker, partial(load, walker, home), certain)
    found = _functions(module) if type(module) is Module else ()
    return [(function, of) for function, of in found if getattr(function.node, "name", "") == name]


def read_with_inner(
    walker: Walker, function: Function, of: Class | None, given: Mapping[str, Any] | None = None
) -> None:
    """A decorated function inside it is a route of a server. Any other may never be called."""
    frame = _read(walker, function, of, given=given)
    for held in list(frame.names.values()):
        is_route = type(held) is Decorated
        while type(held) is Decorated:
            held = held.inner
        if type(held) is Function and held.frame is frame and isinstance(held.node, nodes.FunctionDef):
            read = partial(_read, walker, held, None)
            if is_route and not frame.may_leave:
                read()
            else:
                walker.maybe(read)


def read_plugins(
    walker: Walker, group: str, certain: bool = True, only: DistributionFiles | None = None
) -> None:
    """Call each function that a distribution has declared in a group of entry points."""
    for distribution in walker.site.distributions.values():
        if only and distribution is not only:
            continue
        for place in distribution.metadata.entry_points.get(group, {}).values():
            function = start(walker, partial(load, walker, place), certain)
            if type(function) is Function:
                walker.plugin = function
                start(walker, partial(_read, walker, function, None), certain)
