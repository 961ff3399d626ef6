"""The way to `pass` on CUDA, and each probe's way to `fail`, with only the device layer replaced."""

import pytest

from integration.frameworks.test_stack_checks import HEALTHY as TRL_PINS
from integration.rehearsal.stacks import NEW_LAYOUT, OLD_LAYOUT, failures, passed, prober_of
from stand_ins import by_name

pytestmark = pytest.mark.torch


def test_a_stack_passes(stacks, gpus):
    with prober_of(gpus) as prober:
        alone = prober.stack(stacks.cuda("installed"))
    assert passed(alone) == ["device", "nccl", "collectives", "subgroups", "weight-sync", "engine"]
    probes = by_name(alone)
    assert probes["collectives"].data["left_out"] == []
    assert probes["engine"].data["tensor_parallel_size"] == 2
    assert probes["nccl"].data["devices"] == ["GPU-0abc", "GPU-1abc"]


@pytest.mark.slow
def test_a_trainer_and_its_server_are_new_interpreters_on_cards(stacks, gpus, stack_with):
    stack = stacks.cuda_with(stack_with(*TRL_PINS.split()))
    with prober_of(gpus, only=("rollout",)) as prober:
        outcome = prober.pair(stack, stack)
    (result,) = outcome.probes
    assert (result.status, result.data.get("backend")) == ("pass", "nccl"), [result.detail, *outcome.notes]
    assert "mocked" not in result.detail


def test_a_pair_passes_with_the_packed_transfer(stacks, gpus):
    stack = stacks.cuda(NEW_LAYOUT)
    with prober_of(gpus) as prober:
        pair = prober.pair(stack, stack)
    assert (passed(pair), pair.topology) == (["nccl", "weight-sync", "weight-transfer"], "two-hosts")
    assert by_name(pair)["weight-transfer"].data["packed"]


def test_a_pair_with_two_packed_layouts_fails(stacks, gpus):
    with prober_of(gpus, only=("weight-transfer",)) as prober:
        pair = prober.pair(stacks.cuda(OLD_LAYOUT), stacks.cuda(NEW_LAYOUT))
    assert failures(pair) == {"weight-transfer": "protocol-mismatch"}


def test_a_trainer_without_vllm_is_no_pass(stacks, gpus):
    with prober_of(gpus) as prober:
        pair = prober.pair(stacks.cuda(None), stacks.cuda(NEW_LAYOUT))
    statuses = {probe.name: probe.status for probe in pair.probes}
    assert statuses == {"store": "pass", "gloo": "pass", "nccl": "pass", "weight-sync": "untested"}
    assert pair.verdict == "partial"


@pytest.mark.parametrize(
    ("vllm", "fault", "expected"),
    [
        (None, "architecture", {"device": "unsupported-gpu-arch"}),
        (None, "link", dict.fromkeys(["collectives", "subgroups"], "wrong-values")),
        (NEW_LAYOUT, "link", dict.fromkeys(["nccl", "weight-sync", "weight-transfer"], "wrong-values")),
        pytest.param("installed", "kernel", {"engine": "wrong-values"}, marks=pytest.mark.slow),
    ],
)
def test_each_probe_fails_on_a_faulty_card(stacks, gpus, vllm, fault, expected):
    with prober_of(gpus, only=tuple(expected)) as prober:
        outcome = prober.stack(stacks.cuda(vllm, STAND_IN_FAULT=fault))
    assert failures(outcome) == expected
    assert outcome.detail.endswith("passes with NCCL_P2P_DISABLE=1") == (fault == "link")
