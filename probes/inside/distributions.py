"""The installed distributions: their versions, files and import names. Nothing is imported."""

from __future__ import annotations

import functools
import glob
import importlib.util
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path, PurePosixPath

from inside import system

# Folders that wheels install by accident, beside the package itself.
_STRAY = re.compile(r"(tests?|testing|docs?|examples?|benchmarks?|scripts?|tools?|build|setup|conftest)$")


@dataclass(frozen=True)
class Distribution:
    """One installed package and its metadata."""

    name: str  # normalised
    version: str
    info: Path  # its .dist-info or .egg-info

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def root(self) -> Path:
        return self.info.parent

    @property
    def requires(self) -> list[str]:
        return metadata.PathDistribution(self.info).requires or []

    @functools.cached_property
    def files(self) -> list[str]:
        """Relative to `root`. An editable install lists none of its code."""
        return [line.rsplit(",", 2)[0].strip('"') for line in system.read(self.info / "RECORD").splitlines()]

    @functools.cached_property
    def modules(self) -> list[str]:
        """What it gives to import, its main package first. In a shared namespace, only its own part."""
        # A .pth file may put one of its folders on the path, and its packages are then named from there.
        inner = [
            f"{os.path.relpath(entry, self.root)}/" for entry in sys.path if entry.startswith(f"{self.root}/")
        ]
        code = [
            PurePosixPath(file.removeprefix(max(filter(file.startswith, inner), key=len, default="")))
            for file in self.files
            if file.endswith((".py", ".so"))
        ]
        packages = {path.parent.parts for path in code if path.name == "__init__.py"}
        sizes: Counter[str] = Counter()
        for path in code:
            parts = (*path.parent.parts, path.name.partition(".")[0])
            depth = next((n for n in range(1, len(parts)) if parts[:n] in packages), None)
            if depth or len(parts) == 1 or (path.suffix == ".py" and not packages):
                # Folders without any __init__.py are a namespace package, which imports as a whole.
                sizes[".".join(parts[: depth or 1])] += 1
        names = [name for name in sizes if _is_public(name) or normalise(name) == self.name]
        if not names:
            listed = system.read(self.info / "top_level.txt").split() or [self.name.replace("-", "_")]
            names = [name for name in listed if _is_public(name) and source_of(name)]
        return sorted(names, key=lambda name: (normalise(name) != self.name, -sizes[name], name))


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _is_public(module: str) -> bool:
    valid = all(part.isidentifier() for part in module.split("."))
    return valid and not module.startswith("_") and not _STRAY.match(module)


@functools.cache
def installed() -> dict[str, Distribution]:
    """Every distribution by its normalised name. Of two copies, the one that is first on the path."""
    found: dict[str, Distribution] = {}
    for folder in map(glob.escape, sys.path):
        infos = [*sorted(glob.glob(os.path.join(folder, "*-info"))), *glob.glob(f"{folder}/EGG-INFO")]
        for info in map(Path, infos):
            # importlib.metadata would parse each whole description, which takes ten times as long.
            text = system.read(info / "METADATA") or system.read(info / "PKG-INFO") or system.read(info)
            name, version = (re.search(rf"^{field}: *(\S+)", text, re.M) for field in ("Name", "Version"))
            if name and version:
                found.setdefault(normalise(name[1]), Distribution(normalise(name[1]), version[1], info))
    return found


def source_of(module: str) -> Path | None:
    """A module's file, or a namespace package's folder. Its parents are not imported to find it."""
    top, *rest = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec and not rest and spec.origin:
        return Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or ():
        path = Path(folder, *rest)
        for candidate in (path / "__init__.py", path.with_name(f"{path.name}.py"), path):
            if candidate.exists():
                return candidate
    return None


def is_standard(module: str) -> bool:
    """Whether a module is the standard library's. Python 3.9 cannot tell."""
    return module.partition(".")[0] in getattr(sys, "stdlib_module_names", ())


def owner(module: str) -> str:
    """The name and version of the distribution that holds `module`; failing that, its top-level name."""
    top = module.partition(".")[0]
    if is_standard(top):
        return "Python {}.{}".format(*sys.version_info)
    if normalise(top) in installed():
        return str(installed()[normalise(top)])
    for found in installed().values():
        if any(f"{module}.".startswith(f"{own}.") for own in found.modules):
            return str(found)
    return top
