"""What the kernel knows of processes and ports. Off Linux, each of these does less and none fails."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import os
import resource
import signal
import socket
import struct
import sys
from pathlib import Path

STACK_SIGNAL = signal.SIGUSR2
OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control", "/proc/vmstat")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIOCGIFADDR = 0x8915


def read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _prctl(option: int, value: int) -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans(adopt: bool) -> None:
    """Descendants that lose their parent become this process's children, even from a new session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, adopt)


def wake_on_child_exit() -> tuple[int, int]:
    """A pipe whose reading end becomes readable when a child ends."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    return reading, writing


def reap() -> list[tuple[int, int]]:
    """The children that have ended, each with its exit code, or minus its signal."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            ended.append((pid, os.waitstatus_to_exitcode(status)))
    return ended


def send_signal(pid: int, number: int) -> None:
    """A negative `pid` is a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _stat(pid: int | str) -> list[str]:
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def state(pid: int) -> str:
    """R running, S asleep, D waiting for a disk or a driver, T stopped."""
    return "".join(_stat(pid)[:1])


def children() -> list[int]:
    lists = glob.glob("/proc/self/task/*/children")
    if lists:
        return [int(pid) for path in lists for pid in read(path).split()]
    everyone = (os.path.basename(path) for path in glob.glob("/proc/[0-9]*"))
    return [int(pid) for pid in everyone if _stat(pid)[1:2] == [str(os.getpid())]]


def oom_kills() -> int:
    """A count that grows when the kernel kills a process for memory."""
    lines = (line for path in OOM_COUNTERS for line in read(path).splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))


def limits() -> dict[str, int]:
    """The limits that bind this process, by their options of `ulimit`."""
    names = {"-n": "NOFILE", "-v": "AS", "-d": "DATA", "-f": "FSIZE", "-t": "CPU"}
    names |= {"-u": "NPROC"} if os.getuid() else {}  # root is exempt from it
    found = {
        option: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for option, name in names.items()
    }
    return {option: limit for option, limit in found.items() if limit != resource.RLIM_INFINITY}


def load() -> dict[str, int]:
    """How many other threads want a core right now. The load average would still count work that is over."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(IndexError, ValueError):
        return {"runnable": int(read("/proc/loadavg").split()[3].split("/")[0]) - 1, "cores": cores}
    with contextlib.suppress(OSError):
        return {"runnable": int(os.getloadavg()[0]), "cores": cores}
    return {"runnable": 0, "cores": cores}


def reserve_port(port: int = 0) -> socket.socket:
    """Bound but not listening: nobody else is handed the port, yet a store can still listen on it."""
    holder = socket.socket()
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", port))
    except OSError:
        holder.close()
        raise
    return holder


def is_listening(port: int) -> bool:
    """Asks by binding, since a trial connection would show in the store's log as a broken client."""
    if sys.platform != "linux":
        return True
    try:
        reserve_port(port).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def interfaces() -> dict[str, str]:
    """The name of the network interface for each IPv4 address."""
    found = {}
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(asker, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[socket.inet_ntoa(answer[20:24])] = name
    return found
