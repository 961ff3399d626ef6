"""api_index.zip, whose format is described in src/stackshake/catalogue/api_index.py."""

import functools
import io
import json
import multiprocessing
import pickle
import sys
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackshake import analysis, frameworks
from stackshake.analysis.index import clients, routes
from stackshake.analysis.index.needs import Imports, Needs
from stackshake.analysis.index.releases import ENGINE, ReleaseFiles, declared, other_ranges, top
from stackshake.analysis.wheels import open_file
from stackshake.catalogue import api_index
from stackshake.catalogue.components import distribution
from stackshake.frameworks import FRAMEWORKS
from stackshake.locking.index_client import IndexClient, ListedRelease
from stackshake.locking.lockfile import Target
from stackshake.settings import CORES, cache_folder
from stackshake.util.files import digest, write_atomic

# Each package's first indexed release. ms-swift 3.4 may run on TRL 0.15.
FIRST = {"trl": "0.15", "ms_swift": "3.4", "verl": "0.4", "vllm": "0.6", "transformers": "4.45"}
WHEELS: dict[str, list[ReleaseFiles]] = {}  # filled before the workers fork
Index = dict[str, dict[str, dict[str, Any]]]  # by package and version


def open_releases(client: IndexClient, key: str) -> list[ReleaseFiles]:
    """Each final release that has a wheel for x86_64 Linux, oldest first, with its source in the cache."""

    def opened(release: ListedRelease) -> ReleaseFiles | None:
        file = release.file_for(Target(python="3.12", arch="x86_64", glibc="2.45"))
        if not file or file.is_source:
            return None
        source = ReleaseFiles(key, open_file(client, file), file.uploaded[:10], file.yanked)
        source.text(top(key))  # the workers must not share the connections of this process
        return source

    wanted = [
        release
        for release in client.releases(distribution(key))
        if release.version >= Version(FIRST[key]) and not release.version.is_prerelease
    ]
    with ThreadPoolExecutor(4) as pool:
        return [source for source in pool.map(opened, wanted) if source]


def read_release(key: str, place: int) -> tuple[dict[str, Any], dict[str, dict[str, Imports]]]:
    """A release's entry, and by framework and role what it imports of those that it builds on."""
    wheel = WHEELS[key][place]
    required, extra = declared(wheel)
    entry = {"date": wheel.date, "withdrawn": wheel.withdrawn, "requires": required, "extras": extra}
    entry["other_ranges"] = other_ranges(wheel)
    if key not in FRAMEWORKS:
        return entry, {}
    print(f"reading {key} {wheel.version}", file=sys.stderr)
    needs = Needs(wheel, WHEELS)
    if key == ENGINE:
        return entry | {"needs": needs.of_engine()}, {}
    entry |= {
        "needs": needs.of_entry_points(),
        "undeclared": needs.undeclared(),
        "client": clients.client(wheel, WHEELS),
        "routes": routes.server(wheel),
    }
    imports = {other: needs.imports_of(other) for other in FRAMEWORKS[key].builds_on if other != ENGINE}
    names = {
        other: {role: _name(role, listed) for role, listed in roles.items()}
        for other, roles in imports.items()
    }
    return entry | {"imports": names}, imports


def read_as_imported(key: str, place: int, lists: list[tuple[str, Imports]]) -> dict[str, Any]:
    wheel = WHEELS[key][place]
    print(f"reading {key} {wheel.version}, as others import it", file=sys.stderr)
    needs = Needs(wheel, WHEELS)
    return {
        _name(role, imports): found for role, imports in lists if (found := needs.of_imports(role, imports))
    }


def remembered(folder: Path, read: Callable[..., Any], key: str, place: int, *more: Any) -> Any:
    """The result of `read`, kept so that a run that was stopped goes on where it was."""
    names = sorted(_name(role, imports) for lists in more for role, imports in lists)
    path = folder / f"{read.__name__}-{key}-{WHEELS[key][place].version}-{digest(names)[:8]}"
    if not path.exists():
        write_atomic(path, pickle.dumps(read(key, place, *more)))
    return pickle.loads(path.read_bytes())


