"""`engine` and `rollout` on real wheels of vLLM and TRL, healthy and with faults written into them."""

import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from integration.frameworks.test_stack_checks import HEALTHY
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware
from stackshake.runtimes.host import HostEnvironment
from stand_ins import write

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("rollout")]

CLIENT, SERVER, TRAINER = "extras/vllm_client.py", "scripts/vllm_serve.py", "trainer/grpo_trainer.py"
PLUGIN = "../in_vllm.py"  # which vLLM loads in each process of an engine
DOWN, KEYS = "model.layers.1.mlp.down_proj.weight", "model.layers.0.self_attn.k_proj.weight"


def sending(expression):
    """A client that evaluates this for each tensor, where `send` is its real method."""
    return f"""
        send = VLLMClient.update_named_param
        VLLMClient.update_named_param = lambda self, name, weights: {expression}
    """


class Stack:
    """A stack whose own copy of TRL can be edited between runs, which so share the imports of vLLM."""

    def __init__(self, folder, python, prober):
        where = "import importlib.util as u; print(u.find_spec('trl').origin)"
        installed = Path(subprocess.check_output([python, "-c", where], text=True).strip()).parent
        self._trl = shutil.copytree(installed, folder / "trl")
        write(folder / "in_vllm.py", "def load(): pass\n")
        write(folder / "in_vllm-1.dist-info/METADATA", "Name: in-vllm\nVersion: 1\n")
        write(folder / "in_vllm-1.dist-info/entry_points.txt", "[vllm.general_plugins]\nit = in_vllm:load\n")
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.subject = InstalledStack(
            "trl", "cuda", HostEnvironment(python, env | {"PYTHONPATH": str(folder)})
        )
        self.prober = prober

    def run(self, probe, file=PLUGIN, fault=""):
        """One probe's result, with `fault` added to the end of a file."""
        path = self._trl / file
        healthy = path.read_text()
        path.write_text(f"{healthy}\n{textwrap.dedent(fault)}")
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(self.prober, "_wanted", lambda name: name == probe)
                (result,) = self.prober.stack(self.subject).probes
        finally:
            path.write_text(healthy)
        return result


@pytest.fixture(scope="module")
def stack(stack_with, tmp_path_factory):
    python = stack_with(*HEALTHY.split(), "peft==0.15.2")
    with Prober(Hardware(), ProbeOptions()) as prober:
        yield Stack(tmp_path_factory.mktemp("edited"), python, prober)


def test_a_healthy_stack_trains_in_every_mode_and_says_what_stood_in(stack):
    result = stack.run("rollout")
    assert (result.status, result.flaky) == ("pass", False), result.detail + result.log
    assert result.data["modes"] == ["server", "server with LoRA", "colocate", "colocate with LoRA"]
    assert result.data["log_prob_difference"] < 3e-5
    assert result.detail.startswith("on CPU only")
    assert "attention kernel and communicator mocked" in result.detail


@pytest.mark.slow
def test_a_healthy_pair_trains_and_stays_partial(stack):
    with Prober(Hardware(), ProbeOptions(only=("rollout",))) as prober:
        outcome = prober.pair(stack.subject, stack.subject)
    assert outcome.probes[0].data["modes"] == ["server", "server with LoRA"], outcome.detail
    assert outcome.verdict == "partial"


