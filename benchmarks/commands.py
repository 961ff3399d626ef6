"""Timing stackshake's commands, and printing figures."""

import os
import subprocess
import sys
import time
from pathlib import Path


def stackshake(folder: Path, *arguments: str, training: bool = False) -> tuple[float, str]:
    """The seconds and the output of a command that runs in `folder`, with a cache of its own there.

    `engine` and `rollout` run only with `training`.
    """
    program = ["-m", "stackshake"]
    if arguments[0] == "matrix" and not training:
        program = [str(Path(__file__).with_name("without_training.py"))]
    # No card is visible, so that both sides run the probes on CPU alone.
    env = {**os.environ, "STACKSHAKE_CACHE": str(folder / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, *program, *arguments],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode > 1:
        sys.exit(f"stackshake {arguments[0]} exited with {done.returncode}")
    return time.monotonic() - started, done.stdout


def report(work: str, figure: str) -> None:
    print(f"{work}: {figure}", flush=True)


def compare(work: str, ours: float, baseline: float, target: str) -> None:
    report(work, f"{ours:.0f} s against {baseline:.0f} s, {baseline / ours:.2f}x as fast (target: {target})")
