from dataclasses import replace

from made_up_results import pair, stack
from stackshake.fleet.coverage import cover
from stackshake.matrix.model import Matrix, Pair, Selection, Stack
from stackshake.results.merge import merge
from stackshake.results.model import CellSide

A = Stack(id="a", accelerator="cuda", versions={"torch": "2.8.0"}, env={"HF_TOKEN": "a-secret"})
PLAN = Selection(stacks=(A,), pairs=(Pair(trainer=A, server=A),))
INPUTS = {("stack", "a"): {"x86", "arm"}, ("pair", "a+a"): {"both"}}


def test_a_missing_cell_is_untested_until_its_shard_arrives():
    coverage = cover([stack("a", inputs="arm")], PLAN, INPUTS)
    assert [(cell.id, cell.verdict) for cell in coverage.missing] == [("a+a", "untested")]
    assert "a-secret" not in repr(coverage)
    late = pair("a", "a", inputs="both")
    assert merge([*coverage.missing, late]) == [late]


def test_a_result_for_other_inputs_does_not_stand_in():
    stale = (stack("a", inputs="last-week"), stack("removed"))
    coverage = cover(stale, PLAN, INPUTS)
    assert coverage.outdated == stale
    assert "other inputs" in coverage.missing[0].detail


def test_without_a_lock_the_matrix_entry_must_agree():
    def found(**fields):
        return bool(cover([stack("a", **fields)], PLAN, {}).found)

    entry = {**A.entry(), "env": {"HF_TOKEN": "***"}}
    assert found(sides={"stack": CellSide(stack="a", entry=entry)})
    assert not found(sides={"stack": CellSide(stack="a", entry={**entry, "torch": "2.6.0"})})
    assert found(versions={"torch": "2.8.0+cu128"})
    assert not found(versions={"torch": "2.8.01"})


def test_a_runner_of_the_other_accelerator_does_not_answer_for_a_missing_shard():
    plan = Selection(stacks=(replace(A, accelerator="ascend"),))
    assert len(cover([stack("a", "untested", accelerator="ascend")], plan, {}).missing) == 1


def test_a_result_with_no_hash_of_its_setup_must_show_the_topology_and_the_probes(tmp_path):
    own = tmp_path / "mine.py"
    own.write_text("def run(rank):\n    assert rank\n")
    cells = [stack("a", inputs="x86"), pair("a", "a", inputs="both", topology="two-hosts")]

    def standing(**settings):
        matrix = Matrix(folder=tmp_path, stacks=PLAN.stacks, pairs=PLAN.pairs, **settings)
        return [cell.id for cell in cover(cells, PLAN, INPUTS, matrix).found]

    assert standing() == standing(probes=("engine",)) == ["a", "a+a"]  # with no vLLM, `engine` is not due
    assert standing(topology="one-host") == ["a"]
    assert standing(probe_files=(own,)) == ["a+a"]
