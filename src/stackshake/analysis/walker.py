"""The walk through statements: imports, assignments, definitions and branches.

It follows what a run would execute, and runs none of it. A condition on versions, signatures or what is
installed is worked out, and only the branch that would run is read. What a `try` catches is no problem. What
lies behind a condition that cannot be decided is only a possible one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stackshake.analysis import containers, nodes
from stackshake.analysis import models as _models  # noqa: F401  (it fills MODELS)
from stackshake.analysis.files import SitePackages
from stackshake.analysis.flow import Exit
from stackshake.analysis.imports import Settings
from stackshake.analysis.library import MODELS
from stackshake.analysis.loops import Loops
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MAYBE,
    MISSING,
    UNKNOWN,
    Arguments,
    Bound,
    Class,
    Decorated,
    Deferred,
    Frame,
    Function,
    Items,
    Module,
    Named,
    Raised,
    Table,
    Unknown,
    truth,
)

_PLAIN_BASES = ("abc.ABC", "abc.ABCMeta", "typing.Generic", "typing.Protocol")


class Walker(Loops):
    """One reading of one environment."""

    def __init__(self, site: SitePackages, sources: Sources, settings: Settings) -> None:
        super().__init__(site, sources, settings)
        self.plugin: Function | None = None  # the function of a plugin that is being read
        self._runners: dict[type, Callable[[Any, Frame], Exit]] = {
            nodes.Evaluate: self._evaluate,
            nodes.Assign: self._assign,
            nodes.Update: self._update,
            nodes.Delete: self._delete,
            nodes.Import: self._import,
            nodes.ImportFrom: self._import_from,
            nodes.FunctionDef: self._define,
            nodes.ClassDef: self._define,
            nodes.If: self._if,
            nodes.Loop: self._loop,
            nodes.Try: self._try,
            nodes.With: self._with,
            nodes.Leave: self._leave,
            nodes.Raise: self._raise,
            nodes.Assert: self._assert,
            nodes.Declare: self._declare,
        }

    def block(self, body: Sequence[nodes.AnyStatement], frame: Frame) -> Exit:
        self.step(len(body))
        for statement in body:
            frame.line = statement.line
            if how := self._runners[type(statement)](statement, frame):
                return how
        return None

    def _puts_off(self, frame: Frame) -> bool:
        """Whether a statement of a shallow module can wait until what it binds is read."""
        module = frame.module
        return (
            module.shallow and not (frame.guarded or frame.function) and (module.opaque or not frame.of_class)
        )

    def _later(self, frame: Frame, compute: Callable[[Frame], Any]) -> Deferred:
        line = frame.line

        def run() -> Any:
            with self.inside(replace(frame, line=line)) as again:
                try:
                    return compute(again)
                except Raised as raised:
                    if raised.problem:
                        raise
                    return UNKNOWN

        return Deferred(run)

    def _evaluate(self, node: nodes.Evaluate, frame: Frame) -> None:
        if self._puts_off(frame):
            called = nodes.dotted(node.value.callee) if type(node.value) is nodes.Call else ""
            if not called.startswith(("__all__.", "sys.", "setattr")):
                return
        self.value(node.value, frame)

    def _assign(self, node: nodes.Assign, frame: Frame) -> None:
        first = node.targets[0] if node.targets else None
        if frame.module.shallow and type(node.value) is not nodes.Constant and self._puts_off(frame):
            if frame.of_class and type(first) is nodes.Name:
                frame.names[first.name] = UNKNOWN
                return
            if type(first) is nodes.Name and len(node.targets) == 1 and first.name not in frame.names:
                frame.names[first.name] = self._later(frame, partial(self.value, node.value))
                return
        self.last_entered = None
        value = self.value(node.value, frame)
        if type(value) in (Items, Table) and truth(value) is False and not frame.function:
            value.open = True  # a registry, which decorators and other modules fill
        if type(first) is nodes.Display and type(node.value) is nodes.Call:
            self._check_unpacking(first, value, frame)
        for target in node.targets:
            self.assign(target, value, frame)

    def _check_unpacking(self, target: nodes.Display, value: Any, frame: Frame) -> None:
        """Another package's function may have changed what it returns."""
        callee = self.last_entered
        if not callee or callee.frame.module.owner == frame.module.owner:
            return
        has_star = any(type(item) is nodes.Starred for item in target.items)
        if type(value) is bool or (type(value) is tuple and not has_star and len(value) != len(target.items)):
            message = f"does not return {len(target.items)} values"
            error = TypeError if type(value) is bool else ValueError
            raise self.failure(error, "call", f"{callee.name}()", callee.frame.module.owner, message)

    def _update(self, node: nodes.Update, frame: Frame) -> None:
        old, value = self.value(node.target, frame), self.value(node.value, frame)
        if type(old) is Items and node.operator in ("Add", "BitOr"):
            containers.extend(self, old, *containers.elements(value))
        elif type(old) is Table:
            containers.update(self, old, value)
        else:
            self.assign(node.target, containers.operate(self, node.operator, [old, value]), frame)

    def _delete(self, node: nodes.Delete, frame: Frame) -> None:
        for target in node.targets:
            if type(target) is nodes.Name and target.name in frame.names and not frame.module.shallow:
                frame.names[target.name] = MAYBE
            elif type(target) is nodes.Subscript:
                holder, key = self.value(target.holder, frame), self.value(target.key, frame)
                if type(holder) is Table and holder is not self.sys_modules:
                    containers.remove(self, holder, key)
                elif type(holder) is Items:
                    containers.set_item(self, holder, key, UNKNOWN)
            elif type(target) is nodes.Attribute:
                self.set_member(self.value(target.holder, frame), target.name, MAYBE)

    def _declare(self, node: nodes.Declare, frame: Frame) -> None:
        if frame.function:
            frame.declared = (frame.declared or {}) | dict.fromkeys(node.names, node.is_global)

    def _import(self, node: nodes.Import, frame: Frame) -> None:
        top = node.module.partition(".")[0]
        name = node.alias or top
        frame.module.origins[name] = node.module if node.alias else top

        def load(frame: Frame) -> Any:
            module = self._import_as_written(node.module, [node.module], frame)
            return module if node.alias or top == node.module else self.import_module(top)

        if self._puts_off(frame) and top == frame.module.name.partition(".")[0]:
            self.bind(name, self._later(frame, load) if node.alias else self.modules.get(top, UNKNOWN), frame)
        else:
            self.bind(name, self._noting_loss([name], frame, partial(load, frame)), frame)

    def _import_from(self, node: nodes.ImportFrom, frame: Frame) -> None:
        source = self.absolute_name(node.module, node.level, frame.module.package)
        is_own = source and source.partition(".")[0] == frame.module.name.partition(".")[0]
        if source and is_own and self._puts_off(frame) and node.names[0][0] != "*":
            for name, bound, _ in node.names:
                frame.names[bound] = self._later(frame, partial(self._own_name, source, name))
            return
        names = [bound for _, bound, _ in node.names]
        written = [f"{source}.{name}".removesuffix(".*") for name, _, _ in node.names]
        module = (
            self._noting_loss(names, frame, partial(self._import_as_written, source, written, frame))
            if source
            else self.unsure()
        )
        failures: list[Raised] = []
        for name, bound, line in node.names:
            if name == "*":
                self._import_all(module, frame)
                continue
            frame.line = line
            frame.module.origins[bound] = f"{source}.{name}"
            held = module.names.get(name) if type(module) is Module else None
            if type(held) is Deferred and held.compute and not frame.guarded and frame.module.shallow:
                self.bind(bound, held, frame)
                continue
            try:
                self.bind(bound, self.imported_name(module, name), frame)
            except Raised as raised:
                failures += raised.with_later()
                if frame.guarded and raised.problem:
                    frame.module.lost |= dict.fromkeys(names, raised)
                if frame.guarded or not raised.problem or raised.problem.kind != "import":
                    break
        if failures:
            failures[0].later = tuple(failures[1:])
            raise failures[0]

    def _import_as_written(self, module: str, written: list[str], frame: Frame) -> Any:
        """Where a package lacks the module, each name that the line asks of it is a problem."""
        try:
            return self.import_module(module)
        except Raised as raised:
            problem = raised.problem
            if not (problem and problem.kind == "import" and f"{module}.".startswith(f"{problem.symbol}.")):
                raise
            if (problem.file, problem.line) != (self.file_name(frame.module), frame.line):
                raise
            first, *others = (self.failure(raised.kind, "import", name, problem.provider) for name in written)
            first.later = tuple(others)
            raise first from None

    def _own_name(self, source: str, name: str, frame: Frame) -> Any:
        if source == frame.module.name:  # `from . import name`
            return self.import_module(f"{source}.{name}")
        return self.imported_name(self.import_module(source), name)

    def _noting_loss(self, names: list[str], frame: Frame, load: Callable[[], Any]) -> Any:
        try:
            return load()
        except Raised as raised:
            if frame.guarded and raised.problem and not frame.function:
                frame.module.lost |= dict.fromkeys(names, raised)
            raise

    def _import_all(self, module: Any, frame: Frame) -> None:
        if type(module) is not Module or module.lazy:
            frame.module.open = True
            return
        listed = self.force(module.names.get("__all__", MISSING))
        names, is_whole = containers.elements(listed)
        is_whole = is_whole and all(isinstance(name, str) for name in names)
        if not is_whole or (module.outline and module.outline.changes_all):
            public = [name for name in module.names if name[0] != "_" and name not in frame.names]
            names = [name for name in (*names, *public) if isinstance(name, str)]
            frame.module.open |= module.open or module.loading or listed is not MISSING
        for name in names:
            if name in module.names:
                frame.names[name] = module.names[name]
            elif frame.module.shallow:
                frame.names[name] = UNKNOWN
            else:
                frame.names[name] = self.imported_name(module, name)

    def _define(self, node: nodes.FunctionDef | nodes.ClassDef, frame: Frame) -> None:
        if stand_in := self.knowledge.stand_ins.get(frame.qualified(node.name)):
            value = self.library(stand_in)
        elif frame.module.shallow and self._puts_off(frame) and not frame.of_class:
            value = self._later(frame, partial(self._definition, node))
        else:
            value = self._definition(node, frame)
        self.bind(node.name, value, frame)

    def _definition(self, node: nodes.FunctionDef | nodes.ClassDef, frame: Frame) -> Any:
        errors = self.unseen_errors
        decorators = [self._decorator(decorator, frame) for decorator in node.decorators]
        value: Any
        if isinstance(node, nodes.ClassDef):
            value = self._class(node, frame)
        else:
            value = self.new_function(node, frame)
        for decorator in reversed(decorators):
            inner = decorator.function if type(decorator) is Bound else decorator
            name = f"builtins.{inner.__name__}" if isinstance(inner, type) else getattr(inner, "name", "")
            if isinstance(inner, type | Named) and name in MODELS:
                value = self.call(decorator, Arguments([value]))
            elif type(value) is Class:
                if value.decorators or not value.open:
                    value.decorators.append(decorator)
                value.open = True
            else:
                value = Decorated(decorator, value, frame)
        self.unseen_errors = errors
        return value

    def _decorator(self, node: nodes.Expression, frame: Frame) -> Any:
        """An opaque module's decorators are not read, as they lead into the rest of its package."""
        if frame.module.opaque:
            head = nodes.dotted(node.callee if type(node) is nodes.Call else node).partition(".")[0]
            if type(frame.module.names.get(head)) in (Deferred, Module, Function):
                return UNKNOWN
        return self.value(node, frame)

    def _class(self, node: nodes.ClassDef, frame: Frame) -> Class:
        made = Class(frame.qualified(node.name), frame.module, node, born=self.condition)
        bases = [self.value(base, frame) for base in node.bases]
        inherited = [holder for base in bases if type(base) is Class for holder in base.lineage]
        # Of a class that comes twice the last place counts, which is Python's order in all usual cases.
        made.lineage = [made, *reversed(dict.fromkeys(reversed(inherited)))][:100]
        for base in bases:
            if type(base) is Class:
                made.foreign += [one for one in base.foreign if one not in made.foreign]
                made.is_dataclass |= base.is_record
                made.is_record |= base.is_record
            elif type(base) is Named and base.name in self.knowledge.records:
                made.is_dataclass = made.is_record = True
                made.foreign.append(base)
            elif base is not object and not (type(base) is Named and base.name in _PLAIN_BASES):
                made.foreign.append(base if isinstance(base, type | Unknown) else UNKNOWN)
        if node.metaclass:
            metaclass = self.value(node.metaclass, frame)
            if not (type(metaclass) is Named and metaclass.name in _PLAIN_BASES):
                made.open = True
                made.foreign.append(UNKNOWN)
        outer = frame if frame.function else frame.outer
        with self.inside(Frame(frame.module, made.names, outer, None, made.name, made)) as body:
            self.block(node.body, body)
        return made

    def _if(self, node: nodes.If, frame: Frame) -> Exit:
        holds = truth(self.value(node.test, frame))
        if holds is None and frame.function and frame.function is self.plugin and _returns_if_known(node):
            holds = False
        if holds is not None:
            body = node.body if holds else node.otherwise
            is_top_level = frame.names is frame.module.names and not (frame.guarded or self.condition)
            if is_top_level and len(body) > 1 and _only_imports(body):
                self.run_top_level(body, frame)
                return None
            return self.block(body, frame)
        frame.line = node.line
        return self.undecided(
            frame, partial(self.block, node.body, frame), partial(self.block, node.otherwise, frame)
        )

    def _leave(self, node: nodes.Leave, frame: Frame) -> Exit:
        if node.how == "return":
            frame.results.append(self.value(node.value, frame) if node.value else None)
        return node.how


def _only_imports(body: list[nodes.AnyStatement]) -> bool:
    return all(
        _only_imports([*inner.body, *inner.otherwise])
        if isinstance(inner, nodes.If)
        else isinstance(inner, nodes.Import | nodes.ImportFrom)
        for inner in body
    )


def _returns_if_known(node: nodes.If) -> bool:
    """As in `if name in registry.names(): return`, which does not hold when a plugin is first called."""
    is_asked = type(node.test) is nodes.Operation and node.test.operator == "In"
    return is_asked and [type(inner) for inner in node.body[-1:]] == [nodes.Leave]
