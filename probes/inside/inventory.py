"""Importing a stack, and saying what is installed and what is really loaded."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from types import ModuleType

from inside import accelerator, distributions, system
from inside.rank import Rank
from inside.wire import Message

# Each framework's module under inside/, by the name that imports it, unless the host says otherwise.
_FRAMEWORKS = {"vllm": "frameworks.vllm"}
_SETTING = re.compile(r"GLOO_|[A-Z]{1,4}CCL_")


def folder_of(package: str) -> Path | None:
    """Where a top-level package is, without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).parent if spec and spec.origin else None


def has_module(module: str) -> bool:
    """Whether a module is installed. It goes by files, since the import system would import its parents."""
    top, *rest = module.split(".")
    spec = importlib.util.find_spec(top)
    if not spec:
        return False
    stems = [os.path.join(folder, *rest) for folder in spec.submodule_search_locations or ()]
    return any(os.path.exists(stem + end) for stem in stems for end in (".py", "/__init__.py"))


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """A tenth of a large import goes to searching its new objects for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _framework_modules(frameworks: Mapping[str, str] | None) -> dict[str, ModuleType]:
    given = _FRAMEWORKS if frameworks is None else frameworks
    return {package: importlib.import_module(f"inside.{module}") for package, module in given.items()}


def load(rank: Rank, packages: Sequence[str], frameworks: Mapping[str, str] | None = None) -> None:
    """Import as much of `packages` as the probes need. In a fork, all of it is there already."""
    if not rank.on_cards:
        for hardware in accelerator.known():
            hardware.before_cpu_imports()
    modules = _framework_modules(frameworks)
    for package in packages:
        if package in sys.modules or (package in modules and not folder_of(package)):
            continue
        with rank.phase(f"import {package}", "import-error", package=package), without_collections():
            importlib.import_module(package)
            if package == "torch":
                importlib.import_module("torch.distributed")
            elif hasattr(modules.get(package), "preload"):
                modules[package].preload()


def imports(rank: Rank) -> Message:
    """The `imports` probe: what users import beyond what the other probes have loaded."""
    plugins = rank.accelerator.import_plugins(rank)
    # vLLM's engine does not import before a plugin has patched it, which takes a card.
    if plugins is None and "vllm" in sys.modules:
        with rank.phase("from vllm import LLM", "import-error"), without_collections():
            from vllm import LLM  # noqa: F401
    return {"detail": ", ".join(name for name in ("torch", "vllm") if name in sys.modules) + (plugins or "")}


def features(frameworks: Mapping[str, str] | None = None) -> list[str]:
    """The probes for which the stack's frameworks have the code."""
    modules = _framework_modules(frameworks).values()
    return [name for module in modules if hasattr(module, "features") for name in module.features()]


def settings() -> dict[str, str]:
    """The variables of gloo and of the accelerators' libraries, as they are now."""
    return {name: value for name, value in os.environ.items() if _SETTING.match(name)}


def take(packages: Mapping[str, str] | None = None, frameworks: Mapping[str, str] | None = None) -> Message:
    """The stack's inventory. `packages` has the name that imports each component, by its key."""
    packages = packages or {"torch": "torch", "vllm": "vllm"}
    installed = {name: found.version for name, found in distributions.installed().items()}
    present = [key for key, module in packages.items() if folder_of(module)]
    versions = {"python": platform.python_version()}
    for key, module in packages.items():
        name = key.replace("_", "-")
        if name not in installed and key in present:  # an egg
            installed.update((name, egg.version) for egg in metadata.distributions(name=name))
        loaded = module in sys.modules and str(getattr(sys.modules[module], "__version__", "unknown"))
        versions[key] = installed.get(name) or loaded or ""
    versions["torch"] = torch_attribute("__version__") or versions["torch"]
    found: Message = {}
    for hardware in accelerator.known():
        found |= hardware.inventory()
        versions |= found.pop("versions", {})
    return found | {
        "versions": {key: version for key, version in versions.items() if version},
        "installed": installed,
        "arch": platform.machine(),
        "packages": present,
        "features": features(frameworks),
        "settings": settings(),
    }


def torch_attribute(name: str) -> str:
    """A value of torch.version. Where torch did not import, it is read from the file."""
    if torch := sys.modules.get("torch"):
        return str(
            getattr(torch if name == "__version__" else getattr(torch, "version", None), name, "") or ""
        )
    folder = folder_of("torch")
    text = system.read(folder / "version.py") if folder else ""
    found = re.search(rf"""^{name}\b[^=\n]*= *['"]([^'"]+)""", text, re.M)
    return found[1] if found else ""


def loaded_libraries() -> list[str]:
    """The paths of the shared libraries in this process."""
    return list(dict.fromkeys(re.findall(r" (/.*\.so[.\d]*)$", system.read("/proc/self/maps"), re.M)))
