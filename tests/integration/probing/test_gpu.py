"""The NCCL path on real GPUs. It needs only torch, and `stackshake hardware` runs it without conftest.py.

STACKSHAKE_TEST_DEVICES names the cards that it may use, as --devices does.
"""

import os

import pytest

from stackshake.accelerators import DEFAULT, detect_hardware
from stackshake.accelerators.pool import SETTLING, parse_devices, visible, why_busy
from stackshake.probing.drills import DRILLS
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.runtimes.host import HostEnvironment
from stand_ins import by_name, eventually

pytestmark = [pytest.mark.gpu, pytest.mark.torch]


def idle_cards():
    named, cards = parse_devices(os.environ.get("STACKSHAKE_TEST_DEVICES") or None), DEFAULT.discover()
    allowed = [card for card in cards if card.device.index in named] if named else visible(cards, os.environ)
    return [card for card in allowed if not why_busy(card, named=bool(named))]


@pytest.fixture(scope="module")
def cards():
    return idle_cards() or pytest.skip("no idle NVIDIA GPU on this machine")


@pytest.fixture(scope="module")
def stack(request, cards):
    python = os.environ.get("STACKSHAKE_TEST_PYTHON") or request.getfixturevalue("stack_python")
    return InstalledStack("real", "cuda", HostEnvironment(python))


def prober_on(cards, **options):
    """The ranks of the test before may not have given their memory back yet."""
    devices = {card.device for card in cards}
    eventually(lambda: devices <= {card.device for card in idle_cards()}, 3 * SETTLING)
    indexes = tuple(card.device.index for card in cards)
    return Prober(detect_hardware(), ProbeOptions(devices=indexes, **options))


@pytest.fixture(scope="module")
def one_card(cards):
    shareable = [card for card in cards if card.shareable] or pytest.skip("no GPU takes two processes")
    with prober_on(shareable[:1], requested=("engine",)) as prober:
        yield prober


def on_cards(outcome):
    """The probes that ran on cards, all of which must have passed."""
    ran = {probe.name: probe for probe in outcome.probes if "devices" in probe.data}
    assert {probe.status for probe in ran.values()} == {"pass"}, outcome.detail
    return ran


def test_one_card_runs_every_probe_and_is_never_a_pass(one_card, stack):
    outcome = one_card.stack(stack)
    ran = on_cards(outcome)
    assert set(ran) >= {"device", "nccl", "collectives", "subgroups"}, outcome.detail
    assert any(probe.name == "engine" for probe in outcome.probes) == ("vllm" in outcome.versions["stack"])
    assert outcome.verdict == "partial", outcome.detail
    assert ran["nccl"].data["transport"].startswith("NET")


def test_a_trainer_and_a_server_share_one_card(one_card, stack):
    outcome = one_card.pair(stack, stack)
    assert set(on_cards(outcome)) >= {"nccl", "weight-sync"} & set(by_name(outcome)), outcome.detail
    assert outcome.verdict == "partial", outcome.detail


def test_both_sides_on_one_card_are_named(one_card, stack):
    drill = DRILLS["duplicate-device"]
    assert drill.named(one_card.drill(stack, drill.probe, drill.injection).probes)


@pytest.mark.parametrize("topology", ["two-hosts", "one-host"])
def test_a_pair_passes_on_two_cards(cards, stack, topology):
    if len(cards) < 2:
        pytest.skip("they need two GPUs")
    with prober_on(cards[:2], topology=topology) as prober:
        outcome = prober.pair(stack, stack)
    assert (outcome.verdict, outcome.topology) == ("pass", topology), outcome.detail
    if topology == "two-hosts":
        assert on_cards(outcome)["nccl"].data["transport"].startswith("NET")
