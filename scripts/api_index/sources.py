"""The modules of one release of an indexed package, by their dotted names."""

import ast
import functools
import re

from stackshake.analysis.files import DistributionFiles
from stackshake.catalogue.components import COMPONENTS

# Most of transformers is models. Of those, and of compiled modules, only the names are read.
_NAMES_ONLY = re.compile(r"transformers/models/(?!auto/)\w+/|vllm/third_party/|.*\.so$")
_DEFINED = re.compile(r"^(?:class (\w+)|(\w+) = )", re.M | re.ASCII)
_DEFINITIONS: dict[str, frozenset[str]] = {}  # by checksum
_LISTED: dict[str, str] = {}


def top(key: str) -> str:
    """The name under which a component is imported."""
    return COMPONENTS[key].module or key


@functools.lru_cache(maxsize=1500)
def parse(text: str) -> ast.Module:
    """The tree of a module, empty if it does not parse. Releases share most files, and so their trees."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


class WheelSource:
    """The source of one release."""

    def __init__(self, key: str, wheel: DistributionFiles, date: str = "", withdrawn: bool = False) -> None:
        self.key, self.version, self.date, self.withdrawn = key, wheel.version, date, withdrawn
        self.metadata = wheel.metadata
        self._wheel = wheel

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Each module's file. A namespace package has none."""
        found: dict[str, str] = {}
        for path in self._wheel.paths:
            if not (path.startswith(f"{top(self.key)}/") and path.endswith((".py", ".so"))):
                continue
            module = path.partition(".")[0].removesuffix("/__init__").replace("/", ".")
            if "/__init__." in path or not found.get(module):
                found[module] = path
            while (module := module.rpartition(".")[0]) and module not in found:
                found[module] = ""
        return found

    def entry_points(self, group: str) -> list[str]:
        """Each as "module:name"."""
        return list(self.metadata.entry_points.get(group, {}).values())

    def is_package(self, module: str) -> bool:
        return "/__init__." in self.files.get(module, "")

    def is_listed(self, module: str) -> bool:
        """Whether `text` gives only the names that the module defines."""
        return bool(_NAMES_ONLY.match(self.files.get(module, "")))

    def checksum(self, module: str) -> str:
        return self._wheel.file_key(self.files[module])

    def definitions(self, module: str) -> frozenset[str]:
        """The classes and functions that are defined at a module's left margin."""
        if not self.files[module]:
            return frozenset()
        if (key := self.checksum(module)) not in _DEFINITIONS:
            _DEFINITIONS[key] = frozenset(
                re.findall(r"\n(?:class|def|async def) (\w+)", f"\n{self.text(module)}")
            )
        return _DEFINITIONS[key]

    def text(self, module: str) -> str:
        path = self.files.get(module, "")
        if not path.endswith(".py"):
            return ""
        if not self.is_listed(module):
            return self._wheel.read(path).decode(errors="replace")
        if (key := self.checksum(module)) not in _LISTED:
            source = self._wheel.read(path).decode(errors="replace")
            _LISTED[key] = " ".join(map("".join, _DEFINED.findall(source)))
        return _LISTED[key]
