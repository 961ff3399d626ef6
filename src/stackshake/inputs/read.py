"""Reading an environment: from a file by its kind, from a project's folder, or from pasted text."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from stackshake.errors import InputError
from stackshake.inputs.collector import Collector, Parts
from stackshake.inputs.formats import add_source, format_by_name, format_by_text, project_files
from stackshake.inputs.model import EnvironmentFile
from stackshake.inputs.places import MAX_BYTES, SourceFile, decoded
from stackshake.inputs.pyproject import add_projects

_OTHER_LOCKS = {"pdm.lock": "pdm export", "Pipfile.lock": "pipenv requirements"}
# With one of these unread, a stack would be built without something that its file installs.
_NOT_INSTALLABLE = ("location", "variable", "version", "include", "dynamic")
_SAMPLE_BYTES = 64 * 1024


def read_path(path: Path, *, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> EnvironmentFile:
    """The environment that a file or a project's folder describes. Raises InputError with a file and line."""
    parts = _parts(extras, groups)
    whole = Path(os.path.abspath(path))
    folder = whole if whole.is_dir() else whole.parent
    found = Collector(folder=folder, shown_from=Path.cwd())
    if path.is_absolute() and not whole.is_relative_to(Path.cwd()):
        found.shown_from = None
    if whole.is_dir():
        found = _read_folder(found, parts)
    else:
        _add_file(found, whole, parts)
    file = found.result(str(path))
    if not file.requirements and not file.unread:
        raise _nothing_listed(found, str(path))
    return replace(file, extras=parts.extras, groups=parts.groups)


def read_environment(
    folder: Path, name: str, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> EnvironmentFile:
    """The file `name` below a matrix file's `folder`, to build a stack from. Raises InputError."""
    found, path = Collector(folder=folder, shown_from=folder, is_for_stack=True), folder / name
    if format_by_name(path) == "dockerfile":
        raise InputError(f"{name}, line 1: name a Dockerfile under `dockerfile`, not under `requirements`")
    _add_file(found, path, replace(_parts(extras, groups), dev_tools=False))
    for unread in found.unread:
        if unread.kind in _NOT_INSTALLABLE and (
            unread.kind != "dynamic" or unread.place.path == found.files[0]
        ):
            raise InputError(str(unread))
        if unread.kind == "project":
            found.notes.append(str(unread))
    if not found.requirements and not found.left_out:
        raise _nothing_listed(found, name)
    return found.result(name)


def is_environment_file(path: Path) -> bool:
    """Whether `read_path` is the reader for this file, and not the reader of bug reports."""
    if not os.path.isfile(path):
        return False
    by_name = format_by_name(path)
    if by_name and by_name not in ("pyproject", "conda"):
        return True
    try:
        with path.open("rb") as file:
            data = file.read(_SAMPLE_BYTES)
    except OSError:
        return by_name is not None
    text = re.sub(r"\r\n?", "\n", decoded(data))
    if by_name == "conda":
        return bool(re.search(r"""(?m)^(\{.*)?["']?dependencies["']? *:""", text))
    if path.name.lower() == "pyproject.toml":
        return not re.search(r"(?m)^\[tool\.pixi\.(pypi-)?dependencies", text)
    if path.name in ("Pipfile", "setup.py", "setup.cfg", "pixi.toml", "pixi.lock", *_OTHER_LOCKS):
        return False
    if len(data) == _SAMPLE_BYTES:
        text = text.rpartition("\n")[0].rstrip("\\ \r")
    return format_by_text(SourceFile(name=path.name, text=text)) is not None


def read_listing(text: str, name: str) -> EnvironmentFile | None:
    """The output of `pip freeze`, `pip list` or `conda list`, or a whole environment file that was piped in.

    None for any other text. No file is opened and no variable is read: what they would give is `unread`.
    """
    source = SourceFile(name=name, text=text.removeprefix("\ufeff"))
    kind = format_by_text(source) if len(text) <= MAX_BYTES else None
    if kind is None:
        return None
    found = Collector(folder=Path(), shown_from=None, opens_files=False)
    try:
        add_source(found, source, kind, Parts())
    except InputError:
        return None
    return found.result(name) if found.requirements or found.unread else None


def _parts(extras: Sequence[str], groups: Sequence[str]) -> Parts:
    return Parts(extras=tuple(map(canonicalize_name, extras)), groups=tuple(map(canonicalize_name, groups)))


def _nothing_listed(found: Collector, name: str) -> InputError:
    return InputError("; ".join([f"{name}, line 1: the file lists no package to install", *found.notes]))


def _add_file(found: Collector, path: Path, parts: Parts) -> None:
    if path.name in _OTHER_LOCKS:
        command = _OTHER_LOCKS[path.name]
        raise InputError(
            f"{found.shown(path)}, line 1: this lock is not read; give the output of `{command}`"
        )
    source = found.open(path)
    kind = format_by_name(path)
    if kind in (None, "requirements") or (kind == "pyproject" and path.name != "pyproject.toml"):
        kind = format_by_text(source) or kind or "requirements"
    add_source(found, source, kind, parts)
    add_projects(found)
    if kind not in ("conda", "dockerfile", "listing") and (pin := found.beside(source, ".python-version")):
        found.read_python_pin(pin)


def _read_folder(found: Collector, parts: Parts) -> Collector:
    """The files that describe a project, each installed over those before it."""
    paths, parts = project_files(found, parts)
    for path in paths:
        has_parts = len(paths) == 1 or path.name == "pyproject.toml"
        if not found.files:
            _add_file(found, path, parts if has_parts else Parts())
        elif path not in found.files:
            later = found.another()
            _add_file(later, path, parts if has_parts else Parts())
            _compare(found, later)
            found.install_over(later)
    found = _dockerfile_that_installs(found, parts) or found
    patterns = ("requirements*.txt", "requirements/*.txt", "environment*.y*ml", "Dockerfile*", "setup.py")
    others = sorted({path for pattern in patterns for path in found.folder.glob(pattern)} - set(found.files))
    if others:
        found.notes.append(f"not read, unless named: {', '.join(map(found.shown, others))}")
    return found


def _compare(found: Collector, later: Collector) -> None:
    """Two files that disagree may be for different uses, and then only one of them was judged."""
    first, second = found.result(""), later.result("")
    python = second.pythons()[0]
    earlier = first.wanted(python)
    for name, line in second.wanted(python).items():
        if name in earlier and not line.overlaps(earlier[name]):
            reason = f"{line} disagrees with {earlier[name]} in {earlier[name].place}; name one of the files"
            found.cannot_read("project", line.place, reason)


def _dockerfile_that_installs(found: Collector, parts: Parts) -> Collector | None:
    """The project's Dockerfile where it installs the files that were read, and so tells more than they do."""
    path = found.folder / "Dockerfile"
    if found.format not in ("requirements", "pyproject", "conda") or parts != Parts() or not path.is_file():
        return None
    image = found.another()
    try:
        _add_file(image, path, parts)
    except InputError as error:
        found.notes.append(str(error))
        return None
    described = {line.place.path for line in found.requirements}
    return image if described <= set(image.files) else None
