"""An installed environment, or a plain folder, read from disk. None of its code is run."""

import ast
import csv
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from stackshake.analysis.files import (
    LARGEST_FILE,
    DistributionFiles,
    Metadata,
    SitePackages,
    Unreadable,
    egg_requirements,
    ini_lines,
    parse_metadata,
)
from stackshake.errors import InputError

# It runs without `site`, which would execute .pth files and sitecustomize, so it finds the folders itself.
_DESCRIBE = """
import sys
import json, os, site
folder = os.path.dirname(os.path.abspath(sys.executable))
base, own, shares = [sys.base_prefix, sys.base_exec_prefix], [], True
for config in (os.path.join(folder, "pyvenv.cfg"), os.path.join(os.path.dirname(folder), "pyvenv.cfg")):
    if os.path.isfile(config):
        with open(config, encoding="utf-8", errors="replace") as lines:
            for key, _, value in (line.lower().partition("=") for line in lines):
                if key.strip() == "include-system-site-packages":
                    shares = value.strip() == "true"
        sys.prefix = sys.exec_prefix = os.path.dirname(folder)
        own = site.getsitepackages([sys.prefix])
        break
user = [] if os.environ.get("PYTHONNOUSERSITE") else [site.getusersitepackages()]
sites = own + (user + site.getsitepackages(base) if shares else [])
print(json.dumps({"python": "%d.%d.%d" % sys.version_info[:3], "arch": os.uname().machine, "sites": sites}))
"""
_LARGEST_RECORD = 64 << 20


class Folder(DistributionFiles):
    """A plain folder on sys.path, such as the user's code."""

    def __init__(self, folder: Path | str, name: str = "", version: str = "") -> None:
        self.root, self.name, self.version = os.path.abspath(folder), name, version
        self._names: dict[str, frozenset[str]] = {}

    @property
    def metadata(self) -> Metadata:
        return Metadata()

    def location(self, path: str) -> str:
        """Where a file is on disk."""
        return os.path.join(self.root, path)

    def names_in(self, folder: str) -> Collection[str]:
        if folder not in self._names:
            self._names[folder] = frozenset(self._list(folder))
        return self._names[folder]

    def _list(self, folder: str) -> Iterator[str]:
        try:
            with os.scandir(self.location(folder)) as entries:
                for entry in entries:
                    with suppress(OSError):  # a link to itself
                        if entry.is_file():
                            yield entry.name
                        elif entry.is_dir() and entry.name != "__pycache__":
                            yield f"{entry.name}/"
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise Unreadable(f"cannot list {self.location(folder)}: {error.strerror}") from None

    @functools.cached_property
    def paths(self) -> Collection[str]:
        paths, waiting, seen = [], [""], set()
        while waiting:
            folder = waiting.pop()
            if (real := os.path.realpath(self.location(folder))) in seen:
                continue
            seen.add(real)
            for name in sorted(self.names_in(folder)):
                path = os.path.join(folder, name)
                if name.endswith("/"):
                    waiting.append(path[:-1])
                else:
                    paths.append(path)
        return dict.fromkeys(paths).keys()

    def open(self, path: str) -> IO[bytes]:
        if not self.has(path):
            raise KeyError(path)
        try:
            return open(self.location(path), "rb")
        except OSError as error:
            raise Unreadable(f"cannot read {self.location(path)}: {error.strerror}") from None

    def read(self, path: str) -> bytes:
        if self.size(path) > LARGEST_FILE:
            raise Unreadable(f"{self.location(path)} is over the limit of {LARGEST_FILE >> 20} MiB")
        with self.open(path) as file:
            return file.read()

    def _stat(self, path: str) -> os.stat_result:
        try:
            return os.stat(self.location(path))
        except OSError:
            raise KeyError(path) from None

    def size(self, path: str) -> int:
        return self._stat(path).st_size

    def file_key(self, path: str) -> str:
        stat = self._stat(path)
        return f"{self.location(path)} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns}"


