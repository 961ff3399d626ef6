"""The store of the `venv` runtime, for machines without an engine: each lock in a virtual environment."""

import fcntl
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from filelock import FileLock
from packaging.utils import parse_wheel_filename

from stackshake.dockerfiles.layers import Layer, layers_of
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.lockfile import Lock, Target, requirements
from stackshake.locking.sources import check_builds_outside_containers, check_needs_no_toolkit
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, Store
from stackshake.runtimes.host import basic_variables
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

# A folder is stackshake's only if it holds one of these. In an environment, the first lists its files' sizes.
_DONE, _BEGUN = "stackshake-complete", "stackshake-begun"
_BUILD_VARIABLES = ("CUDA_HOME", "MAX_JOBS", "TORCH_CUDA_ARCH_LIST")


class VenvStore(Store):
    """The virtual environments in the cache folder."""

    builds_on_host = True

    def __init__(self, arch: str, progress: Progress) -> None:
        self.arch = arch
        self.ledger = LayerUsage("venv")
        self._progress = progress
        self._folder = cache_folder("venvs")
        self._holds: dict[tuple[str, str], IO[bytes]] = {}

    def target(self, stack: Stack) -> Target:
        _check_needs_no_engine(stack)
        return super().target(stack)

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        _check_needs_no_engine(stack)
        assert lock
        library, glibc = platform.libc_ver()
        if lock.target.arch != self.arch or library != "glibc":
            raise Untestable(f"the stack is for Linux on {lock.target.arch}, and this machine is not")
        here = Target(python=lock.target.python, arch=self.arch, glibc=glibc).tags
        for pin in lock.pins:
            if not pin.is_source and not any(tag in here for tag in parse_wheel_filename(pin.filename)[3]):
                raise Untestable(f"{pin.filename} needs a newer glibc than this machine's {glibc}")
        check_builds_outside_containers(stack, lock)
        if not _has_toolkit():
            check_needs_no_toolkit(lock, "put nvcc on the PATH or set CUDA_HOME")
        name = digest(lock.hash, lock.target.python, glibc)[:16]
        layers = {f"{name}-{layer.name}": layer for layer in layers_of(stack, replace(lock, bare=None))}
        return InstallPlan(
            stack=stack, lock=lock, name=name, layers=layers, python=str(self._folder / name / "bin/python")
        )

    def turn(self) -> AbstractContextManager[object]:
        return turn()

    def stored(self) -> list[str]:
        return stored()

    def free_space(self) -> int:
        return shutil.disk_usage(self._folder).free

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> None:
        assert plan.lock
        folder = self._folder / plan.name
        if not (_is_whole(folder) and os.path.exists(plan.python)):
            try:
                self._create(plan, plan.lock, wheels)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        hold = self._holds[plan.stack.id, plan.name] = (folder / _DONE).open("rb")
        fcntl.flock(hold, fcntl.LOCK_SH)

    def _create(self, plan: InstallPlan, lock: Lock, wheels: "WheelCache") -> None:
        folder = self._folder / plan.name
        shutil.rmtree(folder, ignore_errors=True)
        with (
            wheels.staged(plan.stack.id, lock, lock.pins) as files,
            self._progress.task(f"install {plan.stack.id}"),
        ):
            folder.mkdir()
            (folder / _BEGUN).touch()
            _uv(
                "venv",
                "--no-cache",
                "--allow-existing",
                "--python",
                self._python(lock.target.python),
                str(folder),
            )
            # uv unpacks into its cache and links from there, so that has to be on the same file system.
            install = ["pip", "install", "--python", plan.python, "--cache-dir", str(files / "uv")]
            install += ["--no-index", "--find-links", str(files), "--no-deps", "--require-hashes"]
            install += ["--link-mode", "hardlink", "-r", "-"]
            _uv(*install, given=requirements(pin for pin in lock.pins if not pin.is_source))
            if sources := [pin for pin in lock.pins if pin.is_source]:
                _uv(*install, "--no-build-isolation", given=requirements(sources))
        write_atomic(folder / _DONE, json.dumps(dict(_sizes(str(folder)))))

    def _python(self, version: str) -> str:
        """One that the machine has, else conda-forge's."""
        if version == "{}.{}".format(*sys.version_info):
            return sys.executable
        own = cache_folder("pythons") / version
        if not (own / _DONE).exists():
            try:
                return _uv(
                    "python", "find", "--no-cache", "--system", "--no-project", f"cpython@{version}"
                ).strip()
            except RunnerError:
                from stackshake.runtimes.conda import install_python

                if _is_ours(own):
                    shutil.rmtree(own)
                if own.exists() and any(own.iterdir()):
                    raise RunnerError(
                        f"{own} is not stackshake's; set STACKSHAKE_CACHE to another folder"
                    ) from None
                write_atomic(own / _BEGUN, "")
                install_python(version, self.arch, own)
                (own / _DONE).touch()
        return str(own / "bin/python")

    def release(self, plan: InstallPlan) -> None:
        if hold := self._holds.pop((plan.stack.id, plan.name), None):
            hold.close()

    def evict(self, name: str) -> bool:
        return evict(name)

    def close(self) -> None:
        for hold in self._holds.values():
            hold.close()


def turn() -> FileLock:
    return FileLock(cache_folder("held") / "venvs")


def stored() -> list[str]:
    return [folder.name for folder in cache_folder("venvs").iterdir() if _is_ours(folder)]


def remove_pythons() -> None:
    for folder in filter(_is_ours, cache_folder("pythons").iterdir()):
        shutil.rmtree(folder)


def _is_ours(folder: Path) -> bool:
    return not folder.is_symlink() and any(os.path.exists(folder / mark) for mark in (_DONE, _BEGUN))


def _sizes(folder: str, prefix: str = "") -> Iterator[tuple[str, int]]:
    """The size of each file but bytecode, by its relative path."""
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _sizes(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file() and not entry.name.endswith(".pyc"):
            yield prefix + entry.name, entry.stat().st_size


def _is_whole(folder: Path) -> bool:
    """Whether an environment still has every file, as shared disks are often purged of old ones."""
    try:
        sizes = json.loads((folder / _DONE).read_bytes())
        return all(os.path.getsize(f"{folder}/{name}") == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def evict(name: str) -> bool:
    folder = cache_folder("venvs") / name
    if not _is_ours(folder):
        return False
    with (folder / _DONE).open("ab") as hold:
        try:
            fcntl.flock(hold, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (folder / _BEGUN).touch()
        os.unlink(hold.name)
        shutil.rmtree(folder)
    return True


def _check_needs_no_engine(stack: Stack) -> None:
    for key in ("image", "dockerfile", "base", "template"):
        if getattr(stack, key):
            raise Untestable(f"a stack with `{key}` needs Docker, and the runtime is venv")


def _has_toolkit() -> bool:
    """Whether a build finds nvcc, where torch looks for it."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return bool(shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc"))


def _uv(*arguments: str, given: str = "") -> str:
    from stackshake.locking.resolver import uv_program
    from stackshake.runtimes.install_errors import install_failure

    building = {name: os.environ[name] for name in _BUILD_VARIABLES if name in os.environ}
    done = subprocess.run(
        [uv_program(), *arguments, "--no-config", "--offline", "--color", "never"],
        input=given,
        env=basic_variables() | building | {"VLLM_TARGET_DEVICE": "empty"},
        cwd="/",
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise install_failure(done.stderr, "install a virtual environment")
    return done.stdout
