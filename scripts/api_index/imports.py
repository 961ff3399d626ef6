"""Imports and attributes, in a reading of wheels: a release's own modules are read, and others are asked."""

import ast
import functools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from inside.checks.reading.statements import Walker
from inside.checks.reading.values import (
    FUNCTIONS,
    UNKNOWN,
    Finding,
    Function,
    Import,
    Instance,
    Keywords,
    Scope,
    bound,
    outside_functions,
    spelling,
    top_level_imports,
)
from packaging.version import Version

from api_index import offers
from api_index.choices import Choice, Varying, operate
from api_index.outlines import imported_module
from api_index.sources import WheelSource, parse
from api_index.values import Defined, Library, Need, Offered, OwnModule, Parameters

# A reading is of a stack for NVIDIA's cards that serves with vLLM. Of other packages, it does not know.
ABSENT = ("vllm_ascend", "torch_npu", "sglang")
_INSISTS = re.compile(r"assert importlib.util.find_spec\('(\w+)'\) is not None")
_LIBRARIES = ("importlib", "packaging", "inspect", "typing")


@functools.lru_cache(maxsize=1500)
def _bound_otherwise(tree: ast.Module) -> set[str]:
    """The top-level names that get a value, other than None, from something but an import."""
    names = set()
    for holder in (tree, *outside_functions(tree)):
        for node in ast.iter_child_nodes(holder):
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
                names.add(node.name)
            elif isinstance(node, ast.Assign) and getattr(node.value, "value", "") is not None:
                names.update(each.id for each in node.targets if isinstance(each, ast.Name))
    return names


@functools.lru_cache(maxsize=1500)
def _source(wheel: WheelSource, module: str) -> tuple[str, ast.Module, list[str]]:
    """A module's text, its tree, and the names that its functions may change."""
    text = "" if wheel.is_listed(module) else wheel.text(module)
    changed = re.findall(r"^\s+global (.+)", text, re.M)
    return text, parse(text), re.findall(r"\w+", " ".join(changed))


