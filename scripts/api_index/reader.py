"""Calls, in a reading of wheels: questions are answered, and calls into vLLM held against its signatures."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from inside.checks.reading.expressions import Call
from inside.checks.reading.values import (
    FUNCTIONS,
    UNKNOWN,
    Either,
    Function,
    Instance,
    Keywords,
    Scope,
    is_known,
    local_names,
    merged,
)
from packaging.version import Version

from api_index import offers
from api_index.choices import Varying, operate
from api_index.imports import Importer
from api_index.sources import parse
from api_index.values import Defined, Library, Need, Offered, Parameters

ENGINE = "vllm"
# The functions whose results are worked out. They ask about the installation.
_QUESTION = re.compile(r"available|version|supports?_")
_OTHER_CARDS = re.compile(r"is_\w*(xpu|npu|mlu|musa|hpu|mps|metax|kunlun)\w*_available")
_PLAIN = (str, int, tuple, list, dict, Version, Varying, type(None))
_version = functools.cache(Version)


@functools.lru_cache(maxsize=1500)
def functions(tree: ast.Module, name: str) -> list[Function]:
    """The functions and methods of that name in a module."""
    bodies = [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]
    return [node for body in bodies for node in body if isinstance(node, FUNCTIONS) and node.name == name]


class WheelReader(Importer):
    """The reader of the `framework` probe, with wheels in the place of an installation."""

    _results: tuple[list[Any], ...] = ()  # of each function whose result is being worked out

    def functions(self, module: str, name: str) -> list[Function]:
        return functions(self._tree(module), name)

    def result(self, module: str, function: Function, given: dict[str, Any], condition: str = "") -> Any:
        """Read a function with these arguments, and with its defaults for those that are not given."""
        if len(self._results) > 6:
            return UNKNOWN
        scope = Scope(module, dict.fromkeys(local_names(function), UNKNOWN), condition)
        arguments = function.args
        defaults = [
            *zip(reversed(arguments.args), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        scope.names |= {each.arg: self._value(default, Scope(module)) for each, default in defaults} | given
        self._results = (*self._results, [])
        leaving = self._block(function.body, scope)
        *outer, results = self._results
        self._results = tuple(outer)
        return functools.reduce(merged, results + [None] * (not leaving) or [UNKNOWN])

    def read(self, module: str, function: Function, outer: Scope | None = None) -> None:
        self._results = (*self._results, [])
        super().read(module, function, outer)
        self._results = self._results[:-1]

    def _leave(self, node: ast.stmt, scope: Scope) -> None:
        value = self._value(getattr(node, "value", None), scope)
        if self._results and isinstance(node, ast.Return):
            self._results[-1].append(value)

    def _operate(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        open_ = any(isinstance(each, tuple) and not all(map(_is_fixed, each)) for each in values)
        if (open_ and len(values) > 1) or any(isinstance(each, Library) for each in values):
            return UNKNOWN
        return operate(function, values)

    def _value(self, node: ast.expr | None, scope: Scope) -> Any:
        if isinstance(node, ast.Tuple):  # it is true, whatever is in it
            items = tuple(self._value(each, scope) for each in node.elts)
            return UNKNOWN if any(isinstance(each, ast.Starred) for each in node.elts) else items
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            kept = isinstance(scope.names.get(getattr(node.value, "id", "")), Keywords)
            return (
                UNKNOWN
                if kept
                else self._item(self._value(node.value, scope), self._value(node.slice, scope), scope)
            )
        return super()._value(node, scope)

    def _item(self, holder: Any, key: Any, scope: Scope) -> Any:
        return operate(operator.getitem, [holder, key]) if isinstance(holder, _PLAIN) else UNKNOWN

    def _called(self, call: Call, scope: Scope) -> Any:
        callee, values = call.callee, [*call.arguments, *call.named.values()]
        if _OTHER_CARDS.fullmatch(call.name):
            return False
        if isinstance(callee, Library):
            return self._ask_library(callee.name, values)
        if isinstance(callee, Parameters):
            return callee
        if any(callee is each for each in (hasattr, getattr, setattr)) and len(values) > 1:
            return self._reflect(callee, values, scope)
        if isinstance(callee, Offered | Either):
            return self._call_other(call, scope)
        if isinstance(callee, Defined):
            return self._call_own(callee, call, scope)
        if isinstance(call.node.func, ast.Attribute) and getattr(call.node.func.value, "id", "") in (
            "self",
            "cls",
        ):
            methods = self.functions(scope.module, call.name)
            return (
                self._call_own(Defined(scope.module, methods[0]), call, scope)
                if len(methods) == 1
                else UNKNOWN
            )
        if (
            any(callee is each for each in (set, list, tuple))
            and values
            and isinstance(values[0], Parameters)
        ):
            return values[0]
        of_text = isinstance(callee, Varying) or isinstance(getattr(callee, "__self__", None), str)
        pure = of_text or any(callee is each for each in (str, int, bool))
        if pure and not call.named and all(isinstance(each, _PLAIN) for each in values):
            return operate(lambda function, *given: function(*given), [callee, *values])
        return UNKNOWN

    def _ask_library(self, name: str, values: list[Any]) -> Any:
        first = values[0] if values else UNKNOWN
        if name in ("packaging.version.parse", "packaging.version.Version"):
            return operate(_version, [first])
        if name == "importlib.metadata.packages_distributions":
            return {top: [top] for top in self.others}
        if name == "inspect.signature" and isinstance(first, Offered) and (choice := self.others[first.top]):
            return Parameters(choice, first.path)
        if not isinstance(first, str) or (top := first.partition(".")[0]) not in self.others:
            return UNKNOWN
        choice = self.others[top]
        if name == "importlib.util.find_spec":
            self._asked_for = self._asked_for if choice else top
            return None if not choice or choice.ask(offers.lacks, (first,)) else Offered((first,))
        if name == "importlib.metadata.version" and choice:
            return choice.version
        return Offered((first,)) if name == "importlib.import_module" and choice else UNKNOWN

    def _reflect(self, function: Any, values: list[Any], scope: Scope) -> Any:
        holder, name, *default = values
        if not (
            isinstance(holder, Offered) and isinstance(name, str) and (choice := self.others[holder.top])
        ):
            return UNKNOWN
        if function is setattr:
            self._patch(holder, name)
            return None
        kind = "unclear" if name in self._patched else choice.ask(offers.kind, (*holder.path, name))
        if function is hasattr:
            return UNKNOWN if kind == "unclear" else kind != "missing"
        return default[0] if default and kind == "missing" else self.member(holder, name, scope)

    def _call_other(self, call: Call, scope: Scope) -> Any:
        callees = call.callee.classes if isinstance(call.callee, Either) else (call.callee,)
        first = callees[0]
        if not all(isinstance(each, Offered) and each.top == first.top for each in callees):
            return UNKNOWN
        choice = self.others[first.top]
        assert choice
        if call.name == "_is_package_available" and (found := choice.ask(offers.function_source, first.path)):
            return self._borrow(found[0], found[1], call, scope)
        registers = first.path[-2:] == ("AutoConfig", "register") and "exist_ok" not in call.keywords
        if registers and len(call.arguments) == 2 and isinstance(model_type := call.arguments[0], str):
            if choice.ask(offers.model_type_taken, model_type):
                what = f"registers the model type {model_type}, which is taken"
                self.report(
                    Need(
                        kind="guard",
                        symbol=scope.module,
                        what=what,
                        where=scope.module,
                        of=first.top,
                        question=(offers.model_type_taken, (model_type,)),
                        failure="import-error",
                    ),
                    scope,
                )
        elif first.top == ENGINE and not scope.condition:
            shape = call.positional, tuple(call.keywords), call.complete
            misfits = [choice.ask(offers.misfit, each.path, each.bound, *shape) for each in callees]
            if all(misfits):
                question = offers.misfit, (first.path, first.bound, *shape)
                callee = ".".join(first.path)
                refused = choice.ask(offers.refused_keywords, first.path, first.bound, tuple(call.keywords))
                need = Need(
                    kind="call",
                    symbol=f"{callee}({', '.join(refused)})",
                    what=f"calls {callee}, which {misfits[0]}",
                    where=scope.module,
                    of=first.top,
                    question=question,
                )
                self.report(need, scope)
        return Instance(first) if len(callees) == 1 and first.path[-1][:1].isupper() else UNKNOWN

    def _borrow(self, module: str, source: str, call: Call, scope: Scope) -> Any:
        """transformers' test for a package, whose result changed its shape in release 5."""
        tree = self._borrowed[module] = parse(f"import importlib\n{source}")
        function = tree.body[1]
        assert isinstance(function, ast.FunctionDef)
        return self.result(module, function, _given(function, call), scope.condition)

    def _call_own(self, callee: Defined, call: Call, scope: Scope) -> Any:
        node = callee.node
        if isinstance(node, ast.ClassDef):
            found = [each for each in node.body if isinstance(each, FUNCTIONS) and each.name == "__init__"]
            if not found:
                return UNKNOWN
            node = found[0]
        is_method = bool(node.args.args) and node.args.args[0].arg in ("self", "cls")
        if _QUESTION.search(node.name) and not is_method and call.complete and call.positional is not None:
            return self.result(callee.module, node, _given(node, call), scope.condition)
        text = self.text(callee.module)
        if "patch" in node.name or ENGINE in text or "assert importlib" in text:
            self.read(callee.module, node, Scope(callee.module, condition=scope.condition))
        return UNKNOWN


def _given(function: Function, call: Call) -> dict[str, Any]:
    return dict(zip((each.arg for each in function.args.args), call.arguments, strict=False)) | call.named


def _is_fixed(value: Any) -> bool:
    return is_known(value) and not isinstance(value, Varying)
