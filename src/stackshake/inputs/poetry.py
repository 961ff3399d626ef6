"""Poetry's own tables in pyproject.toml, and its way of writing versions."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackshake.inputs import markers
from stackshake.inputs.collector import Collector, Parts, names_in
from stackshake.inputs.model import RequirementLine, build_of_index
from stackshake.inputs.pip_files import add_location, parse_requirement, reading
from stackshake.inputs.toml_text import Toml
from stackshake.inputs.uv_settings import IndexTable, add_indexes, add_listed, pinned_to

_CLAUSE = re.compile(r"(\^|~=|~|===?|=|!=|<=|>=|<|>)?\s*v?(\d[\w.!+*-]*|\*)")


def is_poetry_project(file: Toml) -> bool:
    """Whether Poetry's tables say anything of the packages."""
    table = file.get(dict, "tool", "poetry")
    return any(table.get(key) for key in ("dependencies", "dev-dependencies", "group", "source"))


def alternatives(constraint: str) -> list[str]:
    """A specifier for each side of `||` in a constraint such as ^2.8. Raises ValueError."""
    result = []
    for side in re.split(r"\|\|?", constraint):
        if _CLAUSE.sub("", side).strip(" ,()"):
            raise ValueError("not a constraint such as ^2.8 or >=2.8,<3")
        clauses = [_clause(operator, version) for operator, version in _CLAUSE.findall(side)]
        result.append(str(SpecifierSet(",".join(filter(None, clauses)))))
    return result


def python_specifier(constraint: str) -> str:
    sides = alternatives(constraint)
    if len(sides) == 1:
        return re.sub(r"^(==3\.\d+)$", r"\1.*", sides[0])
    ruled_out = [
        minor
        for minor in range(6, 20)
        if not any(f"3.{minor}.{patch}" in SpecifierSet(side) for side in sides for patch in range(40))
    ]
    return ",".join(f"!=3.{minor}.*" for minor in ruled_out)


def marker_of(table: dict[str, Any], extras: Collection[str]) -> str:
    """The marker that a dependency's `markers`, `python` and `platform` come to."""
    parts = [markers.settled(str(table.get("markers", "")), extras)]
    if "python" in table:
        clauses = SpecifierSet(python_specifier(str(table["python"])))
        parts += sorted(f'python_full_version {clause.operator} "{clause.version}"' for clause in clauses)
    if "platform" in table:
        parts.append(f'sys_platform == "{table["platform"]}"')
    return markers.all_of(parts)


def git_url(table: dict[str, Any]) -> str:
    """The URL for a table of uv's or Poetry's that has the key `git`."""
    repository = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", str(table["git"]).removeprefix("git+"))
    revision = next((f"@{table[key]}" for key in ("rev", "tag", "branch") if key in table), "")
    folder = f"#subdirectory={table['subdirectory']}" if "subdirectory" in table else ""
    return f"git+{repository}{revision}{folder}"


def chosen_parts(file: Toml, parts: Parts) -> tuple[list[str], list[str]]:
    """The extras and groups to install. Poetry's defaults are all groups that are not optional."""
    tables = _group_tables(file)
    groups: dict[str, Collection[str]] = {name: set(map(canonicalize_name, tables[name])) for name in tables}
    groups |= {name: () for name in file.lists("dependency-groups") if name not in groups}
    optional = {
        canonicalize_name(name)
        for name in file.get(dict, "tool", "poetry", "group")
        if file.get(bool, "tool", "poetry", "group", name, "optional")
    }
    return parts.choose(_extra_names(file), groups, groups.keys() - optional, (), file.place("extras"))


def add_poetry_project(found: Collector, file: Toml, parts: Parts) -> None:
    """Add what `poetry install` would, but for the project itself."""
    extras, groups = chosen_parts(file, parts)
    add_poetry_dependencies(found, file, extras)
    tables, lists = _group_tables(file), file.lists("dependency-groups")
    for group in groups:
        for name, given in tables.get(group, {}).items():
            _add_dependency(found, file, name, given, extras)
        for item in lists.get(group, ()):
            if isinstance(item, dict) and "include-group" in item:
                included = canonicalize_name(str(item["include-group"]))
                if included not in groups:
                    groups.append(included)
            else:
                add_listed(found, file, item, group, found.requirements)
    add_indexes(found, _sources(file), "first-index")
    found.python = file.python("project", "requires-python")
    if python := file.get(str, "tool", "poetry", "dependencies", "python"):
        with reading(file.place(python), python):
            found.python = ",".join(filter(None, (found.python, python_specifier(python))))
    offered = file.lists("tool", "poetry", "extras") | file.lists("project", "optional-dependencies") | lists
    offered |= {name: list(table) for name, table in tables.items()}
    unused = offered.keys() - {*extras, *groups}
    found.note_unused(file.source, {name: names_in(offered[name]) for name in unused})


