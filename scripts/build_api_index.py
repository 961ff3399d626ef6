"""Write the index of needs and routes that `stackshake check` reads, from the real wheels.

    python scripts/build_api_index.py [--cache DIR] [--jobs N]

Only the Python files of each wheel are fetched, and kept in the cache: about 800 MB. None of them is run.
The format is described in src/stackshake/catalogue/api_index.py.
"""

import argparse
import functools
import gc
import io
import json
import multiprocessing
import os
import pickle
import re
import sys
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import platformdirs
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from remote_wheel import configured_index, project_files

from stackshake import frameworks
from stackshake.catalogue.components import distribution
from stackshake.frameworks import FRAMEWORKS
from stackshake.util.files import digest, write_atomic
from stackshake.util.resources import PROBES

sys.path.insert(0, str(PROBES))
from api_index import routes
from api_index.needs import Imports, Needs, declared, other_ranges, top
from api_index.reader import ENGINE
from api_index.wheels import Wheel, fetch

OUTPUT = Path(__file__).resolve().parents[1] / "src/stackshake/catalogue/api_index.zip"
# Each package's first indexed release. ms-swift 3.4 may run on TRL 0.15.
FIRST = {"trl": "0.15", "ms_swift": "3.4", "verl": "0.4", "vllm": "0.6", "transformers": "4.45"}
WHEELS: dict[str, list[Wheel]] = {}  # filled before the workers fork


def fetch_releases(index: str, key: str, cache: Path) -> list[Wheel]:
    """Each final release that has a wheel for x86_64 Linux, oldest first."""
    files = {}
    for file in project_files(index, distribution(key)):
        if re.search(r"(linux.*x86_64.*|-any)\.whl$", file["filename"]):
            files[Version(file["filename"].split("-")[1])] = file

    def fetched(version: Version) -> Wheel:
        path, file = cache / "wheels" / f"{key}-{version}.zip", files[version]
        if not path.exists():
            fetch(file["url"], top(key), path)
        return Wheel(key, str(version), (file.get("upload-time") or "")[:10], bool(file.get("yanked")), path)

    wanted = (each for each in sorted(files) if each >= Version(FIRST[key]) and not each.is_prerelease)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(fetched, wanted))


def read_release(key: str, place: int) -> tuple[dict[str, Any], dict[str, dict[str, Imports]]]:
    """Its entry, and by framework and role what it imports of those that it builds on."""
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
        "client": routes.client(wheel, WHEELS),
        "routes": routes.server(wheel),
    }
    imports = {other: needs.imports_of(other) for other in FRAMEWORKS[key].builds_on if other != ENGINE}
    names = {
        other: {role: _name(role, each) for role, each in roles.items()} for other, roles in imports.items()
    }
    return entry | {"imports": names}, imports


def read_as_imported(key: str, place: int, lists: list[tuple[str, Imports]]) -> dict[str, Any]:
    wheel = WHEELS[key][place]
    print(f"reading {key} {wheel.version}, as others import it", file=sys.stderr)
    needs = Needs(wheel, WHEELS)
    return {_name(*each): found for each in lists if (found := needs.of_imports(*each))}


def remembered(folder: Path, read: Callable[..., Any], key: str, place: int, *more: Any) -> Any:
    """So that a run that was stopped goes on where it was."""
    names = sorted(_name(*each) for lists in more for each in lists)
    path = folder / f"{read.__name__}-{key}-{WHEELS[key][place].version}-{digest(names)[:8]}"
    if not path.exists():
        write_atomic(path, pickle.dumps(read(key, place, *more)))
    return pickle.loads(path.read_bytes())


def build(run: Callable[..., Iterable[Any]]) -> dict[str, dict[str, dict[str, Any]]]:
    """`run` is `map`, or a pool's."""
    index: dict[str, dict[str, dict[str, Any]]] = {key: {} for key in WHEELS}
    # By framework: each list of imports that others make of it, with the ranges that those accept.
    imported: dict[str, dict[tuple[str, Imports], set[str]]] = defaultdict(dict)
    tasks = [(key, place) for key, wheels in WHEELS.items() for place in range(len(wheels))]
    for (key, place), (entry, imports) in zip(
        tasks, run(read_release, *zip(*tasks, strict=True)), strict=True
    ):
        index[key][WHEELS[key][place].version] = entry
        for other, roles in imports.items():
            for each in roles.items():
                imported[other].setdefault(each, set()).add(entry["requires"].get(other, ""))
    for key, lists in imported.items():
        wanted = [
            [each for each, ranges in lists.items() if any(version in SpecifierSet(text) for text in ranges)]
            for version in index[key]
        ]
        found = run(read_as_imported, [key] * len(wanted), range(len(wanted)), wanted)
        for entry, needs in zip(index[key].values(), found, strict=True):
            entry["needs_of_imports"] = needs
    clients = (
        each for releases in index.values() for entry in releases.values() for each in entry.get("client", ())
    )
    called = sorted({route for each in clients for route in each["requests"]})
    for wheel in WHEELS.get(ENGINE, ()):
        index[ENGINE][wheel.version]["routes"] = routes.engine_server(wheel, called)
    return index


def _name(role: str, imports: Imports) -> str:
    return digest(role, [(path, sorted(names)) for path, names in imports])[:8]


def write(index: dict[str, dict[str, dict[str, Any]]], output: Path) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, releases in index.items():
            # Most needs last for many releases, and are written once.
            table: dict[str, int] = {}
            for entry in releases.values():
                for needs in (entry.get("needs", []), *entry.get("needs_of_imports", {}).values()):
                    needs[:] = [table.setdefault(json.dumps(need), len(table)) for need in needs]
            text = json.dumps(
                {"needs": list(map(json.loads, table)), "releases": releases}, separators=(",", ":")
            )
            archive.writestr(zipfile.ZipInfo(f"{key}.json"), text, zipfile.ZIP_DEFLATED, 9)
    write_atomic(output, buffer.getvalue())
    print(f"{output}: {sum(map(len, index.values()))} releases, {buffer.tell() / 1e3:.0f} kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("stackshake-index"))
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # old sources hold invalid escapes
    sys.setrecursionlimit(10_000)  # each import of a chain takes a dozen frames
    gc.set_threshold(1_000_000)  # the trees of many files live long, and are not worth searching
    index = configured_index()
    WHEELS.update({key: fetch_releases(index, key, options.cache) for key in FIRST})
    code = (Path(__file__).with_name("api_index"), PROBES / "inside/checks", Path(frameworks.__file__).parent)
    sources = [path.read_text(encoding="utf-8") for each in code for path in sorted(each.rglob("*.py"))]
    listed = [(each.key, each.version, each.withdrawn) for wheels in WHEELS.values() for each in wheels]
    folder = options.cache / "readings" / digest(sources, listed)[:12]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        # Neighbouring releases share most files, which one process then parses once.
        def run(read: Callable[..., Any], *columns: Iterable[Any]) -> Iterable[Any]:
            return pool.map(functools.partial(remembered, folder, read), *columns, chunksize=8)

        write(build(run), OUTPUT)


if __name__ == "__main__":
    main()
