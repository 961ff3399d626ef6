"""uv.lock. uv itself says which of its packages an install takes."""

import os
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from stackshake.errors import InputError
from stackshake.inputs import markers
from stackshake.inputs.collector import Collector, Parts, stack_packages
from stackshake.inputs.lock_files import (
    Locked,
    add_locked,
    check_against_project,
    close_lock,
    from_index,
    locked_packages,
    project_beside,
)
from stackshake.inputs.model import RequirementLine
from stackshake.inputs.pip_files import add_line, logical_lines, reading
from stackshake.inputs.places import Excerpt
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_settings import (
    add_build_rules,
    conflict_sets,
    default_groups,
    index_tables,
    settings_of,
)
from stackshake.util.redact import redact

_FOLDER_SOURCES = ("editable", "virtual", "directory")
# From this revision on, uv reads a lock with no project beside it. Revisions only add keys.
_STANDALONE_REVISION = 5


def add_uv_lock(found: Collector, file: Toml, parts: Parts) -> None:
    """Add what `uv sync` installs, but for the project itself."""
    found.format = "uv.lock"
    packages, project = locked_packages(file, "package"), project_beside(found, file)
    member_names = file.items(str, "manifest", "members")
    members = [
        package for package in packages if package.name in member_names or _folder_of(file, package) == "."
    ]
    chosen = _chosen_members(file, members, parts)
    if any(_has_dependencies(member) for member in chosen) or file.get(dict, "manifest", "dependency-groups"):
        extras, groups = _chosen_parts(found, file, project, chosen, parts)
        flags = [f"--package={member.name}" for member in chosen] or ["--all-packages"]
        flags += [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
        _add_export(found, file, packages, members, _export(file, flags))
    else:
        _chosen_parts(found, file, project, chosen, parts)
        found.roots = None
        _add_all(found, file, [package for package in packages if package not in members])
    found.python = file.python("requires-python")
    close_lock(found)
    _add_manifest(found, file)
    if project:
        settings_file, settings = settings_of(found, project)
        add_build_rules(found, settings_file, settings)
        named = [table for table in index_tables(found, settings_file, settings) if table.name]
        found.indexes = replace(found.indexes, names=tuple((table.url, table.name) for table in named))
        if [_folder_of(file, member) for member in chosen] == ["."] and "project" in project.data:
            known = {package.name for package in packages}
            check_against_project(found, file, project, Parts(default_groups=False), known)


def _folder_of(file: Toml, package: Locked) -> str | None:
    source = file.get(dict, "source", within=package.table)
    return next((os.path.normpath(str(source[key])) for key in _FOLDER_SOURCES if key in source), None)


def _has_dependencies(package: Locked) -> bool:
    return any(
        package.table.get(key) for key in ("dependencies", "optional-dependencies", "dev-dependencies")
    )


def _chosen_members(file: Toml, members: list[Locked], parts: Parts) -> list[Locked]:
    """Those that were asked for, else the root. A root that needs nothing is there for its members."""
    if asked := [member for member in members if member.name in parts.members]:
        return asked
    root = [member for member in members if _folder_of(file, member) == "." and _has_dependencies(member)]
    return root if root and "*" not in parts.members else members


def _chosen_parts(
    found: Collector, file: Toml, project: Toml | None, members: list[Locked], parts: Parts
) -> tuple[list[str], list[str]]:
    """The extras and groups to install. Their packages, and the members' own, are the roots."""
    extras: dict[str, set[str]] = {}
    groups = {name: _names(items) for name, items in file.lists("manifest", "dependency-groups").items()}
    found.roots = set()
    for member in members:
        table = member.table
        found.roots |= _names(file.get(list, "dependencies", within=table))
        for name in file.items(str, "metadata", "provides-extras", within=table):
            extras.setdefault(name, set())
        for name in file.get(dict, "metadata", "requires-dev", within=table):
            groups.setdefault(name, set())
        for key, into in (("optional-dependencies", extras), ("dev-dependencies", groups)):
            for name, items in file.lists(key, within=table).items():
                into.setdefault(name, set()).update(_names(items))
    settings = project.get(dict, "tool", "uv") if project else members[0].table if members else {}
    chosen_extras, chosen_groups = parts.choose(
        extras,
        groups,
        default_groups(project or file, settings, list(groups)),
        conflict_sets(file.get(list, "conflicts")),
        file.source.place(),
    )
    found.roots.update(*(extras[name] for name in chosen_extras), *(groups[name] for name in chosen_groups))
    unused = {name: extras[name] for name in extras.keys() - chosen_extras}
    found.note_unused(file.source, unused | {name: groups[name] for name in groups.keys() - chosen_groups})
    return chosen_extras, chosen_groups


def _names(dependencies: list[Any]) -> set[str]:
    return {str(item.get("name")) for item in dependencies if isinstance(item, dict)}


def _add_export(
    found: Collector, file: Toml, packages: list[Locked], members: list[Locked], text: str
) -> None:
    by_release = {f"{package.name}=={package.version}": package for package in packages}
    by_name = {package.name: package for package in packages}
    by_folder = {_folder_of(file, package): package for package in packages}
    listed: list[tuple[Locked | None, RequirementLine]] = []
    for exported in logical_lines(Excerpt.foreign(text)):
        written, _, marker = exported.text.removeprefix("-e ").partition(" ; ")
        first = written.split()[0]
        if package := by_folder.get(os.path.normpath(written.removeprefix("file://"))):
            if package not in members or package.name in stack_packages():
                line = RequirementLine(
                    name=package.name, marker=marker, place=file.source.place(package.offset)
                )
                found.leave_out(line, "a folder cannot be pinned", package.version)
            continue
        package = by_release.get(first) or by_name.get(first)
        lines: list[RequirementLine] = []
        unread = len(found.unread)
        add_line(found, file.source, Excerpt.at(exported.text, package.offset if package else 0), lines)
        if package:
            found.unread[unread:] = [replace(item, version=package.version) for item in found.unread[unread:]]
        listed += [(package, line) for line in lines]
    for package in packages:  # in the lock's order, whichever are installed
        from_index(
            found, RequirementLine(name=package.name, place=file.source.place()), _registry(file, package)
        )
    for package, line in listed:
        found.requirements.append(from_index(found, line, _registry(file, package) if package else ""))


def _registry(file: Toml, package: Locked) -> str:
    return str(file.get(str, "source", "registry", within=package.table))


def _add_all(found: Collector, file: Toml, packages: list[Locked]) -> None:
    """Add every package of a lock that does not say what its project needs, as a part of one does not."""
    for package in packages:
        source = file.get(dict, "source", within=package.table)
        location = source.get("url") or source.get("path") or _folder_of(file, package) or ""
        if "git" in source:
            location = "git+" + re.sub(r"(\?.*)?#", "@", str(source["git"]))
        with reading(file.source.place(package.offset), package.name):
            marker = markers.any_of(file.items(str, "resolution-markers", within=package.table))
        add_locked(found, file, package, marker, str(location), _registry(file, package))


def _add_manifest(found: Collector, file: Toml) -> None:
    """Add what the lock records of the project's overrides."""
    overridden = _names(file.get(list, "manifest", "overrides"))
    redeclared = _names(file.get(list, "manifest", "dependency-metadata"))
    found.overrides += [replace(line, hashes=()) for line in found.requirements if line.name in overridden]
    found.requirements = [replace(line, no_deps=line.name in redeclared) for line in found.requirements]
    locked = {line.name for line in (*found.requirements, *found.left_out)}
    switched_off = [item for item in file.items(dict, "manifest", "overrides") if item.get("marker")]
    found.excluded |= _names(switched_off) - locked
    found.excluded.update(name for name in file.get(list, "manifest", "excludes") if isinstance(name, str))


def _export(file: Toml, flags: list[str]) -> str:
    """As a requirements file. A copy is read, so that no setting of the project or the user has a say."""
    import uv

    text = file.source.text
    if not isinstance(revision := file.data.get("revision"), int):
        text = f"revision = {_STANDALONE_REVISION}\n{text}"
    elif revision < _STANDALONE_REVISION:
        text = re.sub(r"(?m)^revision *= *\d+", f"revision = {_STANDALONE_REVISION}", text, count=1)
    if "requires-python" not in file.data:
        text = f'requires-python = ">=3"\n{text}'
    command = [uv.find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache", "--quiet"]
    command += ["--preview-features=frozen-lockfile", "--color=never", "--no-default-groups", "--no-annotate"]
    with tempfile.TemporaryDirectory(prefix="stackshake-") as scratch:
        Path(scratch, "uv.lock").write_bytes(text.encode())
        done = subprocess.run([*command, *flags], cwd=scratch, env={}, capture_output=True, encoding="utf-8")
    if done.returncode:
        number = re.search(r"at line (\d+)", done.stderr)
        added = text.count("\n") - file.source.text.count("\n")
        place = replace(file.source.place(), line=int(number[1]) - added if number else 1)
        lines = [line.strip() for line in done.stderr.splitlines() if line.strip() and "|" not in line]
        raise InputError(f"{place}: uv cannot read this lock: {redact(lines[-1] if lines else '')}")
    return done.stdout
