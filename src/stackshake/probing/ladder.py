"""The rungs, built in and the user's own, and what each depends on."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stackshake.errors import InputError
from stackshake.probing.names import PROBE_NAMES

MOST_RANKS = 64


@dataclass(frozen=True, kw_only=True)
class Rung:
    name: str
    code: str  # "module:function" under probes/inside, or "file:N"
    # "either": on cards where there are enough, else on gloo.
    runs_on: Literal["cpu", "cards", "either"] = "cpu"
    needs: tuple[str, ...] = ()  # the rungs whose failure would only be repeated here
    kinds: tuple[str, ...] = ("stack", "pair")
    ranks: int | None = None  # in one stack; by default as many as were asked for
    vllm: bool = False  # needs vLLM
    feature: bool = False  # applies only where each side's vLLM has the code for it
    trainer_hosts: bool = False
    deadline: float | None = None


def built_in(backend: str) -> tuple[Rung, ...]:
    """The ladder above `versions`, `imports` and `abi`."""
    stack = ("stack",)
    return (
        Rung(name="store", code="handshakes:store"),
        Rung(name="gloo", code="handshakes:group", needs=("store",)),
        Rung(
            name="stateless-group",
            code="weights:stateless_group",
            needs=("store",),
            ranks=2,
            vllm=True,
            feature=True,
        ),
        Rung(name="device", code="devices:probe", runs_on="cards", kinds=stack),
        Rung(name=backend, code="handshakes:group", runs_on="cards", needs=("store", "device")),
        Rung(name="collectives", code="collectives:probe", runs_on="either", needs=(backend,), kinds=stack),
        Rung(
            name="subgroups",
            code="handshakes:subgroups",
            runs_on="either",
            needs=("gloo", backend),
            kinds=stack,
        ),
        # Not above `nccl`: vLLM may load another library than torch, which is one way to align a pair.
        Rung(
            name="weight-sync",
            code="weights:weight_sync",
            runs_on="cards",
            needs=("stateless-group", "device"),
            ranks=2,
            vllm=True,
            feature=True,
        ),
        Rung(
            name="weight-transfer",
            code="weights:weight_transfer",
            runs_on="cards",
            needs=("device",),
            ranks=2,
            vllm=True,
            feature=True,
            trainer_hosts=True,
        ),
        Rung(
            name="engine",
            code="engine:probe",
            runs_on="cards",
            needs=("imports", "abi", "device", backend),
            kinds=stack,
            ranks=1,
            vllm=True,
            deadline=600,
        ),
    )


def probe_name(path: Path) -> str:
    return path.stem


def users_own(paths: Sequence[Path]) -> tuple[Rung, ...]:
    """Read each file's settings without running it: it is written for the stack's Python, not this one."""
    rungs = tuple(_read(path, index) for index, path in enumerate(paths))
    names = [*PROBE_NAMES]
    for rung, path in zip(rungs, paths, strict=True):
        if rung.name in names:
            raise InputError(f"{path}: there is already a probe named {rung.name!r}; rename the file")
        names.append(rung.name)
    return rungs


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


def _read(path: Path, index: int) -> Rung:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", probe_name(path), re.A):
        raise InputError(f"{path}: a probe is named after its file; use letters, digits, '-' and '_'")
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', None) or 1}: {error.args[0]}") from None
    if not any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in tree.body):
        raise InputError(f"{path}: a probe file must define `def run(rank):`")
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
    kind = given.get("KIND", "stack")
    runs_on = given.get("RUNS_ON", "cpu")
    return Rung(
        name=probe_name(path),
        code=f"file:{index}",
        runs_on=runs_on,
        needs=() if runs_on == "cpu" else ("device",),
        kinds=("stack", "pair") if kind == "both" else (kind,),
        ranks=given.get("RANKS"),
        vllm=given.get("NEEDS_VLLM", False),
        deadline=given.get("DEADLINE"),
    )
