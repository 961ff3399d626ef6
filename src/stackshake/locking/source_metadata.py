"""The name, version and dependencies of a source. Its build code runs only where its files do not tell."""

import email
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackshake.errors import RunnerError, Untestable
from stackshake.locking import confined_hooks
from stackshake.locking.conflicts import NoWheel
from stackshake.locking.indexes import Indexes
from stackshake.locking.sources import (
    declared_requirements,
    member_text,
    project_file,
    project_requirements,
    valid_requirements,
)
from stackshake.locking.uv_command import uv_program
from stackshake.settings import cache_folder
from stackshake.util import owners
from stackshake.util.redact import redact

_DEADLINE = 1800
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
# A setup.py that looks for these fails where it is asked for its dependencies with its build tools alone.
_NEEDS_STACK = re.compile(r"No module named '(torch|packaging|numpy|psutil)'|nvcc|CUDA_HOME")


@dataclass(frozen=True, kw_only=True)
class SourceMetadata:
    """What a source says of itself."""

    name: str
    version: str
    requirements: tuple[str, ...]

    @property
    def release(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True, kw_only=True)
class MetadataReader:
    """Finds out a source's metadata for one stack."""

    indexes: Indexes
    say: Callable[[str], object]
    may_run: bool  # whether build code may run on the host at all

    def read(self, name: str, source: Path, copy_to: Callable[[Path], Path] | None = None) -> SourceMetadata:
        """Of an archive or a folder. `copy_to` gives the tree to run in, where that is not the archive's.

        Raises NoWheel where its code fails, and Untestable where that code cannot be run here.
        """
        if stated := stated_metadata(source):
            return stated
        if not self.may_run:
            raise Untestable(f"{name} cannot tell its dependencies without being run; name a wheel of it")
        self.say(
            f"running the build code of {name}, as its files do not state its dependencies;"
            " it sees none of your variables or files"
        )
        with owners.scratch_folder() as folder:
            tree = copy_to(folder / "source") if copy_to else _unpacked(name, source, folder / "source")
            return self._built(name, tree, folder)

    def _built(self, name: str, tree: Path, folder: Path) -> SourceMetadata:
        system = project_file(tree).get("build-system", {})
        question = {
            "backend": system.get("build-backend", _DEFAULT_BACKEND),
            "backend_path": system.get("backend-path", []),
        }
        for part in ("home", "tools", "out"):
            (folder / part).mkdir()
        self._install_tools(name, system.get("requires", ["setuptools"]), folder)
        _run_hook(name, question | {"hook": "tools"}, tree, folder)
        with suppress(OSError, ValueError):
            self._install_tools(name, json.loads(_own_file(folder, "tools.json").read_text()), folder)
        _run_hook(name, question | {"hook": "metadata"}, tree, folder)
        with suppress(OSError, zipfile.BadZipFile):
            if metadata := _parsed(_written_metadata(folder)):
                return metadata
        raise NoWheel(name, f"{name} has no wheel, and its build gives no metadata")

    def _install_tools(self, name: str, wanted: Sequence[str], folder: Path) -> None:
        """As wheels, so that no code runs while the indexes' credentials are at hand."""
        tools = valid_requirements(wanted)
        if not tools:
            return
        if own := sorted({canonicalize_name(tool.name) for tool in tools} & self.indexes.pinned.keys()):
            raise Untestable(f"{name} is built with {own[0]}, which has an index of its own; name a wheel")
        command = [uv_program(), "pip", "install", "--quiet", "--no-config", "--no-build", "--color=never"]
        command += ["--python", sys.executable, "--cache-dir", str(cache_folder("resolver"))]
        if self.indexes.no_index:
            command.append("--no-index")
        # Installed out of the build code's reach, so that no link of its making redirects the files.
        with owners.scratch_folder() as fresh:
            done = subprocess.run(
                [*command, "--link-mode=copy", "--target", str(fresh), *map(str, tools)],
                cwd=fresh,
                env=self.indexes.uv_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
            if done.returncode:
                said = " ".join(redact(done.stderr, self.indexes.secrets()).split())
                raise RunnerError(f"the tools that build {name} cannot be had: {said[:400]}")
            installed = _own_file(folder, "tools")
            for path in fresh.iterdir():
                if not os.path.lexists(installed / path.name):
                    path.rename(installed / path.name)


def stated_metadata(source: Path) -> SourceMetadata | None:
    """What the files of an archive or a folder state. None where only its code can tell."""
    requirements = declared_requirements(source)
    if requirements is not None and (info := _parsed(member_text(source, "PKG-INFO"))):
        return SourceMetadata(name=info.name, version=info.version, requirements=requirements)
    project = project_file(source).get("project", {})
    requirements = project_requirements(project)
    info = _parsed(f"Name: {project.get('name', '')}\nVersion: {project.get('version', '')}")
    if requirements is None or not info:
        return None
    return SourceMetadata(name=info.name, version=info.version, requirements=requirements)


def _parsed(text: str) -> SourceMetadata | None:
    fields = email.message_from_string(text)
    try:
        name = canonicalize_name(str(fields.get("Name", "")), validate=True)
        version = str(Version(str(fields.get("Version", ""))))
    except (InvalidVersion, ValueError):
        return None
    requirements = tuple(map(str, valid_requirements(fields.get_all("Requires-Dist", []))))
    return SourceMetadata(name=name, version=version, requirements=requirements)


def _unpacked(name: str, archive: Path, folder: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
        (top,) = folder.iterdir()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
        raise NoWheel(name, f"{name} has no wheel, and its source is not an archive of one folder") from None
    return top


def _run_hook(name: str, question: dict[str, object], tree: Path, folder: Path) -> None:
    _own_file(folder, "question.json").write_text(json.dumps(question))
    home = str(folder / "home")
    python = getattr(sys, "_base_executable", sys.executable)  # outside any virtual environment
    with (
        owners.scratch_folder() as apart,
        (apart / "log").open("w+", errors="replace") as output,
        subprocess.Popen(
            [python, "-I", "-S", confined_hooks.__file__, str(folder)],
            cwd=tree,
            env={"PATH": f"{folder}/tools/bin:{os.defpath}", "HOME": home, "TMPDIR": home, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            code = process.wait(_DEADLINE)
        except subprocess.TimeoutExpired:
            raise RunnerError(f"the build code of {name} gave no answer in {_DEADLINE} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        log = output.read(1 << 20)
    if code == confined_hooks.NO_LANDLOCK:
        raise Untestable(
            f"{name} must be run to tell its dependencies, and this system cannot keep that code from your"
            " files (it takes Linux 5.13 with Landlock); name a wheel of it, or lock on another machine"
        )
    if code and _NEEDS_STACK.search(log):
        raise Untestable(
            f"{name} cannot tell its dependencies without torch or a toolkit; name a wheel of it"
        )
    if code and "No space left" in log:
        raise RunnerError(f"the disk is full, so the metadata of {name} could not be built")
    if code:
        raise NoWheel(name, f"{name} has no wheel, and its source does not build", log)


def _own_file(folder: Path, name: str | Path) -> Path:
    """A path in the build code's folder, unless that code has made it a link to somewhere else."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise RunnerError(f"a source's build code made {name} a link out of its folder")
    return path


def _written_metadata(folder: Path) -> str:
    for path in folder.glob("out/*.dist-info/METADATA"):
        return _own_file(folder, path).read_text(encoding="utf-8", errors="replace")
    for path in folder.glob("out/*.whl"):
        with zipfile.ZipFile(_own_file(folder, path)) as wheel:
            for member in wheel.namelist():
                if re.fullmatch(r"[^/]+\.dist-info/METADATA", member):
                    return wheel.read(member).decode(errors="replace")
    return ""
