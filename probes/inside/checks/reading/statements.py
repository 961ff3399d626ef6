"""The walk through statements: branches, guarded blocks, loops and assignments."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

from inside.checks.reading.expressions import Evaluator
from inside.checks.reading.values import (
    FUNCTIONS,
    UNKNOWN,
    Function,
    Keywords,
    Scope,
    bound,
    is_known,
    local_names,
    merged,
    outside_functions,
    spelling,
)

_CATCHES = re.compile(r"\b((Import|ModuleNotFound|Attribute|Type|Name)Error|(Base)?Exception)\b")


class Walker(Evaluator):
    """A walk through a framework's functions that collects each `Finding`."""

    def __init__(self) -> None:
        super().__init__()
        self._read: set[tuple[Function, bool]] = set()
        self._patched: set[str] = set()  # the names that the framework has set on what is not its own

    def read(self, module: str, function: Function, outer: Scope | None = None) -> None:
        scope = outer.under("") if outer else Scope(module)
        # What a `try` of the caller's would catch must be found again for a caller without one.
        key = (function, bool(scope.condition or self._tries))
        if key in self._read or (function, False) in self._read:
            return
        self._read.add(key)
        scope.names.update(dict.fromkeys(local_names(function), UNKNOWN))
        self._block(function.body, scope)

    def _block(self, body: Sequence[ast.stmt], scope: Scope, definitions: bool = True) -> ast.stmt | None:
        """Returns the statement that surely leaves the block, if there is one."""
        for node in body:
            if isinstance(node, (ast.Return, ast.Raise, ast.Continue, ast.Break)):
                self._leave(node, scope)
                return node
            if isinstance(node, FUNCTIONS):
                self._define(node, scope, definitions)
            elif leaving := self._statement(node, scope):
                return leaving
        return None

    def _leave(self, node: ast.stmt, scope: Scope) -> None:
        self._value(getattr(node, "value", None), scope)

    def _define(self, node: Function, scope: Scope, read: bool) -> None:
        scope.names[node.name] = UNKNOWN
        if read:
            # A decorated one is a route of the server. Any other may never be called.
            self.read(
                scope.module, node, scope.under("" if node.decorator_list else f"{node.name} is called")
            )

    def _statement(self, node: ast.stmt, scope: Scope) -> ast.stmt | None:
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
            scope.names = {name: merged(value, inner.names[name]) for name, value in scope.names.items()}
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                scope.names[bound(node, alias)] = self._import(node, alias, scope)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            value = self._value(node.value, scope)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, value, scope)
        elif isinstance(node, ast.Expr):
            self._value(node.value, scope)
        else:
            self._forget(node, scope)
        return None

    def _if(self, node: ast.If, scope: Scope) -> ast.stmt | None:
        holds = self._truth(node.test, scope)
        if holds is not None:
            return self._block(node.body if holds else node.orelse, scope)
        test = spelling(node.test)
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
                name: merged(yes.names.get(name, UNKNOWN), no.names.get(name, UNKNOWN))
                for name in {*yes.names, *no.names}
            }
            if any(
                isinstance(each, (ast.Return, ast.Continue, ast.Break)) for each in outside_functions(node)
            ):
                scope.condition = scope.condition or f"nothing returns under {test}"
        return None

    def _try(self, node: ast.Try, scope: Scope) -> ast.stmt | None:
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

    def _caught(self, body: Sequence[ast.stmt], scope: Scope) -> tuple[bool, ast.stmt | None]:
        """Read a guarded block. Says whether it is sure to raise."""
        self._tries.append([])
        condition = scope.condition
        leaving = self._block(body, scope)
        return any(each.condition == condition for each in self._tries.pop()), leaving

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.names[target.id] = value
        elif isinstance(target, ast.Attribute):
            if is_known(self._value(target.value, scope)):
                self._patched.add(target.attr)
        elif isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
            held, key = scope.names.get(target.value.id), self._value(target.slice, scope)
            if isinstance(held, Keywords) and isinstance(key, str):
                scope.names[target.value.id] = Keywords(held.keys | {key})
        else:
            self._forget(target, scope)
