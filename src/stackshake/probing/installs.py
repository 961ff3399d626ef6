"""Installs that are mixed up: with their lock, within themselves, or with the machine's driver or CANN."""

import re
from collections.abc import Mapping

from stackshake.util.versions import numbers

# NVIDIA's CUDA Compatibility guide, "Minor Version Compatibility": the oldest driver for each CUDA.
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# The README of Ascend/pytorch: the CANN series that each torch_npu was released for.
CANN_OF_TORCH_NPU = {
    release: series
    for series, releases in {
        (8, 0): "2.1.0.post10 2.3.1.post4 2.4.0.post2",
        (8, 1): "2.1.0.post12 2.3.1.post6 2.4.0.post4 2.5.1",
        (8, 2): "2.1.0.post13 2.5.1.post1 2.6.0",
        (8, 3): "2.1.0.post17 2.6.0.post3 2.7.1 2.7.1.post1 2.8.0",
        (8, 5): "2.6.0.post5 2.7.1.post2 2.8.0.post2 2.9.0",
        (9, 0): "2.7.1.post4 2.8.0.post4 2.9.0.post2 2.10.0",
    }.items()
    for release in releases.split()
}


def driver_too_old(cuda: str, driver: str) -> str:
    """Why this driver cannot run that CUDA, or nothing."""
    oldest = OLDEST_DRIVER.get(numbers(cuda)[0]) if numbers(cuda) else None
    if oldest and numbers(driver) and numbers(driver)[0] < oldest:
        return f"the wheels are built for CUDA {cuda}, which needs driver {oldest}; this machine has {driver}"
    return ""


def mixtures(versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
    found = []
    wheels = [f"{name} {version}" for name, version in sorted(installed.items()) if "nvidia-nccl-" in name]
    if len(wheels) > 1:
        loaded = f"; {versions['nccl']} is what loads" if "nccl" in versions else ""
        found.append(f"two NCCL wheels write the same libnccl.so.2: {' and '.join(wheels)}{loaded}")
    npu, torch, cann = (_public(versions.get(key, "")) for key in ("torch_npu", "torch", "cann"))
    if npu and torch and numbers(npu)[:2] != numbers(torch)[:2]:
        found.append(f"torch_npu {npu} is built for torch {'.'.join(map(str, numbers(npu)))}, not {torch}")
    series = CANN_OF_TORCH_NPU.get(npu)
    if series and numbers(cann) and numbers(cann)[:2] != series:
        found.append(f"torch_npu {npu} was released for CANN {series[0]}.{series[1]}, and CANN is {cann}")
    return found


def newest_cuda(versions: Mapping[str, str], installed: Mapping[str, str]) -> str:
    """torch's CUDA, or that of NVIDIA's wheels where torch does not say."""
    majors = [match[1] for name in installed if (match := re.fullmatch(r"nvidia-.*-cu(\d+)", name))]
    return versions.get("cuda") or max(majors, default="")


def off_the_lock(versions: Mapping[str, str], lock: Mapping[str, str]) -> list[str]:
    """What was loaded in place of the locked version."""
    locked = {key: [lock[name]] for key in versions if (name := key.replace("_", "-")) in lock}
    locked["nccl"] = [version for name, version in lock.items() if name.startswith("nvidia-nccl-")]
    return [
        f"{key} {versions[key]} is loaded, and the lock has {' and '.join(allowed)}"
        for key, allowed in locked.items()
        if key in ("torch", "vllm", "torch_npu", "vllm_ascend", "nccl") and key in versions and allowed
        if numbers(versions[key])[:3] not in [numbers(version)[:3] for version in allowed]
    ]


def _public(version: str) -> str:
    return version.partition("+")[0]
