import pytest

from stackshake.catalogue import signatures
from stackshake.reports.model import NamedFailure, Reading
from stackshake.repro.outcome import ReproCheck
from stackshake.results.model import Cell, Hardware, ProbeResult

LAPTOP = Hardware(arch="x86_64")
GPUS = Hardware(arch="x86_64", accelerator="cuda", count=2)
CPU_RUNGS = tuple(ProbeResult(name=name, status="pass") for name in ("imports", "abi", "store", "gloo"))


def outcome(failure, verdict, hardware=LAPTOP, probes=CPU_RUNGS, accelerator="cuda", **question):
    texts = dict.fromkeys(("evidence", "cause", "fix", "source", "check"), "")
    named = (
        (NamedFailure(id=failure, setting=signatures.lookup(failure).setting, **texts),) if failure else ()
    )
    asked = ReproCheck(
        reading=Reading(failures=named), accelerator=accelerator, hardware=hardware, **question
    )
    return asked.answer([Cell(kind="stack", id="reported", verdict=verdict, probes=probes)]).name


@pytest.mark.parametrize(
    ("failure", "verdict", "hardware", "expected"),
    [
        (None, "partial", LAPTOP, None),
        ("collective-timeout", "partial", LAPTOP, "needs-hardware"),
        ("collective-timeout", "partial", GPUS, "needs-hardware"),  # the cards were busy
        ("collective-timeout", "pass", GPUS, "not-reproduced"),
        ("driver-too-old", "pass", GPUS, "needs-hardware"),
        ("duplicate-device", "pass", GPUS, "not-covered"),
        ("nccl-version-mismatch", "pass", GPUS, "not-covered"),  # one side alone
        ("port-in-use", "partial", LAPTOP, "not-covered"),
        ("abi-mismatch", "partial", LAPTOP, "not-reproduced"),
    ],
)
def test_a_clean_run(failure, verdict, hardware, expected):
    assert outcome(failure, verdict, hardware) == expected


@pytest.mark.parametrize("failure", signatures.failures())
def test_nothing_is_cleared_by_what_did_not_run(failure):
    for verdict in ("untested", "unbuildable", "error"):
        assert outcome(failure, verdict, GPUS, probes=()) in ("needs-hardware", "not-covered")
    assert outcome(failure, "partial", accelerator="ascend") in ("needs-hardware", "not-covered")
    assert outcome(failure, "pass", GPUS, left_out=("a fork",)) in ("needs-hardware", "not-covered")
    unrun = (ProbeResult(name="versions", status="pass"),)
    assert outcome(failure, "partial", probes=unrun) in ("needs-hardware", "not-covered")


def test_only_the_reported_failure_is_reproduced():
    probes = (ProbeResult(name="imports", status="fail", failure="abi-mismatch"),)
    assert outcome("abi-mismatch", "fail", probes=probes) == "reproduced"
    assert outcome("collective-timeout", "fail", probes=probes) == "different-failure"
    assert outcome(None, "fail", probes=probes) is None
