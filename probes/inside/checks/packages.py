"""A stack's packages one by one: loading each for `imports`, and what each declares for `install`."""

from __future__ import annotations

import importlib
import os
import platform
import re
import sys

from inside.checks import extensions, import_errors
from inside.distributions import installed, is_standard, normalise
from inside.rank import ProbeFailure, Rank
from inside.wire import Message


def load(rank: Rank) -> Message:
    """Import one distribution's main package. `module` is empty for one that holds no Python code."""
    package, known = rank.arguments["package"], rank.arguments["module"]
    module = known or next(iter(installed()[package].modules), "")
    try:
        if module:
            with import_errors.loading(rank, module):
                importlib.import_module(module)
    except ProbeFailure as failure:
        # A frozen environment names all that was pulled in, such as ms-swift's attrdict, which nothing loads.
        lost = import_errors.gone(failure.__cause__ or failure)
        if known or not (lost and is_standard(lost[0]) and _is_required(package)):
            raise
        return {"notes": [f"a dependency is older than this Python and does not import: {failure}"]}
    return {"module": module}


def _is_required(package: str) -> bool:
    lines = (line for each in installed().values() for line in each.requires)
    return any(normalise(re.split(r"[^\w.-]", line)[0]) == package for line in lines)


def requirements(rank: Rank) -> Message:
    """What each distribution declares, which of them link torch, and the values that markers read."""
    implementation = ".".join(map(str, sys.implementation.version[:3]))
    device = rank.accelerator.device_type
    return {
        "requires": {name: each.requires for name, each in installed().items()},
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
