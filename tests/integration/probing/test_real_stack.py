"""The probes on real torch and vLLM, on CPU. One fork server serves the whole file."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stackshake.catalogue.probes import ProbeSpec
from stackshake.probing.cell import CellProbeRun, FaultInjection
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import start_fork_server
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment
from stackshake.util.resources import ROOT
from stand_ins import by_name, write

pytestmark = pytest.mark.torch

# Runs a built-in probe after the change that the variable CHANGE names.
CHANGED = """
    import importlib, os, types
    import torch, torch.distributed as dist
    from inside import weights

    def corrupt(name):
        real = getattr(dist, name)
        def call(first, *args, **kwargs):
            real(first, *args, **kwargs)
            tensor = first[-1] if isinstance(first, list) else first
            if len(tensor) > 1:
                tensor[-1] += 1
        setattr(dist, name, call)

    def corrupt_the_store():
        real = dist.TCPStore
        class Store(real):
            def get(self, key):
                return real.get(self, key)[::-1]
        dist.TCPStore = Store

    def communicator(sends):
        def make(rank, group):
            def broadcast(tensor, src):
                if sends:
                    tensor.copy_(group.broadcast_obj(tensor, src=src))
            return types.SimpleNamespace(group=group, broadcast=broadcast)
        weights._communicator = make

    def another_barrier(rank):
        from vllm.distributed.utils import StatelessProcessGroup
        if rank.rank == 0:
            StatelessProcessGroup.barrier = lambda self: self.store.get("a key that the peer never sets")

    def corrupt_products():
        real, calls = torch.Tensor.__matmul__, iter(range(9))
        torch.Tensor.__matmul__ = lambda a, b: real(a, b) + next(calls)

    def run(rank):
        eval(os.environ["CHANGE"])
        module, name = os.environ["PROBE"].split(":")
        rank.arguments["cards"] = 1
        return getattr(importlib.import_module(f"inside.{module}"), name)(rank)
