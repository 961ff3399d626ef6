"""The catalogue's fixes, fitted to the versions that a report shows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from stackshake.catalogue.components import distribution
from stackshake.catalogue.drivers import CUDA_OF_DRIVER, cuda_of_driver, oldest_driver
from stackshake.catalogue.signatures import lookup
from stackshake.reports.model import NamedFailure, Reading, Version
from stackshake.util.versions import numbers, predates


def fitted(failure: NamedFailure, reading: Reading) -> NamedFailure:
    """`failure` with a fix that uses the report's versions, and weak where they speak against it."""
    rule = _RULES.get(failure.id)
    # A signature's own fix already says more than the versions can.
    return rule(failure, reading) if rule and failure.fix == lookup(failure.id).fix else failure


def _known(versions: Mapping[str, Version], key: str) -> str:
    """The version, or "" where the report leaves it open."""
    version = versions.get(key)
    open_ = not version or version.ambiguous or (version.origin != "stated" and version.candidates)
    return version.value if version and not open_ else ""


def _driver(failure: NamedFailure, reading: Reading) -> NamedFailure:
    driver, cuda = (_known(reading.versions, key) for key in ("driver", "cuda"))
    # A build tag names the CUDA that ran, whatever toolkit the machine has.
    if tag := re.search(r"\+cu(\d\d)(\d)", _known(reading.versions, "torch")):
        cuda = f"{tag[1]}.{tag[2]}"
    runs = cuda_of_driver(driver)
    if not runs:
        return failure
    oldest = oldest_driver(cuda or CUDA_OF_DRIVER[max(CUDA_OF_DRIVER)])
    if oldest is None:  # a CUDA that is newer than the table, which the driver may well run
        return replace(failure, fix=failure.check, weak=True)
    if numbers(driver)[0] < oldest:
        target = f" to {oldest} or later, for CUDA {cuda}" if cuda else ""
        fix = (
            f"Driver {driver} runs CUDA {numbers(runs)[0]} at most. Install torch and vLLM builds for no "
            f"newer a CUDA, or upgrade the driver{target}."
        )
        return replace(failure, fix=fix)
    # Compiled kernels run on any driver of their major version. PTX and the newest calls do not.
    if "PTX" in failure.evidence or "not supported in the installed" in failure.evidence:
        later = [branch for branch, first in CUDA_OF_DRIVER.items() if numbers(first) >= numbers(cuda)[:2]]
        target = f" to {later[0]} or later" if later and later[0] > numbers(driver)[0] else ""
        fix = (
            f"Driver {driver} came with CUDA {runs}, and cannot compile the PTX or serve the calls of a "
            "later one. Install a build with kernels for this GPU, use NVIDIA's cuda-compat package, or "
            f"upgrade the driver{target}."
        )
        return replace(failure, fix=fix)
    fix = (
        f"Driver {driver} already runs CUDA {cuda or runs}. Look for one package that was built for a later "
        "major version of CUDA than the rest, or for another libcuda that loads in the driver's place (a "
        "compat or stubs folder in LD_LIBRARY_PATH, or a container without the host's driver)."
    )
    return replace(failure, fix=fix, weak=True)


def _architecture(failure: NamedFailure, reading: Reading) -> NamedFailure:
    torch = _known(reading.versions, "torch")
    tag = re.search(r"\+cu(\d{3})", torch)
    if not tag or int(tag[1]) < 128:
        return failure
    fix = (
        f"torch {torch} already covers Blackwell. For a new GPU, get a build of the extension in the "
        "traceback that covers it too; for an old GPU, install a torch built for an older CUDA."
    )
    return replace(failure, fix=fix)


def _store(failure: NamedFailure, reading: Reading) -> NamedFailure:
    # vLLM's group numbers the messages that it passes through the store.
    if re.search(r"keys: /?broadcast_from/\d+/[1-9]", failure.evidence):
        return replace(
            failure,
            cause="The ranks met at the store and exchanged messages. Then one stopped answering.",
            fix="Read the other side's log for its first error. If it has none and this was the first weight "
            f"sync, see barrier-mismatch: {lookup('barrier-mismatch').fix}",
            check="While it waits, run `stackshake hang`.",
            weak=True,
        )
    server, trainer = (_known(reading.roles.get(side, {}), "torch") for side in ("server", "trainer"))
    if numbers(server)[:2] != (2, 2) or numbers(trainer) < (2, 6):
        return failure
    fix = (
        f"Upgrade the server's torch to 2.6 or later: a store hosted by torch {server} never admits a client "
        f"of torch {trainer}, whatever the address and port."
    )
    return replace(failure, fix=fix)


def _cumem(failure: NamedFailure, reading: Reading) -> NamedFailure:
    """Only a vLLM before 0.10.2 sets the variable unasked."""
    vllms = [_known(versions, "vllm") for versions in reading.roles.values() or [reading.versions]]
    new = all(vllm and not predates(vllm, "0.10.2") for vllm in vllms)
    return replace(failure, weak=True) if new and "NCCL_CUMEM_ENABLE" not in reading.env else failure


def _truncated(failure: NamedFailure, reading: Reading) -> NamedFailure:
    """Ranks on one release print this too (NVIDIA/nccl issues 1176 and 1273)."""
    if "message truncated" not in failure.evidence.lower():
        return failure
    sides = {_known(versions, "nccl") for versions in reading.roles.values()} - {""}
    if len(sides) > 1:
        return failure
    fix = f"{failure.fix} If all ranks have one version, try another: 2.19.3 and 2.20.5 have shown this too."
    return replace(failure, fix=fix, weak=True)


def _interface(failure: NamedFailure, reading: Reading) -> NamedFailure:
    """Names the packages that the traceback passes through or that the error blames."""
    known = {**reading.versions, **reading.blamed}
    names = dict.fromkeys([*reading.traceback_packages, *map(distribution, reading.blamed)])
    named = ", ".join(f"{name} {_known(known, name.replace('-', '_'))}".strip() for name in list(names)[-6:])
    fix = f"{failure.fix} The traceback involves {named}." if named else failure.fix
    if failure.id == "api-mismatch" and "vllm" in names and names.keys() & {"trl", "verl"}:
        fix = (
            f"TRL and verl declare their vLLM range in an extra, which `pip install trl vllm` ignores. {fix}"
        )
    return replace(failure, fix=fix)


_RULES: dict[str, Callable[[NamedFailure, Reading], NamedFailure]] = {
    "driver-too-old": _driver,
    "unsupported-gpu-arch": _architecture,
    "rendezvous-timeout": _store,
    "cumem-mismatch": _cumem,
    "nccl-version-mismatch": _truncated,
    "api-mismatch": _interface,
    "abi-mismatch": _interface,
}
