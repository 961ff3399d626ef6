"""What `engine` and `rollout` add to a cold run of the starter matrix, under `venv`. It needs 15 GB."""

import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from commands import report, stackshake

MATRIX = ("matrix", "--runtime", "venv", "--json")
PAIR = "production+server"


def _cold(folder: Path, training: bool) -> tuple[float, str]:
    for name in ("cache", "locks", "results"):
        shutil.rmtree(folder / name, ignore_errors=True)
    os.sync()
    return stackshake(folder, *MATRIX, training=training)


def _memory_of_stacks(folder: Path) -> float:
    """The GB that the processes of this folder's stacks hold. A page that several share counts once."""
    kilobytes = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder / "cache/venvs") in (process / "maps").read_text():
                sizes = re.findall(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.M)
                kilobytes += sum(map(int, sizes))
    return kilobytes * 1024 / 1e9


def _peak_of_pair(folder: Path) -> float:
    for result in folder.glob(f"results/pair-{PAIR}.*"):
        result.unlink()
    peak = 0.0
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(stackshake, folder, *MATRIX, training=True)
        while not wait([run], 0.5).done:
            peak = max(peak, _memory_of_stacks(folder))
    run.result()
    return peak


def measure(folder: Path) -> None:
    stackshake(folder, "init")
    _cold(folder, training=False)  # the first run is slower, as the disk and the mirror are cold too
    without, _ = _cold(folder, training=False)
    seconds, output = _cold(folder, training=True)
    probes = [probe for cell in json.loads(output)["cells"] for probe in cell["probes"]]
    if {"engine", "rollout"} - {probe["name"] for probe in probes if probe["status"] == "pass"}:
        sys.exit("engine or rollout passed nowhere, so the time means nothing")
    report(
        "cold run of the starter matrix with engine and rollout",
        f"{seconds:.0f} s against {without:.0f} s, {seconds / without:.2f} of the time without (target: 2)",
    )
    report("most memory of one pair", f"{_peak_of_pair(folder):.1f} GB (target: 4)")
