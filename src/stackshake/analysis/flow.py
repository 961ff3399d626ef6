"""The state of a walk: its stack, its undecided conditions, its limits and what it has found.

The walker is one class in layers, each in a module of its own: flow, imports, attributes, calls, library,
expressions, guards, loops and walker. This lowest layer declares what the lower ones need of the higher.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stackshake.analysis import nodes
from stackshake.analysis.files import DistributionFiles, SitePackages
from stackshake.analysis.problems import Kind, Problem, UnreadSource
from stackshake.analysis.sources import Sources
from stackshake.analysis.values import (
    MISSING,
    UNKNOWN,
    Arguments,
    Condition,
    Deferred,
    Frame,
    Module,
    Raised,
    merged,
)

MOST_STEPS = 5_000_000  # statements and turns of loops in one walk. vLLM with TRL takes a tenth.
Exit = str | None  # return, break or continue; None where a block runs to its end


class LimitReached(Exception):
    """The walk cannot go on."""


class Flow(ABC):
    def __init__(self, site: SitePackages, sources: Sources) -> None:
        self.site, self.sources = site, sources
        self.stack: list[Frame] = []
        self.condition: Condition | None = None
        self.steps = 0
        self.allowance = 0  # the step after which no more calls are entered, and no more loops unrolled
        # Each counts what may have raised unseen, so that a `try` around it may end in its handler.
        self.unseen_errors = 0
        self.unseen_import_errors = 0
        # The distributions whose undecided branches are searched for possible problems. None is the user.
        self.watched: set[str | None] = {None}
        self.problems: dict[tuple[str, int, str], Problem] = {}
        self.unread: dict[UnreadSource, None] = {}

    @abstractmethod
    def block(self, body: Sequence[nodes.AnyStatement], frame: Frame) -> Exit: ...

    @abstractmethod
    def value(self, node: nodes.Expression, frame: Frame) -> Any: ...

    @abstractmethod
    def call(self, callee: Any, arguments: Arguments) -> Any: ...

    @abstractmethod
    def library(self, name: str) -> Any:
        """What a dotted name of the standard library stands for."""

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MOST_STEPS:
            raise LimitReached(f"reading it takes more than {MOST_STEPS:,} steps")

    def force(self, value: Any) -> Any:
        """The value of a binding that may have been put off."""
        if type(value) is not Deferred:
            return value
        if compute := value.compute:
            value.compute = None
            with self.afresh():
                value.result = self.force(compute())
        return value.result

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """For work that happens once, whoever asks for it: the asker's conditions and costs do not count."""
        saved = self.condition, self.unseen_errors, self.unseen_import_errors
        left = self.allowance - self.steps
        self.condition, self.allowance = None, self.steps + 2000
        try:
            yield
        finally:
            self.condition, self.unseen_errors, self.unseen_import_errors = saved
            self.allowance = self.steps + left

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[Frame]:
        self.stack.append(frame)
        try:
            yield frame
        finally:
            self.stack.pop()

    def store(self, holder: Any, name: Any, value: Any) -> None:
        """Bind a name of a module, class, instance or dictionary, which others may see."""
        if self.condition is None or holder.born is self.condition:
            holder.names[name] = value
        else:
            holder.names[name] = merged(holder.names.get(name, MISSING), value)

    def unsure(self) -> Any:
        """The result of an import or look-up that may fail."""
        self.unseen_errors += 1
        self.unseen_import_errors += 1
        return UNKNOWN

    def new_condition(self) -> Condition:
        if self.condition:
            return Condition(self.condition.place, self.condition.depth)
        return Condition(self.place(self.stack[-1]), len(self.stack))

    def maybe(self, run: Callable[[], Any]) -> Any:
        """The value of something that may not run at all; MISSING where it raises."""
        outer, self.condition = self.condition, self.new_condition()
        try:
            return run()
        except Raised as raised:
            self.pass_over(raised)
            return MISSING
        finally:
            self.condition = outer

    def undecided(self, frame: Frame, *branches: Callable[[], Exit]) -> Exit:
        """Read each branch from the same start, and go on with what they have in common.

        A branch that raises only turns a bad run away, and what follows is still certain. After one that
        returns, it is not.
        """
        outer, names, left_before = self.condition, frame.names, frame.may_leave
        start = dict(names)
        frame.may_leave = frozenset()
        endings, failures = [], []
        for branch in branches:
            self.condition = self.new_condition()
            try:
                if how := branch():
                    frame.may_leave |= {how}
                else:
                    endings.append(dict(names))
            except Raised as raised:
                failures.append(raised)
                self.pass_over(raised)
            finally:
                self.condition = outer
            names.clear()
            names.update(start)
        leaving, frame.may_leave = frame.may_leave, frame.may_leave | left_before
        if leaving:
            self.condition = self.new_condition()
        if endings:
            names.clear()
            names.update(endings[0])
            for other in endings[1:]:
                for name in [name for name, value in names.items() if other.get(name, MISSING) is not value]:
                    names[name] = merged(names[name], other.get(name, MISSING))
                for name in other.keys() - names.keys():
                    names[name] = merged(MISSING, other[name])
            return None
        if leaving:
            return next(how for how in ("continue", "break", "return") if how in leaving)
        raise next((raised for raised in failures if not raised.problem), failures[0])

    def pass_over(self, raised: Raised) -> None:
        """Go on after an exception that only some runs meet."""
        self.unseen_errors += 1
        if raised.is_a(ImportError) is not False:
            self.unseen_import_errors += 1
        for one in raised.with_later():
            problem = one.problem
            if problem and problem.kind not in ("module", "guard") and problem.package in self.watched:
                self.record(one, certain=False)

    def failure(
        self,
        error: Any,
        kind: Kind,
        symbol: str,
        provider: str | None = None,
        message: str = "",
        depth: int = 0,
    ) -> Raised:
        """An exception with a problem, at the current line of the frame `depth` below the stack's top."""
        frames = self.stack[: len(self.stack) - depth]
        frame = frames[-1]
        problem = Problem(
            kind=kind,
            certain=True,
            package=frame.module.owner,
            provider=provider,
            symbol=symbol,
            file=self.file_name(frame.module),
            line=frame.line,
            message=message,
        )
        raised = Raised(error, problem, message)
        raised.places = tuple(map(self.place, frames[:-1]))
        return raised

    def record(self, raised: Raised, certain: bool) -> None:
        if not (problem := raised.problem):
            return
        key = problem.file, problem.line, problem.symbol
        if key not in self.problems or (certain and not self.problems[key].certain):
            condition = self.condition.place if self.condition and not certain else ""
            chain = tuple(dict.fromkeys(filter(None, raised.places)))
            self.problems[key] = replace(problem, certain=certain, reached_from=chain, condition=condition)

    def cannot_read(self, distribution: DistributionFiles, path: str, reason: object) -> None:
        file = path if distribution.name else self.users_path(distribution, path)
        self.unread[UnreadSource(package=distribution.name or None, file=file, reason=str(reason))] = None

    def place(self, frame: Frame) -> str:
        return f"{self.file_name(frame.module)}:{frame.line}" if frame.module.file else ""

    def file_name(self, module: Module) -> str:
        if not module.file:
            return ""
        if module.is_users:
            return self.users_path(module.file.distribution, module.file.path)
        return module.file.path

    def users_path(self, folder: DistributionFiles, path: str) -> str:
        """From the working folder if the file lies below it, or else whole."""
        return os.path.join(folder.root, path).removeprefix(os.path.join(os.getcwd(), ""))