class Importer(Walker):
    """A reader of one release, against one release of each package in `others`."""

    def __init__(
        self,
        wheel: WheelSource,
        top: str,
        others: Mapping[str, Choice | None],
        enters: Callable[[WheelSource, str], bool] = lambda wheel, module: True,
    ) -> None:
        """`others` goes by top-level name, with None for what is absent. `enters` picks what to read."""
        super().__init__()
        self.wheel, self.top, self._enters = wheel, top, enters
        self.others = {**dict.fromkeys(ABSENT), **others}
        self._modules: dict[str, Scope] = {}
        self._failures: dict[str, list[Finding]] = {}
        self._borrowed: dict[str, ast.Module] = {}  # the modules of others, of which a function is read
        self._guards = 0  # how many `try` blocks the reading is in
        self._asked_for = ""  # the last absent package that was asked about
        # Each import that every run makes of another package, with the names that are patched in by then.
        self.uses: dict[offers.Path, set[str]] = {}
        self.patched_in: set[str] = set()
        self.insists_on: set[str] = set()  # the packages that it asserts to be installed

    def load(self, module: str, scope: Scope, name: str = "") -> Any:
        """What `from module import name` gives, or the module itself."""
        top = module.partition(".")[0]
        if top == self.top:
            return self._load_own(module, scope, name)
        if top in _LIBRARIES:
            return self.member(Library(module), name, scope) if name else Library(module)
        if top not in self.others:
            return UNKNOWN
        path = (module, name) if name else (module,)
        if not self.others[top]:
            self.report(
                Need(
                    kind="import",
                    symbol=top,
                    what=f"imports {top}, which is not installed",
                    where=scope.module,
                    failure="import-error",
                    unless=top,
                ),
                scope,
            )
            return UNKNOWN
        if not (scope.condition or self._guards):
            self.uses.setdefault(path, set(self.patched_in))
        return self._offered(path, "imports", scope)

    def report(self, need: Need, scope: Scope) -> None:
        self._add(Finding(need.what, scope.condition, need))

    def text(self, module: str) -> str:
        return _source(self.wheel, module)[0]

    def _tree(self, module: str) -> ast.Module:
        return self._borrowed.get(module) or _source(self.wheel, module)[1]

    def _global(self, module: str, name: str) -> Any:
        value = self._modules[module].names.get(name, UNKNOWN) if module in self._modules else UNKNOWN
        changes = isinstance(value, Keywords) or name in _source(self.wheel, module)[2]
        return UNKNOWN if changes else value

    def _name(self, name: str, scope: Scope, used: bool = False) -> Any:
        if name not in scope.names and name in _bound_otherwise(self._tree(scope.module)):
            return self._global(scope.module, name)
        return super()._name(name, scope, used)

    def _import(self, node: Import, alias: ast.alias, scope: Scope) -> Any:
        if isinstance(node, ast.Import):
            loaded = self.load(alias.name, scope)
            return loaded if alias.asname or loaded is UNKNOWN else self.load(bound(node, alias), scope)
        if node.level and scope.module in self._borrowed:
            return UNKNOWN
        module = imported_module(self.wheel, scope.module, node)
        if alias.name != "*":
            return self.load(module, scope, alias.name)
        if isinstance(self.load(module, scope), OwnModule):
            public = self._modules[module].names.items()
            scope.names.update({name: value for name, value in public if not name.startswith("_")})
        return UNKNOWN

    def _load_own(self, module: str, scope: Scope, name: str) -> Any:
        if module not in self.wheel.files or (scope.condition and module not in self._modules):
            return UNKNOWN
        parts = module.split(".")
        for end in range(1, len(parts) + 1):
            self._run(".".join(parts[:end]), scope)
        return self.member(OwnModule(module), name, scope) if name else OwnModule(module)

    def _run(self, module: str, importer: Scope) -> None:
        """Read a module's top level once. One that fails does so for each importer."""
        if module not in self._modules:
            scope = self._modules[module] = Scope(module, {"__name__": module})
            if self._enters(self.wheel, module):
                self._tries.append([])
                self._asked_for = ""
                leaving = self._block(self._tree(module).body, scope, definitions=False)
                if isinstance(leaving, ast.Raise):
                    self.report(
                        Need(
                            kind="guard",
                            symbol=module,
                            what="refuses to be imported",
                            where=module,
                            failure="import-error",
                            unless=self._asked_for,
                        ),
                        scope,
                    )
                self._failures[module] = [each for each in self._tries.pop() if not each.condition]
        for finding in self._failures.get(module, ()):
            self._add(replace(finding, condition=importer.condition))

    def _offered(self, path: offers.Path, verb: str, scope: Scope) -> Any:
        top = Offered(path).top
        choice = self.others[top]
        assert choice
        if path[-1] == "__version__":
            return choice.version
        if path[-1].rpartition(".")[2] in self._patched:
            return UNKNOWN
        kind = choice.ask(offers.kind, path)
        if kind == "missing":
            symbol = ".".join(path)
            need = Need(
                kind="import" if verb == "imports" else "attribute",
                symbol=symbol,
                what=f"{verb} {symbol}",
                where=scope.module,
                of=top,
                question=(offers.lacks, (path,)),
            )
            self.report(need, scope)
        return Offered(path) if kind in ("module", "definition") else UNKNOWN

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        return self.member(self._used(node.value, scope), node.attr, scope)

    def member(self, holder: Any, name: str, scope: Scope) -> Any:
        if isinstance(holder, Offered):
            return self._offered((*holder.path, name), "uses", scope)
        if isinstance(holder, Instance) and (choice := self.others[holder.of.top]):
            path = (*holder.of.path, name)
            return Offered(path, bound=True) if choice.ask(offers.kind, path) == "definition" else UNKNOWN
        if isinstance(holder, OwnModule):
            return self._own_member(holder.name, name, scope)
        if isinstance(holder, Library):
            return False if name == "TYPE_CHECKING" else Library(f"{holder.name}.{name}")
        if isinstance(holder, Parameters):
            return holder if name in ("parameters", "keys") else UNKNOWN
        return operate(getattr, [holder, name]) if isinstance(holder, Varying | Version | str) else UNKNOWN

    def _own_member(self, module: str, name: str, scope: Scope) -> Any:
        if name in self._modules[module].names:
            return self._global(module, name)
        if f"{module}.{name}" in self.wheel.files:
            return self.load(f"{module}.{name}", scope)
        # A lazy package shows a type checker where each name comes from.
        lazy = re.search(r"_LazyModule|^def __getattr__", self.text(module), re.M)
        for node, alias in top_level_imports(self._tree(module)).get(name, [])[:1] if lazy else ():
            return self._import(node, alias, Scope(module, condition=scope.condition))
        return UNKNOWN

    def _define(self, node: Function, scope: Scope, read: bool) -> None:
        inner = self._modules.get(scope.module) is not scope and "__name__" not in scope.names
        super()._define(node, scope, read and inner)
        scope.names[node.name] = Defined(scope.module, node)

    def _statement(self, node: ast.stmt, scope: Scope) -> ast.stmt | None:
        if isinstance(node, ast.Expr) and _is_inert(node) and "vllm" not in self.text(scope.module):
            return None
        sure = isinstance(node, ast.Assert) and not (scope.condition or self._guards)
        if sure and (asked := _INSISTS.match(spelling(node))):
            self.insists_on.add(asked[1])
        if not isinstance(node, ast.ClassDef):
            return super()._statement(node, scope)
        for base in node.bases:
            self._value(base, scope)
        inner = scope.under("")
        for each in node.body:  # an attribute that is an object of its own is made on import
            made = each.value if isinstance(each, ast.Assign) else None
            if isinstance(each, ast.ImportFrom):
                self._statement(each, inner)
            elif isinstance(made, ast.Call) and isinstance(
                inner.names.get(getattr(made.func, "id", "")), Defined
            ):
                self._value(made, inner)
        scope.names[node.name] = Defined(scope.module, node)
        return None

    def _try(self, node: ast.Try, scope: Scope) -> ast.stmt | None:
        """Whether a package that is not indexed imports is as open as a setting."""
        known = {self.top, *self.others, *_LIBRARIES, *sys.stdlib_module_names}
        if not node.handlers or all(top in known for top in _tops(node)):
            return super()._try(node, scope)
        test = ast.Name("an optional package imports", ast.Load())
        return self._if(ast.If(test, [*node.body, *node.orelse], node.handlers[0].body), scope)

    def _caught(self, body: Sequence[ast.stmt], scope: Scope) -> tuple[bool, ast.stmt | None]:
        self._guards += 1
        try:
            return super()._caught(body, scope)
        finally:
            self._guards -= 1

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, tuple) and len(value) == len(target.elts):
            for each, item in zip(target.elts, value, strict=True):
                self._assign(each, item, scope)
        elif isinstance(target, ast.Attribute):
            self._patch(self._value(target.value, scope), target.attr)
        elif isinstance(target, ast.Subscript) and ast.unparse(target.value) == "sys.modules":
            if isinstance(name := self._value(target.slice, scope), str) and name != scope.module:
                self._patch(Offered((name,)), name.rpartition(".")[2])
        else:
            super()._assign(target, value, scope)

    def _patch(self, holder: Any, name: str) -> None:
        if isinstance(holder, Offered):
            self._patched.add(name)
            self.patched_in.add(name)
        elif isinstance(holder, OwnModule):
            self._modules[holder.name].names[name] = UNKNOWN

    def assume_patched(self, names: frozenset[str]) -> None:
        self._patched |= names


@functools.lru_cache(maxsize=1 << 15)
def _is_inert(node: ast.Expr) -> bool:
    """Such as each of the hundreds of calls by which ms-swift registers a model. They are not read."""
    names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    return not re.search(r"patch|setattr|transformers|trl|AutoConfig", " ".join(names))


@functools.lru_cache(maxsize=4096)
def _tops(node: ast.Try) -> list[str]:
    """The top-level packages that a guarded block imports."""
    tops = []
    for each in outside_functions(ast.Module(node.body, [])):
        if isinstance(each, ast.Import):
            tops += [alias.name for alias in each.names]
        elif isinstance(each, ast.ImportFrom) and not each.level:
            tops.append(each.module or "")
    return [name.partition(".")[0] for name in tops]
