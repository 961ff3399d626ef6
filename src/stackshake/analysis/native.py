"""Whether a compiled library would load in an environment, told without loading it."""

import functools
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name

from stackshake.analysis import native_facts
from stackshake.analysis.files import DistributionFiles, SitePackages, Unreadable
from stackshake.analysis.installed import Folder
from stackshake.analysis.native_facts import ESSENTIAL_LIBRARY, TORCH_LIBRARY, TORCH_SYMBOL
from stackshake.analysis.symbols import LibraryTables
from stackshake.catalogue.torch_symbols import TorchSymbols
from stackshake.util.versions import numbers

_IS_LIBRARY = re.compile(r".*\.so(\.\d+)*")
_BUILT_FOR_TORCH = re.compile(
    r"\+.*?(?:torch|pt)(\d)\.?(\d\d?)(?!\d)"
)  # +cu12torch2.6cxx11abiTRUE, +pt26cu124
_IMPORTS_TORCH = re.compile(rb"^(?:import|from) torch\b", re.M)
_REFUSES_NUMPY_1 = re.compile(rb"raise \w+Error\([^)]{0,200}requires numpy (?:>= ?)?2(?:\.0)?(?![.\d])", re.I)
_SOURCES_SEARCHED = 30
_LARGEST_SCANNED = 128 << 20
_MOST_LINKED = 200  # libraries that one load is followed through
# torchvision catches the failure of its library, and then describes one of that library's operators.
_NEEDS_OPERATORS = {"torchvision": ("torchvision/_meta_registrations.py", rb"^@.*\"torchvision::nms\"")}


@dataclass(frozen=True, kw_only=True)
class LoadFault:
    """Why a library does not load."""

    cause: Literal[
        "undefined-symbol", "missing-library", "numpy-abi", "needs-numpy-2", "built-for-other-torch"
    ]
    package: str  # the distribution that has `library`
    library: str  # the one that was loaded, or one that it links
    provider: str | None  # the distribution that it does not fit
    symbol: str  # what is absent: a symbol, a library's name, "numpy.dtype" or "torch 2.6"
    more: int = 0  # further symbols that are absent too
    exception: str = "ImportError"  # that an import raises; ctypes and torch.ops.load_library raise OSError
    fatal: bool = False  # the package cannot be imported without it, even where it catches the error

    @property
    def failure(self) -> str:
        """Its id in the catalogue of failures."""
        return "library-missing" if self.cause == "missing-library" else "abi-mismatch"

    @property
    def message(self) -> str:
        if self.cause == "undefined-symbol":
            more = f" (and {self.more} more)" if self.more else ""
            return f"{self.library}: undefined symbol: {self.symbol}{more}"
        if self.cause == "missing-library":
            return f"{self.library}: cannot find {self.symbol}"
        if self.cause == "numpy-abi":
            return f"{self.library} was compiled against NumPy 1, and cannot run with NumPy 2"
        if self.cause == "needs-numpy-2":
            return f"{self.library} requires NumPy 2.0 or newer"
        return f"{self.library} was built for {self.symbol}"


