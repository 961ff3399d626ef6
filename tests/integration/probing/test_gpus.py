"""What ranks on GPUs are given, and whose fault a refusal is, against a stand-in driver."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from stackshake.accelerators import detect_hardware
from stackshake.accelerators.cuda import Cuda, parse_gpus
from stackshake.accelerators.pool import why_busy
from stackshake.errors import RunnerError
from stackshake.frameworks import built_in
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stand_in_cards import SEATED, gpu_driver, npu_machine, npu_stack, seats
from stand_ins import DRIVER, TORCH, fake_nvidia_smi, own_prober, small_stack, write

REFUSAL = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0"
# An engine that is refused if its parent holds the card, as in an exclusive compute mode.
ENGINE = {
    "torch/__init__.py": TORCH.format(cuda="12.4") + "opened = []\ncuda.set_device = opened.append\n",
    "vllm/__init__.py": "",
    "vllm/entrypoints/openai/__init__.py": "",
}
STARTS_NOTHING = """
    import json, os

    def run(rank):
        import torch
        assert not torch.opened, "CUDA-capable device(s) is/are busy or unavailable"
        if rank.on_cards and "NO_COMPILER" in os.environ:
            rank.skip("it compiles kernels")
        print("seat", json.dumps(os.environ.get("VLLM_USE_FLASHINFER_SAMPLER")))
"""


@pytest.fixture
def probe_engine(tmp_path, monkeypatch):
    """Gives a stack's outcome of `engine`, whose rank is placed as ever and runs STARTS_NOTHING."""
    options = ProbeOptions(only=("engine",), probe_files=(write(tmp_path / "mine.py", STARTS_NOTHING),))
    monkeypatch.setattr(
        "stackshake.probing.prober.built_in",
        lambda library: [replace(probe, code="file:0") for probe in built_in(library)],
    )

    def run(hardware, stack):
        with Prober(hardware, options) as prober:
            return prober.stack(stack)

    return run


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return gpu_driver(tmp_path_factory.mktemp("lib"))


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path / "bin", monkeypatch)
    return detect_hardware()


def watched(stack, start):
    """The same stack, whose placements on cards go through `start` first."""

    def start_sandbox(placement):
        if placement.devices:
            start(placement)
        return stack.environment.start(placement)

    return replace(stack, environment=SimpleNamespace(start=start_sandbox))


@pytest.mark.parametrize(
    ("row", "named", "reason"),
    [
        ("NVIDIA H100, 570, 0, 81559, Default, Disabled", False, ""),
        ("NVIDIA L4, 570, 0, 23034, Default, [N/A]", False, ""),
        ("NVIDIA H100, 570, [N/A], [N/A], Default, Enabled", True, "it is in MIG mode"),
        ("NVIDIA GH200 480GB, 570, 3000, 97871, Default, Disabled", False, ""),
        ("NVIDIA GB200, 570, 90000, 189471, Default, Disabled", False, "90000 MiB are in use"),
        (
            "NVIDIA L4, 570, 900, 23034, Default, [N/A]",
            False,
            "900 MiB are in use (--devices 3 takes it even so)",
        ),
        ("NVIDIA L4, 570, 900, 23034, Default, [N/A]", True, ""),
    ],
)
def test_why_a_card_is_passed_over(row, named, reason):
    (card,) = parse_gpus(f"3, GPU-a, {row}", "")
    assert why_busy(card, named) == reason


@pytest.mark.parametrize("topology", ["one-host", "two-hosts"])
def test_sides_on_one_host_get_each_others_card_and_others_no_nvlink(tmp_path, gpus, driver, topology):
    placements = []
    stack = watched(small_stack(tmp_path / "stack", env=driver), placements.append)
    with own_prober(tmp_path, SEATED, gpus, topology=topology) as prober:
        (result,) = prober.pair(stack, stack).probes
    (first, second), together = placements, topology == "one-host"
    assert (first.neighbours, second.neighbours) == (
        (second.devices, first.devices) if together else ((), ())
    )
    assert (second.beside is not None) == together
    assert [seat.get("NCCL_MNNVL_ENABLE") for seat in seats(result)] == [None if together else "0"] * 2


@pytest.mark.parametrize(
    ("topology", "cure"), [("one-host", "NCCL_P2P_DISABLE=1"), ("two-hosts", "NCCL_IB_DISABLE=1")]
)
def test_a_switch_that_cannot_matter_is_never_credited(tmp_path, gpus, driver, topology, cure):
    then = "assert any(name.startswith('NCCL_') and name.endswith('_DISABLE') for name in os.environ)"
    stack = small_stack(tmp_path / "stack", env=driver | {"THEN": then})
    with own_prober(tmp_path, SEATED, gpus, topology=topology) as prober:
        assert prober.pair(stack, stack).probes[0].data["switches_tried"] == [cure]


