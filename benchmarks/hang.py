"""How long `stackshake hang` takes on a job with a sleeping rank, for 8 and for 64 processes.

    python benchmarks/hang.py --python /env/with/torch/bin/python [--ranks 8 64]

The ranks are real gloo ranks, forked from one Python so that they share its memory. The run fails if the
sleeping rank is not named. The baseline is the 30 minutes for which torch would let the others wait.
"""

import argparse
import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TORCH_TIMEOUT = 30 * 60
JOB = """
import os, sys, time
import torch, torch.distributed as dist

def train(rank, world):
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=world)
    dist.barrier()
    os.write(1, b"~")
    if rank == 1:
        time.sleep(3600)
    dist.all_gather([torch.zeros(1) for _ in range(world)], torch.ones(1))

for rank in range(int(sys.argv[1])):
    if not os.fork():
        os.environ.update(RANK=str(rank), WORLD_SIZE=sys.argv[1])
        train(rank, int(sys.argv[1]))
os.wait()
"""


def measure(python: str, ranks: int) -> tuple[float, float]:
    """The seconds that the command takes, on the clock and of processor time."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(JOB)
        command = [python, str(script), str(ranks), f"{folder}/store"]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        job = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True)
        try:
            assert job.stdout
            arrived = 0
            while arrived < ranks:
                letter = job.stdout.read(1)
                if not letter:
                    raise SystemExit("the job ended before it hung")
                if letter == b"~":  # gloo prints lines of its own
                    arrived += 1
            time.sleep(2)
            return look(job.pid)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()


def look(pid: int) -> tuple[float, float]:
    used, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "stackshake", "hang", str(pid), "--json"], capture_output=True
    )
    seconds, now = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    answer = json.loads(done.stdout)
    if [culprit["rank"] for culprit in answer["culprits"]] != [1]:
        raise SystemExit(f"the sleeping rank was not named: {answer['detail']}")
    return seconds, now.ru_utime + now.ru_stime - used.ru_utime - used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", required=True, help="a Python that has torch")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 64])
    options = parser.parse_args()
    print("| ranks | seconds | share of torch's wait | to the first | processor seconds | to the first |")
    print("|---|---|---|---|---|---|")
    first = None
    for ranks in options.ranks:
        seconds, processor = measure(options.python, ranks)
        first = first or (seconds, processor)
        print(
            f"| {ranks} | {seconds:.1f} | 1/{TORCH_TIMEOUT / seconds:.0f} | {seconds / first[0]:.1f} "
            f"| {processor:.1f} | {processor / first[1]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
