"""The checks of a stack's packages, on tiny made-up releases of them."""

import pytest

from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stand_ins import by_name, compile_library, small_stack

NO_DRIVER = "raise ImportError('libcuda.so.1: cannot open shared object file')\n"
VLLM = {"vllm/__init__.py": "class LLM:\n    def __init__(self, model): pass"}
WEIGHTS = "    def init_communicator(self): pass\n"
SERVER = f"""from vllm import LLM
def main(): LLM(model='m')
class WeightSyncWorkerExtension:\n{WEIGHTS}"""
TRL = {
    "trl/__init__.py": "",
    "trl/trainer/grpo_trainer.py": "class GRPOTrainer:\n    def __init__(self): pass",
    "trl/extras/vllm_client.py": f"class VLLMClient:\n{WEIGHTS}",
    "trl/scripts/vllm_serve.py": SERVER,
}


def wheel(name, version, files=(), requires=()):
    info = f"{name}-{version}.dist-info"
    metadata = f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {r}\n" for r in requires)
    return {f"{info}/METADATA": metadata, f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}


def run(name, stack):
    with Prober(Hardware(), ProbeOptions(only=(name,))) as prober:
        outcome = prober.stack(stack)
    return by_name(outcome).get(name), outcome.notes


def with_trl(folder, changed=(), **subject):
    dists = {"vllm": "0.9.0", "trl": "0.18.2"} | subject.pop("dists", {})
    return small_stack(folder, files=VLLM | TRL | dict(changed), dists=dists, **subject)


def test_each_named_package_is_imported_in_a_process_of_its_own(tmp_path):
    files = wheel("patcher", "1.0", ["mend.py"]) | wheel("reward", "2.0", ["judge/__init__.py"])
    files |= {"mend.py": "import torch; torch.old = 1", "judge/__init__.py": "from torch import old"}
    lock = {"patcher": "1.0", "reward": "2.0"}
    stack = small_stack(tmp_path, files=files, dists={"torch": "2.6.0"}, packages=lock, named=tuple(lock))
    result, _ = run("imports", stack)
    assert result.failure == "api-mismatch"
    assert "reward 2.0 needs torch.old, which torch 2.6.0 does not have (in judge)" in result.detail


@pytest.mark.parametrize(("requires", "status"), [(["Old_Dict>=2"], "pass"), ([], "fail")])
def test_a_frozen_dependency_that_is_older_than_python_is_a_note(tmp_path, requires, status):
    files = wheel("old_dict", "2.0", ["old_dict.py"]) | wheel("coach", "1.0", requires=requires)
    files["old_dict.py"] = "from collections import Mapping"
    result, notes = run("imports", small_stack(tmp_path, files=files, named=("old-dict",)))
    assert result.status == status
    assert "old-dict 2.0 needs collections.Mapping, which Python 3." in (*notes, result.detail)[0]


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import absent", "fail"),
        (NO_DRIVER, "untested"),
        ("raise RuntimeError('CUDA_HOME does not exist, unable to compile CUDA op(s)')", "untested"),
    ],
)
def test_without_a_lock_every_known_package_is_imported(tmp_path, source, status):
    result, _ = run("imports", small_stack(tmp_path, files={"deepspeed/__init__.py": source}))
    assert (result.status, "deepspeed" in result.detail) == (status, True)


@pytest.mark.parametrize(
    ("needs", "failure"),
    [
        ({"_C.so": "_ZN3c104goneEv"}, "abi-mismatch"),
        ({"_C.so": "loaded_by_hand", "_torch26.so": "_ZN3c104hereEv", "_torch27.so": "_ZN3c104goneEv"}, None),
    ],
)
def test_abi_binds_every_extension_that_links_torch(tmp_path, needs, failure):
    files = wheel("kernels", "0.3", [f"kernels/{name}" for name in needs])
    stack = small_stack(tmp_path, files=files, dists={"torch": "2.6.0"})
    source = "void _ZN3c104hereEv(void) {}"
    c10 = compile_library(tmp_path / "torch/lib/libc10.so", source, "-Wl,-soname,libc10.so")
    for name, symbol in needs.items():
        source = f"void {symbol}(void); void f(void) {{ {symbol}(); }}"
        compile_library(tmp_path / "kernels" / name, source, "-Wl,--no-as-needed", c10)
    result, _ = run("abi", stack)
    assert result.failure == failure
    assert result.detail == (
        "kernels 0.3 does not fit torch 2.6.0: kernels/_C.so: undefined symbol: _ZN3c104goneEv"
        if failure
        else "4 libraries, among them those of kernels"
    )


@pytest.mark.parametrize("overridden", [(), ("torch",)])
def test_install_fails_on_a_broken_pin_unless_it_is_overridden(tmp_path, overridden):
    files = wheel("vllm", "0.9.0", requires=["torch==2.7.0"]) | wheel("torch", "2.6.0")
    files |= wheel("trl", "0.29.0", requires=["vllm>=0.10.2; extra == 'vllm'"])
    result, notes = run("install", small_stack(tmp_path, files=files, packages={}, overridden=overridden))
    broken = "vllm 0.9.0 requires torch==2.7.0, and 2.6.0 is installed"
    assert (
        "outside its declared range: trl[vllm] 0.29.0 requires vllm>=0.10.2, and 0.9.0 is installed" in notes
    )
    if overridden:
        assert (result.status, f"overridden on purpose: {broken}" in notes) == ("pass", True)
    else:
        assert (result.failure, result.detail) == ("mixed-install", broken)


