"""The walk through statements: imports, definitions, branches, guarded blocks and loops.

It follows what a run would execute, and runs none of it. A condition on versions, signatures or what is
installed is worked out, and only the branch that would run is read. What a `try` catches is no problem. What
lies behind a condition that cannot be decided is only a possible one.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from packaging.version import InvalidVersion

from stackshake.analysis import containers, nodes
from stackshake.analysis.expressions import LONGEST_LOOP, Expressions
from stackshake.analysis.files import SitePackages
from stackshake.analysis.flow import Exit
from stackshake.analysis.imports import Settings
from stackshake.analysis.library import MODELS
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
    Instance,
    Items,
    Module,
    Named,
    Raised,
    Record,
    Table,
    Unknown,
    is_subclass,
    truth,
    words,
)

# What a guard says when it refuses an environment, and not an argument.
_ABOUT_ENVIRONMENT = re.compile(r"\binstall|\bupgrad|\bdowngrad|\bversions?\b|[<>=]= ?\d+\.\d", re.I)
_ORDINARY = (AttributeError, LookupError, StopIteration, SystemExit)
_ABOUT_PACKAGES = (ImportError, InvalidVersion)  # no unread call is taken to raise these
_PLAIN_BASES = ("abc.ABC", "abc.ABCMeta", "typing.Generic", "typing.Protocol")


class Walker(Expressions):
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

    def _loop(self, node: nodes.Loop, frame: Frame) -> Exit:
        condition, left_before = self.condition, frame.may_leave
        frame.may_leave = frozenset()
        try:
            how = self._turns(node, frame)
        except Raised as raised:
            if "break" not in frame.may_leave and "continue" not in frame.may_leave:
                raise
            self.pass_over(raised)
            how = "break"
        finally:
            leaving, frame.may_leave = frame.may_leave, left_before | (frame.may_leave & {"return"})
        if leaving - {"return"}:
            self._forget(node, frame)
        if "return" not in leaving:
            self.condition = condition
        if how == "return" and not leaving - {"return"}:
            return how
        if how == "return":
            frame.may_leave |= {"return"}
            self.condition = self.new_condition()
        if how == "break" or not node.otherwise:
            return None
        if "break" in leaving or how == "return":
            return self.undecided(frame, partial(self.block, node.otherwise, frame), lambda: None)
        return self.block(node.otherwise, frame)

    def _turns(self, node: nodes.Loop, frame: Frame) -> Exit:
        """Read the turns that are known one by one, and one more for all others."""
        head = self.value(node.head, frame)
        values, is_whole = containers.elements(head) if node.target else ([None] * 20, False)
        if node.target and (not is_whole or len(values) > LONGEST_LOOP):
            values, is_whole = [], False
        condition = self.condition
        for value in values:
            if not node.target and not truth(head):
                is_whole = truth(head) is False
                break
            if self.steps > self.allowance or frame.may_leave - {"continue"}:
                is_whole = False
                break
            self.step()
            if node.target:
                self.assign(node.target, value, frame)
            how = self._turn(node, frame)
            if how in ("break", "return"):
                return how
            if frame.may_leave == {"continue"}:
                self._forget(node, frame)
                self.condition, frame.may_leave = condition, frozenset()
            if not node.target:
                head = self.value(node.head, frame)
        if not is_whole:
            self._forget(node, frame)
            self.undecided(frame, partial(self.block, node.body, frame), lambda: None)
            self._forget(node, frame)
        return None

    def _turn(self, node: nodes.Loop, frame: Frame) -> Exit:
        try:
            how = self.block(node.body, frame)
        except Raised as raised:
            if "continue" not in frame.may_leave:
                raise
            self.pass_over(raised)
            return None
        if how in ("break", "return") and "continue" in frame.may_leave:
            frame.may_leave |= {how}
            return None
        return how

    def _forget(self, node: nodes.Loop, frame: Frame) -> None:
        for name in node.binds:
            self.bind(name, UNKNOWN, frame)

    def _leave(self, node: nodes.Leave, frame: Frame) -> Exit:
        if node.how == "return":
            frame.results.append(self.value(node.value, frame) if node.value else None)
        return node.how

    def _with(self, node: nodes.With, frame: Frame) -> Exit:
        manager = self.value(node.manager, frame)
        if type(manager) is Record and "suppresses" in manager.names:
            return self._guarded(node.body, [(manager.names["suppresses"], None, [])], [], frame)
        if node.target:
            self.assign(node.target, UNKNOWN, frame)
        if type(manager) is Instance and _may_suppress(manager.of):
            return self._guarded(node.body, [(UNKNOWN, None, [])], [], frame)
        is_opaque = type(manager) is not Instance and not frame.function
        if is_opaque and any(isinstance(inner, nodes.Import | nodes.ImportFrom) for inner in node.body):
            called = nodes.dotted(node.manager.callee) if type(node.manager) is nodes.Call else ""
            if not called.endswith("catch_warnings"):  # such a manager may catch or defer the import
                return self._guarded(node.body, [(UNKNOWN, None, [])], [], frame)
        return self.block(node.body, frame)

    def _try(self, node: nodes.Try, frame: Frame) -> Exit:
        handlers = [(handler.catches, handler.name, handler.body) for handler in node.handlers]
        try:
            how = self._guarded(node.body, handlers, node.otherwise, frame)
        except Raised:
            if how := self.block(node.final, frame):
                return how
            raise
        return self.block(node.final, frame) or how

    def _guarded(
        self,
        body: list[nodes.AnyStatement],
        handlers: Sequence[tuple[Any, str | None, list[nodes.AnyStatement]]],
        otherwise: list[nodes.AnyStatement],
        frame: Frame,
    ) -> Exit:
        """A handler is what it catches (a node, a value or None), the name that it binds, and its body."""
        if not handlers:
            return self.block(body, frame)
        errors, import_errors = self.unseen_errors, self.unseen_import_errors
        frame.guarded += 1
        failure = how = None
        try:
            how = self.block(body, frame)
        except Raised as raised:
            failure = raised
        finally:
            frame.guarded -= 1
        may_fail = self.unseen_errors > errors, self.unseen_import_errors > import_errors
        if not failure and not any(may_fail):
            return how or self.block(otherwise, frame)
        branches: list[Callable[[], Exit]] = []
        for catches, name, handler in handlers:
            is_written = isinstance(catches, nodes.Node)
            kind = self.value(catches, frame) if is_written else catches or BaseException
            run = partial(self._handle, name, handler, frame)
            is_caught = failure.is_a(kind) if failure else False
            if is_caught is not False:
                assert failure
                if failure.problem and failure.problem.kind == "native":
                    self.record(failure, certain=False)
                if is_caught and not branches:
                    self.unseen_errors, self.unseen_import_errors = errors, import_errors
                    return run(failure)
                return self.undecided(frame, partial(run, failure), *branches, lambda: None)
            kinds = kind if isinstance(kind, tuple) else (kind,)
            may_run = may_fail[1] or (
                may_fail[0] and not all(is_subclass(one, _ABOUT_PACKAGES) for one in kinds)
            )
            if may_run and not (handler and isinstance(handler[-1], nodes.Raise)):
                branches.append(partial(run, Raised(kinds[0] if kinds else UNKNOWN)))
            if kind in (Exception, BaseException) and branches:
                self.unseen_errors, self.unseen_import_errors = errors, import_errors
        if failure:
            if not branches or failure.problem:
                raise failure
            return self.undecided(frame, *branches)
        if not branches:
            return how or self.block(otherwise, frame)
        return self.undecided(frame, lambda: how or self.block(otherwise, frame), *branches)

    def _handle(self, name: str | None, body: list[nodes.AnyStatement], frame: Frame, raised: Raised) -> Exit:
        if name:
            frame.names[name] = raised
        outer, frame.handling = frame.handling, raised
        try:
            return self.block(body, frame)
        finally:
            frame.handling = outer

    def _raise(self, node: nodes.Raise, frame: Frame) -> Exit:
        error = self.value(node.error, frame) if node.error else frame.handling
        cause = self.value(node.cause, frame) if node.cause else None
        if type(error) is not Raised:
            error = Raised(error if isinstance(error, type | Class) else UNKNOWN)
        if error.problem or error is frame.handling:
            raise error
        for earlier in (cause, frame.handling):
            if type(earlier) is Raised and earlier.problem:
                raise earlier.again_as(error.kind)
        frame.line = node.line
        raise self._refusal(error, frame)

    def _assert(self, node: nodes.Assert, frame: Frame) -> None:
        if frame.module.opaque or truth(self.value(node.test, frame)) is not False:
            return
        message = words(self.value(node.message, frame)) if node.message else ""
        raised = self._refusal(Raised(AssertionError, message=message), frame)
        if raised.problem:
            raise raised
        self.unseen_errors += 1

    def _refusal(self, error: Raised, frame: Frame) -> Raised:
        """An exception that code raises itself, with a problem if it is the environment that it refuses."""
        is_put_off = frame.module.opaque or (frame.module.shallow and not frame.function)
        if is_put_off or error.is_a(_ORDINARY) or isinstance(error.kind, Unknown):
            return error
        if not error.is_a(ImportError):
            importing = next(one for one in reversed(self.stack) if not one.function).module
            # A package that calls into another as it is imported has no arguments of the user's to blame.
            is_import = importing.owner and (not frame.function or importing.owner != frame.module.owner)
            if frame.guessed or not (is_import or _ABOUT_ENVIRONMENT.search(error.message)):
                return error
        kind = error.kind.node.name if type(error.kind) is Class else error.kind.__name__
        message = f"{kind}: {error.message}" if error.message else kind
        return self.failure(error.kind, "guard", frame.module.name, message=message)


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


def _may_suppress(manager: Class) -> bool:
    """Whether a context manager is named as one that catches or defers imports."""
    return bool(re.search(r"import|suppress|lazy|optional", manager.node.name, re.I))
