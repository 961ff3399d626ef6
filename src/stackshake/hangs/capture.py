"""One look at running processes. It sends no signal, opens no connection and pauses nothing."""

import os
import random
import re
import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from stackshake.errors import RunnerError
from stackshake.hangs import memory, procfs, source, spy
from stackshake.hangs.choice import chosen
from stackshake.hangs.frames import is_users
from stackshake.hangs.launch import command_of, harmless_settings, launch_values
from stackshake.hangs.libraries import collective_libraries, loaded_versions
from stackshake.hangs.model import Process, Socket, Stack, Thread
from stackshake.hangs.samples import is_main, merged

SECONDS = 10.0
_ROUNDS, _FEWEST_ROUNDS = 7, 3
_MOST_WORKERS = 8
# Of libraries' frames, only the innermost are read in the source. A data loader's loop is the seventh.
_INNER_FRAMES = 10
_DEVICE = re.compile(r"/dev/(?:nvidia|davinci)\d+")


@dataclass(frozen=True, kw_only=True)
class _Totals:
    """A process's counters at one moment."""

    time: float
    read: int
    written: int
    page_faults: int
    threads: dict[int, procfs.Counters]


@dataclass(kw_only=True)
class _Watched:
    """What has been seen of one process so far."""

    status: procfs.Status
    is_python: bool
    arguments: list[str]
    first: _Totals
    states: str = ""
    no_stack: Literal["", "not-permitted", "unreadable"] = ""
    samples: list[list[spy.ThreadSample]] = field(default_factory=list)
    thread_states: dict[int, str] = field(default_factory=dict)
    calls: dict[int, memory.SystemCall] = field(default_factory=dict)


def capture(pids: Sequence[int] = (), seconds: float = SECONDS) -> list[Process]:
    """Watch these processes and their descendants or, without any, the user's distributed jobs."""
    if not os.path.exists("/proc/self/stat"):
        raise RunnerError("looking at a running job needs Linux's /proc")
    table = procfs.process_table()
    watches = [
        _Watched(
            status=table[pid],
            is_python=procfs.is_python(table[pid]),
            arguments=procfs.arguments(pid),
            first=_totals(pid),
        )
        for pid in chosen(pids, table)
    ]
    if not watches:
        return []
    start = time.monotonic()
    with ThreadPoolExecutor(min(_MOST_WORKERS, len(os.sched_getaffinity(0)))) as pool:
        for number, moment in enumerate(_moments(seconds)):
            if number >= _FEWEST_ROUNDS and time.monotonic() > start + seconds:
                break
            time.sleep(max(0.0, start + moment - time.monotonic()))
            list(pool.map(_sample, watches))
    last = [_totals(watch.status.pid) for watch in watches]
    unseen = _unseen_children(watches, table)
    sockets: dict[str, dict[int, Socket]] = {}
    return [_described(watch, totals, unseen, sockets) for watch, totals in zip(watches, last, strict=True)]


def _moments(seconds: float) -> list[float]:
    """Uneven, so that a job with a steady step is not always met at the same line."""
    step = seconds / (_ROUNDS - 1)
    return [0.0, *(step * (number + random.uniform(-0.4, 0.4)) for number in range(1, _ROUNDS - 1)), seconds]


def _totals(pid: int) -> _Totals:
    read, written = procfs.bytes_moved(f"/proc/{pid}")
    status = procfs.status(pid)
    return _Totals(
        time=time.monotonic(),
        read=read,
        written=written,
        page_faults=status.page_faults if status else 0,
        threads=procfs.thread_counters(pid),
    )


def _sample(watch: _Watched) -> None:
    pid = watch.status.pid
    status = procfs.status(pid)
    watch.states += status.state if status else "X"
    if not status or status.state == "Z":
        return
    threads = {pid}
    if watch.is_python and watch.no_stack != "not-permitted":
        dumped = spy.dump(pid)
        if isinstance(dumped, str):
            watch.no_stack = dumped
        else:
            watch.samples.append(dumped)
            inner_ids = {sample.os_id for sample in dumped}
            threads |= {id for id, counters in watch.first.threads.items() if counters.inner_id in inner_ids}
    for thread in threads:
        if found := procfs.status(pid, thread):
            watch.thread_states[thread] = watch.thread_states.get(thread, "") + found.state
        if call := memory.system_call(pid, thread):
            watch.calls[thread] = call


def _unseen_children(watches: Sequence[_Watched], table: Mapping[int, procfs.Status]) -> dict[int, int]:
    """For each parent of a watched process, how many of its living Python children are not watched."""
    watched = {watch.status.pid for watch in watches} | {os.getpid()}
    counts = dict.fromkeys((watch.status.parent for watch in watches), 0)
    for process in table.values():
        is_other = process.parent in counts and process.pid not in watched
        if is_other and process.state != "Z" and procfs.is_python(process):
            counts[process.parent] += 1
    return counts


