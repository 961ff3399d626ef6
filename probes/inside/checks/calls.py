"""A framework's imports from the engine and its calls into it, held against the modules that are loaded.

Starting an engine takes a card, so the functions that every run goes through are read instead.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from inside import system
from inside.checks import import_errors, signatures
from inside.checks.reading.expressions import Call
from inside.checks.reading.statements import Walker
from inside.checks.reading.values import (
    FUNCTIONS,
    UNKNOWN,
    Either,
    Finding,
    Function,
    Import,
    Instance,
    Scope,
    is_known,
)
from inside.distributions import owner, source_of

# The only functions that are really called: they ask about the installation, and change nothing.
_QUESTION = re.compile(
    r"_?(is_\w+_available|(is|check|get)_\w*version\w*|\w*supports?_\w+)|Version|version|parse"
    r"|hasattr|getattr|signature|getenv|keys|set|dict|list|tuple"
)
# The sandbox has no card, and a real run has.
_ABOUT_CARDS = re.compile("cuda|gpu", re.I)


@functools.cache
def _tree(module: str) -> ast.Module:
    source = source_of(module)
    return ast.parse(system.read(source) if source and source.suffix == ".py" else "")


@functools.cache
def functions(module: str, name: str) -> list[Function]:
    """The functions and methods of that name in a module's source."""
    return [node for node in ast.walk(_tree(module)) if isinstance(node, FUNCTIONS) and node.name == name]


class Reader(Walker):
    """A walk through an installed framework's functions."""

    def __init__(self, package: str, engine: str) -> None:
        """Both are top-level import names: the framework's, and that of what it calls into."""
        super().__init__()
        self._package = package
        self._engine = engine
        self.checked: set[ast.AST] = set()  # the calls that were held against a signature

    def read_module(self, module: str) -> None:
        """Read the top-level code of a module that does not import on this machine."""
        self._block(_tree(module).body, Scope(module), definitions=False)

    def _tree(self, module: str) -> ast.Module:
        return _tree(module)

    def _global(self, module: str, name: str) -> Any:
        loaded = sys.modules.get(module)
        return vars(loaded).get(name, UNKNOWN) if loaded else UNKNOWN

    def _import(self, node: Import, alias: ast.alias, scope: Scope) -> Any:
        module, name = alias.name, ""
        if isinstance(node, ast.ImportFrom):
            source = source_of(scope.module)
            inside = scope.module if source and source.stem == "__init__" else scope.module.rpartition(".")[0]
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), inside)
            name = alias.name
        top = module.partition(".")[0]
        # Other packages cost time to load, and an optional one may be missing.
        wanted = top == self._engine or (top == self._package and not scope.condition)
        if name == "*" or not (wanted or module in sys.modules):
            return UNKNOWN
        try:
            loaded = import_errors.load(module, name)
        except Exception as error:
            if not import_errors.lack(error):
                self._lost(error, node, scope)
            return UNKNOWN
        return loaded if name or alias.asname else sys.modules[top]

    def _lost(self, error: Exception, node: ast.stmt | ast.expr, scope: Scope) -> None:
        found = import_errors.gone(error)
        if sentence := import_errors.mismatch(error):
            self._report(sentence, None, scope)
        elif found and found[1].rpartition(".")[2] not in self._patched:
            sentence = f"{owner(scope.module)} needs {found[1]}, which {owner(found[0])} does not have"
            self._report(sentence, node, scope)
        elif self._tries:
            self._report(str(error), node, scope)

    def _report(self, sentence: str, node: ast.stmt | ast.expr | None, scope: Scope) -> None:
        place = f" (in {scope.module}, line {node.lineno})" if node else ""
        self._add(Finding(sentence + place, scope.condition))

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        base = self._used(node.value, scope)
        if isinstance(base, Instance):
            method = inspect.getattr_static(base.of, node.attr, None)
            return method.__get__(base) if inspect.isfunction(method) else UNKNOWN
        if not is_known(base) or node.attr in self._patched or self._is_platform(base):
            return UNKNOWN
        try:
            return getattr(base, node.attr)
        except Exception as error:
            if isinstance(error, AttributeError) and self._is_engines(base):
                is_module = inspect.ismodule(base)
                name = f"{base.__name__ if is_module else _dotted(base)}.{node.attr}"
                # A submodule becomes an attribute as soon as anything imports it.
                if inspect.isclass(base) or (is_module and not source_of(name)):
                    sentence = (
                        f"{owner(scope.module)} needs {name}, which {owner(self._engine)} does not have"
                    )
                    self._report(sentence, node, scope)
            return UNKNOWN

    def _is_platform(self, value: Any) -> bool:
        """An object of the engine's, such as its platform, whose state differs where there is a card."""
        return self._is_engines(value) and not (inspect.ismodule(value) or callable(value))

    def _is_engines(self, value: Any) -> bool:
        return _home(value).partition(".")[0] == self._engine

    def _called(self, call: Call, scope: Scope) -> Any:
        callee = call.callee
        asks = _QUESTION.fullmatch(call.name) and not _ABOUT_CARDS.search(call.name) and call.complete
        if asks and all(map(is_known, (callee, *call.arguments, *call.named.values()))):
            return self._operate(lambda: callee(*call.arguments, **call.named), ())
        candidates = callee.classes if isinstance(callee, Either) else (callee,)
        if all(callable(each) and self._is_engines(each) for each in candidates):
            self._check(candidates, call, scope)
            return Instance(callee) if inspect.isclass(callee) else UNKNOWN
        for module, function in self._own_code(callee, call.node.func, scope):
            self.read(module, function, Scope(module, condition=scope.condition))
        return UNKNOWN

    def _check(self, callees: Sequence[Any], call: Call, scope: Scope) -> None:
        self.checked.add(call.node)
        misfits = [signatures.misfit(each, call.positional, call.keywords, call.complete) for each in callees]
        if all(misfits):
            sentence = (
                f"{owner(scope.module)} calls {_dotted(callees[0])}, "
                f"which in {owner(self._engine)} {misfits[0]}"
            )
            self._report(sentence, call.node, scope)

    def _own_code(self, callee: Any, spelt: ast.expr, scope: Scope) -> Iterable[tuple[str, Function]]:
        """The framework's function that a call runs, where that can be told."""
        if isinstance(spelt, ast.Attribute) and ast.unparse(spelt.value) in ("self", "cls"):
            methods = functions(scope.module, spelt.attr)
            return [(scope.module, methods[0])] if len(methods) == 1 else []
        if not is_known(callee) or _home(callee).partition(".")[0] != self._package:
            return []
        function = inspect.unwrap(callee.__init__ if inspect.isclass(callee) else callee)
        code, module = getattr(function, "__code__", None), _home(function)
        if not code or module.partition(".")[0] != self._package or not _mentions(module, self._engine):
            return []
        return [
            (module, node)
            for node in functions(module, code.co_name)
            if code.co_firstlineno == min(each.lineno for each in (node, *node.decorator_list))
        ]


@functools.cache
def _mentions(module: str, word: str) -> bool:
    source = source_of(module)
    return bool(source and word in system.read(source))


def _home(value: Any) -> str:
    """The module that a value is, or was defined in."""
    try:
        return str(value.__name__ if inspect.ismodule(value) else value.__module__)
    except Exception:
        return ""


def _dotted(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__))
