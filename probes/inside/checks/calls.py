"""A framework's imports from the engine and its calls into it, checked without running them.

Starting an engine takes a card, so the functions that every run goes through are read instead, statement
by statement, against the modules that are really loaded. Conditions on versions and signatures are
evaluated, and only the branch that would run is read. What a `try` would catch is no finding. What depends
on the user's settings is a finding with its condition.
"""

from __future__ import annotations

import ast
import builtins
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Union

from inside import system
from inside.checks import import_errors, signatures
from inside.distributions import owner, source_of

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_UNKNOWN: Any = type("Unknown", (), {})()
# The only functions that are really called: they ask about the installation, and change nothing.
_QUESTION = re.compile(
    r"_?(is_\w+_available|(is|check|get)_\w*version\w*|\w*supports?_\w+)|Version|version|parse"
    r"|hasattr|getattr|signature|getenv|keys|set|dict|list|tuple"
)
# The sandbox has no card, and a real run has.
_ABOUT_CARDS = re.compile("cuda|gpu", re.I)
_CATCHES = re.compile(r"\b((Import|ModuleNotFound|Attribute|Type|Name)Error|(Base)?Exception)\b")


@dataclass(frozen=True)
class Finding:
    """A name or call that does not fit the installed engine."""

    sentence: str
    condition: str  # under which the code is reached; empty if always


@dataclass(frozen=True)
class _Keywords:
    """A dictionary under construction: the keys that it is sure to have."""

    keys: frozenset[str]


@dataclass(frozen=True)
class _Instance:
    of: type


@dataclass(frozen=True)
class _Either:
    """One of several classes, chosen by a setting."""

    classes: tuple[Any, ...]


@dataclass
class _Scope:
    module: str
    names: dict[str, Any] = field(default_factory=dict)
    condition: str = ""

    def under(self, condition: str) -> _Scope:
        both = " and ".join(filter(None, [self.condition, condition]))
        return replace(self, names=dict(self.names), condition=both)


@functools.cache
def _tree(module: str) -> ast.Module:
    source = source_of(module)
    return ast.parse(system.read(source) if source and source.suffix == ".py" else "")


@functools.cache
def functions(module: str, name: str) -> list[Function]:
    """The functions and methods of that name in a module's source."""
    return [node for node in ast.walk(_tree(module)) if isinstance(node, _FUNCTIONS) and node.name == name]


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*_FUNCTIONS, ast.ClassDef)):
            yield child
            yield from _outside_functions(child)


def _merged(one: Any, other: Any) -> Any:
    if one is other:
        return one
    if isinstance(one, _Keywords) and isinstance(other, _Keywords):
        return _Keywords(one.keys & other.keys)
    return _Either((one, other)) if inspect.isclass(one) and inspect.isclass(other) else _UNKNOWN


def _is_known(value: Any) -> bool:
    return value is not _UNKNOWN and not isinstance(value, (_Keywords, _Instance, _Either))


