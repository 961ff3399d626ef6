"""Time and peak memory of `stackshake explain`, each as a ratio to a baseline in the same run.

    python benchmarks/explain.py [--megabytes 100]

An ordinary report is compared with `stackshake --version`; a large log with a Python that only decodes and
lower-cases it. Each log hides a version and a failure in its middle, and the run fails if they are not found.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

REPORT = Path(__file__).resolve().parents[1] / "tests/unit/reports/samples/origin-rollout.txt"
BASELINE = (
    "import sys\nf = open(sys.argv[1], errors='replace')\nwhile b := f.read(1 << 20): b.lower().split()"
)
NEEDLE = "vLLM is using nccl==2.27.3\nNCCL WARN Duplicate GPU detected : rank 1 and rank 0\n"


def training_log(rng: random.Random) -> str:
    n = rng.randrange(10**6)
    return (
        f"\x1b[36m(Worker pid={n})\x1b[0m INFO 05-02 09:12:44 [loggers.py:127] Throughput: {n / 7:.1f}\n"
        f"node-a:{n}:{n} [0] NCCL INFO Channel {n % 32:02d}/0 : 0[0] -> 1[1] via P2P/IPC\n"
        f"node-a:{n}:{n} [0] NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file\n"
        f'[rank{n % 8}]:   File "/lib/python3.11/site-packages/torch/_ops.py", line 1773, in f\n'
        f"{{'loss': {rng.random():.4f}, 'completion': '{rng.getrandbits(256):x}'}}\n"
    )


SHAPES: dict[str, Callable[[random.Random], str]] = {
    "training log": training_log,
    "the same, on one line": lambda rng: training_log(rng).replace("\n", " "),
    "one endless word": lambda rng: "a" * 400,
    "versions and near misses": lambda rng: (
        f"torch 2.{rng.randrange(99)}.{rng.randrange(99)} NCCL WARN frame #1: c10 "
    ),
}


def write_log(path: Path, shape: Callable[[random.Random], str], megabytes: int) -> None:
    rng = random.Random(0)
    block = "".join(shape(rng) for _ in range(20_000)).encode()[: 10**6]
    needle = NEEDLE if b"\n" in block else NEEDLE.replace("\n", " ")
    with path.open("wb") as stream:
        for number in range(megabytes):
            stream.write(block + (f" {needle}".encode() if number == megabytes // 2 else b""))


def measure(*arguments: object) -> tuple[float, float, bytes]:
    """Seconds, peak megabytes and output."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=100)
    largest = parser.parse_args().megabytes
    ours, base = (
        statistics.median(measure("-m", "stackshake", *arguments)[0] for _ in range(7))
        for arguments in (("explain", REPORT), ("--version",))
    )
    print(f"{'ordinary report':<34}{ours:6.2f} s  {ours / base:5.1f} x baseline")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "large.log")
        for name, shape in SHAPES.items():
            for megabytes in (largest // 4, largest):
                write_log(log, shape, megabytes)
                seconds, peak, output = measure("-m", "stackshake", "explain", log, "--json")
                reading = json.loads(output)
                if reading["versions"]["nccl"]["value"] != "2.27.3" or not reading["failures"]:
                    raise SystemExit(f"{name}: what the middle of the log holds was missed")
                ratio = seconds / measure("-c", BASELINE, log)[0]
                label = f"{name}, {megabytes} MB"
                print(f"{label:<34}{seconds:6.2f} s  {ratio:5.1f} x baseline  {peak:4.0f} MB")


if __name__ == "__main__":
    main()