@pytest.mark.parametrize("message", [REFUSAL, "nvidia-container-cli: initialization error"])
def test_an_image_that_refuses_the_driver_fails_and_any_other_refusal_is_an_error(tmp_path, gpus, message):
    def refuse(placement):
        raise RunnerError(f"the Docker engine could not start a container: {message}")

    stack = watched(small_stack(tmp_path / "stack"), refuse)
    assert (Cuda().start_failure(message) is None) == (message == REFUSAL)
    with Prober(gpus, ProbeOptions(only=("device", "nccl"))) as prober:
        if message != REFUSAL:
            with pytest.raises(RunnerError, match="initialization error"):
                prober.stack(stack)
            return
        device, nccl = prober.stack(stack).probes
    assert (device.failure, nccl.blocked_by) == ("driver-too-old", "device")
    assert device.detail == "the image refuses driver 570.86.15: cuda>=13.0"


def test_error_803_is_the_stacks_only_with_its_own_libcuda(tmp_path, gpus):
    source = DRIVER.replace('getenv("NO_DEVICE") ? 100 : 0', "803")
    own, hosts = (
        small_stack(tmp_path / name, env=gpu_driver(tmp_path / name, source)) for name in ("compat", "lib")
    )
    with Prober(gpus, ProbeOptions(only=("device",))) as prober:
        assert prober.stack(own).probes[0].failure == "cuda-compat-shadow"
        with pytest.raises(RunnerError, match="error 803"):
            prober.stack(hosts)


@pytest.mark.parametrize(
    ("lock", "env", "sampler"),
    [({}, {}, "0"), ({}, {"VLLM_USE_FLASHINFER_SAMPLER": "1"}, "1"), (None, {}, None)],
)
def test_the_engine_gets_an_unopened_card_and_compiles_nothing_in_a_built_stack(
    tmp_path, gpus, driver, probe_engine, lock, env, sampler
):
    stack = small_stack(tmp_path / "stack", files=ENGINE, env=driver | env, packages=lock)
    (result,) = probe_engine(gpus, stack).probes
    assert (result.status, seats(result)) == ("pass", [sampler]), result.detail


def test_an_engine_that_lacks_a_compiler_runs_on_cpu_and_says_so(tmp_path, gpus, driver, probe_engine):
    outcome = probe_engine(
        gpus, small_stack(tmp_path / "stack", files=ENGINE, env=driver | {"NO_COMPILER": "1"})
    )
    (result,) = outcome.probes
    assert (result.status, result.detail, "devices" in result.data) == ("pass", "on CPU only", False)
    assert outcome.notes == ("engine ran on CPU, as it could not on the devices: it compiles kernels",)


@pytest.mark.parametrize(("triton", "status"), [({}, "untested"), ({"triton-ascend": "3.2.2"}, "pass")])
def test_ascends_engine_is_not_judged_without_its_triton(tmp_path, monkeypatch, probe_engine, triton, status):
    hardware = npu_machine(tmp_path / "bin", monkeypatch)
    files, lock = ENGINE | {"vllm_ascend/__init__.py": ""}, {"vllm-ascend": "0.23.0", **triton}
    (result,) = probe_engine(hardware, npu_stack(tmp_path / "stack", files=files, packages=lock)).probes
    assert (result.status, "triton-ascend" in result.detail) == (status, not triton)


# A mapping that is never touched, so that it costs nothing where it is granted.
TAKE_GARBAGE = """
import mmap
try:
    mmap.mmap(-1, 100 << 30, flags=mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
except OSError:
    raise RuntimeError("refused")
"""


@pytest.mark.parametrize(
    ("nccl", "then", "failure", "detail"),
    [
        (22703, TAKE_GARBAGE, None, ""),
        (22105, TAKE_GARBAGE, "nccl-version-mismatch", "refused"),
        (22105, "rank.rank or ctypes.string_at(0)", "nccl-version-mismatch", "died of SIGSEGV"),
        (22105, "time.sleep(60)", "nccl-version-mismatch", "hung in all_reduce"),
    ],
    ids=["equal", "bounded", "crash", "hang"],
)
def test_unequal_nccls_have_bounded_memory_and_are_named(tmp_path, gpus, driver, nccl, then, failure, detail):
    env = driver | {"THEN": then}
    trainer, server = (
        small_stack(tmp_path / name, nccl=code, env=env) for name, code in (("a", nccl), ("b", 22703))
    )
    with own_prober(tmp_path, SEATED, gpus, deadline=0.1 if "sleep" in then else None) as prober:
        (result,) = prober.pair(trainer, server).probes
    assert (result.status, result.failure) == ("fail" if failure else "pass", failure)
    assert detail in result.detail and "switches_tried" not in result.data
