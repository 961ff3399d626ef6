"""A module's syntax, reduced to what the walker reads, in a form that loads quickly from the cache."""

from __future__ import annotations

from typing import Any

import msgspec


class Node(msgspec.Struct, array_like=True, tag=True, gc=False):
    """An expression or a statement."""


class Constant(Node):
    value: Any


class Opaque(Node):
    """An expression whose value is not worked out. Its parts still run."""

    parts: list[Expression]


class Name(Node):
    name: str


class Attribute(Node):
    holder: Expression
    name: str
    line: int


class Subscript(Node):
    holder: Expression
    key: Expression


class Starred(Node):
    value: Expression


class Call(Node):
    callee: Expression
    arguments: list[Expression]
    keywords: list[tuple[str | None, Expression]]  # None stands for `**`
    line: int
    awaited: bool = False


class Operation(Node):
    """An operator, by the name of its class in `ast`, such as Add, NotIn or Slice."""

    operator: str
    operands: list[Expression]


class Logic(Node):
    is_or: bool
    operands: list[Expression]


class Conditional(Node):
    test: Expression
    yes: Expression
    no: Expression


class Display(Node):
    kind: str  # tuple, list or set
    items: list[Expression]


class DictDisplay(Node):
    items: list[tuple[Expression | None, Expression]]  # None stands for `**`


class Comprehension(Node):
    kind: str  # list, set or dict, whose element is a pair
    element: Expression
    loops: list[tuple[Expression, Expression, list[Expression]]]  # target, iterable, conditions


class Formatted(Node):
    parts: list[Expression]


class Walrus(Node):
    name: str
    value: Expression


class Signature(msgspec.Struct, array_like=True, gc=False):
    positional: list[str]
    keyword_only: list[str]
    defaults: dict[str, Expression]
    positional_only: int = 0  # how many of `positional`
    star: str = ""
    double_star: str = ""


class Lambda(Node):
    signature: Signature
    result: Expression


class Statement(Node):
    line: int


class Evaluate(Statement):
    value: Expression


class Assign(Statement):
    targets: list[Expression]
    value: Expression


class Update(Statement):
    """An augmented assignment."""

    target: Expression
    operator: str
    value: Expression


class Delete(Statement):
    targets: list[Expression]


class Import(Statement):
    module: str
    alias: str | None


class ImportFrom(Statement):
    module: str
    level: int
    names: list[tuple[str, str, int]]  # each with the name that it is bound to, and its line


class FunctionDef(Statement):
    """Its body is parsed from its lines when it is first called."""

    name: str
    last_line: int
    signature: Signature
    decorators: list[Expression]
    is_async: bool


class ClassDef(Statement):
    name: str
    bases: list[Expression]
    metaclass: Expression | None
    decorators: list[Expression]
    fields: list[tuple[str, str]]  # each annotated name, with "ClassVar", "InitVar", "KW_ONLY" or nothing
    body: list[AnyStatement]


class If(Statement):
    test: Expression
    body: list[AnyStatement]
    otherwise: list[AnyStatement]


class Loop(Statement):
    """`for`; or `while`, which has no target."""

    target: Expression | None
    head: Expression
    body: list[AnyStatement]
    otherwise: list[AnyStatement]
    binds: list[str]


class Handler(msgspec.Struct, array_like=True, gc=False):
    catches: Expression | None
    name: str | None
    body: list[AnyStatement]


class Try(Statement):
    body: list[AnyStatement]
    handlers: list[Handler]
    otherwise: list[AnyStatement]
    final: list[AnyStatement]


class With(Statement):
    manager: Expression
    target: Expression | None
    body: list[AnyStatement]


class Leave(Statement):
    how: str  # return, break or continue
    value: Expression | None = None


class Raise(Statement):
    error: Expression | None
    cause: Expression | None


class Assert(Statement):
    test: Expression
    message: Expression | None


class Declare(Statement):
    is_global: bool  # or else nonlocal
    names: list[str]


Expression = (
    Constant
    | Opaque
    | Name
    | Attribute
    | Subscript
    | Starred
    | Call
    | Operation
    | Logic
    | Conditional
    | Display
    | DictDisplay
    | Comprehension
    | Formatted
    | Walrus
    | Lambda
)
AnyStatement = (
    Evaluate
    | Assign
    | Update
    | Delete
    | Import
    | ImportFrom
    | FunctionDef
    | ClassDef
    | If
    | Loop
    | Try
    | With
    | Leave
    | Raise
    | Assert
    | Declare
)


class Outline(msgspec.Struct, array_like=True, gc=False):
    """A module's top-level code, and what the text of its functions says that they may change."""

    body: list[AnyStatement]
    imported: set[str]  # the names that its top-level imports may bind
    hinted: list[ImportFrom]  # the imports that only a type checker sees
    patches: set[str]  # the attributes that it sets on anything but `self`
    fields: set[str]  # and those that it sets on `self`
    globals: set[str]  # the names of its `global` statements
    makes_names: bool  # it may bind names that it does not spell
    changes_all: bool  # a function may add to `__all__`


def dotted(node: Expression) -> str:
    """A name or chain of attributes as it is written; empty for any other expression."""
    if isinstance(node, Name):
        return node.name
    if isinstance(node, Attribute) and (holder := dotted(node.holder)):
        return f"{holder}.{node.name}"
    return ""
