"""The outline of a module: its top-level names, and the signatures of its functions and classes."""

import ast
import functools
import importlib.util
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import Parameter
from pathlib import Path

from api_index.sources import WheelSource
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic

# Such a module makes names when they are asked for.
_LAZY = re.compile(r"^ *def __getattr__\((?!\s*(self|cls))|sys\.modules\[|globals\(\)", re.M)


@dataclass(frozen=True)
class Signature:
    """A function's parameters, as name, kind, and whether it has a default."""

    parameters: tuple[tuple[str, int, bool], ...]
    decorators: tuple[str, ...] = ()
    receivers: tuple[str, ...] = ()  # what it hands its `**` to
    spelt: frozenset[str] = frozenset()  # the words in its strings, which it may take out of `**` before


@dataclass(frozen=True)
class Class:
    """A class statement."""

    bases: tuple[str, ...]
    decorators: tuple[str, ...]
    fields: tuple[str, ...]
    methods: dict[str, Signature]


@dataclass(frozen=True)
class Imported:
    """A name that comes from another module, or is one."""

    module: str
    name: str


@dataclass
class Outline:
    """A name that is bound in more than one way, or by assignment, has the value None."""

    lazy: bool
    names: dict[str, Signature | Class | Imported | None] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)


_LOADED: dict[str, Outline] = {}
_OWN_SOURCE = Path(__file__).read_text(encoding="utf-8")


def outline(wheel: WheelSource, module: str) -> Outline:
    """Parsing takes most of a first run, so outlines are kept in the cache."""
    if not wheel.files.get(module):
        return Outline(lazy=False)
    key = wheel.checksum(module)
    if key not in _LOADED:
        path = cache_folder("index", "outlines") / digest(key, _OWN_SOURCE)
        if not path.exists():
            write_atomic(path, pickle.dumps(_outline(wheel, module)))
        _LOADED[key] = pickle.loads(path.read_bytes())
    return _LOADED[key]


@functools.lru_cache(maxsize=1 << 14)
def imported_module(wheel: WheelSource, module: str, node: ast.ImportFrom) -> str:
    """The absolute name of what `module` imports from."""
    inside = module if wheel.is_package(module) else module.rpartition(".")[0]
    return importlib.util.resolve_name("." * node.level + (node.module or ""), inside)


def _outline(wheel: WheelSource, module: str) -> Outline:
    text = wheel.text(module)
    found = Outline(lazy=bool(_LAZY.search(text)))
    try:
        tree = ast.parse(text)
    except SyntaxError:  # written for a newer Python
        return Outline(lazy=True)

    def bind(name: str, value: Signature | Class | Imported | None) -> None:
        found.names[name] = value if found.names.get(name, value) == value else None

    for node in _statements(tree.body, found.lazy):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            bind(node.name, _signature(node))
        elif isinstance(node, ast.ClassDef):
            bind(node.name, _class(node))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                bind(alias.asname or alias.name.partition(".")[0], None)
        elif isinstance(node, ast.ImportFrom):
            source = imported_module(wheel, module, node)
            for alias in node.names:
                if alias.name == "*":
                    found.stars.append(source)
                else:
                    bind(alias.asname or alias.name, Imported(source, alias.name))
        else:
            for each in ast.walk(node):
                if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                    bind(each.id, None)
    for name in re.findall(r"^\s+global (\w+)", text, re.M):
        bind(name, None)
    return found


def _statements(body: list[ast.stmt], lazy: bool) -> Iterator[ast.stmt]:
    """Those that may run on import. What only a type checker sees tells what a lazy module offers."""
    for node in body:
        if isinstance(node, ast.If):
            unseen = not lazy and ast.unparse(node.test).removeprefix("typing.") == "TYPE_CHECKING"
            yield from _statements(node.orelse if unseen else [*node.body, *node.orelse], lazy)
        elif isinstance(node, ast.Try):
            handlers = [each for handler in node.handlers for each in handler.body]
            yield from _statements([*node.body, *handlers, *node.orelse, *node.finalbody], lazy)
        elif isinstance(node, ast.With):
            yield from _statements(node.body, lazy)
        else:
            yield node


def _decorators(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> tuple[str, ...]:
    return tuple(ast.unparse(getattr(each, "func", each)) for each in node.decorator_list)


def _signature(node: ast.FunctionDef | ast.AsyncFunctionDef) -> Signature:
    given = node.args
    places = [*given.posonlyargs, *given.args]
    needed = len(places) - len(given.defaults)
    parameters: list[tuple[str, int, bool]] = [
        (each.arg, Parameter.POSITIONAL_OR_KEYWORD, number >= needed) for number, each in enumerate(places)
    ]
    if given.vararg:
        parameters.append((given.vararg.arg, Parameter.VAR_POSITIONAL, False))
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        parameters.append((each.arg, Parameter.KEYWORD_ONLY, default is not None))
    if not given.kwarg:
        return Signature(tuple(parameters), _decorators(node))
    rest, inner = given.kwarg.arg, list(ast.walk(node))
    receivers = [
        ast.unparse(call.func)
        for call in inner
        if isinstance(call, ast.Call)
        and any(each.arg is None and getattr(each.value, "id", "") == rest for each in call.keywords)
    ]
    constants = (each.value for each in inner if isinstance(each, ast.Constant))
    spelt = frozenset(text for text in constants if isinstance(text, str) and text.isidentifier())
    parameters.append((rest, Parameter.VAR_KEYWORD, False))
    return Signature(tuple(parameters), _decorators(node), tuple(receivers), spelt)


def _class(node: ast.ClassDef) -> Class:
    return Class(
        bases=tuple(
            ast.unparse(each.value if isinstance(each, ast.Subscript) else each) for each in node.bases
        ),
        decorators=_decorators(node),
        fields=tuple(ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)),
        methods={
            each.name: _signature(each)
            for each in node.body
            if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
        },
    )
