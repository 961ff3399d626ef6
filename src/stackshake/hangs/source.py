"""What the source says of a frame's line: the names that it calls, and the loop around it."""

import ast
import functools
import math
import os
import stat
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal

from stackshake.hangs.model import SourceLoop

_LARGEST_FILE = 2 << 20
_ENDLESS = 300  # seconds
_CLOCKS = {"time", "monotonic", "perf_counter", "process_time", "now", "time_ns", "monotonic_ns"}
_ENDLESS_ITERATORS = {"count", "cycle", "repeat", "iter"}
# Calls with which a loop only looks whether its wait is over.
_WAITING_CALLS = _CLOCKS | {
    *("sleep", "sched_yield", "wait", "print", "debug", "info", "warning", "flush", "len", "range", "count"),
    *("exists", "isfile", "is_file", "listdir", "glob", "Path", "join", "is_set", "is_alive", "is_completed"),
    *("empty", "qsize", "get", "get_nowait", "poll", "ready", "done"),
}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def parsed(pid: int, file: str) -> ast.Module | None:
    """A file as the process sees it, which may be in a container or relative to its working folder."""
    path = f"/proc/{pid}/root{file}" if file.startswith("/") else f"/proc/{pid}/cwd/{file}"
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST_FILE:
            return None
        with open(path, "rb") as stream:
            return _parse(stream.read())
    except (OSError, ValueError):
        return None


@functools.lru_cache(maxsize=256)
def _parse(source: bytes) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source)
        except (SyntaxError, RecursionError):
            return None


@functools.lru_cache(maxsize=4096)
def calls_and_loop(module: ast.Module, line: int) -> tuple[tuple[str, ...], SourceLoop | None]:
    calls, loop = [], None
    for node in _around(module, line):
        if isinstance(node, ast.Call):
            calls.append(_called(node))
        elif isinstance(node, (ast.While, ast.For, *_COMPREHENSIONS)):
            loop = node
        elif isinstance(node, _SCOPES) and node.lineno < line:
            calls, loop = [], None
    return tuple(filter(None, calls)), _described(loop) if loop else None


def _around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """The nodes that span a line, the outermost first."""
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
            yield child
            yield from _around(child, line)


def _called(call: ast.Call) -> str:
    """The last one or two names of what is called: `sleep`, `work.wait`, or `.item` after an expression."""
    if isinstance(call.func, ast.Attribute):
        owner = call.func.value
        return f"{getattr(owner, 'id', None) or getattr(owner, 'attr', '')}.{call.func.attr}"
    return getattr(call.func, "id", "")


def _calls_in(nodes: Iterable[ast.AST]) -> set[str]:
    calls = (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Call))
    return {_called(call).rpartition(".")[2] for call in calls}


def _described(node: ast.stmt | ast.expr) -> SourceLoop:
    first, last = node.lineno, node.end_lineno or node.lineno
    if not isinstance(node, ast.While | ast.For):
        return SourceLoop(first_line=first, last_line=last, ends="by-itself")
    ends = _ending(node)
    assigns = any(
        isinstance(inner, ast.Assign | ast.AugAssign) for part in node.body for inner in ast.walk(part)
    )
    # A loop of plain arithmetic works towards its own end, if it has one.
    calculates = assigns and ends != "never" and not _calls_in([node]) - _CLOCKS
    only_waits = _calls_in(node.body) <= _WAITING_CALLS and not calculates
    if only_waits and _seconds_asleep(node) > _ENDLESS:
        ends = "on-event"
    polls_collective = only_waits and "is_completed" in _calls_in([node])
    return SourceLoop(
        first_line=first, last_line=last, ends=ends, only_waits=only_waits, polls_collective=polls_collective
    )


def _seconds_asleep(loop: ast.While | ast.For) -> float:
    """How long a loop such as `for _ in range(3600): sleep(1)` sleeps in all, where its source says."""
    numbers = {
        _called(node).rpartition(".")[2]: _literal(node.args[0])
        for node in ast.walk(loop)
        if isinstance(node, ast.Call) and len(node.args) == 1
    }
    return numbers.get("range", 0) * numbers.get("sleep", 0)


def _literal(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return math.pow(_literal(node.left), min(_literal(node.right), 9))
    is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float)
    return min(node.value, 1e9) if is_number else 0  # type: ignore[attr-defined]


def _ending(loop: ast.While | ast.For) -> Literal["never", "by-itself", "on-event"]:
    exits = list(_exits(loop.body))
    if isinstance(loop, ast.While):
        is_bounded = False
        if not isinstance(loop.test, ast.Constant):
            exits.append(loop.test)
    else:
        iterator = _called(loop.iter).rpartition(".")[2] if isinstance(loop.iter, ast.Call) else ""
        is_bounded = iterator not in _ENDLESS_ITERATORS
        # Only a count of attempts makes a `for` loop a wait. Any other walks through work.
        if is_bounded and iterator != "range":
            return "by-itself"
    counters = _counters(loop)
    if any(condition is None or not _comes_by_itself(condition, counters) for condition in exits):
        return "on-event"
    return "by-itself" if exits or is_bounded else "never"


def _exits(nodes: Iterable[ast.AST], condition: ast.expr | None = None) -> Iterator[ast.expr | None]:
    """The condition of each way out of a loop; None for one that has none, such as after a `try`."""
    for node in nodes:
        if isinstance(node, ast.Break | ast.Return | ast.Raise):
            yield condition
        elif not isinstance(node, _SCOPES):
            yield from _exits(
                ast.iter_child_nodes(node), node.test if isinstance(node, ast.If) else condition
            )


def _counters(loop: ast.While | ast.For) -> set[str]:
    """The names that grow in every round of a loop."""
    grown: list[ast.expr] = [loop.target] if isinstance(loop, ast.For) else []
    for statement in loop.body:
        if isinstance(statement, ast.AugAssign):
            grown.append(statement.target)
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            method = statement.value.func
            if isinstance(method, ast.Attribute) and method.attr in ("append", "pop", "popleft"):
                grown.append(method.value)
    return {ast.unparse(node) for node in grown}


def _comes_by_itself(condition: ast.expr, counters: set[str]) -> bool:
    if isinstance(condition, ast.BoolOp):
        return all(_comes_by_itself(part, counters) for part in condition.values)
    names = {ast.unparse(node) for node in ast.walk(condition) if isinstance(node, ast.Name | ast.Attribute)}
    return bool(names & counters or _calls_in([condition]) & _CLOCKS)
