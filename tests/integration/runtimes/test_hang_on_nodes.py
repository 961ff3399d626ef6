"""`hang` on each node of a real Slurm and a real Kubernetes, and the captures judged together."""

import io
import json
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from hanging_jobs import STAGED_JOB, rank_pids, running
from stackshake.hangs import spy
from stand_ins import eventually

PYTHON = "/opt/env/bin/python"
# The tests' image has no torch. This one waits in torch's file for a byte from the other rank.
C10D = "def all_reduce(peer):\n    peer.recv(1)\n"
TRAIN = """
import os, queue, socket
from torch.distributed import distributed_c10d as dist

def wait_for_rollouts():
    queue.Queue().get()

if os.environ["RANK"] == "0":
    listener = socket.create_server(("", 29500))
    print("listening", flush=True)
    dist.all_reduce(listener.accept()[0])
else:
    peer = socket.create_connection((os.environ["MASTER_ADDR"], 29500))
    print("connected", flush=True)
    wait_for_rollouts()
"""
LIST_MODULES = """
import os, sys
from stackshake.cli import run
run(["hang", str(os.getpid()), "--seconds", "1", "--json"])
for module in list(sys.modules.values()):
    print(getattr(module, "__file__", ""))
"""


def assert_rank_1_is_named(done, host):
    document = json.loads(done.stdout)
    (culprit,) = document["culprits"]
    assert (done.returncode, culprit["rank"], culprit["host"]) == (1, 1, host)
    assert culprit["where"].endswith("in wait_for_rollouts")


@pytest.mark.torch
@pytest.mark.xdist_group("slurm")
def test_srun_overlap(allocation, stack_python, tmp_path, cli):
    """The tests' nodes share one table of processes, so each look is given the pid of its own node's rank."""
    step = ["srun", f"--jobid={allocation}", "--overlap", "--nodes=2", "--ntasks=2", "--ntasks-per-node=1"]
    env = {"MASTER_ADDR": "node1", "MASTER_PORT": "29500", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "eth0"}
    rank = ["sh", "-c", 'RANK=$SLURM_PROCID exec "$@"', "sh", stack_python, STAGED_JOB, tmp_path, "sleeps"]
    with running([*step, *rank], tmp_path / "log", env):
        rank_pids(tmp_path, "sleeps", 2)
        time.sleep(1)
        pid = f"$(cat {tmp_path}/sleeps.$SLURM_PROCID.pid)"
        look = f"{sys.executable} -m stackshake hang --json --seconds 2 {pid}"
        saved = subprocess.run([*step, "sh", "-c", look], capture_output=True, text=True, timeout=200)
    assert [json.loads(line)["answer"] for line in saved.stdout.splitlines()] == ["unknown"] * 2, saved.stderr
    (tmp_path / "nodes.json").write_text(saved.stdout)
    assert_rank_1_is_named(cli("hang", "nodes.json", "--json"), "node2")


def archive():
    """stackshake, the libraries that `hang` imports, py-spy and the job, as `kubectl cp` sends them."""
    files = subprocess.check_output([sys.executable, "-c", LIST_MODULES], text=True)
    packages = set(re.findall(r"^(.*/(?:site-packages/\w+(?:\.py)?|src/stackshake))(?:/|$)", files, re.M))
    extensions = re.findall(r"^.*/site-packages/.*\.so$", files, re.M)
    linked = subprocess.run(["ldd", spy.program(), *extensions], capture_output=True, text=True).stdout
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as tar:
        for path in (*packages, spy.program(), *set(re.findall(r"=> (/\S+)", linked))):
            tar.add(path, f"tools/{Path(path).name}")
        job = {"train.py": TRAIN, "torch/__init__.py": "", "torch/distributed/distributed_c10d.py": C10D}
        for name, text in job.items():
            member = tarfile.TarInfo(name if name == "train.py" else f"site-packages/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.mark.xdist_group("kubernetes")
def test_kubectl_exec(kubernetes, tmp_path, cli):
    kubectl = [kubernetes.folder / "bin/kubectl", f"--kubeconfig={kubernetes.folder}/admin", "exec", "-i"]
    paths = {
        "PYTHONPATH": "/tmp/tools:/tmp/site-packages",
        "PATH": "/bin:/tmp/tools",
        "LD_LIBRARY_PATH": "/tmp/tools",
    }
    for node in kubernetes.nodes:
        container = {
            "name": "job",
            "image": kubernetes.image,
            "command": [PYTHON, "-c", "import signal; signal.pause()"],
        }
        container["env"] = [{"name": name, "value": value} for name, value in paths.items()]
        spec = {"nodeName": node, "containers": [container], "automountServiceAccountToken": False}
        kubernetes.create("Pod", metadata={"name": f"on-{node}"}, spec=spec)
    eventually(lambda: len(kubernetes.pods("Running")) == 2, 180)
    address = next(
        pod["status"]["podIP"] for pod in kubernetes.pods() if pod["metadata"]["name"] == "on-node1"
    )
    content, unpack = (
        archive(),
        "import sys, tarfile; tarfile.open(fileobj=sys.stdin.buffer, mode='r|').extractall('/tmp')",
    )
    for rank, node in enumerate(kubernetes.nodes):
        pod = [*kubectl, f"on-{node}", "--"]
        subprocess.run([*pod, PYTHON, "-c", unpack], input=content, check=True)
        variables = f"RANK={rank} WORLD_SIZE=2 MASTER_ADDR={address} MASTER_PORT=29500"
        # The job writes one line when it is there, and outlives this shell.
        start = f"({variables} {PYTHON} /tmp/train.py 2>&1 < /dev/null &) | {{ read line; echo $line; }}"
        said = subprocess.run([*pod, "sh", "-c", start], input=b"", capture_output=True, timeout=100).stdout
        assert said.strip() in (b"listening", b"connected")
    for node in kubernetes.nodes:
        look = [*kubectl, f"on-{node}", "--", PYTHON, "-m", "stackshake", "hang", "--json", "--seconds", "2"]
        saved = subprocess.run(look, input="", capture_output=True, text=True, timeout=200)
        assert saved.returncode == 3 and saved.stdout, saved.stderr
        (tmp_path / f"{node}.json").write_text(saved.stdout)
    assert_rank_1_is_named(cli("hang", "node1.json", "node2.json", "--json"), "on-node2")