@pytest.mark.parametrize(
    ("file", "fault", "said"),
    [
        pytest.param(
            CLIENT,
            sending(f"name == {DOWN!r} or send(self, name, weights)"),
            f"1 of 21 tensors are as before the sync: {DOWN};",
            id="a dropped tensor",
        ),
        pytest.param(
            CLIENT,
            sending(f"name == {KEYS!r} or send(self, name, weights)"),
            f"1 of 21 tensors are as before the sync: {KEYS};",
            id="a dropped part of a fused tensor",
        ),
        pytest.param(
            TRAINER,
            "GRPOTrainer._move_model_to_vllm = lambda self: None",
            "21 of 21 tensors are as before the sync",
            id="a skipped sync",
        ),
        pytest.param(
            CLIENT,
            "VLLMClient.reset_prefix_cache = lambda self: None",
            "it answers from a prefix cache that was not reset",
            id="a prefix cache that is not reset",
        ),
        pytest.param(
            CLIENT,
            sending(f"send(self, name, weights.T.contiguous() if name == {KEYS!r} else weights)"),
            f"1 of 21 tensors are wrong: {KEYS};",
            id="a transposed tensor",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            CLIENT,
            sending("send(self, name, weights.bfloat16())"),
            "tensors are wrong",
            id="lost precision",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            TRAINER,
            "import peft; peft.LoraModel.merge_adapter = lambda self: None",
            "server with LoRA: step 1 and its sync: 14 of 21 tensors are as before the sync",
            id="an adapter that is not merged",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_wrong_weights_behind_a_200_are_named(stack, file, fault, said):
    result = stack.run("rollout", file, fault)
    assert result.failure == "weights-mismatch", result.detail + result.log
    assert said in result.detail


@pytest.mark.parametrize(
    ("file", "fault", "said"),
    [
        pytest.param(
            CLIENT,
            sending("send(self, name.replace('down_proj', 'no_proj'), weights)"),
            "the server failed: KeyError: 'layers.0.mlp.no_proj.weight', in vllm/model_executor/models/",
            id="of an error",
        ),
        pytest.param(
            SERVER,
            "WeightSyncWorkerExtension.update_named_param = lambda *_: os._exit(7)",
            "the server failed: its engine's worker died",
            id="without a word",
        ),
        pytest.param(
            PLUGIN,
            """
            import vllm
            call = vllm.LLM.collective_rpc
            def refuse_weights(self, method, **keywords):
                return call(None if method == "update_named_param" else self, method, **keywords)
            def load():
                vllm.LLM.collective_rpc = refuse_weights
            """,
            "the server failed: AttributeError: 'NoneType' object has no attribute 'llm_engine'",
            id="of an error that its process prints only once the engine has ended",
        ),
    ],
)
def test_an_engine_that_dies_behind_a_200_fails_with_its_own_error(stack, file, fault, said):
    result = stack.run("rollout", file, fault)
    assert result.status == "fail", result.detail + result.log
    assert "server: the first sync" in result.detail
    assert said in result.detail


@pytest.mark.parametrize("probe", ["protocol", pytest.param("rollout", marks=pytest.mark.slow)])
def test_a_client_that_hides_an_error_of_the_mocks_and_then_waits_is_untested(stack, probe):
    fault = """
        def wait_for_the_stream(self, name, weights):
            while True:
                try:
                    return torch.cuda.current_stream().query()
                except Exception:
                    time.sleep(1)
        VLLMClient.update_named_param = wait_for_the_stream
    """
    result = stack.run(probe, CLIENT, fault)
    assert result.status == "untested", result.detail + result.log
    assert "may come only of the mocked GPU" in result.detail
    assert "no attribute 'query'" in result.detail


def test_a_library_that_looks_for_a_gpu_by_an_error_excuses_no_fault(stack):
    fault = """
        library = {"__name__": "transformers.utils", "torch": torch}
        exec("def look():\\n  try: torch.cuda.init()\\n  except Exception: pass", library)
        GRPOTrainer._move_model_to_vllm = lambda self: library["look"]()
    """
    assert stack.run("rollout", TRAINER, fault).failure == "weights-mismatch"


def test_an_engine_that_computes_otherwise_than_transformers_fails(stack):
    fault = "import torch; torch.nn.functional.silu = torch.nn.functional.relu"
    result = stack.run("engine", PLUGIN, fault)
    assert result.failure == "wrong-values", result.detail + result.log


def test_an_engine_that_cannot_load_its_model_fails_beside_the_stand_ins(stack):
    fault = """
        from vllm.model_executor.models.llama import LlamaDecoderLayer
        LlamaDecoderLayer.__init__ = lambda self, config, **_: config.renamed_by_transformers
    """
    result = stack.run("engine", PLUGIN, fault)
    assert result.failure == "api-mismatch", result.detail + result.log
    assert "start the server: the server failed: AttributeError: 'LlamaConfig'" in result.detail


def test_a_release_that_the_stand_ins_do_not_fit_is_untested_and_protocol_still_runs(stack):
    moved = "from vllm.v1.worker import gpu_worker; del gpu_worker.init_worker_distributed_environment"
    engine, rollout, protocol = (
        stack.run(probe, PLUGIN, moved) for probe in ("engine", "rollout", "protocol")
    )
    assert (engine.status, rollout.status, protocol.status) == ("untested", "untested", "pass")
    assert "may come only of the mocked GPU" in engine.detail
    assert "init_worker_distributed_environment" in rollout.detail
