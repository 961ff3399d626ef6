"""Two facts that only a process's memory holds: its present environment, and what a thread waits for.

Reading takes the same right as py-spy's, and does not stop the process.
"""

import os
import platform
import struct
import time
from collections.abc import Mapping
from dataclasses import dataclass

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from stackshake.hangs import procfs
from stackshake.hangs.model import Blocker

_MOST_VARIABLES = 4096
_LONGEST_VARIABLE = 512
_SYSTEM_CALLS = {
    "x86_64": {
        0: "read", 1: "read", 7: "poll", 23: "select", 43: "read", 44: "read", 45: "read", 47: "read",
        42: "read", 61: "wait", 202: "futex", 230: "clock_nanosleep", 247: "wait", 270: "pselect",
        271: "poll", 288: "read",
    },
    "aarch64": {
        63: "read", 64: "read", 72: "pselect", 73: "poll", 95: "wait", 98: "futex", 115: "clock_nanosleep",
        202: "read", 203: "read", 206: "read", 207: "read", 212: "read", 242: "read", 260: "wait",
    },
}  # fmt: skip
_TIMER_ABSTIME = 1
_FUTEX_WAIT_BITSET, _FUTEX_COMMAND, _FUTEX_CLOCK_REALTIME = 9, 0x7F, 0x100

_environ_offsets: dict[tuple[int, int], int | None] = {}  # by the file's device and inode


@dataclass(frozen=True, kw_only=True)
class SystemCall:
    """The call in which a thread sleeps. `read` above stands for any call that waits on one descriptor."""

    blocker: Blocker = ""
    wakes_in: float | None = None
    socket: int | None = None


def present_environment(pid: int, mapped: Mapping[str, int]) -> dict[str, str] | None:
    """The variables as the process has them now, or None where they cannot be read.

    /proc/PID/environ lacks what a script, Ray or vLLM set after the start.
    """
    program = procfs.link(f"/proc/{pid}/exe")
    libraries = [path for path in mapped if os.path.basename(path).startswith(("libc.so", "libc-2."))]
    # A program that uses the variable holds the only live copy of it.
    for path in (program, *libraries):
        try:
            if path in mapped and (offset := _environ_offset(f"/proc/{pid}/root{path}")) is not None:
                return _variables(pid, mapped[path] + offset)
        except (OSError, ELFError, struct.error):
            return None
    return None


def _environ_offset(path: str) -> int | None:
    """Where a file defines libc's `environ`, counted from the start of its first mapping."""
    with open(path, "rb") as file:
        stat = os.fstat(file.fileno())
        key = stat.st_dev, stat.st_ino
        if key not in _environ_offsets:
            elf = ELFFile(file)
            table = elf.get_section_by_name(".gnu.hash")
            symbol = table.get_symbol("__environ") if table else None  # type: ignore[attr-defined]
            start = next(elf.iter_segments("PT_LOAD"))["p_vaddr"]
            is_defined = symbol is not None and symbol["st_shndx"] != "SHN_UNDEF"
            _environ_offsets[key] = symbol["st_value"] - start if symbol and is_defined else None
        return _environ_offsets[key]


def _variables(pid: int, address: int) -> dict[str, str]:
    variables = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        (array,) = struct.unpack("P", os.pread(memory.fileno(), 8, address))
        for index in range(_MOST_VARIABLES):
            (pointer,) = struct.unpack("P", os.pread(memory.fileno(), 8, array + 8 * index))
            if not pointer:
                break
            entry = os.pread(memory.fileno(), _LONGEST_VARIABLE, pointer).partition(b"\0")[0]
            name, _, value = entry.decode(errors="replace").partition("=")
            variables[name] = value
    return variables


def system_call(pid: int, thread: int) -> SystemCall | None:
    """None if the thread runs, or may not be inspected."""
    fields = procfs.read(f"/proc/{pid}/task/{thread}/syscall").split()
    if len(fields) < 7:
        return None
    name = _SYSTEM_CALLS.get(platform.machine(), {}).get(int(fields[0]), "")
    try:
        return _decoded(pid, name, [int(field, 16) for field in fields[1:7]])
    except (OSError, OverflowError, struct.error):
        return None


def _decoded(pid: int, name: str, arguments: list[int]) -> SystemCall:
    if name == "clock_nanosleep":
        seconds = _seconds(pid, arguments[2])
        if arguments[1] & _TIMER_ABSTIME:
            seconds -= time.clock_gettime(arguments[0])
        return SystemCall(blocker="sleep", wakes_in=seconds)
    if name in ("select", "pselect") and not arguments[0] and arguments[4]:
        # Python sleeps so up to 3.10. The value is the whole sleep, of which a part has passed.
        return SystemCall(blocker="sleep", wakes_in=_unpack(pid, arguments[4], "l")[0])
    if name == "futex":
        if not arguments[3]:
            return SystemCall(blocker="lock")
        seconds = _seconds(pid, arguments[3])
        if arguments[1] & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET:
            seconds -= time.time() if arguments[1] & _FUTEX_CLOCK_REALTIME else time.monotonic()
        return SystemCall(blocker="lock", wakes_in=seconds)
    if name == "read" or (name == "poll" and arguments[1] == 1):
        descriptor = arguments[0] if name == "read" else _unpack(pid, arguments[0], "i")[0]
        target = procfs.link(f"/proc/{pid}/fd/{descriptor}")
        return SystemCall(blocker="io", socket=procfs.socket_inode(target))
    return SystemCall(blocker="child" if name == "wait" else "io")


def _seconds(pid: int, address: int) -> float:
    seconds, nanoseconds = _unpack(pid, address, "ll")
    return seconds + nanoseconds / 1e9


def _unpack(pid: int, address: int, layout: str) -> tuple[int, ...]:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return struct.unpack(layout, os.pread(memory.fileno(), struct.calcsize(layout), address))
