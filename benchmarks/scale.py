"""`plan`, `diff` and `publish` at ten times the cells, and the size and load time of two pages.

Run alone: python benchmarks/scale.py, or with `pages` for those alone. The commands are the real ones.
The results are synthetic, but for one page, which is that of docs/results.
"""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from stackshake.results.model import Cell, CellSide, Hardware, ProbeResult
from stackshake.results.store import save_cell
from stackshake.util.resources import RESULTS

# n stacks make n + n² cells: 240 and 2,450. The page has 50 stacks and 2,500 pairs.
SMALL, LARGE, PAGE = 15, 49, 50
ROUNDS = 3
TARGET = 12
HARDWARE = Hardware(arch="x86_64", accelerator="cuda", model="Synthetic card", count=2, driver="1.0")
LOG = "".join(
    f"[rank {n % 2}] synthetic log line {n}, about as long as a frame of a stack\n" for n in range(80)
)
# A child inherits its parent's peak memory, so a small process stands between the benchmark and the command.
LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def synthetic_cells(stacks: int, release: int = 0) -> Iterator[Cell]:
    """Every stack and pair. A fifth of the pairs fail, and `release` moves both those and the versions."""

    def outcome(kind: str, names: Sequence[str], broken: bool) -> tuple[ProbeResult, ...]:
        probes = [
            ProbeResult(name=name, status="pass", detail=f"{kind} checked its values") for name in names
        ]
        if broken:
            probes[-1] = replace(probes[-1], status="fail", failure="rendezvous-timeout", log=LOG)
        return tuple(probes)

    sides = []
    for n in range(stacks):
        versions = {
            "python": "3.11.9",
            "vllm": f"0.{n}.{release}",
            "torch": f"2.{n // 5}.0",
            "nccl": "2.27.3",
        }
        sides.append(CellSide(stack=f"py3.11-vllm0.{n}", versions=versions))
    common = Cell(
        kind="stack", id="", verdict="pass", accelerator="cuda", hardware=HARDWARE, time="2026-01-01"
    )
    for side in sides:
        packages = {f"package-{n}": f"1.{release if n % 10 == 0 else 0}" for n in range(150)}
        probes = outcome("stack", ("versions", "imports", "abi", "store", "gloo", "nccl"), broken=False)
        own = {"stack": replace(side, packages=packages)}
        yield replace(common, id=side.stack, versions=side.versions, probes=probes, sides=own)
    for (row, trainer), (column, server) in itertools.product(enumerate(sides), repeat=2):
        broken = (row + 2 * column + release) % 5 == 0
        yield replace(
            common,
            kind="pair",
            id=f"{trainer.stack}+{server.stack}",
            trainer=trainer.stack,
            server=server.stack,
            verdict="fail" if broken else "pass",
            probes=outcome("pair", ("store", "gloo", "stateless-group", "nccl", "weight-sync"), broken),
            sides={"trainer": trainer, "server": server},
        )


def _write_results(folder: Path, stacks: int, release: int = 0) -> None:
    for cell in synthetic_cells(stacks, release):
        save_cell(folder, cell)


def _cost(folder: Path, arguments: Sequence[str], expected: int = 0) -> tuple[float, int]:
    """Seconds of processor time, and peak memory in KiB, of one run of the command."""
    command = [sys.executable, "-m", "stackshake", *arguments]
    report = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], cwd=folder)
    code, seconds, peak = report.split()
    if int(code) != expected:
        raise subprocess.CalledProcessError(int(code), command)
    return float(seconds), int(peak)


def _costs(folder: Path, stacks: int) -> dict[str, tuple[float, int]]:
    _write_results(folder / "old", stacks)
    _write_results(folder / "new", stacks, release=1)
    (folder / "matrix.yaml").write_text(
        f"version: 1\nstacks:\n- vllm: {[f'0.{n}.0' for n in range(stacks)]}\n"
    )
    commands = {
        "plan": (["plan", "--json"], 0),
        "diff": (["diff", "old", "new"], 1),
        "publish": (["publish", "new", "--out", "site"], 0),
    }
    return {name: min(_cost(folder, *command) for _ in range(ROUNDS)) for name, command in commands.items()}


def _page_load(folder: Path, results: Path, what: str, most_mb: int | None = None) -> dict[str, object]:
    target = f"under 2 s and {most_mb} MB" if most_mb else "under 2 s"
    row: dict[str, object] = {"work": f"page of {what} in Chromium", "target": target}
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        return {**row, "skipped": "no Chromium on PATH"}
    from playwright.sync_api import sync_playwright

    folder.mkdir()
    _cost(folder, ["publish", str(results), "--out", "site"])
    index = folder / "site" / "index.html"
    loads = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        for _ in range(ROUNDS):
            with browser.new_page() as page:
                start = time.perf_counter()
                page.goto(index.as_uri())
                page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")  # painted
                loads.append(time.perf_counter() - start)
    seconds, size = statistics.median(loads), index.stat().st_size
    met = seconds < 2 and (not most_mb or size < most_mb * 10**6)
    return {**row, "seconds": round(seconds, 2), "bytes": size, "met": met}


def measure_pages() -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory() as scratch:
        _write_results(Path(scratch, "results"), PAGE)
        return [
            _page_load(Path(scratch, "large"), Path(scratch, "results"), "50 stacks and 2,500 pairs"),
            _page_load(Path(scratch, "atlas"), RESULTS, "docs/results", most_mb=2),
        ]


def measure() -> list[dict[str, object]]:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (_costs(Path(scratch, str(stacks)), stacks) for stacks in (SMALL, LARGE))
        rows: list[dict[str, object]] = []
        for name in small:
            time_ratio, memory_ratio = (
                big / little for big, little in zip(large[name], small[name], strict=True)
            )
            rows.append(
                {
                    "work": f"{name} at ten times the cells",
                    "target": f"at most {TARGET}× the time and memory",
                    "cells": [stacks + stacks**2 for stacks in (SMALL, LARGE)],
                    "seconds": [round(costs[name][0], 2) for costs in (small, large)],
                    "peak_mib": [costs[name][1] // 1024 for costs in (small, large)],
                    "time_ratio": round(time_ratio, 1),
                    "memory_ratio": round(memory_ratio, 1),
                    "met": max(time_ratio, memory_ratio) <= TARGET,
                }
            )
    return [*rows, *measure_pages()]


if __name__ == "__main__":
    for measured in measure_pages() if sys.argv[1:] == ["pages"] else measure():
        print(json.dumps(measured, ensure_ascii=False))
