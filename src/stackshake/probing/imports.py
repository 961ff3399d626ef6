"""The `imports` probe: which packages of a stack are imported, and which that leaves out."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.entry_points import usual_entry_points
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.framework_checks import beneath
from stackshake.probing.single_rank import combined, run_alone, side_by_side
from stackshake.results.model import ProbeResult

# Trainers import these wherever they are installed, without requiring them.
_COMPANIONS = ("accelerate", "datasets", "peft")
# An engine requires kernels for every GPU, and imports only those that fit the one at hand.
_ENGINES = ("vllm", "sglang")

Needs = Mapping[str, Sequence[str]]


def imports(context: ProbeContext, side: ForkServer) -> ProbeResult:
    """Import the core, then each starting point alone. `data["imported"]` has each package that loaded."""
    if side.broken:
        return side.broken.get("torch") or next(iter(side.broken.values()))
    survey = run_alone(context, side, "imports", "checks.packages:survey")
    if survey.status != "pass":
        return survey
    named = _named(side)
    unnamed = _unnamed(side, survey.data["needs"]) - named
    modules = {component.distribution: component.module for component in COMPONENTS.values()}

    # A trainer requires more than a run imports, and the `framework` probe loads what it does.
    trainers = [distribution(key) for key, framework in FRAMEWORKS.items() if framework.entry_points]
    brought = _with_requirements(trainers, survey.data["needs"]) - {*trainers, *_COMPANIONS}
    files = _users_imports(side)
    used = {module.partition(".")[0] for file in files for module, _, _ in file["imports"]}

    def load(package: str) -> ProbeResult:
        if not package:
            obstacle = ""
            if side.subject.substitute:
                obstacle = "a CUDA build of torch stands in for the one that it needs"
            arguments = {"obstacle": obstacle}
            return run_alone(context, side, "imports", "checks.packages:load_core", FRAMEWORKS, arguments)
        if package not in side.inventory["installed"] and package in (side.subject.packages or ()):
            detail = f"{package} is in the lock, but Python does not find it"
            return ProbeResult(name="imports", status="fail", failure="import-error", detail=detail)
        what = {"package": package, "module": modules.get(package), "usual": _usual(side, package, used)}
        result = run_alone(context, side, "imports", "checks.packages:load", (), what)
        if package in unnamed and (
            result.status == "untested" or (result.status == "fail" and package in brought)
        ):
            return ProbeResult(
                name="imports", status="pass", data={"notes": [f"not imported: {result.detail}"]}
            )
        return result

    core, *others = side_by_side(context, load, ["", *sorted(named | unnamed)])
    detail = core.detail
    if files:
        others.append(
            run_alone(context, side, "imports", "checks.packages:load_for_code", (), {"files": files})
        )
        detail += f"; {others[-1].data.get('count', 0)} imports of your code"
    if alone := [result.data["module"] for result in others if result.data.get("module")]:
        detail += f"; each alone: {', '.join(alone)}"
    loaded = {name for result in (core, *others) for name in result.data.get("loaded", ())}
    imported = [name for name, provided in survey.data["provides"].items() if loaded.intersection(provided)]
    result = combined([side.loading, core, *others], detail)
    return replace(result, data={**result.data, "imported": sorted(imported)})


def _users_imports(side: ForkServer) -> list[dict[str, Any]]:
    """Each file of the user's that a run surely loads, with its imports."""
    if not side.subject.code:
        return []
    from stackshake.analysis.user_code import sure_imports

    named = set(map(os.path.abspath, side.subject.code))
    above = os.path.commonpath([os.path.dirname(path) for path in named])
    return [
        {"path": os.path.relpath(path, above), "is_named": path in named, "imports": imports}
        for path, imports in sure_imports(side.subject.code).items()
    ]


def _usual(side: ForkServer, package: str, used: set[str]) -> Sequence[str]:
    """A package's usual entry points, unless the user's code or a framework above it shows which it needs."""
    places = usual_entry_points(package)
    trainers = [key for key, framework in FRAMEWORKS.items() if framework.entry_points]
    unused = trainers if side.subject.role == "server" else beneath(side)
    if package in map(distribution, unused) or any(re.split("[.:]", place)[0] in used for place in places):
        return ()
    return places


def _named(side: ForkServer) -> set[str]:
    """The distributions beyond the core that the stack names and, without a lock, every known one."""
    subject = side.subject
    known = [distribution(key) for key in components.add_ons() if subject.packages is None and side.has(key)]
    # A marker or a recipe may leave out a package that is named.
    named = [name for name in subject.named if name in (subject.packages or side.inventory["installed"])]
    return {*known, *named} - set(map(distribution, components.core()))


def _unnamed(side: ForkServer, needs: Needs) -> set[str]:
    """The further distributions that a run starts from, however the stack's file is written.

    These are the packages that build on a component, as peft does on torch, and in a lock also those that
    nothing else requires. An environment without a lock holds many tools that no run imports.
    """
    lock = side.subject.packages
    present = set(needs) if lock is None else set(needs) & set(lock)
    known = set(map(distribution, components.packages()))
    chosen = {name for name in present if name in _COMPANIONS or known.intersection(needs[name])}
    chosen -= _with_requirements([*map(distribution, components.core()), *_ENGINES], needs)
    if lock is not None:
        chosen |= present - {needed for name in present for needed in needs[name]}
    return chosen - set(map(distribution, components.core()))


def _with_requirements(names: Iterable[str], needs: Needs) -> set[str]:
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            waiting += needs.get(name, ())
    return found
