"""What clusters, registries and hosted runners answer that the tests' own do not."""

import contextlib
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from docker.errors import APIError

from stackshake.accelerators import pool
from stackshake.accelerators.cuda import parse_gpus
from stackshake.accelerators.pool import LeaseRequest, LocalCards
from stackshake.errors import RunnerError
from stackshake.runtimes import apptainer, slurm_allocation
from stackshake.runtimes.docker import transfers
from stackshake.runtimes.prefix import PrefixLauncher
from stackshake.runtimes.scheduled import ClusterSettings
from stackshake.util.progress import Progress
from stackshake.util.resources import PROBES, ROOT
from stand_ins import write

SLICED = "0, GPU-a, NVIDIA A100, 570.86.15, [N/A], [N/A], Default, Enabled"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on the PATH."""
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda name, text: write(tmp_path / "bin" / name, f"#!/bin/sh\n{text}\n").chmod(0o755)


def test_a_mig_slice_is_named_here_and_behind_a_scheduler(program, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1234,MIG-5678")
    monkeypatch.setattr(pool, "list_cards", lambda: parse_gpus(SLICED, ""))
    program("nvidia-smi", f'case "$1" in --query-gpu*) echo "{SLICED}";; esac')
    for source in (LocalCards(), PrefixLauncher(["env"], [sys.executable], ClusterSettings())):
        with source.lease(LeaseRequest(count=1)) as lease:
            assert not lease.devices and "it is in MIG mode" in lease.shortage


def test_an_allocation_s_cards_are_counted_for_each_node(program):
    details = """
     Nodes=a CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0,3),gpu:3g.40gb:1(IDX:4),nic:2(IDX:0-1)
     Nodes=b CPU_IDs=0 Mem=0 GRES=gpu:(null):1(IDX:1)
     Nodes=c CPU_IDs=0 Mem=0 GRES=gpu:0(IDX:)
     Nodes=d CPU_IDs=0 Mem=0 GRES="""
    program("scontrol", f'if [ "$2" = hostnames ]; then echo "$3"; else echo "{details}"; fi')
    cards = slurm_allocation.allocated_cards("1", None, os.environ)
    assert (cards.name, cards.by_node) == ("gpu", {"a": 3, "b": 1})
    assert (cards.most(), cards.most(avoid="a"), cards.most(node="d")) == (3, 1, 0)


def test_apptainer_is_given_a_digest_without_its_tag(program):
    program("apptainer", 'echo "$4" > "$3"')
    with open(apptainer.pull("registry.example:5000/team/a:1.0@sha256:00", Progress())) as file:
        assert file.read() == "docker://registry.example:5000/team/a@sha256:00\n"


@pytest.mark.parametrize(
    ("refusals", "outcome"),
    [
        (["manifest unknown"], None),
        (["denied: requested access to the resource is denied"], None),
        (["toomanyrequests: slow down", "received unexpected HTTP status: 502 Bad Gateway"], "found"),
        (["received unexpected HTTP status: 503 Service Unavailable"] * 3, "503"),
        (["denied: Your authorization token has expired"], "`docker login registry.example`"),
        (["x509: certificate signed by unknown authority"], "x509"),
    ],
)
def test_only_a_registry_that_says_so_lacks_an_image(program, monkeypatch, refusals, outcome):
    monkeypatch.setattr(transfers, "_PAUSES", (0, 0))
    left = list(refusals)

    def inspect(reference, auth_config):
        if left:
            raise APIError("refused", SimpleNamespace(status_code=500), left.pop(0))
        return {"Descriptor": {"digest": "found"}}

    engine = SimpleNamespace(errors=contextlib.nullcontext, api=SimpleNamespace(inspect_distribution=inspect))
    if outcome in (None, "found"):
        assert transfers.look_up(engine, "registry.example/a:1") == (outcome and "registry.example/a@found")
    else:
        with pytest.raises(RunnerError, match=outcome):
            transfers.look_up(engine, "registry.example/a:1")
    assert not left


@pytest.mark.parametrize(
    ("on_the_node", "idle_ticks", "throttled", "crowded"),
    [(60, 100, 0, False), (60, 0, 0, True), (200, 100, 0, True), (1, 100, 5, True), (1, 0, 0, False)],
)
def test_a_job_with_four_of_64_cores_is_crowded_only_if_those_are(
    monkeypatch, on_the_node, idle_ticks, throttled, crowded
):
    monkeypatch.syspath_prepend(PROBES)
    from inside import system

    def kernel(idle, total, throttled):
        files = {
            "/proc/loadavg": f"0 0 0 {on_the_node}/999 1",
            "/proc/stat": "".join(f"cpu{core} {total - idle} 0 0 {idle} 0 0 0 0\n" for core in range(64)),
            "/proc/self/cgroup": "0::/job/step\n",
            "/sys/fs/cgroup/job/cpu.stat": f"nr_periods 9\nnr_throttled {throttled}\n",
        }
        monkeypatch.setattr(system, "read", lambda path: files.get(path, ""))

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6, 7})
    kernel(0, 0, 0)
    meter = system.LoadMeter()
    kernel(idle_ticks, 100, throttled)
    load = meter.sample()
    assert (load["runnable"] >= load["cores"]) == crowded


def test_ci_installs_the_registry_for_an_ordinary_user_too(program, tmp_path):
    program("id", "echo 1001")
    program(
        "sudo", f'echo "$*" >> {tmp_path}/as-root; case "$1" in tee) while read -r line; do :; done;; esac'
    )
    program("dirname", f"echo {tmp_path}/bin")
    program("python3", "exit 42")
    done = subprocess.run(
        [shutil.which("bash"), ROOT / ".ci/run"],
        env={"PATH": f"{tmp_path}/bin"},
        capture_output=True,
        text=True,
    )
    (install,) = (line for line in (tmp_path / "as-root").read_text().splitlines() if " install " in line)
    assert done.returncode == 42 and "Not root" in done.stderr
    assert "docker-registry" in install.split() and "slurmd" not in install