class NativeLibraries:
    """The compiled libraries of one environment. Methods raise Unreadable where they cannot tell."""

    def __init__(self, environment: SitePackages) -> None:
        self._environment = environment
        self._faults: dict[tuple[DistributionFiles, str], LoadFault | None] = {}
        self._fits_numpy: set[DistributionFiles] = set()
        self._libraries_of = functools.cache(_libraries_of)
        self._imports_torch = functools.cache(_imports_torch)

    def load_fault(self, distribution: DistributionFiles, path: str) -> LoadFault | None:
        """Why importing or opening this library fails after `import torch`. None if it loads."""
        if (distribution, path) not in self._faults:
            self._faults[distribution, path] = self._find_fault(distribution, path)
        return self._faults[distribution, path]

    def import_fault(self, distribution: DistributionFiles) -> LoadFault | None:
        """A fault that ends the import of a package, though its source shows no load that is not caught."""
        if distribution is self._torch:
            return self._nccl_fault()
        source, pattern = _NEEDS_OPERATORS.get(distribution.name, ("", b""))
        if not distribution.has(source) or not re.search(pattern, distribution.read(source), re.M):
            return None
        folder = posixpath.dirname(source)
        for name in sorted(distribution.names_in(folder)):
            if re.fullmatch(r"_C\..*so", name) and (
                fault := self.load_fault(distribution, f"{folder}/{name}")
            ):
                return replace(fault, fatal=True)
        return None

    @functools.cached_property
    def _torch(self) -> DistributionFiles | None:
        found = self._environment.find_module("torch")
        return found.distribution if found and found.kind != "namespace" else None

    @functools.cached_property
    def _torch_symbols(self) -> TorchSymbols:
        assert self._torch
        return native_facts.symbols_of_torch(self._torch, self._environment.arch)

    def _find_fault(self, distribution: DistributionFiles, path: str) -> LoadFault | None:
        if not distribution.complete:  # it is compiled on installing, against what is there
            return None
        if distribution is self._torch:
            return self._nccl_fault()
        if not _is_for_torch(distribution) and (fault := self._numpy_fault(distribution, path)):
            return fault
        if not self._torch:
            return None
        try:
            fault = self._link_fault(distribution, path)
        except Unreadable:
            if fault := self._tag_fault(distribution, path):
                return fault
            raise
        if not distribution.is_other_build and not self._torch.is_other_build:
            return fault
        if tagged := self._tag_fault(distribution, path):
            return tagged
        if fault and fault.cause == "undefined-symbol":
            raise Unreadable(
                f"{fault.message}, in the usual build; the one that was asked for is on no index"
            )
        return None

    def _tag_fault(self, distribution: DistributionFiles, path: str) -> LoadFault | None:
        """The verdict of a version such as 2.7.4+cu12torch2.6, for want of the symbols."""
        tag = _BUILT_FOR_TORCH.search(distribution.version)
        if not tag or not self._torch or numbers(self._torch.version)[:2] == (int(tag[1]), int(tag[2])):
            return None
        return LoadFault(
            cause="built-for-other-torch",
            package=distribution.name,
            library=path,
            provider="torch",
            symbol=f"torch {tag[1]}.{tag[2]}",
        )

    def _tables(self, distribution: DistributionFiles, path: str) -> LibraryTables | None:
        """A library's tables. None if they are dear to fetch, and nothing suggests that it links torch."""
        if isinstance(distribution, Folder) or _is_for_torch(distribution):
            return native_facts.tables_of(distribution, path)
        if self._imports_torch(distribution):
            return native_facts.tables_if_cheap(distribution, path)
        return None

    def _link_fault(self, distribution: DistributionFiles, path: str) -> LoadFault | None:
        linked = self._linked(distribution, path)
        for (owner, library), tables in linked.items():
            for name in filter(ESSENTIAL_LIBRARY.match, tables.needed):
                if provider := self._lacking(owner, name):
                    return LoadFault(
                        cause="missing-library",
                        package=owner.name,
                        library=library,
                        provider=provider,
                        symbol=name,
                    )
        defined = {symbol for tables in linked.values() for symbol in tables.defined}
        for (owner, library), tables in reversed(linked.items()):  # the loader binds the deepest first
            wanted = [name for name in tables.undefined if TORCH_SYMBOL.match(name) and name not in defined]
            absent = [name for name in wanted if not self._torch_symbols.defines(name)]
            if absent := self._not_defined_in(owner, absent):
                return LoadFault(
                    cause="undefined-symbol",
                    package=owner.name,
                    library=library,
                    provider="torch",
                    symbol=absent[0],
                    more=len(absent) - 1,
                )
        return None

    def _linked(
        self, distribution: DistributionFiles, path: str
    ) -> dict[tuple[DistributionFiles, str], LibraryTables]:
        """A library and those that it links, apart from torch's own and those that come with the machine."""
        linked: dict[tuple[DistributionFiles, str], LibraryTables] = {}
        waiting = [(distribution, path)]
        while waiting and len(linked) < _MOST_LINKED:
            owner, library = waiting.pop(0)
            if (owner, library) in linked or not (tables := self._tables(owner, library)):
                continue
            linked[owner, library] = tables
            links_torch = any(map(TORCH_LIBRARY.match, tables.needed))
            if not links_torch and (len(linked) > 1 or not _is_for_torch(owner)):
                continue
            for name in tables.needed:
                holder = self._plugin_with(name) or owner
                # A name with a hash in it is a copy of a system's library, as auditwheel bundles them.
                if not re.search(r"[-.][0-9a-f]{8}\.", name) and name in self._libraries_of(holder):
                    waiting.append((holder, self._libraries_of(holder)[name]))
        return linked

    def _plugin_with(self, name: str) -> DistributionFiles | None:
        """The package that adds this library to torch, as torch_npu adds libtorch_npu.so."""
        if not TORCH_LIBRARY.match(name) or not name.startswith("libtorch_"):
            return None
        return self._environment.distribution(name.removeprefix("lib").removesuffix(".so"))

    def _not_defined_in(self, distribution: DistributionFiles, symbols: list[str]) -> list[str]:
        """Those of `symbols` that no other library of the package defines, which it might load first."""
        for path in self._libraries_of(distribution).values():
            if symbols and (tables := native_facts.tables_if_cheap(distribution, path)):
                defined = set(tables.defined)
                symbols = [symbol for symbol in symbols if symbol not in defined]
        return symbols

    def _lacking(self, owner: DistributionFiles, name: str) -> str | None:
        """The distribution that should have brought an essential library, if that is certainly absent."""
        assert self._torch
        holders = (self._plugin_with(name) or owner, owner)
        if self._torch.has(f"torch/lib/{name}") or any(name in self._libraries_of(one) for one in holders):
            return None
        if TORCH_LIBRARY.match(name):
            return "torch" if self._torch.has("torch/lib/libc10.so") else None
        runtimes = dict(self._cuda_libraries("libcudart.so"))
        # With no runtime among the wheels, that of the machine or the image is meant.
        if not runtimes or name in runtimes or self._on_this_machine(name):
            return None
        if any(unread.startswith("nvidia-cuda-runtime") for unread in self._environment.unread):
            raise Unreadable(f"{name} may be in a package that could not be read")
        return "torch"

    def _cuda_libraries(self, prefix: str) -> Iterator[tuple[str, DistributionFiles]]:
        """The libraries of NVIDIA's wheels whose names start so, each with its wheel."""
        for name, distribution in self._environment.distributions.items():
            if name.startswith(("nvidia-cuda-runtime", "nvidia-nccl")):
                for library in self._libraries_of(distribution):
                    if library.startswith(prefix):
                        yield library, distribution

    def _on_this_machine(self, name: str) -> bool:
        """Whether the loader finds a library outside an installed environment's packages."""
        if not (interpreter := self._environment.interpreter):
            return False
        folders = [
            *os.environ.get("LD_LIBRARY_PATH", "").split(":"),
            str(Path(interpreter).parents[1] / "lib"),
        ]
        if any(folder and os.path.exists(os.path.join(folder, name)) for folder in folders):
            return True
        known = Path("/etc/ld.so.cache")
        return known.is_file() and f"/{name}\0".encode() in known.read_bytes()

    def _nccl_fault(self) -> LoadFault | None:
        """A function that torch takes from NCCL and that the environment's NCCL is too old for."""
        torch = self._torch
        if not torch or not torch.has("torch/lib/libtorch_cuda.so") or torch.is_other_build:
            return None
        pins: dict[str, str] = {
            canonicalize_name(requirement.name): clause.version
            for requirement in torch.metadata.requirements
            for clause in requirement.specifier
            if clause.operator in ("==", ">=")
        }
        for library, nccl in self._cuda_libraries("libnccl.so.2"):
            # NCCL keeps its functions, so only one that is older than torch's own can lack any.
            if nccl.name not in pins or numbers(nccl.version) >= numbers(pins[nccl.name]):
                continue
            defined = native_facts.tables_of(nccl, self._libraries_of(nccl)[library]).defined
            if absent := sorted(set(self._torch_symbols.from_nccl) - set(defined)):
                return LoadFault(
                    cause="undefined-symbol",
                    package="torch",
                    library="torch/lib/libtorch_cuda.so",
                    provider=nccl.name,
                    symbol=absent[0],
                    more=len(absent) - 1,
                    fatal=True,
                )
        return None

    def _numpy_fault(self, distribution: DistributionFiles, path: str) -> LoadFault | None:
        numpy = self._environment.distribution("numpy")
        if not numpy or distribution in self._fits_numpy:
            return None
        if numbers(numpy.version) < (2,):
            return _refusal_of_numpy_1(distribution, path)
        if not _may_predate_numpy_2(distribution):
            return None
        # A package's bindings may lie in a library beside its modules, as pyarrow's do.
        folder = posixpath.dirname(path)
        beside = sorted(
            name for name in distribution.names_in(folder) if re.fullmatch(r"lib\w+_python\.so", name)
        )
        for library in (path, *(posixpath.join(folder, name) for name in beside)):
            if distribution.size(library) > _LARGEST_SCANNED:
                continue
            build = native_facts.numpy_build(distribution, library)
            if build == "2":
                self._fits_numpy.add(distribution)
                return None
            if build != "none":
                return LoadFault(
                    cause="numpy-abi",
                    package=distribution.name,
                    library=library,
                    provider="numpy",
                    symbol="numpy.dtype",
                    exception="ValueError" if build == "1 with sizes" else "ImportError",
                )
        return None


