"""The values of expressions, as far as they can be told."""

from __future__ import annotations

import abc
import ast
import builtins
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from inside.checks.reading.values import (
    UNKNOWN,
    Finding,
    Import,
    Keywords,
    Scope,
    bound,
    is_known,
    merged,
    spelling,
    top_level_imports,
)


@dataclass(frozen=True)
class Call:
    """A call, with the values of its parts."""

    node: ast.Call
    callee: Any
    arguments: list[Any]
    named: dict[str, Any]
    keywords: list[str]  # those named, and those that a `**` is sure to hold
    complete: bool  # no `**` hides more

    @property
    def name(self) -> str:
        return str(getattr(self.node.func, "attr", None) or getattr(self.node.func, "id", ""))

    @property
    def positional(self) -> int | None:
        """None where a `*` hides the number."""
        return None if any(isinstance(each, ast.Starred) for each in self.node.args) else len(self.arguments)


@functools.lru_cache(maxsize=4096)
def _operator(node: ast.Compare | ast.UnaryOp) -> Any:
    """The node's operator, as a function of its operands."""
    count = len(node.ops) + 1 if isinstance(node, ast.Compare) else 1
    names: list[ast.expr] = [ast.Name(f"v{number}", ast.Load()) for number in range(count)]
    shape: ast.expr
    if isinstance(node, ast.Compare):
        shape = ast.Compare(names[0], node.ops, names[1:])
    else:
        shape = ast.UnaryOp(node.op, names[0])
    return eval(f"lambda {', '.join(map(ast.unparse, names))}: {ast.unparse(shape)}")


