"""The way to `pass` on Ascend, and each probe's way to `fail`, with only the device layer replaced."""

import pytest

from integration.rehearsal.stacks import OLD_LAYOUT, failures, passed, prober_of
from stackshake.errors import RunnerError
from stand_ins import by_name

pytestmark = pytest.mark.torch

WEIGHTS = ["weight-sync", "weight-transfer"]


@pytest.mark.slow
def test_a_stack_passes(stacks, npus):
    with prober_of(npus) as prober:
        outcome = prober.stack(stacks.ascend("installed", uuid="None"))
    assert passed(outcome) == ["device", "hccl", "collectives", "subgroups", *WEIGHTS, "engine"]
    assert by_name(outcome)["imports"].detail.startswith("torch, vllm, torch_npu, vllm_ascend")


def test_a_pair_passes(stacks, npus):
    stack = stacks.ascend(OLD_LAYOUT, uuid="zeros")
    with prober_of(npus) as prober:
        pair = prober.pair(stack, stack)
    assert (passed(pair), pair.topology) == (["hccl", *WEIGHTS], "one-host")
    assert by_name(pair)["weight-transfer"].data.items() >= {"packed": True, "transport": "HCCS"}.items()


@pytest.mark.parametrize("uuid", ["absent", "real"])  # the tests above have the other two shapes
def test_two_cards_are_not_taken_for_one(stacks, npus, uuid):
    with prober_of(npus, only=("hccl",)) as prober:
        (result,) = prober.stack(stacks.ascend(None, uuid)).probes
    assert (result.status, result.data["backend"]) == ("pass", "hccl"), result.log


def test_one_card_is_not_taken_for_two(stacks, npus):
    with prober_of(npus, only=("hccl",)) as prober, pytest.raises(RunnerError, match="on one device"):
        prober.stack(stacks.ascend(None, uuid="one for all"))


@pytest.mark.parametrize(
    ("vllm", "fault", "probes"),
    [
        (None, "kernel", ["device"]),
        (OLD_LAYOUT, "link", ["hccl", *WEIGHTS]),
    ],
)
def test_each_probe_fails_on_a_faulty_card(stacks, npus, vllm, fault, probes):
    with prober_of(npus, only=tuple(probes)) as prober:
        outcome = prober.stack(stacks.ascend(vllm, "None", STAND_IN_FAULT=fault))
    assert failures(outcome) == dict.fromkeys(probes, "wrong-values")
    assert ("passes with HCCL_SOCKET_IFNAME" in outcome.detail) == (fault == "link")
