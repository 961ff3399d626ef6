"""What /proc tells of processes. A file that is gone or may not be read counts as empty."""

import contextlib
import ipaddress
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from stackshake.hangs.model import Socket

_PYTHON = re.compile(r"python[\d.]*t?(?: \(deleted\))?$")
_TCP_STATES: dict[str, Literal["listening", "connecting", "connected"]] = {
    "0A": "listening",
    "02": "connecting",
    "01": "connected",
}


@dataclass(frozen=True, kw_only=True)
class Status:
    """A process's or thread's line in /proc/PID/stat."""

    pid: int
    name: str
    state: str
    parent: int
    page_faults: int
    processor: int
    exit_status: int


@dataclass(frozen=True, kw_only=True)
class Counters:
    """What a thread has used since it started."""

    name: str = ""
    inner_id: int = 0  # its id in its own pid namespace, which is the one that Python knows
    cpu: float = 0.0
    queued: float = 0.0
    wakes: int = 0
    written: int = 0


def read(path: str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except OSError:
        return ""


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def status(pid: int, thread: int | None = None) -> Status | None:
    head, _, rest = read(f"/proc/{pid}/task/{thread}/stat" if thread else f"/proc/{pid}/stat").rpartition(")")
    fields = rest.split()
    if len(fields) < 50:
        return None
    return Status(
        pid=pid,
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        page_faults=int(fields[7]) + int(fields[9]),
        processor=int(fields[36]),
        exit_status=int(fields[49]),
    )


def process_table() -> dict[int, Status]:
    statuses = (status(int(name)) for name in names_in("/proc") if name.isdigit())
    return {found.pid: found for found in statuses if found}


def owner(pid: int) -> int | None:
    found = re.search(r"^Uid:\s+(\d+)", read(f"/proc/{pid}/status"), re.M)
    return int(found[1]) if found else None


def arguments(pid: int) -> list[str]:
    return [word for word in read(f"/proc/{pid}/cmdline").split("\0") if word]


def is_python(process: Status) -> bool:
    """By its program, as a script or a title may have replaced its name."""
    program = link(f"/proc/{process.pid}/exe") or "".join(arguments(process.pid)[:1]) or process.name
    return bool(_PYTHON.search(program))


def first_environment(pid: int) -> dict[str, str]:
    """The variables with which a process started. A new process title overwrites them."""
    return dict(entry.partition("=")[::2] for entry in read(f"/proc/{pid}/environ").split("\0"))


def mapped_files(pid: int) -> dict[str, int]:
    """The address of the start of each file in a process's memory."""
    files: dict[str, int] = {}
    for line in read(f"/proc/{pid}/maps").splitlines():
        fields = line.split(maxsplit=5)
        if len(fields) == 6 and fields[5].startswith("/"):
            files.setdefault(fields[5], int(fields[0].partition("-")[0], 16))
    return files


def open_files(pid: int) -> list[str]:
    return [link(f"/proc/{pid}/fd/{number}") for number in names_in(f"/proc/{pid}/fd")]


def socket_inode(target: str) -> int | None:
    found = re.fullmatch(r"socket:\[(\d+)\]", target)
    return int(found[1]) if found else None


def bytes_moved(folder: str) -> tuple[int, int]:
    """How much the process or thread of this folder has read and written, in files, pipes and sockets."""
    counts = dict(line.split(": ") for line in read(f"{folder}/io").splitlines())
    return int(counts.get("rchar", 0)), int(counts.get("wchar", 0))


def thread_counters(pid: int) -> dict[int, Counters]:
    threads = {}
    for thread in names_in(f"/proc/{pid}/task"):
        folder = f"/proc/{pid}/task/{thread}"
        fields = dict(line.partition(":\t")[::2] for line in read(f"{folder}/status").splitlines())
        if not fields:
            continue
        cpu, queued = (int(number) / 1e9 for number in (read(f"{folder}/schedstat") or "0 0").split()[:2])
        threads[int(thread)] = Counters(
            name=fields.get("Name", ""),
            inner_id=int(fields.get("NSpid", thread).split()[-1]),
            cpu=cpu or _coarse_cpu(folder),
            queued=queued,
            wakes=int(fields.get("voluntary_ctxt_switches", 0)),
            written=bytes_moved(folder)[1],
        )
    return threads


def _coarse_cpu(folder: str) -> float:
    """Processor time in clock ticks' precision, for a kernel without scheduler statistics."""
    user_and_system = read(f"{folder}/stat").rpartition(")")[2].split()[11:13]
    return sum(map(int, user_and_system)) / os.sysconf("SC_CLK_TCK")


def asleep_for(pid: int, thread: int) -> float:
    """Seconds since a thread last ran, or 0 where the kernel does not tell."""
    last_run, found = _last_run(f"/proc/{pid}/task/{thread}"), status(pid, thread)
    if not last_run or not found:
        return 0.0
    # Each processor has a clock of its own, so the present is read on the one where the thread ran.
    allowed = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):
        try:
            os.sched_setaffinity(0, {found.processor})
            return max(0.0, _last_run("/proc/thread-self") - last_run)
        finally:
            os.sched_setaffinity(0, allowed)
    return 0.0


def _last_run(folder: str) -> float:
    found = re.search(r"^se\.exec_start\s*:\s*([\d.]+)", read(f"{folder}/sched"), re.M)
    return float(found[1]) / 1000 if found else 0.0


def tcp_sockets(pid: int) -> dict[int, Socket]:
    """All TCP sockets of a process's network namespace, by inode."""
    sockets = {}
    for table in ("tcp", "tcp6"):
        for line in read(f"/proc/{pid}/net/{table}").splitlines()[1:]:
            fields = line.split()
            (address, port), (peer_address, peer_port) = _endpoint(fields[1]), _endpoint(fields[2])
            sockets[int(fields[9])] = Socket(
                inode=int(fields[9]),
                state=_TCP_STATES.get(fields[3], "closed"),
                address=address,
                port=port,
                peer_address=peer_address if peer_port else "",
                peer_port=peer_port,
            )
    return sockets


def _endpoint(text: str) -> tuple[str, int]:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)


def namespace(pid: int | str, kind: str) -> str:
    """A name for one of a process's namespaces that no other machine's has."""
    number = re.sub(r"\D", "", link(f"/proc/{pid}/ns/{kind}"))
    return f"{read('/proc/sys/kernel/random/boot_id')[:8]}:{number}"
