"""A cold install of one stack under the `venv` runtime, against uv alone on the same lock. It needs 15 GB."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from commands import report, stackshake

from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import Lock, requirements
from stackshake.locking.resolver import uv_program
from stackshake.locking.store import LockStore
from stackshake.locking.wheel_cache import WheelCache
from stackshake.matrix.load import load_matrix
from stackshake.matrix.model import Stack
from stackshake.runtimes.choose import venv_runtime
from stackshake.util.progress import Progress

ROUNDS = 3


def ours(stack: Stack, lock: Lock, folder: Path) -> None:
    os.environ["STACKSHAKE_CACHE"] = str(folder)
    runtime = venv_runtime(Progress())
    plan = runtime.plan(stack, lock)
    runtime.install(plan, list(plan.layers.values()), WheelCache(user_indexes(), Progress()))
    runtime.close()


def uv_alone(stack: Stack, lock: Lock, folder: Path) -> None:
    uv = [uv_program(), "--quiet", "--system-certs", "--cache-dir", str(folder / "cache")]
    index = {"UV_DEFAULT_INDEX": url} if (url := user_indexes().default) else {}
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--python", folder / "venv", "--no-deps", "--require-hashes", "-r", "-"],
        input=requirements(lock.pins).encode(),
        env=os.environ | index,
        check=True,
    )


def measure(folder: Path) -> None:
    file, python = folder / "matrix.yaml", "{}.{}".format(*sys.version_info)
    file.write_text(f"stacks: [{{vllm: 0.10.2, python: {python}}}]")
    stackshake(folder, "lock")
    (stack,) = load_matrix(file).stacks
    lock = LockStore(folder).find(stack, os.uname().machine)
    assert lock
    seconds: dict[object, list[float]] = {ours: [], uv_alone: []}
    for install in (ours, uv_alone) * ROUNDS:
        os.sync()  # so that neither pays for what the other wrote
        started = time.monotonic()
        install(stack, lock, folder / "install")
        seconds[install].append(time.monotonic() - started)
        shutil.rmtree(folder / "install")
    mine, theirs = map(statistics.median, seconds.values())
    report(
        "cold install of one stack under venv",
        f"{mine:.0f} s against {theirs:.0f} s, {mine / theirs:.2f} of uv's time (target: 1.5)",
    )
