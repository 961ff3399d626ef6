import re

import pytest

from stackshake.catalogue.signatures import diagnose, failures, lookup
from stackshake.reports.reading import read_text
from stackshake.util.resources import ROOT

WATCHDOG = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5)\n"
SCRIPTS = "{server}swift rollout --model m\n\n{trainer}swift rlhf --vllm_mode server\n"


def ids(text):
    return [failure.id for failure in read_text(text).failures]


def test_every_failure_is_complete_and_every_signature_names_it():
    for failure in failures().values():
        assert failure.cause and failure.fix and failure.source
        assert set(failure.follows) <= set(failures())
        for signature in failure.signatures:
            text = " x ".join(signature.parts) + "\n" + "".join(signature.needs[:1])
            assert failure.check and failure.id in [finding.id for finding in diagnose(text, True)], text
    with pytest.raises(KeyError):
        lookup("no-such-failure")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "DistStoreError: Timed out after 6 seconds waiting for clients. 1/2 clients joined.",
            "rendezvous-timeout",
        ),
        ("libtorch_cuda.so: undefined symbol: ncclCommWindowRegister", "abi-mismatch"),
        (
            "[enforce fail at device.cc:83] ifa != nullptr. Unable to find address for: eth9",
            "network-interface",
        ),
        ("Communication_Error_Get_Socket(EI0006): Getting socket times out", "hccl-connect"),
        ("RuntimeError: Socket Timeout", "rendezvous-timeout"),
        ("backend_class = ProcessGroupGloo(store)\nRuntimeError: Socket Timeout", "gloo-connect"),
    ],
)
def test_error_texts(line, expected):
    assert ids(line) == [expected]


@pytest.mark.parametrize(
    "line",
    [
        "NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file",
        "WARNING vllm._C: ImportError('libcuda.so.1: cannot open shared object file')",
        "UserWarning: Failed to load image Python extension: image.so: undefined symbol: _ZN3c10",
        "The client socket has failed to connect (errno: 99 - Cannot assign requested address)",
        "ERR99999 UNKNOWN application exception",
    ],
)
def test_harmless_lines_name_nothing(line):
    assert ids(f"gloo and nccl\n{line}") == []


def test_the_cause_comes_before_what_follows_from_it():
    first, second = read_text(WATCHDOG + "torch.OutOfMemoryError: CUDA out of memory").failures
    assert (first.id, second.id, second.follows) == ("out-of-memory", "collective-timeout", "out-of-memory")
    assert first.evidence.startswith("line 2: ")


def test_an_unrelated_later_error_stays_later():
    assert ids(WATCHDOG + "on restart: Address already in use") == ["collective-timeout", "port-in-use"]


@pytest.mark.parametrize(
    ("server", "trainer", "expected"),
    [
        ("CUDA_VISIBLE_DEVICES=0,1 \\\n", "CUDA_VISIBLE_DEVICES=1,2 ", ["duplicate-device"]),
        (
            "export ASCEND_RT_VISIBLE_DEVICES=7\n",
            "export ASCEND_RT_VISIBLE_DEVICES=7\n",
            ["duplicate-device"],
        ),
        (
            "CUDA_VISIBLE_DEVICES=0 ",
            "CUDA_VISIBLE_DEVICES=1\n",
            ["duplicate-device", "variable-not-exported"],
        ),
        ("CUDA_VISIBLE_DEVICES=0 ", "CUDA_VISIBLE_DEVICES=1 \\\n", []),
        ("On two machines:\nCUDA_VISIBLE_DEVICES=0 ", "CUDA_VISIBLE_DEVICES=0 ", []),
    ],
)
def test_launch_scripts(server, trainer, expected):
    assert ids(SCRIPTS.format(server=server, trainer=trainer)) == expected


def test_cards_reach_a_side_by_its_label_or_by_an_earlier_export():
    server = "CUDA_VISIBLE_DEVICES=0 trl vllm-serve --model m"
    assert ids(f"Server:\n{server}\nTrainer:\nCUDA_VISIBLE_DEVICES=0 python run.py") == ["duplicate-device"]
    one_script = "export CUDA_VISIBLE_DEVICES=0\ntrl vllm-serve --model m &\naccelerate launch run.py"
    assert ids(one_script) == ["duplicate-device"]
    assert ids(f"{server} &\naccelerate launch run.py") == []


def test_a_list_of_variables_is_not_a_script():
    reading = read_text("Environment Variables\nNCCL_CUMEM_ENABLE=0\n\n### Describe the bug\nvllm serve m")
    assert (reading.env, reading.notes) == ({"NCCL_CUMEM_ENABLE": "0"}, ())


def test_sides_that_set_cumem_differently():
    scripts = SCRIPTS.format(server="NCCL_CUMEM_ENABLE=0 ", trainer="NCCL_CUMEM_ENABLE=1 ")
    assert (ids(scripts), ids(scripts + "NCCL error: unhandled cuda error")) == ([], ["cumem-mismatch"])


def test_an_unexported_variable_is_pointed_out_and_not_carried_over():
    reading = read_text("NCCL_P2P_DISABLE=1\nexport NCCL_IB_DISABLE=1\ntorchrun train.py")
    assert reading.env == {"NCCL_IB_DISABLE": "1"}
    assert "NCCL_P2P_DISABLE set on a line of its own, and never exported" in reading.notes[0]
    assert not read_text("NCCL_P2P_DISABLE=1\nexport NCCL_P2P_DISABLE\ntorchrun train.py").notes


def test_differing_sides_are_a_failure_only_with_a_symptom():
    sides = "server: vllm 0.8.5, trainer: vllm 0.11.0."
    assert ids(sides) == []
    assert any("Predicted" in note and "barrier-mismatch" in note for note in read_text(sides).notes)
    assert ids(f"{sides} The weight sync hangs.")[0] == "barrier-mismatch"


def test_two_nccl_versions_in_the_logs():
    logs = "a: NCCL version 2.21.5+cuda12.4\nb: NCCL version 2.27.3+cuda12.9\n"
    assert (ids(logs), ids(logs + "NCCL error: internal error")) == ([], ["nccl-version-mismatch"])


def test_the_docs_give_a_fix_for_every_failure():
    page = (ROOT / "docs" / "failures.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `([\w-]+)` \| .+ \| .+ \|$", page, re.M) == list(failures())


def test_a_refused_hccl_setting_comes_before_the_failure_to_connect():
    log = (
        "RuntimeError: HCCL error: hcclCommInitRootInfo(numRanks, &rootInfo, rank, &comm), error code is 1\n"
        "EI0001: Environment variable [HCCL_CONNECT_TIMEOUT] is invalid."
    )
    assert [failure.id for failure in read_text(log).failures] == ["hccl-invalid-setting", "hccl-connect"]
