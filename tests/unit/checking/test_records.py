"""What a recorded cell may and may not say of other people's versions."""

from dataclasses import replace

import pytest
from packaging.version import Version

from stackshake.checking.nearest import nearest
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.verdict import check
from stackshake.results.model import Cell, CellSide, ProbeResult

GIVEN = {"vllm": "0.11.0", "trl": "0.26.0"}
SEEN = {"python": "3.11.2", "torch": "2.8.0+cu128", "nccl": "2.27.3", "transformers": "4.57.1"}


def cell(given=GIVEN, detail="", probe="protocol", failure="api-mismatch", **entry):
    side = CellSide(stack="one", entry=given | entry, versions=SEEN | given)
    result = ProbeResult(
        name=probe, status="fail" if detail else "pass", failure=failure if detail else None, detail=detail
    )
    verdict = "fail" if detail else "partial"
    return Cell(
        kind="stack", id="one", verdict=verdict, accelerator="cuda", sides={"stack": side}, probes=(result,)
    )


def test_a_measured_failure_breaks_and_is_avoided():
    records = Records([cell(detail="the server stops")])
    found = check(GIVEN, records=records)
    assert [(each.basis, each.detail) for each in found.findings] == [
        ("measured", "one failed protocol: the server stops")
    ]
    assert [str(each) for each in nearest(GIVEN, records=records)] == ["trl 0.26.1", "vllm 0.11.1"]


def test_a_package_that_a_failure_only_lists_does_not_make_it_a_warning():
    listed = "the server stops (trainer: trl 0.26.0, transformers 4.57.1; server: trl 0.26.0)"
    assert check(GIVEN, records=Records([cell(detail=listed)])).answer == "breaks"


@pytest.mark.parametrize(
    "other",
    [
        {"vllm": "0.11.0"},
        GIVEN | {"trl": "0.26.1"},
        GIVEN | {"transformers": "4.57.3"},
        GIVEN | {"nccl": "2.27.5"},
    ],
)
def test_a_cell_says_nothing_of_other_versions(other):
    found = check(other, records=Records([cell(detail="the server stops")]))
    assert (found.answer, found.measured) == ("no-known-problem", ())


@pytest.mark.parametrize(
    ("recorded", "doubt"),
    [
        (cell(detail="a name that transformers does not have"), "it had transformers 4.57.1"),
        (cell(detail="stops", env={"A": "1"}), "it had set A"),
        (cell(detail="stops", packages=["xformers==0.0.30"]), "it had xformers"),
        (cell(detail="stops", failure="port-in-use"), "a setting of that machine"),
        (replace(cell(), verdict="unbuildable", probes=(), detail="trl 0.26.0 has no wheel"), "its source"),
    ],
)
def test_a_failure_that_may_come_of_something_else_is_a_warning(recorded, doubt):
    found = check(GIVEN, records=Records([recorded]))
    assert found.answer == "no-known-problem"
    assert doubt in found.warnings[0].detail


@pytest.mark.parametrize(
    ("env", "answer"),
    [
        ({"NCCL_DEBUG": "INFO"}, "breaks"),
        ({"NCCL_P2P_DISABLE": "1", "HF_TOKEN": "***"}, "breaks"),
        ({"LD_PRELOAD": "/opt/libnccl.so"}, "no-known-problem"),
    ],
)
def test_only_a_setting_that_can_break_an_import_casts_doubt_on_a_failed_one(env, answer):
    failed = cell(detail="import torch fails", probe="imports", failure="import-error", env=env)
    assert check(GIVEN, records=Records([failed])).answer == answer


@pytest.mark.parametrize("entry", [{"packages": ["peft==0.17.1"]}, {"requirements": "requirements.txt"}])
def test_a_failure_is_not_cited_once_the_package_at_fault_has_moved(entry):
    failed = cell(detail="import peft fails", probe="imports", failure="import-error", **entry)
    side = replace(failed.sides["stack"], packages={"peft": "0.17.1", "certifi": "2025.1.31"})
    records = Records([replace(failed, sides={"stack": side})])
    assert check(GIVEN | {"peft": "0.17.1", "certifi": "2026.1.4"}, records=records).answer == "breaks"
    moved = check(GIVEN | {"peft": "0.18.1"}, records=records)
    assert [finding for finding in (*moved.findings, *moved.warnings) if finding.basis == "measured"] == []


