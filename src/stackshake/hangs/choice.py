"""Which processes are looked at."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from stackshake.errors import InputError
from stackshake.hangs import procfs
from stackshake.hangs.frames import LAUNCHER_COMMAND, SERVER_COMMAND
from stackshake.hangs.launch import command_of

_ENGINE_TITLE = re.compile(r"(?i:vllm|sglang)::")


def chosen(pids: Sequence[int], table: Mapping[int, procfs.Status]) -> list[int]:
    """These processes or, without any, the user's distributed jobs; each with its descendants."""
    for pid in pids:
        if pid not in table:
            raise InputError(f"no process has the id {pid}; a container numbers its processes on its own")
    roots = pids or [pid for pid, process in table.items() if _may_be_distributed(process)]
    return sorted(_with_descendants(roots, table) - {os.getpid()})


def _with_descendants(roots: Iterable[int], table: Mapping[int, procfs.Status]) -> set[int]:
    children: dict[int, list[int]] = {}
    for process in table.values():
        children.setdefault(process.parent, []).append(process.pid)
    found, waiting = set(), list(roots)
    while waiting:
        pid = waiting.pop()
        if pid not in found:
            found.add(pid)
            waiting += children.get(pid, ())
    return found


def _may_be_distributed(process: procfs.Status) -> bool:
    """Root is shown every user's jobs, as a container's user is seldom the host's."""
    if os.geteuid() not in (0, procfs.owner(process.pid)) or not procfs.is_python(process):
        return False
    command = command_of(procfs.arguments(process.pid))
    if (
        LAUNCHER_COMMAND.fullmatch(command)
        or SERVER_COMMAND.fullmatch(command)
        or _ENGINE_TITLE.match(command)
    ):
        return True
    if {"RANK", "WORLD_SIZE"} <= procfs.first_environment(process.pid).keys():
        return True
    # Only its stack tells whether any other process with torch is a rank.
    return "/libtorch_cpu.so" in procfs.read(f"/proc/{process.pid}/maps")
