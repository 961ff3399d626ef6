"""Building and probing images, against the hand-written loop. It needs Docker and 55 GB."""

import contextlib
import json
import os
import platform
import shutil
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import loop
from commands import compare, report, stackshake

from stackshake.dockerfiles import names
from stackshake.locking.store import LockStore
from stackshake.matrix.load import load_matrix
from stackshake.matrix.model import Matrix, Pair, Stack
from stackshake.probing.values import InstalledStack
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.settings import show_size
from stackshake.util.progress import Progress

HERE = Path(__file__).parent


class Ours:
    """stackshake's commands, and the statuses of the probes that they ran."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.statuses: dict[str, dict[str, str]] = {}

    def matrix(self, file: str, *options: str) -> float:
        seconds, output = stackshake(self.folder, "matrix", "-f", file, "--json", *options)
        for cell in json.loads(output)["cells"]:
            if cell["kind"] == "stack" and cell["verdict"] != "partial":
                sys.exit(f"{cell['id']} is {cell['verdict']}, so its time means nothing: {cell['detail']}")
            ran = (probe for probe in cell["probes"] if probe["status"] != "untested")
            self.statuses[cell["id"]] = {probe["name"]: probe["status"] for probe in ran}
        return seconds

    def stack(self, stack: Stack) -> float:
        seconds = self.matrix("alone.yaml", "--only", stack.id)
        report(f"ours, {stack.id}", f"{seconds:.0f} s")
        return seconds

    def upgrade(self) -> float:
        """From a measured production to the gate's answer on the candidate."""
        self.matrix("trl.yaml", "--only", "production", "--only", "server", "--results", "trl")
        seconds = self.matrix("trl.yaml", "--results", "trl")
        return seconds + stackshake(self.folder, "diff", "trl", "--from=production", "--to=candidate")[0]


class ByHand:
    """The loop. It runs the probes that stackshake ran, and notes the cells where it finds otherwise."""

    def __init__(self, engine: Engine, base: str, folder: Path, wanted: dict[str, dict[str, str]]) -> None:
        self.engine, self.base, self.locks, self.wanted = engine, base, LockStore(folder), wanted
        self.subjects: dict[str, InstalledStack] = {}
        self.differing: list[str] = []

    def build(self, stack: Stack) -> float:
        lock = self.locks.find(stack, self.engine.arch)
        assert lock
        self.subjects[stack.id], seconds = loop.build(self.engine, stack, lock, self.base)
        return seconds

    def stack(self, stack: Stack) -> float:
        built, probed = self.build(stack), self._probe(stack.id, [stack])
        report(f"by hand, {stack.id}", f"{built:.0f} s building, {probed:.0f} s probing")
        return built + probed

    def pair(self, pair: Pair) -> float:
        return self._probe(pair.id, [pair.trainer, pair.server])

    def upgrade(self, matrix: Matrix) -> float:
        server, _, candidate = matrix.stacks
        self.build(server)
        pairs = (pair for pair in matrix.pairs if pair.trainer is candidate)
        return self.stack(candidate) + sum(map(self.pair, pairs))

    def _probe(self, cell: str, sides: Sequence[Stack]) -> float:
        started, wanted = time.monotonic(), self.wanted[cell]
        if loop.probe([self.subjects[side.id] for side in sides], list(wanted)) != wanted:
            self.differing.append(cell)
        return time.monotonic() - started


@contextlib.contextmanager
def _engine() -> Iterator[tuple[Engine, str]]:
    """An engine and its base. As root it is a new one, with the best storage driver that the kernel has."""
    sys.path.append(str(HERE.parent / "tests"))
    from engines import OwnEngine, can_start_engines

    usual = Engine()
    base = Bases(usual, Progress()).first_of([names.python_base("3.11")], "3.11", usual.arch).name
    if not can_start_engines():
        yield usual, base
        return
    with OwnEngine() as own:
        own.client.images.load(usual.api.get_image(base))
        os.environ["DOCKER_HOST"] = own.url
        yield Engine(), base


def _stored(engine: Engine) -> int:
    return int(engine.api.df()["LayersSize"])


def _remove_images(engine: Engine) -> None:
    engine.sweep(own=True)
    for tag in engine.own_images(names.REPOSITORY):
        if not engine.remove_image(tag):
            sys.exit(f"{tag} is in use; the benchmark needs the engine to itself")
    engine.prune()


def _unchanged(engine: Engine, ours: Ours) -> None:
    since = time.time()
    seconds = statistics.median(ours.matrix("stacks.yaml") for _ in range(5))
    events: Any = engine.api.events(int(since) + 1, int(time.time()) + 1, {"event": "start"}, decode=True)
    report("a run with nothing changed", f"{seconds:.2f} s, {len(list(events))} containers started")
    report("--help", f"{statistics.median(stackshake(ours.folder, '--help')[0] for _ in range(5)):.2f} s")


def _measure(engine: Engine, base: str, folder: Path) -> None:
    four, trl = (load_matrix(Path(shutil.copy(HERE / name, folder))) for name in ("stacks.yaml", "trl.yaml"))
    (folder / "alone.yaml").write_text(f"{(HERE / 'stacks.yaml').read_text()}pairs: none\n")
    empty, ours = _stored(engine), Ours(folder)
    our_stacks = [ours.stack(stack) for stack in four.stacks]
    our_pairs, our_disk = ours.matrix("stacks.yaml"), _stored(engine) - empty
    report("ours, all pairs", f"{our_pairs:.0f} s")
    report("cached wheels", show_size(sum(file.stat().st_size for file in folder.glob("cache/wheels/*"))))
    _unchanged(engine, ours)
    our_upgrade = ours.upgrade()
    report("ours, another TRL", f"{our_upgrade:.0f} s")
    _remove_images(engine)

    by_hand = ByHand(engine, base, folder, ours.statuses)
    stacks = [by_hand.stack(stack) for stack in four.stacks]
    disk = _stored(engine) - empty
    compare("cold build and probe of one stack", our_stacks[0], stacks[0], "1")
    compare("cold build and probe of four stacks", sum(our_stacks), sum(stacks), "2")
    compare("one more stack that shares a torch", our_stacks[2], stacks[2], "none")
    compare("one more stack that only changes NCCL", our_stacks[3], stacks[3], "none")
    report("disk", f"{show_size(our_disk)} against {show_size(disk)}, {our_disk / disk:.2f} (target: 0.6)")
    compare("all pairs", our_pairs, sum(map(by_hand.pair, four.pairs)), "10")
    _remove_images(engine)
    compare("another TRL, to the gate's answer", our_upgrade, by_hand.upgrade(trl), "5")
    report("cells whose probes differ between the two", ", ".join(by_hand.differing) or "none")


def measure(folder: Path) -> None:
    with _engine() as (engine, base):
        info = engine.info
        machine = f"{info['NCPU']} cores, {platform.machine()}"
        report("machine", f"{machine}, Docker {info['ServerVersion']}, {info['Driver']}")
        os.environ["STACKSHAKE_CACHE"] = str(folder / "cache")  # the loop is offered the same wheels
        try:
            _remove_images(engine)
            _measure(engine, base, folder)
        finally:
            _remove_images(engine)
