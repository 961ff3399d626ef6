"""Time, bytes and memory of `stackshake check`, beside installing the same freeze with uv and importing it.

    python benchmarks/check.py [freeze] [code] [typed] [--runs 3] [--baseline PYTHON]

`freeze` needs your package index and 12 GB of disk, and runs the packages that it installs. `typed` is
compared with the stackshake of another environment's PYTHON, else with the start of a bare interpreter.

Times are medians. Bytes are all that this machine received meanwhile, so the least of the runs is given.
The run fails if an answer is not the one that is expected.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stackshake.locking.indexes import user_indexes
from stackshake.locking.resolver import uv_program

LOCK = Path(__file__).resolve().parents[1] / "docs/atlas/locks/cuda-py3.11-vllm0.19.1-trl1.10.0.x86_64.txt"
IMPORTS = "from vllm import LLM, SamplingParams\nfrom trl import GRPOConfig, GRPOTrainer\n"
# Each run of "one pin changed" takes the next, so that none finds its release in the cache.
OTHER_PINS = ("trl==1.9.2", "trl==1.9.1", "trl==1.9.0", "trl==1.8.0", "trl==1.7.0")
TYPED = {
    "no known problem": ("no-known-problem", ("trl 0.26.0 vllm 0.11.0",)),
    "a break": ("breaks", ("trl 0.23.1 vllm 0.12.0",)),
    "a pair with several breaks": ("breaks", ("trl 1.20.0 vllm 0.11.0", "--server", "trl 0.18.2 vllm 0.8.5")),
}
MODULE = """
import torch
from transformers import AutoTokenizer
from vllm import SamplingParams

class Rollout{number}:
    def __init__(self, size: int = {number}) -> None:
        self.params = SamplingParams(max_tokens=size)

    def rewards(self, texts):
        return torch.tensor([len(text) for text in texts if text], dtype=torch.float32)

DEFAULT_{number} = SamplingParams(temperature=0.{number})
"""


@dataclass(frozen=True)
class Cost:
    """What a command and its children took."""

    wall: float
    cpu: float
    memory: float  # megabytes, of the largest process
    received: float  # megabytes

    def __add__(self, other: "Cost") -> "Cost":
        memory = max(self.memory, other.memory)
        return Cost(self.wall + other.wall, self.cpu + other.cpu, memory, self.received + other.received)

    def __str__(self) -> str:
        return (
            f"{self.wall:7.2f} s {self.cpu:7.2f} s CPU {self.memory:5.0f} MB RAM {self.received:6.0f} MB read"
        )


def received() -> float:
    rows = [row.replace(":", " ").split() for row in Path("/proc/net/dev").read_text().splitlines()[2:]]
    return sum(int(row[1]) for row in rows if row[0] != "lo") / 1e6


def run(*command: object, folder: Path, env: dict[str, str] | None = None) -> tuple[Cost, int, bytes]:
    """A command's cost, exit code and output."""
    started, before = time.perf_counter(), received()
    with subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return Cost(wall, cpu, usage.ru_maxrss / 1024, received() - before), status, output


def succeed(*command: object, folder: Path, env: dict[str, str] | None = None) -> Cost:
    cost, status, _ = run(*command, folder=folder, env=env)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return cost


def check(
    *arguments: str, folder: Path, expected: str = "no-known-problem", python: str = sys.executable
) -> Cost:
    env = {**os.environ, "STACKSHAKE_CACHE": str(folder / "cache")}
    cost, _, output = run(python, "-m", "stackshake", "check", *arguments, "--json", folder=folder, env=env)
    if not output or json.loads(output)["answer"] != expected:
        raise SystemExit(f"check {' '.join(arguments)}: the answer is not {expected}\n{output.decode()}")
    return cost


def typical(runs: int, measure: Callable[[int], Cost]) -> Cost:
    costs = [measure(number) for number in range(runs)]
    return Cost(
        wall=statistics.median(cost.wall for cost in costs),
        cpu=statistics.median(cost.cpu for cost in costs),
        memory=max(cost.memory for cost in costs),
        received=min(cost.received for cost in costs),
    )


