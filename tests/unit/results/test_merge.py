from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from made_up_results import A100, H100, pair, stack, write
from stackshake.results.merge import current, merge, retire
from stackshake.results.model import MEASURED, CellSide, Hardware
from stackshake.results.store import load_cell, load_results, save_cell

EARLY, LATE = "2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"

CELLS = st.lists(
    st.builds(
        stack,
        st.sampled_from("ab"),
        st.sampled_from(["pass", "partial", "fail", "unbuildable", "untested", "error"]),
        hardware=st.sampled_from([A100, H100, Hardware()]),
        inputs=st.sampled_from(["", "x", "y"]),
        time=st.sampled_from(["", EARLY, LATE]),
        versions=st.sampled_from([{}, {"torch": "1"}, {"torch": "2"}]),
        detail=st.sampled_from(["", "one", "two"]),
    ),
    max_size=12,
)
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@seeded
@given(CELLS, st.randoms(use_true_random=False))
def test_order_and_grouping_do_not_matter(cells, random):
    shuffled = random.sample(cells, len(cells))
    cut = random.randint(0, len(cells))
    assert merge(shuffled) == merge(cells) == merge(cells + cells)
    assert merge(merge(shuffled[:cut]) + merge(shuffled[cut:])) == merge(cells)
    assert current(shuffled) == current(cells)


@seeded
@given(CELLS)
def test_every_measured_input_and_hardware_keeps_a_measurement(cells):
    def measured(cells):
        return {(cell.id, cell.hardware, cell.inputs) for cell in cells if cell.verdict in MEASURED}

    assert measured(merge(cells)) == measured(cells)


@pytest.mark.parametrize("attempt", ["error", "untested"])
@pytest.mark.parametrize("inputs", ["x", ""])
def test_an_attempt_does_not_replace_a_measurement_of_the_same_inputs(attempt, inputs):
    measurement = stack("a", "fail", inputs=inputs, time=EARLY, versions={"torch": "2.8.0"})
    assert merge([measurement, stack("a", attempt, inputs=inputs, time=LATE)]) == [measurement]


def test_a_pass_for_other_inputs_does_not_stand_in():
    attempt = stack("a", "untested", inputs="y", time=LATE)
    assert current([stack("a", inputs="x", time=EARLY), attempt]) == [attempt]
    undated = stack("a", "untested", versions={"torch": "2.9.0"})
    assert current([stack("a", versions={"torch": "2.8.0"}), undated]) == [undated]


def test_the_newer_measurement_wins_and_between_equals_the_worse():
    assert merge([stack("a", "fail", time=EARLY), stack("a", time=LATE)])[0].verdict == "pass"
    assert merge([stack("a", "fail"), stack("a")])[0].verdict == "fail"


def test_a_pair_says_nothing_of_a_stack_that_was_locked_again():
    old = CellSide(stack="a", lock="1")
    cells = [pair("a", "a", sides={"trainer": old, "server": old}, time=EARLY)]
    assert current([*cells, stack("a", sides={"stack": old}, time=LATE)])[0].verdict == "pass"
    relocked = stack("a", sides={"stack": replace(old, lock="2")}, time=LATE)
    assert current([*cells, relocked])[0].verdict == "untested"


def test_the_command_writes_the_same_bytes_in_any_order(cli, tmp_path):
    one = write(tmp_path / "1.json", stack("a", inputs="x", time=EARLY), stack("a", "fail", hardware=H100))
    two = write(tmp_path / "2.json", stack("a", "error", inputs="y", time=LATE), pair("a", "a"))
    assert cli("merge", one, two, "--out", "forth").returncode == 0
    for source in (two, one):
        assert cli("merge", source, "--out", "back").returncode == 0
    forth, back = (
        {p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in ("forth", "back")
    )
    assert forth == back
    assert len(forth) == 4
    assert load_cell(tmp_path / "forth", "stack", "a", A100).inputs == "y"


def test_the_command_keeps_what_its_folder_holds_and_reports_damage(cli, tmp_path):
    cli("merge", write(tmp_path / "1.json", stack("a", time=EARLY)), "--out", "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    write(tmp_path / "shard" / "2.json", stack("a", "error", time=LATE), stack("b"))
    (tmp_path / "shard" / "cut.json").write_text('{"format": 1, "ce')
    done = cli("merge", "shard", "--out", "out")
    assert done.returncode == 2
    assert "cut.json" in done.stderr
    assert [cell.verdict for cell in load_results([tmp_path / "out"]).cells] == ["pass", "pass"]
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


def test_with_a_matrix_file_results_for_other_versions_are_set_aside(cli, tmp_path):
    (tmp_path / "matrix.yaml").write_text(
        "version: 1\nstacks:\n- {name: a, torch: 2.8.0}\n- {name: b, torch: 2.8.0, python: 3.12}\n"
        "- {name: c, torch: 2.7.0}\npairs: none\n"
    )
    shard = write(tmp_path / "1.json", stack("a", versions={"torch": "2.6.0"}), stack("b"))
    cli("merge", shard, "--out", "out")
    assert cli("merge", shard, "-f", "matrix.yaml", "--only", "a", "--out", "out").returncode == 0
    assert {c.id: c.verdict for c in load_results([tmp_path / "out"]).cells} == {"a": "untested", "b": "pass"}
    assert [cell.id for cell in load_results([tmp_path / "out/.outdated"]).cells] == ["a"]


def test_retiring_loses_no_result_and_leaves_other_files_alone(tmp_path):
    mine = write(tmp_path / "last-week.json", stack("gone"))
    for cell in (stack("a"), stack("hang", kind="drill")):
        save_cell(tmp_path, cell)
    for verdict in ("pass", "fail"):
        save_cell(tmp_path, stack("gone", verdict))
        assert [cell.id for cell in retire(tmp_path, {("stack", "a")})] == ["gone"]
    assert sorted(cell.verdict for cell in load_results([tmp_path / ".outdated"]).cells) == ["fail", "pass"]
    assert mine.exists() and len(list(tmp_path.glob("*.json"))) == 3
