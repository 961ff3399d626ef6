"""The `abi` probe: the dynamic loader binds every symbol of the compiled libraries, and runs none of them."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from inside.inventory import folder_of, loaded_libraries
from inside.rank import ProbeFailure, Rank
from inside.wire import Message

_TORCH = {"torch": ("lib/libtorch*.so", "lib/libc10*.so")}


def probe(rank: Rank) -> Message:
    libraries = [
        path
        for package, patterns in {**_TORCH, **rank.accelerator.libraries}.items()
        if (folder := folder_of(package))
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
    ]
    if not libraries:
        rank.skip("found no compiled library of torch or vLLM")
    with rank.phase("bind symbols"):
        output = _trace(libraries)
    if " => " not in output:
        rank.skip("this system's loader cannot list symbols")

    absent = set(re.findall(r"^\s*(\S+) => not found", output, re.M))
    undefined = set(re.findall(r"undefined symbol: ([^\s,]+).*\t\((.*)\)", output))
    undefined |= set(re.findall(r"symbol (\S+?),? version \S+ not defined in .*\t\((.*)\)", output))
    undefined |= set(re.findall(r"version `(\S+)' not found \(required by (.*)\)", output))
    absent, undefined = rank.accelerator.excuse_symbols(absent, undefined)
    # Others' libraries, such as a system MPI that torch links, may leave symbols for their plugins.
    ours = {path.name for path in libraries}
    broken = sorted(
        (os.path.basename(path), name) for name, path in undefined if os.path.basename(path) in ours
    )
    for file, name in broken[:200]:
        print(f"{file}: undefined symbol: {name}")
    if absent:
        raise ProbeFailure(
            "library-missing", f"the compiled libraries cannot find {', '.join(sorted(absent))}"
        )
    if broken:
        file, name = broken[0]
        more = f" (and {len(broken) - 1} more)" if len(broken) > 1 else ""
        raise ProbeFailure("abi-mismatch", f"{file}: undefined symbol: {name}{more}")
    return {"detail": f"{len(libraries)} libraries"}


def _trace(libraries: list[Path]) -> str:
    """What `ldd -r` does, but once for all the libraries, and with Python's own symbols in reach."""
    root = libraries[0].parents[2]
    # Python's extensions find torch's and NVIDIA's libraries because torch has loaded them first.
    search = [
        *(os.path.dirname(path) for path in loaded_libraries() if re.search("/(torch|nvidia)/", path)),
        os.environ.get("LD_LIBRARY_PATH", ""),
        *(str(path.parent) for path in libraries),
        *(str(path) for folder in sys.path for path in sorted(Path(folder).glob("nvidia/*/lib"))),
    ]
    # Relative, because LD_PRELOAD cannot hold a space, which the environment's own path may.
    preload = [os.environ.get("LD_PRELOAD", ""), *(f"./{os.path.relpath(path, root)}" for path in libraries)]
    env = {
        **os.environ,
        "LD_TRACE_LOADED_OBJECTS": "1",
        "LD_BIND_NOW": "1",
        "LD_WARN": "1",
        "LD_PRELOAD": ":".join(filter(None, preload)),
        "LD_LIBRARY_PATH": ":".join(dict.fromkeys(filter(None, search))),
    }
    done = subprocess.run([sys.executable, "-c", ""], cwd=root, env=env, capture_output=True)
    output = (done.stdout + done.stderr).decode(errors="replace")
    unreadable = re.search(r"object '(\./.*)' from LD_PRELOAD cannot be preloaded \((.*)\)", output)
    if unreadable:
        raise ProbeFailure("abi-mismatch", f"{unreadable[1]} cannot be loaded: {unreadable[2]}")
    if done.returncode:
        raise ProbeFailure("abi-mismatch", f"the loader gave up ({done.returncode}): {output[-300:]}")
    return output