@pytest.mark.parametrize(
    ("entry", "status"),
    [({"torch": "2.7.1"}, "fail"), ({"packages": ["Tiny==2"]}, "fail"), ({"torch": "2.6"}, "pass")],
)
def test_a_lock_that_was_edited_away_from_its_entry_fails_versions(tmp_path, entry, status):
    stack = small_stack(tmp_path, dists={"tiny": "1.0"}, packages={"torch": "2.6.0"}, entry=entry)
    result, _ = run("versions", stack)
    assert (result.status, "the stack names" in result.detail) == (status, status == "fail")


@pytest.mark.parametrize(
    ("loader", "status", "said"),
    [
        ("import torch\ndef get_tokenizer(folder): torch.gone", "fail", "vllm 0.9.0 needs torch.gone"),
        ("", "untested", "vllm 0.9.0 has no vllm.tokenizers.registry:get_tokenizer"),
    ],
)
def test_a_tokenizer_loader_that_is_broken_or_not_found(tmp_path, loader, status, said):
    result, _ = run("tokenizer", with_trl(tmp_path, {"vllm/tokenizers/registry.py": loader}))
    assert (result.status, said in result.detail) == (status, True)


def test_a_tokenizer_loads_where_the_accelerators_plugin_does_not(tmp_path):
    loader = """import importlib.util, types
if importlib.util.find_spec("torch_npu"): import torch_npu
def get_tokenizer(folder):
    return types.SimpleNamespace(encode=lambda text, **_: [3, 4, 5], decode=lambda tokens: "t3 t4 t5")
"""
    changed = {"vllm/tokenizers/registry.py": loader, "torch_npu/__init__.py": NO_DRIVER}
    assert run("tokenizer", with_trl(tmp_path, changed, accelerator="ascend"))[0].status == "pass"


@pytest.mark.parametrize(
    ("server", "status", "said"),
    [
        (SERVER, "pass", "trl 0.18.2: trainer, client, server, worker extension; 1 call fits"),
        (SERVER.replace("model=", "mode="), "fail", "in vllm 0.9.0 takes no keyword mode"),
        (NO_DRIVER + SERVER, "untested", "trl.scripts.vllm_serve needs a driver (libcuda.so)"),
        (f"import vllm.kernels\nimport vllm.gone\n{SERVER}", "fail", "trl 0.18.2 needs vllm.gone"),
        (SERVER.replace("WeightSync", "Renamed"), "untested", "trl 0.18.2 has no trl.scripts.vllm_serve:"),
    ],
)
def test_framework(tmp_path, server, status, said):
    changed = {"trl/scripts/vllm_serve.py": server, "vllm/kernels.py": NO_DRIVER}
    result, _ = run("framework", with_trl(tmp_path, changed))
    assert (result.status, result.failure) == (status, "api-mismatch" if status == "fail" else None)
    assert said in result.detail


def test_an_error_is_told_with_the_package_in_which_it_began(tmp_path):
    changed = {"trl/scripts/vllm_serve.py": "import arrow", "arrow.py": "raise ValueError('needs\\nNumPy 2')"}
    result, _ = run("framework", with_trl(tmp_path, changed, dists={"arrow": "27.0"}))
    assert result.failure == "import-error"
    assert result.detail.endswith("in arrow of arrow 27.0: ValueError: needs NumPy 2")


def test_a_trainer_is_not_judged_by_the_server_that_it_never_runs(tmp_path):
    result, _ = run("framework", with_trl(tmp_path, {"trl/scripts/vllm_serve.py": "1 / 0"}, role="trainer"))
    assert (result.status, result.detail) == ("pass", "trl 0.18.2: trainer, client")


@pytest.mark.parametrize(("named", "status"), [((), "pass"), (("trl",), "fail")])
def test_the_trl_beneath_ms_swift_is_judged_only_where_it_is_named(tmp_path, named, status):
    changed = {
        "trl/extras/vllm_client.py": "1 / 0",
        "swift/__init__.py": "",
        "swift/rlhf_trainers/grpo_trainer.py": "from trl.trainer.grpo_trainer import GRPOTrainer",
        "swift/rlhf_trainers/vllm_client.py": f"class VLLMClient:\n{WEIGHTS}",
    }
    stack = with_trl(tmp_path, changed, dists={"ms_swift": "4.0.0"}, role="trainer", named=named)
    assert run("framework", stack)[0].status == status


def test_an_engine_that_needs_its_accelerators_plugin_does_not_fail_without_a_card(tmp_path):
    changed = {
        "torch_npu/__init__.py": "import sys; sys.exit(0)",
        "trl/extras/vllm_client.py": f"import torch_npu\nclass VLLMClient:\n{WEIGHTS}",
        "vllm/engine.py": "import triton",
        "trl/scripts/vllm_serve.py": f"import vllm.engine\n{SERVER}",
    }
    result, _ = run("framework", with_trl(tmp_path, changed, accelerator="ascend"))
    assert result.status == "untested"
    assert "without which torch_npu does not load" in result.detail
