"""What the kernel knows of processes and ports. Off Linux, each of these does less and none fails."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import os
import re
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
    if os.getuid():  # root is exempt from this one
        names["-u"] = "NPROC"
    found = {
        option: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for option, name in names.items()
    }
    return {option: limit for option, limit in found.items() if limit != resource.RLIM_INFINITY}


class LoadMeter:
    """The demand for this process's own cores, which may be a few of a large node's, or under a quota."""

    def __init__(self) -> None:
        self._throttled = _throttled_periods()
        self._ticks = _ticks_by_core()

    def sample(self) -> dict[str, int]:
        """How many other threads want one of these cores, and how many cores there are."""
        all_cores = os.cpu_count() or 1
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(all_cores))
        runnable = _runnable_threads()
        if len(own) < all_cores:  # the kernel counts those of the whole node
            runnable = min(runnable, max(self._busy_among(own), runnable * len(own) // all_cores))
        throttled, self._throttled = self._throttled, _throttled_periods()
        if self._throttled > throttled:
            runnable = max(runnable, len(own))
        return {"runnable": runnable, "cores": len(own)}

    def _busy_among(self, cores: set[int]) -> int:
        """How many of these cores were hardly idle since the last sample."""
        before, self._ticks = self._ticks, _ticks_by_core()
        busy = 0
        for core in cores:
            idle_then, total_then = before.get(core, (0, 0))
            idle, total = self._ticks.get(core, (0, 0))
            if idle - idle_then <= (total - total_then) / 10:
                busy += 1
        return busy


def _runnable_threads() -> int:
    """Those of the whole node, but for this one. The load average would still count work that is over."""
    with contextlib.suppress(IndexError, ValueError):
        return int(read("/proc/loadavg").split()[3].split("/")[0]) - 1
    with contextlib.suppress(OSError):
        return int(os.getloadavg()[0])
    return 0


def _ticks_by_core() -> dict[int, tuple[int, int]]:
    """Each core's idle time and whole time."""
    found = {}
    for core, fields in re.findall(r"^cpu(\d+) +(.*)", read("/proc/stat"), re.M):
        ticks = list(map(int, fields.split()[:8]))
        found[int(core)] = (sum(ticks[3:5]), sum(ticks))
    return found


def _throttled_periods() -> int:
    """A count that grows when a CPU quota holds back this process's cgroup, or one above it."""
    folders = set()
    for controllers, path in re.findall(r"^\d+:([^:]*):(/.*)", read("/proc/self/cgroup"), re.M):
        if not controllers or "cpu" in controllers.split(","):
            root = "/sys/fs/cgroup/cpu" if controllers else "/sys/fs/cgroup"
            folders |= {f"{root}{group}" for group in (Path(path), *Path(path).parents)}
    stats = "".join(read(f"{folder}/cpu.stat") for folder in folders)
    return sum(map(int, re.findall(r"^nr_throttled (\d+)", stats, re.M)))


load = LoadMeter().sample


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
