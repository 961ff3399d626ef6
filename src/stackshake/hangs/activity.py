"""What one process did during a look: it waited for other ranks, worked, or was held up by something else."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from stackshake.hangs import frames
from stackshake.hangs.frames import PeerWait
from stackshake.hangs.model import Process, Socket, Stack, StackFrame, Thread

State = Literal[
    "waiting",  # for other ranks, in one call for the whole look
    "working",
    "idle",  # a server or an actor that has nothing to do
    "dead",
    "stalled",  # stopped, or in a sleep or loop that nothing will end soon
    "blocked",  # on a lock, a queue or a condition that it polls; another process may end that
    "asking",  # it waits for an answer over the network
    "unclear",
    "unseen",  # its stack could not be read
]

_SHORT_SLEEP, _LONG_SLEEP = 45, 90  # seconds left: a slow rank's pause, and one that passes for a hang
_DATA = 256 << 10  # bytes: more than a log's lines or a heartbeat
_NEW_PAGES = 2000
# A thread computes if it ran or was ready to for this share of the time, in bursts of at least this length.
# The second tells a starved worker from a poller, which on a busy machine also waits for a processor.
_BUSY_SHARE, _BURST = 0.2, 0.0004
_TRANSPORT_THREAD = re.compile(r"gloo|[nh]ccl|pt_tcpstore|cuda|ZMQbg", re.I)
_TASK_FRAME = re.compile(r"concurrent/futures/thread\.py:run$|torch/utils/data/_utils/fetch\.py")


@dataclass(frozen=True, kw_only=True)
class Activity:
    """The state of a process, with the stack that shows it."""

    state: State
    doing: str  # completes "rank 1 ...", for people
    stack: Stack = ()
    wait: PeerWait | None = None
    socket: Socket | None = None  # the connection on which it asks
    asleep_for: float = 0.0
    # The frame of a loop with no end of its own, in which it works. Such work may lead nowhere.
    open_loop: StackFrame | None = None
    is_new: bool = False  # it came to this state during the look
    # False for a wait that could be a long computation, and for work of which only a change of line was seen.
    is_certain: bool = True


def activity_of(process: Process, helpers: Sequence[Process] = ()) -> Activity:
    """`helpers` are its descendants that work for it, such as a data loader's workers or a compiler."""
    lead = lead_thread(process)
    stack = lead.stacks[-1] if lead.stacks else ()
    if process.state == "dead":
        return Activity(state="dead", doing="is dead")
    if process.state == "ended":
        return Activity(state="unclear", doing="ended during the look")
    if process.state == "stopped":
        return Activity(state="stalled", doing="is stopped", stack=stack)
    if not stack:
        return Activity(state="unseen", doing=_without_stack(process))
    # A thread that has slept through the second half of the look is judged by that half.
    is_new = process.seconds / 2 <= lead.asleep_for < process.seconds and len(lead.stacks) > 1
    judged = (
        msgspec.structs.replace(lead, stacks=(stack,), changed=(), wakes=0, cpu=0, queued=0)
        if is_new
        else lead
    )
    own = replace(_of_thread(process, judged), stack=stack, asleep_for=lead.asleep_for, is_new=is_new)
    if own.state == "idle":
        return _with_requests(own, process, lead)
    if own.state in ("blocked", "asking", "unclear"):
        return _with_helpers(own, process, lead, helpers)
    return own


def lead_thread(process: Process) -> Thread:
    """The main thread or, where that only waits, another that is in a collective or runs an actor's task."""
    threads = [thread for thread in process.threads if thread.stacks]
    main = process.main_thread
    if not main.stacks:
        return max(threads, key=_is_in_users_code, default=main)
    stack = main.stacks[-1]
    wait = frames.wait_in(stack)
    is_free = frames.is_idle(stack)
    only_waits = not wait and main.blocker in ("lock", "") and not computes(main, process.seconds)
    others = [thread for thread in threads if thread is not main]
    if is_free or (only_waits and stack[0].function != "<module>") or (wait and wait.name == "backward"):
        for thread in others:
            if frames.wait_in(thread.stacks[-1]):
                return thread
    if is_free and process.command.startswith("ray::"):
        return next(filter(_is_in_users_code, others), main)
    return main


