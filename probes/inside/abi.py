"""The `abi` probe: the dynamic loader binds every symbol of the compiled libraries, and runs none of them."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from inside.abi_rules import ESSENTIAL_LIBRARY, TORCH_SYMBOL
from inside.checks.extensions import linking_torch, needed
from inside.distributions import Distribution, installed, owner
from inside.errors import RunnerFault
from inside.inventory import folder_of, loaded_libraries
from inside.rank import ProbeFailure, Rank
from inside.wire import Message

_TORCH = {"torch": ("lib/libtorch*.so", "lib/libc10*.so")}
# It holds its libraries against torch by itself, and works without them.
_WORKS_WITHOUT = ("torchao",)
# Not judged: torch itself, and a set of libraries for many torches, of which none need be for this one.
_LEFT_OUT = ("torch", "torch-c-dlpack-ext")


@dataclass(frozen=True, order=True)
class _Fault:
    failure: str
    library: Path
    text: str


def probe(rank: Rank) -> Message:
    torch, core = _found(_TORCH), _found(rank.accelerator.libraries)
    if not torch + core:
        rank.skip("found no compiled library of torch or vLLM")
    with rank.phase("bind symbols"):
        output = _trace(torch + core)
    if " => " not in output:
        rank.skip("this system's loader cannot list symbols")
    _judge_core(rank, output, torch + core)
    bound, notes = _judge_extensions(rank, torch, core) if torch else ({}, [])
    count = len(torch + core) + sum(map(len, bound.values()))
    among = f", among them those of {', '.join(distribution.name for distribution in bound)}" if bound else ""
    return {"detail": f"{count} libraries{among}", "notes": notes}


def _found(packages: Mapping[str, Sequence[str]]) -> list[Path]:
    return [
        path
        for package, patterns in packages.items()
        if (folder := folder_of(package))
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
    ]


def _absent(output: str) -> set[str]:
    return set(re.findall(r"^\s*(\S+) => not found", output, re.M))


def _unbound(output: str) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """The symbols that nothing defines, and the versions that a library lacks, each with the path in need."""
    undefined = set(re.findall(r"undefined symbol: ([^\s,]+).*\t\((.*)\)", output))
    versions = set(re.findall(r"symbol (\S+?),? version \S+ not defined in .*\t\((.*)\)", output))
    return undefined, versions | set(re.findall(r"version `(\S+)' not found \(required by (.*)\)", output))


def _judge_core(rank: Rank, output: str, libraries: list[Path]) -> None:
    """torch's own libraries, and those that the accelerator names, have to bind in full."""
    absent, undefined = rank.accelerator.excuse_symbols(_absent(output), set.union(*_unbound(output)))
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


def _judge_extensions(
    rank: Rank, torch: list[Path], core: list[Path]
) -> tuple[dict[Distribution, list[Path]], list[str]]:
    """Every other library that links torch, by its distribution, and notes on those that are optional."""
    # Where a plugin takes their place, the libraries of vLLM itself are never loaded.
    unused = () if rank.accelerator.vllm_package == "vllm" else ("vllm",)
    extensions = {
        distribution: libraries
        for name, distribution in installed().items()
        if name not in (*_LEFT_OUT, *unused)
        and (libraries := sorted(set(linking_torch(distribution, rank.accelerator.device_type)) - set(core)))
    }
    if not extensions:
        return {}, []
    with rank.phase("bind the symbols of extensions"):
        output = _trace([*torch, *(path for libraries in extensions.values() for path in libraries)])
    undefined, versions = _unbound(output)
    absent, unbound = rank.accelerator.excuse_symbols(
        set(filter(ESSENTIAL_LIBRARY.match, _absent(output))),
        versions | {(name, path) for name, path in undefined if TORCH_SYMBOL.match(name)},
    )
    unbound = {(name, os.path.realpath(_root(torch) / path)) for name, path in unbound}
    failures, notes = [], []
    for distribution, libraries in extensions.items():
        if not (faults := _faults(libraries, absent, unbound)):
            continue
        for fault in faults[:200]:
            print(f"{fault.library}: {fault.text}")
        file = os.path.relpath(faults[0].library, distribution.root)
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        text = f"{distribution} does not fit {owner('torch')}: {file}: {faults[0].text}{more}"
        if distribution.name in _WORKS_WITHOUT:
            notes.append(f"{text}; it works without that library")
        else:
            failures.append((faults[0].failure, text))
    if failures:
        raise ProbeFailure(failures[0][0], "; ".join(text for _, text in failures))
    return extensions, notes


def _faults(libraries: list[Path], absent: set[str], unbound: set[tuple[str, str]]) -> list[_Fault]:
    """What keeps one package's libraries from loading."""
    kinds: dict[str, list[list[_Fault]]] = {}
    for library in libraries:
        missing, real = sorted(absent.intersection(needed(library))), os.path.realpath(library)
        faults = [_Fault("library-missing", library, f"cannot find {name}") for name in missing] or sorted(
            _Fault("abi-mismatch", library, f"undefined symbol: {name}")
            for name, path in unbound
            if path == real
        )
        kinds.setdefault(re.sub(r"\d+[af]?|cpu|cuda|rocm", "", str(library)), []).append(faults)
    # Of the builds of one library for several cards, CUDAs or torches, a package loads the one that fits.
    return [fault for variants in kinds.values() if all(variants) for fault in min(variants, key=len)]


def _root(libraries: list[Path]) -> Path:
    return libraries[0].parents[2]


def _trace(libraries: list[Path]) -> str:
    """What `ldd -r` does, but once for all the libraries, and with Python's own symbols in reach."""
    root = _root(libraries)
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
    if done.returncode == -signal.SIGBUS:
        raise RunnerFault("the loader could not read a library (SIGBUS): its file or its disk is damaged")
    unreadable = re.search(r"object '(\./.*)' from LD_PRELOAD cannot be preloaded \((.*)\)", output)
    if unreadable:
        raise ProbeFailure("abi-mismatch", f"{unreadable[1]} cannot be loaded: {unreadable[2]}")
    if done.returncode:
        raise ProbeFailure("abi-mismatch", f"the loader gave up ({done.returncode}): {output[-300:]}")
    return output