@pytest.mark.parametrize("other", [{"python": "3.12"}, {"torch": "2.8.0+cu126"}])
def test_a_run_on_another_python_or_build_is_not_cited_as_working(other):
    assert check(GIVEN | {"python": "3.11"}, records=Records([cell()])).measured
    assert not check(GIVEN | other, records=Records([cell()])).measured


def test_an_error_of_the_runner_and_an_older_failure_do_not_count():
    failed = replace(cell(detail="stops"), time="2026-01-01T00:00:00Z")
    for cells in ([replace(failed, verdict="error")], [replace(cell(), time="2026-02-01T00:00:00Z"), failed]):
        assert check(GIVEN, records=Records(cells)).answer == "no-known-problem"


def test_a_run_outweighs_the_source_only_for_what_it_had_and_ran():
    given = {"vllm": "0.12.0", "trl": "0.23.1", "torch": "2.9.0", "nccl": "2.27.5"}
    without_trl = {key: version for key, version in given.items() if key != "trl"}
    assert check(given, records=Records([cell(given, probe="framework")])).answer == "no-known-problem"
    for other in (
        cell(given),
        cell(given, probe="framework", role="server"),
        cell(without_trl, probe="framework"),
    ):
        assert check(given, records=Records([other])).answer == "breaks"


def test_a_measured_release_that_is_not_indexed_is_known():
    given = {"vllm": "9.0.0", "torch": "2.8.0"}
    assert check(given).answer == "unknown"
    assert check(given, records=Records([cell(given)])).answer == "no-known-problem"
    assert check(given | {"trl": "0.26.0"}, records=Records([cell(given)])).answer == "unknown"


def test_every_result_that_ships_and_works_has_no_finding_against_it():
    stacks = [
        each for each in bundled_cells() if each.kind == "stack" and each.verdict in ("pass", "partial")
    ]
    assert stacks
    for each in stacks:
        assert check(each.versions, accelerator=each.accelerator).findings == (), each.id


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"vllm": "0.11.0", "torch": "2.6.0"}, ["torch 2.8.0", "vllm 0.8.5.post1"]),
        ({"vllm": "0.11.0", "python": "3.8"}, ["python 3.9", "vllm 0.6.3.post1"]),
        ({"vllm_ascend": "0.11.0", "vllm": "0.13.0"}, ["vllm 0.11.2", "vllm_ascend 0.13.0rc1"]),
    ],
)
def test_the_nearest_sets_keep_pins_and_the_accelerator(given, expected):
    assert sorted(map(str, nearest(given, records=Records(bundled_cells())))) == expected


def test_a_given_pin_moves_with_its_package():
    near = nearest({"trl": "0.16.1", "vllm": "0.11.0", "torch": "2.8.0", "transformers": "4.57.1"}, limit=9)
    assert "trl 0.19.1" in map(str, near)
    near = nearest({"verl": "0.6.1", "vllm": "0.8.5.post1", "torch": "2.6.0"})
    assert "torch 2.7.0, vllm 0.9.2" in map(str, near)


def series_with(probe, package):
    """The series of vLLM on which a shipped stack with this package has passed a probe."""
    return {
        Version(cell.sides["stack"].versions["vllm"]).minor
        for cell in bundled_cells()
        if cell.kind == "stack" and package in cell.sides["stack"].entry
        if any((result.name, result.status) == (probe, "pass") for result in cell.probes)
    }


def test_a_trl_has_trained_on_each_series_of_vllm_and_ms_swift_on_four():
    from_0_8 = {series for series in series_with("imports", "vllm") if series >= 8}
    assert len(from_0_8) > 25
    assert series_with("engine", "vllm") >= from_0_8
    assert series_with("rollout", "trl") == from_0_8
    assert len(series_with("rollout", "ms_swift")) >= 4
