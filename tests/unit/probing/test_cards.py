"""Finding, handing out and using cards, against a stand-in nvidia-smi and driver."""

import pytest

from stackshake.accelerators import ACCELERATORS, detect_hardware
from stackshake.accelerators.ascend import parse_npu_links, parse_npus
from stackshake.accelerators.pool import LeaseRequest, LocalCards, why_busy
from stackshake.errors import InputError, RunnerError
from stackshake.probing.drills import DRILLS
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stackshake.util.resources import PROBES
from stand_ins import DRIVER, compile_library, fake_nvidia_smi, own_prober, small_stack, write

NPU_SMI = """
+------------------------------------------------------------------------------------------------+
| npu-smi 24.1.rc2                 Version: 24.1.rc2                                             |
+---------------------------+---------------+----------------------------------------------------+
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
+===========================+===============+====================================================+
| 4     910B2               | OK            | 94.9        36                0    / 0             |
| 0                         | 0000:C2:00.0  | 0           0    / 0          3499 / 65536         |
+===========================+===============+====================================================+
| 5     910B2               | OK            | 94.9        36                0    / 0             |
| 0                         | 0000:C3:00.0  | 0           0    / 0          3610 / 65536         |
+===========================+===============+====================================================+
| 6     910B2               | OK            | 190.1       51                0    / 0             |
| 0                         | 0000:81:00.0  | 87          0    / 0          60123/ 65536         |
+===========================+===============+====================================================+
| 7     910B2               | Critical      | 94.9        36                0    / 0             |
| 0                         | 0000:82:00.0  | 0           0    / 0          3499 / 65536         |
+---------------------------+---------------+----------------------------------------------------+
| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |
+===========================+===============+====================================================+
| No running processes found in NPU 4                                                            |
| 5       0                 | 31337         | python                   | 111                     |
"""
ON_CARDS = """
    import os
    KIND = "both"
    RUNS_ON = "cards"
    def run(rank):
        print("host:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0")
        print("seat", rank.device, os.environ["CUDA_VISIBLE_DEVICES"], os.environ.get("NCCL_HOSTID"))
        if os.environ.get(os.environ.get("CURE", "PATH")) is None:
            raise RuntimeError("NCCL error: unhandled system error")
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return {
        "LD_LIBRARY_PATH": str(
            compile_library(tmp_path_factory.mktemp("lib") / "libcuda.so.1", DRIVER).parent
        )
    }


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr("stackshake.accelerators.pool.SETTLING", 0)

    def build(**cards):
        fake_nvidia_smi(tmp_path / "bin", monkeypatch, **cards)
        return detect_hardware()

    return build


def take(wanted, named=None):
    return LocalCards().lease(LeaseRequest(count=wanted, named=named))


def indexes(hand):
    return [device.index for device in hand.devices]


def seats(result):
    return [line.split()[1:] for line in result.log.splitlines() if line.startswith("seat")]


def test_cards_with_a_process_or_memory_in_use_are_passed_over(machine):
    assert machine(used=(0, 30000, 3, 0, 0), processes=[0]).label.startswith(
        "5x NVIDIA A800, driver 570.86.15"
    )
    with take(2) as hand:
        assert indexes(hand) == [2, 3]
    with take(2, named=(0, 4)) as hand:
        assert (indexes(hand), hand.shared) == ([4], False)
        assert "device 0: a process is using it" in hand.shortage


@pytest.mark.parametrize(("setting", "cards"), [("3,1", [1, 3]), ("GPU-2a", [2]), ("", []), ("1,-1,2", [1])])
def test_only_visible_cards_are_taken(machine, monkeypatch, setting, cards):
    machine(used=(0, 0, 0, 0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    with take(4) as hand:
        assert indexes(hand) == cards


def test_two_runs_never_hold_one_card(machine):
    machine(used=(0, 0, 0))
    with take(2) as first, take(2) as second:
        assert (indexes(first), indexes(second)) == ([0, 1], [2])
        assert "another run" in second.shortage
    with take(3) as later:
        assert indexes(later) == [0, 1, 2]


def test_a_card_that_does_not_exist_is_bad_input(machine):
    machine()
    with pytest.raises(InputError, match="no device 7"), take(1, named=(7,)):
        pass


def test_a_broken_nvidia_smi_is_the_runners_fault(machine, tmp_path):
    machine()
    write(tmp_path / "bin/nvidia-smi", "#!/bin/sh\necho 'NVML: Driver/library version mismatch'; exit 18")
    with pytest.raises(RunnerError, match="version mismatch"):
        detect_hardware()


def test_npu_smi_is_read():
    cards = parse_npus(NPU_SMI)
    assert [(card.device.index, why_busy(card, False)) for card in cards] == [
        (4, ""),
        (5, "a process is using it"),
        (6, "60123 MiB are in use"),
        (7, "its health is Critical"),
    ]
    first = cards[0]
    assert (first.device.identity, first.device.model, first.driver) == ("0000:C2:00.0", "910B2", "24.1.rc2")
    assert not first.shareable


def test_npu_wiring_is_read():
    table = (
        "  NPU0 NPU1 NPU2 CPU Affinity\nNPU0 X HCCS PHB 0-23\nNPU1 HCCS X PHB 0-23\nNPU2 PHB PHB X 24-47\n"
    )
    assert (parse_npu_links(table, [0, 1]), parse_npu_links(table, [0, 2])) == (["HCCS"], ["PHB"])


def test_hccl_gets_the_time_to_report_its_own_error():
    assert ACCELERATORS["ascend"].deadline([{}]) > 140
    assert ACCELERATORS["ascend"].deadline([{}, {"HCCL_CONNECT_TIMEOUT": "600"}]) > 620


@pytest.mark.parametrize(
    ("built", "card", "runs"),
    [
        ("sm_80 sm_90", (8, 9), True),
        ("sm_80 sm_90", (12, 0), False),
        ("sm_90 compute_90", (12, 0), True),
        ("sm_75 sm_120", (7, 0), False),
        ("sm_100a", (10, 3), False),
        ("sm_120", (12, 1), True),
    ],
)
def test_a_card_must_be_among_the_builds_architectures(monkeypatch, built, card, runs):
    monkeypatch.syspath_prepend(PROBES)
    from inside.devices.cuda import runs_on

    assert runs_on(built.split(), card) == runs


@pytest.mark.parametrize(("topology", "hosts"), [("two-hosts", 2), ("one-host", 1)])
def test_each_side_of_a_pair_gets_its_own_idle_card(tmp_path, machine, driver, topology, hosts):
    hardware = machine(used=(9000, 0, 0))
    stack = small_stack(tmp_path / "stack", env=driver)
    with own_prober(tmp_path, ON_CARDS, hardware, topology=topology) as prober:
        outcome = prober.pair(stack, stack)
    (result,) = outcome.probes
    assert [seat[:2] for seat in seats(result)] == [["cuda:0", "1"], ["cuda:0", "2"]]
    assert len({seat[2] for seat in seats(result)}) == hosts
    assert (outcome.verdict, outcome.topology, result.data["transport"]) == (
        "partial",
        topology,
        "NET/Socket",
    )


def test_a_stack_gets_a_card_for_each_rank(tmp_path, machine, driver):
    with own_prober(tmp_path, ON_CARDS, machine(used=(0, 0, 0, 0)), devices=(1, 2, 3)) as prober:
        (result,) = prober.stack(small_stack(tmp_path / "stack", env=driver)).probes
    assert seats(result) == [[f"cuda:{rank}", "1,2,3", "None"] for rank in range(3)]


def test_one_gpu_is_shared_as_two_hosts_and_says_so(tmp_path, machine, driver):
    with own_prober(tmp_path, ON_CARDS, machine(used=(0,))) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack", env=driver))
    (result,) = outcome.probes
    assert (result.status, result.data["shared_card"]) == ("pass", True)
    assert len({seat[2] for seat in seats(result)}) == 2
    assert "left out" in outcome.notes[0]


def test_too_few_idle_cards_is_untested_and_never_reused(tmp_path, machine, driver):
    with own_prober(tmp_path, ON_CARDS, machine(used=(0, 0), processes=[1])) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack", env=driver))
    assert (outcome.verdict, outcome.reusable) == ("untested", False)
    assert "1 of the 2 visible are idle" in outcome.detail


@pytest.mark.parametrize(("fault", "message"), [("NO_DEVICE", "cuInit"), ("ALL_ONE_CARD", "on one device")])
def test_cards_that_do_not_reach_the_sandbox_are_the_runners_fault(tmp_path, machine, driver, fault, message):
    with own_prober(tmp_path, ON_CARDS, machine()) as prober, pytest.raises(RunnerError, match=message):
        prober.stack(small_stack(tmp_path / "stack", env=driver | {fault: "1"}))


def test_a_driver_too_old_is_the_stacks_failure(tmp_path, machine, driver):
    with Prober(machine(), ProbeOptions(only=("device", "nccl"))) as prober:
        device, nccl = prober.stack(small_stack(tmp_path / "stack", cuda="13.0", env=driver)).probes
    assert (device.failure, nccl.blocked_by) == ("driver-too-old", "device")


def test_both_sides_on_one_card_are_named_before_a_communicator_starts(tmp_path, machine, driver):
    drill = DRILLS["duplicate-device"]
    with Prober(machine(), ProbeOptions()) as prober:
        (result,) = prober.drill(
            small_stack(tmp_path / "stack", env=driver), drill.probe, drill.injection
        ).probes
    assert result.failure == "duplicate-device"
    assert result.detail.startswith("ranks 0 (server) and 1 (trainer) are on one device, GPU-")


@pytest.mark.parametrize(
    ("cure", "said"),
    [("NCCL_IB_DISABLE", "passes with NCCL_IB_DISABLE=1"), ("OTHER", "none of 6 known switches")],
)
def test_the_switch_that_helps_is_reported_and_the_cell_still_fails(tmp_path, machine, driver, cure, said):
    with own_prober(tmp_path, ON_CARDS, machine()) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack", env=driver | {"CURE": cure}))
    assert outcome.verdict == "fail"
    assert said in outcome.detail


def test_a_vague_failure_between_unequal_nccls_is_put_down_to_them(tmp_path, machine, driver):
    env = driver | {"CURE": "OTHER"}
    old, new = (small_stack(tmp_path / str(code), nccl=code, env=env) for code in (22105, 22703))
    with own_prober(tmp_path, ON_CARDS, machine()) as prober:
        (result,) = prober.pair(old, new).probes
    assert result.failure == "nccl-version-mismatch"
    assert result.detail.endswith("(NCCL: trainer 2.21.5, server 2.27.3)")


def test_a_substitute_torch_never_gets_an_npu(tmp_path):
    hardware = Hardware(accelerator="ascend", count=8)
    with own_prober(tmp_path, ON_CARDS, hardware) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack", accelerator="ascend", substitute=True))
    assert outcome.verdict == "untested"
    assert "stands in" in outcome.detail


def test_a_board_with_two_chips_is_two_cards():
    table = """
        | 3     Ascend910   | OK            | 160.0   40    0 / 0               |
        | 0     6           | 0000:91:00.0  | 0       0 / 0    3100 / 65536     |
        | 3     Ascend910   | OK            | -       41    0 / 0               |
        | 1     7           | 0000:93:00.0  | 0       0 / 0    2900 / 65536     |
        | NPU     Chip      | Process id    | Process name | Process memory(MB) |
        | 3       1         | 4242          | python       | 120                |
    """
    assert [(card.device.index, card.has_processes) for card in parse_npus(table)] == [(6, False), (7, True)]
