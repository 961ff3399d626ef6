"""What a reader knows of a value, a scope and a piece of source."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Union

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Import = Union[ast.Import, ast.ImportFrom]
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
UNKNOWN: Any = type("Unknown", (), {})()


@dataclass(frozen=True)
class Finding:
    """A name or call that does not fit the installed engine."""

    sentence: str
    condition: str  # under which the code is reached; empty if always
    about: Any = None  # for a reader's own use


class Definition:
    """A class or function that is known from its source alone."""


@dataclass(frozen=True)
class Keywords:
    """A dictionary under construction: the keys that it is sure to have."""

    keys: frozenset[str]


@dataclass(frozen=True)
class Instance:
    of: Any


@dataclass(frozen=True)
class Either:
    """One of several classes, chosen by a setting."""

    classes: tuple[Any, ...]


@dataclass
class Scope:
    module: str
    names: dict[str, Any] = field(default_factory=dict)
    condition: str = ""

    def under(self, condition: str) -> Scope:
        both = " and ".join(filter(None, [self.condition, condition]))
        return replace(self, names=dict(self.names), condition=both)


def outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*FUNCTIONS, ast.ClassDef)):
            yield child
            yield from outside_functions(child)


def merged(one: Any, other: Any) -> Any:
    if one is other:
        return one
    if isinstance(one, Keywords) and isinstance(other, Keywords):
        return Keywords(one.keys & other.keys)
    classes = all(isinstance(each, (type, Definition)) for each in (one, other))
    return Either((one, other)) if classes else UNKNOWN


def is_known(value: Any) -> bool:
    return value is not UNKNOWN and not isinstance(value, (Keywords, Instance, Either))


def bound(node: Import, alias: ast.alias) -> str:
    return alias.asname or (alias.name.partition(".")[0] if isinstance(node, ast.Import) else alias.name)


@functools.lru_cache(maxsize=4096)
def spelling(node: ast.AST) -> str:
    return ast.unparse(node)


@functools.lru_cache(maxsize=1024)
def top_level_imports(tree: ast.Module) -> dict[str, list[tuple[Import, ast.alias]]]:
    """By the name that each binds."""
    found: dict[str, list[tuple[Import, ast.alias]]] = {}
    for node in outside_functions(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                found.setdefault(bound(node, alias), []).append((node, alias))
    return found


@functools.lru_cache(maxsize=1024)
def local_names(function: Function) -> list[str]:
    stored = (each for each in outside_functions(function) if isinstance(each, ast.Name))
    arguments = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    return arguments + [node.id for node in stored if isinstance(node.ctx, ast.Store)]
