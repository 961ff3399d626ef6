"""The probes of one stack that need no second rank: `versions`, `imports`, `abi` and `install`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.frameworks import FRAMEWORKS
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.job import Job
from stackshake.results.model import ProbeResult
from stackshake.util.redact import redact_env
from stackshake.util.versions import numbers


def run_static_checks(
    context: ProbeContext, side: ForkServer, names: Sequence[str]
) -> dict[str, ProbeResult]:
    """The results of `versions`, `imports` and `abi`, or of those of them that `names` holds."""
    results = {"versions": _versions(side)} if "versions" in names else {}
    with ThreadPoolExecutor(1) as pool:
        abi = pool.submit(_alone, context, side, "abi", "abi:probe") if "abi" in names else None
        try:
            if "imports" in names:
                results["imports"] = _imports(context, side)
            if abi:
                results["abi"] = abi.result()
        except KeyboardInterrupt:
            context.close()  # or leaving the pool would wait for the other probe
            raise
    if all(name in results and results[name].status == "fail" for name in ("imports", "abi")):
        # One fault seen twice. The lower sighting is the cause: torch's import, else vLLM's libraries.
        if "torch" in side.broken:
            results["abi"] = replace(results["abi"], blocked_by="imports")
        elif results["imports"].failure == results["abi"].failure:
            results["imports"] = replace(results["imports"], blocked_by="abi")
    return results


def install(side: ForkServer, driver: str, kernel_ran: bool) -> ProbeResult:
    """The `install` probe: packages that do not go with each other, or with this `driver`."""
    installed = side.inventory["installed"]
    found = mixtures(side.versions, installed)
    # A kernel that ran shows that a compatibility package has bridged the gap.
    too_old = (
        "" if kernel_ran else ACCELERATORS[side.accelerator].driver_problem(side.versions, installed, driver)
    )
    if found or too_old:
        failure = "driver-too-old" if too_old else "mixed-install"
        detail = "; ".join(filter(None, [too_old, *found]))
        return ProbeResult(name="install", status="fail", failure=failure, detail=detail)
    return ProbeResult(name="install", status="pass")


def mixtures(versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
    """What any accelerator finds installed side by side that does not go together."""
    return [found for each in ACCELERATORS.values() for found in each.mixtures(versions, installed)]


def _versions(side: ForkServer) -> ProbeResult:
    inventory = side.inventory
    data = {"nccl_library": inventory["nccl_path"], "settings": redact_env(inventory["settings"])}
    if "torch" in side.broken:
        detail = "torch did not import, so the versions are those installed"
        return ProbeResult(name="versions", status="untested", detail=detail, blocked_by="imports", data=data)
    versions = side.versions
    if {"LD_PRELOAD", "LD_LIBRARY_PATH"} & set(side.subject.env):
        versions.pop(ACCELERATORS[side.accelerator].library, None)  # the stack may swap it on purpose
    strays = off_the_lock(versions, side.subject.packages or {})
    if strays:
        return ProbeResult(
            name="versions", status="fail", failure="mixed-install", detail="; ".join(strays), data=data
        )
    shown = [f"{key} {side.versions[key]}" for key in components.headline() if key in side.versions]
    return ProbeResult(name="versions", status="pass", detail=", ".join(shown), data=data)


def _imports(context: ProbeContext, side: ForkServer) -> ProbeResult:
    if side.broken:
        return side.broken.get("torch") or next(iter(side.broken.values()))
    result = _alone(context, side, "imports", "inventory:imports")
    return replace(
        result,
        seconds=round(side.loading.seconds + result.seconds, 3),
        log="\n".join(filter(None, [side.loading.log, result.log])),
        flaky=result.flaky or side.loading.flaky,
    )


def _alone(context: ProbeContext, side: ForkServer, name: str, code: str) -> ProbeResult:
    obstacle = "a CUDA build of torch stands in for the one that it needs" if side.subject.substitute else ""
    job = Job(
        probe=code,
        seats=[side.place("stack", FRAMEWORKS if name == "imports" else ())],
        deadline=context.options.import_deadline,
        import_deadline=context.options.import_deadline,
        accelerator=side.accelerator,
        arguments={"obstacle": obstacle},
    )
    return context.attempt(name, job, [side.subject])[0]


def off_the_lock(versions: Mapping[str, str], lock: Mapping[str, str]) -> list[str]:
    """What was loaded in place of the locked version."""
    locked = {key: [lock[name]] for key in components.core() if (name := distribution(key)) in lock}
    locked |= {
        key: [lock[name] for name in each.wheels_among(lock)]
        for key, each in COMPONENTS.items()
        if each.replaceable
    }
    return [
        f"{key} {versions[key]} is loaded, and the lock has {' and '.join(allowed)}"
        for key, allowed in locked.items()
        if key in versions
        and allowed
        and numbers(versions[key])[:3] not in [numbers(each)[:3] for each in allowed]
    ]
