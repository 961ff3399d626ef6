import json
from dataclasses import replace

import pytest

from made_up_results import A100, CPU, H100, pair, stack, table, write
from stackshake.results import diff_output
from stackshake.results.diff import ResultSet, compare_runs
from stackshake.results.gate import compare_stacks
from stackshake.results.model import CellSide


def outcome(old, new):
    comparison = compare_runs(ResultSet(old), ResultSet(new))
    return [change.direction for change in comparison.changes], comparison.blocked


@pytest.mark.parametrize("with_probes", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "direction", "blocked"),
    [
        ("pass", "pass", None, False),
        ("fail", "fail", None, False),
        ("untested", "error", None, True),
        ("pass", "fail", "worse", True),
        ("partial", "fail", "worse", True),
        ("partial", "unbuildable", "worse", True),
        ("fail", "unbuildable", "worse", True),
        ("pass", "partial", "lost", True),
        ("pass", "untested", "lost", True),
        ("pass", "error", "lost", True),
        ("pass", None, "lost", True),
        ("partial", "error", "lost", True),
        ("fail", "untested", "lost", True),
        ("fail", None, "lost", True),
        ("fail", "pass", "better", False),
        ("partial", "pass", "better", False),
        ("untested", "partial", "better", True),
        ("untested", "fail", "new", True),
        (None, "fail", "new", True),
    ],
)
def test_every_turn_of_a_verdict(old, new, direction, blocked, with_probes):
    before, after = ([stack("a", v, None if with_probes else {})] if v else [] for v in (old, new))
    assert outcome(before, after) == ([direction] if direction else [], blocked or not with_probes)


def test_probes_count_where_the_verdict_stays():
    failing = stack("a", "fail", {"gloo": "pass", "nccl": "fail"})
    assert outcome([failing], [stack("a", "fail", {"gloo": "fail", "nccl": "pass"})]) == (["worse"], True)
    one_card = stack("a", "partial", {"device": "pass", "gloo": "pass", "nccl": "untested"})
    assert outcome([one_card], [stack("a", "partial")]) == (["lost"], True)


def test_a_failure_that_is_no_longer_looked_for_is_not_mended():
    assert outcome([stack("a", "fail")], [stack("a", "partial")]) == (["lost"], True)


def test_a_pass_that_its_probes_contradict_is_not_believed():
    assert outcome([stack("a")], [stack("a", "pass", {"gloo": "fail"})]) == (["worse"], True)


def test_other_hardware_does_not_cover_for_a_pass_but_another_driver_does():
    assert outcome([stack("a"), stack("a", hardware=H100)], [stack("a")]) == (["lost"], True)
    assert outcome([stack("a")], [stack("a", hardware=H100)]) == (["lost"], True)
    assert outcome([stack("a")], [stack("a", "partial", hardware=CPU)]) == (["lost"], True)
    assert outcome([stack("a")], [stack("a", hardware=replace(A100, driver="580"))]) == ([], False)


def test_the_command_names_the_versions_that_changed(cli, tmp_path):
    def run(name, verdict, torch, numpy):
        side = CellSide(stack="a", packages={"numpy": numpy, "six": "1.17"})
        cells = stack("a", versions={"torch": torch}, sides={"stack": side}), pair("a", "a", verdict)
        return write(tmp_path / name, *cells)

    old, new = run("old.json", "pass", "2.6.0", "1.26"), run("new.json", "fail", "2.8.0", "2.2")
    done = cli("diff", old, new)
    assert done.returncode == 1
    for text in ("a+a: pass → fail (nccl)", "trainer's torch 2.6.0 → 2.8.0", "numpy 1.26 → 2.2"):
        assert text in done.stdout
    assert "six" not in done.stdout
    report = json.loads(cli("diff", old, new, "--json").stdout)
    assert report["worse"][0]["versions"]["server"] == {"torch": {"old": "2.6.0", "new": "2.8.0"}}
    assert cli("diff", new, old).returncode == 0


