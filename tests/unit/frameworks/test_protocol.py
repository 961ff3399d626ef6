"""The parts of `protocol` that need no stack: the choice of endpoints, and the reading of errors."""

import json

import pytest

from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stackshake.util.resources import PROBES
from stand_ins import small_stack

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(PROBES)
    from inside.frameworks.trl import misshapen
    from inside.protocol import blame
    from inside.protocol.output import Error, Tracebacks
    from inside.protocol.requests_log import HttpCall

VLLM = {"vllm": "0.11.0"}
TRL = {**VLLM, "trl": "0.24.0"}
SWIFT = {**TRL, "ms_swift": "3.10.3"}


@pytest.mark.parametrize(
    ("trainer", "server", "expected"),
    [
        (TRL, TRL, "trl:train trl:serve"),
        (TRL, VLLM, "trl:train vllm_serve:serve"),
        (TRL, SWIFT, "trl:train trl:serve"),
        (SWIFT, SWIFT, "swift:train swift:serve"),
        (SWIFT, TRL, "swift:train trl:serve"),
        (VLLM, TRL, ""),
        ({"trl": "0.24.0"}, TRL, ""),
        ({**VLLM, "trl": "0.15.2"}, TRL, ""),
    ],
)
def test_a_client_gets_its_own_frameworks_server_or_the_one_that_is_there(trainer, server, expected):
    found = endpoints(FRAMEWORKS.values(), trainer, server) or ()
    assert " ".join(each.code.removeprefix("frameworks.") for each in found) == expected


@pytest.mark.parametrize("without_cann", ["raise ImportError('no libhccl.so')", "raise SystemExit(0)"])
def test_an_ascend_stack_without_cann_is_untested(tmp_path, without_cann):
    files = {"vllm/__init__.py": "", "trl/__init__.py": "", "torch_npu/__init__.py": without_cann}
    subject = small_stack(tmp_path, files=files, dists=TRL, accelerator="ascend")
    with Prober(Hardware(), ProbeOptions(only=("protocol",))) as prober:
        (result,) = prober.stack(subject).probes
    assert result.status == "untested"
    assert "torch_npu, which does not load here" in result.detail


def errors_in(text, prefix=""):
    tracebacks = Tracebacks()
    return [error for line in text.splitlines() if (error := tracebacks.feed(prefix + line))]


TRACEBACK = """\
Traceback (most recent call last):
  File "/env/site-packages/trl/scripts/vllm_serve.py", line 9, in llm_worker
    llm = LLM(
          ^^^^
TypeError: no good
"""


@pytest.mark.parametrize(
    "prefix",
    ["", "\x1b[1;36m(APIServer pid=7)\x1b[0;0m ", "(EngineCore_0 pid=7) ERROR 01-02 03:04:05 [core.py:9] "],
)
def test_a_traceback_is_found_under_vllms_prefixes(prefix):
    (error,) = errors_in(f"INFO: starting\n{TRACEBACK}", prefix)
    assert blame.describe(error) == "TypeError: no good, in trl/scripts/vllm_serve.py:llm_worker"
    assert not error.fatal


def test_a_traceback_that_is_logged_as_a_warning_is_no_error():
    assert errors_in(TRACEBACK, "WARNING 01-02 03:04:05 [loader.py:9] ") == []


def test_a_chain_of_exceptions_that_ends_a_process_is_fatal():
    between = "\nDuring handling of the above exception, another exception occurred:\n\n"
    errors = errors_in(f"Process Process-1:\n{TRACEBACK}{between}{TRACEBACK}")
    assert [(error.fatal, error.replaces) for error in errors] == [(True, False), (True, True)]


@pytest.mark.parametrize(
    ("text", "place", "starting", "expected"),
    [
        ("RuntimeError: Found no NVIDIA driver on your system", "torch/cuda/__init__.py", False, "untested"),
        ("ImportError: libcuda.so.1: cannot open shared object file", "vllm/_ops.py", True, "untested"),
        ("AttributeError: StandInCore has no attribute 'pause'", "swift/rollout.py", False, "untested"),
        ("ValueError: this platform has no attention", "vllm/config.py", True, "untested"),
        ("KeyError: 'stats'", "vllm/v1/engine/async_llm.py", False, "untested"),
        ("ImportError: cannot import name 'GuidedDecodingParams'", "trl/serve.py", True, "api-mismatch"),
        ("ModuleNotFoundError: No module named 'vllm.worker'", "trl/serve.py", True, "api-mismatch"),
        ("ModuleNotFoundError: No module named 'fastapi'", "trl/serve.py", True, "import-error"),
        (
            "TypeError: EngineArgs.__init__() got an unexpected keyword argument 'logprobs_mode'",
            "vllm/entrypoints/llm.py",
            True,
            "api-mismatch",
        ),
        ("AssertionError: Please use 'pip install math_verify'", "swift/orm.py", True, "import-error"),
        ("ValueError: too many values to unpack", "trl/vllm_client.py", False, "protocol-mismatch"),
    ],
)
def test_an_error_is_the_stacks_only_if_a_card_would_meet_it_too(text, place, starting, expected):
    error = Error(text, [(f"/env/site-packages/{place}", "call")])
    assert ("untested" if blame.is_stand_ins(error, starting) else blame.failure(error, starting)) == expected


def test_a_weight_message_that_vllm_refuses_is_a_mismatch_though_vllm_raises_it():
    error = Error("TypeError: unexpected 'packed'", [("/env/site-packages/vllm/base.py", "parse_init_info")])
    assert not blame.is_stand_ins(error, starting=False)
    assert blame.failure(error, starting=False) == "protocol-mismatch"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"detail": [{"loc": ["body", "prompts", 0], "msg": "Not a string"}]}, "prompts.0: Not a string"),
        ({"error": {"message": "no such model", "code": 400}}, "no such model"),
        ({"detail": "Missing 'init_info'"}, "Missing 'init_info'"),
    ],
)
def test_a_refusal_is_cut_to_its_reason(answer, reason):
    assert reason in HttpCall("POST", "/generate/", {}, 400, json.dumps(answer)).reason()


def test_a_setting_is_found_by_its_value_whatever_the_client_calls_it():
    call = HttpCall("POST", "/infer/", {"stream": True, "config": {"k": 1}})
    assert (call.field_with(1), call.field_with(2)) == ("config.k", None)


def test_an_answer_is_held_against_the_fields_of_the_trainers_own_server():
    source = "    class GenerateResponse(BaseModel):\n        logprobs: list[list[float]]\n\n"
    assert misshapen({"logprobs": [[0.0]]}, source) is None
    assert "'logprobs' has 3 levels" in misshapen({"logprobs": [[[0.0]]]}, source)
    assert misshapen({"logprobs": [[[0.0]]]}, "a server that only starts vLLM's") is None
