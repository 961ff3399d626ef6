"""The user's own probes, one file each."""

import ast
import difflib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from stackshake.catalogue.probes import MOST_RANKS, ProbeSpec
from stackshake.errors import InputError
from stackshake.frameworks import probe_names


def probe_name(path: Path) -> str:
    """The name of the probe in this file."""
    return path.stem


def read_user_probes(paths: Sequence[Path]) -> tuple[ProbeSpec, ...]:
    """Each file's probe, read without running it: it is written for the stack's Python, not this one."""
    probes = tuple(_read(path, index) for index, path in enumerate(paths))
    names = [*probe_names()]
    for probe, path in zip(probes, paths, strict=True):
        if probe.name in names:
            raise InputError(f"{path}: there is already a probe named {probe.name!r}; rename the file")
        names.append(probe.name)
    return probes


_SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "KIND": ('"stack", "pair" or "both"', lambda value: value in ("stack", "pair", "both")),
    "RUNS_ON": ('"cpu", "cards" or "either"', lambda value: value in ("cpu", "cards", "either")),
    "RANKS": (
        f"a number from 1 to {MOST_RANKS}",
        lambda value: type(value) is int and 0 < value <= MOST_RANKS,
    ),
    "DEADLINE": ("seconds, up to 86400", lambda value: type(value) in (int, float) and 0 < value <= 86400),
    "NEEDS_VLLM": ("True or False", lambda value: type(value) is bool),
}


def _read(path: Path, index: int) -> ProbeSpec:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", probe_name(path), re.A):
        raise InputError(f"{path}: a probe is named after its file; use letters, digits, '-' and '_'")
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', None) or 1}: {error.args[0]}") from None
    _check_run(path, tree)
    used = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    given = {}
    for node in tree.body:
        if not isinstance(node, ast.Assign | ast.AnnAssign):
            continue
        name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        if name in _SETTINGS:
            expected, is_valid = _SETTINGS[name]
            if not isinstance(node.value, ast.Constant) or not is_valid(node.value.value):
                raise InputError(f"{path}:{node.lineno}: {name} must be {expected}")
            given[name] = ast.literal_eval(node.value)
        elif name not in used and (near := difflib.get_close_matches(name.upper(), _SETTINGS, 1, 0.75)):
            raise InputError(f"{path}:{node.lineno}: {name} is no setting; did you mean {near[0]}?")
    kind = given.get("KIND", "stack")
    runs_on = given.get("RUNS_ON", "cpu")
    return ProbeSpec(
        name=probe_name(path),
        code=f"file:{index}",
        runs_on=runs_on,
        needs=() if runs_on == "cpu" else ("device",),
        kinds=("stack", "pair") if kind == "both" else (kind,),
        ranks=given.get("RANKS"),
        vllm=given.get("NEEDS_VLLM", False),
        deadline=given.get("DEADLINE"),
    )


def _check_run(path: Path, tree: ast.Module) -> None:
    runs = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "run"]
    if not runs:
        raise InputError(f"{path}: a probe file must define `def run(rank):`")
    if not runs[-1].decorator_list and (line := _first_yield(runs[-1])):
        raise InputError(f"{path}:{line}: `run` must not yield, or none of it would run")


def _first_yield(scope: ast.AST) -> int:
    """The line of a `yield` that belongs to this function and not to one inside it, or 0."""
    if isinstance(scope, ast.Yield | ast.YieldFrom):
        return scope.lineno
    inner = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    children = (child for child in ast.iter_child_nodes(scope) if not isinstance(child, inner))
    return next(filter(None, map(_first_yield, children)), 0)
