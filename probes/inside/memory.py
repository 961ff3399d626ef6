"""A bound on the memory that a rank may take."""

from __future__ import annotations

import re
import resource

from inside import system


def limit_growth(allowance: int) -> None:
    """Make allocations fail once this process has taken `allowance` more bytes. Off Linux, does nothing.

    The limit is on writable private memory. One on addresses would break CUDA, which reserves terabytes.
    """
    if used := re.search(r"^VmData:\s*(\d+) kB", system.read("/proc/self/status"), re.M):
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        limit = int(used[1]) * 1024 + allowance
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
