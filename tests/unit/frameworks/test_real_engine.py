"""The parts of `engine` and `rollout` that need no stack: where they apply, and whom they blame."""

import dataclasses

import pytest

from stackshake.probing import cell, context, job
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stackshake.util.resources import PROBES
from stand_ins import small_stack

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(PROBES)
    from inside.errors import RunnerFault, Skipped
    from inside.protocol.output import Error, line
    from inside.rollout.supervisor import fault_in
    from inside.watch import Watch

VLLM = {"vllm/__init__.py": "", "vllm/entrypoints/openai/api_server.py": "", "trl/__init__.py": ""}
# An engine that the stand-ins take for one that they know, and whose import never ends.
STUCK = {
    "vllm/v1/worker/gpu_worker.py": "",
    "vllm/entrypoints/cli/serve.py": "",
    "vllm/platforms.py": "import time; time.sleep(600)",
}


def probes_of(folder, only, files=(), **subject):
    stack = small_stack(
        folder, files=VLLM | dict(files), dists={"vllm": "0.11.0", "trl": "0.24.0"}, **subject
    )
    with Prober(Hardware(), ProbeOptions(only=only)) as prober:
        return prober.stack(stack).probes


def test_on_ascend_the_cpu_says_nothing_of_the_engine(tmp_path):
    results = probes_of(tmp_path, ("engine", "rollout"), accelerator="ascend")
    assert [(result.status, result.detail) for result in results] == 2 * [
        ("untested", "the engine is that of vllm-ascend, which runs only on an NPU")
    ]


def test_a_vllm_without_a_known_engine_is_untested(tmp_path):
    (result,) = probes_of(tmp_path, ("engine",))
    assert result.status == "untested"
    assert "has no V1 engine" in result.detail


def test_a_trainers_vllm_need_not_serve(tmp_path):
    assert probes_of(tmp_path, ("engine", "rollout"), role="trainer") == ()


def test_a_time_out_before_the_engine_is_up_is_no_failure(tmp_path, monkeypatch):
    def hurried(planned):
        return job.run_job(dataclasses.replace(planned, deadline=0.2))

    monkeypatch.setattr(context, "run_job", hurried)
    (result,) = probes_of(tmp_path, ("engine",), STUCK)
    assert (result.status, result.failure) == ("untested", None)
    assert "import the engine did not finish" in result.detail


def test_a_rank_on_a_card_that_was_not_leased_is_the_runners_fault():
    leased, other = (f"GPU-{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
    assert cell.stray_card([leased, None], [leased]) == ""
    assert f"rank 1 opened {other}" in cell.stray_card([leased, other], [leased])
    assert cell.stray_card(["an NPU's own name"], ["0000:C1:00.0"]) == ""


@pytest.mark.parametrize(
    ("text", "place", "state", "expected"),
    [
        ("RuntimeError: Found no NVIDIA driver", "vllm/utils/torch_utils.py", "running", "untested"),
        (
            "AttributeError: 'Worker' object has no attribute 'x'",
            "vllm/v1/worker/gpu_worker.py",
            "",
            "untested",
        ),
        ("ValueError: this platform has no such backend", "vllm/config/vllm.py", "", "untested"),
        ("ModuleNotFoundError: No module named 'vllm._C'", "vllm/_custom_ops.py", "", "untested"),
        ("InterpreterError: no such builtin", "triton/runtime/interpreter.py", "running", "untested"),
        ("OSError: [Errno 98] Address already in use", "vllm/entrypoints/launcher.py", "", "untested"),
        ("ModuleNotFoundError: No module named 'setuptools'", "triton/runtime/build.py", "", "import-error"),
        (
            "AttributeError: 'LlamaConfig' object has no attribute 'x'",
            "vllm/attention/a.py",
            "",
            "api-mismatch",
        ),
        (
            "ValueError: rope_scaling should have a 'rope_type' key",
            "vllm/transformers_utils/config.py",
            "",
            None,
        ),
        ("DistNetworkError: Socket Timeout", "vllm/v1/worker/gpu_worker.py", "", None),
        ("KeyError: 'w2.weight'", "vllm/v1/worker/gpu_worker.py", "running", "protocol-mismatch"),
        ("RuntimeError: Could not find nvcc", "flashinfer/jit/cpp_ext.py", "on cards", "untested"),
        ("RuntimeError: Failed to find C compiler.", "triton/runtime/build.py", "on cards", "untested"),
        ("RuntimeError: CUDA error: illegal access", "vllm/v1/worker/gpu_worker.py", "on cards", None),
    ],
)
def test_an_error_is_the_stacks_unless_the_probe_may_have_caused_it(text, place, state, expected):
    watch = Watch(on_cpu=state != "on cards", versions="")
    watch.has_generated = state == "running"
    verdict = watch.verdict("server", Error(text, [(f"/env/site-packages/{place}", "call")]))
    assert ("untested" if isinstance(verdict, Skipped) else verdict.failure) == expected


def traceback(text, fatal=False):
    frames = ['  File "/env/site-packages/trl/it.py", line 1, in call', text]
    return ["Process main:" if fatal else "", "Traceback (most recent call last):", *frames]


def heard(is_up, **lines):
    watch = Watch(on_cpu=True, versions="")
    watch.engine_is_up = is_up
    for side, texts in lines.items():
        read = watch.reader(side)
        for text in texts:
            read(text)
    watch.flush(lambda: watch.tell("server", "flushed"))
    return watch


def test_the_servers_first_error_outranks_the_trainers_and_its_own_later_ones():
    server = [*traceback("KeyError: 'cause'"), *traceback("EngineDeadError: see above", fatal=True)]
    watch = heard(True, trainer=traceback("ConnectionError: reset", fatal=True), server=server)
    assert "the server failed: KeyError: 'cause'" in str(watch.first_error())


def test_a_hidden_error_of_the_mocks_outranks_what_follows_until_the_run_goes_on():
    told = line("mock-error", {"text": "RuntimeError: Found no NVIDIA driver"}).decode().strip()
    watch = heard(True, trainer=[told], server=traceback("TimeoutError: no peer"))
    assert isinstance(watch.first_error(), Skipped)
    watch.progress()
    assert watch.first_error() is None


def test_an_error_that_a_starting_server_survives_is_not_the_cause():
    watch = heard(
        False, server=[*traceback("KeyError: 'logged'"), *traceback("KeyError: 'cause'", fatal=True)]
    )
    assert "'cause'" in str(watch.first_error())


def test_an_engine_that_is_killed_for_memory_is_the_runners_fault():
    with pytest.raises(RunnerFault, match="lack of memory"):
        heard(True, server=[line("died", {"name": "worker", "oom": True}).decode().strip()])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"moved": 0.0}, "wrong-values"),
        ({"moved": float("nan")}, "wrong-values"),
        ({"difference": float("inf")}, "weights-mismatch"),
        ({"wrong": ["lm_head.weight"], "stale": 1}, "weights-mismatch"),  # though the samples agree
        ({"wrong": ["lm_head.weight"]}, None),  # the engine may lay a tensor out in a way of its own
    ],
)
def test_a_step_needs_moved_weights_that_the_engine_holds(change, expected):
    step = {"difference": 2e-6, "moved": 0.5, "dtype": "float32", "compared": 21, "wrong": [], "stale": 0}
    fault = fault_in(step | change, is_first=False)
    assert (fault and fault[0]) == expected