def _described(
    watch: _Watched, last: _Totals, unseen: Mapping[int, int], sockets: dict[str, dict[int, Socket]]
) -> Process:
    pid = watch.status.pid
    process = Process(
        pid=pid,
        parent=watch.status.parent,
        host=socket.gethostname(),
        pid_space=procfs.namespace("self", "pid"),
        command=(watch.is_python and command_of(watch.arguments)) or watch.status.name,
        is_python=watch.is_python,
        seconds=round(last.time - watch.first.time, 2),
    )
    if watch.status.state == "Z":
        return replace(process, state="dead", exit_code=os.waitstatus_to_exitcode(watch.status.exit_status))
    if watch.states[-1] in "XZ" or not last.threads:
        return replace(process, state="ended")
    mapped, files = procfs.mapped_files(pid), procfs.open_files(pid)
    environment = memory.present_environment(pid, mapped) or procfs.first_environment(pid)
    network = procfs.namespace(pid, "net")
    if network not in sockets:
        sockets[network] = procfs.tcp_sockets(pid)
    # A fork's copies of its parent's sockets are not its own.
    own_files = set(files) - set(procfs.open_files(watch.status.parent))
    inodes = sorted({procfs.socket_inode(file) or 0 for file in own_files} - {0})
    threads = _threads(watch, last)
    is_stopped = set(watch.states) <= {"T", "t"} and not any(thread.cpu for thread in threads)
    return replace(
        process,
        network=network,
        container=procfs.namespace(pid, "mnt"),
        state="stopped" if is_stopped else "alive",
        no_stack="" if watch.samples else watch.no_stack,
        threads=threads,
        read=last.read - watch.first.read,
        written=last.written - watch.first.written,
        page_faults=last.page_faults - watch.first.page_faults,
        launch=launch_values(environment, watch.arguments),
        settings=harmless_settings(environment),
        versions=loaded_versions(pid, mapped),
        libraries=collective_libraries(mapped),
        devices=tuple(sorted({file for file in files if _DEVICE.fullmatch(file)})),
        sockets=tuple(sockets[network][inode] for inode in inodes if inode in sockets[network]),
        unseen_siblings=unseen[watch.status.parent],
    )


def _threads(watch: _Watched, last: _Totals) -> tuple[Thread, ...]:
    """The Python threads, and of the others one for each name and all that did something."""
    pid = watch.status.pid
    counted = {id: _counted(watch, id, counters) for id, counters in last.threads.items()}
    by_inner_id = {counters.inner_id: id for id, counters in last.threads.items()}
    histories: dict[int, list[spy.ThreadSample]] = {}
    for dumped in watch.samples:
        for sample in dumped:
            histories.setdefault(sample.id, []).append(sample)
    threads = []
    for history in histories.values():
        latest = history[-1]
        # Before Python 3.11, py-spy learns a thread's id in the kernel only by pausing it.
        id = by_inner_id.get(latest.os_id or 0) or (pid if is_main(latest, watch.samples[-1]) else 0)
        if id in counted or not latest.os_id:
            thread = merged(history, counted.pop(id, Thread()))
            stacks = tuple(_with_source(pid, stack) for stack in thread.stacks)
            threads.append(replace(thread, stacks=stacks, asleep_for=round(procfs.asleep_for(pid, id), 1)))
    names = set()
    for thread in counted.values():
        if thread.is_main or thread.cpu >= 0.01 or thread.written or thread.name not in names:
            threads.append(thread)
            names.add(thread.name)
    return tuple(threads)


def _counted(watch: _Watched, id: int, last: procfs.Counters) -> Thread:
    first = watch.first.threads.get(id, procfs.Counters())
    call = watch.calls.get(id, memory.SystemCall())
    return Thread(
        name=last.name,
        is_main=id == watch.status.pid,
        states=watch.thread_states.get(id, ""),
        cpu=round(last.cpu - first.cpu, 4),
        queued=round(last.queued - first.queued, 4),
        wakes=last.wakes - first.wakes,
        written=last.written - first.written,
        blocker=call.blocker,
        wakes_in=None if call.wakes_in is None else round(max(0.0, call.wakes_in), 1),
        socket=call.socket,
    )


def _with_source(pid: int, stack: Stack) -> Stack:
    frames = []
    for depth, frame in enumerate(stack):
        module = source.parsed(pid, frame.file) if depth < _INNER_FRAMES or is_users(frame) else None
        if module:
            calls, loop = source.calls_and_loop(module, frame.line)
            frame = replace(frame, calls=calls, loop=loop)
        frames.append(frame)
    return tuple(frames)
