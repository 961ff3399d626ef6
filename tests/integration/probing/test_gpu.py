"""The NCCL path, on one card."""

import pytest

from stackshake.accelerators import detect_hardware, list_cards
from stackshake.accelerators.pool import why_busy
from stackshake.probing.drills import DRILLS
from stackshake.probing.prober import Prober
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.runtimes.host import HostEnvironment
from stand_ins import by_name

pytestmark = [pytest.mark.gpu, pytest.mark.torch]


@pytest.fixture(scope="module")
def gpu(request):
    idle = [card for card in list_cards() if card.shareable and not why_busy(card, named=False)]
    if not idle:
        pytest.skip("no idle NVIDIA GPU on this machine")
    subject = InstalledStack("real", "cuda", HostEnvironment(request.getfixturevalue("stack_python")))
    options = ProbeOptions(devices=(idle[0].device.index,), requested=("engine",))
    with Prober(detect_hardware(), options) as prober:
        yield prober, subject


def test_one_card_runs_every_rung_and_is_never_a_pass(gpu):
    prober, subject = gpu
    outcome = prober.stack(subject)
    assert {probe.status for probe in outcome.probes} == {"pass"}, outcome.detail
    assert outcome.verdict == "partial"
    probes = by_name(outcome)
    assert probes["nccl"].data["transport"].startswith("NET")
    assert probes["collectives"].data["backend"] == "nccl"


def test_weights_cross_between_a_trainer_and_a_server(gpu):
    prober, subject = gpu
    outcome = prober.pair(subject, subject)
    assert (outcome.verdict, by_name(outcome)["weight-sync"].status) == ("partial", "pass"), outcome.detail


def test_both_sides_on_one_card_are_named(gpu):
    prober, subject = gpu
    drill = DRILLS["duplicate-device"]
    assert drill.named(prober.drill(subject, drill.probe, drill.sabotage).probes)