def add_poetry_dependencies(found: Collector, file: Toml, extras: Collection[str]) -> None:
    """Add the main dependencies. Where [project] lists them, Poetry's table only says more of those."""
    before = len(found.requirements)
    for item in file.get(list, "project", "dependencies"):
        add_listed(found, file, item, "dependencies", found.requirements)
    has_standard_list = len(found.requirements) > before
    standard_extras, own_extras = (
        file.lists("project", "optional-dependencies"),
        file.lists("tool", "poetry", "extras"),
    )
    for extra in extras:
        for item in standard_extras.get(extra, ()):
            add_listed(found, file, item, extra, found.requirements)
    listed = {line.name for line in found.requirements[before:]}
    activated = {canonicalize_name(str(name)) for extra in extras for name in own_extras.get(extra, ())}
    for name, given in file.get(dict, "tool", "poetry", "dependencies").items():
        key = canonicalize_name(name)
        if name == "python" or (has_standard_list and key not in listed):
            continue
        for table in given if isinstance(given, list) else [given]:
            is_optional = isinstance(table, dict) and table.get("optional")
            if not is_optional or key in activated or key in listed:
                _add_dependency(found, file, name, table, extras)


def _add_dependency(found: Collector, file: Toml, name: str, given: object, extras: Collection[str]) -> None:
    if isinstance(given, list):
        for table in given:
            _add_dependency(found, file, name, table, extras)
        return
    table = given if isinstance(given, dict) else {"version": given}
    version = table.get("version", "")
    if not isinstance(version, str):
        raise file.error(name, f"the version of {name} must be a text")
    place = file.place(version or name)
    with reading(place, f"{name} = {version}"):
        own_extras = file.items(str, "extras", within=table)
        with_extras = f"{name}[{','.join(own_extras)}]" if own_extras else name
        marker = marker_of(table, extras)
        suffix = f" ; {marker}" if marker else ""
        location = git_url(table) if "git" in table else table.get("url") or table.get("path")
        if location:
            add_location(found, file.source, place, with_extras, f"{location}{suffix}", found.requirements)
            return
        sides = alternatives(version)
        newest = max(sides, key=_highest_bound)
        if len(sides) > 1:
            found.notes.append(f"{place}: of the ranges that {name} may be in, the newest is taken")
        span = file.excerpt(version).span(0, len(version), "poetry")
        line = parse_requirement(f"{with_extras}{newest}{suffix}", replace(place, span=span))
    found.prereleases |= table.get("allow-prereleases") is True
    found.requirements.append(_pinned_to(found, file, str(table.get("source", "")), line))


def _pinned_to(found: Collector, file: Toml, source: str, line: RequirementLine) -> RequirementLine:
    if source.lower() in ("", "pypi"):
        return line
    table = next((table for table in _sources(file) if table.name.lower() == source.lower()), None)
    if not table:
        raise file.error(source, f"{line.name} is pinned to the source {source!r}, which is not declared")
    return pinned_to(found, line, table, _sources(file))


def _sources(file: Toml) -> list[IndexTable]:
    """A primary source takes PyPI's place, unless PyPI is listed too. A supplemental one comes after both."""
    tables = file.items(dict, "tool", "poetry", "source")
    lists_pypi = any(str(table.get("name", "")).lower() == "pypi" for table in tables)
    result = []
    for table in tables:
        if url := file.get(str, "url", within=table):
            is_primary = table.get("priority", "primary") in ("primary", "default") and not table.get(
                "secondary"
            )
            is_explicit = table.get("priority") == "explicit" or (
                not is_primary and bool(build_of_index(url))
            )
            name = str(table.get("name", ""))
            result.append(IndexTable(url=str(url), place=file.place(url), name=name, is_explicit=is_explicit))
            if is_primary and not lists_pypi and len(tables) == 1:
                result[-1] = replace(result[-1], is_default=True)
    return result


def _clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=', '===') else operator}{version}"
    lowest = Version(version.removesuffix(".*"))
    numbers = lowest.release
    if operator == "~":
        kept = min(len(numbers), 2)
    else:
        kept = next((index for index, number in enumerate(numbers, 1) if number), len(numbers))
    above = ".".join(map(str, (*numbers[: kept - 1], numbers[kept - 1] + 1)))
    return f">={lowest.public},<{above}"


def _highest_bound(specifier: str) -> Version:
    bounds = (Version(clause.version.removesuffix(".*")) for clause in SpecifierSet(specifier))
    return max(bounds, default=Version("99999"))


def _extra_names(file: Toml) -> list[str]:
    return [*file.lists("tool", "poetry", "extras"), *file.lists("project", "optional-dependencies")]


def _group_tables(file: Toml) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {
        canonicalize_name(name): file.get(dict, "tool", "poetry", "group", name, "dependencies")
        for name in file.get(dict, "tool", "poetry", "group")
    }
    if older := file.get(dict, "tool", "poetry", "dev-dependencies"):
        tables["dev"] = tables.get("dev", {}) | older
    return tables
