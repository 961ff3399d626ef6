"""What a stack's `requirements` or `dockerfile` settles of its other keys."""

from functools import cache
from pathlib import Path
from typing import Any

from stackshake.accelerators import implied_by
from stackshake.accelerators.base import Accelerator
from stackshake.inputs.model import EnvironmentFile
from stackshake.matrix.dockerfile import OwnDockerfile, read_dockerfile
from stackshake.matrix.values import OLDEST_PYTHON

_PYTHONS = [f"3.{minor}" for minor in (*range(11, 20), *range(10, OLDEST_PYTHON - 1, -1))]


class OwnFiles:
    """The files that one matrix file names, each read once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._environment = cache(self._read_environment)
        self._dockerfile = cache(read_dockerfile)

    def environment(self, point: dict[str, Any]) -> EnvironmentFile:
        return self._environment(point["requirements"], point.get("extras", ()), point.get("groups", ()))

    def dockerfile(self, point: dict[str, Any]) -> OwnDockerfile:
        context = self.folder / point["context"] if "context" in point else None
        return self._dockerfile(self.folder, point["dockerfile"], context)

    def _read_environment(
        self, name: str, extras: tuple[str, ...], groups: tuple[str, ...]
    ) -> EnvironmentFile:
        from stackshake.inputs.read import read_environment

        return read_environment(self.folder, name, extras, groups)


def accelerator_of(file: EnvironmentFile) -> Accelerator | None:
    """The accelerator that only one of its packages is for, such as torch-npu."""
    return implied_by(line.likely_name.replace("-", "_") for line in file.requirements)


def python_for(file: EnvironmentFile, defaults: list[str]) -> list[str]:
    """The Pythons of `defaults` that the file allows, else its own, else the one nearest to the usual."""
    if fitting := list(filter(file.allows_python, defaults)):
        return fitting
    if file.stated_python in _PYTHONS:
        return [file.stated_python]
    return list(filter(file.allows_python, _PYTHONS))[:1]
