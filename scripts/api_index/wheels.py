"""The Python files of a release, fetched once from its wheel and kept as a small zip file."""

import ast
import configparser
import functools
import io
import re
import zipfile
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path

from remote_wheel import open_wheel

from stackshake.util.files import write_atomic

# Most of transformers is models. Of those, and of compiled modules, only the names are kept.
_NAMES_ONLY = re.compile(r"transformers/models/(?!auto/)\w+/|vllm/third_party/|.*\.so$")
_DEFINED = re.compile(rb"^(?:class (\w+)|(\w+) = )", re.M)
_DEFINITIONS: dict[str, frozenset[str]] = {}  # by checksum


def fetch(url: str, top: str, target: Path) -> None:
    """Keep the metadata and the package `top`. A file of which only names are kept ends in .listed."""
    wheel, buffer = open_wheel(url), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as kept:
        for info in sorted(wheel.infolist(), key=lambda info: info.header_offset):
            name = info.filename
            if listing := re.fullmatch(r"[^/]+\.dist-info/(METADATA|entry_points)(\.txt)?", name):
                kept.writestr(listing[1], wheel.read(info))
            elif not (name.startswith(f"{top}/") and name.endswith((".py", ".so"))):
                continue
            elif _NAMES_ONLY.match(name):
                found = _DEFINED.findall(wheel.read(info)) if name.endswith(".py") else []
                kept.writestr(f"{name}.listed", b" ".join(map(b"".join, found)))
            else:
                kept.writestr(name, wheel.read(info))
    write_atomic(target, buffer.getvalue())


@functools.lru_cache(maxsize=1500)
def parse(text: str) -> ast.Module:
    """Releases share most files, and so their trees."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


class Wheel:
    """One release's modules, by their dotted names."""

    def __init__(self, key: str, version: str, date: str, withdrawn: bool, path: Path) -> None:
        self.key, self.version, self.date, self.withdrawn = key, version, date, withdrawn
        self.path = path

    @functools.cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Each module's file. A namespace package has none."""
        found: dict[str, str] = {}
        for name in self._archive.namelist():
            module = name.partition(".")[0].removesuffix("/__init__").replace("/", ".")
            if "/__init__." in name or not found.get(module):
                found[module] = name
            while (module := module.rpartition(".")[0]) and module not in found:
                found[module] = ""
        return found

    @functools.cached_property
    def metadata(self) -> Message:
        return HeaderParser().parsestr(self.text("METADATA"))

    def entry_points(self, group: str) -> list[str]:
        """Each as "module:name"."""
        groups = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
        groups.read_string(self.text("entry_points"))
        return list(groups[group].values()) if group in groups else []

    def is_package(self, module: str) -> bool:
        return "/__init__." in self.files.get(module, "")

    def is_listed(self, module: str) -> bool:
        return self.files.get(module, "").endswith(".listed")

    def checksum(self, module: str) -> str:
        info = self._archive.getinfo(self.files[module])
        return f"{info.filename} {info.CRC} {info.file_size}"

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
        name = self.files.get(module)
        return self._archive.read(name).decode(errors="replace") if name else ""
