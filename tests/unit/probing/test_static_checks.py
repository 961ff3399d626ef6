"""`versions`, `imports`, `abi` and `install`, predictions and verdicts, on small stacks made here."""

import os

import pytest
import yaml

from stackshake.errors import RunnerError
from stackshake.probing.prober import Prober, verdict_of
from stackshake.probing.static_checks import mixtures
from stackshake.probing.values import InstalledStack, ProbeOptions
from stackshake.results.model import Hardware, ProbeResult
from stackshake.runtimes.host import HostEnvironment
from stand_ins import by_name, compile_library, small_stack

GROUND = ("versions", "imports", "abi", "install")
VLLM = {
    "vllm/__init__.py": "LLM = None",
    "vllm/distributed/__init__.py": "",
    "vllm/distributed/utils.py": "class StatelessProcessGroup: pass",
    "vllm/distributed/device_communicators/pynccl.py": "def broadcast(): pass",
}


def probe(subject, only=GROUND, hardware=None, **options):
    with Prober(hardware or Hardware(), ProbeOptions(only=only, **options)) as prober:
        return prober.stack(subject)


def test_nccl_is_asked_itself_and_compared_with_the_lock(tmp_path):
    stack = small_stack(tmp_path, nccl=22703, packages={"torch": "2.6.0", "nvidia-nccl-cu12": "2.21.5"})
    outcome = probe(stack)
    assert outcome.versions["stack"]["nccl"] == "2.27.3"
    assert outcome.detail == "versions: nccl 2.27.3 is loaded, and the lock has 2.21.5"


@pytest.mark.parametrize(
    ("source", "failure", "said"),
    [
        (
            "raise ImportError('libtorch_cuda.so: undefined symbol: ncclGroupSimulateEnd')",
            "abi-mismatch",
            "nccl",
        ),
        ("import sys; sys.exit(0)", "import-error", "SystemExit"),
        ("import ctypes; ctypes.string_at(0)", "import-error", "SIGSEGV"),
        ("import time; time.sleep(1000)", "import-error", "did not finish within 3 s"),
    ],
)
def test_a_torch_that_does_not_import_fails_and_still_tells_its_versions(tmp_path, source, failure, said):
    stack = small_stack(tmp_path, nccl=22105, files={"torch/__init__.py": source})
    outcome = probe(stack, only=(), import_deadline=3)
    probes = by_name(outcome)
    assert (outcome.verdict, probes["imports"].failure) == ("fail", failure)
    assert said in probes["imports"].detail
    assert {probes[name].blocked_by for name in ("versions", "store", "gloo", "nccl")} == {"imports"}
    assert (
        outcome.versions["stack"].items()
        >= {"torch": "2.6.0+cu124", "nccl": "2.21.5", "cuda": "12.4"}.items()
    )


@pytest.mark.parametrize("files", [{}, VLLM | {"vllm/__init__.py": "import absent_module"}])
def test_a_locked_vllm_that_is_missing_or_broken_excuses_no_probe(tmp_path, files):
    stack = small_stack(tmp_path, files=files, packages={"vllm": "0.11.0"})
    probes = by_name(probe(stack, only=("imports", "stateless-group", "weight-sync")))
    assert probes["imports"].failure == "import-error"
    assert probes["stateless-group"].blocked_by == probes["weight-sync"].blocked_by == "imports"


@pytest.mark.parametrize(
    ("version", "left"), [("0.6.3", []), ("0.11.0", ["untested"] * 2), ("0.1.dev9", ["untested"] * 2)]
)
def test_only_a_vllm_known_to_be_too_old_leaves_a_probe_out(tmp_path, version, left):
    files = {
        "vllm/__init__.py": f"__version__ = {version!r}; LLM = None",
        "vllm/distributed/utils.py": "",
        "vllm/distributed/device_communicators/pynccl.py": "",
    }
    probes = probe(
        small_stack(tmp_path, files=VLLM | files), only=("stateless-group", "weight-sync", "imports")
    ).probes
    assert [each.status for each in probes] == ["pass", *left]


def test_a_pair_with_a_broken_side_is_untested_and_names_it(tmp_path):
    broken = small_stack(tmp_path / "bad", files={"torch/__init__.py": "1 / 0"})
    with Prober(Hardware(), ProbeOptions()) as prober:
        outcome = prober.pair(broken, small_stack(tmp_path / "good"))
    assert outcome.verdict == "untested"
    assert "the trainer, bad," in outcome.detail


@pytest.mark.parametrize(
    ("needs", "failure"),
    [("_ZN3c104hereEv", None), ("cuLaunchKernel", None), ("_ZN3c104goneEv", "abi-mismatch")],
)
def test_abi_binds_vllms_symbols_against_torch(tmp_path, needs, failure):
    folder = tmp_path / "with space"
    stack = small_stack(folder, files=VLLM)
    compile_library(folder / "torch/lib/libc10.so", "void _ZN3c104hereEv(void) {}")
    compile_library(folder / "vllm/_C.abi3.so", f"void {needs}(void); void f(void) {{ {needs}(); }}")
    result = by_name(probe(stack))["abi"]
    assert (result.status, result.failure) == ("fail" if failure else "pass", failure)
    assert not failure or result.detail == f"_C.abi3.so: undefined symbol: {needs}"


@pytest.mark.parametrize(
    ("library", "failure"), [("libcuda.so.1", None), ("libcudart.so.99", "library-missing")]
)
def test_abi_excuses_only_the_drivers_libraries(tmp_path, library, failure):
    stack = small_stack(tmp_path / "stack", files=VLLM)
    needed = compile_library(tmp_path / library, "void cuInit(void) {}", f"-Wl,-soname,{library}")
    compile_library(
        tmp_path / "stack/vllm/_C.abi3.so", "void cuInit(void); void f(void) { cuInit(); }", needed
    )
    assert by_name(probe(stack))["abi"].failure == failure


