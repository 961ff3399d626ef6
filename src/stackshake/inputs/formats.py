"""Telling the formats of environment files apart, and the files of a project."""

import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs.collector import Collector, Parts, names_in
from stackshake.inputs.conda_files import add_conda_environment
from stackshake.inputs.dockerfile import is_dockerfile
from stackshake.inputs.image_build import add_dockerfile
from stackshake.inputs.listings import add_listing, listed_rows
from stackshake.inputs.lock_files import add_poetry_lock, add_pylock
from stackshake.inputs.model import Format
from stackshake.inputs.pip_files import add_requirements, is_requirements_text
from stackshake.inputs.places import SourceFile
from stackshake.inputs.pyproject import add_pyproject, lists_dependencies
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_lock import add_uv_lock
from stackshake.inputs.uv_settings import workspace_root

_NAMES: dict[Format, str] = {
    "uv.lock": r"uv\.lock",
    "poetry.lock": r"poetry\.lock",
    "pylock": r"pylock\.(.+\.)?toml",
    "pyproject": r".*\.toml",
    "conda": r".*\.ya?ml",
    "requirements": r".*(requirements|constraints).*\.(txt|in|lock)",
    "dockerfile": r"(.*[._-])?(docker|container)file([._-](?!.*\b(md|rst|log|txt|dockerignore)$).*)?",
}
_READ_AS_TEXT = ("setup.py", "Pipfile", "pixi.toml")
_TOML_START = re.compile(r"(?:[ \t]*(?:#.*)?\r?\n)*(?:\[\[?[\w.\"-]+\]\]?\s|[\w-]+ *= *[\"'\d\[])")


class NoProject(InputError):
    """A folder has no file that is plainly its environment. The `candidates` might be."""

    def __init__(self, folder: str, candidates: list[str]) -> None:
        advice = f"name one of {', '.join(candidates[:12])}" if candidates else "name an environment file"
        files = "lock, requirements.txt, environment.yml, Dockerfile or pyproject.toml with dependencies"
        super().__init__(f"{folder}: no {files}; {advice}")
        self.candidates = candidates


def format_by_name(path: Path) -> Format | None:
    return next((kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, path.name.lower())), None)


def format_by_text(source: SourceFile) -> Format | None:
    """The format that the whole text is in. None for a report that only quotes such a file."""
    text = source.text
    if _TOML_START.match(text):
        if re.search(r"(?m)^\[\[packages\]\]", text):
            return "pylock"
        if re.search(r"(?m)^\[\[package\]\]", text):
            return "uv.lock" if re.search(r"(?m)^source = \{", text) else "poetry.lock"
        if re.search(r"(?m)^\[(project|dependency-groups|tool\.poetry)[\].]", text) and "pixi" not in text:
            return "pyproject"
    if re.search(r"(?m)^dependencies:", text) and not re.search(r"(?m)^(?![\w-]+:|[\s#-])\S", text):
        return "conda"
    if is_dockerfile(source):
        return "dockerfile"
    if listed_rows(source):
        return "listing"
    return "requirements" if is_requirements_text(source) else None


def add_source(found: Collector, source: SourceFile, kind: Format, parts: Parts) -> None:
    if kind == "pyproject":
        add_pyproject(found, Toml(source), parts)
    elif kind == "uv.lock":
        add_uv_lock(found, Toml(source, locate=False), parts)
    elif kind == "poetry.lock":
        add_poetry_lock(found, Toml(source, locate=False), parts)
    elif kind == "pylock":
        add_pylock(found, Toml(source, locate=False), parts)
    elif parts.extras or parts.groups:
        raise InputError(f"{source.name} has no extras or groups: those are for pyproject.toml and its locks")
    elif kind == "conda":
        add_conda_environment(found, source)
    elif kind == "dockerfile":
        add_dockerfile(found, source)
    elif kind == "listing":
        add_listing(found, listed_rows(source) or [])
    else:
        if source.path:
            found.included.add((source.path.resolve(), False))
        add_requirements(found, source, found.requirements)
        _add_exported_overrides(found, source)


def _add_exported_overrides(found: Collector, source: SourceFile) -> None:
    """The output of `uv export` does not say which of its pins are overrides. The project beside it does."""
    path = found.beside(source, "pyproject.toml")
    if not path or not re.match(r"#.*\n# +uv export", source.text):
        return
    items = Toml(found.open(path)).get(list, "tool", "uv", "override-dependencies")
    names = names_in(items)
    found.overrides += [replace(line, hashes=()) for line in found.requirements if line.name in names]


def project_files(found: Collector, parts: Parts) -> tuple[list[Path], Parts]:
    """A project's lock, else its other files in the order of their installs; and the parts to take."""

    def present(*names: str) -> list[Path]:
        return [found.folder / name for name in names if os.path.isfile(found.folder / name)]

    if locks := present("uv.lock", "poetry.lock", "pylock.toml"):
        return locks[:1], parts
    paths = present("environment.yml", "environment.yaml")[:1]
    for path in present("pyproject.toml"):
        scratch = found.another()
        project = Toml(scratch.open(path))
        root = workspace_root(scratch, project)
        if lock := scratch.beside(root.source, "uv.lock"):
            return [lock], replace(parts, members=(canonicalize_name(project.get(str, "project", "name")),))
        if lists_dependencies(project):
            paths.append(path)
    paths += present("requirements.txt", "requirements.in")[:1]
    if paths := paths or present("Dockerfile", "Containerfile")[:1]:
        return paths, parts
    patterns = ("*requirements*.txt", "requirements/*.txt", "*env*.y*ml", "Dockerfile*", "docker/Dockerfile*")
    others = [path for pattern in patterns for path in sorted(found.folder.glob(pattern)) if path.is_file()]
    if len(others) == 1:
        return others, parts
    raise NoProject(found.shown(found.folder), list(map(found.shown, others + present(*_READ_AS_TEXT))))
