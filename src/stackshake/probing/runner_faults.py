"""Telling a fault of the machine from a failure of the stack. Where it is not clear, it is the machine's."""

import re
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stackshake.probing.messages import Message
from stackshake.util.limits import too_tight

if TYPE_CHECKING:
    from stackshake.probing.job import RankTrace

# No fault of its own raises these in a process.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ")
# How the loader, Python and C++ libraries say that the host ran out of something.
_EXHAUSTED = re.compile(
    r"too many open files|cannot allocate memory(?! in static TLS)|failed to map segment from shared object"
    r"|can't start new thread|(?:pthread_create|thread creation) failed|std::bad_alloc"
    r"|DefaultCPUAllocator: (?:can't allocate|not enough) memory|disk quota exceeded",
    re.I,
)
_UNREADABLE = re.compile(r"input/output error|stale file handle", re.I)


def runner_fault(ranks: Sequence["RankTrace"], memory_bounded: bool = False) -> str:
    """Why the machine is to blame for how these ranks ended, or nothing.

    With `memory_bounded` the probe itself has limited their memory, so running out of it is a finding.
    """
    for trace in ranks:
        if fault := _of_rank(trace, memory_bounded):
            return fault
    if all(trace.event in ("done", "resident") for trace in ranks) or any(
        t.event == "skipped" for t in ranks
    ):
        return ""
    tight = next(filter(None, (too_tight(trace.seat.link.limits) for trace in ranks)), "")
    return tight and f"a probe failed where only {tight} are allowed, which a healthy stack may exceed"


def _of_rank(trace: "RankTrace", memory_bounded: bool) -> str:
    report, end, who = trace.report or Message(), trace.end or Message(), f"rank {trace.rank}"
    if end.get("oom"):
        return f"{who} was killed for memory: this machine has too little free"
    if report.get("runner"):
        return report["text"]
    if trace.state in ("T", "t"):
        return f"{who} was stopped by a signal from outside"
    if trace.event == "ended":
        if end["asked"]:
            return f"{who} outlived its limit while this process was held up"
        if end["code"] is None:
            return f"{who} was lost with the process that forks it {end['log'][-200:]}"
        for name in _FROM_OUTSIDE:
            if end["code"] == -getattr(signal, name):
                return f"{who} was ended from outside, by {name}"
        # A /dev/shm that is too small gives this signal too, and the catalogue names that.
        if end["code"] == -signal.SIGBUS and "/dev/shm" not in trace.log:
            return f"{who} was ended by SIGBUS: a file that it had mapped could not be read or written"
    last_words = {"error": report.get("text", ""), "ended": trace.log[-2000:]}.get(trace.event or "", "")
    if not memory_bounded and (found := _EXHAUSTED.search(last_words)):
        return f"{who} met a limit of this machine: {found[0]}"
    if found := _UNREADABLE.search(last_words):
        return f"{who} could not read or write a file: {found[0]}"
    return ""
