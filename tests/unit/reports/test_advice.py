"""The first exception, fixes that use the report's versions, and next steps."""

import io

import pytest

from stackshake.catalogue.signatures import diagnose
from stackshake.cli.output.reading import print_reading
from stackshake.reports.reading import read_text

TIMEOUT = "DistStoreError: Timed out after 300 seconds waiting for clients. 1/2 clients joined."
OLD_DRIVER = "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"


def first(text):
    return read_text(text).failures[0]


@pytest.mark.parametrize(
    ("line", "expected", "weak"),
    [
        ("ImportError: cannot import name 'get_ip' from 'vllm.utils'", "api-mismatch", False),
        ("ModuleNotFoundError: No module named 'vllm.worker'", "api-mismatch", False),
        ("TypeError: f() got an unexpected keyword argument 'logprobs_mode'", "api-mismatch", True),
        ("trl: error: argument command: invalid choice: 'vllm-serve'", "api-mismatch", True),
        ("ModuleNotFoundError: No module named 'flash_attn'", "import-error", False),
        ("ImportError: cannot import name 'LLM' from 'vllm' (unknown location)", "import-error", False),
        ("cannot import name 'a' from partially initialized module 'vllm'", "import-error", False),
        ("ray.exceptions.RayTaskError(ImportError): ray::TaskRunner.run()", "import-error", True),
        ('"POST /init_communicator HTTP/1.1" 404 Not Found', "protocol-mismatch", False),
        ("RuntimeError: Weight update group already initialized.", "stale-weight-group", False),
        ("Max retries exceeded with url: /health/", "rendezvous-timeout", True),
        ("(raylet) A worker died or was killed while executing a task", "rank-died", True),
    ],
)
def test_errors_that_only_a_report_is_searched_for(line, expected, weak):
    failure = first(line)
    assert (failure.id, failure.weak) == (expected, weak)
    assert diagnose(line) == []


@pytest.mark.parametrize(
    "line",
    [
        "WARNING 01-01 00:00:00 ModuleNotFoundError: No module named 'deep_gemm'",
        "AttributeError: 'NoneType' object has no attribute 'result'",
        '"GET /favicon.ico HTTP/1.1" 404 Not Found',
    ],
)
def test_lines_that_show_no_mismatch(line):
    assert read_text(line).failures == ()


def test_even_a_weak_exception_outranks_the_time_out_after_it():
    raised = "TypeError: f() got an unexpected keyword argument 'x'"
    cause, wait = read_text(f"{raised}\n{TIMEOUT}").failures
    assert (cause.id, wait.id, wait.follows) == ("api-mismatch", "rendezvous-timeout", "api-mismatch")
    assert first(f"{TIMEOUT}\n{raised}").id == "rendezvous-timeout"


def test_an_unknown_exception_makes_the_time_out_after_it_uncertain():
    reading = read_text(f"loading\nKeyError: 'lm_head.weight'\n{TIMEOUT}")
    assert reading.failures[0].weak
    assert (reading.symptom.kind, reading.symptom.evidence) == (
        "exception",
        "line 2: KeyError: 'lm_head.weight'",
    )
    assert not first(f"RuntimeError: Engine core initialization failed.\n{TIMEOUT}").weak


@pytest.mark.parametrize(
    ("versions", "weak", "words"),
    [
        ("driver 590.48.01", True, "already runs CUDA 13.1"),
        ("driver 570.86.15, torch 2.8.0+cu128", True, "already runs CUDA 12.8"),
        ("driver 570.86.15, torch 2.9.0+cu130, CUDA 12.8", False, "upgrade the driver to 580"),
        ("driver 595.71.05, torch 2.13.0+cu132", True, "already runs CUDA 13.2"),
        ("driver 620.10.01", True, "already runs CUDA 13.5"),
        ("driver 700.10.01, CUDA 14.0", True, "CUDA UMD Version"),
        ("driver 535.104.05, torch 2.8.0+cu128", True, "already runs CUDA 12.8"),
        ("driver 470.32.03, torch 2.8.0+cu128", False, "upgrade the driver to 525"),
        ("driver 460.32.03", False, "runs CUDA 11 at most"),
        ("driver 535.104.05", False, "runs CUDA 12 at most"),
        ("", False, "Upgrade the driver"),
    ],
)
def test_the_driver_is_blamed_only_if_it_is_old(versions, weak, words):
    failure = first(f"{versions}\n{OLD_DRIVER}")
    assert failure.weak == weak and words in failure.fix
    assert ("pgrade the driver" in failure.fix) != weak


def test_the_store_of_an_old_server_is_named_only_in_its_direction():
    sides = "server: torch {}. trainer: torch {}.\n" + TIMEOUT
    assert first(sides.format("2.2.2", "2.8.0")).fix.startswith("Upgrade the server's torch")
    assert first(sides.format("2.8.0", "2.2.2")).fix.startswith("Read the log")


