"""What `[tool.uv]` or uv.toml says of indexes, builds and overrides, and a project's workspace."""

import fnmatch
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stackshake.inputs.collector import Collector
from stackshake.inputs.model import PUBLIC_INDEX, Index, RequirementLine, TorchBuild, build_of_index
from stackshake.inputs.pip_files import add_requirement, location_of, reading
from stackshake.inputs.places import Place
from stackshake.inputs.toml_text import Toml


@dataclass(frozen=True, kw_only=True, repr=False)
class IndexTable:
    """An index as uv's or Poetry's settings declare it."""

    url: str
    place: Place
    name: str = ""
    is_default: bool = False
    is_explicit: bool = False
    is_flat: bool = False


def add_listed(found: Collector, file: Toml, item: object, key: str, into: list[RequirementLine]) -> None:
    """Add one item of a list of requirements."""
    if not isinstance(item, str) or item.strip().startswith("-") or not item.strip():
        raise file.error(key, f"{key} must be a list of requirements")
    with reading(file.place(item), item):
        add_requirement(found, file.source, file.excerpt(item).strip(), into)


def settings_of(found: Collector, project: Toml) -> tuple[Toml, dict[str, Any]]:
    """The file and the table with a project's settings. A uv.toml beside it takes the place of [tool.uv]."""
    if path := found.beside(project.source, "uv.toml"):
        file = Toml(found.open(path))
        return file, file.data
    return project, project.get(dict, "tool", "uv")


def index_tables(found: Collector, file: Toml, settings: dict[str, Any]) -> list[IndexTable]:
    """In their order of priority."""
    tables = file.items(dict, "index", within=settings)
    if not all(isinstance(table.get("url"), str) for table in tables):
        raise file.error("tool.uv.index", "each index needs a url")
    tables = [*tables, *({"url": url} for url in file.items(str, "extra-index-url", within=settings))]
    tables += [{"url": url, "format": "flat"} for url in file.items(str, "find-links", within=settings)]
    if default := file.get(str, "index-url", within=settings):
        tables.append({"url": default, "default": True})
    result = []
    for table in tables:
        url, place = table["url"], file.place(table["url"])
        with reading(place, url):
            location = location_of(found, url, file.source.path.parent if file.source.path else found.folder)
        result.append(
            IndexTable(
                url=str(location),
                place=place,
                name=str(table.get("name", "")),
                is_default=bool(table.get("default")),
                is_explicit=bool(table.get("explicit")),
                is_flat=table.get("format") == "flat" or "://" not in url,
            )
        )
    return result


def add_indexes(found: Collector, tables: list[IndexTable], strategy: str) -> None:
    """Add the indexes that serve every package, and the build of torch that the first of them decides."""
    general = [table for table in tables if not table.is_explicit]
    general.sort(key=lambda table: table.is_default)
    for number, table in enumerate(general):
        known = found.indexes
        # A public one is left to the user's own mirror, unless it is there to come before a private one.
        outranks = any(not PUBLIC_INDEX.fullmatch(later.url) for later in general[number + 1 :])
        if PUBLIC_INDEX.fullmatch(table.url) and (build_of_index(table.url) or not outranks):
            continue
        if table.is_flat:
            found.indexes = replace(known, find_links=(*known.find_links, table.url))
        elif table.is_default:
            found.indexes = replace(known, default=known.default or table.url)
        else:
            found.indexes = replace(known, extra=(*known.extra, table.url))
    names = tuple((table.url, table.name) for table in tables if table.name)
    found.indexes = replace(found.indexes, strategy=strategy, names=(*found.indexes.names, *names))

    is_decided = found.build or any(
        line.name == "torch" and (line.index or line.is_direct or "+" in line.specifier)
        for line in found.requirements
    )
    is_first = strategy == "first-index"
    for table in general:
        if (build := build_of_index(table.url)) and not is_decided:
            found.set_build(
                TorchBuild(name=build, place=table.place, is_binding=is_first and not table.is_flat)
            )
        if build or (is_first and PUBLIC_INDEX.fullmatch(table.url)):
            break