def computes(thread: Thread, seconds: float) -> bool:
    if not seconds:
        return thread.states.endswith("R")
    always_ready = len(thread.states) >= 3 and set(thread.states) == {"R"} and thread.wakes < 2
    is_busy = thread.cpu + thread.queued >= _BUSY_SHARE * seconds
    return always_ready or (is_busy and thread.cpu >= _BURST * thread.wakes and thread.cpu > 0)


def takes_in(process: Process) -> bool:
    """Whether it moves data or fills memory, as a rank does while NCCL starts or a large tensor travels."""
    return max(process.read, process.written) >= _DATA or process.page_faults >= _NEW_PAGES


def _is_in_users_code(thread: Thread) -> bool:
    return any(frames.is_users(frame) for frame in thread.stacks[-1]) if thread.stacks else False


def _without_stack(process: Process) -> str:
    main = process.main_thread
    if computes(main, process.seconds):
        return "uses a processor"
    if any(socket.state == "connecting" for socket in process.sockets):
        return "tries to connect"
    return "wakes now and then" if main.wakes else "slept for the whole look"


def _of_thread(process: Process, thread: Thread) -> Activity:
    is_idle = all(frames.is_idle(stack) for stack in thread.stacks)
    wait = _lasting_wait(thread)
    is_busy = computes(thread, process.seconds)
    # On CPU, a thread that waits sleeps. One that is busy may be computing, or short of processors.
    may_work = is_busy and not process.devices and process.seconds > 0
    if wait and not _got_through(process, thread, wait) and not (may_work and wait.name == "backward"):
        is_certain = not may_work or wait.spins
        doing = f"waits in {wait.name}" if is_certain else f"is busy in {wait.name}"
        return Activity(state="waiting", doing=doing, wait=wait, is_certain=is_certain)
    if is_idle:
        return Activity(state="idle", doing="waits for requests")
    if any(frames.is_idle(stack) for stack in thread.stacks):
        return Activity(state="working", doing="handles requests")
    if wait and not is_busy:
        return Activity(state="working", doing="passes its collectives")
    if (
        len(thread.stacks) > 1
        and any(frames.wait_in(stack) for stack in thread.stacks)
        and not _retries(thread)
    ):
        return Activity(state="working", doing="passes its collectives")
    if not process.seconds:
        return _of_dump(thread)
    if is_busy:
        return _of_busy(process, thread)
    return _of_sleeping(process, thread)


def _lasting_wait(thread: Thread) -> PeerWait | None:
    """The wait that all samples are in, if they came to it by the same calls."""
    waits = [frames.wait_in(stack) for stack in thread.stacks]
    sites = {wait and (wait.name, *(frame.place for frame in wait.callers)) for wait in waits}
    return waits[-1] if len(sites) == 1 else None


def _retries(thread: Thread) -> bool:
    return any((wait := frames.wait_in(stack)) and wait.phase == "rendezvous" for stack in thread.stacks)


def _got_through(process: Process, thread: Thread, wait: PeerWait) -> bool:
    """Whether a wait that every sample shows was in truth many waits, each of which ended."""
    if any(frame.function in thread.changed for frame in wait.callers):
        return wait.phase != "rendezvous"
    if wait.phase not in ("collective", "device"):
        return False
    # gloo wakes a waiting thread only when its collective is done. NCCL's waits poll.
    sleeps_until_done = thread.blocker == "lock" and (thread.wakes_in is None or thread.wakes_in > 1)
    if sleeps_until_done and thread.wakes >= 2:
        return True
    # One long collective. gloo's threads have no name in torch's wheels; NCCL's spin whatever happens.
    native = [other for other in process.threads if not other.stacks]
    if any(other.written >= _DATA for other in native):
        return True
    return (
        sleeps_until_done
        and not process.devices
        and any(computes(other, process.seconds) for other in native)
    )


