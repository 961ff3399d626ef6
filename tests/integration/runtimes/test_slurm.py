"""Whole runs on a real Slurm. The stacks and the cards are stand-ins, so no verdict is a `pass`."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurm_cluster import ADDRESSES
from stackshake.matrix.load import load_matrix
from stackshake.matrix.select import select
from stackshake.pipeline.run import RunOptions, run_matrix
from stackshake.probing.values import ProbeOptions
from stackshake.results.store import load_cell
from stackshake.runtimes.choose import RuntimeOptions
from stackshake.runtimes.slurm import SlurmLauncher
from stackshake.util.progress import Progress
from stand_ins import DRIVER, compile_library, eventually, small_stack, write

pytestmark = pytest.mark.xdist_group("slurm")

PROBE = """
import os, pathlib, socket, time
KIND = "both"
RUNS_ON = "{runs_on}"
DEADLINE = 100

def run(rank):
    if os.environ.get("HANG"):
        pathlib.Path(os.environ["HANG"]).touch()
        time.sleep(100)
    names = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "SLURM_JOB_PARTITION", "NCCL_DEBUG_OF_THE_USER")
    return {{"ranks": rank.exchange([socket.gethostname(), *map(os.environ.get, names)]), "host": rank.host}}
"""


@pytest.fixture
def run(cluster, tmp_path):
    """Runs one `interpreter` stack, and its pair with itself, by default with only the probe `mine`."""

    def run(settings, runs_on="cpu", pairs="all", more="", only=("mine",), **env):
        small_stack(tmp_path / "stack")
        write(tmp_path / "mine.py", PROBE.format(runs_on=runs_on))
        stack = {
            "name": "a",
            "interpreter": sys.executable,
            "env": {"PYTHONPATH": str(tmp_path / "stack"), **env},
        }
        text = f"stacks: [{json.dumps(stack)}]\npairs: {pairs}\nprobes: [mine.py]\n{more}"
        matrix = load_matrix(write(tmp_path / "matrix.yaml", text))
        options = RunOptions(results=tmp_path / "results", probing=ProbeOptions(only=only))
        where = RuntimeOptions(runtime="slurm", settings=settings)
        return run_matrix(matrix, select(matrix), where, options, Progress())

    return run


@pytest.fixture
def on_cards(run, cluster, tmp_path, monkeypatch):
    by_node = "char name[64]; gethostname(name, 64); memset(uuid, device + 2 * name[4], 16)"
    driver = "#include <unistd.h>\n" + DRIVER.replace("memset(uuid, device, 16)", by_node)
    libraries = compile_library(tmp_path / "driver/libcuda.so.1", driver).parent
    monkeypatch.setenv("PATH", f"{cluster.folder}/cards:{os.environ['PATH']}")
    monkeypatch.setenv("NCCL_DEBUG_OF_THE_USER", "stays out")
    return lambda settings, **more: run(settings, "cards", LD_LIBRARY_PATH=str(libraries), **more)


def mine(cell):
    assert (cell.verdict, cell.probes[-1].status) == ("partial", "pass"), cell.detail
    return cell.probes[-1].data


def test_from_a_login_node_slurm_picks_the_cards_and_a_pair_takes_two_nodes(on_cards, cluster, tmp_path):
    stack, pair = on_cards({"gres": "gpu", "nodes": "2", "partition": "urgent", "cpu-partition": "urgent"})
    assert stack.hardware.label.startswith("2x NVIDIA A800, driver 570.86.15")
    node = stack.sides["stack"].node
    assert mine(stack)["devices"] == [f"GPU-{node}-0", f"GPU-{node}-1"]
    server, trainer = (pair.sides[role].node for role in ("server", "trainer"))
    assert {server, trainer} == {"node1", "node2"}
    assert mine(pair)["devices"] == [f"GPU-{server}-0", f"GPU-{trainer}-0"]
    assert (mine(pair)["host"], mine(pair)["transport"]) == (ADDRESSES[server], "unknown")
    assert [(rank[0], *rank[3:]) for rank in mine(pair)["ranks"]] == [
        (each, "urgent", None) for each in (server, trainer)
    ]
    assert load_cell(tmp_path / "results", "pair", pair.id, pair.hardware).sides["server"].node == server
    eventually(lambda: not cluster.jobs())


def test_a_pair_on_one_host_shares_one_job_and_each_side_takes_its_own_card(on_cards):
    _, pair = on_cards({"gres": "gpu:2"}, more="topology: one-host")
    first, second = mine(pair)["ranks"]
    assert (pair.topology, first[1], second[1]) == ("one-host", "0", "1")
    assert (first[0], first[2]) == (second[0], second[2])


@pytest.mark.parametrize(
    "allocation",
    [["--gres=gpu:2"], ["--gpus=4"], ["--exclusive"], ["--gpus-per-task=1"]],
    indirect=True,
    ids=str,
)
def test_inside_an_allocation_every_sandbox_is_a_step_of_it(on_cards, allocation):
    stack, pair = on_cards({"nodes": "1"})
    assert {rank[2] for cell in (stack, pair) for rank in mine(cell)["ranks"]} == {allocation}
    node = pair.sides["server"].node
    assert mine(pair)["devices"] == [f"GPU-{node}-0", f"GPU-{node}-1"]
    assert [rank[1] for rank in mine(stack)["ranks"]] == ["0,1", "0,1"]  # as Slurm sets it for the step


@pytest.mark.parametrize("allocation", [["--gres=gpu:1"]], indirect=True)
def test_a_pair_takes_both_nodes_of_an_allocation_with_one_card_on_each(on_cards, allocation):
    _, pair = on_cards({}, only=("imports", "mine"))
    assert sorted(mine(pair)["devices"]) == ["GPU-node1-0", "GPU-node2-0"]


def test_nodes_with_one_card_serve_a_pair_if_there_are_two_of_them(on_cards):
    stack, pair = on_cards({"gres": "single"}, only=("imports", "mine"))
    assert stack.hardware.count == 1
    assert sorted(mine(pair)["devices"]) == ["GPU-node1-0", "GPU-node2-0"]
    assert not SlurmLauncher({"gres": "single", "partition": "small"}, Progress()).spreads_cards


def test_the_options_for_nodes_with_cards_stay_out_of_the_cpu_partition(on_cards):
    (stack,) = on_cards({"gres": "gpu", "constraint": "a800", "cpu-partition": "small"}, pairs="none")
    assert mine(stack)["devices"] == ["GPU-node1-0", "GPU-node1-1"]


def test_under_pyxis_a_node_imports_an_image_once(cluster, tmp_path, monkeypatch):
    enroot = f'#!/bin/sh\necho "$(hostname) $4" >> {tmp_path}/imports\n[ -z "$ENROOT_FAILS" ] && touch "$3"\n'
    write(tmp_path / "bin/enroot", enroot).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    launcher, digest = SlurmLauncher({"container": "pyxis", "partition": "small"}, Progress()), "sha256:00"
    (file,) = {launcher.pull(f"registry.example:5000/team/a:1@{digest}", Progress()) for _ in range(2)}
    assert file.endswith(".sqsh") and os.path.exists(file)
    assert (tmp_path / "imports").read_text() == f"node2 docker://registry.example:5000#team/a:{digest}\n"
    monkeypatch.setenv("ENROOT_FAILS", "1")
    assert launcher.pull(f"team/a@{digest}", Progress()) == f"team/a:{digest}"


@pytest.mark.parametrize("allocation", [[]], indirect=True)
def test_an_allocation_without_cards_leaves_those_of_its_nodes_alone(on_cards, allocation):
    (stack,) = on_cards({}, pairs="none")
    assert (stack.verdict, stack.hardware.accelerator) == ("untested", None)


def test_another_kind_of_card_on_the_second_node_is_an_error(on_cards, cluster):
    cluster.set_model("node2", "NVIDIA H100")
    try:
        cells = on_cards({"gres": "gpu", "nodes": "2"})
    finally:
        cluster.set_model("node2", "NVIDIA A800")
    assert cells[1].verdict == "error"
    assert "hold it to one kind of node" in cells[1].detail


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"partition": "stopped", "queue-timeout": "3"}, "is PENDING (PartitionDown)"),
        ({"partition": "none"}, "invalid partition specified: none"),
        ({"gres": "gpu"}, "needs 2 devices, and can use 0; there is no nvidia-smi"),
    ],
)
def test_what_slurm_does_not_give_is_an_error_with_its_reason(run, cluster, settings, reason):
    cells = run(settings)
    assert [(cell.verdict, reason in cell.detail) for cell in cells] == [("error", True)] * 2, cells[0].detail
    eventually(lambda: not cluster.jobs())


@pytest.mark.parametrize("reason", ["PREEMPT", "NODE_FAIL"])
def test_a_preemption_or_a_lost_node_is_an_error_with_its_reason(run, cluster, tmp_path, reason):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, {}, pairs="none", HANG=str(tmp_path / "hangs"))
        eventually((tmp_path / "hangs").exists, 90)
        if reason == "PREEMPT":
            cluster.run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
        else:
            node = f"nodename={cluster.jobs('%N')[0]}"
            cluster.run("scontrol", "update", node, "state=down", "reason=test")
            cluster.run("scontrol", "update", node, "state=resume")
        (cell,) = running.result()
    assert (cell.verdict, reason in cell.detail) == ("error", True), cell.detail
    eventually(cluster.is_idle, 90)


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_is_still_queued_ends_with_the_run(cluster, tmp_path, fate):
    write(tmp_path / "matrix.yaml", f"stacks: [{{interpreter: {sys.executable}}}]")
    command = [sys.executable, "-m", "stackshake", "matrix", "--runtime=slurm", "--set=partition=stopped"]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        try:
            eventually(cluster.jobs, 90)
        finally:
            process.send_signal(fate)
    eventually(lambda: not cluster.jobs())
    assert process.returncode == (130 if fate == signal.SIGINT else -9)
