import random
from dataclasses import replace

import pytest

from made_up_results import H100, neighbours, pair, probes, stack, with_trl
from stackshake.checking.records import Records, bundled_cells
from stackshake.results.model import CellSide
from stackshake.site.answers import answers_with, ask, hashes, stored
from stackshake.site.overview import overview_of
from stackshake.site.publish import site_files
from stackshake.site.questions import GRIDS, VersionGrid
from stackshake.site.recommendations import recommendations
from stackshake.site.table import arrange

TRL = VersionGrid(("trl", "vllm"))
STALE = "run scripts/build_answers.py"
# What the index says of these: the first has no known problem, the second breaks.
CLEAR, BREAKING = ("1.5.0", "0.14.0"), ("0.27.2", "0.14.0")


def test_the_stored_answers_are_those_of_check():
    answers, records, draw = stored(), Records(bundled_cells()), random.Random(0)
    assert answers.data["cells"] == hashes(bundled_cells()), STALE
    for grid in GRIDS:
        assert answers.axes(grid) == [list(axis) for axis in grid.axes()], STALE
        for point in draw.choices(list(grid.points()), k=25):
            assert answers.get(grid, point) == ask(grid, point, records), STALE


@pytest.mark.parametrize(
    ("cell", "status"),
    [
        (with_trl(*CLEAR, "pass", framework="pass"), "pass"),
        (with_trl(*CLEAR, "pass", framework="pass", nccl="untested"), "partial"),
        (with_trl(*CLEAR, "fail", framework="fail"), "fail"),
        (with_trl(*CLEAR, "pass", gloo="pass"), "clear"),
        (with_trl(*CLEAR, "partial", gloo="pass", framework="untested"), "clear"),
        (with_trl(*CLEAR, "pass"), "clear"),
        (with_trl(*CLEAR, "error"), "clear"),
        (stack("no-trl", versions={"vllm": CLEAR[1]}), "clear"),
    ],
)
def test_a_range_is_measured_only_where_the_framework_was_probed(cell, status):
    assert answers_with([cell]).status(TRL, CLEAR) == status


def test_own_results_change_the_nearest_sets_around_them():
    cells = [with_trl("0.28.0", "0.14.0", "fail", framework="fail")]
    cells.append(with_trl("0.27.2", "0.15.0", "pass", framework="pass"))
    answers, records = answers_with(cells), Records([*bundled_cells(), *cells])
    for point in TRL.points():
        if point[0] == BREAKING[0] or point[1] == BREAKING[1]:
            assert answers.get(TRL, point) == ask(TRL, point, records)
    assert answers.get(TRL, BREAKING).nearest != stored().get(TRL, BREAKING).nearest


def found(cells):
    """The first boundary with each heading."""
    return {boundary.heading: boundary for boundary in reversed(overview_of(arrange(cells)).boundaries)}


def measured_pairs(cells):
    """The boundaries that lead to a failed pair. Those inside a stack lead to a question."""
    boundaries = found(cells).items()
    return [heading for heading, one in boundaries if one.basis == "measured" and one.link.startswith("#")]


def test_boundaries_come_from_the_index_and_are_measured_only_where_a_pair_failed():
    read = found([])
    assert read["From vLLM 0.9.0"].basis == "rule"
    assert "GuidedDecodingParams" in read["From vLLM 0.12.0"].evidence
    assert measured_pairs([]) == []
    seen = found(neighbours(["0.7.3", "0.8.5", "0.9.2"], {"0.9.2": "stateless-group"}))["From vLLM 0.9.0"]
    assert (seen.basis, "between 0.8.5 and 0.9.2" in seen.evidence) == ("measured", True)


