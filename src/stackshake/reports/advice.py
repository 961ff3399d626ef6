"""The catalogue's fixes, fitted to the versions that a report shows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from stackshake.catalogue.components import add_ons, distribution
from stackshake.catalogue.signatures import lookup
from stackshake.reports.model import NamedFailure, Reading, Version
from stackshake.util.versions import numbers, predates

# The driver branch that came with each CUDA release, from the CUDA Toolkit's release notes.
# There was no toolkit 12.7, which is what nvidia-smi shows for 565.
_CUDA_OF_DRIVER = {
    450: "11.0", 455: "11.1", 460: "11.2", 465: "11.3", 470: "11.4", 495: "11.5", 510: "11.6", 515: "11.7",
    520: "11.8", 525: "12.0", 530: "12.1", 535: "12.2", 545: "12.3", 550: "12.4", 555: "12.5", 560: "12.6",
    565: "12.7", 570: "12.8", 575: "12.9", 580: "13.0", 590: "13.1", 595: "13.2", 610: "13.3",
    615: "13.4",
}  # fmt: skip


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
    runs = [release for branch, release in _CUDA_OF_DRIVER.items() if (branch,) <= numbers(driver)]
    if not runs:
        return failure
    needed = numbers(cuda)[:2] or numbers(_CUDA_OF_DRIVER[580])
    if numbers(runs[-1]) >= needed:
        fix = (
            f"Driver {driver} already runs CUDA {runs[-1]}. Look for another libcuda that loads in its place "
            "(a compat or stubs folder in LD_LIBRARY_PATH, or a container without the host's driver), "
            "or for one package that was built for a newer CUDA than the rest."
        )
        return replace(failure, fix=fix, weak=True)
    if numbers(driver)[0] > max(_CUDA_OF_DRIVER):  # it may well run that CUDA
        return replace(failure, fix=failure.check, weak=True)
    branch = next((b for b, release in _CUDA_OF_DRIVER.items() if cuda and numbers(release) >= needed), None)
    target = f" to {branch} or later, for CUDA {cuda}" if branch else ""
    fix = (
        f"Driver {driver} runs CUDA up to {runs[-1]}. Install torch and vLLM builds for no newer a CUDA, "
        f"or upgrade the driver{target}."
    )
    return replace(failure, fix=fix)


def _architecture(failure: NamedFailure, reading: Reading) -> NamedFailure:
    torch = _known(reading.versions, "torch")
    tag = re.search(r"\+cu(\d{3})", torch)
    if not tag or int(tag[1]) < 128:
        return failure
    fix = (
        f"torch {torch} already covers Blackwell. For a new card, get a build of the extension in the "
        "traceback that covers it too; for an old card, install a torch built for an older CUDA."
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
            check="While it waits, take the stack of each side with py-spy dump.",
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
    keys = [key for key in (*add_ons(), "vllm", "vllm_ascend", "torch") if _known(reading.versions, key)]
    involved = [key for key in keys if distribution(key) in reading.traceback_packages]
    named = ", ".join(f"{distribution(key)} {reading.versions[key].value}" for key in involved)
    return replace(failure, fix=f"{failure.fix} The traceback involves {named}.") if named else failure


_RULES: dict[str, Callable[[NamedFailure, Reading], NamedFailure]] = {
    "driver-too-old": _driver,
    "unsupported-gpu-arch": _architecture,
    "rendezvous-timeout": _store,
    "cumem-mismatch": _cumem,
    "nccl-version-mismatch": _truncated,
    "api-mismatch": _interface,
    "abi-mismatch": _interface,
}