def test_a_truncated_message_is_certain_only_beside_two_versions():
    line = "NCCL WARN Message truncated : received 256 bytes instead of 4"
    assert first(f"nccl 2.19.3\n{line}").weak
    assert not first(f"server: nccl 2.21.5. trainer: nccl 2.27.3.\n{line}").weak


def test_vllms_cuda_kernels_are_not_missed_on_ascend():
    line = "WARNING Failed to import from vllm._C: libcudart.so.12: cannot open shared object file"
    assert read_text(line).failures and not read_text(f"vllm-ascend 0.11.0\n{line}").failures


def test_other_fixes_that_use_versions_or_the_line():
    assert "already covers" in first("torch 2.8.0+cu128\nno kernel image is available").fix
    assert "needs torch 2.7" in first("torch 2.6.0+cu124\nno kernel image is available").fix
    assert "HCCL_NPU_SOCKET_PORT_RANGE" in first("listen on ip[192.0.2.7] and specific port[16666] fail").fix
    cumem = "update_weight\ntransport/p2p.cc:275 NCCL WARN Cuda failure 1 'invalid argument'"
    assert (first(f"vllm 0.8.5\n{cumem}").weak, first(f"vllm 0.11.0\n{cumem}").weak) == (False, True)
    frames = (
        "File \"/e/site-packages/trl/a.py\", line 1\nImportError: cannot import name 'f' from 'vllm.utils'"
    )
    assert first(f"trl 0.24.0, vllm 0.12.0\n{frames}").fix.endswith("involves trl 0.24.0, vllm 0.12.0.")


@pytest.mark.parametrize(
    ("text", "kind", "line", "likely", "command"),
    [
        (
            "a\nRuntimeError: NCCL error: unhandled system error",
            "nccl-error",
            2,
            "shm-too-small",
            "NCCL_DEBUG",
        ),
        ("NCCL error: internal error", "nccl-error", 1, "nccl-version-mismatch", "NCCL_DEBUG"),
        ("ncclInvalidUsage: This usually reflects", "nccl-error", 1, "duplicate-device", "NCCL_DEBUG"),
        ("HCCL function error: HcclAllReduce", "hccl-error", 1, "hccl-connect", "ascend/log"),
        ("INFO loading\nINFO vLLM is using nccl==2.27.5", "hang", 2, "p2p-failure", "NCCL_P2P_DISABLE"),
        ("It hangs.\nINFO first\nINFO last\nAny idea?", "hang", 3, "p2p-failure", "stackshake hang"),
        ("torch 2.8.0\nValueError: bad shape\nNCCL error: x", "exception", 2, None, "stackshake doctor"),
        ("RuntimeError: Engine core initialization failed.", "consequence", 1, None, "whole log"),
    ],
)
def test_a_symptom_has_its_line_likely_causes_and_a_command(text, kind, line, likely, command):
    reading = read_text(text)
    symptom = reading.symptom
    assert not reading.failures
    assert symptom.kind == kind and symptom.evidence.startswith(f"line {line}: ")
    assert likely in ([cause.id for cause in symptom.likely] or [None])
    printed = io.StringIO()
    print_reading(reading, printed)
    assert command in " ".join(reading.to_json()["next"]) and command in printed.getvalue()


def test_next_is_empty_only_where_all_is_settled():
    assert read_text("torch 2.8.0\nCUDA out of memory").next == ()
    assert read_text("torch 2.8.0").next and read_text("CUDA out of memory").next
    assert "Ask which vllm failed: 0.8.4 or 0.8.5." in read_text("A: vllm 0.8.4; B: vllm 0.8.5").next


def test_two_nccl_versions_that_both_ran_are_a_conflict_and_no_tie():
    reading = read_text("torch 2.8.0\na: NCCL version 2.21.5+cuda12.4\nb: NCCL version 2.27.3+cuda12.9")
    assert reading.conflicts and not reading.versions["nccl"].ambiguous


def test_a_tools_block_outranks_prose():
    block = "---Pip Info---\nvllm     : 0.11.0\nCUDA Runtime : 12.8\nCUDA Compiler : nvcc 12.9"
    versions = read_text(f"Ours is vllm 0.10.2.\n{block}").versions
    assert [(version.value, version.ambiguous) for version in (versions["vllm"], versions["cuda"])] == [
        ("0.11.0", False),
        ("12.8", False),
    ]


