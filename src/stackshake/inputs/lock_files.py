"""pylock.toml and poetry.lock, and what all TOML locks have in common."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from stackshake.inputs import markers, poetry
from stackshake.inputs.collector import Collector, Parts, names_in
from stackshake.inputs.model import PUBLIC_INDEX, Index, RequirementLine
from stackshake.inputs.pip_files import add_location, checked_url, parse_requirement, reading
from stackshake.inputs.places import Place
from stackshake.inputs.pyproject import add_pyproject
from stackshake.inputs.toml_text import Toml


@dataclass(frozen=True, kw_only=True)
class Locked:
    """One package of a lock."""

    name: str
    version: str  # may be empty for a folder or a repository
    table: dict[str, Any]
    offset: int  # of its table in the file


def locked_packages(file: Toml, key: str) -> list[Locked]:
    tables = file.items(dict, key)
    starts = [header.start() for header in re.finditer(rf"(?m)^[ \t]*\[\[{key}\]\]", file.source.text)]
    if len(starts) != len(tables):
        starts = [0] * len(tables)
    packages = []
    for table, offset in zip(tables, starts, strict=True):
        name, version = table.get("name"), table.get("version", "")
        with reading(file.source.place(offset), "[[package]]"):
            if not isinstance(name, str) or not isinstance(version, str):
                raise ValueError("a package's name and version must be texts")
        packages.append(Locked(name=canonicalize_name(name), version=version, table=table, offset=offset))
    return packages


def add_locked(
    found: Collector,
    file: Toml,
    package: Locked,
    marker: str = "",
    location: str = "",
    index: str = "",
    hashes: Collection[str] = (),
) -> None:
    """Add a package at its locked version, from its `location` or else from its `index`."""
    place = file.source.place(package.offset)
    suffix = f" ; {marker}" if marker else ""
    sha256 = tuple(
        sorted({text.removeprefix("sha256:") for text in hashes if re.fullmatch(r"(sha256:)?\w{64}", text)})
    )
    with reading(place, package.name):
        if markers.NEVER in marker and not markers.may_hold(marker):
            return  # it is for an extra or a group that is left out
        if location:
            add_location(
                found,
                file.source,
                place,
                package.name,
                location + suffix,
                found.requirements,
                sha256,
                package.version,
            )
        else:
            line = parse_requirement(f"{package.name}=={package.version}{suffix}", place, sha256)
            found.requirements.append(from_index(found, line, index))


def from_index(found: Collector, line: RequirementLine, url: str) -> RequirementLine:
    """A locked line, tied to the index that it was locked from. A public one is left to the user's mirror."""
    if not url or PUBLIC_INDEX.fullmatch(url):
        return line
    is_flat = "://" not in url
    if is_flat and line.place.path:
        url = str((line.place.path.parent / url).resolve())
    found.indexes = found.indexes.with_explicit(url if is_flat else checked_url(url))
    return replace(line, index=Index(url=url, is_flat=is_flat))


def close_lock(found: Collector) -> None:
    """A lock lists what its folders depend on, so those are not read."""
    found.is_whole = True
    for folder, line in found.projects:
        line = replace(line, name=line.name or canonicalize_name(folder.name))
        found.leave_out(line, "a folder cannot be pinned", is_own=found.folder.is_relative_to(folder))
    found.projects.clear()


def project_beside(found: Collector, lock: Toml) -> Toml | None:
    path = found.beside(lock.source, "pyproject.toml")
    return Toml(found.open(path)) if path else None


def check_against_project(
    found: Collector, lock: Toml, project: Toml, parts: Parts, known: Collection[str]
) -> None:
    """Say so if the project asks for what the lock does not have. `known` are all of the lock's names."""
    asked = found.another()
    add_pyproject(asked, project, parts)
    locked, declared = found.result(""), asked.result("")
    python = locked.pythons()[0]
    pins = locked.wanted(python)
    for name, line in declared.wanted(python).items():
        pin = pins[name].exact if name in pins else None
        if name not in known or (pin and not line.allows(pin) and not line.allows(pin.partition("+")[0])):
            has = f"has {pin}" if pin else "lacks it"
            reason = f"the project asks for {line}, and {lock.source.name} {has}; lock it again"
            found.cannot_read("project", line.place, reason)


