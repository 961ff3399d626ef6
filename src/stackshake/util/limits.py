"""Limits on open files, processes and memory, under which a healthy stack fails."""

import os
import resource
from collections.abc import Mapping

from stackshake.errors import RunnerError

# By the option of `ulimit`: what it limits, and the least that a healthy stack is sure to need no more than.
_ENOUGH = {
    "-n": ("open files", 256),
    "-u": ("processes and threads", 512),
    "-v": ("bytes of address space", 16 << 30),
    "-d": ("bytes of data", 8 << 30),
    "-f": ("bytes in a file", 1 << 30),
    "-t": ("seconds of processor time", 600),
}
# Below this many files or threads, stackshake itself cannot run.
_TO_START = 32


def too_tight(limits: Mapping[str, int]) -> str:
    """Those of a sandbox's limits that may make a healthy stack fail, in words. Empty if there is none."""
    return ", ".join(
        f"{limits[option]:,} {what} (ulimit {option})"
        for option, (what, enough) in _ENOUGH.items()
        if limits.get(option, enough) < enough
    )


def check_limits() -> None:
    """Raise RunnerError if this process's own limits leave no room for a run."""
    own = {"-n": resource.RLIMIT_NOFILE} | ({"-u": resource.RLIMIT_NPROC} if os.getuid() else {})
    limits = {option: resource.getrlimit(kind)[0] for option, kind in own.items()}
    if low := too_tight({option: limit for option, limit in limits.items() if 0 <= limit < _TO_START}):
        raise RunnerError(f"this process is allowed only {low}; raise that limit")
