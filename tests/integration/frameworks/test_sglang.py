"""SGLang's own Python code on real torch, on CPU. Its kernels, which need a driver, are an empty package."""

import os
from dataclasses import replace

import pytest

from stackshake.frameworks import built_in
from stackshake.probing.cell import CellProbeRun
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import start_fork_server
from stackshake.probing.prober import Prober
from stackshake.probing.selection import for_cell
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment
from stand_ins import by_name, write

pytestmark = pytest.mark.torch

OLD, NEW = "0.4.6.post5", "0.4.9"  # a request updates one tensor, and then several
BESIDE = ("orjson==3.10.18", "pybase64==1.4.1", "setproctitle==1.3.6", "setuptools==80.8.0")

# SGLang's server imports this, so it is also the place to break the server.
KERNELS = """
    import os
    __path__ = []
    def __getattr__(name):
        if name.startswith("__") or name == os.environ.get("KERNEL_GONE"):
            raise AttributeError(name)
        return None

    if os.environ.get("CORRUPT"):
        import types, torch.distributed as dist
        real = dist.broadcast
        def broadcast(tensor, *args, async_op=False, **kwargs):
            real(tensor, *args, **kwargs)
            tensor.view(-1)[-1] += 1
            return types.SimpleNamespace(wait=lambda: None)
        dist.broadcast = broadcast
"""


@pytest.fixture(scope="module")
def sglang(stack_with, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    write(folder / "sgl_kernel/__init__.py", KERNELS)
    write(folder / "sgl_kernel/kvcacheio.py", "from sgl_kernel import __getattr__")
    write(folder / "IPython/display.py", "HTML = display = None")  # for notebooks

    def make(version, **env):
        python = stack_with(f"sglang=={version}", *BESIDE)
        environment = HostEnvironment(python, {**os.environ, "PYTHONPATH": str(folder), **env})
        return InstalledStack(f"sglang{version}", "cuda", environment)

    return make


@pytest.fixture(scope="module")
def without_sglang(stack_python):
    return InstalledStack("plain", "cuda", HostEnvironment(stack_python))


@pytest.fixture(autouse=True)
def no_second_run(monkeypatch):
    """A failure is otherwise run again, and each run imports SGLang."""
    monkeypatch.setattr(ProbeContext, "_repeat", lambda self, seen, result: seen)


def on_cpu(trainer, server, *names):
    """These probes of a pair, all on gloo."""
    context = ProbeContext(Hardware(), ProbeOptions())
    try:
        subjects = {"server": server, "trainer": trainer}
        sides = {role: start_fork_server(context, each, ("torch",)) for role, each in subjects.items()}
        cell = CellProbeRun(context, sides)
        probes = (
            replace(each, runs_on="cpu", deadline=60) for each in built_in("nccl") if each.name in names
        )
        cell.run(for_cell(probes, sides))
        return [cell.results[name] for name in names]
    finally:
        context.close()


def alone(subject, *names):
    with Prober(Hardware(), ProbeOptions(only=names)) as prober:
        return by_name(prober.stack(subject))


def test_a_healthy_server_loads_without_a_card(sglang):
    probes = alone(sglang(OLD), "tokenizer", "framework", "weight-update")
    assert probes["tokenizer"].status == "pass", probes["tokenizer"].log
    assert "sglang.srt.hf_transformers_utils.get_tokenizer" in probes["tokenizer"].detail
    assert probes["framework"].detail == f"sglang {OLD}: server, model runner, Llama", probes["framework"].log
    assert probes["weight-update"].status == "untested"


def test_a_kernel_that_only_the_cuda_branch_imports_is_missed_without_a_card(sglang):
    result = alone(sglang(OLD, KERNEL_GONE="sgl_per_token_quant_fp8"), "framework")["framework"]
    assert (result.status, result.failure) == ("fail", "api-mismatch"), result.log
    assert "sgl_kernel.sgl_per_token_quant_fp8" in result.detail


def test_a_trainer_without_sglang_sends_weights(sglang, without_sglang):
    protocol, update = on_cpu(without_sglang, sglang(OLD), "protocol", "weight-update")
    assert protocol.status == "pass", protocol.log
    assert "the trainer has no SGLang" in protocol.detail
    assert {"/init_weights_update_group", "/update_weights_from_distributed"} <= set(protocol.data["routes"])
    assert update.status == "pass", update.log


def test_weights_that_arrive_changed_fail(sglang, without_sglang):
    protocol, update = on_cpu(without_sglang, sglang(OLD, CORRUPT="1"), "protocol", "weight-update")
    assert protocol.failure == "weights-mismatch", protocol.log
    assert update.failure == "wrong-values", update.log


@pytest.mark.slow
def test_requests_of_another_release_fail_with_their_fields_and_both_versions(sglang):
    (result,) = on_cpu(sglang(OLD), sglang(NEW), "protocol")
    assert result.failure == "protocol-mismatch", result.detail + result.log
    assert "POST /update_weights_from_distributed" in result.detail
    assert "needs the fields 'names', 'dtypes', 'shapes'" in result.detail
    assert "does not know the fields 'name', 'dtype', 'shape'" in result.detail
    assert f"trainer: sglang {OLD}" in result.detail
    assert f"server: sglang {NEW}" in result.detail