class Evaluator(abc.ABC):
    """The half of a reader that works on expressions. A subclass says what modules hold."""

    def __init__(self) -> None:
        self._tries: list[list[Finding]] = []
        self.findings: list[Finding] = []

    @abc.abstractmethod
    def _tree(self, module: str) -> ast.Module: ...

    @abc.abstractmethod
    def _global(self, module: str, name: str) -> Any:
        """A top-level name's value in a module that has been imported."""

    @abc.abstractmethod
    def _import(self, node: Import, alias: ast.alias, scope: Scope) -> Any:
        """The value that an import binds. One that is sure to fail is reported."""

    @abc.abstractmethod
    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def _called(self, call: Call, scope: Scope) -> Any:
        """A call's result. One that does not fit is reported, and one of the framework's own is read."""

    def _add(self, finding: Finding) -> None:
        findings = self._tries[-1] if self._tries else self.findings
        if finding not in findings:
            findings.append(finding)

    def _truth(self, node: ast.expr, scope: Scope) -> bool | None:
        value = self._value(node, scope)
        try:
            return bool(value) if is_known(value) else None
        except Exception:
            return None

    def _value(self, node: ast.expr | None, scope: Scope) -> Any:
        if node is None:
            return UNKNOWN
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            if isinstance(scope.names.get(node.id), Keywords):
                scope.names[node.id] = UNKNOWN  # whoever gets hold of it may take keys out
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
            holds, test = self._truth(node.test, scope), spelling(node.test)
            if holds is not None:
                return self._value(node.body if holds else node.orelse, scope)
            one = self._value(node.body, scope.under(test))
            return merged(one, self._value(node.orelse, scope.under(f"not ({test})")))
        if isinstance(node, ast.Dict):
            keys: set[str] = set()
            for key, item in zip(node.keys, node.values):
                if key is None:
                    keys |= self._keys(item, scope)
                    continue
                self._value(item, scope)
                if isinstance(spelt := self._value(key, scope), str):
                    keys.add(spelt)
            return Keywords(frozenset(keys))
        if isinstance(node, (ast.Compare, ast.UnaryOp, ast.Tuple)):
            return self._computed(node, scope)
        if isinstance(node, (ast.List, ast.Set, ast.BinOp, ast.Starred)):
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self._value(child, scope)
        elif not isinstance(node, (ast.Subscript, ast.JoinedStr)):  # these only read
            self._forget(node, scope)
        return UNKNOWN

    def _computed(self, node: ast.Compare | ast.UnaryOp | ast.Tuple, scope: Scope) -> Any:
        """An operator's result, where all its operands are known."""
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        values = [self._value(operand, scope) for operand in operands]
        if not all(map(is_known, values)):
            return UNKNOWN
        return tuple(values) if isinstance(node, ast.Tuple) else self._operate(_operator(node), values)

    def _operate(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        try:
            return function(*values)
        except Exception:
            return UNKNOWN

    def _and_or(self, node: ast.BoolOp, scope: Scope) -> Any:
        settles = isinstance(node.op, ast.Or)
        value, open_ = UNKNOWN, False
        for operand in node.values:
            value = self._value(operand, scope)
            if not isinstance(value, (bool, str, int, tuple, type(None))):
                open_, scope = True, scope.under(spelling(node))
            elif bool(value) == settles:
                # After an unknown operand only the truth is sure, not the value.
                return value if not open_ or isinstance(value, bool) else UNKNOWN
        return UNKNOWN if open_ else value

    def _keys(self, node: ast.expr, scope: Scope) -> frozenset[str]:
        """Of a dictionary that is only unpacked, and so stays as it is."""
        value = scope.names.get(node.id) if isinstance(node, ast.Name) else self._value(node, scope)
        return value.keys if isinstance(value, Keywords) else frozenset()

    def _name(self, name: str, scope: Scope, used: bool = False) -> Any:
        """`used`: it is called or looked into, so that None will not do for it."""
        if name in scope.names:
            return scope.names[name]
        value = self._global(scope.module, name)
        if value is not UNKNOWN and not (used and value is None):
            return value
        # A module may swallow a failed import, and so fail only where it uses the name.
        imports = top_level_imports(self._tree(scope.module)).get(name, [])
        for node, alias in imports:
            self._tries.append([])
            value = self._import(node, alias, scope)
            if not self._tries.pop():
                return value
        return self._import(*imports[0], scope) if imports else vars(builtins).get(name, UNKNOWN)

    def _used(self, node: ast.expr, scope: Scope) -> Any:
        return (
            self._name(node.id, scope, used=True) if isinstance(node, ast.Name) else self._value(node, scope)
        )

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        if isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Name):
            held = node.func.value.id
            if isinstance(scope.names.get(held), Keywords):
                self._change_keys(held, node.func.attr, node, scope)
                return UNKNOWN
        callee = self._used(node.func, scope)
        arguments = [self._value(argument, scope) for argument in node.args]
        named = {each.arg: self._value(each.value, scope) for each in node.keywords if each.arg}
        unpacked = [self._keys(each.value, scope) for each in node.keywords if not each.arg]
        keywords = [*named, *sorted(frozenset().union(*unpacked))]
        if callee is dict and not arguments:
            return Keywords(frozenset(keywords))
        return self._called(Call(node, callee, arguments, named, keywords, not unpacked), scope)

    def _change_keys(self, held: str, method: str, node: ast.Call, scope: Scope) -> None:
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
        scope.names[held] = Keywords(keys)

    def _forget(self, node: ast.AST, scope: Scope) -> None:
        """For code that is not followed: whatever it binds or may change is unknown from here on."""
        for each in ast.walk(node):
            if isinstance(each, ast.Name):
                if not isinstance(each.ctx, ast.Load) or isinstance(scope.names.get(each.id), Keywords):
                    scope.names[each.id] = UNKNOWN
            elif isinstance(each, ast.ClassDef):
                scope.names[each.name] = UNKNOWN
            elif isinstance(each, (ast.Import, ast.ImportFrom)):
                scope.names.update(dict.fromkeys((bound(each, alias) for alias in each.names), UNKNOWN))
