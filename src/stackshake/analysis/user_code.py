"""The user's Python files: which of them a run starts from, and what they import."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackshake.analysis import parsing
from stackshake.analysis.files import DistributionFiles, ModuleFile, Unreadable
from stackshake.analysis.kept import WatchedFolder
from stackshake.analysis.sources import Sources, module_name
from stackshake.errors import InputError

MOST_FILES = 20_000
# Folders and files that no run of a project starts from.
_NOT_RUN = re.compile(
    r"\..*|tests?|testing|docs?|build|dist|node_modules|site-packages|__pycache__"
    r"|test_.*\.py|.*_tests?\.py|conftest\.py|setup\.py|noxfile\.py"
)


@dataclass(frozen=True, kw_only=True)
class UserFile:
    file: ModuleFile
    is_named: bool  # the user gave this very file, and not a folder above it
    is_script: bool  # it asks whether it is the main module
    imported: frozenset[str]  # each dotted name that any of its imports may load, with their parents
    statements: tuple[tuple[str, str, int], ...]  # the module, name and line of each unconditional import
    patches: frozenset[str]  # the attributes that it sets on anything but `self`


def find(paths: Sequence[Path], sources: Sources) -> tuple[list[WatchedFolder], list[UserFile]]:
    """The folders that these paths put on sys.path, and their files."""
    folders: dict[Path, WatchedFolder] = {}
    files: dict[Path, UserFile] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.exists():
            raise InputError(f"{given}: no such file or folder")
        top = _import_root(path if path.is_dir() else path.parent)
        for found in _python_files(path) if path.is_dir() else [path]:
            if len(files) >= MOST_FILES:
                raise InputError(f"{given} holds more than {MOST_FILES:,} Python files; name a folder in it")
            is_in_src = found.is_relative_to(top / "src") and not (top / "src/__init__.py").exists()
            root = top / "src" if is_in_src else top
            if root not in folders:
                folders[root] = WatchedFolder(root)
            if found not in files or found == path:
                files[found] = _read(
                    folders[root], found.relative_to(root).as_posix(), found == path, sources
                )
    return list(folders.values()), list(files.values())


def starts(files: Sequence[UserFile]) -> list[UserFile]:
    """The files that are named, that are scripts, or that no other imports."""
    imported = {name for one in files for name in one.imported if not one.file.name.startswith(f"{name}.")}
    return [one for one in files if one.is_named or one.is_script or one.file.name not in imported]


def sure_imports(paths: Sequence[Path]) -> dict[str, list[tuple[str, str, int]]]:
    """By each file that a run of this code surely loads, its unconditional imports of others' modules.

    Each is a module, a name or nothing, and a line. A name that the code itself patches in is left out.
    """
    sources = Sources()
    folders, files = find(paths, sources)
    own = {name.partition(".")[0].rstrip("/") for folder in folders for name in _importable(folder)}
    by_name = {one.file.name: one for one in files}
    patched = {name for one in files for name in one.patches}
    found: dict[str, list[tuple[str, str, int]]] = {}
    waiting = starts(files)
    while waiting:
        one = waiting.pop(0)
        path = os.path.join(one.file.distribution.root, one.file.path)
        if path in found:
            continue
        found[path] = []
        folder = one.file.name.rpartition(".")[0]
        for module, name, line in one.statements:
            inner = [other for other in _with_parents(f"{module}.{name}") if other in by_name]
            beside = [other for other in [f"{folder}.{module}"] if other in by_name]
            waiting += [by_name[other] for other in inner or beside]
            if module and module.partition(".")[0] not in own and not beside and name not in patched:
                found[path].append((module, name, line))
    return found


def _importable(folder: DistributionFiles) -> list[str]:
    names = folder.names_in("")
    return [
        name
        for name in names
        if name.endswith(".py") or (name[-1] == "/" and folder.has(f"{name}__init__.py"))
    ]


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _import_root(folder: Path) -> Path:
    while (folder / "__init__.py").exists() and folder != folder.parent and folder.name.isidentifier():
        folder = folder.parent
    return folder


def _python_files(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        if Path(folder) != top and ("pyvenv.cfg" in names or "conda-meta" in inner):
            inner.clear()
            continue
        inner[:] = sorted(name for name in inner if not _NOT_RUN.fullmatch(name))
        wanted = (name for name in sorted(names) if name.endswith(".py") and not _NOT_RUN.fullmatch(name))
        yield from filter(Path.is_file, (Path(folder, name) for name in wanted))


def _read(folder: DistributionFiles, path: str, is_named: bool, sources: Sources) -> UserFile:
    is_package = path.endswith("/__init__.py")
    locations = ((folder.root, os.path.dirname(path)),) if is_package else ()
    name = module_name(path)
    file = ModuleFile(
        name=name, kind="source", distribution=folder, path=path, is_package=is_package, locations=locations
    )
    try:
        text = sources.text(folder, path)
        tree = parsing.parse(text)
        patches = sources.outline(folder, path).patches
    except (Unreadable, SyntaxError, RecursionError):  # the walk reports it
        text, tree, patches = "", ast.Module([], []), set()
    parts = name.split(".") if is_package else name.split(".")[:-1]
    imported, statements, top_level = set(), [], set(map(id, tree.body))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            pairs = [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = parts[: max(0, len(parts) - node.level + 1)] if node.level else []
            source = ".".join([*above, *filter(None, [node.module])])
            pairs = [(source, alias.name) for alias in node.names]
        else:
            continue
        for module, inner in pairs:
            for whole in (f"{module}.{inner}", ".".join([*parts, module])):  # the second lies beside a script
                imported.update(_with_parents(whole))
            if id(node) in top_level:
                statements.append((module, inner.strip("*"), node.lineno))
    return UserFile(
        file=file,
        is_named=is_named,
        is_script=bool(re.search(r"""__name__ == ["']__main__["']""", text)),
        imported=frozenset(imported),
        statements=tuple(statements),
        patches=frozenset(patches),
    )