def add_pylock(found: Collector, file: Toml, parts: Parts) -> None:
    """Add what an installer takes from a standard lock."""
    found.format = "pylock"
    defaults, groups, extras = (
        [canonicalize_name(name) for name in file.items(str, key)]
        for key in ("default-groups", "dependency-groups", "extras")
    )
    offered: dict[str, Collection[str]] = dict.fromkeys((*defaults, *groups), ())
    chosen_extras, chosen_groups = replace(parts, dev_tools=True).choose(
        extras, offered, defaults, (), file.place("extras")
    )
    for package in locked_packages(file, "packages"):
        table = package.table
        marker = markers.settled(file.get(str, "marker", within=table), chosen_extras, chosen_groups)
        wheels = file.items(dict, "wheels", within=table)
        archives = [*wheels, *(file.get(dict, key, within=table) for key in ("sdist", "archive"))]
        hashes = [file.get(str, "hashes", "sha256", within=archive) for archive in archives]
        if not package.version and wheels:
            filename = str(wheels[0].get("name") or _path_or_url(wheels[0])).rpartition("/")[2]
            with reading(file.source.place(package.offset), package.name):
                package = replace(package, version=str(parse_wheel_filename(filename.replace("%2B", "+"))[1]))
        index = file.get(str, "index", within=table)
        add_locked(found, file, package, marker, _pylock_location(file, table), index, hashes)
    found.python = file.python("requires-python")
    found.note_unused(file.source, dict.fromkeys({*extras, *groups} - {*chosen_extras, *chosen_groups}, ()))
    close_lock(found)


def _pylock_location(file: Toml, table: dict[str, Any]) -> str:
    if vcs := file.get(dict, "vcs", within=table):
        repository = vcs.get("url") or f"file://{vcs.get('path')}"
        url = poetry.git_url({**vcs, "git": repository, "rev": vcs.get("commit-id")})
        return url.replace("git", str(vcs.get("type", "git")), 1)
    return _path_or_url(file.get(dict, "directory", within=table) or file.get(dict, "archive", within=table))


def _path_or_url(table: dict[str, Any]) -> str:
    return str(table.get("url") or table.get("path") or "")


def add_poetry_lock(found: Collector, file: Toml, parts: Parts) -> None:
    """Add what `poetry install` would, but for the project itself."""
    found.format = "poetry.lock"
    packages, project = locked_packages(file, "package"), project_beside(found, file)
    if project:
        extras, groups = poetry.chosen_parts(project, parts)
        asked = found.another()
        poetry.add_poetry_project(asked, project, parts)
        roots = [*asked.requirements, *(line for _, line in asked.projects), *asked.left_out]
        found.roots = {line.likely_name for line in roots}
        found.note_unused(project.source, asked.unused)
    else:
        members: dict[str, set[str]] = {}
        for package in packages:
            for group in _groups_of(file, package):
                members.setdefault(group, set()).add(package.name)
        members.pop("main", None)
        offered = file.lists("extras")
        extras, groups = parts.choose(offered, members, members, (), file.place("extras"))
        roots = []
        lists = members | {name: names_in(items) for name, items in offered.items()}
        found.note_unused(file.source, {name: lists[name] for name in lists.keys() - {*extras, *groups}})
    installed = (
        _by_groups(file, packages, extras, ["main", *groups])
        if any("groups" in package.table for package in packages)
        else _by_dependencies(file, packages, extras, ["main", *groups], roots, found.unused)
    )
    with reading(Place(file=file.source.name), "[[package]]"):
        for package, marker in installed:
            _add_poetry_package(found, file, package, marker)
    if python := file.get(str, "metadata", "python-versions"):
        with reading(Place(file=file.source.name), python):
            found.python = poetry.python_specifier(python)
    close_lock(found)
    if project:
        check_against_project(found, file, project, parts, {package.name for package in packages})


