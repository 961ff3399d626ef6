"""A results folder: one JSON file for each cell on each kind of hardware."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stackshake.errors import InputError
from stackshake.results.masking import masked
from stackshake.results.model import Cell, Hardware, document
from stackshake.results.reader import read_document
from stackshake.util.files import digest, write_atomic

# Lists what `publish` wrote into a folder. Those files are not results, even inside a results folder.
SITE_MANIFEST = ".stackshake-site"
# The suffix of a hidden file with an attempt that replaced no result.
ATTEMPT = ".attempt"


@dataclass(frozen=True, kw_only=True)
class Damaged:
    """A result file that cannot be read, and why."""

    path: Path
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """The cells that were read, and the files that could not be."""

    cells: tuple[Cell, ...]
    damaged: tuple[Damaged, ...] = ()
    attempts: tuple[Cell, ...] = ()  # see results/attempts.py


def slug(text: str) -> str:
    """`text` as part of a file name or URL. Different texts may give the same slug."""
    return re.sub(r"[^a-z0-9._+]+", "-", text.lower())[:120].strip(".-")


def cell_path(folder: Path, kind: str, cell_id: str, hardware: Hardware) -> Path:
    return folder / f"{kind}-{slug(cell_id)}.{digest(cell_id, hardware.label)[:12]}.json"


def save_cell(folder: Path, cell: Cell) -> Path:
    """Record `cell`, with its secrets masked, in place of the last result on this hardware."""
    path = cell_path(folder, cell.kind, cell.id, cell.hardware)
    write_cell(path, masked(cell))
    return path


def write_cell(path: Path, cell: Cell) -> None:
    write_atomic(path, json.dumps(document([cell]), indent=1, ensure_ascii=False, default=str) + "\n")


def load_cell(folder: Path, kind: str, cell_id: str, hardware: Hardware) -> Cell | None:
    """What `save_cell` recorded, or None if that is missing or damaged."""
    cells = _load_file(cell_path(folder, kind, cell_id, hardware)).cells
    wanted = (kind, cell_id, hardware.label)
    return next((cell for cell in cells if (cell.kind, cell.id, cell.hardware.label) == wanted), None)


def load_results(paths: Iterable[Path]) -> Loaded:
    """Every cell in these folders and files, as recorded and with its duplicates."""
    cells: list[Cell] = []
    damaged: list[Damaged] = []
    attempts: list[Cell] = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such results folder or file")
        for file in _result_files(path, damaged) if path.is_dir() else [path]:
            loaded = _load_file(file)
            if file != path and file.suffix == ATTEMPT:
                attempts += loaded.cells
            else:
                cells += loaded.cells
            damaged += loaded.damaged
    return Loaded(cells=tuple(cells), damaged=tuple(damaged), attempts=tuple(attempts))


def _result_files(top: Path, damaged: list[Damaged]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        damaged.append(Damaged(path=Path(error.filename), problem=error.strerror or "cannot be read"))

    for folder, subfolders, names in os.walk(top, onerror=unreadable):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if SITE_MANIFEST in names:
            names = [name for name in names if not name.startswith("compatibility.")]
        for name in sorted(names):
            if name.endswith(ATTEMPT if name.startswith(".") else ".json"):
                if (path := Path(folder, name)).is_file():
                    yield path
                else:
                    damaged.append(Damaged(path=path, problem="not a regular file"))


def _load_file(path: Path) -> Loaded:
    try:
        cells, problems = read_document(path.read_bytes(), str(path))
    except OSError as error:
        cells, problems = [], [error.strerror or "cannot be read"]
    return Loaded(cells=tuple(cells), damaged=tuple(Damaged(path=path, problem=text) for text in problems))
