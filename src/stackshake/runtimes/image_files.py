"""The store of Apptainer and Pyxis: images as files, which the user brings or a Docker engine builds."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stackshake.dockerfiles import names
from stackshake.dockerfiles.layers import Layer
from stackshake.errors import RunnerError, Untestable
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, StoreWrapper
from stackshake.runtimes.contents import find_contents
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.docker.engine import NO_PULLS, Engine
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.registry import PullingStore
from stackshake.runtimes.squashfs import write_squashfs
from stackshake.runtimes.venv import VenvStore
from stackshake.settings import cache_folder
from stackshake.util import owners
from stackshake.util.files import digest, write_atomic
from stackshake.util.progress import Progress, Task
from stackshake.util.text import line

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

_CONVERTED = r"[0-9a-f]{16}\.(sqsh|sif)"
_NOT_STARTED = r"(?m)^(FATAL|ERROR) *:|srun: error: (?!\S+: task)|error: pyxis"
_NO_PROGRAM = re.compile(r"executable file not found|(stat|execve\(\):) .*no such file", re.I)

# Runs a command in an image's file, to its end.
RunInImage = Callable[[str, list[str]], "subprocess.CompletedProcess[str]"]


def image_file(plan: InstallPlan, image: str | None) -> str | None:
    """The file in which an installed stack runs. None for an environment."""
    return plan.file or plan.stack.image_file or (image and str(_converted(image)))


def remove_converted() -> None:
    owners.remove_matching(cache_folder("images"), _CONVERTED)


class ImageFileStore(StoreWrapper):
    """Files that exist, beside all that `builder` makes. A Docker image gets a squashfs file in the cache."""

    takes_image_files = True

    def __init__(
        self,
        builder: DockerStore | PullingStore | VenvStore,
        run: RunInImage,
        progress: Progress,
        compression: Sequence[str],
        pull: Callable[[str, Progress], str] | None = None,
    ) -> None:
        """`pull` turns `REPOSITORY@sha256:...` into what `run` takes, where there is no engine."""
        super().__init__(builder)
        self._engine = None if isinstance(builder, VenvStore) else builder.engine
        self._pull = pull
        self._run = run
        self._progress = progress
        self._compression = compression

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        if not (file := stack.image_file):
            if stack.image and not self._engine:
                return self._pulled(stack, stack.image)
            return super().plan(stack, lock, hardware)
        if not os.path.isfile(file):
            raise Untestable(f"there is no file {file}")
        name = _hash_of(Path(file), self._progress)
        python = self._python(stack, file, name)
        return InstallPlan(stack=stack, name=name, base=stack.image, python=python)

    def _pulled(self, stack: Stack, reference: str) -> InstallPlan:
        if not (self._pull and "@" in reference):
            raise Untestable(
                f"{reference} is no file, and has no digest; name it as REPOSITORY@sha256:...,"
                " or make a file with `apptainer pull` or `enroot import`"
            )
        if not names.may_pull():
            raise RunnerError(f"the image {reference} cannot be pulled: {NO_PULLS}")
        file = self._pull(reference, self._progress)
        python = self._python(stack, file, reference)
        return InstallPlan(stack=stack, name=reference, base=reference, python=python, file=file)

    def _python(self, stack: Stack, file: str, image: str) -> str:
        output, named = partial(self._output, file), stack.env.get("STACKSHAKE_PYTHON")
        return find_contents(output, stack.image or stack.id, image, named).python

    def _output(self, file: str, command: list[str]) -> str:
        done = self._run(file, command)
        said = line(" ".join(done.stderr.split())[-400:], 400)
        if re.search(_NOT_STARTED, done.stderr) and not _NO_PROGRAM.search(said):
            raise RunnerError(f"cannot run {file}: {said}")
        return done.stdout

    def free_space(self) -> int:
        # What an engine builds is then stored a second time, in about half the space.
        free = super().free_space()
        return free * 2 // 3 if self._engine else free

    def name_of(self, plan: InstallPlan) -> str:
        if plan.stack.image and plan.stack.image_file:
            return plan.stack.image
        return super().name_of(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str | None:
        if plan.file or plan.stack.image_file:
            return plan.name
        image = super().install(plan, missing, wheels)
        if self._engine and image and not _converted(image).exists():
            with self._progress.task(f"write {plan.stack.id} to {_converted(image)}") as task:
                self._convert(self._engine, image, task)
        return image

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        file = image_file(plan, image)
        if plan.stack.dockerfile and file and image:
            return self._python(plan.stack, file, image)
        return plan.python

    def _convert(self, engine: Engine, image: str, task: Task) -> None:
        """Write an image's file from the engine's stream. `apptainer build` would write it four times."""
        settings = ((engine.image(image) or {}).get("Config") or {}).get("Env") or ()
        container = engine.create(image, "export", {"network_mode": "none"}, entrypoint=["true"])
        try:
            with engine.errors("export an image"), owners.scratch_folder() as folder:
                engine.api.put_archive(container, "/", archive_of(_variable_files(settings)))
                write_squashfs(
                    _counted(engine.api.export(container), task), folder / "image", self._compression
                )
                shutil.move(folder / "image", _converted(image))
        finally:
            engine.remove(container)

    def evict(self, name: str) -> bool:
        if not self._engine:
            return super().evict(name)
        found = self._engine.image(name)
        removed = super().evict(name)
        if removed and found and not self._engine.image(found["Id"]):
            _converted(found["Id"]).unlink(missing_ok=True)
        return removed


def _counted(chunks: Iterable[bytes], task: Task) -> Iterator[bytes]:
    for chunk in chunks:
        task.advance(len(chunk))
        yield chunk


def _converted(image: str) -> Path:
    return cache_folder("images") / f"{digest(image)[:16]}.sqsh"


def _variable_files(settings: Iterable[str]) -> dict[str, str | bytes]:
    """An image's variables, in the files from which Apptainer and Enroot take them."""
    pairs = [text.split("=", 1) for text in settings if re.fullmatch(r"[A-Za-z_]\w*=.*", text, re.A)]
    exports = [f"export {name}={shlex.quote(value)}\n" for name, value in pairs]
    # That is where `--nv` puts the driver's libraries.
    exports.append('export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"\n')
    return {
        ".singularity.d/env/10-image.sh": "".join(exports),
        ".singularity.d/libs/.keep": "",
        "etc/environment": "".join(f"{name}={value}\n" for name, value in pairs),
    }


def _hash_of(file: Path, progress: Progress) -> str:
    """The file's SHA-256, which is remembered for as long as it is not touched."""
    stat = file.stat()
    state = digest(str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    remembered = cache_folder("contents") / f"{state[:24]}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(remembered.read_text())["hash"])
    whole = hashlib.sha256()
    with progress.task(f"read {file.name}"), file.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            whole.update(chunk)
    write_atomic(remembered, json.dumps({"hash": f"sha256:{whole.hexdigest()}"}))
    return f"sha256:{whole.hexdigest()}"
