"""The user's Python files: which of them a run starts from, and what they import."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackshake.analysis import parsing
from stackshake.analysis.files import DistributionFiles, ModuleFile, Unreadable
from stackshake.analysis.installed import Folder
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


def find(paths: Sequence[Path], sources: Sources) -> tuple[list[DistributionFiles], list[UserFile]]:
    """The folders that these paths put on sys.path, and their files."""
    folders: dict[Path, DistributionFiles] = {}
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
                folders[root] = Folder(root)
            if found not in files or found == path:
                files[found] = _read(
                    folders[root], found.relative_to(root).as_posix(), found == path, sources
                )
    return list(folders.values()), list(files.values())


def starts(files: Sequence[UserFile]) -> list[UserFile]:
    """The files that are named, that are scripts, or that no other imports."""
    imported = {name for one in files for name in one.imported if not one.file.name.startswith(f"{name}.")}
    return [one for one in files if one.is_named or one.is_script or one.file.name not in imported]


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
    except (Unreadable, SyntaxError):  # the walk reports it
        text, tree = "", ast.Module([], [])
    parts = name.split(".") if is_package else name.split(".")[:-1]
    imported, statements = set(), []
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
                words = whole.split(".")
                imported.update(".".join(words[:end]) for end in range(1, len(words) + 1))
            if node.col_offset == 0 or node in tree.body:
                statements.append((module, inner.strip("*"), node.lineno))
    return UserFile(
        file=file,
        is_named=is_named,
        is_script=bool(re.search(r"""__name__ == ["']__main__["']""", text)),
        imported=frozenset(imported),
        statements=tuple(statements),
    )
