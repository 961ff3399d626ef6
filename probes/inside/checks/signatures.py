"""Whether a call fits the function or class that is installed. The callee is read, and never run."""

from __future__ import annotations

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Collection
from typing import Any

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def misfit(callee: Any, positional: int | None, keywords: Collection[str], complete: bool) -> str:
    """What is wrong with the call, as the end of a sentence that names the callee; or nothing.

    `positional` is None where a `*` hides the number. `complete` says that no `**` hides more keywords.
    """
    try:
        parameters = inspect.signature(callee).parameters
    except (TypeError, ValueError):
        return ""
    kinds = {parameter.kind for parameter in parameters.values()}
    if refused := _refused(callee, keywords):
        return f"takes no keyword {', '.join(refused)}"
    if positional is None:
        return ""
    places = [name for name, parameter in parameters.items() if parameter.kind in _BY_POSITION]
    if positional > len(places) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        return f"takes {len(places)} positional arguments, not {positional}"
    needed = [
        name
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in (*places[:positional], *keywords)
    ]
    return f"needs the argument {', '.join(needed)}" if needed and complete else ""


def _refused(callee: Any, keywords: Collection[str], depth: int = 0) -> list[str]:
    """`LLM(**kwargs)` takes any keyword, and hands it to `EngineArgs`, which does not: follow it there."""
    try:
        parameters = inspect.signature(callee).parameters
    except (TypeError, ValueError):
        return []
    if _ignores_unknown_keywords(callee):
        return []
    rest = next((name for name, each in parameters.items() if each.kind is each.VAR_KEYWORD), None)
    unknown = [name for name in keywords if name not in parameters]
    if not rest or not unknown:
        return unknown
    function = inspect.unwrap(callee.__init__ if inspect.isclass(callee) else callee)
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return []
    # A keyword that the function spells out may be taken out of the rest before that is handed on.
    spelt = {node.value for node in nodes if isinstance(node, ast.Constant)}
    receivers = [
        function.__globals__.get(ast.unparse(node.func))
        for node in nodes
        if isinstance(node, ast.Call)
        and any(each.arg is None and ast.unparse(each.value) == rest for each in node.keywords)
    ]
    if not receivers or depth > 3:
        return []
    return [
        name
        for name in unknown
        if name not in spelt and all(_refused(receiver, [name], depth + 1) for receiver in receivers)
    ]


def _ignores_unknown_keywords(callee: Any) -> bool:
    """pydantic's classes do, unless they are told otherwise."""
    with contextlib.suppress(Exception):
        if hasattr(callee, "__pydantic_validator__"):
            config = getattr(callee, "model_config", None) or getattr(callee, "__pydantic_config__", {})
            return bool(config.get("extra") != "forbid")
    return False
