"""Importing a stack, and saying what is installed and what is really loaded."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import glob
import importlib
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from inside import system
from inside.rank import Rank
from inside.wire import Message

_REPORTED = ("torch", "vllm", "torch_npu", "vllm_ascend", "trl", "ms_swift", "transformers")
_TOOLKIT = "/usr/local/Ascend/ascend-toolkit/latest"


def folder_of(package: str) -> Path | None:
    """Where a top-level package is, without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A tenth of a large import goes to searching its new objects for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def load(rank: Rank, packages: Sequence[str]) -> None:
    """Import as much of `packages` as the rungs need. In a fork, all of it is there already."""
    if rank.backend == "gloo" and (folder_of("torch_npu") or folder_of("vllm_ascend")):
        # Both would load torch_npu, which needs CANN and a driver.
        os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", VLLM_PLUGINS="")
    for package in packages:
        if package in sys.modules or (package == "vllm" and not folder_of("vllm")):
            continue
        with rank.phase(f"import {package}", "import-error"), _without_collections():
            importlib.import_module(package)
            if package == "torch":
                importlib.import_module("torch.distributed")
            elif package == "vllm" and "stateless-group" in features():
                importlib.import_module("vllm.distributed.utils")


def imports(rank: Rank) -> Message:
    """The `imports` probe: what users import beyond what the rungs have loaded."""
    names: list[str] = [name for name in ("torch", "vllm") if name in sys.modules]
    left_out = ""
    if rank.arguments["ascend"]:
        # vLLM's engine does not import on Ascend before the plugin has patched it, which takes an NPU.
        obstacle = rank.arguments["obstacle"] or _cann_obstacle()
        left_out = f"; torch_npu was left out: {obstacle}" if obstacle else ""
        for name in [] if obstacle else ["torch_npu", *filter(folder_of, ["vllm_ascend"])]:
            with rank.phase(f"import {name}", "import-error"):
                importlib.import_module(name)
            names.append(name)
    elif "vllm" in names:
        with rank.phase("from vllm import LLM", "import-error"), _without_collections():
            from vllm import LLM  # noqa: F401
    return {"detail": ", ".join(names) + left_out}


def _cann_obstacle() -> str:
    for library in ("libascendcl.so", "libhccl.so"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            return f"CANN or its driver does not load here ({str(error).split(':')[0]})"
    return ""


def features() -> list[str]:
    """The vLLM rungs that this stack has code for. Read from files, so a failed import excuses none."""
    vllm, ascend = folder_of("vllm"), folder_of("vllm_ascend")
    if not vllm or "class StatelessProcessGroup" not in system.read(vllm / "distributed/utils.py"):
        return []
    found = ["stateless-group"]
    package, file = (ascend, "pyhccl.py") if ascend else (vllm, "pynccl.py")
    if "def broadcast(" in system.read(package / "distributed/device_communicators" / file):
        found.append("weight-sync")
    if (package / "distributed/weight_transfer").is_dir():
        found.append("weight-transfer")
    return found


def take() -> Message:
    installed = _installed()
    versions = {"python": platform.python_version()}
    versions.update(
        (key, installed[name]) for key in _REPORTED if (name := key.replace("_", "-")) in installed
    )
    torch, vllm = sys.modules.get("torch"), sys.modules.get("vllm")
    if vllm and "vllm" not in versions:
        versions["vllm"] = str(getattr(vllm, "__version__", "unknown"))
    built = _torch_build()
    if torch:
        built["torch"] = str(torch.__version__)
        built["cuda"] = getattr(getattr(torch, "version", None), "cuda", None) or ""
    nccl_path = _nccl_path()
    found = {**built, "nccl": _nccl_version(nccl_path), "cann": _cann_version()}
    if torch and found["cuda"] and not found["nccl"]:
        found["nccl"], nccl_path = _built_in_nccl(), "built into torch"
    versions.update((key, value) for key, value in found.items() if value)
    return {
        "versions": versions,
        "installed": installed,
        "arch": platform.machine(),
        "packages": [name for name in ("torch", "vllm", "torch_npu", "vllm_ascend") if folder_of(name)],
        "features": features(),
        "nccl_path": nccl_path,
        "vllm_nccl": _nccl_version(os.environ.get("VLLM_NCCL_SO_PATH", "")),
        "settings": {name: os.environ[name] for name in os.environ if re.match("NCCL_|GLOO_|HCCL_", name)},
    }


def _installed() -> dict[str, str]:
    """Versions of the distributions that matter here. Reading every one's metadata would be slow."""
    wanted = re.compile(
        rf"({'|'.join(_REPORTED)}|nvidia_nccl_cu\d+|nvidia_cuda_runtime(_cu\d+)?)([-.]|$)", re.I
    )
    found: dict[str, str] = {}
    for folder in sys.path:
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "*-info"))):
            if match := wanted.match(os.path.basename(path)):
                text = system.read(f"{path}/METADATA") or system.read(f"{path}/PKG-INFO")
                if version := re.search(r"^Version: *(\S+)", text, re.M):
                    found.setdefault(match[1].lower().replace("_", "-"), version[1])
    for package in ("torch", "vllm", "torch_npu", "vllm_ascend"):  # eggs
        name = package.replace("_", "-")
        if name not in found and folder_of(package):
            found.update((name, each.version) for each in metadata.distributions(name=package))
    return found


def _torch_build() -> dict[str, str]:
    """From torch/version.py, which can be read even where torch does not import."""
    folder = folder_of("torch")
    text = system.read(folder / "version.py") if folder else ""
    found = dict(re.findall(r"""^(__version__|cuda)\b[^=\n]*= *['"]([^'"]+)""", text, re.M))
    return {"torch": found.get("__version__", ""), "cuda": found.get("cuda", "")}


def loaded_libraries() -> list[str]:
    return list(dict.fromkeys(re.findall(r" (/.*\.so[.\d]*)$", system.read("/proc/self/maps"), re.M)))


def _nccl_path() -> str:
    """The library that torch has loaded. Without torch, the one that it would load."""
    paths = [path for path in loaded_libraries() if re.match(r"libnccl[.-]", os.path.basename(path))]
    paths = [path for path in paths if "libnccl-net" not in path]
    preloaded = [path for path in re.split("[ :]", os.environ.get("LD_PRELOAD", "")) if "libnccl." in path]
    if not paths and "torch" not in sys.modules:
        wheels = (os.path.join(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
        paths = [path for path in wheels if os.path.exists(path)]
    return next(iter([path for path in preloaded if _nccl_version(path)] + paths), "")


def _nccl_version(path: str) -> str:
    """Ask the library: torch.cuda.nccl.version() only tells what torch was compiled against."""
    code = ctypes.c_int()
    try:
        if not path or ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code)):
            return ""
    except (OSError, AttributeError):
        return ""
    major, rest = divmod(code.value, 10000 if code.value >= 10000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def _built_in_nccl() -> str:
    try:
        return ".".join(map(str, sys.modules["torch"].cuda.nccl.version()[:3]))
    except (AttributeError, RuntimeError, TypeError):
        return ""


def _cann_version() -> str:
    homes = [os.environ.get("ASCEND_HOME_PATH"), os.environ.get("ASCEND_TOOLKIT_HOME"), _TOOLKIT]
    for home in filter(None, homes):
        for pattern in (
            "*-linux/ascend_toolkit_install.info",
            "*-linux/ascend_*_install.info",
            "*_install.info",
        ):
            for path in sorted(glob.glob(os.path.join(glob.escape(home), pattern))):
                if match := re.search(r"^version=(\S+)", system.read(path), re.M):
                    return match[1]
    return ""
