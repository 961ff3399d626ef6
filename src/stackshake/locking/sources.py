"""Packages that have no wheel: what their archives say without being run, and what building them takes."""

import email
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackshake.errors import Untestable
from stackshake.locking.lockfile import Lock, Pin
from stackshake.matrix.model import Stack

if TYPE_CHECKING:
    from stackshake.locking.index_client import IndexFile

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILD_TOOLS = ("setuptools", "wheel", "packaging")
_LONGEST_MEMBER = 4 << 20
_LARGEST_ARCHIVE = 2 << 30  # unpacked
_MOST_MEMBERS = 200_000
# Their builds compile CUDA kernels, and stop without nvcc. DeepSpeed compiles its own at first use.
_NEED_TOOLKIT = re.compile(
    r"flash-attn(-3)?|vllm-flash-attn|mamba-ssm|causal-conv1d|transformer-engine-torch|(nv-)?grouped-gemm"
    r"|xformers|deep-ep|deep-gemm|flash-mla"
)


_File = TypeVar("_File", Pin, "IndexFile")


def needing_toolkit(pins: Iterable[_File]) -> list[_File]:
    """The source packages that cannot be built without a CUDA toolkit."""
    return [pin for pin in pins if pin.is_source and _NEED_TOOLKIT.fullmatch(pin.name)]


def toolkit_note(pin: "Pin | IndexFile") -> str:
    return f"{pin.name} {pin.version} has no wheel, and building its source needs a CUDA toolkit (nvcc)"


def check_needs_no_toolkit(lock: Lock, remedy: str) -> None:
    """Stop, before gigabytes are installed, a build that needs a CUDA toolkit where there is none."""
    for pin in needing_toolkit(lock.pins):
        raise Untestable(f"{toolkit_note(pin)}; {remedy}, or name a prebuilt wheel in a `requirements` file")


def check_builds_outside_containers(stack: Stack, lock: Lock) -> None:
    """Stop an install on the host that would run a source which the stack keeps to containers."""
    if stack.sources and (names := [pin.name for pin in lock.pins if pin.is_source]):
        raise Untestable(f"{', '.join(names)} must be built from source in a container, which takes Docker")


def project_file(source: Path) -> dict[str, Any]:
    """The tables of a source's pyproject.toml."""
    try:
        parsed = tomllib.loads(member_text(source, r"pyproject\.toml"))
    except tomllib.TOMLDecodeError:
        return {}
    return {key: table for key, table in parsed.items() if isinstance(table, dict)}


def build_requirements(archive: Path) -> list[str]:
    """What its pyproject.toml builds with. Versions are left out, as the stack's own torch is used."""
    tools = valid_requirements(project_file(archive).get("build-system", {}).get("requires"))
    return [canonicalize_name(tool.name) + (f"; {tool.marker}" if tool.marker else "") for tool in tools]


def project_requirements(project: dict[str, Any]) -> tuple[str, ...] | None:
    """The dependencies in a [project] table, with those of its extras. None where a build works them out."""
    dynamic, extras = str(project.get("dynamic", "")), project.get("optional-dependencies", {})
    if not project or "dependencies" in dynamic or not isinstance(extras, dict):
        return None
    found = valid_requirements(project.get("dependencies"))
    for extra, lines in extras.items():
        for requirement in valid_requirements(lines):
            own = f" and ({requirement.marker})" if requirement.marker else ""
            requirement.marker = None
            found += valid_requirements([f"{requirement}; extra == {extra!r}{own}"])
    return tuple(map(str, found))


def declared_requirements(archive: Path) -> tuple[str, ...] | None:
    """Its dependencies as they were when the archive was made. None where only its code can tell."""
    info = member_text(archive, "PKG-INFO")
    if listed := email.message_from_string(info).get_all("Requires-Dist"):
        return tuple(map(str, valid_requirements(listed)))
    egg_info = r"([^/]+/)?[^/]+\.egg-info"
    if older := member_text(archive, rf"{egg_info}/requires\.txt"):
        return tuple(map(str, valid_requirements(_egg_requirements(older))))
    # setuptools leaves that file out where there is no requirement. Newer tools list all in PKG-INFO.
    if member_text(archive, rf"{egg_info}/PKG-INFO") or (info and not member_text(archive, r"setup\.py")):
        return ()
    return project_requirements(project_file(archive).get("project", {}))


def _egg_requirements(text: str) -> Iterator[str]:
    """The lines of setuptools' requires.txt, whose sections are named [extra:marker]."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f"extra == '{extra}'"] if extra else []
            if marker:
                conditions.append(f"({marker})")
        else:
            yield f"{line}; {' and '.join(conditions)}" if conditions else line


def valid_requirements(lines: object) -> list[Requirement]:
    """Those of a source's lines that name a release on an index."""
    found = []
    if isinstance(lines, Iterable) and not isinstance(lines, str):
        for line in lines:
            with suppress(InvalidRequirement, TypeError):
                found.append(Requirement(line))
    return [requirement for requirement in found if not requirement.url]


def member_text(source: Path, pattern: str) -> str:
    """The text of a file in an archive's top folder, or in a folder. Empty where there is none."""
    if source.is_dir():
        files = (path for path in source.iterdir() if re.fullmatch(pattern, path.name) and path.is_file())
        return "".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
    wanted = re.compile(rf"(\./)?[^/]+/{pattern}").fullmatch
    with suppress(tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, StopIteration):
        if zipfile.is_zipfile(source):
            with (
                zipfile.ZipFile(source) as zipped,
                zipped.open(next(filter(wanted, zipped.namelist()))) as file,
            ):
                return file.read(_LONGEST_MEMBER).decode(errors="replace")
        with tarfile.open(source) as tar:
            for number, member in enumerate(tar):
                if member.offset_data + member.size > _LARGEST_ARCHIVE or number > _MOST_MEMBERS:
                    break
                if member.isfile() and wanted(member.name) and (stream := tar.extractfile(member)):
                    return stream.read(_LONGEST_MEMBER).decode(errors="replace")
    return ""