def test_a_boundary_that_no_rule_knows_is_found_in_the_results():
    cells = neighbours(["9.1.0", "9.2.0", "9.3.0"], {"9.3.0": "store"})
    across = [pair("v9.1.0", "v9.3.0", "fail", {"store": "fail"})]
    assert measured_pairs(cells) == measured_pairs(cells + across) == ["Between vLLM 9.2.0 and 9.3.0"]
    crossing = [
        pair(*sides, "pass", {"store": "pass"}) for sides in [("v9.1.0", "v9.3.0"), ("v9.3.0", "v9.1.0")]
    ]
    assert measured_pairs(cells + crossing) == []
    broken = {"verdict": "fail", "probes": probes({"imports": "fail"})}
    assert measured_pairs([replace(cell, **broken) if cell.id == "v9.3.0" else cell for cell in cells]) == []


def test_the_markdown_lists_few_pairs_by_trainer_and_a_grid_by_ranges():
    text = site_files(neighbours([f"9.{n}.0" for n in range(12)], {"9.3.0": "store"}), "")["compatibility.md"]
    assert "| v9.3.0 | ✗ fail: store (v9.2.0) | ✓ pass | ✓ pass (v9.4.0) |" in text
    assert "| not run" not in text
    assert text.index("## What to take today") < text.index("### TRL × vLLM") < text.index("## Where things")


def test_the_ranges_hold_every_answer_newest_first():
    overview = overview_of([])
    for table in overview.ranges:
        releases, others = overview.answers.axes(table.grid)
        assert table.rows[0].releases[-1] == releases[-1]
        for row in table.rows:
            statuses = []
            for found in reversed(row.ranges):
                first, _, last = found.text.partition(" to ")
                statuses += [found.status] * (others.index(last or first) - others.index(first) + 1)
            assert all(overview.answers.statuses(table.grid, release) == statuses for release in row.releases)


def recorded(trl, cuda="12.8", entry=(), verdict="partial", modes=("server",), **statuses):
    cell = with_trl(trl, CLEAR[1], verdict, **statuses)
    cell = replace(cell, probes=tuple(replace(probe, data={"modes": modes}) for probe in cell.probes))
    side = CellSide(
        stack=cell.id, entry=dict(entry), packages={"torch": "2.9.1", "peft": "0.18.1; rm", "six": "1"}
    )
    return replace(
        cell, versions={**cell.versions, "cuda": cuda, "torch": "2.9.1+cu128"}, sides={"stack": side}
    )


def test_the_set_to_take_is_the_newest_that_trained(monkeypatch):
    monkeypatch.setattr("stackshake.site.recommendations.bundled_cells", tuple)
    cells = [
        recorded("1.3.0", rollout="pass"),
        recorded("1.4.0", rollout="pass"),
        recorded("1.5.0", protocol="pass", rollout="untested"),
        recorded("1.7.1", verdict="fail", rollout="pass", nccl="fail"),
        recorded("1.5.1", modes=(), rollout="pass"),
        recorded("1.6.0", entry={"force": True}, rollout="pass"),
        recorded("1.20.0", rollout="untested", framework="untested", gloo="pass"),
        recorded("1.7.0", cuda="13.0", framework="pass"),
    ]
    newer, older = recommendations(arrange(cells))["TRL"]
    assert (newer.needs, newer.label) == ("CUDA 13, driver ≥ 580", "not trained")
    assert (older.needs, older.label) == ("CUDA 12, driver ≥ 525", "trained on CPU")
    assert older.command == "pip install trl==1.4.0 torch==2.9.1 vllm==0.14.0 'peft==0.18.1; rm'"
    assert "No set has trained yet" in site_files(cells[2:], "")["index.html"]
    assert "No set has trained yet" not in site_files(cells, "")["index.html"]


def test_a_set_that_failed_elsewhere_is_not_recommended(monkeypatch):
    monkeypatch.setattr("stackshake.site.recommendations.bundled_cells", tuple)
    failed = replace(recorded("1.4.0", verdict="fail", rollout="fail"), hardware=H100)
    cells = [recorded("1.3.0", rollout="pass"), recorded("1.4.0", rollout="pass"), failed]
    assert [option.versions["trl"] for option in recommendations(arrange(cells))["TRL"]] == ["1.3.0"]
