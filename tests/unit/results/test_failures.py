from dataclasses import replace

from made_up_results import pair, probes, stack
from stackshake.locking.conflicts import Conflict
from stackshake.pipeline.obstacles import Obstacle
from stackshake.results.failures import failures_of
from stackshake.results.model import CellSide
from stackshake.results.versions import cell_versions

VERSIONS = {"trl": "0.23.1", "vllm": "0.12.0", "transformers": "4.57.1"}


def test_an_old_failure_blames_what_its_error_names_and_not_the_list_of_both_sides():
    detail = "peft needs transformers.HybridCache (trainer: trl 0.23.1; server: vllm 0.12.0)"
    side = CellSide(stack="a", packages={"peft": "0.17.1"})
    cell = stack("a", "fail", probes=probes({"protocol": "fail"}, detail=detail), versions=VERSIONS)
    (failure,) = failures_of(replace(cell, sides={"stack": side}))
    assert (failure.probe, failure.blames) == ("protocol", ("peft", "transformers"))


def test_stored_fields_outweigh_the_sentence():
    failed = probes({"imports": "fail"}, detail="vllm is named here", blames=("trl",))
    assert failures_of(stack("a", "fail", probes=failed, versions=VERSIONS))[0].blames == ("trl",)
    assert failures_of(stack("a")) == []


def test_a_missing_wheel_is_a_field_in_old_and_new_results():
    assert failures_of(stack("a", "unbuildable", detail="vllm 0.7.3 has no wheel"))[0].source_only
    assert not failures_of(stack("a", "unbuildable", detail="x has no wheel for this Python"))[0].source_only
    obstacle = Obstacle.of(Conflict("No solution found: Because torch-npu==2.1.0 has no usable wheels"))
    assert (obstacle.blames, obstacle.source_only) == (("torch_npu",), True)


def test_a_pair_takes_its_packages_only_from_the_same_stack():
    own = CellSide(stack="a", entry={"vllm": "latest"}, packages={"Peft": "0.17.1"}, lock="one")
    alone = stack("a", versions=VERSIONS, sides={"stack": own})
    for lock, peft in (("one", "0.17.1"), ("two", None)):
        both = pair("a", "b", sides={"trainer": replace(own, packages={}, versions=VERSIONS, lock=lock)})
        versions = cell_versions(both, "trainer", alone)
        assert (versions["vllm"], versions.get("peft")) == ("0.12.0", peft)
