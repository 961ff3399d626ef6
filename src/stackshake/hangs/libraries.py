"""The collective library that a process has loaded, and the versions that pair rules compare."""

import mmap
import os
import re
from collections.abc import Iterable

from stackshake.catalogue.components import COMPONENTS
from stackshake.hangs import procfs
from stackshake.util.text import normalised_name

_LIBRARY = re.compile(r"/lib([nh]ccl)\.so(?:\.\d+)*(?: \(deleted\))?$")
_IN_NAME = re.compile(r"libnccl\.so\.(\d+\.\d+\.\d+)")
_IN_FILE = re.compile(rb"NCCL version (\d+\.\d+\.\d+)\+cuda")

_searched: dict[tuple[int, int], str] = {}  # by the file's device and inode


def collective_libraries(mapped: Iterable[str]) -> tuple[str, ...]:
    return tuple(path for path in mapped if _LIBRARY.search(path))


def loaded_versions(pid: int, mapped: Iterable[str]) -> dict[str, str]:
    """Those of torch, vLLM and NCCL, from the environment that the process's torch comes from."""
    mapped, root = list(mapped), f"/proc/{pid}/root"
    versions: dict[str, str] = {}
    site = next((path.partition("/torch/lib/")[0] for path in mapped if "/torch/lib/" in path), None)
    if site:
        installed = _installed(root + site)
        versions = {key: installed[key] for key in ("torch", "vllm") if key in installed}
    # vLLM loads the library that VLLM_NCCL_SO_PATH names beside torch's, and syncs weights through it.
    found = [path for path in collective_libraries(mapped) if "libnccl" in path]
    found.sort(key=lambda path: bool(site and path.startswith(site)))
    if found and (version := _nccl_version(root, found[0])):
        versions["nccl"] = version
    return versions


def _installed(site: str) -> dict[str, str]:
    folders = (re.fullmatch(r"([\w.]+)-([\w.+!]+)\.dist-info", name) for name in procfs.names_in(site))
    return {normalised_name(folder[1]): folder[2] for folder in folders if folder}


def _nccl_version(root: str, path: str) -> str:
    if in_name := _IN_NAME.search(path):
        return in_name[1]
    if path.endswith("(deleted)"):  # the file there now is another
        return ""
    site, in_wheel, _ = path.partition("/nvidia/nccl/lib/")
    installed = _installed(root + site) if in_wheel else {}
    wheels = COMPONENTS["nccl"].wheels_among(installed)
    if len(wheels) == 1:
        return installed[wheels[0]]
    try:
        return _version_in_file(root + path)
    except (OSError, ValueError):
        return ""


def _version_in_file(path: str) -> str:
    with open(path, "rb") as file:
        stat = os.fstat(file.fileno())
        key = stat.st_dev, stat.st_ino
        if key not in _searched:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                found = _IN_FILE.search(content)
                _searched[key] = found[1].decode() if found else ""
        return _searched[key]
