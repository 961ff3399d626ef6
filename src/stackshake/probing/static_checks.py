"""The probes of one stack that need no second rank: `versions`, `imports`, `abi` and `install`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from stackshake.probing import installs
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.job import Job
from stackshake.results.model import ProbeResult
from stackshake.util.redact import redact_env


def run_static_checks(bench: ProbeContext, side: ForkServer, names: Sequence[str]) -> dict[str, ProbeResult]:
    """Those of `versions`, `imports` and `abi` that are in `names`."""
    results = {"versions": _versions(side)} if "versions" in names else {}
    with ThreadPoolExecutor(1) as pool:
        abi = pool.submit(_alone, bench, side, "abi", "abi:probe") if "abi" in names else None
        try:
            if "imports" in names:
                results["imports"] = _imports(bench, side)
            if abi:
                results["abi"] = abi.result()
        except KeyboardInterrupt:
            bench.close()  # or leaving the pool would wait for the other probe
            raise
    if all(name in results and results[name].status == "fail" for name in ("imports", "abi")):
        # One fault seen twice. The lower sighting is the cause: torch's import, else vLLM's libraries.
        if "torch" in side.broken:
            results["abi"] = replace(results["abi"], blocked_by="imports")
        elif results["imports"].failure == results["abi"].failure:
            results["imports"] = replace(results["imports"], blocked_by="abi")
    return results


def install(side: ForkServer, driver: str, kernel_ran: bool) -> ProbeResult:
    installed = side.inventory["installed"]
    found = installs.mixtures(side.versions, installed)
    too_old = ""
    if side.accelerator == "cuda" and not kernel_ran:  # NVIDIA's compatibility package can bridge the gap
        too_old = installs.driver_too_old(installs.newest_cuda(side.versions, installed), driver)
    if found or too_old:
        failure = "driver-too-old" if too_old else "mixed-install"
        detail = "; ".join(filter(None, [too_old, *found]))
        return ProbeResult(name="install", status="fail", failure=failure, detail=detail)
    return ProbeResult(name="install", status="pass")


def _versions(side: ForkServer) -> ProbeResult:
    inventory = side.inventory
    data = {"nccl_library": inventory["nccl_path"], "settings": redact_env(inventory["settings"])}
    if "torch" in side.broken:
        detail = "torch did not import, so the versions are those installed"
        return ProbeResult(name="versions", status="untested", detail=detail, blocked_by="imports", data=data)
    versions = side.versions
    if {"LD_PRELOAD", "LD_LIBRARY_PATH"} & set(side.subject.env):
        versions.pop("nccl", None)  # the stack may swap it on purpose
    strays = installs.off_the_lock(versions, side.subject.packages or {})
    if strays:
        return ProbeResult(
            name="versions", status="fail", failure="mixed-install", detail="; ".join(strays), data=data
        )
    shown = [
        f"{key} {side.versions[key]}" for key in ("torch", "vllm", "nccl", "cann") if key in side.versions
    ]
    return ProbeResult(name="versions", status="pass", detail=", ".join(shown), data=data)


def _imports(bench: ProbeContext, side: ForkServer) -> ProbeResult:
    if side.broken:
        return side.broken.get("torch") or side.broken["vllm"]
    result = _alone(bench, side, "imports", "inventory:imports")
    return replace(
        result,
        seconds=round(side.loading.seconds + result.seconds, 3),
        log="\n".join(filter(None, [side.loading.log, result.log])),
        flaky=result.flaky or side.loading.flaky,
    )


def _alone(bench: ProbeContext, side: ForkServer, name: str, code: str) -> ProbeResult:
    obstacle = "a CUDA build of torch stands in for the one that it needs" if side.subject.substitute else ""
    job = Job(
        probe=code,
        seats=[side.seat("stack", vllm=name == "imports")],
        deadline=bench.options.import_deadline,
        import_deadline=bench.options.import_deadline,
        arguments={"ascend": side.accelerator == "ascend", "obstacle": obstacle},
    )
    return bench.attempt(name, job, [side.subject])[0]