@pytest.mark.parametrize(("number", "met"), [(0, False), (412, True)])
def test_ranks_that_exchanged_messages_are_not_said_never_to_have_met(number, met):
    failure = first(f"DistStoreError: wait timeout after 300000ms, keys: /broadcast_from/0/{number}")
    assert (failure.weak, "never met" in failure.cause) == (met, not met)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It ends in DistStoreError: wait timeout", [("rendezvous-timeout", True)]),
        ("After update_named_param it answers !!!!!!!!!!!!!!", [("weights-mismatch", True)]),
        ("Please help!!!!!!!!!!!!!!", []),
    ],
)
def test_part_of_an_error_names_a_possible_failure(text, expected):
    assert [(failure.id, failure.weak) for failure in read_text(text).failures] == expected


def test_a_refusal_in_shared_memory_is_not_answered_by_turning_p2p_off():
    failure = first(
        "shm.cc:1 NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'"
    )
    assert failure.fix.startswith("Set NCCL_CUMEM_HOST_ENABLE=0")


def test_advice_that_a_terminal_wrapped_is_no_setting():
    assert read_text("Out of memory. You may try setting\nNCCL_BUFFSIZE=1024 to save some.").env == {}


def test_ptx_needs_the_driver_of_its_own_cuda():
    failure = first("driver 535.104.05, torch 2.8.0+cu128\nPTX was compiled with an unsupported toolchain")
    assert not failure.weak and "upgrade the driver to 570" in failure.fix


def traceback(*paths):
    return "Traceback (most recent call last):\n" + "".join(
        f'  File "{path}", line 1, in f\n' for path in paths
    )


@pytest.mark.parametrize(
    "text",
    [
        "ImportError: cannot import name 'reward' from 'mine' (/home/me/mine.py)",
        traceback("/job/a.py", "/job/b.py")
        + "TypeError: score() missing 1 required positional argument: 'x'",
        traceback("/job/a.py") + "TypeError: load_rows() got an unexpected keyword argument 'limit'",
        traceback("/job/a.py") + "AttributeError: 'Namespace' object has no attribute 'lr'",
        traceback("/job/a.py") + "AttributeError: module 'helpers' has no attribute 'load'",
        traceback("/job/a.py")
        + "AttributeError: module 'torch' has no attribute 'zeroes'. Did you mean: 'zeros'?",
        traceback("/job/a.py", "/e/site-packages/trl/t.py")
        + "TypeError: reward_len() got an unexpected keyword argument 'prompts'",
    ],
)
def test_a_slip_in_the_reporters_own_code_is_quoted_and_gets_no_id(text):
    reading = read_text(text)
    assert not reading.failures and text.splitlines()[-1] in reading.symptom.evidence


def test_a_script_may_be_older_than_the_class_that_it_calls():
    error = "TypeError: SFTTrainer.__init__() got an unexpected keyword argument 'tokenizer'"
    assert first(traceback("/job/a.py") + error).id == "api-mismatch"


def test_any_package_at_fault_is_named_with_its_version():
    listing = "liger-kernel==0.5.2\npeft==0.10.0\nrequests==2.32.3\ntransformers==4.56.0\n"
    frames = traceback("/job/a.py", "/e/site-packages/liger_kernel/patch.py")
    reading = read_text(f"{listing}{frames}ImportError: cannot import name 'X' from 'transformers.models'")
    versions = reading.to_json()["versions"]
    assert versions["liger_kernel"]["value"] == "0.5.2" and not {"peft", "requests"} & versions.keys()
    fix = reading.failures[0].fix
    assert "liger-kernel 0.5.2, transformers 4.56.0" in fix and "vLLM" not in fix


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "DistBackendError: NCCL error in: a.cpp:77\nLast error:\nCuda failure 999 'odd'",
            "Cuda failure 999",
        ),
        ("h:1:2 [0] a.cc:3 NCCL WARN odd thing\nRuntimeError: NCCL error: internal error", "odd thing"),
        (
            "RuntimeError: call aclnnX failed\nEZ9999: Inner Error!\nEZ9999[PID: 4] tiling is odd",
            "tiling is odd",
        ),
    ],
)
def test_with_no_id_the_line_of_the_cause_is_quoted(text, cause):
    reading = read_text(text)
    assert not reading.failures and cause in reading.symptom.evidence


def test_collectives_of_one_number_must_be_alike():
    line = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum={}, OpType={}, NumelIn={})\n"
    waiting = line.format(7, "ALLREDUCE", 1)
    assert first(waiting + line.format(7, "BROADCAST", 1)).id == "collective-mismatch"
    for other in (waiting, line.format(8, "ALLREDUCE", 9), line.format(7, "RECV", 9)):
        assert first(waiting + other).id == "collective-timeout"


def test_words_that_only_start_like_a_hang_are_none():
    assert read_text("pip freeze shows freezegun 1.5; we set freeze_vit in Hangzhou").symptom is None