def pinned_to(
    found: Collector, line: RequirementLine, table: IndexTable, tables: list[IndexTable]
) -> RequirementLine:
    """The line, tied to one of a project's indexes. A public one is left to the user's own mirror."""
    build = build_of_index(table.url)
    if build and line.name == "torch":
        line = line.with_build(build)
        if not line.exact and line.applies("3.12", "x86_64"):
            found.build = TorchBuild(name=build, place=table.place)
    rivals = [other for other in tables if not other.is_explicit and other.url != table.url]
    if PUBLIC_INDEX.fullmatch(table.url) and (build or not rivals):
        return line
    found.indexes = found.indexes.with_explicit(table.url)
    return replace(line, index=Index(url=table.url, is_flat=table.is_flat))


def add_build_rules(found: Collector, file: Toml, settings: dict[str, Any]) -> None:
    """Add what may be built from source, and what must be."""
    for key, into in (("no-build", found.only_binary), ("no-binary", found.no_binary)):
        if file.get(bool, key, within=settings):
            into.append(":all:")
        into += map(canonicalize_name, file.items(str, f"{key}-package", within=settings))


def add_resolver_settings(found: Collector, project: Toml) -> None:
    """Add all but overrides and constraints, once the project's requirements are read."""
    file, settings = settings_of(found, project)
    strategy = file.get(str, "index-strategy", within=settings) or "first-index"
    add_indexes(found, index_tables(found, file, settings), str(strategy))
    add_build_rules(found, file, settings)
    if file.get(bool, "no-index", within=settings):
        found.indexes = replace(found.indexes, no_index=True)
    found.prereleases |= settings.get("prerelease") == "allow"
    found.excluded.update(
        canonicalize_name(name)
        for name in project.get(list, "tool", "uv", "exclude-dependencies")
        if isinstance(name, str)
    )
    if newest := str(settings.get("exclude-newer") or ""):
        if re.match(r"\d{4}-\d\d-\d\d", newest) and "exclude-newer-package" not in settings:
            found.exclude_newer = newest
        else:
            found.notes.append(f"{file.place('exclude-newer')}: only one date for all packages is applied")
    if settings.get("resolution", "highest") != "highest":
        reason = (
            "uv is told to take the lowest versions, and ranges are judged by their highest; name its uv.lock"
        )
        found.cannot_read("project", file.place("resolution"), reason)


def workspace_root(found: Collector, project: Toml) -> Toml:
    """The pyproject.toml whose settings and lock count for this one: its workspace's, or itself."""
    path = project.source.path
    if not path or "workspace" in project.get(dict, "tool", "uv"):
        return project
    above = next((folder for folder in path.parents[1:] if os.path.isfile(folder / "pyproject.toml")), None)
    if not above or any((folder / ".git").exists() for folder in path.parents if above in folder.parents):
        return project
    root = Toml(found.another().open(above / "pyproject.toml"))
    if path.parent not in workspace_members(root):
        return project
    found.files.append(above / "pyproject.toml")
    return root


def workspace_members(root: Toml) -> list[Path]:
    if not root.source.path:
        return []
    top = root.source.path.parent
    members, excluded = (root.items(str, "tool", "uv", "workspace", key) for key in ("members", "exclude"))
    patterns = [os.path.normpath(pattern) for pattern in members if not os.path.isabs(pattern)]
    folders = sorted({path.parent for pattern in patterns for path in top.glob(f"{pattern}/pyproject.toml")})
    return [
        folder
        for folder in folders
        if not any(
            fnmatch.fnmatch(os.path.relpath(folder, top), os.path.normpath(pattern)) for pattern in excluded
        )
    ]


def default_groups(file: Toml, settings: dict[str, Any], groups: list[str]) -> list[str]:
    """The groups that `uv sync` installs unasked."""
    if "default-groups" not in settings:
        return ["dev"]
    if settings["default-groups"] == "all":
        return groups
    return [canonicalize_name(name) for name in file.items(str, "default-groups", within=settings)]


def conflict_sets(declared: list[Any]) -> list[set[str]]:
    """The sets of extras and groups of which only one can be installed."""
    return [
        {
            canonicalize_name(str(item.get("extra") or item.get("group") or ""))
            for item in items
            if isinstance(item, dict)
        }
        for items in declared
        if isinstance(items, list)
    ]