"""


@pytest.fixture(scope="module")
def subject(stack_python):
    return InstalledStack("real", "cuda", HostEnvironment(stack_python))


@pytest.fixture(scope="module")
def run(subject, tmp_path_factory):
    probe = write(tmp_path_factory.mktemp("probe") / "changed.py", CHANGED)
    context = ProbeContext(Hardware(), ProbeOptions(probe_files=(probe,)))
    side = start_fork_server(context, subject, ("torch", "vllm"))

    def run(code, change="None", ranks=2, deadline=None, **env):
        cell = CellProbeRun(
            context,
            {"stack": side},
            FaultInjection(ranks=ranks, victim=0, env={"PROBE": code, "CHANGE": change, **env}),
        )
        cell.run([ProbeSpec(name="it", code="file:0", vllm=True, deadline=deadline)])
        return cell.results["it"]

    yield run
    context.close()


@pytest.fixture(scope="module")
def prober():
    with Prober(Hardware(), ProbeOptions()) as prober:
        yield prober


def test_a_healthy_stack_without_a_gpu_is_partial(prober, subject):
    outcome = prober.stack(subject)
    assert outcome.verdict == "partial", outcome.detail
    passed = {probe.name for probe in outcome.probes if probe.status == "pass"}
    assert passed >= {
        "versions",
        "imports",
        "abi",
        "store",
        "gloo",
        "stateless-group",
        "collectives",
        "subgroups",
        "engine",
    }
    probes = by_name(outcome)
    assert {probes[name].detail for name in ("device", "nccl", "weight-sync")} == {"no GPU on this runner"}
    assert probes["collectives"].detail.startswith("on CPU only")
    assert probes["collectives"].data["bus_bandwidth_gb_s"]["all_reduce"] > 0
    assert probes["engine"].detail.startswith("on CPU only, tensor parallel size 2")
    assert "mocked" in probes["engine"].detail
    assert outcome.versions["stack"].keys() >= {"python", "torch", "vllm", "nccl", "cuda"}


@pytest.mark.slow
def test_many_handshakes_at_once_all_pass(prober, subject):
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: prober.pair(subject, subject), range(50)))
    assert {outcome.verdict for outcome in outcomes} == {"partial"}, {outcome.detail for outcome in outcomes}


@pytest.mark.slow
def test_fresh_ranks_give_the_verdicts_of_forked_ones(subject, stack_python):
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "absent0"}
    broken = replace(subject, id="broken", environment=HostEnvironment(stack_python, env))
    for fresh in (False, True):
        with Prober(Hardware(), ProbeOptions(only=("gloo",), fresh=fresh)) as prober:
            assert prober.pair(subject, subject).probes[0].status == "pass"
            assert prober.pair(broken, subject).probes[0].failure == "network-interface"


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("handshakes:store", "corrupt_the_store()"),
        ("handshakes:group", "corrupt('all_reduce')"),
        ("handshakes:subgroups", "corrupt('broadcast')"),
        ("collectives:probe", "corrupt('all_gather')"),
        ("collectives:probe", "corrupt('all_reduce')"),
        ("collectives:probe", "corrupt('broadcast')"),
        ("collectives:probe", "corrupt('recv')"),
        ("devices:probe", "corrupt_products()"),
        ("weights:weight_sync", "communicator(sends=False)"),
    ],
)
def test_wrong_values_are_caught(run, code, change):
    assert run(code, change).failure == "wrong-values"


@pytest.mark.parametrize(
    ("code", "change", "ranks"),
    [
        ("collectives:probe", "None", 3),
        ("devices:probe", "None", 1),
        ("weights:weight_sync", "communicator(sends=True)", 2),
    ],
)
def test_the_lines_that_cards_run_hold_on_cpu(run, code, change, ranks):
    result = run(code, change, ranks, deadline=60)
    assert result.status == "pass", result.log


def test_a_communicator_that_switched_itself_off_is_a_failure(run):
    assert run("weights:weight_sync", VLLM_NCCL_SO_PATH="/no/libnccl.so.2").failure == "communicator-disabled"


def test_a_barrier_in_which_one_rank_hangs_fails_though_the_other_returns(run):
    result = run("weights:stateless_group", "another_barrier(rank)", deadline=4)
    assert result.failure == "barrier-mismatch"
    assert "hung in barrier #1" in result.detail


def test_every_drill_is_named(cli, stack_python):
    done = cli("drill", "--python", stack_python, "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0, done.stdout
    cells = {cell["id"]: cell for cell in json.loads(done.stdout)["cells"]}
    assert cells.pop("duplicate-device")["verdict"] == "untested"
    assert len(cells) == 6
    assert all([probe["failure"] for probe in cell["probes"]] == [name] for name, cell in cells.items())
    (hang,) = cells["collective-timeout"]["probes"]
    assert hang["detail"] == "rank 2 never entered all_gather #5; ranks 0, 1 and 3 waited"
    assert "_do_something_else" in hang["log"].partition("rank 2: stack")[2]


def test_a_drill_that_meets_another_fault_is_missed(cli, stack_python):
    done = cli("drill", "rank-died", "--python", stack_python, env={"GLOO_SOCKET_IFNAME": "absent0"})
    assert done.returncode == 1
    assert "MISSED" in done.stdout
    assert "network-interface" in done.stdout


def test_the_probe_in_the_manual_works(subject, tmp_path):
    manual = (ROOT / "docs/probes.md").read_text()
    probe = write(tmp_path / "all_to_all.py", manual.split("```python\n")[1].split("```")[0])
    with Prober(Hardware(), ProbeOptions(probe_files=(probe,), only=("all_to_all",), ranks=3)) as prober:
        (result,) = prober.stack(subject).probes
    assert (result.status, result.detail) == ("pass", "on CPU only, 3 ranks")
