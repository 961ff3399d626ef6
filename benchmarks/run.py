"""stackshake against a hand-written loop, in one run on one machine. docs/benchmarks.md has the method.

It needs Docker and 55 GB, and first removes every stack image that stackshake has made.
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import loop
import scale

from stackshake.dockerfiles import names
from stackshake.locking.store import LockStore
from stackshake.matrix.load import load_matrix
from stackshake.matrix.model import Matrix
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.settings import show_size
from stackshake.util.progress import Progress


@dataclass
class Side:
    """What one way of working cost."""

    stacks: list[float] = field(default_factory=list)  # seconds to build and probe each, in turn
    pairs: float = 0
    pairs_in_one_run: float = 0  # what they add to a run that also probes each stack
    disk: int = 0
    statuses: dict[str, dict[str, str]] = field(default_factory=dict)  # of the probes that ran, by cell


def stackshake(folder: Path, *arguments: str) -> tuple[float, str]:
    # No card is visible, so that both sides run the probes on CPU alone.
    env = {**os.environ, "STACKSHAKE_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "stackshake", *arguments],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode > 1:
        sys.exit(f"stackshake {arguments[0]} exited with {done.returncode}")
    return time.monotonic() - started, done.stdout


def stored(engine: Engine) -> int:
    return int(engine.api.df()["LayersSize"])


def remove_images(engine: Engine) -> None:
    for tag in engine.own_images(names.REPOSITORY):
        if not engine.remove_image(tag):
            sys.exit(f"{tag} is in use; the benchmark needs the engine to itself")
    engine.prune()


def ours(engine: Engine, folder: Path, matrix: Matrix, file: str) -> Side:
    side, before = Side(), stored(engine)
    text = (folder / file).read_text()
    (folder / "alone.yaml").write_text(f"{text}pairs: none\n")
    seen: set[Path] = set()
    for stack in matrix.stacks:
        side.stacks.append(stackshake(folder, "matrix", "-f", "alone.yaml", "--only", stack.id, "--json")[0])
        wheels = set((folder / "cache/wheels").iterdir())
        size = show_size(sum(path.stat().st_size for path in wheels - seen))
        report(
            f"ours, {stack.id}", f"{side.stacks[-1]:.0f} s; downloaded {len(wheels - seen)} wheels, {size}"
        )
        seen = wheels
    side.pairs, output = stackshake(folder, "matrix", "-f", file, "--json")
    for cell in json.loads(output)["cells"]:
        ran = (probe for probe in cell["probes"] if probe["status"] != "untested")
        side.statuses[cell["id"]] = {probe["name"]: probe["status"] for probe in ran}
    side.disk = stored(engine) - before
    report("ours, all pairs", f"{side.pairs:.0f} s")
    report(
        "ours, disk", f"{show_size(side.disk)}; cache {show_size(sum(path.stat().st_size for path in seen))}"
    )

    without, whole = (stackshake(folder, "matrix", "-f", name, "--force")[0] for name in ("alone.yaml", file))
    side.pairs_in_one_run = whole - without
    report("ours, the built stacks probed again", f"{without:.0f} s; with all pairs {whole:.0f} s")

    since = time.time()
    unchanged = statistics.median(stackshake(folder, "matrix", "-f", file, "--json")[0] for _ in range(5))
    events: Any = engine.api.events(int(since) + 1, int(time.time()) + 1, {"event": "start"}, decode=True)
    report("a run with nothing changed", f"{unchanged:.2f} s, {len(list(events))} containers started")
    report("--help", f"{statistics.median(stackshake(folder, '--help')[0] for _ in range(5)):.2f} s")
    return side


def by_hand(engine: Engine, matrix: Matrix, base: str, wanted: dict[str, dict[str, str]]) -> Side:
    side, before, subjects = Side(), stored(engine), {}
    for stack in matrix.stacks:
        started = time.monotonic()
        lock = LockStore(matrix.folder).find(stack, engine.arch)
        assert lock
        subjects[stack.id] = loop.build(engine, stack, lock, base)
        built = time.monotonic() - started
        side.statuses[stack.id] = loop.probe([subjects[stack.id]], list(wanted[stack.id]))
        side.stacks.append(time.monotonic() - started)
        report(f"by hand, {stack.id}", f"{side.stacks[-1]:.0f} s, {built:.0f} s of them building")
    side.disk = stored(engine) - before
    report("by hand, disk", show_size(side.disk))
    started = time.monotonic()
    for pair in matrix.pairs:
        side.statuses[pair.id] = loop.probe(
            [subjects[pair.trainer.id], subjects[pair.server.id]], list(wanted[pair.id])
        )
    side.pairs = time.monotonic() - started
    report("by hand, all pairs", f"{side.pairs:.0f} s")
    return side


def report(work: str, figure: str) -> None:
    print(f"{work}: {figure}", flush=True)


def main() -> None:
    engine = Engine()
    info = engine.info
    report(
        "machine",
        f"{info['NCPU']} cores, {platform.machine()}, Docker {info['ServerVersion']}, {info['Driver']}",
    )
    base = Bases(engine, Progress()).first_of([names.python_base("3.11")], "3.11", engine.arch)
    with tempfile.TemporaryDirectory(prefix="stackshake-bench-") as scratch:
        folder = Path(scratch)
        file = Path(shutil.copy(Path(__file__).with_name("stacks.yaml"), folder))
        matrix = load_matrix(file)
        try:
            remove_images(engine)
            new = ours(engine, folder, matrix, file.name)
            remove_images(engine)
            shutil.rmtree(folder / "cache")
            old = by_hand(engine, matrix, base.name, new.statuses)
            report(
                "cold build and probe of four stacks (target 2)",
                f"{sum(old.stacks) / sum(new.stacks):.1f}x faster",
            )
            report("one more stack that shares a torch (3)", f"{old.stacks[2] / new.stacks[2]:.1f}x faster")
            report(
                "one more stack that only changes NCCL (10)", f"{old.stacks[3] / new.stacks[3]:.1f}x faster"
            )
            report("all pairs (10)", f"{old.pairs / new.pairs:.1f}x faster")
            report("the same, in the run that probes the stacks", f"{old.pairs / new.pairs_in_one_run:.1f}x")
            report("disk (0.6)", f"{new.disk / old.disk:.2f} of the baseline")
            differing = [name for name in new.statuses if new.statuses[name] != old.statuses[name]]
            report("cells whose probes differ between the two", ", ".join(differing) or "none")
        finally:
            engine.sweep(own=True)
            remove_images(engine)
    for measured in scale.measure():
        print(json.dumps(measured, ensure_ascii=False))


if __name__ == "__main__":
    main()
