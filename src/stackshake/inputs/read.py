"""Reading an environment file by its kind."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs.model import EnvironmentFile
from stackshake.inputs.pip_files import Collector, logical_lines, read_text
from stackshake.inputs.places import Place
from stackshake.inputs.toml_files import add_pyproject, add_uv_lock

_OTHER_LOCKS = {
    "poetry.lock": "poetry export",
    "pdm.lock": "pdm export",
    "Pipfile.lock": "pipenv requirements",
}


def read_path(path: Path, *, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> EnvironmentFile:
    """The environment that a file or a project's folder describes. Raises InputError with a file and line."""
    if path.is_dir():
        names = ("uv.lock", "pyproject.toml", "requirements.txt", "environment.yml")
        path = next((path / name for name in names if (path / name).is_file()), path)
    return replace(read_environment(path.parent, path.name, (*extras, *groups)), files=(path,))


def is_environment_file(path: Path) -> bool:
    """Whether `read_path` is the reader for this file, and not the reader of bug reports."""
    return path.suffix in (".toml", ".lock", ".yml", ".yaml") or "requirements" in path.name


def read_listing(text: str, name: str) -> EnvironmentFile | None:
    """The output of `pip freeze`. None for any other text. No file is opened."""
    lines = logical_lines(text)
    if not lines or not all(re.fullmatch(r"[\w.-]+==[\w.+]+", line) for _, line in lines):
        return None
    found = Collector(Path())
    for number, line in lines:
        found.add_line(line, Path(), Place(file=name, line=number), found.requirements)
    return replace(found.result(name), format="listing")


def read_environment(folder: Path, name: str, extras: Sequence[str] = ()) -> EnvironmentFile:
    """The file `name` below the matrix file's `folder`. Raises InputError with a file and line."""
    path, found = folder / name, Collector(folder)
    suffix = path.suffix.lower()
    if path.name in _OTHER_LOCKS:
        raise InputError(
            f"{name}, line 1: this lock is not read; give the output of `{_OTHER_LOCKS[path.name]}`"
        )
    # Rye and others call a requirements file a lock.
    if suffix == ".lock" and (path.name == "uv.lock" or "[[package]]" in read_text(path)):
        add_uv_lock(found, path, extras)
    elif suffix == ".toml":
        add_pyproject(found, path, extras)
    elif extras:
        raise InputError(f"{name} has no extras: `extras` is for pyproject.toml and uv.lock")
    elif suffix in (".yml", ".yaml"):
        from stackshake.inputs.conda_files import add_conda_environment

        add_conda_environment(found, path)
    else:
        found.add_file(path, found.requirements)
    _add_projects(found)
    if not found.requirements and not found.left_out:
        raise InputError("; ".join([f"{name}, line 1: the file lists no package to install", *found.notes]))
    return found.result(name)


def _add_projects(found: Collector) -> None:
    """A folder has no hash to pin, so only what it depends on is installed."""
    seen = set()
    for folder, listed in found.projects:
        if (folder, listed.extras) in seen:
            continue
        seen.add((folder, listed.extras))
        name, before = listed.name, len(found.requirements)
        if (folder / "pyproject.toml").is_file() and not found.is_lock:
            name = add_pyproject(found, folder / "pyproject.toml", listed.extras, included=True) or name
        rest = "what it depends on is installed" if len(found.requirements) > before else "name a wheel of it"
        found.leave_out(
            replace(listed, name=name or canonicalize_name(folder.name)), f"a folder cannot be pinned; {rest}"
        )
