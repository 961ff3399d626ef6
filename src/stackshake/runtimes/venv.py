"""The store of the `venv` runtime, for machines without an engine: each lock in a virtual environment."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from filelock import FileLock
from packaging.utils import parse_wheel_filename

from stackshake.dockerfiles.layers import Layer
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.lockfile import Lock, Pin, Target, requirements
from stackshake.locking.sources import check_builds_outside_containers, check_needs_no_toolkit
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, Store
from stackshake.runtimes.host import basic_variables
from stackshake.runtimes.layer_usage import LayerUsage
from stackshake.runtimes.venv_files import COMPLETE, VenvFiles, installed_wheels, is_shareable, write_record
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress, Task
from stackshake.util.text import count

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

_BEGUN = "stackshake-begun"  # a folder is stackshake's only if it holds this file, or COMPLETE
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
        python = str(self._folder / name / "bin/python")
        return InstallPlan(stack=stack, lock=lock, name=name, layers=self._layers(name, lock), python=python)

    def _layers(self, name: str, lock: Lock) -> dict[str, Layer]:
        """A layer for each wheel that environments share, so that it counts once, and one for the rest."""
        shared = [pin for pin in lock.pins if self._can_link and is_shareable(pin)]
        layers = {pin.sha256: Layer("stack", (pin,)) for pin in shared}
        return layers | {name: Layer("stack", tuple(pin for pin in lock.pins if pin not in shared))}

    @cached_property
    def _can_link(self) -> bool:
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                Path(folder, "file").touch()
                os.link(f"{folder}/file", f"{folder}/link")
        except OSError:
            return False
        return True

    def turn(self) -> AbstractContextManager[object]:
        return turn()

    def stored(self) -> list[str]:
        return stored()

    def free_space(self) -> int:
        return shutil.disk_usage(self._folder).free

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> None:
        assert plan.lock
        folder = self._folder / plan.name
        if not self._is_unchanged(plan):
            try:
                self._create(plan, plan.lock, wheels)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        hold = self._holds[plan.stack.id, plan.name] = (folder / COMPLETE).open("rb")
        fcntl.flock(hold, fcntl.LOCK_SH)

    def _is_unchanged(self, plan: InstallPlan) -> bool:
        """Whether the environment is there, as it was installed. One that is not is removed."""
        folder = self._folder / plan.name
        if files := VenvFiles.read(folder):
            changed = files.first_change(folder) if os.path.exists(plan.python) else "bin/python"
            if not changed:
                return True
            self._progress.say(f"{plan.stack.id} is installed again, as its {changed} has changed")
        if _is_ours(folder) and not evict(plan.name):
            raise RunnerError(f"the environment {folder} has to be installed again, and a run is using it")
        return False

    def _create(self, plan: InstallPlan, lock: Lock, wheels: "WheelCache") -> None:
        folder = self._folder / plan.name
        shutil.rmtree(folder, ignore_errors=True)
        shared = installed_wheels(lock.pins, (self._folder / name for name in stored()))
        packed = [pin for pin in lock.pins if pin not in shared and not pin.is_source]
        sources = [pin for pin in lock.pins if pin.is_source]
        steps = 2 + len([part for part in (packed, shared, sources) if part])
        numbers = iter(range(1, steps + 1))
        with (
            wheels.staged(plan.stack.id, lock, [*packed, *sources]) as files,
            self._progress.task(f"install {plan.stack.id}") as task,
        ):
            task.step(next(numbers), steps, f"Python {lock.target.python}", quiet=True)
            folder.mkdir()
            (folder / _BEGUN).touch()
            python = self._python(lock.target.python)
            # The scripts of a relocatable environment name no folder, so they serve in any other.
            _uv("venv", "--no-cache", "--allow-existing", "--relocatable", "--python", python, str(folder))
            if packed:
                task.step(next(numbers), steps, f"unpack {count(len(packed), 'wheel')}")
                _unpack(plan.python, files, packed, task)
            if shared:  # after uv, which might write through a link
                task.step(next(numbers), steps, f"share {count(len(shared), 'wheel')} with other stacks")
                for wheel in shared.values():
                    wheel.share_with(folder)
            if sources:
                task.step(next(numbers), steps, f"build {', '.join(pin.name for pin in sources)} from source")
                _install(plan.python, files, sources, "--no-build-isolation")
            task.step(next(numbers), steps, "record its files", quiet=True)
            write_record(folder, lock.pins)

    def _python(self, version: str) -> str:
        """A Python of this version: one that the machine has, else conda-forge's."""
        if version == "{}.{}".format(*sys.version_info):
            return sys.executable
        own = cache_folder("pythons") / version
        if not (own / COMPLETE).exists():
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
                (own / COMPLETE).touch()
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
    return not folder.is_symlink() and any(os.path.exists(folder / mark) for mark in (COMPLETE, _BEGUN))


def evict(name: str) -> bool:
    folder = cache_folder("venvs") / name
    if not _is_ours(folder):
        return False
    with (folder / COMPLETE).open("ab") as hold:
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


def _install(python: str, files: Path, pins: Sequence[Pin], *options: str) -> None:
    (home := files / "home").mkdir(exist_ok=True)  # so that no build finds ~/.netrc or a token by its HOME
    # uv unpacks into its cache and links from there, so that has to be on the same file system.
    places = ["--python", python, "--cache-dir", str(files / "uv"), "--no-index", "--find-links", str(files)]
    exactly = ["--no-deps", "--require-hashes", "--link-mode", "hardlink"]
    _uv("pip", "install", *places, *exactly, *options, "-r", "-", given=requirements(pins), home=home)


def _unpack(python: str, files: Path, pins: Sequence[Pin], task: Task) -> None:
    """Install wheels. uv tells nothing meanwhile, but its cache gains a folder for each."""
    step = task.status
    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(_install, python, files, pins)
        while not wait([installing], 0.5).done:
            task.update(f"{step}, {len(list(files.glob('uv/archive-*/*')))} done")
    installing.result()


def _uv(*arguments: str, given: str = "", home: Path | None = None) -> str:
    from stackshake.locking.resolver import uv_program
    from stackshake.runtimes.install_errors import install_failure

    building = {name: os.environ[name] for name in _BUILD_VARIABLES if name in os.environ}
    if home:
        building["HOME"] = str(home)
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
