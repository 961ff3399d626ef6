from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackshake.errors import InputError
from stackshake.fleet.jobs import JOB_LIMIT, parse_runners, plan_jobs
from stackshake.fleet.shards import parse_shard, shard, split
from stackshake.matrix.model import Pair, Selection, Stack


def stacks(torches, accelerator="cuda"):
    return tuple(
        Stack(id=f"{accelerator}{number}", accelerator=accelerator, versions={"torch": f"2.{torch}"})
        for number, torch in enumerate(torches)
    )


def all_pairs(stacks):
    pairs = (Pair(trainer=a, server=b) for a in stacks for b in stacks if a.accelerator == b.accelerator)
    return Selection(stacks=stacks, pairs=tuple(pairs))


def ids(selection):
    return [cell.id for cell in selection.stacks + selection.pairs]


def images(part):
    return {stack.id for stack in part.stacks} | {s.id for p in part.pairs for s in (p.trainer, p.server)}


@st.composite
def selections(draw):
    torches = st.lists(st.integers(0, 4), max_size=7)
    whole = all_pairs(stacks(draw(torches)) + stacks(draw(torches), "ascend"))
    random, share = draw(st.randoms(use_true_random=True)), draw(st.sampled_from([0.2, 0.7, 1]))
    return Selection(
        stacks=tuple(stack for stack in whole.stacks if random.random() < share),
        pairs=tuple(pair for pair in whole.pairs if random.random() < share),
    )


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(selections(), st.integers(1, 12))
def test_every_cell_is_in_one_shard_and_shared_layers_stay_together(selection, count):
    parts = [shard(selection, index, count) for index in range(1, count + 1)]
    assert Counter(name for part in parts for name in ids(part)) == Counter(ids(selection))
    layers = [{(stack.accelerator, stack.versions["torch"]) for stack in part.stacks} for part in parts]
    assert sum(map(len, layers)) == len(set().union(*layers))
    backwards = Selection(stacks=selection.stacks[::-1], pairs=selection.pairs[::-1])
    assert [set(ids(part)) for part in split(backwards, count)] == [set(ids(p)) for p in parts if ids(p)]


@pytest.mark.parametrize(("count", "most"), [(3, 16), (6, 12), (15, 8)])
def test_a_shard_needs_only_some_of_the_images(count, most):
    parts = split(all_pairs(stacks(number // 2 for number in range(24))), count)
    assert len(parts) == count
    assert max(len(images(part)) for part in parts) == most


def test_the_callers_layer_key_decides():
    parts = split(Selection(stacks=stacks(range(4))), 2, lambda stack: str(stack.id in ("cuda0", "cuda3")))
    assert sorted(map(ids, parts)) == [["cuda0", "cuda3"], ["cuda1", "cuda2"]]


@pytest.mark.parametrize("text", ["", "3", "0/3", "4/3", "1/0", "-1/3", "a/b", "1/2/3", "1/" + "9" * 5000])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="I/N"):
        parse_shard(text)


def test_a_shard_is_counted_from_one():
    assert parse_shard(" 2/3") == (2, 3)


def test_jobs_stay_within_the_limit_and_each_kind_of_runner_gets_every_pair():
    selections = {"cuda": all_pairs(stacks(range(40))), "ascend": all_pairs(stacks(range(20), "ascend"))}
    jobs = plan_jobs(selections, {"cuda": parse_runners("gpu, a100; gpu h100", "")}, shards=1000)
    assert 200 < len(jobs) == len({job.name for job in jobs}) <= JOB_LIMIT
    pairs = Counter()
    for job in jobs:
        pairs[job.runner] += job.pairs
    assert pairs == {
        ("self-hosted", "gpu", "a100"): 1600,
        ("self-hosted", "gpu", "h100"): 1600,
        ("ubuntu-latest",): 400,
    }


@pytest.mark.parametrize("label", ['["gpu"]', "${{ secrets.X }}", "a/b", "hosted=[]"])
def test_a_label_is_only_a_label(label):
    with pytest.raises(InputError, match="not a runner label"):
        parse_runners(label, "--gpu-labels")
