from dataclasses import replace

import pytest

from stackshake.matrix.model import KnownFailure, Matrix
from stackshake.pipeline.known import exit_code, known_alone, left_out, with_known
from stackshake.pipeline.obstacles import broken_pair
from stackshake.pipeline.recorder import CellRecorder
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Cell, Hardware, ProbeResult
from stackshake.results.store import load_results

GPUS = Hardware(accelerator="cuda", count=2)


def stack(verdict, *probes, name="a", **more):
    return Cell(
        **{"kind": "stack", "id": name, "verdict": verdict, "accelerator": "cuda", "probes": probes, **more}
    )


def failed(name, blocked_by=None):
    return ProbeResult(name=name, status="fail", blocked_by=blocked_by)


def known(probe, **sides):
    return [KnownFailure(probe=probe, reason="why", **(sides or {"stack": "a*"}))]


def test_a_known_failure_stays_a_failure_and_excuses_what_depends_on_it():
    cell = with_known(stack("fail", failed("imports", blocked_by="abi"), failed("abi")), known("abi"))
    assert (cell.verdict, cell.known, exit_code([cell])[0]) == ("fail", "why", 0)
    assert with_known(cell, []).known is None


@pytest.mark.parametrize(
    "cell",
    [
        stack("fail", failed("abi"), failed("gloo")),
        stack("fail", failed("abi"), name="b"),
        stack("fail", failed("abi"), kind="pair", name="a+a", trainer="a", server="a"),
        stack("unbuildable"),
    ],
)
def test_it_excuses_nothing_else(cell):
    assert exit_code([with_known(cell, known("abi"))])[0] == 1


def test_a_pair_is_excused_in_one_direction():
    pair = stack("fail", failed("store"), kind="pair", name="a+b", trainer="a", server="b")
    assert with_known(pair, known("store", trainer="a", server="b")).known
    assert not with_known(pair, known("store", trainer="b", server="a")).known


def test_one_that_passes_is_pointed_out_once():
    cell = with_known(stack("partial", ProbeResult(name="abi", status="pass")), known("abi"))
    assert with_known(cell, known("abi")).notes == ("abi is listed as a known failure, and passes",)


@pytest.mark.parametrize(
    ("cells", "usual", "required"),
    [
        ([stack("fail"), stack("error")], 3, 3),
        ([stack("untested")], 3, 3),
        ([stack("partial")], 0, 1),
        ([stack("partial", hardware=GPUS)], 0, 1),
        ([stack("pass", hardware=GPUS), stack("untested", hardware=GPUS)], 0, 1),
        ([stack("pass", hardware=GPUS), stack("untested", hardware=GPUS, accelerator="ascend")], 0, 0),
        ([stack("pass", hardware=GPUS), replace(stack("fail", hardware=GPUS), known="why")], 0, 0),
        ([stack("fail", hardware=GPUS, known="why")], 0, 1),
    ],
)
def test_exit_codes(cells, usual, required):
    assert (exit_code(cells)[0], exit_code(cells, require_pass=True)[0]) == (usual, required)


def test_a_known_failure_stops_no_pair_and_excuses_only_itself_there():
    abi = ProbeResult(name="abi", status="fail", failure="abi-mismatch")
    side = with_known(stack("fail", abi, failed("gloo")), known("abi") + known("gloo"))
    assert broken_pair([side, stack("partial")]) is None
    assert broken_pair([with_known(side, known("abi")), side]).verdict == "untested"

    def code(verdict, *probes):
        of_sides = known_alone([side, None])
        cell = stack(
            verdict, *left_out(of_sides), *probes, kind="pair", trainer="a", server="b", hardware=GPUS
        )
        return exit_code([with_known(cell, [], of_sides)], require_pass=verdict != "fail")[0]

    assert code("partial", ProbeResult(name="store", status="pass")) == 0
    assert code("partial", ProbeResult(name="nccl", status="untested")) == 1
    assert code("fail", replace(abi, name="protocol")) == 0
    assert code("fail", replace(abi, name="protocol", failure="protocol-mismatch")) == 1


@pytest.mark.parametrize(
    ("attempt", "replaces"),
    [
        (stack("untested"), False),
        (stack("error"), False),
        (stack("partial", ProbeResult(name="nccl", status="untested", detail="the cards are busy")), False),
        (stack("partial", ProbeResult(name="nccl", status="pass")), True),
        (stack("untested", inputs="other"), True),
    ],
)
def test_what_did_not_look_for_a_stored_failure_does_not_replace_it(tmp_path, attempt, replaces):
    records = CellRecorder(tmp_path, Matrix(folder=tmp_path, stacks=()), ProbeOptions(), ())
    records.save(stack("fail", failed("nccl")))
    records.save(attempt)
    assert [cell.verdict for cell in load_results([tmp_path]).cells] == [
        attempt.verdict if replaces else "fail"
    ]
