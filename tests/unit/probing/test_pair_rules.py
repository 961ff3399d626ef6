"""Unequal NCCLs and cuMem settings: what is predicted, and how a failure on cards is named."""

from types import SimpleNamespace

import pytest

from stackshake.catalogue.signatures import diagnose
from stackshake.probing.predictions import notes_on_other_topology, predict, with_known_difference
from stackshake.results.model import ProbeResult

CUMEM, MISMATCH = "NCCL_CUMEM_ENABLE", "nccl-version-mismatch"
P2P_LOG = f"""NCCL INFO {CUMEM} set by environment to 0.
transport/p2p.cc:275 NCCL WARN Cuda failure 1 'invalid argument'
"""


def side(nccl="2.27.3", cumem=None):
    return SimpleNamespace(
        accelerator="cuda",
        versions={"nccl": nccl},
        inventory={"settings": {} if cumem is None else {CUMEM: cumem}},
        subject=SimpleNamespace(id="it", entry={"torch": "2.8.0"}, env={}),
    )


def named(trainer, server, failure, log="", detail="it failed", topology="one-host"):
    sides = {"trainer": trainer, "server": server} if server else {"stack": trainer}
    result = ProbeResult(name="nccl", status="fail", failure=failure, detail=detail, log=log)
    settings = {role: each.inventory["settings"] for role, each in sides.items()}
    return with_known_difference(result, sides, settings, topology).failure


@pytest.mark.parametrize(
    ("one", "other", "fails"),
    [
        ("2.19.3", "2.19.4", False),
        ("2.19.3", "2.20.5", True),
        ("2.21.5", "2.22.3", True),
        ("2.27.3", "2.27.5", True),
        ("2.21.5", "2.30.7", True),
    ],
)
def test_unequal_nccls_are_predicted_as_they_were_measured(one, other, fails):
    for trainer, server in ((side(one), side(other)), (side(other), side(one))):
        (prediction,) = predict(trainer, server, ["nccl"], "two-hosts")
        assert prediction.detail.startswith("predicted to fail" if fails else "predicted to be at risk")
        assert ("usually hangs" in prediction.detail) == fails
        assert (named(trainer, server, "collective-timeout") == MISMATCH) == fails


@pytest.mark.parametrize(
    ("failure", "log", "detail", "is_the_mismatch"),
    [
        (None, "", "rank 0 hung in create the communicator", True),
        ("rank-died", "", "rank 0 died of SIGSEGV", True),
        ("network-interface", "NCCL WARN Bootstrap Root : localId -1 is out of range", "", True),
        ("network-interface", "NCCL WARN Bootstrap : no socket interface found", "", False),
        ("rendezvous-timeout", "", "", False),
        ("protocol-mismatch", "", "", False),
        ("wrong-values", "", "", False),
        (None, "", "rank 1 in create the communicator: TypeError: no such keyword", False),
    ],
)
def test_only_a_failure_without_a_cause_of_its_own_is_put_down_to_them(failure, log, detail, is_the_mismatch):
    expected = MISMATCH if is_the_mismatch else failure
    assert named(side("2.21.5"), side("2.26.2"), failure, log, detail) == expected


@pytest.mark.parametrize(
    ("nccl", "one", "other", "differ"),
    [
        ("2.27.3", None, "0", True),
        ("2.27.3", "1", "0", True),
        ("2.27.3", None, "1", False),
        ("2.27.3", "-2", "2", False),
        ("2.27.3", "", "1", False),
        ("2.27.3", "true", "0", False),  # strtoll gives 0
        ("2.18.1", None, "0", False),
        ("2.18.1", None, "1", True),
        ("2.14.3", "1", "0", False),
    ],
)
def test_cumem_counts_by_its_effect_and_only_on_one_host(nccl, one, other, differ):
    trainer, server = side(nccl, one), side(nccl, other)
    sides = {"trainer": trainer, "server": server}
    assert [each.failure for each in predict(trainer, server, ["nccl"], "one-host")] == [
        "cumem-mismatch"
    ] * differ
    assert (
        predict(trainer, server, ["nccl"], "two-hosts")
        == notes_on_other_topology(sides, ["nccl"], "one-host")
        == []
    )
    notes = notes_on_other_topology(sides, ["nccl", "weight-sync"], "two-hosts")
    assert ["on one host" in note and f"{CUMEM}: '0'" in note for note in notes] == [True] * differ


@pytest.mark.parametrize(
    ("trainer", "server", "topology", "expected"),
    [
        (side(cumem="0"), side(cumem="0"), "one-host", "p2p-failure"),
        (side(cumem="0"), None, None, "p2p-failure"),
        (side(), side(cumem="0"), "two-hosts", "p2p-failure"),
        (side(), side(cumem="0"), "one-host", "cumem-mismatch"),
    ],
)
def test_the_ranks_settings_tell_cumem_from_p2p(trainer, server, topology, expected):
    for read_as in ("cumem-mismatch", "p2p-failure"):
        assert named(trainer, server, read_as, P2P_LOG, topology=topology) == expected


@pytest.mark.parametrize(
    ("line", "failure", "weak"),
    [
        ("Mismatched NCCL version detected : rank 1 version 22705 rank 0 version 22703", MISMATCH, False),
        ("Message truncated : received 172 bytes instead of 64", MISMATCH, False),
        (
            "NCCL version mismatch with remote peer 127.0.0.1<40112> (local: 22703, remote 22602)",
            MISMATCH,
            False,
        ),
        ("Bootstrap Root : mismatch in info from procs, nranks 2 vs 2, nroots 1 vs 16777343", MISMATCH, True),
        ("Bootstrap Root : rank 1 of 2 ranks has already checked in", MISMATCH, True),
        ("Bootstrap Root : localId -1 is out of range", MISMATCH, True),
        ("Failed to malloc 125434855424 bytes", MISMATCH, True),
        ("connecting to address  with family 0 is neither AF_INET(2) nor AF_INET6(10)", MISMATCH, True),
        ("nvmlDeviceGetHandleByPciBusId() failed: Not Found", "p2p-failure", False),
        (
            "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 401",
            "nvls-failure",
            False,
        ),
        ("MNNVL (cliqueSize 2) is available but not working on this system.", "nvls-failure", False),
        ("NET/IB: Got completion from peer 10.0.0.2<4711> with status=12 opcode=0", "ib-failure", False),
        ("Call to ibv_modify_qp failed with 19 No such device", "ib-failure", False),
    ],
)
def test_nccls_warnings(line, failure, weak):
    assert [(each.id, each.weak) for each in diagnose(f"host:1:2 [0] NCCL WARN {line}")] == [(failure, weak)]


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("RuntimeError: pidfd_getfd: Operation not permitted", "cuda-ipc"),
        ("The kernel on this machine does not support the pidfd_open syscall needed to use IPC", "cuda-ipc"),
        ("Error 803: system has unsupported display driver / cuda driver combination", "cuda-compat-shadow"),
        ("RuntimeError: PyNccl communicator is disabled on cuda;", "communicator-disabled"),
        ("Config_Error_Ranktable(EI0014): the value is invalid", "hccl-connect"),
        ("Config_Error(EI0016): TLS", "hccl-connect"),
    ],
)
def test_other_errors_on_cards(line, failure):
    assert [each.id for each in diagnose(line)] == [failure]
