"""pyproject.toml, as uv reads it, and the projects that a file installs from folders."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stackshake.inputs import markers, poetry
from stackshake.inputs.collector import Collector, Parts, names_in
from stackshake.inputs.model import RequirementLine
from stackshake.inputs.pip_files import add_location, add_requirements_file, reading
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_settings import (
    add_listed,
    add_resolver_settings,
    conflict_sets,
    default_groups,
    index_tables,
    pinned_to,
    workspace_members,
    workspace_root,
)


def add_pyproject(found: Collector, file: Toml, parts: Parts) -> None:
    """Add what `uv sync` or `poetry install` would, but for the project itself."""
    found.format = "pyproject"
    if poetry.is_poetry_project(file):
        poetry.add_poetry_project(found, file, parts)
        return
    project = _Project(found, file, workspace_root(found, file))
    extras, groups = parts.choose(
        project.extras,
        {name: project.packages_of(name) for name in project.groups},
        default_groups(file, file.get(dict, "tool", "uv"), list(project.groups)),
        conflict_sets(file.get(list, "tool", "uv", "conflicts")),
        file.place("optional-dependencies"),
    )
    project.add(extras, groups)
    project.add_overrides_and_constraints()
    add_resolver_settings(found, project.root)
    found.python = file.python("project", "requires-python")
    unused = {
        name: names_in(items) for name, items in project.extras.items() if name not in project.chosen_extras
    }
    unused |= {
        name: project.packages_of(name) for name in project.groups if name not in project.chosen_groups
    }
    found.note_unused(file.source, unused)


def add_projects(found: Collector) -> None:
    """Add the dependencies of each folder that is installed. A folder itself has no hash to pin."""
    seen = set()
    while found.projects:
        folder, line = found.projects.pop(0)
        if (folder, line.extras, line.marker) in seen:
            continue
        seen.add((folder, line.extras, line.marker))
        before, name, is_member, is_read = len(found.requirements), line.name, False, False
        if os.path.isfile(folder / "pyproject.toml"):
            file = Toml(found.open(folder / "pyproject.toml", line.place))
            project = _Project(found, file, workspace_root(found, file))
            name, is_member = project.name or name, project.root is not file
            if poetry.is_poetry_project(file):
                poetry.add_poetry_dependencies(found, file, line.extras)
            elif "project" in file.data:
                project.add([extra for extra in line.extras if extra in project.extras], ())
            is_read = bool(project.name)
        with reading(line.place, line.marker):
            found.requirements[before:] = [
                replace(
                    added,
                    marker=markers.all_of([added.marker, line.marker]) if line.marker else added.marker,
                    step=line.step,
                )
                for added in found.requirements[before:]
            ]
        is_own = is_read and (is_member or found.folder.is_relative_to(folder))
        rest = "what it depends on is installed" if len(found.requirements) > before else "name a wheel of it"
        line = replace(line, name=name or canonicalize_name(folder.name))
        found.leave_out(line, f"a folder cannot be pinned; {rest}", is_own=is_own)


def lists_dependencies(file: Toml) -> bool:
    """Whether it names any package, and is not there for the settings of tools alone."""
    return bool(
        file.get(list, "project", "dependencies")
        or file.get(dict, "project", "optional-dependencies")
        or file.get(dict, "dependency-groups")
        or file.get(dict, "tool", "setuptools", "dynamic", "dependencies")
        or poetry.is_poetry_project(file)
    )


class _Project:
    """The lists of one pyproject.toml, and which of them were added."""

    def __init__(self, found: Collector, file: Toml, root: Toml) -> None:
        self._found, self._file, self.root = found, file, root
        self.name = canonicalize_name(
            file.get(str, "project", "name") or file.get(str, "tool", "poetry", "name")
        )
        self.extras = file.lists("project", "optional-dependencies")
        self._extra_files: dict[str, object] = {
            canonicalize_name(key): table
            for key, table in file.get(dict, "tool", "setuptools", "dynamic", "optional-dependencies").items()
        }
        self.extras |= {name: [] for name in self._extra_files}
        self.groups = file.lists("dependency-groups")
        if older := file.get(list, "tool", "uv", "dev-dependencies"):
            self.groups["dev"] = [*self.groups.get("dev", ()), *older]
        self.chosen_extras: set[str] = set()
        self.chosen_groups: set[str] = set()
        self._added: set[tuple[str, str]] = set()
        self._listed: list[RequirementLine] = []

    def packages_of(self, group: str) -> set[str]:
        """The names in a group and in those that it includes."""
        names: set[str] = set()
        groups = [group]
        for name in groups:
            items = self.groups.get(name, [])
            names |= names_in(items)
            included = {
                canonicalize_name(str(item.get("include-group"))) for item in items if isinstance(item, dict)
            }
            groups += sorted(included.difference(groups))
        return names

    def add(self, extras: Collection[str], groups: Collection[str]) -> None:
        file = self._file
        if "dependencies" in file.get(list, "project", "dynamic"):
            self._add_dynamic(file.get(dict, "tool", "setuptools", "dynamic", "dependencies"))
        self._add_list(file.get(list, "project", "dependencies"), "dependencies", "")
        for extra in extras:
            self._add_extra(extra, "")
        for group in groups:
            self._add_group(group)
        for line in self._listed:
            self._add_with_sources(line, self._found.requirements)

    def add_overrides_and_constraints(self) -> None:
        for kind, into in (("constraint", self._found.constraints), ("override", self._found.overrides)):
            listed: list[RequirementLine] = []
            for item in self.root.get(list, "tool", "uv", f"{kind}-dependencies"):
                if isinstance(item, dict):
                    reason = f"this {kind} is for the dependencies of one package, which is not followed"
                    self._found.cannot_read("project", self.root.place(f"{kind}-dependencies"), reason)
                else:
                    add_listed(self._found, self.root, item, f"{kind}-dependencies", listed)
            for line in listed:
                self._add_with_sources(line, into)

    def _add_dynamic(self, table: object) -> None:
        """Add the files that setuptools is told to take a list from. Other back ends run code for it."""
        file, given = self._file, table.get("file", []) if isinstance(table, dict) else []
        if not given or not file.source.path:
            reason = "its dependencies are dynamic; give a requirements file or uv.lock"
            self._found.cannot_read("dynamic", file.place("dynamic"), reason)
            return
        for name in given if isinstance(given, list) else [given]:
            path = file.source.path.parent / str(name)
            add_requirements_file(self._found, path, self._found.requirements, file.place(str(name)))

    def _add_extra(self, extra: str, marker: str) -> None:
        if (extra, marker) in self._added or (extra in self.chosen_extras and len(marker) > 1000):
            return
        self._added.add((extra, marker))
        self.chosen_extras.add(extra)
        if extra in self._extra_files:
            self._add_dynamic(self._extra_files[extra])
        self._add_list(self.extras.get(extra, []), extra, marker)

    def _add_group(self, group: str) -> None:
        if group not in self.groups:
            raise self._file.error("include-group", f"no dependency group {group!r}")
        if group in self.chosen_groups:
            return
        self.chosen_groups.add(group)
        for item in self.groups[group]:
            if isinstance(item, dict) and "include-group" in item:
                self._add_group(canonicalize_name(str(item["include-group"])))
            else:
                self._add_list([item], group, "")

    def _add_list(self, items: list[Any], key: str, marker: str) -> None:
        listed: list[RequirementLine] = []
        for item in items:
            add_listed(self._found, self._file, item, key, listed)
        for line in listed:
            if marker:
                line = replace(line, marker=markers.all_of([line.marker, marker]))
            if line.name == self.name:
                for extra in line.extras:
                    self._add_extra(extra, line.marker)
            else:
                self._listed.append(line)

    def _sources_of(self, name: str) -> tuple[Toml, list[dict[str, Any]]]:
        """The file whose `[tool.uv.sources]` has this package, and its sources for the chosen parts."""
        for file in (self._file, self.root):
            tables: dict[str, Any] = {
                canonicalize_name(key): value
                for key, value in file.get(dict, "tool", "uv", "sources").items()
            }
            if name in tables and not file.get(bool, "tool", "uv", "no-sources"):
                sources = tables[name] if isinstance(tables[name], list) else [tables[name]]
                if not all(isinstance(source, dict) for source in sources):
                    raise file.error("tool.uv.sources", f"the source of {name} must be a table")
                return file, list(filter(self._is_chosen, sources))
        return self._file, []

    def _is_chosen(self, source: dict[str, Any]) -> bool:
        if "extra" in source:
            return canonicalize_name(str(source["extra"])) in self.chosen_extras
        return "group" not in source or canonicalize_name(str(source["group"])) in self.chosen_groups

    def _add_with_sources(self, line: RequirementLine, into: list[RequirementLine]) -> None:
        """Add a requirement as `[tool.uv.sources]` redirects it."""
        file, sources = self._sources_of(line.name)
        conditions = [str(source.get("marker", "")) for source in sources]
        with reading(line.place, " ".join(conditions)):
            for source, condition in zip(sources, conditions, strict=True):
                marker = markers.all_of([line.marker, condition])
                self._add_from(file, source, replace(line, marker=marker), into)
        if all(conditions):  # elsewhere, it comes from the usual index
            into.append(line)

    def _add_from(
        self, file: Toml, source: dict[str, Any], line: RequirementLine, into: list[RequirementLine]
    ) -> None:
        found = self._found
        if "index" in source:
            into.append(self._pinned_to(file, str(source["index"]), line))
            return
        if "git" in source:
            location = poetry.git_url(source)
        elif "url" in source or "path" in source:
            location = str(source.get("url", source.get("path")))
        else:
            self._add_member(line)
            return
        location += f" ; {line.marker}" if line.marker else ""
        add_location(found, file.source, replace(line.place, span=None), line.with_extras, location, into)

    def _pinned_to(self, file: Toml, name: str, line: RequirementLine) -> RequirementLine:
        tables = [
            table
            for declaring in dict.fromkeys((self._file, self.root))
            for table in index_tables(self._found, declaring, declaring.get(dict, "tool", "uv"))
        ]
        table = next((table for table in tables if table.name == name), None)
        if not table:
            raise file.error(
                "tool.uv.sources", f"{line.name} is pinned to the index {name!r}, which is not declared"
            )
        return pinned_to(self._found, line, table, tables)

    def _add_member(self, line: RequirementLine) -> None:
        root = self.root.source.path
        for folder in (*workspace_members(self.root), *([root.parent] if root else [])):
            if _name_of(self._found, folder) == line.name:
                self._found.projects.append((folder, line))
                return
        self._found.leave_out(line, "it is a member of the workspace that is not at hand; give its uv.lock")


def _name_of(found: Collector, folder: Path) -> str:
    file = Toml(found.another().open(folder / "pyproject.toml"), locate=False)
    return canonicalize_name(file.get(str, "project", "name"))