class Reader:
    """A walk through a framework's functions that collects each `Finding`."""

    def __init__(self, package: str, engine: str) -> None:
        """Both are top-level import names: the framework's, and that of what it calls into."""
        self._package = package
        self._engine = engine
        self._read: set[tuple[Function, bool]] = set()
        self._patched: set[str] = set()
        self._tries: list[list[Finding]] = []
        self.findings: list[Finding] = []
        self.checked: set[ast.AST] = set()  # the calls that were held against a signature

    def read_module(self, module: str) -> None:
        """Read the top-level code of a module that does not import on this machine."""
        self._block(_tree(module).body, _Scope(module), definitions=False)

    def read(self, module: str, function: Function, outer: _Scope | None = None) -> None:
        scope = outer.under("") if outer else _Scope(module)
        # What a `try` of the caller's would catch must be found again for a caller without one.
        key = (function, bool(scope.condition or self._tries))
        if key in self._read or (function, False) in self._read:
            return
        self._read.add(key)
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg):
                scope.names[node.arg] = _UNKNOWN
        for node in _outside_functions(function):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                scope.names[node.id] = _UNKNOWN
        self._block(function.body, scope)

    def _block(self, body: Sequence[ast.stmt], scope: _Scope, definitions: bool = True) -> ast.stmt | None:
        """Returns the statement that surely leaves the block, if there is one."""
        for node in body:
            if isinstance(node, (ast.Return, ast.Raise, ast.Continue, ast.Break)):
                self._value(getattr(node, "value", None), scope)
                return node
            if isinstance(node, _FUNCTIONS):
                scope.names[node.name] = _UNKNOWN
                if definitions:
                    # A decorated one is a route of the server. Any other may never be called.
                    inner = scope.under("" if node.decorator_list else f"{node.name} is called")
                    self.read(scope.module, node, inner)
            elif leaving := self._statement(node, scope):
                return leaving
        return None

    def _statement(self, node: ast.stmt, scope: _Scope) -> ast.stmt | None:
        if isinstance(node, ast.If):
            return self._if(node, scope)
        if isinstance(node, ast.Try):
            return self._try(node, scope)
        if isinstance(node, (ast.With, ast.AsyncWith)):
            for item in node.items:
                self._value(item.context_expr, scope)
            if any("suppress(" in ast.unparse(item) for item in node.items):
                self._caught(node.body, scope)
                return None
            return self._block(node.body, scope)
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            head = node.test if isinstance(node, ast.While) else node.iter
            self._value(head, scope)
            inner = scope.under("")
            self._block(node.body, inner)
            scope.names = {name: _merged(value, inner.names[name]) for name, value in scope.names.items()}
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                scope.names[_bound(node, alias)] = self._import(node, alias, scope)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            value = self._value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, scope)
        elif isinstance(node, ast.Expr):
            self._value(node.value, scope)
        else:
            self._forget(node, scope)
        return None

    def _if(self, node: ast.If, scope: _Scope) -> ast.stmt | None:
        holds = self._truth(node.test, scope)
        if holds is not None:
            return self._block(node.body if holds else node.orelse, scope)
        test = ast.unparse(node.test)
        yes, no = scope.under(test), scope.under(f"not ({test})")
        left_yes, left_no = self._block(node.body, yes), self._block(node.orelse, no)
        if left_yes and left_no:
            return left_yes
        if left_yes or left_no:
            staying = no if left_yes else yes
            scope.names = staying.names
            # A `raise` only turns bad input away, and every good run goes on.
            if not isinstance(left_yes or left_no, ast.Raise):
                scope.condition = staying.condition
        else:
            scope.names = {
                name: _merged(yes.names.get(name, _UNKNOWN), no.names.get(name, _UNKNOWN))
                for name in {*yes.names, *no.names}
            }
            if any(
                isinstance(each, (ast.Return, ast.Continue, ast.Break)) for each in _outside_functions(node)
            ):
                scope.condition = scope.condition or f"nothing returns under {test}"
        return None

    def _try(self, node: ast.Try, scope: _Scope) -> ast.stmt | None:
        handlers = [
            handler
            for handler in node.handlers
            if not handler.type or _CATCHES.search(ast.unparse(handler.type))
        ]
        if not handlers or isinstance(handlers[0].body[-1], ast.Raise):
            leaving = self._block([*node.body, *node.orelse], scope)
        else:
            caught, leaving = self._caught(node.body, scope)
            if caught:
                # The body stopped part of the way, so nothing that it binds can be relied on.
                self._forget(ast.Module(node.body, []), scope)
                leaving = self._block(handlers[0].body, scope)
            elif not leaving:
                leaving = self._block(node.orelse, scope)
        return self._block(node.finalbody, scope) or leaving

    def _caught(self, body: Sequence[ast.stmt], scope: _Scope) -> tuple[bool, ast.stmt | None]:
        """Read a guarded block. Says whether it is sure to raise."""
        self._tries.append([])
        condition = scope.condition
        leaving = self._block(body, scope)
        return any(each.condition == condition for each in self._tries.pop()), leaving

    def _forget(self, node: ast.AST, scope: _Scope) -> None:
        """For code that is not followed: whatever it binds or may change is unknown from here on."""
        for each in ast.walk(node):
            if isinstance(each, ast.Name):
                if not isinstance(each.ctx, ast.Load) or isinstance(scope.names.get(each.id), _Keywords):
                    scope.names[each.id] = _UNKNOWN
            elif isinstance(each, ast.ClassDef):
                scope.names[each.name] = _UNKNOWN
            elif isinstance(each, (ast.Import, ast.ImportFrom)):
                scope.names.update(dict.fromkeys((_bound(each, alias) for alias in each.names), _UNKNOWN))

    def _assign(self, target: ast.expr, value: Any, scope: _Scope) -> None:
        if isinstance(target, ast.Name):
            scope.names[target.id] = value
        elif isinstance(target, ast.Attribute):
            if _is_known(self._value(target.value, scope)):
                self._patched.add(target.attr)
        elif isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            held, key = scope.names.get(target.value.id), self._value(target.slice, scope)
            if isinstance(held, _Keywords) and isinstance(key, str):
                scope.names[target.value.id] = _Keywords(held.keys | {key})
        else:
            self._forget(target, scope)

    def _import(self, node: ast.Import | ast.ImportFrom, alias: ast.alias, scope: _Scope) -> Any:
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
            return _UNKNOWN
        try:
            loaded = import_errors.load(module, name)
        except Exception as error:
            if not import_errors.lack(error):
                self._lost(error, node, scope)
            return _UNKNOWN
        return loaded if name or alias.asname else sys.modules[top]

    def _lost(self, error: Exception, node: ast.stmt | ast.expr, scope: _Scope) -> None:
        found = import_errors.gone(error)
        if sentence := import_errors.mismatch(error):
            self._report(sentence, None, scope)
        elif found and found[1].rpartition(".")[2] not in self._patched:
            sentence = f"{owner(scope.module)} needs {found[1]}, which {owner(found[0])} does not have"
            self._report(sentence, node, scope)
        elif self._tries:
            self._report(str(error), node, scope)

    def _report(self, sentence: str, node: ast.stmt | ast.expr | None, scope: _Scope) -> None:
        place = f" (in {scope.module}, line {node.lineno})" if node else ""
        finding = Finding(sentence + place, scope.condition)
        findings = self._tries[-1] if self._tries else self.findings
        if finding not in findings:
            findings.append(finding)

    def _truth(self, node: ast.expr, scope: _Scope) -> bool | None:
        value = self._value(node, scope)
        try:
            return bool(value) if _is_known(value) else None
        except Exception:
            return None

    def _value(self, node: ast.expr | None, scope: _Scope) -> Any:
        if node is None:
            return _UNKNOWN
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            if isinstance(scope.names.get(node.id), _Keywords):
                scope.names[node.id] = _UNKNOWN  # whoever gets hold of it may take keys out
            return self._name(node.id, scope)
        if isinstance(node, ast.Attribute):
            return self._attribute(node, scope)
        if isinstance(node, ast.Call):
            return self._call(node, scope)
        if isinstance(node, ast.Await):
            return self._value(node.value, scope)
        if isinstance(node, ast.BoolOp):
            return self._and_or(node, scope)
        if isinstance(node, ast.IfExp):
            holds, test = self._truth(node.test, scope), ast.unparse(node.test)
            if holds is not None:
                return self._value(node.body if holds else node.orelse, scope)
            one = self._value(node.body, scope.under(test))
            return _merged(one, self._value(node.orelse, scope.under(f"not ({test})")))
        if isinstance(node, ast.Dict):
            keys: set[str] = set()
            for key, item in zip(node.keys, node.values):
                if key is None:
                    keys |= self._keys(item, scope)
                    continue
                self._value(item, scope)
                if isinstance(spelt := self._value(key, scope), str):
                    keys.add(spelt)
            return _Keywords(frozenset(keys))
        if isinstance(node, (ast.Compare, ast.UnaryOp, ast.Tuple)):
            return self._computed(node, scope)
        if isinstance(node, (ast.List, ast.Set, ast.BinOp, ast.Starred)):
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self._value(child, scope)
        elif not isinstance(node, (ast.Subscript, ast.JoinedStr)):  # these only read
            self._forget(node, scope)
        return _UNKNOWN

    def _computed(self, node: ast.Compare | ast.UnaryOp | ast.Tuple, scope: _Scope) -> Any:
        """An operator's result, where all its operands are known."""
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        values = [self._value(operand, scope) for operand in operands]
        if not all(map(_is_known, values)):
            return _UNKNOWN
        names: list[ast.expr] = [ast.Name(f"v{number}", ast.Load()) for number in range(len(values))]
        if isinstance(node, ast.Tuple):
            return tuple(values)
        shape: ast.expr
        if isinstance(node, ast.Compare):
            shape = ast.Compare(names[0], node.ops, names[1:])
        else:
            shape = ast.UnaryOp(node.op, names[0])
        try:
            return eval(ast.unparse(shape), {f"v{number}": value for number, value in enumerate(values)})
        except Exception:
            return _UNKNOWN

    def _and_or(self, node: ast.BoolOp, scope: _Scope) -> Any:
        settles = isinstance(node.op, ast.Or)
        value, open_ = _UNKNOWN, False
        for operand in node.values:
            value = self._value(operand, scope)
            if not isinstance(value, (bool, str, int, type(None))):
                open_, scope = True, scope.under(ast.unparse(node))
            elif bool(value) == settles:
                # After an unknown operand only the truth is sure, not the value.
                return value if not open_ or isinstance(value, bool) else _UNKNOWN
        return _UNKNOWN if open_ else value

    def _keys(self, node: ast.expr, scope: _Scope) -> frozenset[str]:
        """Of a dictionary that is only unpacked, and so stays as it is."""
        value = scope.names.get(node.id) if isinstance(node, ast.Name) else self._value(node, scope)
        return value.keys if isinstance(value, _Keywords) else frozenset()

    def _name(self, name: str, scope: _Scope, used: bool = False) -> Any:
        """`used`: it is called or looked into, so that None will not do for it."""
        if name in scope.names:
            return scope.names[name]
        loaded = sys.modules.get(scope.module)
        value = vars(loaded).get(name, _UNKNOWN) if loaded else _UNKNOWN
        if value is not _UNKNOWN and not (used and value is None):
            return value
        # A module may swallow a failed import, and so fail only where it uses the name.
        imports = [
            (node, alias)
            for node in _outside_functions(_tree(scope.module))
            if isinstance(node, (ast.Import, ast.ImportFrom))
            for alias in node.names
            if _bound(node, alias) == name
        ]
        for node, alias in imports:
            self._tries.append([])
            value = self._import(node, alias, scope)
            if not self._tries.pop():
                return value
        return self._import(*imports[0], scope) if imports else vars(builtins).get(name, _UNKNOWN)

    def _used(self, node: ast.expr, scope: _Scope) -> Any:
        return (
            self._name(node.id, scope, used=True) if isinstance(node, ast.Name) else self._value(node, scope)
        )

    def _attribute(self, node: ast.Attribute, scope: _Scope) -> Any:
        base = self._used(node.value, scope)
        if isinstance(base, _Instance):
            method = inspect.getattr_static(base.of, node.attr, None)
            return method.__get__(base) if inspect.isfunction(method) else _UNKNOWN
        if not _is_known(base) or node.attr in self._patched or self._is_platform(base):
            return _UNKNOWN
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
            return _UNKNOWN

    def _is_platform(self, value: Any) -> bool:
        """An object of the engine's, such as its platform, whose state differs where there is a card."""
        return self._is_engines(value) and not (inspect.ismodule(value) or callable(value))

    def _is_engines(self, value: Any) -> bool:
        return _home(value).partition(".")[0] == self._engine

    def _call(self, node: ast.Call, scope: _Scope) -> Any:
        if isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Name):
            held = node.func.value.id
            if isinstance(scope.names.get(held), _Keywords):
                self._change_keys(held, node.func.attr, node, scope)
                return _UNKNOWN
        callee = self._used(node.func, scope)
        arguments = [self._value(argument, scope) for argument in node.args]
        named = {each.arg: self._value(each.value, scope) for each in node.keywords if each.arg}
        unpacked = [self._keys(each.value, scope) for each in node.keywords if not each.arg]
        keywords = [*named, *sorted(frozenset().union(*unpacked))]
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")

        if callee is dict and not arguments:
            return _Keywords(frozenset(keywords))
        asks = _QUESTION.fullmatch(name) and not _ABOUT_CARDS.search(name) and not unpacked
        if asks and all(map(_is_known, (callee, *arguments, *named.values()))):
            try:
                return callee(*arguments, **named)
            except Exception:
                return _UNKNOWN
        candidates = callee.classes if isinstance(callee, _Either) else (callee,)
        if all(callable(each) and self._is_engines(each) for each in candidates):
            self._check(candidates, node, keywords, not unpacked, scope)
            return _Instance(callee) if inspect.isclass(callee) else _UNKNOWN
        for module, function in self._own_code(callee, node.func, scope):
            self.read(module, function, _Scope(module, condition=scope.condition))
        return _UNKNOWN

    def _change_keys(self, held: str, method: str, node: ast.Call, scope: _Scope) -> None:
        keys = scope.names[held].keys
        if method == "update":
            keys = keys.union(*(self._keys(argument, scope) for argument in node.args))
            keys |= {each.arg for each in node.keywords if each.arg}
        elif method in ("pop", "setdefault") and node.args:
            key = self._value(node.args[0], scope)
            if method == "pop":
                keys = keys - {key} if isinstance(key, str) else frozenset()
            elif isinstance(key, str):
                keys |= {key}
        elif method not in ("get", "keys", "items", "values", "copy"):
            keys = frozenset()
        scope.names[held] = _Keywords(keys)

    def _check(
        self, callees: Sequence[Any], node: ast.Call, keywords: Sequence[str], complete: bool, scope: _Scope
    ) -> None:
        self.checked.add(node)
        count = None if any(isinstance(each, ast.Starred) for each in node.args) else len(node.args)
        misfits = [signatures.misfit(callee, count, keywords, complete) for callee in callees]
        if all(misfits):
            sentence = (
                f"{owner(scope.module)} calls {_dotted(callees[0])}, "
                f"which in {owner(self._engine)} {misfits[0]}"
            )
            self._report(sentence, node, scope)

    def _own_code(self, callee: Any, spelt: ast.expr, scope: _Scope) -> Iterable[tuple[str, Function]]:
        """The framework's function that a call runs, where that can be told."""
        if isinstance(spelt, ast.Attribute) and ast.unparse(spelt.value) in ("self", "cls"):
            methods = functions(scope.module, spelt.attr)
            return [(scope.module, methods[0])] if len(methods) == 1 else []
        if not _is_known(callee) or _home(callee).partition(".")[0] != self._package:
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


def _bound(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> str:
    return alias.asname or (alias.name.partition(".")[0] if isinstance(node, ast.Import) else alias.name)


def _home(value: Any) -> str:
    """The module that a value is, or was defined in."""
    try:
        return str(value.__name__ if inspect.ismodule(value) else value.__module__)
    except Exception:
        return ""


def _dotted(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__name__))
