"""The probes of one stack that need no second rank. probing/framework_checks.py has two of them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.variables import shown_env
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing import framework_checks, requirements
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.imports import imports
from stackshake.probing.single_rank import run_alone, side_by_side
from stackshake.results.model import Hardware, ProbeResult
from stackshake.util.text import line, normalised_name
from stackshake.util.versions import numbers


def run_static_checks(
    context: ProbeContext, side: ForkServer, names: Sequence[str]
) -> dict[str, ProbeResult]:
    """The results of those of the checks that `names` holds and that apply to the stack."""
    results = {"versions": _versions(side)} if "versions" in names else {}
    checks: dict[str, Callable[[ProbeContext, ForkServer], ProbeResult | None]] = {
        "imports": imports,
        "abi": _abi,
        "install": _install,
        "tokenizer": framework_checks.tokenizer,
        "framework": framework_checks.framework,
    }

    def run(name: str) -> ProbeResult | None:
        return checks[name](context, side)

    done = side_by_side(context, run, [name for name in checks if name in names])
    results |= {result.name: result for result in done if result}
    failed = {name for name, result in results.items() if result.status == "fail"}
    if {"imports", "abi"} <= failed:
        # One fault seen twice. The lower sighting is the cause: torch's import, else a library's symbols.
        if "torch" in side.broken:
            results["abi"] = replace(results["abi"], blocked_by="imports")
        elif results["imports"].failure == results["abi"].failure:
            results["imports"] = replace(results["imports"], blocked_by="abi")
    return results


def with_driver(install: ProbeResult, side: ForkServer, hardware: Hardware) -> ProbeResult:
    """The result of `install`, which also fails if this machine's driver is too old for the stack."""
    driver = hardware.driver if hardware.accelerator == side.accelerator else ""
    too_old = ACCELERATORS[side.accelerator].driver_problem(
        side.versions, side.inventory["installed"], driver
    )
    if not too_old:
        return install
    detail = f"{too_old}; {install.detail}" if install.status == "fail" else too_old
    return replace(install, status="fail", failure="driver-too-old", detail=detail)


def _install(context: ProbeContext, side: ForkServer) -> ProbeResult:
    installed = side.inventory["installed"]
    result = run_alone(context, side, "install", "checks.packages:requirements")
    faults: list[str] = []
    notes: list[str] = []
    if result.status == "pass" and not requirements.parser():
        result = replace(result, status="untested", detail="reading requirements needs the package packaging")
    if result.status == "pass":
        unmet = list(requirements.unmet(installed, result.data["requires"], result.data["markers"]))
        faults, notes = _sorted_out(side, unmet, result.data["extensions"])
        log = "\n".join(requirement.sentence for requirement in unmet)
        result = replace(result, detail=f"the requirements of {len(installed)} packages", log=log)
    result = replace(result, data={"notes": notes})
    if faults := [*mixtures(side.versions, installed), *faults]:
        return replace(result, status="fail", failure="mixed-install", detail=line("; ".join(faults), 500))
    return result


def _sorted_out(
    side: ForkServer, unmet: Sequence[requirements.UnmetRequirement], extensions: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The unmet requirements that are faults of the stack, and notes on the others."""
    subject = side.subject
    own = {*map(distribution, components.packages()), *subject.named, *extensions}
    used = own - set(map(distribution, framework_checks.beneath(side)))
    core = set(map(distribution, components.core()))
    # An accelerator's plugin picks the torch, and leaves out the kernels, that its engine asks for.
    superseded = {
        distribution(engine)
        for key in set(components.core()) & set(side.inventory["packages"])
        for engine in COMPONENTS[key].brings
        if engine in FRAMEWORKS
    }
    faults, overridden, strays, notes = [], [], [], []
    for requirement in unmet:
        if requirement.optional:
            if requirement.package in used:
                notes.append(f"outside its declared range: {requirement.sentence}")
        elif requirement.package in superseded or requirement.target in subject.overridden:
            overridden.append(requirement.sentence)
        elif requirement.breaks(own, core):
            faults.append(requirement.sentence)
        else:
            strays.append(requirement.sentence)
    for title, sentences in (("overridden on purpose", overridden), ("unmet, and often harmless", strays)):
        more = f" (and {len(sentences) - 3} more, in the log of install)" if len(sentences) > 3 else ""
        if sentences:
            notes.append(f"{title}: {'; '.join(sentences[:3])}{more}")
    return faults, notes


def mixtures(versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
    """What any accelerator finds installed side by side that does not go together."""
    return [found for kind in ACCELERATORS.values() for found in kind.mixtures(versions, installed)]


def _versions(side: ForkServer) -> ProbeResult:
    inventory = side.inventory
    data = {"nccl_library": inventory["nccl_path"], "settings": shown_env(inventory["settings"])}
    if "torch" in side.broken:
        detail = "torch did not import, so the versions are those installed"
        return ProbeResult(name="versions", status="untested", detail=detail, blocked_by="imports", data=data)
    versions = side.versions
    if {"LD_PRELOAD", "LD_LIBRARY_PATH"} & set(side.subject.env):
        versions.pop(ACCELERATORS[side.accelerator].library, None)  # the stack may swap it on purpose
    strays = off_the_lock(versions, side.subject.packages or {}) or _off_the_entry(side)
    if strays:
        return ProbeResult(
            name="versions", status="fail", failure="mixed-install", detail="; ".join(strays), data=data
        )
    shown = [f"{key} {side.versions[key]}" for key in components.headline() if key in side.versions]
    return ProbeResult(name="versions", status="pass", detail=", ".join(shown), data=data)


def _off_the_entry(side: ForkServer) -> list[str]:
    """What is there in place of the release that the stack's entry names, as after an edit of its lock."""
    entry = side.subject.entry or {}
    listed = entry.get("packages")
    pins = (
        (re.fullmatch(r"([\w.-]+)(?:\[.*\])? *== *(\S+)", pin) for pin in listed)
        if isinstance(listed, list)
        else ()
    )
    asked = {normalised_name(pin[1]): pin[2] for pin in pins if pin}
    asked |= {distribution(key): str(entry[key]) for key in components.packages() if key in entry}
    there = side.inventory["installed"] | {distribution(key): found for key, found in side.versions.items()}
    return [
        f"{name} {there[name]} is loaded, and the stack names {version}"
        for name, version in asked.items()
        # 2.8 stands for any 2.8.x, and `latest` for anything.
        if name in there and (*numbers(there[name]), 0, 0)[: len(numbers(version))] != numbers(version)
    ]


def _abi(context: ProbeContext, side: ForkServer) -> ProbeResult:
    return run_alone(context, side, "abi", "abi:probe")


def off_the_lock(versions: Mapping[str, str], lock: Mapping[str, str]) -> list[str]:
    """What was loaded in place of the locked version."""
    locked = {key: [lock[name]] for key in components.packages() if (name := distribution(key)) in lock}
    locked |= {
        key: [lock[name] for name in component.wheels_among(lock)]
        for key, component in COMPONENTS.items()
        if component.replaceable
    }
    return [
        f"{key} {versions[key]} is loaded, and the lock has {' and '.join(allowed)}"
        for key, allowed in locked.items()
        if key in versions
        and allowed
        and numbers(versions[key])[:3] not in [numbers(version)[:3] for version in allowed]
    ]