def _exchanges_messages(process: Process) -> bool:
    """Whether gloo's workers keep sending. A Ray worker has threads of its own that do."""
    sending = [other for other in process.threads if not other.stacks and other.written and other.wakes >= 2]
    return len(sending) >= 2 and not process.command.startswith("ray::")


def _of_dump(thread: Thread) -> Activity:
    """A pasted dump has no counters and no source."""
    if len(thread.stacks) > 1 or thread.changed:
        return Activity(state="working", doing="moves on", is_certain=False)
    functions = " ".join(frame.function for frame in thread.stacks[-1])
    if re.search(r"save|checkpoint|compile|load_state|from_pretrained|_find_and_load|_get_data", functions):
        return Activity(state="unclear", doing="may be saving or loading")
    if thread.states.endswith("R"):
        wait = PeerWait(phase="device", name="a call that does not return", callers=thread.stacks[-1])
        return Activity(state="waiting", doing="is busy", wait=wait, is_certain=False)
    if frames.syncs_weights(thread.stacks[-1]):
        return Activity(state="asking", doing="waits for its server")
    return Activity(state="blocked", doing="is idle")


def _of_busy(process: Process, thread: Thread) -> Activity:
    looping = _looping_frame(thread)
    loop = looping.loop if looping else None
    if loop and loop.only_waits and loop.ends != "by-itself" and process.written < _DATA:
        if loop.ends == "never":
            return Activity(state="stalled", doing="spins in a loop that has no way out")
        return Activity(state="blocked", doing="spins in a loop until something happens")
    if max(process.read, process.written) >= _DATA:
        return Activity(state="working", doing=_traffic(process))
    is_still = len(thread.stacks) == 1 and not thread.changed and not takes_in(process)
    if is_still and process.devices:  # any call can wait for the device, once its queue is full
        wait = PeerWait(phase="device", name="a call to the device", callers=thread.stacks[-1])
        return Activity(state="waiting", doing="spins in one call", wait=wait, is_certain=False)
    if is_still and not (loop and loop.ends == "by-itself"):
        return Activity(state="unclear", doing="is busy in one call")
    own_loop = next(
        (frame for frame in _common_frames(thread) if frame.loop and frames.is_users(frame)), None
    )
    is_open = own_loop and own_loop.loop and own_loop.loop.ends != "by-itself"
    return Activity(state="working", doing="computes", open_loop=own_loop if is_open else None)


def _of_sleeping(process: Process, thread: Thread) -> Activity:
    stack = thread.stacks[-1]
    woke = thread.wakes >= 2 or len(thread.stacks) > 1
    looping = _looping_frame(thread)
    polls = bool(looping and looping.loop and looping.loop.ends != "by-itself")
    if woke and _exchanges_messages(process):
        return Activity(state="working", doing="passes its collectives")
    # A poller may read the same file again and again.
    if (woke or "D" in thread.states) and max(process.written, 0 if polls else process.read) >= _DATA:
        return Activity(state="working", doing=_traffic(process))
    if thread.states.count("D") * 2 > len(thread.states):
        return Activity(state="unclear", doing="waits for a disk or a driver")
    if "T" in thread.states:
        return Activity(state="unclear", doing="is stopped for a part of the time")
    socket = next((socket for socket in process.sockets if socket.inode == thread.socket), None)
    if socket and socket.state != "listening" and not woke:
        peer = f"{socket.peer_address}:{socket.peer_port}"
        return Activity(state="asking", doing=f"waits for an answer from {peer}", socket=socket)
    if frames.syncs_weights(stack) and (polls or not woke) and thread.blocker != "lock":
        return Activity(state="asking", doing="waits for its server", socket=socket)
    if frames.is_event_loop(stack):
        return Activity(state="asking", doing="waits in an event loop")
    return _of_waking(thread, looping) if woke else _of_one_sleep(thread, looping)