def test_only_mixed_pairs_failing_means_upgrading_together(cli, tmp_path):
    done = cli("diff", write(tmp_path / "r.json", *table()), "--from", "old", "--to", "mid")
    assert done.returncode == 1
    assert "upgrade both sides together" in done.stdout
    assert "vllm 0.8.5.post1 → 0.11.0" in done.stdout


@pytest.mark.parametrize(
    ("cells", "answer", "blocked"),
    [
        ([stack("b"), pair("b", "b"), pair("a", "b"), pair("b", "a")], "No regression.", False),
        ([stack("b"), pair("b", "b"), pair("a", "b", "fail")], "both sides together", True),
        ([stack("b"), pair("b", "b", "fail"), pair("a", "b", "fail")], "b fails", True),
        ([stack("b", "unbuildable"), pair("b", "b", "untested")], "b fails", True),
        ([stack("b", "error"), pair("b", "b", "untested")], "not tested far enough", True),
        ([stack("b"), pair("b", "b"), pair("a", "b", "error")], "not tested far enough", True),
        ([stack("b"), pair("b", "b"), pair("a", "c"), pair("b", "c", "fail")], "b+c fails", True),
    ],
)
def test_production_against_candidate(cells, answer, blocked):
    comparison = compare_stacks(ResultSet([stack("a"), pair("a", "a"), *cells]), "a", "b")
    assert answer in comparison.answer
    assert comparison.blocked == blocked


def test_two_untested_stacks_do_not_open_the_gate():
    assert compare_stacks(ResultSet([stack("a", "untested"), stack("b", "untested")]), "a", "b").blocked


def test_a_prediction_that_is_waived_is_still_told():
    comparison = compare_stacks(ResultSet(table()), "mid", "new", allow_predicted=True)
    assert any(note.startswith("Predicted, not measured: new+mid") for note in comparison.notes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["r.json"], "OLD NEW"),
        (["r.json", "--from", "old"], "OLD NEW"),
        (["r.json", "--from", "old", "--to", "mids"], "did you mean 'mid'"),
        (["r.json", "absent"], "absent: no such"),
        (["r.json", "empty"], "no results in empty"),
        (["r.json", "damaged"], "cut.json"),
    ],
)
def test_bad_input_is_exit_2(cli, tmp_path, arguments, message):
    write(tmp_path / "r.json", *table())
    write(tmp_path / "damaged" / "r.json", *table()).with_name("cut.json").write_text("{")
    (tmp_path / "empty").mkdir()
    done = cli("diff", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_text_in_results_is_no_command_or_markup():
    text = "x\n::error::y\r::stop-commands::z \x1b[31m ##[group] <img src=x> | [a](b)"
    comparison = compare_runs(ResultSet([stack(text)]), ResultSet([stack(text, "error", detail=text)]))
    for output in (diff_output.as_text(comparison), diff_output.as_markdown(comparison)):
        assert not any(line.lstrip().startswith("::") for line in output.splitlines())
        assert "\x1b" not in output
        assert "##[" not in output
    assert r"&lt;img src=x&gt; \| \[a\]\(b)" in output


def test_markdown_fits_a_job_summary():
    names = [f"{number}{'x' * 300}" for number in range(4000)]
    comparison = compare_runs(ResultSet(map(stack, names)), ResultSet(stack(name, "fail") for name in names))
    summary = diff_output.as_markdown(comparison)
    assert len(summary.encode()) < 2**20
    assert "4,000 cells got worse" in summary
    assert "does not fit" in summary


def test_a_probe_that_is_left_out_is_lost_unless_the_verdict_rose():
    with_engine = {"gloo": "pass", "nccl": "pass", "engine": "pass"}
    assert outcome([stack("a", "pass", with_engine)], [stack("a")]) == (["lost"], True)
    assert outcome([stack("a", "fail", {"store": "pass", "gloo": "fail"})], [stack("a")]) == (
        ["better"],
        False,
    )
