"""The probes' calls into vLLM, vllm-ascend and torch_npu, bound against the source in the real wheels."""

import ast
import inspect
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from filelock import FileLock

from stackshake.util.resources import PROBES

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stackshake-tests" / "sources"
VLLM = ["0.8.5.post1", "0.11.0", "0.35.0"]
PLATFORMS = ["manylinux1", "manylinux2014", "manylinux_2_24", "manylinux_2_28", "manylinux_2_34"]


def source(name, version):
    """The folder of a release's Python files. Only they are kept, as the wheels are large."""
    package = name.replace("-", "_")
    folder = CACHE / f"{name}-{version}"
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        if not folder.exists():
            command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-cache-dir"]
            command += ["-d", scratch, "--only-binary=:all:", "--python-version=3.11", f"{name}=={version}"]
            subprocess.run([*command, *(f"--platform={tag}_x86_64" for tag in PLATFORMS)], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(
                    f"{scratch}/files", [file for file in wheel.namelist() if file.endswith(".py")]
                )
            Path(scratch, "files").rename(folder)
    return folder / package


def signature(path, name):
    """Of `function` or `Class.method`, without `self`."""
    node = ast.parse(path.read_text())
    for part in name.split("."):
        node = [each for each in node.body if getattr(each, "name", None) == part][-1]
    arguments, kinds = node.args, inspect.Parameter
    positional = [each.arg for each in arguments.posonlyargs + arguments.args]
    required = len(positional) - len(arguments.defaults)
    parameters = [
        kinds(name, kinds.POSITIONAL_OR_KEYWORD, default=kinds.empty if index < required else None)
        for index, name in enumerate(positional)
        if name != "self"
    ]
    parameters += [
        kinds(each.arg, kinds.KEYWORD_ONLY, default=None if default else kinds.empty)
        for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    ]
    return inspect.Signature(parameters + [kinds("rest", kinds.VAR_KEYWORD)] * bool(arguments.kwarg))


def calls(file, callee):
    tree = ast.parse((PROBES / "inside" / file).read_text())
    found = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    found = [node for node in found if re.fullmatch(callee, ast.unparse(node.func))]
    assert found, f"{file} no longer calls {callee}"
    return found


def bind(found, path, name):
    for call in found:
        signature(path, name).bind(*call.args, **{keyword.arg: None for keyword in call.keywords})


def fields(path, name):
    (node,) = [node for node in ast.parse(path.read_text()).body if getattr(node, "name", None) == name]
    return {each.target.id for each in node.body if isinstance(each, ast.AnnAssign)}


def check_communicator(path, name):
    bind(calls("weights.py", "kind"), path, f"{name}.__init__")
    bind(calls("weights.py", r"communicator\.broadcast"), path, f"{name}.broadcast")
    assert {"group", "available", "disabled"} <= set(re.findall(r"self\.(\w+) = ", path.read_text()))


@pytest.fixture
def features(monkeypatch):
    monkeypatch.syspath_prepend(PROBES)
    from inside import inventory

    def features(**folders):
        monkeypatch.setattr(inventory, "folder_of", folders.get)
        return inventory.features()

    return features


@pytest.mark.parametrize("version", VLLM)
def test_vllms_group_communicator_and_engine(version, features):
    vllm = source("vllm", version)
    for method in ("create", "broadcast_obj", "all_gather_obj", "barrier"):
        found = calls("weights.py", rf".*[gG]roup\.{method}")
        bind(found, vllm / "distributed/utils.py", f"StatelessProcessGroup.{method}")
    check_communicator(vllm / "distributed/device_communicators/pynccl.py", "PyNcclCommunicator")
    transfer = {"weight-transfer"} if version == "0.35.0" else set()
    assert set(features(vllm=vllm)) == {"stateless-group", "weight-sync", "engine", *transfer}

    from inside.protocol.server import small_engine

    settings = small_engine("127.0.0.1", 0).keys() - {"host", "port"}
    assert settings and settings <= fields(vllm / "engine/arg_utils.py", "EngineArgs")


def test_vllms_own_weight_transfer():
    folder = source("vllm", VLLM[-1]) / "distributed/weight_transfer"
    name = "stateless_init_process_group"
    bind(calls("weights.py", rf"common\.{name}"), folder / "nccl_common.py", name)
    for call, end in zip(calls("weights.py", "call"), ("producer", "consumer"), strict=True):
        bind([call], folder / "packed_tensor.py", f"packed_nccl_broadcast_{end}")


@pytest.mark.parametrize("version", ["0.11.0", "0.13.0"])
def test_vllm_ascends_communicator(version, features):
    package = source("vllm-ascend", version)
    check_communicator(package / "distributed/device_communicators/pyhccl.py", "PyHcclCommunicator")
    wrapper = (package / "distributed/device_communicators/pyhccl_wrapper.py").read_text()
    assert "torch.bfloat16" in wrapper
    assert "torch.float32" in wrapper
    found = features(vllm=source("vllm", "0.11.0"), vllm_ascend=package)
    assert found == ["stateless-group", "weight-sync", "engine"]


@pytest.mark.parametrize("version", ["2.7.1", "2.8.0.post2"])
def test_torch_npus_functions(version):
    package = source("torch-npu", version)
    exported = (package / "npu/__init__.py").read_text()
    found = calls("devices/ascend.py", r"torch\.npu\.\w+")
    for call in found:
        name = call.func.attr
        assert f'"{name}"' in exported
        (path,) = [
            path
            for path in (package / "npu/__init__.py", package / "npu/utils.py")
            if f"\ndef {name}(" in path.read_text()
        ]
        bind([call], path, name)
    assert 'register_backend("hccl"' in (package / "__init__.py").read_text()