def _groups_of(file: Toml, package: Locked) -> list[str]:
    names = file.items(str, "groups", within=package.table) or [str(package.table.get("category", "main"))]
    return list(map(canonicalize_name, names))


def _by_groups(
    file: Toml, packages: list[Locked], extras: list[str], groups: list[str]
) -> Iterator[tuple[Locked, str]]:
    """The packages and markers of a lock of Poetry 2, which records both."""
    for package in packages:
        own_groups = [group for group in _groups_of(file, package) if group in groups]
        given = package.table.get("markers", "")
        if not own_groups or (package.table.get("optional") and not extras and not given):
            continue
        conditions = [given.get(group, "") if isinstance(given, dict) else given for group in own_groups]
        with reading(file.source.place(package.offset), package.name):
            marker = markers.any_of(markers.settled(str(condition), extras) for condition in conditions)
        yield package, marker


def _by_dependencies(
    file: Toml,
    packages: list[Locked],
    extras: list[str],
    groups: list[str],
    roots: list[RequirementLine],
    unused: Mapping[str, Collection[str]],
) -> Iterator[tuple[Locked, str]]:
    """The same of an older lock. There a package applies wherever one that requires it says so."""
    by_name: dict[str, list[Locked]] = {}
    for package in packages:
        by_name.setdefault(package.name, []).append(package)
    needs = [(line.likely_name, [line.specifier], line.marker) for line in roots]
    # One that nothing requires is the project's own, unless it is in a part that is left out.
    required = {name for package in packages for name, _, _ in _poetry_needs(file, package)}
    accounted = required.union((line.likely_name for line in roots), *unused.values())
    activated = names_in(name for extra in extras for name in file.lists("extras").get(extra, ()))
    for package in packages:
        is_default = not package.table.get("optional") and _groups_of(file, package)[0] in groups
        if (package.name in activated and not roots) or (is_default and package.name not in accounted):
            needs.append((package.name, [f"=={package.version}"], ""))
    conditions: dict[tuple[str, str], list[str]] = {}
    while needs:
        name, specifiers, marker = needs.pop()
        for package in by_name.get(name, ()):
            fits = any(SpecifierSet(text).contains(package.version, prereleases=True) for text in specifiers)
            if len(by_name[name]) > 1 and not fits:
                continue
            if (name, package.version) not in conditions:
                needs += _poetry_needs(file, package)
            conditions.setdefault((name, package.version), []).append(marker)
    for package in packages:
        if (package.name, package.version) in conditions:
            yield package, markers.any_of(conditions[package.name, package.version])


def _poetry_needs(file: Toml, package: Locked) -> list[tuple[str, list[str], str]]:
    """Each dependency's name, specifiers and marker. The lock has an optional one only where it is used."""
    needs: list[tuple[str, list[str], str]] = []
    own_extras = file.lists("extras", within=package.table)
    for name, given in file.get(dict, "dependencies", within=package.table).items():
        for item in given if isinstance(given, list) else [given]:
            table = item if isinstance(item, dict) else {"version": item}
            with reading(file.source.place(package.offset), name):
                specifiers = poetry.alternatives(str(table.get("version", "*")))
                needs.append((canonicalize_name(name), specifiers, poetry.marker_of(table, own_extras)))
    return needs


def _add_poetry_package(found: Collector, file: Toml, package: Locked, marker: str) -> None:
    source = file.get(dict, "source", within=package.table)
    kind, url = source.get("type"), str(source.get("url", ""))
    hashes = [str(item.get("hash", "")) for item in file.items(dict, "files", within=package.table)]
    if kind == "git":
        commit = source.get("resolved_reference") or source.get("reference")
        add_locked(found, file, package, marker, poetry.git_url({**source, "git": url, "rev": commit}))
    elif kind in ("url", "file", "directory"):
        add_locked(found, file, package, marker, url if "/" in url else f"./{url}", hashes=hashes)
    else:
        add_locked(found, file, package, marker, index=url, hashes=hashes)