def _refusal_of_numpy_1(distribution: DistributionFiles, path: str) -> LoadFault | None:
    """The fault of a Cython module whose source, shipped beside it, refuses NumPy 1 as it is imported."""
    folder, name = posixpath.split(path)
    source = posixpath.join(folder, f"{name.partition('.')[0]}.pyx")
    if not distribution.has(source):
        return None
    for statement in re.split(rb"\n(?=[^\s#])", distribution.read(source)):
        if statement.startswith(b"if ") and _REFUSES_NUMPY_1.search(statement):
            return LoadFault(
                cause="needs-numpy-2",
                package=distribution.name,
                library=path,
                provider="numpy",
                symbol="numpy",
            )
    return None


def _required(distribution: DistributionFiles, name: str) -> list[str]:
    """The lines with which a distribution requires another outside its extras."""
    lines = distribution.metadata.requires
    return [line for line in lines if re.match(rf"{name}(?![\w.-])", line, re.I) and "extra" not in line]


def _is_for_torch(distribution: DistributionFiles) -> bool:
    tagged = _BUILT_FOR_TORCH.search(distribution.version)
    return bool("torch" in distribution.name or tagged or _required(distribution, "torch"))


def _may_predate_numpy_2(distribution: DistributionFiles) -> bool:
    lines = _required(distribution, "numpy")
    return bool(lines) and not all(re.search(r">=? *2", line.partition(";")[0]) for line in lines)


def _imports_torch(distribution: DistributionFiles) -> bool:
    """Whether one of a distribution's outermost modules imports torch as it loads."""
    sources = [path for path in distribution.paths if path.endswith(".py")]
    sources.sort(key=lambda path: (path.count("/"), not path.endswith("__init__.py")))
    return any(_IMPORTS_TORCH.search(distribution.read(path)) for path in sources[:_SOURCES_SEARCHED])


def _libraries_of(distribution: DistributionFiles) -> dict[str, str]:
    """The path of each of a distribution's libraries, by its file name."""
    if not distribution.name:  # a plain folder may hold a whole machine
        return {}
    paths = (path for path in distribution.paths if ".so" in path and _IS_LIBRARY.fullmatch(path))
    return {posixpath.basename(path): path for path in paths}
