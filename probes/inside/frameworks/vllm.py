"""vLLM: which of its probes a release has the code for. The probes are in weights.py and engine.py."""

from __future__ import annotations

import importlib

from inside import accelerator, inventory, system
from inside.accelerator import Accelerator


def features() -> list[str]:
    """The probes that this vLLM has code for. It is read from files, so a failed import excuses none."""
    vllm = inventory.folder_of("vllm")
    if not vllm:
        return []
    plugged_in = (hardware for hardware in accelerator.known() if hardware.vllm_package in hardware.plugins)
    own = next(
        (hardware for hardware in plugged_in if inventory.folder_of(hardware.vllm_package)), Accelerator()
    )
    distributed = (inventory.folder_of(own.vllm_package) or vllm) / "distributed"
    communicator = system.read(distributed / f"device_communicators/{own.vllm_communicator[0]}.py")
    found = {
        "stateless-group": "StatelessProcessGroup" in system.read(vllm / "distributed/utils.py"),
        "weight-sync": "def broadcast(" in communicator,
        "weight-transfer": (distributed / "weight_transfer").is_dir(),
        "engine": (vllm / "entrypoints/openai").is_dir(),
    }
    return [name for name in found if found[name]]


def preload() -> None:
    if "stateless-group" in features():
        importlib.import_module("vllm.distributed.utils")
