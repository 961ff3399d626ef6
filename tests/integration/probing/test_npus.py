"""Ascend's cards, servers and toolkit, against a stand-in npu-smi and torch_npu."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stackshake.accelerators.ascend import Ascend
from stackshake.accelerators.pool import LeaseRequest, LocalCards
from stackshake.errors import RunnerError
from stackshake.util.resources import PROBES
from stand_in_cards import SEATED, npu_machine, npu_stack, seats
from stand_ins import own_prober, write

ZEROS = "00000000-0000-0000-0000-000000000000"


def elsewhere(stack):
    """The same stack, with sandboxes that have another address."""

    def start(placement):
        sandbox = stack.environment.start(placement)
        sandbox.address = "127.0.0.2"
        return sandbox

    return replace(stack, id="elsewhere", environment=SimpleNamespace(start=start))


@pytest.mark.parametrize("properties", ["", "uuid=None", f"uuid={ZEROS!r}", "uuid=f'a-{card}'"])
def test_cards_without_a_uuid_are_not_taken_for_one_card(tmp_path, monkeypatch, properties):
    with own_prober(tmp_path, SEATED, npu_machine(tmp_path / "bin", monkeypatch)) as prober:
        (result,) = prober.stack(npu_stack(tmp_path / "stack", properties=properties)).probes
    assert (result.status, len(seats(result))) == ("pass", 2)


def test_cards_with_one_uuid_are(tmp_path, monkeypatch):
    hardware = npu_machine(tmp_path / "bin", monkeypatch)
    with own_prober(tmp_path, SEATED, hardware) as prober, pytest.raises(RunnerError, match="on one device"):
        prober.stack(npu_stack(tmp_path / "stack", properties="uuid='a-1'"))


def test_a_pair_is_one_server_unless_the_matrix_says_otherwise(tmp_path, monkeypatch):
    hardware = npu_machine(tmp_path / "bin", monkeypatch, ports="echo no ip was preset")
    stack = npu_stack(tmp_path / "stack")
    with own_prober(tmp_path, SEATED, hardware) as prober:
        outcome = prober.pair(stack, stack)
    assert (outcome.topology, outcome.probes[0].detail, outcome.notes) == ("one-host", "via HCCS", ())


def test_one_address_is_one_server_whatever_was_asked_for(tmp_path, monkeypatch):
    hardware, stack = npu_machine(tmp_path / "bin", monkeypatch), npu_stack(tmp_path / "stack")
    with own_prober(tmp_path, SEATED, hardware, topology_stated=True) as prober:
        outcome = prober.pair(stack, stack)
    assert (outcome.verdict, outcome.topology) == ("partial", "one-host")
    assert outcome.detail == "two-hosts was asked for, and this runtime gave one-host"


@pytest.mark.parametrize(
    ("ports", "status", "detail"),
    [
        ("echo ipaddr:10.0.0.1; echo link status: UP", "pass", "via unknown"),
        (
            '[ "$2" = 1 ] && echo Get ipconf failed, because no ip was preset there!',
            "untested",
            "NPU 1 has no",
        ),
        ("echo ipaddr:10.0.0.1; echo link status: DOWN", "untested", "is down"),
    ],
)
def test_two_servers_need_their_ports_and_are_not_said_to_use_hccs(
    tmp_path, monkeypatch, ports, status, detail
):
    hardware, stack = npu_machine(tmp_path / "bin", monkeypatch, ports), npu_stack(tmp_path / "stack")
    with own_prober(tmp_path, SEATED, hardware, topology_stated=True) as prober:
        outcome = prober.pair(elsewhere(stack), stack)
    assert (outcome.topology, outcome.probes[0].status) == ("two-hosts", status)
    assert detail in outcome.probes[0].detail


@pytest.mark.parametrize(
    ("cann", "said"), [("8.3.rc2", None), ("8.5.0", "and ran on 8.5.0"), ("", "cannot be told")]
)
def test_another_cann_than_the_locks_keeps_a_cell_from_a_pass(tmp_path, monkeypatch, cann, said):
    hardware = npu_machine(tmp_path / "bin", monkeypatch)
    stack = npu_stack(tmp_path / "stack", cann=cann, toolkit="8.3.RC2")
    monkeypatch.setattr("stackshake.probing.prober.verdict_of", lambda *_: ("pass", ""))
    with own_prober(tmp_path, SEATED, hardware) as prober:
        outcome = prober.pair(stack, stack)
    assert (outcome.verdict, outcome.reusable) == (("partial", False) if said else ("pass", True))
    assert not said or ("locked to CANN 8.3.RC2" in outcome.detail and said in outcome.detail)


class Waits(threading.Event):
    """A run's stop signal that notes each long wait, and does not sit it out."""

    def __init__(self):
        super().__init__()
        self.long = 0

    def wait(self, timeout=None):
        self.long += timeout > 500
        return False


def test_an_npu_rests_before_every_new_set_of_ranks(tmp_path, monkeypatch):
    hardware = npu_machine(tmp_path / "bin", monkeypatch, settling=1000)
    stack = npu_stack(tmp_path / "stack", env={"THEN": "assert 'HCCL_SOCKET_IFNAME' in os.environ"})
    with own_prober(tmp_path, SEATED, hardware) as prober:
        prober._context.stopped = waits = Waits()
        assert prober.stack(stack).probes[0].data["passes_with"].startswith("HCCL_SOCKET_IFNAME")
    assert waits.long == 2  # before the unchanged second run, and before the switch


def test_and_before_the_next_cell(tmp_path, monkeypatch):
    npu_machine(tmp_path / "bin", monkeypatch, settling=1000)
    cards, request = LocalCards(), LeaseRequest(count=2, stopped=Waits())
    for waited in (0, 1):
        with cards.lease(request) as lease:
            assert (len(lease.devices), request.stopped.long) == (2, waited)


@pytest.mark.parametrize(("cann", "fits"), [("8.0.0", True), ("8.1.RC1", True), ("8.2.RC1", False)])
def test_a_torch_npu_may_go_with_two_canns(cann, fits):
    assert (not Ascend().mixtures({"torch": "2.5.1", "torch_npu": "2.5.1", "cann": cann}, {})) == fits


@pytest.mark.parametrize(
    ("library", "abi"),
    [("_ZN3c105ErrorC2ENS_14SourceLocationESs", 0), ("_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx11", 1)],
)
def test_atbs_abi_is_that_of_the_stacks_torch(tmp_path, monkeypatch, library, abi):
    write(tmp_path / "torch/__init__.py", "raise SystemExit('imported')")
    write(tmp_path / "torch/lib/libc10.so", library)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ATB_HOME_PATH", f"/atb/cxx_abi_{1 - abi}")
    script = {"__name__": "with_cann"}
    exec((PROBES / "with_cann.py").read_text(), script)
    write(tmp_path / "nnal/atb/set_env.sh", "")
    started = []
    monkeypatch.setattr("os.execv", lambda program, command: started.extend(command))
    script["ROOT"] = str(tmp_path)
    script["main"]()
    assert f"set_env.sh --cxx_abi={abi} " in started[-1]