def test_a_library_whose_pages_cannot_be_read_is_no_abi_mismatch(tmp_path):
    stack = small_stack(tmp_path, files=VLLM)
    os.truncate(compile_library(tmp_path / "vllm/_C.abi3.so", "char large[99999] = {1};"), 8192)
    with pytest.raises(RunnerError, match="the loader could not read a library"):
        probe(stack)


def test_an_ascend_stack_without_cann_loads_no_plugin_and_skips_vllms_cuda_libraries(tmp_path):
    autoload = "import os\nassert os.environ['TORCH_DEVICE_BACKEND_AUTOLOAD'] == '0'"
    files = VLLM | {
        "torch/distributed.py": autoload,
        "vllm/__init__.py": "import os\nassert os.environ['VLLM_PLUGINS'] == ''",
        "torch_npu/__init__.py": "raise ImportError('libhccl.so: cannot open shared object file')",
        "cann/x86_64-linux/ascend_toolkit_install.info": "innerversion=V1\nversion=8.3.RC2\n",
    }
    stack = small_stack(
        tmp_path, files=files, accelerator="", env={"ASCEND_HOME_PATH": str(tmp_path / "cann")}
    )
    compile_library(tmp_path / "torch/lib/libc10.so", "")
    compile_library(tmp_path / "vllm/_C.abi3.so", "void _ZN3c101xEv(void); void f(void) { _ZN3c101xEv(); }")
    outcome = probe(stack, only=(*GROUND, "hccl"))
    assert (outcome.accelerator, outcome.verdict) == ("ascend", "partial")
    assert outcome.detail == "hccl untested: no NPU on this runner"
    assert "torch_npu was left out" in by_name(outcome)["imports"].detail
    assert outcome.versions["stack"]["cann"] == "8.3.RC2"
    assert "cuda" not in outcome.versions["stack"]


def test_two_nccl_wheels_are_flagged(tmp_path):
    stack = small_stack(tmp_path, dists={"nvidia_nccl_cu12": "2.27.3", "nvidia_nccl_cu13": "2.28.9"})
    result = by_name(probe(stack))["install"]
    assert result.failure == "mixed-install"
    assert "nvidia-nccl-cu12 2.27.3 and nvidia-nccl-cu13 2.28.9" in result.detail


@pytest.mark.parametrize(("driver", "failure"), [("570.86.15", "driver-too-old"), ("580.65.06", None)])
def test_cuda_13_wheels_need_their_driver(tmp_path, driver, failure):
    hardware = Hardware(accelerator="cuda", driver=driver)
    assert by_name(probe(small_stack(tmp_path, cuda="13.0"), hardware=hardware))["install"].failure == failure


@pytest.mark.parametrize(
    ("torch", "torch_npu", "cann", "fits"),
    [
        ("2.7.1+cpu", "2.7.1", "8.3.RC2", True),
        ("2.8.0", "2.8.0.post2", "8.5.1", True),
        ("2.99.0", "2.99.0", "8.5.1", True),
        ("2.8.0", "2.8.0.post2", "8.2.RC1", False),
        ("2.8.0", "2.7.1", "8.3.RC2", False),
    ],
)
def test_torch_npu_must_fit_its_torch_and_cann(torch, torch_npu, cann, fits):
    assert (not mixtures({"torch": torch, "torch_npu": torch_npu, "cann": cann}, {})) == fits


def test_unequal_nccl_and_cumem_are_predicted_with_the_entries_that_align_them(tmp_path):
    sets_cumem = VLLM | {"vllm/__init__.py": "import os; os.environ['NCCL_CUMEM_ENABLE'] = '0'"}
    old = small_stack(tmp_path / "old", nccl=22105, files=sets_cumem, entry={"name": "old", "vllm": "0.8.5"})
    new = small_stack(tmp_path / "new", nccl=22703, files=VLLM, entry={"name": "new", "vllm": "0.11.0"})
    with Prober(Hardware(), ProbeOptions(only=("nccl", "weight-sync"), topology="one-host")) as prober:
        outcome, alike = prober.pair(old, new), prober.pair(new, new)
    assert outcome.verdict == "untested"
    assert {each.failure: yaml.safe_load(each.fix) for each in outcome.predictions} == {
        "nccl-version-mismatch": [{"name": "old-nccl2.27.3", "vllm": "0.8.5", "nccl": "2.27.3"}],
        "cumem-mismatch": [{"name": "new-cumem0", "vllm": "0.11.0", "env": {"NCCL_CUMEM_ENABLE": "0"}}],
    }
    assert alike.predictions == ()


@pytest.mark.parametrize(
    ("statuses", "crossed", "verdict"),
    [
        ("pass pass", True, "pass"),
        ("pass pass", False, "partial"),
        ("pass untested", True, "partial"),
        ("pass untested fail", True, "fail"),
        ("untested", False, "untested"),
        ("", True, "untested"),
    ],
)
def test_verdicts(statuses, crossed, verdict):
    probes = [ProbeResult(name="x", status=status) for status in statuses.split()]
    assert verdict_of(probes, crossed)[0] == verdict


@pytest.mark.parametrize("python", ["/bin/false", "/no/such/python"])
def test_an_agent_that_cannot_start_is_the_runners_fault(python):
    with pytest.raises(RunnerError):
        probe(InstalledStack("x", "cuda", HostEnvironment(python)))
