"""Stacks from py-spy, taken without pausing the process."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stackshake.errors import RunnerError
from stackshake.hangs.model import Stack, StackFrame

_DEADLINE = 20
_ATTEMPTS = 3  # a stack that changes while it is read cannot be followed
_NUMBERS = {"rank", "global_rank", "world_size", "port", "master_port"}
_HOSTS = {"host", "hostname", "master_addr"}
_SPAWN_ARGUMENTS = {("_wrap", "i"): "spawn_index", ("start_processes", "nprocs"): "spawn_count"}
HOST = r"[A-Za-z0-9:][A-Za-z0-9_.:-]{0,100}"
_STORE_URL = re.compile(rf'"tcp://\[?({HOST})\]?:(\d{{1,5}})(?:\?.*)?"')


@dataclass(frozen=True, kw_only=True)
class ThreadSample:
    """One thread's stack at one moment."""

    id: int
    os_id: int | None
    name: str
    is_active: bool
    stack: Stack
    locals: tuple[int, ...]  # a hash for each frame, which stays in this process


@functools.cache
def program() -> str:
    beside = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable), os.environ.get("PATH", "")]
    found = shutil.which("py-spy", path=os.pathsep.join(beside))
    if not found:
        raise RunnerError("py-spy is not installed; run `pip install py-spy` beside stackshake")
    return found


def dump(pid: int) -> list[ThreadSample] | Literal["not-permitted", "unreadable"]:
    command = [program(), "dump", "--nonblocking", "--json", "--locals", "--pid", str(pid)]
    for _ in range(_ATTEMPTS):
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DEADLINE)
        except subprocess.TimeoutExpired:
            break
        if done.returncode == 0:
            return thread_samples(json.loads(done.stdout.decode(errors="replace")))
        if re.search(rb"Permission denied|not permitted", done.stderr, re.I):
            return "not-permitted"
    return "unreadable"


def thread_samples(threads: Iterable[Mapping[str, Any]]) -> list[ThreadSample]:
    """The threads of py-spy's JSON."""
    samples = []
    for thread in threads:
        frames = _own_frames(thread["frames"])
        sample = ThreadSample(
            id=thread["thread_id"],
            os_id=thread.get("os_thread_id"),
            name=thread.get("thread_name") or "",
            is_active=bool(thread.get("active")),
            stack=tuple(map(_frame, frames)),
            locals=tuple(_hashed(frame.get("locals") or ()) for frame in frames),
        )
        samples.append(sample)
    return samples


def _own_frames(frames: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    """Without those that a worker of `multiprocessing` has from the process that forked it."""
    for depth, frame in enumerate(frames):
        if frame["name"].endswith("_bootstrap") and frame["filename"].endswith("multiprocessing/process.py"):
            return frames[: depth + 1]
    return frames


def _frame(frame: Mapping[str, Any]) -> StackFrame:
    # Later releases of py-spy put the class before a method's name. C++ names stay whole.
    function = frame["name"] if "::" in frame["name"] else frame["name"].rpartition(".")[2]
    shown = {local["name"]: local.get("repr") or "" for local in frame.get("locals") or ()}
    return StackFrame(
        function=function, file=frame["filename"], line=frame["line"], values=_harmless(function, shown)
    )


def _hashed(variables: Iterable[Mapping[str, Any]]) -> int:
    """Changes when a name is bound anew. A container's items do not count: other threads may change them."""
    identities = []
    for variable in variables:
        shown = variable.get("repr") or ""
        is_number = shown.lstrip("-")[:1].isdigit()
        identities.append((variable["name"], shown if is_number else variable.get("addr")))
    return hash(tuple(identities))


def _harmless(function: str, shown: Mapping[str, str]) -> dict[str, int | str]:
    """The locals that say which rank this is and where it meets the others. No other value is kept."""
    values: dict[str, int | str] = {}
    for name, text in shown.items():
        if re.fullmatch(r"\d{1,6}", text):
            if name in _NUMBERS or (function, name) in _SPAWN_ARGUMENTS:
                values[_SPAWN_ARGUMENTS.get((function, name), name.removeprefix("master_"))] = int(text)
        elif name in _HOSTS and re.fullmatch(f'"{HOST}"', text) and "port" in " ".join(shown):
            values["host"] = text.strip('"')
        elif name == "init_method" and (url := _STORE_URL.fullmatch(text)):
            values |= {"host": url[1], "port": int(url[2])}
    return values