def _of_waking(thread: Thread, looping: StackFrame | None) -> Activity:
    """A thread that sleeps for most of the time. Its loop tells polling from slow work."""
    if not looping or not looping.loop:
        if len(thread.stacks) > 1:
            return Activity(state="working", doing="moves on", is_certain=False)
        if thread.changed or any(frame.calls for frame in thread.stacks[-1]):
            return Activity(state="unclear", doing="sleeps and wakes in one call")
        return Activity(state="blocked", doing="sleeps and wakes at one line")
    loop = looping.loop
    if loop.ends == "by-itself":
        if loop.only_waits:
            return Activity(state="unclear", doing="sleeps in a loop that will end")
        return Activity(state="working", doing="works slowly through a loop")
    # A caller's locals have changed. The loop around that caller tells whether it only tries again.
    common = _common_frames(thread)
    outer = common[common.index(looping) + 1 :]
    for depth, frame in enumerate(outer):
        if frame.function in thread.changed:
            around = next((caller for caller in outer[depth:] if caller.loop), None)
            if not around or not around.loop or around.loop.ends == "by-itself":
                return Activity(state="working", doing="moves on", is_certain=False)
            if frames.is_users(around) and not around.loop.only_waits:
                return Activity(state="unclear", doing="sleeps and wakes in a loop", open_loop=around)
    if loop.ends == "never" and loop.only_waits:
        return Activity(state="stalled", doing="sleeps in a loop that has no way out")
    if loop.only_waits or _sleeps_in(looping, thread):
        return Activity(state="blocked", doing="polls in a loop", open_loop=looping)
    return Activity(state="unclear", doing="sleeps and wakes in a loop", open_loop=looping)


def _sleeps_in(looping: StackFrame, thread: Thread) -> bool:
    """Whether the loop itself holds the sleep, or only the standard library lies between them."""
    for stack in thread.stacks:
        inside = stack[: [frame.place[:2] for frame in stack].index(looping.place[:2])]
        if all(map(frames.is_standard, inside)):
            return True
    return False


def _of_one_sleep(thread: Thread, looping: StackFrame | None) -> Activity:
    loop = looping.loop if looping else None
    own_loop = next((frame.loop for frame in thread.stacks[-1] if frames.is_users(frame)), None)
    in_open_loop = any(other and other.only_waits and other.ends != "by-itself" for other in (loop, own_loop))
    left = thread.wakes_in
    if thread.blocker == "sleep" or any(call.endswith("sleep") for call in thread.stacks[-1][0].calls):
        if loop and in_open_loop:
            state: State = "stalled" if loop.ends == "never" else "blocked"
            return Activity(state=state, doing="sleeps in a loop")
        if left is None:
            return Activity(state="unclear", doing="sleeps")
        doing = f"sleeps for another {duration(left)}"
        if left > _LONG_SLEEP:
            return Activity(state="stalled", doing=doing)
        if left > _SHORT_SLEEP:
            return Activity(state="unclear", doing=doing)
        is_open = loop and loop.ends != "by-itself"
        return Activity(state="working", doing=doing, open_loop=looping if is_open else None)
    is_own_time_out = own_loop is None or own_loop.ends == "by-itself"
    if left is not None and left <= _SHORT_SLEEP and is_own_time_out and not _is_library_poll(looping):
        return Activity(state="unclear", doing=f"waits on a lock or queue for at most {duration(left)} more")
    blockers = {"lock": "is blocked on a lock or queue", "child": "waits for a child process"}
    return Activity(state="blocked", doing=blockers.get(thread.blocker, "is blocked"))


def _is_library_poll(looping: StackFrame | None) -> bool:
    return bool(looping and not frames.is_users(looping) and not frames.is_standard(looping))


def _common_frames(thread: Thread) -> list[StackFrame]:
    """The frames, innermost first, that every sample has at the same line or in one loop."""
    latest, common = thread.stacks[-1], []
    for depth in range(1, min(map(len, thread.stacks)) + 1):
        frame, others = latest[-depth], [stack[-depth] for stack in thread.stacks]
        if all(other.place == frame.place for other in others):
            common.append(frame)
            continue
        looping = next((one for one in others if all(holds(one, other) for other in others)), None)
        if not looping:
            return []  # it went from one part of this function to another
        common.append(looping)
        break
    return common[::-1]


