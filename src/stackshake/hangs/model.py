"""A capture: what was seen of each process during one look. It holds no source text and no secret."""

from typing import Literal

import msgspec

Blocker = Literal["", "sleep", "lock", "io", "child"]


class _Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A value that is saved as JSON without its defaults."""


class SourceLoop(_Record, frozen=True, kw_only=True):
    """The innermost loop around a frame's line."""

    first_line: int
    last_line: int
    # What ends it: nothing, a count or the clock, or something that happens elsewhere.
    ends: Literal["never", "by-itself", "on-event"]
    only_waits: bool = False  # its body does no work
    polls_collective: bool = False  # it asks an asynchronous collective whether that is done


class StackFrame(_Record, frozen=True, kw_only=True):
    """One call in a stack."""

    function: str
    file: str
    line: int = 0
    calls: tuple[str, ...] = ()  # the names that its line calls, such as `work.wait`
    loop: SourceLoop | None = None
    values: dict[str, int | str] = {}  # those of its locals that are a rank, a size, a host or a port

    @property
    def place(self) -> tuple[str, str, int]:
        return self.file, self.function, self.line


Stack = tuple[StackFrame, ...]  # the innermost call first


class Thread(_Record, frozen=True, kw_only=True):
    """One thread. Its counters cover the time of the look."""

    name: str = ""
    is_main: bool = False
    stacks: tuple[Stack, ...] = ()  # the distinct ones, the latest last; none if it runs no Python
    changed: tuple[str, ...] = ()  # the functions whose locals changed
    states: str = ""  # the kernel's letter at each sample: R runnable, S asleep, D in a driver or on a disk
    cpu: float = 0.0  # seconds on a processor
    queued: float = 0.0  # seconds in which it was ready and had to wait for one
    wakes: int = 0
    written: int = 0  # bytes
    blocker: Blocker = ""  # the kind of system call in which it last slept
    wakes_in: float | None = None  # seconds until that call's own time-out
    asleep_for: float = 0.0  # seconds since it last ran
    socket: int | None = None  # the inode of the socket on which that call waits


class Socket(_Record, frozen=True, kw_only=True):
    """A TCP socket."""

    inode: int
    state: Literal["listening", "connecting", "connected", "closed"]
    address: str
    port: int
    peer_address: str = ""
    peer_port: int = 0


class Process(_Record, frozen=True, kw_only=True):
    """One process during a look."""

    pid: int
    parent: int = 0
    host: str = ""
    pid_space: str = ""  # equal where pids mean the same: one kernel, seen from one namespace
    network: str = ""  # equal where loopback is the same
    container: str = ""  # equal where files and device numbers are the same
    command: str = ""  # the program and its script or title, without arguments
    is_python: bool = True
    state: Literal["alive", "stopped", "dead", "ended"] = "alive"  # `ended`: during the look
    exit_code: int = 0  # of a dead process; a negative one is a signal
    seconds: float = 0.0  # how long it was watched; 0 for a pasted dump
    no_stack: Literal["", "not-permitted", "unreadable"] = ""
    threads: tuple[Thread, ...] = ()
    read: int = 0  # bytes
    written: int = 0
    page_faults: int = 0
    launch: dict[str, str] = {}  # RANK, WORLD_SIZE, MASTER_ADDR and the like
    settings: dict[str, str] = {}
    versions: dict[str, str] = {}
    libraries: tuple[str, ...] = ()  # the files of NCCL or HCCL that it has loaded
    devices: tuple[str, ...] = ()
    sockets: tuple[Socket, ...] = ()
    unseen_siblings: int = 0  # living Python processes of the same parent that were not looked at

    @property
    def key(self) -> tuple[str, int]:
        return self.pid_space, self.pid

    @property
    def main_thread(self) -> Thread:
        return next((thread for thread in self.threads if thread.is_main), Thread())

    @property
    def frames(self) -> list[StackFrame]:
        """Those of all its threads and samples."""
        return [frame for thread in self.threads for stack in thread.stacks for frame in stack]
