"""Packages that have no wheel: what their archives say without being run, and what building them takes."""

import email
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackshake.errors import Untestable
from stackshake.locking.lockfile import Lock, Pin
from stackshake.matrix.model import Stack

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUILD_TOOLS = ("setuptools", "wheel", "packaging")
# Their builds compile CUDA kernels, and stop without nvcc. DeepSpeed compiles its own at first use.
_NEED_TOOLKIT = re.compile(
    r"flash-attn(-3)?|vllm-flash-attn|mamba-ssm|causal-conv1d|transformer-engine-torch|(nv-)?grouped-gemm"
    r"|xformers|deep-ep|deep-gemm|flash-mla"
)


def needing_toolkit(pins: Iterable[Pin]) -> list[Pin]:
    """The source packages that cannot be built without a CUDA toolkit."""
    return [pin for pin in pins if pin.is_source and _NEED_TOOLKIT.fullmatch(pin.name)]


def toolkit_note(pin: Pin) -> str:
    return f"{pin.name} {pin.version} has no wheel, and building its source needs a CUDA toolkit (nvcc)"


def check_needs_no_toolkit(lock: Lock, remedy: str) -> None:
    """Stop, before gigabytes are installed, a build that needs a CUDA toolkit where there is none."""
    for pin in needing_toolkit(lock.pins):
        raise Untestable(f"{toolkit_note(pin)}; {remedy}, or name a prebuilt wheel in a `requirements` file")


def check_builds_outside_containers(stack: Stack, lock: Lock) -> None:
    """Stop an install on the host that would run a source which the stack keeps to containers."""
    if stack.sources and (names := [pin.name for pin in lock.pins if pin.is_source]):
        raise Untestable(f"{', '.join(names)} must be built from source in a container, which takes Docker")


def build_requirements(archive: Path) -> list[str]:
    """What its pyproject.toml builds with. Versions are left out, as the stack's own torch is used."""
    try:
        listed = tomllib.loads(_member(archive, r"pyproject\.toml"))["build-system"]["requires"]
    except (tomllib.TOMLDecodeError, KeyError, TypeError):
        return []
    return [
        canonicalize_name(each.name) + (f"; {each.marker}" if each.marker else "") for each in _parsed(listed)
    ]


def declared_requirements(archive: Path) -> tuple[str, ...] | None:
    """Its dependencies as they were when the archive was made. None where only its code can tell."""
    info = _member(archive, "PKG-INFO")
    if listed := email.message_from_string(info).get_all("Requires-Dist"):
        return tuple(map(str, _parsed(listed)))
    egg_info = r"([^/]+/)?[^/]+\.egg-info"
    if older := _member(archive, rf"{egg_info}/requires\.txt"):
        return tuple(map(str, _parsed(_egg_requirements(older))))
    # setuptools leaves that file out where there is no requirement. Newer tools list all in PKG-INFO.
    if _member(archive, rf"{egg_info}/PKG-INFO") or (info and not _member(archive, r"setup\.py")):
        return ()
    return None


def _egg_requirements(text: str) -> Iterator[str]:
    """The lines of setuptools' requires.txt, whose sections are named [extra:marker]."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f"extra == '{extra}'"] * bool(extra) + [f"({marker})"] * bool(marker)
        else:
            yield f"{line}; {' and '.join(conditions)}" if conditions else line


def _parsed(lines: Iterable[str]) -> list[Requirement]:
    found = []
    for line in lines:
        with suppress(InvalidRequirement, TypeError):
            found.append(Requirement(line))
    return [each for each in found if not each.url]


def _member(archive: Path, pattern: str) -> str:
    """The text of a file in the archive's top folder, or nothing."""
    wanted = re.compile(rf"(\./)?[^/]+/{pattern}").fullmatch
    with suppress(tarfile.TarError, zipfile.BadZipFile, EOFError, StopIteration):
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return zipped.read(next(filter(wanted, zipped.namelist()))).decode(errors="replace")
        with tarfile.open(archive) as tar:
            file = tar.extractfile(next(each for each in tar if each.isfile() and wanted(each.name)))
            return file.read().decode(errors="replace") if file else ""
    return ""
