"""Facts about one compiled library, read once and then kept in the cache."""

import re
import runpy
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Literal, TypeVar

import msgspec

from stackshake.analysis.archives import ARCHIVE_ERRORS
from stackshake.analysis.files import DistributionFiles, Unreadable
from stackshake.analysis.installed import Folder
from stackshake.analysis.symbols import ElfFile, LibraryTables, texts_in
from stackshake.catalogue import torch_symbols
from stackshake.catalogue.torch_symbols import TorchSymbols
from stackshake.settings import cache_folder
from stackshake.util.files import digest, write_atomic
from stackshake.util.resources import PROBES

_RULES = runpy.run_path(str(PROBES / "inside/abi_rules.py"))
TORCH_SYMBOL: re.Pattern[str] = _RULES["TORCH_SYMBOL"]
TORCH_LIBRARY: re.Pattern[str] = _RULES["TORCH_LIBRARY"]
ESSENTIAL_LIBRARY: re.Pattern[str] = _RULES["ESSENTIAL_LIBRARY"]
NCCL_SYMBOL = re.compile(r"nccl[A-Z]")

_KEPT_SYMBOLS = re.compile(f"{TORCH_SYMBOL.pattern}|{NCCL_SYMBOL.pattern}".encode())
# torch opens its library of linear algebra only when it is used, and its tests are never loaded.
_LOADED_WITH_TORCH = re.compile(r"lib(?!.*(?:linalg|test))(?:torch|c10|shm)\w*\.so")
# NumPy's import_array() is compiled into each extension that calls it. From 2.0 on it tries the new name.
_IMPORTS_NUMPY = b"module compiled against ABI version 0x%x but this version of numpy is 0x%x"
_FOR_NUMPY_2 = b"numpy._core._multiarray_umath"
_CHECKS_NUMPY_SIZES = (b"size changed, may indicate binary incompatibility", b"flatiter\0")  # by Cython

NumpyBuild = Literal["none", "2", "1", "1 with sizes"]
_Fact = TypeVar("_Fact")


def _remembered(
    question: str,
    distribution: DistributionFiles,
    path: str,
    kind: object,
    read: Callable[[IO[bytes]], _Fact],
) -> _Fact:
    file = cache_folder("libraries") / digest(question, _KEPT_SYMBOLS.pattern, distribution.file_key(path))
    with suppress(OSError, ValueError):
        fact: _Fact = msgspec.msgpack.decode(file.read_bytes(), type=kind)
        return fact
    try:
        with distribution.open(path) as library:
            fact = read(library)
    except (*ARCHIVE_ERRORS, OSError) as error:
        raise Unreadable(f"{path} of {distribution} cannot be read as a library: {error}") from None
    with suppress(OSError):
        write_atomic(file, msgspec.msgpack.encode(fact))
    return fact


def tables_of(distribution: DistributionFiles, path: str) -> LibraryTables:
    """A library's tables, even if it has to be fetched whole."""

    def read(library: IO[bytes]) -> LibraryTables:
        elf = ElfFile(library, is_stream=not isinstance(distribution, Folder))
        at_start = None if isinstance(distribution, Folder) else elf.tables_at_start(_KEPT_SYMBOLS)
        return at_start or elf.tables(_KEPT_SYMBOLS)

    return _remembered("tables", distribution, path, LibraryTables, read)


def tables_if_cheap(distribution: DistributionFiles, path: str) -> LibraryTables | None:
    """A library's tables, if it is on disk or small, or has them at its start."""
    if isinstance(distribution, Folder) or distribution.size(path) < 4 << 20:
        return tables_of(distribution, path)

    def read(library: IO[bytes]) -> LibraryTables | None:
        return ElfFile(library, is_stream=True).tables_at_start(_KEPT_SYMBOLS)

    return _remembered("tables at start", distribution, path, LibraryTables | None, read)


def numpy_build(distribution: DistributionFiles, path: str) -> NumpyBuild:
    """The major version of NumPy that a library was compiled against, and if it checks struct sizes."""

    def read(library: IO[bytes]) -> NumpyBuild:
        found = texts_in(library, (_IMPORTS_NUMPY, _FOR_NUMPY_2, *_CHECKS_NUMPY_SIZES), _FOR_NUMPY_2)
        if _FOR_NUMPY_2 in found:
            return "2"
        if _IMPORTS_NUMPY not in found:
            return "none"
        return "1 with sizes" if found.issuperset(_CHECKS_NUMPY_SIZES) else "1"

    return _remembered("numpy", distribution, path, NumpyBuild, read)


def torch_build_key(torch: DistributionFiles, arch: str) -> str:
    version_file = torch.read("torch/version.py") if torch.has("torch/version.py") else b""
    return torch_symbols.build_key(version_file, arch)


def symbols_of_torch(torch: DistributionFiles, arch: str) -> TorchSymbols:
    """From the shipped index for a wheel that it covers, and otherwise from the libraries themselves."""
    if not isinstance(torch, Folder) and (indexed := torch_symbols.indexed(torch_build_key(torch, arch))):
        return indexed
    return read_torch_symbols(torch)


def read_torch_symbols(torch: DistributionFiles) -> TorchSymbols:
    defined, undefined = set[str](), set[str]()
    for name in sorted(filter(_LOADED_WITH_TORCH.fullmatch, torch.names_in("torch/lib"))):
        tables = tables_of(torch, f"torch/lib/{name}")
        defined.update(tables.defined)
        undefined.update(tables.undefined)
    if not defined:
        raise Unreadable(f"the compiled libraries of {torch} were not found")
    return TorchSymbols(
        version=torch.version,
        hashes=frozenset(map(torch_symbols.symbol_hash, defined)),
        from_nccl=tuple(sorted(filter(NCCL_SYMBOL.match, undefined - defined))),
    )