def _looping_frame(thread: Thread) -> StackFrame | None:
    """The frame of the innermost loop that a thread never left."""
    return next((frame for frame in _common_frames(thread) if frame.loop), None)


def holds(looping: StackFrame, frame: StackFrame) -> bool:
    """Whether `frame` is at a line of the loop around `looping`."""
    loop = looping.loop
    return bool(loop and frame.file == looping.file and loop.first_line <= frame.line <= loop.last_line)


def _with_requests(own: Activity, process: Process, lead: Thread) -> Activity:
    """A server whose main thread is idle may handle a request in another."""
    for thread in process.threads:
        is_handler = thread.stacks and any("process_request" in frame.function for frame in thread.stacks[-1])
        if thread is not lead and _is_in_users_code(thread):
            found = replace(_of_thread(process, thread), stack=thread.stacks[-1])
            if is_handler or (found.state == "working" and computes(thread, process.seconds)):
                return found
    return own


def _with_helpers(own: Activity, process: Process, lead: Thread, helpers: Sequence[Process]) -> Activity:
    """A thread that waits may wait for another thread, or for a child process, that works."""
    for owner in (process, *helpers):
        who = "another thread" if owner is process else f"its child {owner.command} (pid {owner.pid})"
        if owner.state == "ended":
            return replace(own, state="unclear", doing=f"{own.doing}, and {who} has just ended")
        if owner.state == "stopped":
            return replace(own, state="stalled", doing=f"{own.doing}, and {who} is stopped")
        for thread in owner.threads:
            found = None if thread is lead else _of_helper(owner, thread)
            if found and found.state == "working":
                doing = f"waits while {who} {found.doing}"
                return replace(own, state="working", doing=doing, open_loop=found.open_loop)
            if found and own.state == "blocked":
                own = replace(
                    own, state=found.state, doing=f"waits while {who} {found.doing}", socket=found.socket
                )
    programs = [helper for helper in helpers if not helper.is_python and helper.state == "alive"]
    sleeps_long = any((program.main_thread.wakes_in or 0) > _LONG_SLEEP for program in programs)
    runs_one = programs and any("subprocess" in frame.file for frame in own.stack)
    if own.state == "blocked" and runs_one and not sleeps_long:
        return replace(own, state="unclear", doing=f"waits for its child {programs[-1].command}")
    return own


def _of_helper(owner: Process, thread: Thread) -> Activity | None:
    """What a thread does, if that could end another's wait. Monitors and heartbeats do not."""
    if not thread.stacks:
        if _TRANSPORT_THREAD.search(thread.name) or (owner.devices and owner.is_python):
            return None  # NCCL's proxy threads have no name, and spin
        if computes(thread, owner.seconds):
            return Activity(state="working", doing="computes")
        moved = max(thread.written, owner.read if thread.is_main else 0)
        return Activity(state="working", doing=_traffic(owner)) if moved >= _DATA else None
    if not owner.seconds:
        return Activity(state="unclear", doing="is busy") if thread.states.endswith("R") else None
    is_busy = computes(thread, owner.seconds) or thread.written >= _DATA
    if not is_busy and not _has_task(thread):
        return None
    found = _of_thread(owner, thread)
    if found.state == "working" and not is_busy and thread.wakes < 2 and len(thread.stacks) == 1:
        # One short sleep is a watchdog's as well as a slow worker's.
        return None if found.open_loop else replace(found, state="unclear")
    if found.state == "unclear" and (found.open_loop or thread.blocker == "lock") and not is_busy:
        return None
    return found if found.state in ("working", "unclear", "asking") else None


def _has_task(thread: Thread) -> bool:
    """Whether it runs the user's code or a pool's task."""
    labels = (f"{frame.file}:{frame.function}" for frame in thread.stacks[-1])
    return _is_in_users_code(thread) or any(map(_TASK_FRAME.search, labels))


def _traffic(process: Process) -> str:
    verb, size = ("writes", process.written) if process.written >= _DATA else ("reads", process.read)
    return f"{verb} data ({size / 1e6:,.1f} MB)"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
