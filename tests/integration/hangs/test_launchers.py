"""A rank that sleeps is found under each real launcher, and in namespaces of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hanging_jobs import STAGED_JOB, free_port, rank_pids, running
from stackshake.hangs.capture import capture
from stackshake.hangs.judgement import judge

pytestmark = pytest.mark.torch

RAY_JOB = """
import os, sys, time
import ray

@ray.remote(num_cpus=0)
class Worker:
    def train(self, rank, folder, port):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
        import torch.distributed as dist
        dist.init_process_group("gloo")
        with open(f"{folder}/sleeps.{rank}.pid", "w") as file:
            file.write(str(os.getpid()))
        if rank == 1:
            wait_for_rollouts()
        dist.barrier()

def wait_for_rollouts():
    time.sleep(3600)

ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
workers = [Worker.remote() for _ in range(2)]
ray.get([worker.train.remote(rank, *sys.argv[1:]) for rank, worker in enumerate(workers)])
"""
# A private network, process table and /tmp/job, as a container has them.
ISOLATED = ["unshare", "--pid", "--net", "--mount", "--fork", "--kill-child", "--mount-proc"]


def need_namespaces():
    if os.geteuid() or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this needs root, and namespaces")


def need(python, module):
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    if subprocess.run([python, "-c", code]).returncode:
        pytest.skip(f"the stack has no {module}")


def assert_rank_1_is_named(done, pid=None):
    document = json.loads(done.stdout)
    assert (done.returncode, document["failure"]) == (1, "collective-timeout"), document["jobs"]
    (culprit,) = document["culprits"]
    assert culprit["rank"] == 1 and culprit["where"].endswith("in wait_for_rollouts")
    assert pid in (None, culprit["pid"]) and len(document["jobs"]) == 1


def launch(launcher, job):
    port = free_port()
    return {
        "torch.distributed.run": ["-m", launcher, "--nproc-per-node=2", f"--master-port={port}", *job],
        "torch.multiprocessing": [*job, "--spawn"],
        "accelerate": [
            *("-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"),
            *(f"--main_process_port={port}", *job),
        ],
        "deepspeed": [
            "-m",
            "deepspeed.launcher.runner",
            "--num_gpus=2",
            f"--master_port={port}",
            "--no_local_rank",
            *job,
        ],
    }[launcher]


@pytest.mark.parametrize(
    "launcher",
    [
        "torch.multiprocessing",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("accelerate", "deepspeed")),
    ],
)
def test_under_a_launcher(launcher, stack_python, tmp_path, cli):
    need(stack_python, launcher.partition(".")[0])
    command = [stack_python, *launch(launcher, [STAGED_JOB, tmp_path, "sleeps"])]
    with running(command, tmp_path / "log", {"HOME": str(tmp_path)}) as job:
        ranks = rank_pids(tmp_path, "sleeps", 2)
        time.sleep(1)
        assert_rank_1_is_named(cli("hang", job.pid, "--json", "--seconds", 2), ranks[1])


def test_torchrun_in_a_container_from_the_host_and_from_inside(stack_python, tmp_path, cli):
    need_namespaces()
    (inner := tmp_path / "inner").mkdir()
    prepare = f'ip link set lo up; mount -t tmpfs none {inner}; cp {STAGED_JOB} {inner}; exec "$@"'
    torchrun = launch("torch.distributed.run", [inner / STAGED_JOB.name, tmp_path, "polls"])
    with running([*ISOLATED, "sh", "-ec", prepare, "sh", stack_python, *torchrun], tmp_path / "log") as job:
        inner_pids = rank_pids(tmp_path, "polls", 2)
        time.sleep(1)
        outside = json.loads(cli("hang", job.pid, "--json", "--seconds", 2).stdout)
        first = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[0]
        enter = ["nsenter", "--target", first, "--pid", "--mount"]
        look = [sys.executable, "-m", "stackshake", "hang", "--json", "--seconds", "2"]
        inside = json.loads(subprocess.run([*enter, *look], capture_output=True).stdout)
    for document in (outside, inside):
        (culprit,) = document["culprits"]
        assert culprit["rank"] == 1 and "polls in a loop" in document["detail"]
        assert (culprit["pid"] == inner_pids[1]) == (document is inside)


@pytest.mark.parametrize(
    ("options", "missing", "words"),
    [
        (["--node-rank=0"], [1], "only 1 of 2 have joined"),
        pytest.param(["--node-rank=1"], [0], "nobody listens", marks=pytest.mark.slow),
        pytest.param(
            ["--node-rank=1", "--master-addr=10.9.9.9"], [0], "cannot connect", marks=pytest.mark.slow
        ),
        pytest.param(
            ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:29400"],
            [],
            "only 1 of 2",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_torchrun_waits_for_a_node_that_never_comes(options, missing, words, stack_python, tmp_path):
    need_namespaces()
    torchrun = [stack_python, "-m", "torch.distributed.run", "--nnodes=2", *options, STAGED_JOB]
    with running(
        [*ISOLATED, "sh", "-ec", 'ip link set lo up; exec "$@"', "sh", *torchrun], tmp_path / "log"
    ) as job:
        deadline = time.monotonic() + 120
        while (
            verdict := judge(capture([job.pid], 3)).verdicts[0]
        ).answer != "hung":  # it imports torch first
            assert time.monotonic() < deadline, verdict
    assert verdict.failure == "rendezvous-timeout" and words in verdict.detail
    assert [culprit.rank for culprit in verdict.culprits] == missing


@pytest.mark.slow
def test_under_ray(stack_python, tmp_path, cli):
    need_namespaces()
    need(stack_python, "ray")
    (tmp_path / "job.py").write_text(RAY_JOB)
    prepare = 'ip link set lo up; mount -t tmpfs none /mnt; RAY_TMPDIR=/mnt exec "$@"'
    command = [*ISOLATED, "sh", "-ec", prepare, "sh", stack_python, tmp_path / "job.py", tmp_path, 29500]
    with running(command, tmp_path / "log", {"RAY_USAGE_STATS_ENABLED": "0", "HOME": str(tmp_path)}) as job:
        rank_pids(tmp_path, "sleeps", 2)
        time.sleep(1)
        assert_rank_1_is_named(cli("hang", job.pid, "--json", "--seconds", 3))
