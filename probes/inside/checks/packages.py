"""A stack's packages one by one: loading each for `imports`, and what each declares for `install`."""

from __future__ import annotations

import importlib.util
import os
import platform
import re
import sys

from inside import inventory
from inside.checks import extensions, import_errors
from inside.distributions import installed, is_standard, normalise, owner, source_of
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
        for place in rank.arguments["usual"]:
            _load_usual(rank, *place.partition(":")[::2])
    except ProbeFailure as failure:
        # A frozen environment names all that was pulled in, such as ms-swift's attrdict, which nothing loads.
        lost = import_errors.gone(failure.__cause__ or failure)
        if known or not (lost and is_standard(lost[0]) and _is_required(package)):
            raise
        return {"notes": [f"a dependency is older than this Python and does not import: {failure}"]}
    return {"module": module, "loaded": _loaded()}


def _load_usual(rank: Rank, module: str, name: str) -> None:
    """Import what users do of a package, if this release has it."""
    if not source_of(module):
        return
    with import_errors.loading(rank, f"{module}.{name}" if name else module):
        loaded = importlib.import_module(module)
        try:
            getattr(loaded, name or "__name__")
        except AttributeError as error:
            if name not in str(error):
                raise


def load_for_code(rank: Rank) -> Message:
    """Run the imports that the user's files make of installed packages. Their own code is not run.

    A file of a folder that imports an absent package is for another environment, and is passed over.
    """
    done, notes = set(), []
    for file in rank.arguments["files"]:
        tops = {module.partition(".")[0] for module, _, _ in file["imports"]}
        absent = sorted(top for top in tops if not importlib.util.find_spec(top))
        if absent:
            notes.append(f"{file['path']} imports {', '.join(absent)}, which this stack does not have")
        if absent and not file["is_named"]:
            continue
        for module, name, line in file["imports"]:
            top = module.partition(".")[0]
            if (module, name) not in done and top not in absent and not is_standard(top):
                done.add((module, name))
                _load_for_line(rank, module, name, f"{file['path']}:{line}")
    if len(notes) > 3:
        notes[3:] = [f"and so for {len(notes) - 3} more files"]
    return {"count": len(done), "loaded": _loaded(), "notes": notes}


def _load_for_line(rank: Rank, module: str, name: str, place: str) -> None:
    try:
        with import_errors.loading(rank, module):
            import_errors.load(module, name)
    except ProbeFailure as failure:
        raise ProbeFailure(failure.failure, f"{place} imports {module}: {failure}") from failure.__cause__
    except (ImportError, AttributeError) as error:
        lost = import_errors.gone(error)
        if not lost:
            raise
        sentence = f"{place} needs {lost[1]}, which {owner(lost[0])} does not have"
        raise ProbeFailure("api-mismatch", sentence) from error


def load_core(rank: Rank) -> Message:
    """Import torch, the engine and the accelerator's plugins."""
    return {**inventory.imports(rank), "loaded": _loaded()}


def _loaded() -> list[str]:
    """The names of the top-level packages and of the shared libraries in this process."""
    packages = []
    for name in list(sys.modules):
        parent = sys.modules.get(name.rpartition(".")[0])
        # A lazy module's attribute hooks must not run, so its dictionary is read.
        if parent is None or not getattr(parent, "__dict__", {}).get("__file__"):
            packages.append(name)
    return [*packages, *map(os.path.basename, inventory.loaded_libraries())]


def survey(rank: Rank) -> Message:
    """For each distribution: the names that `_loaded` would show of it, and what it requires."""
    provides = {}
    for name, distribution in installed().items():
        files = map(os.path.basename, distribution.files)
        provides[name] = [*distribution.modules, *(file for file in files if re.match(r"lib.*\.so", file))]
    return {"provides": provides, "needs": _needs()}


def _needs() -> dict[str, list[str]]:
    """Each distribution's requirements, with those of the extras that another distribution asks of it."""
    declared: dict[tuple[str, str], list[tuple[str, list[str]]]] = {}
    for name, distribution in installed().items():
        for line in distribution.requires:
            requirement = re.match(r"\s*([\w.-]+)\s*(?:\[([^]]*)\])?", line)
            if not requirement:
                continue
            wanted = (normalise(requirement[1]), re.findall(r"[\w.-]+", requirement[2] or ""))
            for extra in re.findall(r"""extra *== *["']([^"']+)""", line) or [""]:
                declared.setdefault((name, normalise(extra)), []).append(wanted)
    needs: dict[str, list[str]] = {name: [] for name in installed()}
    waiting = [(name, "") for name in installed()]
    while waiting:
        name, extra = waiting.pop()
        for needed, extras in declared.pop((name, extra), ()):
            if needed != name:
                needs[name].append(needed)
            waiting += [(needed, normalise(asked)) for asked in extras]
    return needs


def _is_required(package: str) -> bool:
    lines = (line for distribution in installed().values() for line in distribution.requires)
    return any(normalise(re.split(r"[^\w.-]", line)[0]) == package for line in lines)


def requirements(rank: Rank) -> Message:
    """What each distribution declares, which of them link torch, and the values that markers read."""
    implementation = ".".join(map(str, sys.implementation.version[:3]))
    device = rank.accelerator.device_type
    return {
        "requires": {name: package.requires for name, package in installed().items()},
        "extensions": [
            name for name, package in installed().items() if extensions.linking_torch(package, device)
        ],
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
