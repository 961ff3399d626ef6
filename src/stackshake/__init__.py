"""Find out whether torch, vLLM, NCCL and HCCL stacks handshake.

The names in `__all__` are the Python API. Each is imported at its first use.
"""

import importlib
from typing import Any

__version__ = "0.2.0"
_API = {
    "accelerators": ("register_accelerator",),
    "accelerators.base": ("Accelerator", "Card", "Device"),
    "catalogue.components": ("Component",),
    "catalogue.probes": ("ProbeSpec", "RoleSpec"),
    "errors": ("InputError", "RunnerError", "StackshakeError"),
    "frameworks": ("register_framework",),
    "frameworks.base": ("Framework",),
    "matrix.load": ("load_matrix",),
    "matrix.model": ("Matrix", "Pair", "Stack"),
    "matrix.select": ("select",),
    "pipeline.run": ("RunOptions", "run_matrix"),
    "probing.values": ("ProbeOptions",),
    "reports.reading": ("read_text",),
    "results.model": ("Cell", "ProbeResult"),
    "results.store": ("load_results",),
    "runtimes.base": ("Launcher", "Runtime", "Store"),
    "runtimes.choose": ("RuntimeOptions", "register_runtime"),
    "runtimes.host": ("LocalLauncher",),
    "runtimes.venv": ("VenvStore",),
    "util.progress": ("Progress",),
}
__all__ = [name for names in _API.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _API.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
