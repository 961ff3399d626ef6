"""The wheels of one stack, held against its Python, its driver and its build of torch."""

import re
from collections.abc import Iterator

from stackshake.accelerators import DEFAULT, owner_of_build
from stackshake.catalogue import release_index
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.drivers import cuda_of_driver, oldest_driver
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side
from stackshake.util.versions import numbers


def unfit_wheels(side: Side) -> Iterator[Finding]:
    yield from _without_wheel(side)
    yield from _twice_installed(side)
    if side.accelerator == DEFAULT.name:
        yield from _on_cpu_torch(side)
        yield from _on_other_cuda(side)
        yield from _beyond_driver(side)


def _without_wheel(side: Side) -> Iterator[Finding]:
    python = ".".join(map(str, numbers(side.versions.get("python", ""))[:2]))
    if "." not in python:
        return
    for key, version in side.versions.items():
        release = release_index.releases(key).get(version)
        if release and release.pythons and python not in release.pythons:
            first, last = release.pythons[0], release.pythons[-1]
            yield Finding(
                failure="unbuildable",
                basis="metadata",
                kind="wheel",
                package=distribution(key),
                provider="python",
                symbol="python",
                detail=f"{side.title(key)} has wheels for Python {first} to {last}, and none for {python}",
                involves=side.involves("python", key),
                probe="install",
                warning=bool(side.builds.get(key)) and not _is_official(side.builds[key]),
            )


def _twice_installed(side: Side) -> Iterator[Finding]:
    """Two wheels of a library such as NCCL, which write the same file. The one installed last wins."""
    for library in COMPONENTS.values():
        wheels = library.wheels_among(side.others) if library.replaceable else []
        if len(wheels) > 1:
            yield Finding(
                failure="mixed-install",
                basis="metadata",
                kind="overwrite",
                package=wheels[0],
                provider=wheels[1],
                symbol=wheels[1],
                detail=f"{' and '.join(map(side.title, wheels))} write the same library, "
                "so the one that is installed last wins; keep only the one that torch requires",
                involves=side.involves(*wheels),
                probe="install",
            )


def _on_cpu_torch(side: Side) -> Iterator[Finding]:
    if "vllm" in side.versions and side.builds.get("torch") == "cpu" and _cuda_of(side, "vllm"):
        yield Finding(
            failure="library-missing",
            basis="metadata",
            kind="build",
            package="vllm",
            provider="torch",
            symbol="libtorch_cuda.so",
            detail=f"{side.title('vllm')} is built for CUDA, and {side.title('torch')}+cpu has none; "
            "install a CUDA build of torch",
            involves=side.involves("torch", "vllm"),
            probe="abi",
        )


def _on_other_cuda(side: Side) -> Iterator[Finding]:
    """A vLLM and a torch for different major releases of CUDA, where no wheel brings vLLM's runtime."""
    own, torch = _cuda_of(side, "vllm"), _cuda_of(side, "torch")
    if not own or not torch or "torch" not in side.builds or _major(own) == _major(torch):
        return
    runtimes = COMPONENTS["cuda"].wheels_among(side.others)
    if not any(_major(side.others[name]) == _major(own) for name in runtimes):
        yield Finding(
            failure="library-missing",
            basis="metadata",
            kind="build",
            package="vllm",
            provider="torch",
            symbol=f"libcudart.so.{_major(own)}",
            detail=f"{side.title('vllm')} is built for CUDA {_major(own)}, and torch for CUDA {torch}; "
            f"it loads only where something else brings libcudart.so.{_major(own)}",
            involves=side.involves("torch", "vllm"),
            probe="abi",
            warning=True,
        )


def _beyond_driver(side: Side) -> Iterator[Finding]:
    driver = side.versions.get("driver", "")
    if not numbers(driver):
        return
    # A stated CUDA that is not just what nvidia-smi shows for this driver may name the build.
    stated = side.versions.get("cuda")
    chosen = stated if stated != cuda_of_driver(driver) else None
    for key in ("vllm", "torch"):
        cuda = _cuda_of(side, key)
        needed = oldest_driver(cuda) if cuda else None
        if not needed or numbers(driver)[0] >= needed:
            continue
        detail = f"{side.title(key)} is built for CUDA {cuda}, which needs driver {needed}, not {driver}"
        other_build = key not in side.builds and numbers(driver)[0] >= (
            oldest_driver(chosen or cuda) or needed
        )
        if other_build:
            detail += f", unless you have its build for CUDA {chosen}"
        yield Finding(
            failure="driver-too-old",
            basis="metadata",
            kind="driver",
            package=distribution(key),
            provider="driver",
            symbol="driver",
            detail=detail,
            involves=side.involves(key, "driver"),
            probe="device",
            warning=other_build and key == "torch",
        )
        return


def _cuda_of(side: Side, key: str) -> str:
    """The CUDA that a package's wheel was built for, or nothing where that is not known."""
    if key not in side.versions:
        return ""
    if key not in side.builds:
        return release_index.pinned(key, side.versions[key], "cuda") or ""
    tag = re.match(r"cu(\d\d)(\d)", side.builds[key])
    return f"{tag[1]}.{tag[2]}" if tag else ""


def _is_official(build: str) -> bool:
    return build == "cpu" or owner_of_build(build) is not None


def _major(version: str) -> int:
    return (*numbers(version), 0)[0]
