import pytest

from stackshake.catalogue import signatures
from stackshake.locking.lockfile import Lock, Target
from stackshake.matrix.model import Stack
from stackshake.reports.model import NamedFailure, Reading, Version
from stackshake.repro.nearest_lock import LockedRequest
from stackshake.repro.outcome import ReproCheck
from stackshake.repro.rebuild import Rebuild
from stackshake.results.model import Cell, Hardware, ProbeResult

LAPTOP = Hardware(arch="x86_64")
GPUS = Hardware(arch="x86_64", accelerator="cuda", count=2)
CPU_PROBES = tuple(ProbeResult(name=name, status="pass") for name in ("imports", "abi", "store", "gloo"))


def outcome(failure, verdict, hardware=LAPTOP, probes=CPU_PROBES, accelerator="cuda", **question):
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


def answer(evidence, probes, failure="api-mismatch", through=(), versions=None, **locks):
    texts = dict.fromkeys(("cause", "fix", "source", "check"), "")
    named = NamedFailure(id=failure, setting=False, evidence=evidence, **texts)
    reading = Reading(failures=(named,), traceback_packages=through, versions=versions or {})
    check = ReproCheck(reading=reading, accelerator="cuda", hardware=LAPTOP, **locks)
    return check.answer([Cell(kind="stack", id="reported", verdict="partial", probes=probes)]).name


IMPORT = "ImportError: cannot import name 'Guide' from 'vllm.params'"
LOADS = (*CPU_PROBES, ProbeResult(name="framework", status="pass"))
GUESS = {"vllm": Version(value="0.11.0", origin="inferred", evidence="", candidates=("0.10.2",))}


@pytest.mark.parametrize(
    ("evidence", "probes", "known", "expected"),
    [
        (IMPORT, LOADS, {"installed": {"trl", "vllm"}}, "not-reproduced"),
        (IMPORT, LOADS, {"installed": {"vllm"}}, "not-covered"),
        (IMPORT, LOADS, {"installed": {"trl", "vllm"}, "changed": {"trl"}}, "not-covered"),
        (IMPORT, LOADS, {"installed": {"trl", "vllm"}, "versions": GUESS}, "not-covered"),
        (IMPORT, CPU_PROBES, {}, "not-covered"),
        ("TypeError: step() got an unexpected keyword argument 'x'", LOADS, {}, "not-covered"),
        ("AttributeError: Qwen2Tokenizer has no attribute x", LOADS, {}, "not-covered"),
    ],
)
def test_a_failure_is_cleared_only_where_its_cause_was_tested(evidence, probes, known, expected):
    assert answer(evidence, probes, through=("trl", "vllm"), **known) == expected


@pytest.mark.parametrize(
    ("reported", "found", "detail", "expected"),
    [
        ("api-mismatch", "api-mismatch", "vllm has no Guide", "reproduced"),
        ("import-error", "api-mismatch", "vllm has no Guide", "reproduced"),
        ("api-mismatch", "api-mismatch", "vllm has no get_open_port", "different-failure"),
        ("protocol-mismatch", "protocol-mismatch", "404", "reproduced"),
    ],
)
def test_what_the_framework_probes_show_on_cpu(reported, found, detail, expected):
    probes = (ProbeResult(name="framework", status="fail", failure=found, detail=detail),)
    assert answer(IMPORT, probes, reported) == expected


def test_only_the_reported_failure_is_reproduced():
    probes = (ProbeResult(name="imports", status="fail", failure="abi-mismatch"),)
    assert outcome("abi-mismatch", "fail", probes=probes) == "reproduced"
    assert outcome("collective-timeout", "fail", probes=probes) == "different-failure"
    assert outcome(None, "fail", probes=probes) is None


@pytest.mark.parametrize(("left_out", "verdict"), [((), "fail"), (("oss2",), "untested")])
def test_a_source_that_no_container_built_is_no_failure_of_the_stack(left_out, verdict):
    lock = Lock(
        inputs="",
        target=Target(python="3.11", arch="x86_64"),
        pins=(),
        as_of="",
        resolver="",
        left_out=left_out,
    )
    side = LockedRequest(stack=Stack(id="reported", accelerator="cuda", versions={}), lock=lock)
    probe = ProbeResult(name="imports", status="fail", detail="ms-swift imports oss2, which is not installed")
    cell = Cell(kind="stack", id="reported", verdict="fail", probes=(probe,))
    (cell,) = Rebuild(reported={"stack": side}, worked={}, notes=()).excused([cell])
    assert cell.verdict == cell.probes[0].status == verdict
