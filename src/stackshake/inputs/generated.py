"""Locks and compiled files: what they are made from, and the command that makes them again."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stackshake.inputs.formats import format_by_name
from stackshake.inputs.places import SourceFile
from stackshake.util.redact import redact
from stackshake.util.text import line as one_line

_HEADER_COMMAND = re.compile(r"(?m)^# +((?:uv pip compile|uv export|pip-compile|pip lock)\b.*?)\s*$")


@dataclass(frozen=True, kw_only=True)
class Regeneration:
    """How a generated file is made. The command is shown and never run, as a file may have named it."""

    sources: tuple[Path, ...]
    command: str
    takes_versions: bool = True  # if not, its sources must pin each new version


def regeneration_of(source: SourceFile, changes: Mapping[str, str], is_hashed: bool) -> Regeneration | None:
    """None for a file that people edit by hand."""
    assert source.path
    folder, kind = source.path.parent, format_by_name(source.path)
    project = _existing(folder, ["pyproject.toml"])
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in changes.items()]
    upgrades = " ".join(f"--upgrade-package {shlex.quote(pin)}" for pin in pins)
    if kind == "uv.lock":
        return Regeneration(sources=project, command=f"uv lock {upgrades}")
    if kind == "poetry.lock":
        return Regeneration(sources=project, command="poetry lock", takes_versions=False)
    if header := _HEADER_COMMAND.search(source.text[:2000]):
        try:
            words = shlex.split(one_line(header[1], 1000))
        except ValueError:
            words = header[1].split()[:3]
        command = redact(shlex.join(words))
        if not any(word.startswith(("-o", "--output")) for word in words) and words[0] == "uv":
            command += f" --output-file {shlex.quote(source.path.name)}"
        if words[1:2] == ["export"]:
            return Regeneration(sources=project, command=f"uv lock {upgrades} && {command}")
        names = [
            word for word in words if word.endswith((".in", ".txt", ".toml")) and not word.startswith("-")
        ]
        sources = _existing(folder, names or [f"{source.path.stem}.in"])
        sources = tuple(path for path in sources if path != source.path)
        return Regeneration(sources=sources, command=f"{command} {upgrades}")
    if kind == "pylock" or is_hashed:
        sources = _existing(folder, [f"{source.path.stem}.in", "requirements.in", "pyproject.toml"])[:1]
        origin = shlex.quote(sources[0].name) if sources else "requirements.in"
        output = shlex.quote(source.path.name)
        return Regeneration(
            sources=sources, command=f"uv pip compile {origin} --generate-hashes -o {output} {upgrades}"
        )
    return None


def _existing(folder: Path, names: list[str]) -> tuple[Path, ...]:
    """The command may have been run in the file's folder, or in the one above it."""
    paths = []
    for name in names:
        starts = (folder, folder.parent) if "/" in name else (folder,)
        paths += [start / name for start in starts if (start / name).is_file()][:1]
    return tuple(paths)
