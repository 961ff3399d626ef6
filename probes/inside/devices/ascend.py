"""Ascend NPUs: opening one, and finding CANN."""

from __future__ import annotations

import ctypes
import glob
import importlib
import os
import re
import shutil
import subprocess
from types import MappingProxyType

from inside import inventory, system
from inside.accelerator import Accelerator
from inside.errors import RunnerFault
from inside.rank import Rank
from inside.wire import Message

_TOOLKIT = "/usr/local/Ascend/ascend-toolkit/latest"
_HCCN_TOOL = "/usr/local/Ascend/driver/tools/hccn_tool"
_TORCH_SYMBOL = re.compile(r"_Z[A-Z]*(?:3c10|4c10d|2at|5torch|6caffe2)")


class Ascend(Accelerator):
    """Ascend's NPUs, through torch_npu."""

    device_type = "npu"
    visible_variable = "ASCEND_RT_VISIBLE_DEVICES"
    plugins = ("torch_npu", "vllm_ascend")
    # vLLM's own libraries are CUDA's, and nothing loads them here.
    libraries = MappingProxyType(
        {"torch_npu": ("lib/libtorch_npu.so",), "vllm_ascend": ("vllm_ascend_C*.so",)}
    )
    vllm_package = "vllm_ascend"
    vllm_communicator = ("pyhccl", "PyHcclCommunicator")
    connect_hang = "hccl-connect"

    def before_cpu_imports(self) -> None:
        if any(map(inventory.folder_of, self.plugins)):
            # Both would load torch_npu, which needs CANN and a driver.
            os.environ.update(TORCH_DEVICE_BACKEND_AUTOLOAD="0", VLLM_PLUGINS="")

    def import_plugins(self, rank: Rank) -> str | None:
        if obstacle := rank.arguments["obstacle"] or _cann_obstacle():
            return f"; torch_npu was left out: {obstacle}"
        names = ["torch_npu", *filter(inventory.folder_of, ["vllm_ascend"])]
        for name in names:
            with rank.phase(f"import {name}", "import-error"):
                importlib.import_module(name)
        return "".join(f", {name}" for name in names)

    def excuse_symbols(
        self, absent: set[str], undefined: set[tuple[str, str]]
    ) -> tuple[set[str], set[tuple[str, str]]]:
        # CANN may be absent, so only what these libraries take from torch can be judged.
        return set(), {
            (name, path) for name, path in undefined if "/torch/" in path or _TORCH_SYMBOL.match(name)
        }

    def inventory(self) -> Message:
        return {"versions": {"cann": _cann_version()}}

    def open(self, card: int) -> str | None:
        return open_npu(card)

    def network_problem(self, index: int) -> str:
        if "no ip was preset" in _ask_port(index, "-ip"):
            return f"the network port of NPU {index} has no address"
        if re.search(r"link status: *DOWN", _ask_port(index, "-link")):
            return f"the network port of NPU {index} is down"
        return ""

    def describe(self, card: int) -> Message:
        import torch

        return {"model": torch.npu.get_device_name(card)}

    def collective_limits(self, first: bool, first_of_its_kind: bool) -> tuple[str, float]:
        return "hccl-connect" if first else "hccl-timeout", 1  # the first builds the communicator

    def synchronize(self) -> None:
        import torch

        torch.npu.synchronize()


ACCELERATOR = Ascend()


def open_npu(card: int) -> str | None:
    import torch

    if not torch.npu.is_available() or torch.npu.device_count() <= card:
        raise RunnerFault(f"NPU {card} of the sandbox cannot be used: it sees {torch.npu.device_count()}")
    torch.npu.set_device(card)
    torch.empty(1, device=f"npu:{card}")
    # By its release, torch_npu has no such attribute, leaves it None, or fills it with zeros.
    identity = str(getattr(torch.npu.get_device_properties(card), "uuid", None) or "")
    return identity if identity.strip("0-") else None


def _ask_port(index: int, question: str) -> str:
    """What hccn_tool says of an NPU's network port. Nothing where it cannot be asked."""
    command = [shutil.which("hccn_tool") or _HCCN_TOOL, "-i", str(index), question, "-g"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr


def _cann_obstacle() -> str:
    for library in ("libascendcl.so", "libhccl.so"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            return f"CANN or its driver does not load here ({str(error).split(':')[0]})"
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
