"""Time and peak memory of `stackshake check`, beside the start of a bare interpreter in the same run.

    python benchmarks/check.py [--runs 9]

Each figure is a median. The run fails if an answer is not the one that is expected.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from explain import measure

LOCK = Path(__file__).resolve().parents[1] / "locks/cuda-py3.11-vllm0.11.0.x86_64.txt"
CASES: dict[str, tuple[str, tuple[object, ...]]] = {
    "a stack with no known problem": ("no-known-problem", ("trl 0.26.0 vllm 0.11.0",)),
    "a stack that breaks": ("breaks", ("trl 0.23.1 vllm 0.12.0",)),
    "a lock of 140 packages": ("no-known-problem", (LOCK,)),
    "ms-swift, with its TRL left open": ("breaks", ("ms-swift 3.10.3 vllm 0.35.0",)),
    "a pair with several breaks": ("breaks", ("trl 1.20.0 vllm 0.11.0", "--server", "trl 0.18.2 vllm 0.8.5")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=9)
    runs = range(parser.parse_args().runs)
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        for name, (expected, arguments) in CASES.items():
            command = ("-m", "stackshake", "check", *arguments, "--json")
            if json.loads(measure(*command)[2])["answer"] != expected:
                raise SystemExit(f"{name}: the answer is not {expected}")
            ours, bare = zip(*((measure(*command), measure("-c", "pass")) for _ in runs), strict=True)
            seconds, base = (statistics.median(each[0] for each in side) for side in (ours, bare))
            peak = max(each[1] for each in ours)
            print(f"{name:<34}{seconds:6.2f} s  {seconds / base:5.1f} x baseline  {peak:4.0f} MB")


if __name__ == "__main__":
    main()
