"""Running a probe file of the user's, so that one which checks nothing by mistake does not pass."""

from __future__ import annotations

import inspect
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from inside.errors import ProbeFailure
from inside.rank import Rank
from inside.wire import Channel


def load(path: str, channel: Channel) -> Callable[[Rank], Any]:
    """The file's `run`. Its `assert` statements stay, even under PYTHONOPTIMIZE."""
    _report_own_code(path, channel)
    module = sys.modules["user_probe"] = types.ModuleType("user_probe")
    module.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True, optimize=0), vars(module))

    def run(rank: Rank) -> Any:
        answer = module.run(rank)
        if inspect.isgenerator(answer) or inspect.isawaitable(answer) or inspect.isasyncgen(answer):
            rank.skip(f"`run` gave a {type(answer).__name__}, so its body did not run")
        truths = answer.tolist() if "bool" in str(getattr(answer, "dtype", "")) else answer
        if truths is False or (isinstance(truths, list) and any(truth is False for truth in truths)):
            raise ProbeFailure("wrong-values", "`run` returned False")
        return answer

    return run


def _report_own_code(probe: str, channel: Channel) -> None:
    """Tell the host of the first file that is imported from outside the stack, as no reuse key covers it."""
    covered = tuple(os.path.join(top, "") for top in (sys.prefix, sys.base_prefix, Path(__file__).parent))
    told: list[str] = []

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        path = getattr(arguments[0], "co_filename", "") if event == "exec" and not told else ""
        installed = path.startswith(covered) or "-packages/" in path
        if path.endswith(".py") and path != probe and not installed:
            told.append(path)
            channel.send("own-code", text=path)

    sys.addaudithook(hook)
