"""Starting jobs for `hang` to look at, and ending all their processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from stackshake.hangs import procfs
from stackshake.hangs.choice import chosen
from stand_ins import eventually

STAGED_JOB = Path(__file__).parent / "integration/hangs/staged_job.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def running(command, log, env=(), **options):
    """Launchers put their ranks into sessions of their own, so the whole tree is ended by its pids."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | LOOPBACK | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **options,
        )
    try:
        yield process
    except BaseException:
        print(Path(log).read_text(errors="replace")[-3000:])
        raise
    finally:
        if process.poll() is None:
            for pid in chosen([process.pid], procfs.process_table()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def rank_pids(folder, name, world):
    """The pid of each rank of a staged job, once all have come to the place that the job is about."""
    files = [folder / f"{name}.{rank}.pid" for rank in range(world)]
    eventually(lambda: all(file.exists() and file.read_text() for file in files), 300)
    return [int(file.read_text()) for file in files]


@contextlib.contextmanager
def forked(python, folder, worlds):
    """Staged jobs by name, each as its parent's pid and its ranks' pids."""
    jobs = [f"{name}:{world}" for name, world in worlds.items()]
    with running(
        [python, STAGED_JOB, folder, "--fork", *jobs], folder / "log", {"HF_TOKEN": "s3cr3t-in-env"}
    ):
        ranks = {name: rank_pids(folder, name, world) for name, world in worlds.items()}
        eventually(lambda: (folder / "parents.json").exists() and (folder / "parents.json").read_text())
        parents = json.loads((folder / "parents.json").read_text())
        yield {name: (parents[name], ranks[name]) for name in worlds}
