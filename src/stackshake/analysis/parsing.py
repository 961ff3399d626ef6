"""Turning Python source into the walker's nodes."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stackshake.analysis import nodes
from stackshake.analysis.nodes import AnyStatement, Expression

LONGEST_TEXT = 2000  # longer literals are documents or data
_PATCH = re.compile(r"\.(?<!\bself\.)(\w+) = |setattr\(\s*(?!self\b)[^,]{1,80},\s*[\"'](\w+)[\"']")
_FIELD = re.compile(r"self\.(\w+)(?:: [^=\n]{1,200})? = ")
_GLOBAL = re.compile(r"\n[ \t]+global ([\w, ]+)")
_MAKES_NAMES = re.compile(
    r"(?:globals|locals|vars)\(\)(?:\[.*\] = |\.update|\.setdefault|\s*[,)\n])|exec\(|modules\[__name__\][^ ]"
)
_NONE = nodes.Constant(None)


def parse(source: str) -> ast.Module:
    """Raises SyntaxError, also for source that is nested too deeply."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # old sources hold invalid escapes
            return ast.parse(source)
    except (RecursionError, MemoryError, ValueError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply") from None


def outline(source: str) -> nodes.Outline:
    converter = _Converter(reads_annotations=not re.search(r"from __future__ import .*annotations", source))
    body = converter.block(parse(source).body)
    return nodes.Outline(
        body=body,
        imported=converter.imported,
        hinted=converter.hinted,
        patches={name or quoted for name, quoted in _PATCH.findall(source)},
        fields=set(_FIELD.findall(source)),
        globals=set(re.findall(r"\w+", " ".join(_GLOBAL.findall(source)))),
        makes_names=bool(_MAKES_NAMES.search(source)),
        changes_all=" __all__.append(" in source,
    )


def function_body(lines: Sequence[str], function: nodes.FunctionDef) -> list[AnyStatement] | None:
    """The statements of a function in a module of these lines. None for a generator."""
    text = "\n".join(lines[function.line - 1 : function.last_line])
    indented = text[:1].isspace()
    try:
        node: Any = parse(f"if 1:\n{text}").body[0] if indented else parse(f"\n{text}")
    except SyntaxError:
        return None
    definition = node.body[0]
    if "yield" in text and any(
        isinstance(inner, ast.Yield | ast.YieldFrom) for inner in own_nodes(definition)
    ):
        return None
    return _Converter(reads_annotations=False, offset=function.line - 2).block(definition.body)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All that is inside a node, without the insides of its functions and classes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            yield from own_nodes(child)


def _stored(node: ast.AST) -> list[str]:
    names = (inner for inner in own_nodes(node) if isinstance(inner, ast.Name))
    return sorted({name.id for name in names if isinstance(name.ctx, ast.Store)})


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


class _Converter:
    def __init__(self, reads_annotations: bool, offset: int = 0) -> None:
        self._reads_annotations = reads_annotations
        self._offset = offset
        self._annotations: set[str] = set()
        self.imported: set[str] = set()
        self.hinted: list[nodes.ImportFrom] = []

    def block(self, body: Iterable[ast.stmt]) -> list[AnyStatement]:
        return [converted for node in body for converted in self._statement(node, node.lineno + self._offset)]

    def _statement(self, node: ast.stmt, line: int) -> Iterator[AnyStatement]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                given = node.args
                parameters = (*given.posonlyargs, *given.args, *given.kwonlyargs)
                yield from self._annotated([node.returns, *(one.annotation for one in parameters)], line)
                last = (node.end_lineno or 0) + self._offset
                decorators, is_async = self._all(node.decorator_list), isinstance(node, ast.AsyncFunctionDef)
                yield nodes.FunctionDef(line, node.name, last, self._signature(given), decorators, is_async)
            case ast.Assign():
                yield nodes.Assign(line, self._all(node.targets), self._value(node.value))
            case ast.Expr():
                if not isinstance(node.value, ast.Constant):
                    yield nodes.Evaluate(line, self._value(node.value))
            case ast.ImportFrom():
                names = [(one.name, one.asname or one.name, one.lineno + self._offset) for one in node.names]
                self.imported.update(bound for _, bound, _ in names)
                yield nodes.ImportFrom(line, node.module or "", node.level, names)
            case ast.Import():
                for alias in node.names:
                    self.imported.add(alias.asname or alias.name.partition(".")[0])
                    yield nodes.Import(line, alias.name, alias.asname)
            case ast.AnnAssign():
                yield from self._annotated([node.annotation], line)
                if node.value:
                    yield nodes.Assign(line, [self._value(node.target)], self._value(node.value))
            case ast.ClassDef():
                yield self._class(node, line)
            case ast.If():
                yield self._if(node, line)
            case ast.Return():
                yield nodes.Leave(line, "return", self._optional(node.value))
            case ast.Break() | ast.Continue():
                yield nodes.Leave(line, type(node).__name__.lower())
            case ast.Raise():
                yield nodes.Raise(line, self._optional(node.exc), self._optional(node.cause))
            case ast.AugAssign():
                operator = type(node.op).__name__
                yield nodes.Update(line, self._value(node.target), operator, self._value(node.value))
            case ast.For() | ast.AsyncFor():
                body, otherwise = self.block(node.body), self.block(node.orelse)
                target, head = self._value(node.target), self._value(node.iter)
                yield nodes.Loop(line, target, head, body, otherwise, _stored(node))
            case ast.While():
                body, otherwise = self.block(node.body), self.block(node.orelse)
                yield nodes.Loop(line, None, self._value(node.test), body, otherwise, _stored(node))
            case ast.With() | ast.AsyncWith():
                body = self.block(node.body)
                for item in reversed(node.items):
                    manager = self._value(item.context_expr)
                    body = [nodes.With(line, manager, self._optional(item.optional_vars), body)]
                yield from body
            case ast.Assert():
                yield nodes.Assert(line, self._value(node.test), self._optional(node.msg))
            case ast.Delete():
                yield nodes.Delete(line, self._all(node.targets))
            case ast.Global() | ast.Nonlocal():
                yield nodes.Declare(line, isinstance(node, ast.Global), node.names)
            case ast.Match():
                yield from self._match(node, line)
            case _ if hasattr(node, "handlers"):  # `try`, with `except` or `except*`
                yield self._try(node, line)
            case _ if aliases := _stored(node):  # `type`
                yield nodes.Assign(line, [nodes.Name(name) for name in aliases], nodes.Opaque([]))

    def _annotated(self, annotations: Iterable[ast.expr | None], line: int) -> Iterator[AnyStatement]:
        """The dotted names in annotations, each once in a module: a missing one fails the import."""
        if not self._reads_annotations:
            return
        pending = [annotation for annotation in annotations if annotation]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Attribute | ast.Name):
                value = self._value(node)
                if (name := nodes.dotted(value)) not in self._annotations:
                    self._annotations.add(name)
                    yield nodes.Evaluate(line, value)
            elif isinstance(node, ast.Subscript | ast.Tuple | ast.BinOp | ast.List):
                pending += [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]

    def _if(self, node: ast.If, line: int) -> nodes.If:
        test, body, otherwise = node.test, node.body, node.orelse
        if isinstance(test, ast.UnaryOp) and _last_name(test.operand) == "TYPE_CHECKING":
            test, body, otherwise = test.operand, otherwise, body
        is_or = isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or)
        if "TYPE_CHECKING" in map(_last_name, getattr(test, "values", []) if is_or else [test]):
            imported = set(self.imported)
            inner = own_nodes(ast.Module(body, []))
            hints = self.block(statement for statement in inner if isinstance(statement, ast.ImportFrom))
            self.hinted += [hint for hint in hints if isinstance(hint, nodes.ImportFrom)]
            self.imported = imported
            if not is_or:
                return nodes.If(line, nodes.Constant(False), [], self.block(otherwise))
        return nodes.If(line, self._value(test), self.block(body), self.block(otherwise))

    def _try(self, node: Any, line: int) -> nodes.Try:
        body = self.block(node.body)
        handlers = [
            nodes.Handler(self._optional(handler.type), handler.name, self.block(handler.body))
            for handler in node.handlers
        ]
        return nodes.Try(line, body, handlers, self.block(node.orelse), self.block(node.finalbody))

    def _match(self, node: ast.Match, line: int) -> list[AnyStatement]:
        """As a chain of conditions that cannot be decided."""
        chain: list[AnyStatement] = []
        for case in reversed(node.cases):
            captured = (getattr(inner, "name", None) for inner in ast.walk(case.pattern))
            binding = nodes.Assign(line, [nodes.Name(name) for name in captured if name], nodes.Opaque([]))
            chain = [nodes.If(line, nodes.Opaque([]), [binding, *self.block(case.body)], chain)]
        return [nodes.Evaluate(line, self._value(node.subject)), *chain]

    def _class(self, node: ast.ClassDef, line: int) -> nodes.ClassDef:
        fields = []
        for inner in node.body:
            if isinstance(inner, ast.AnnAssign) and isinstance(inner.target, ast.Name):
                marker = _last_name(inner.annotation)
                fields.append(
                    (inner.target.id, marker if marker in ("ClassVar", "InitVar", "KW_ONLY") else "")
                )
        metaclass = next((keyword.value for keyword in node.keywords if keyword.arg == "metaclass"), None)
        bases, decorators = self._all(node.bases), self._all(node.decorator_list)
        return nodes.ClassDef(
            line, node.name, bases, self._optional(metaclass), decorators, fields, self.block(node.body)
        )

    def _signature(self, given: ast.arguments) -> nodes.Signature:
        positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
        keyword_only = [parameter.arg for parameter in given.kwonlyargs]
        defaults = [
            *zip(reversed(positional), reversed(given.defaults), strict=False),
            *zip(keyword_only, given.kw_defaults, strict=True),
        ]
        return nodes.Signature(
            positional,
            keyword_only,
            {name: self._value(default) for name, default in defaults if default},
            len(given.posonlyargs),
            given.vararg.arg if given.vararg else "",
            given.kwarg.arg if given.kwarg else "",
        )

    def _all(self, values: Iterable[ast.expr]) -> list[Expression]:
        return [self._value(value) for value in values]

    def _optional(self, node: ast.expr | None) -> Expression | None:
        return self._value(node) if node else None

    def _value(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name():
                return nodes.Name(node.id)
            case ast.Constant():
                return nodes.Constant(node.value) if _can_be_stored(node.value) else nodes.Opaque([])
            case ast.Attribute():
                return nodes.Attribute(self._value(node.value), node.attr, node.lineno + self._offset)
            case ast.Call():
                keywords = [(keyword.arg, self._value(keyword.value)) for keyword in node.keywords]
                line = node.lineno + self._offset
                return nodes.Call(self._value(node.func), self._all(node.args), keywords, line)
            case ast.Tuple() | ast.List() | ast.Set():
                return nodes.Display(type(node).__name__.lower(), self._all(node.elts))
            case ast.Subscript():
                return nodes.Subscript(self._value(node.value), self._value(node.slice))
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                return nodes.DictDisplay([(self._optional(key), self._value(value)) for key, value in pairs])
            case ast.Compare():
                operands = self._all([node.left, *node.comparators])
                tests: list[Expression] = [
                    nodes.Operation(type(operator).__name__, operands[place : place + 2])
                    for place, operator in enumerate(node.ops)
                ]
                return tests[0] if len(tests) == 1 else nodes.Logic(False, tests)
            case ast.BinOp():
                return nodes.Operation(type(node.op).__name__, self._all([node.left, node.right]))
            case ast.UnaryOp():
                return nodes.Operation(type(node.op).__name__, [self._value(node.operand)])
            case ast.BoolOp():
                return nodes.Logic(isinstance(node.op, ast.Or), self._all(node.values))
            case ast.IfExp():
                return nodes.Conditional(*self._all([node.test, node.body, node.orelse]))
            case ast.Slice():
                bounds = (node.lower, node.upper, node.step)
                return nodes.Operation("Slice", [self._optional(bound) or _NONE for bound in bounds])
            case ast.JoinedStr():
                return nodes.Formatted(self._all(node.values))
            case ast.FormattedValue():
                is_plain = node.conversion == -1 and not node.format_spec
                return self._value(node.value) if is_plain else nodes.Opaque([self._value(node.value)])
            case ast.Starred():
                return nodes.Starred(self._value(node.value))
            case ast.Lambda():
                return nodes.Lambda(self._signature(node.args), self._value(node.body))
            case ast.NamedExpr():
                return nodes.Walrus(node.target.id, self._value(node.value))
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                kind = "set" if isinstance(node, ast.SetComp) else "list"
                return self._comprehension(kind, self._value(node.elt), node.generators)
            case ast.DictComp():
                pair = nodes.Display("tuple", self._all([node.key, node.value]))
                return self._comprehension("dict", pair, node.generators)
            case ast.Await():
                awaited = self._value(node.value)
                if isinstance(awaited, nodes.Call):
                    awaited.awaited = True
                return awaited if isinstance(awaited, nodes.Call) else nodes.Opaque([awaited])
        return nodes.Opaque([])

    def _comprehension(self, kind: str, element: Expression, loops: list[ast.comprehension]) -> Expression:
        heads = [(self._value(loop.target), self._value(loop.iter), self._all(loop.ifs)) for loop in loops]
        return nodes.Comprehension(kind, element, heads)


def _can_be_stored(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= LONGEST_TEXT and (value.isascii() or not re.search("[\ud800-\udfff]", value))
    if isinstance(value, int):
        return value < 1 << 63
    return value is None or isinstance(value, float)