class InstalledDistribution(Folder):
    """A distribution in a site-packages folder. What is on disk counts, whatever its RECORD lists."""

    def __init__(self, info: Path) -> None:
        self.info = info
        self._headers = _text(info / "METADATA") or _text(info / "PKG-INFO") or _text(info)
        stated = dict(reversed(re.findall(r"^(Name|Version): *(\S+)", self._headers, re.M)))
        name, _, version = info.stem.partition("-")
        super().__init__(
            info.parent,
            canonicalize_name(stated.get("Name", name)),
            stated.get("Version", version.partition("-")[0]),
        )
        self._record = _text(info / "RECORD", _LARGEST_RECORD)
        self.top_level = set(re.findall(r'^"?([^/,"\n]+/?)', self._record, re.M)) - {"../", "__pycache__/"}
        if not self._record:
            for module in _text(info / "top_level.txt").split() or [self.name.replace("-", "_")]:
                self.top_level |= {f"{module}/", f"{module}.py"}
        self.shared: set[str] = set()  # top-level folders that other distributions write to as well
        self.elsewhere: dict[str, str] = {}  # top-level names of an editable install, and where they are

    @functools.cached_property
    def metadata(self) -> Metadata:
        metadata = parse_metadata(self._headers, _text(self.info / "entry_points.txt"))
        return replace(
            metadata, requires=metadata.requires or egg_requirements(_text(self.info / "requires.txt"))
        )

    @functools.cached_property
    def recorded(self) -> Mapping[str, str]:
        """The hash that RECORD gives for each path."""
        try:
            return {row[0]: row[1] for row in csv.reader(self._record.splitlines()) if len(row) > 1}
        except csv.Error:
            return {}

    def checksum(self, path: str) -> str | None:
        return self.recorded.get(path) or None

    def location(self, path: str) -> str:
        top, slash, rest = path.partition("/")
        moved = self.elsewhere.get(top) or self.elsewhere.get(f"{top}/")
        return moved + slash + rest if moved else super().location(path)

    def _list(self, folder: str) -> Iterator[str]:
        if not folder:
            yield from self.elsewhere
            for name in self.top_level:
                if os.path.exists(os.path.join(self.root, name)):
                    yield name
        elif f"{folder.partition('/')[0]}/" in self.shared:
            pattern = rf'^"?{re.escape(folder)}/([^/,"\n]+/?)'
            yield from set(re.findall(pattern, self._record, re.M)).intersection(super()._list(folder))
        elif f"{folder.partition('/')[0]}/" in self.names_in(""):
            yield from super()._list(folder)


def _text(path: Path, limit: int = LARGEST_FILE) -> str:
    """A file of metadata, or nothing where there is none."""
    if not os.path.isfile(path):
        return ""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(limit)
    except OSError as error:
        raise Unreadable(f"cannot read {path}: {error.strerror}") from None


def active_interpreter() -> str:
    """The Python of the active virtual or conda environment, else the one on PATH."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (prefix := os.environ.get(variable)) and (found := shutil.which("python", path=f"{prefix}/bin")):
            return found
    if found := shutil.which("python") or shutil.which("python3"):
        return found
    raise InputError("no environment is active and no `python` is on PATH; name one with --python")


def open_installed(interpreter: Path | str | None = None) -> SitePackages:
    """What an interpreter can import. It is given as a path, a command or its environment's folder."""
    given = os.path.expanduser(interpreter or active_interpreter())
    program = shutil.which("python", path=f"{given}/bin") if os.path.isdir(given) else shutil.which(given)
    if not program:
        raise InputError(f"{given} is no Python interpreter, and no environment that has one")
    described = _describe(os.path.abspath(program))
    extra = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    return open_site_folders(
        described["sites"],
        python=described["python"],
        arch=described["arch"].replace("arm64", "aarch64"),
        python_path=extra,
        interpreter=os.path.abspath(program),
    )


