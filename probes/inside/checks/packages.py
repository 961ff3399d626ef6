"""A stack's packages one by one: loading each for `imports`, and what each declares for `install`."""

from __future__ import annotations

import importlib
import os
import platform
import sys
from importlib import metadata

from inside.checks import extensions, import_errors
from inside.distributions import installed
from inside.rank import Rank
from inside.wire import Message


def load(rank: Rank) -> Message:
    """Import one distribution's main package. `module` is empty for one that holds no Python code."""
    module = rank.arguments["module"] or next(iter(installed()[rank.arguments["package"]].modules), "")
    if module:
        with import_errors.loading(rank, module):
            importlib.import_module(module)
    return {"module": module}


def requirements(rank: Rank) -> Message:
    """What each distribution declares, which of them link torch, and the values that markers read."""
    implementation = ".".join(map(str, sys.implementation.version[:3]))
    device = rank.accelerator.device_type
    return {
        "requires": {
            name: metadata.PathDistribution(each.info).requires or [] for name, each in installed().items()
        },
        "extensions": [name for name, each in installed().items() if extensions.linking_torch(each, device)],
        "markers": {
            "implementation_name": sys.implementation.name,
            "implementation_version": implementation,
            "os_name": os.name,
            "platform_machine": platform.machine(),
            "platform_python_implementation": platform.python_implementation(),
            "platform_release": platform.release(),
            "platform_system": platform.system(),
            "platform_version": platform.version(),
            "python_full_version": platform.python_version(),
            "python_version": ".".join(platform.python_version_tuple()[:2]),
            "sys_platform": sys.platform,
        },
    }
