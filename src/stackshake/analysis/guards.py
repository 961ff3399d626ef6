"""The walker's `try`, `with`, `raise` and `assert`: what is caught, and what refuses an environment."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from packaging.version import InvalidVersion

from stackshake.analysis import nodes
from stackshake.analysis.expressions import Expressions
from stackshake.analysis.flow import Exit
from stackshake.analysis.values import (
    UNKNOWN,
    Class,
    Frame,
    Instance,
    Raised,
    Record,
    Unknown,
    is_subclass,
    truth,
    words,
)

# What a guard says when it refuses an environment, and not an argument.
_ABOUT_ENVIRONMENT = re.compile(r"\binstall|\bupgrad|\bdowngrad|\bversions?\b|[<>=]= ?\d+\.\d", re.I)
_ORDINARY = (AttributeError, LookupError, StopIteration, SystemExit)
_ABOUT_PACKAGES = (ImportError, InvalidVersion)  # no unread call is taken to raise these


class Guards(Expressions):
    """The layer that follows exceptions."""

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


def _may_suppress(manager: Class) -> bool:
    """Whether a context manager is named as one that catches or defers imports."""
    return bool(re.search(r"import|suppress|lazy|optional", manager.node.name, re.I))
