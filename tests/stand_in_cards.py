"""Stand-ins for machines with NPUs and for an NVIDIA driver, under stacks whose torch can do nothing."""

import json
import os

from stackshake.accelerators import detect_hardware
from stackshake.accelerators.ascend import Ascend
from stand_ins import DRIVER, compile_library, small_stack, write

# Says where each rank sat, and then does what the variable THEN says.
SEATED = """
    import ctypes, json, os, sys, time
    KIND = "both"
    RUNS_ON = "cards"
    def run(rank):
        own = {name: value for name, value in os.environ.items() if name.startswith(("NCCL_", "VLLM_"))}
        print("seat", json.dumps({"time": time.time(), **own}))
        with rank.collective("all_reduce"):
            exec(os.environ.get("THEN", ""))
"""
TORCH_NPU = """
import types, torch
torch.npu = types.SimpleNamespace(
    is_available=lambda: True, device_count=lambda: 8, set_device=lambda card: None, synchronize=lambda: None,
    get_device_properties=lambda card: types.SimpleNamespace({properties}),
)
"""
_NPU = "| {0} 910B2 | OK | 94.9 36 0 / 0 |\n| 0 | 0000:C{0}:00.0 | 0 0 / 0 3499 / 65536 |\n"


def gpu_driver(folder, source=DRIVER):
    """The variables under which a stack loads a driver that is made from `source`."""
    return {"LD_LIBRARY_PATH": str(compile_library(folder / "libcuda.so.1", source).parent)}


def npu_machine(folder, monkeypatch, ports="echo ipaddr:10.0.0.1; echo link status: UP", settling=0):
    """Two idle NPUs that HCCS joins. `ports` is the script of hccn_tool."""
    write(folder / "cards", _NPU.format(0) + _NPU.format(1))
    write(folder / "topo", "  NPU0 NPU1\nNPU0 X HCCS\nNPU1 HCCS X\n")
    script = f'#!/bin/sh\nif [ "$2" = -t ]; then cat "{folder}/topo"; else cat "{folder}/cards"; fi\n'
    write(folder / "npu-smi", script).chmod(0o755)
    write(folder / "hccn_tool", f"#!/bin/sh\n{ports}\n").chmod(0o755)
    write(folder / "nvidia-smi", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("stackshake.accelerators.pool.LOCK_FOLDER", folder)
    monkeypatch.setattr(Ascend, "settling", settling)
    return detect_hardware()


def npu_stack(folder, *, properties="", cann="8.3.RC2", files=(), env=(), **subject):
    """`properties` are the keyword arguments that make up a card's properties."""
    files = {"torch_npu/__init__.py": TORCH_NPU.format(properties=properties), **dict(files)}
    files["cann/ascend_toolkit_install.info"] = f"version={cann}\n" if cann else ""
    env = {"ASCEND_HOME_PATH": str(folder / "cann"), **dict(env)}
    return small_stack(folder, files=files, env=env, accelerator="ascend", **subject)


def seats(result):
    """What each rank of SEATED said, by rank."""
    return [json.loads(line[5:]) for line in result.log.splitlines() if line.startswith("seat ")]