def _describe(program: str) -> dict[str, Any]:
    try:
        done = subprocess.run(
            [program, "-I", "-S", "-B", "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
        )
        described: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
        return {key: described[key] for key in ("python", "arch", "sites")}
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
        raise InputError(f"{program} does not answer as a Python 3 interpreter") from None


def open_site_folders(
    sites: Sequence[Path | str],
    *,
    python: str = "{}.{}.{}".format(*sys.version_info),
    arch: str = "x86_64",
    python_path: Sequence[str] = (),
    interpreter: str | None = None,
) -> SitePackages:
    """The distributions in site-packages folders, in those of `python_path`, and where .pth files lead."""
    folders = [Path(os.path.abspath(folder)) for folder in python_path]
    for site in (Path(os.path.abspath(site)) for site in sites):
        folders += [site, *_added_folders(site)]
    sources: list[DistributionFiles] = []
    unread: dict[str, str] = {}
    for folder in dict.fromkeys(folders):
        if folder.is_dir():
            sources += [*_distributions(folder), Folder(folder)]
        elif folder.is_file():
            unread[folder.name] = "it is imported from a zip file"
    sources = _with_editables(sources, unread)
    return SitePackages(sources, python=python, arch=arch, unread=unread, interpreter=interpreter)


def _added_folders(site: Path) -> list[Path]:
    """The folders outside `site` that its .pth files name. SitePackages follows those inside."""
    added = []
    for file in sorted(site.glob("*.pth")):
        for _, line in ini_lines(_text(file)):
            folder = Path(os.path.normpath(site / line))
            inside = not os.path.isabs(line) and site in folder.parents and folder.suffix != ".egg"
            if not inside and os.path.exists(folder):
                added.append(folder)
    return added


def _distributions(folder: Path) -> list[InstalledDistribution]:
    infos = [info for pattern in ("*.dist-info", "*.egg-info", "EGG-INFO") for info in folder.glob(pattern)]
    # pip renames what it is about to remove to ~name, and an interrupted upgrade leaves the older record.
    infos = [info for info in infos if not info.name.startswith("~") and info.exists()]
    infos.sort(key=lambda info: (info.suffix != ".dist-info", -info.stat().st_mtime, info.name))
    found = [InstalledDistribution(info) for info in infos]
    owners: dict[str, list[InstalledDistribution]] = {}
    for distribution in found:
        for name in distribution.top_level:
            owners.setdefault(name, []).append(distribution)
    for name, sharing in owners.items():
        for distribution in sharing:
            if len(sharing) > 1 and distribution.recorded:
                distribution.shared.add(name)
    return sorted(found, key=lambda distribution: distribution.name)


def _with_editables(sources: list[DistributionFiles], unread: dict[str, str]) -> list[DistributionFiles]:
    """The sources, with each editable install pointed at its project."""
    for source in sources:
        if isinstance(source, InstalledDistribution) and (project := _editable_project(source)):
            source.elsewhere = _editable_modules(source, project)
            has_code = any(name.endswith("/") and "." not in name for name in source.names_in(""))
            if not source.elsewhere and not has_code:
                unread[source.name] = f"it is an editable install of {project}, whose modules were not found"
    return sources


def _editable_project(distribution: InstalledDistribution) -> Path | None:
    with suppress(ValueError, LookupError, TypeError):
        origin = json.loads(_text(distribution.info / "direct_url.json"))
        if origin["dir_info"]["editable"]:
            return Path(unquote(urlsplit(origin["url"]).path))
    return None


def _editable_modules(distribution: InstalledDistribution, project: Path) -> dict[str, str]:
    """The top-level names that an editable install provides, and where each is on disk."""
    places: dict[str, str] = {}
    for name in sorted(distribution.top_level):
        text = _text(Path(distribution.root, name))
        if name.endswith(".pth"):
            for _, line in ini_lines(text):
                if os.path.isabs(line):
                    places |= {entry.removesuffix(".py"): f"{line}/{entry}" for entry in _modules_in(line)}
        elif mapping := re.search(r"^MAPPING\b[^=\n]*= (\{.*\})$", text, re.M):  # setuptools' import hook
            with suppress(ValueError, SyntaxError, TypeError):
                places |= ast.literal_eval(mapping[1])
    if not places:  # another back end's import hook
        name = distribution.name.replace("-", "_")
        for folder in (".", "python", "src"):
            if (project / folder / name).is_dir():
                places[name] = str(project / folder / name)
    modules = {}
    for name, place in places.items():
        if "." not in name and os.path.isdir(place):
            modules[f"{name}/"] = place
        elif "." not in name and os.path.isfile(file := f"{place.removesuffix('.py')}.py"):
            modules[f"{name}.py"] = file
    return modules


def _modules_in(folder: str) -> list[str]:
    """The regular packages and modules directly in a folder."""
    listing = Folder(folder)
    names = listing.names_in("")
    packages = [name[:-1] for name in names if name.endswith("/") and listing.has(f"{name}__init__.py")]
    return packages + [name for name in names if name.endswith(".py")]
