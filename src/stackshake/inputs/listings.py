"""What `pip list`, `uv pip list` and `conda list` print: as a table, as JSON, or for export."""

import json
import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from stackshake.inputs.collector import Collector
from stackshake.inputs.conda_files import CondaPackage, add_conda_packages
from stackshake.inputs.model import RequirementLine
from stackshake.inputs.pip_files import parse_requirement
from stackshake.inputs.places import Place, SourceFile

# What these commands print around a list, and the command itself as it is pasted with its output.
_CHATTER = re.compile(
    r"#.*|@EXPLICIT|[- ]+|Package +Version\b.*|Name +Version +Build.*|Using Python \S+ environment at.*"
    r"|List of packages in environment.*|[─ ]+|\[notice\].*|(?:WARNING|DEPRECATION|warning):.*"
    r"|You should consider upgrading.*|(?:.*[$#>] )?(?:\S+ )*?(?:pip3?|conda|mamba|micromamba) list\b[^=]*"
)
_NAME, _VERSION = r"(?P<name>\w[\w.-]*)", r"(?P<version>\d[\w.+!-]*)"
_PIP_ROW = re.compile(rf"{_NAME}\s+{_VERSION}(?:\s+\d\w*)?(?:\s+(?P<location>(?:/|[A-Z]:\\).*))?")
_CONDA_ROWS = (
    re.compile(rf"{_NAME}\s+{_VERSION}\s+(?P<build>[\w.+<>]+)(?:\s+(?P<channel>\S+))?"),
    re.compile(rf"{_NAME}={_VERSION}=(?P<build>[\w.+]+)"),
    re.compile(rf"\w+://\S+/{_NAME}-(?P<version>[\w.+!]+)-(?P<build>[\w.+]+?)\.(?:conda|tar\.bz2)(?:#\S+)?"),
)


@dataclass(frozen=True, kw_only=True)
class Row:
    """One installed package."""

    name: str
    version: str
    place: Place
    conda_build: str | None = None  # None for one that pip installed
    is_editable: bool = False


def listed_rows(source: SourceFile) -> list[Row] | None:
    """The rows of a listing. None for any other text, and for the output of `pip freeze`."""
    if source.text.lstrip().startswith("[{") or re.match(r"\s*\[\s*\n\s*\{", source.text):
        return _json_rows(source)
    lines = [
        (number, line.strip()) for number, line in enumerate(source.text.splitlines(), 1) if line.strip()
    ]
    is_conda = any(_CONDA_ROWS[1].fullmatch(line) or _CONDA_ROWS[2].fullmatch(line) for _, line in lines[:20])
    is_conda |= bool(re.search(r"(?m)^[# ]*Name +Version +Build", source.text))
    has_locations = bool(re.search(r"(?m)^Package .* Editable project location *\r?$", source.text))
    if not is_conda and not re.search(r"(?m)^\s*Package +Version\b", source.text):
        return None
    rows = []
    for number, line in lines:
        place = Place(file=source.name, line=number, path=source.path)
        row = next(
            filter(None, (form.fullmatch(line) for form in (_CONDA_ROWS if is_conda else [_PIP_ROW]))), None
        )
        if row and is_conda:
            rows.append(_conda_row(row["name"], row["version"], row["build"], place))
        elif row:
            is_editable = has_locations and bool(row["location"])
            rows.append(Row(name=row["name"], version=row["version"], place=place, is_editable=is_editable))
        elif len(line) > 1000 or not _CHATTER.fullmatch(line):
            return None
    return rows


def _conda_row(name: str, version: str, build: str, place: Place) -> Row:
    by_pip = build in ("pypi_0", "<pip>", "dev_0", "<develop>")
    return Row(
        name=name,
        version=version,
        place=place,
        conda_build=None if by_pip else build,
        is_editable="dev" in build and by_pip,
    )


def _json_rows(source: SourceFile) -> list[Row] | None:
    try:
        items = json.loads(source.text)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(item, dict) and {"name", "version"} <= item.keys() for item in items):
        return None
    rows, place = [], source.place()
    for item in items:
        name, version = str(item["name"]), str(item["version"])
        if "build_string" in item:
            rows.append(_conda_row(name, version, str(item["build_string"]), place))
        else:
            rows.append(
                Row(name=name, version=version, place=place, is_editable="editable_project_location" in item)
            )
    return rows


def add_listing(found: Collector, rows: list[Row]) -> None:
    found.format = "listing"
    own = []
    for row in rows:
        name = canonicalize_name(row.name)
        if row.conda_build is not None:
            own.append(
                CondaPackage(name=name, version=f"=={row.version}", build=row.conda_build, place=row.place)
            )
        elif row.is_editable:
            found.leave_out(
                RequirementLine(name=name, place=row.place), "a folder cannot be pinned", row.version
            )
        else:
            try:
                found.requirements.append(parse_requirement(f"{name}=={row.version}", row.place))
            except ValueError:
                found.notes.append(f"{row.place}: this row is left out, as pip cannot install such a version")
                line = RequirementLine(name=name, place=row.place)
                found.unread.append(
                    line.as_unread("version", f"the version of {name[:80]} is not understood")
                )
    add_conda_packages(found, own)