def show(work: str, cost: Cost, baseline: Cost | None = None) -> None:
    ratios = (
        f"  {baseline.wall / cost.wall:.1f}x as fast, {baseline.cpu / cost.cpu:.1f}x in CPU"
        if baseline
        else ""
    )
    print(f"{work:<34}{cost}{ratios}", flush=True)


def write_freeze(folder: Path, changed: str = "") -> None:
    pins = dict(re.findall(r"^([\w-]+)==(\S+)", f"{LOCK.read_text()}\n{changed}", re.M))
    (folder / "freeze.txt").write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
    (folder / ".python-version").write_text("3.11")
    (folder / "train.py").write_text(IMPORTS)


def install_and_import(folder: Path, runs: int) -> tuple[Cost, Cost]:
    """The cost of a cold install with its first import, and of importing again."""
    uv, environment = [uv_program(), "--quiet", "--no-cache"], folder / "venv"
    env = user_indexes().uv_environment() | {"TMPDIR": str(folder)}
    try:
        install = succeed(*uv, "venv", "--python", "3.11", environment, folder=folder, env=env)
        install += succeed(
            *uv, "pip", "install", "-p", environment, "-r", "freeze.txt", folder=folder, env=env
        )
        show("uv pip install", install)
        first = succeed(environment / "bin/python", "train.py", folder=folder)
        return install + first, typical(
            runs, lambda _: succeed(environment / "bin/python", "train.py", folder=folder)
        )
    finally:
        shutil.rmtree(environment, ignore_errors=True)


def freeze(folder: Path, runs: int) -> None:
    arguments = ("freeze.txt", "--code", "train.py")

    def cold(number: int) -> Cost:
        shutil.rmtree(folder / "cache", ignore_errors=True)
        return check(*arguments, folder=folder)

    def one_changed(number: int) -> Cost:
        write_freeze(folder, OTHER_PINS[number])
        return check(*arguments, folder=folder)

    write_freeze(folder)
    installed, imports = install_and_import(folder, runs)
    show("install, and the first import", installed)
    show("the imports alone", imports)
    show("check, cold cache", typical(runs, cold), installed)
    show("check, the same again", typical(runs, lambda _: check(*arguments, folder=folder)), imports)
    show("check, one pin changed", typical(min(runs, len(OTHER_PINS)), one_changed), imports)


def code(folder: Path, runs: int) -> None:
    def with_modules(count: int) -> Cost:
        def measure(number: int) -> Cost:
            project = Path(tempfile.mkdtemp(dir=folder))
            (project / "train.py").write_text(IMPORTS + MODULE.format(number=0))
            for module in range(count):  # new content each time, which no cache has
                text = MODULE.format(number=module) * 20
                (project / f"part_{module}.py").write_text(f"RUN = {project.name!r}\n{text}")
            return check("freeze.txt", "--code", project.name, folder=folder)

        return typical(runs, measure)

    write_freeze(folder)
    with_modules(1)
    none, some, tenfold = map(with_modules, (0, 50, 500))
    for work, cost in (("no modules of the user's", none), ("50 modules", some), ("500 modules", tenfold)):
        show(work, cost)
    print(f"tenfold code: {(tenfold.cpu - none.cpu) / (some.cpu - none.cpu):.1f}x its share of the CPU")


def typed(folder: Path, runs: int, baseline: str | None) -> None:
    def compare(expected: str, arguments: tuple[str, ...]) -> tuple[Cost, Cost]:
        def other(number: int) -> Cost:
            if baseline:
                return check(*arguments, folder=folder, expected=expected, python=baseline)
            return succeed(sys.executable, "-c", "", folder=folder)

        ours = typical(3 * runs, lambda _: check(*arguments, folder=folder, expected=expected))
        return ours, typical(3 * runs, other)

    for work, (expected, arguments) in TYPED.items():
        show(f"typed: {work}", *compare(expected, arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["freeze", "code", "typed"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--baseline", metavar="PYTHON")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(prefix="stackshake-bench-") as scratch:
        if "freeze" in options.parts:
            freeze(Path(scratch), options.runs)
        if "code" in options.parts:
            code(Path(scratch), options.runs)
        if "typed" in options.parts:
            typed(Path(scratch), options.runs, options.baseline)


if __name__ == "__main__":
    main()