def read_all(run: Callable[..., Iterable[Any]]) -> Index:
    """The entry of every release. `run` is `map`, or a pool's."""
    index: Index = {key: {} for key in WHEELS}
    # By framework: each list of imports that others make of it, with the ranges that those accept.
    imported: dict[str, dict[tuple[str, Imports], set[str]]] = defaultdict(dict)
    tasks = [(key, place) for key, wheels in WHEELS.items() for place in range(len(wheels))]
    for (key, place), (entry, imports) in zip(
        tasks, run(read_release, *zip(*tasks, strict=True)), strict=True
    ):
        index[key][WHEELS[key][place].version] = entry
        for other, roles in imports.items():
            for role, listed in roles.items():
                imported[other].setdefault((role, listed), set()).add(entry["requires"].get(other, ""))
    for key, lists in imported.items():
        wanted = [
            [
                listed
                for listed, ranges in lists.items()
                if any(version in SpecifierSet(text) for text in ranges)
            ]
            for version in index[key]
        ]
        found = run(read_as_imported, [key] * len(wanted), range(len(wanted)), wanted)
        for entry, needs in zip(index[key].values(), found, strict=True):
            entry["needs_of_imports"] = needs
    all_clients = (
        client
        for releases in index.values()
        for entry in releases.values()
        for client in entry.get("client", ())
    )
    called = sorted({route for client in all_clients for route in client["requests"]})
    for wheel in WHEELS.get(ENGINE, ()):
        index[ENGINE][wheel.version]["routes"] = routes.engine_server(wheel, called)
    return index


def _name(role: str, imports: Imports) -> str:
    return digest(role, [(path, sorted(names)) for path, names in imports])[:8]


def _lists_of_needs(entry: dict[str, Any]) -> list[list[Any]]:
    return [entry.get("needs", []), *entry.get("needs_of_imports", {}).values()]


def shipped() -> Index:
    index = {}
    with zipfile.ZipFile(api_index.PATH) as archive:
        for member in archive.namelist():
            data = json.loads(archive.read(member))
            for entry in data["releases"].values():
                for needs in _lists_of_needs(entry):
                    needs[:] = [data["needs"][number] for number in needs]
            index[member.removesuffix(".json")] = data["releases"]
    return index


def encode(index: Index) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, releases in index.items():
            # Most needs last for many releases, and are written once.
            table: dict[str, int] = {}
            for entry in releases.values():
                for needs in _lists_of_needs(entry):
                    needs[:] = [
                        table.setdefault(json.dumps(need, sort_keys=True), len(table)) for need in needs
                    ]
            text = json.dumps(
                {"needs": list(map(json.loads, table)), "releases": releases}, separators=(",", ":")
            )
            archive.writestr(zipfile.ZipInfo(f"{key}.json"), text, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()


def build(client: IndexClient, again: Collection[str]) -> bytes:
    """The whole index. With `again`, the shipped one with only those releases read anew."""
    WHEELS.update({key: open_releases(client, key) for key in FIRST})
    if again:
        index = shipped()
        for key, wheels in WHEELS.items():
            wheels[:] = [wheel for wheel in wheels if wheel.version in index[key]]
        for key, wheels in WHEELS.items():
            for place, wheel in enumerate(wheels):
                if key in again or f"{key}=={wheel.version}" in again:
                    index[key][wheel.version] |= read_release(key, place)[0]
        return encode(index)

    code = (Path(__file__).parent, Path(analysis.__file__).parent, Path(frameworks.__file__).parent)
    sources = [path.read_text(encoding="utf-8") for folder in code for path in sorted(folder.rglob("*.py"))]
    listed = [(wheel.key, wheel.version, wheel.withdrawn) for wheels in WHEELS.values() for wheel in wheels]
    readings = cache_folder("index", "readings", digest(sources, listed)[:12])
    with ProcessPoolExecutor(min(4, CORES), multiprocessing.get_context("fork")) as pool:
        # Neighbouring releases share most files, which one process then parses once.
        def run(read: Callable[..., Any], *columns: Iterable[Any]) -> Iterable[Any]:
            return pool.map(functools.partial(remembered, readings, read), *columns, chunksize=8)

        return encode(read_all(run))
