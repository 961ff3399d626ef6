"""One rank of one probe, or the fork server, which imports once and forks the ranks of CPU probes."""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import gc
import importlib
import os
import resource
import select
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any, NoReturn

from inside import inventory, memory, system, user_probe
from inside.rank import ProbeFailure, Rank, RunnerFault, Skipped
from inside.wire import Channel, Message

HANDSHAKE_MARK = "-- all ranks are ready --"
_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EFBIG)


def work(descriptor: int, stack: int) -> NoReturn:
    try:
        system.die_with_parent()
        system.adopt_orphans(True)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.set_inheritable(stack, False)
        # These handlers are written in C, so they answer while the interpreter hangs in a library.
        faulthandler.enable(stack)
        faulthandler.register(system.STACK_SIGNAL, stack)
        channel = Channel(descriptor)
        spec = channel.receive()
        _apply_settings(spec)
        _add_modules(spec.get("modules", {}))
        rank = Rank(spec, channel)
        _run(rank, spec, channel)
        # Stay until killed: peers may still need this rank's store, and would blame its exit.
        while True:
            channel.receive()
    finally:
        os._exit(1)


def _apply_settings(spec: Message) -> None:
    for name, value in spec.get("defaults", {}).items():
        os.environ.setdefault(name, value)
    for name, value in spec.get("env", {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _add_modules(sources: dict[str, str]) -> None:
    """Make importable, under inside/, the accelerators and frameworks that are not stackshake's own."""
    for name, source in sources.items():
        if f"inside.{name}" not in sys.modules:
            module = sys.modules[f"inside.{name}"] = types.ModuleType(f"inside.{name}")
            exec(compile(source, name, "exec"), vars(module))


def _run(rank: Rank, spec: Message, channel: Channel) -> None:
    pid = os.getpid()
    try:
        inventory.load(rank, spec["imports"], spec.get("frameworks"))
        if spec["probe"] == "resident" and rank.arguments.get("engine"):
            importlib.import_module("inside.stand_ins.platform").preload()
            channel.send("resident", data={})
            _serve_forks(channel)
        if spec["probe"] == "resident":
            channel.send(
                "resident", data=inventory.take(rank.arguments.get("packages"), spec.get("frameworks"))
            )
            _serve_forks(channel)
        probe = _find_probe(spec, channel)
        channel.send("ready", identity=_take_device(rank), settings=inventory.settings())
        channel.receive()
        if rank.world > 1:
            print(HANDSHAKE_MARK)
        data = probe(rank)
        if os.getpid() != pid:
            os._exit(0)  # a probe's own fork has no say
        channel.send("done", data=data if isinstance(data, dict) else {})
    except Skipped as reason:
        channel.send("skipped", text=str(reason))
    except BaseException as error:  # an old torch_npu answers a missing CANN with sys.exit(0)
        if os.getpid() != pid:
            os._exit(1)
        traceback.print_exc()
        channel.send(
            "error",
            text=_describe(error),
            failure=error.failure if isinstance(error, ProbeFailure) else None,
            runner=isinstance(error, (RunnerFault, MemoryError, KeyboardInterrupt))
            or (isinstance(error, OSError) and error.errno in _EXHAUSTED),
        )


def _take_device(rank: Rank) -> str | None:
    """Make ready to use the rank's card, as probing/placement.py asks, and return what identifies it."""
    if indexes := rank.arguments.get("across_hosts"):
        with rank.phase("check the device's network port"):
            problem = rank.accelerator.network_problem(indexes[rank.rank])
        if problem:
            rank.skip(f"two hosts talk through the devices' own network, and {problem}")
    if rank.rank < rank.arguments.get("ranks_without_card", 0):
        # The programs that it starts open the card, and in an exclusive compute mode only one process may.
        return rank.accelerator.identify(rank.card)
    identity = rank.claim_device()
    if allowance := rank.arguments.get("memory_allowance"):
        memory.limit_growth(allowance)
    return identity


def _describe(error: BaseException) -> str:
    if isinstance(error, (ProbeFailure, RunnerFault)):
        return str(error)[:4000]
    cause = f"\ncaused by {_describe(error.__cause__)}" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}"[:4000] + cause


def _find_probe(spec: Message, channel: Channel) -> Callable[[Rank], Any]:
    module, _, name = spec["probe"].partition(":")
    if module == "file":
        return user_probe.load(spec["probe_files"][int(name)], channel)
    probe: Callable[[Rank], Any] = getattr(importlib.import_module(f"inside.{module}"), name)
    return probe


def _serve_forks(channel: Channel) -> NoReturn:
    gc.freeze()  # or each fork's first collection copies the whole heap
    system.adopt_orphans(False)  # what a dead rank leaves behind goes to the agent, which kills it
    wake = system.wake_on_child_exit()
    forks: dict[int, int] = {}
    while True:
        readable, _, _ = select.select([channel.socket.fileno(), wake[0]], [], [], 1)
        if wake[0] in readable:
            os.read(wake[0], 4096)
        for pid, code in system.reap():
            if pid in forks:
                channel.send("reaped", child=forks.pop(pid), code=code)
        if channel.socket.fileno() not in readable:
            continue
        number, descriptors, _, _ = socket.recv_fds(channel.socket, 8, 3)
        if not number:
            os._exit(0)
        pid = os.fork()
        if pid == 0:
            _become_rank(channel, wake, *descriptors)
        forks[pid] = int.from_bytes(number, "big")
        channel.send("forked", child=forks[pid], pid=pid)
        for descriptor in descriptors:
            os.close(descriptor)


def _become_rank(parent: Channel, wake: tuple[int, int], descriptor: int, log: int, stack: int) -> NoReturn:
    with contextlib.suppress(OSError):
        os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    parent.socket.close()
    os.dup2(log, 1)
    os.dup2(log, 2)
    for unused in (*wake, log):
        os.close(unused)
    work(descriptor, stack)


if __name__ == "__main__":
    work(int(sys.argv[1]), int(sys.argv[2]))
