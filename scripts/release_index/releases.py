"""release_index.zip, whose format is described in src/stackshake/catalogue/release_index.py."""

import io
import json
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from packaging.version import Version

from release_index.facts import PACKAGES, main_file, read_release
from stackshake.catalogue import release_index
from stackshake.locking.index_client import IndexClient, ListedRelease

_KINDS = ("frames", "logs", "symbols")
Records = dict[tuple[str, str], dict[str, Any]]  # by package and version


def build(client: IndexClient, again: Collection[str]) -> bytes:
    """The shipped index with the releases that it lacks, and with those in `again` read anew."""
    shipped = _shipped()

    def record_of(package: str, release: ListedRelease) -> dict[str, Any]:
        record = shipped.get((package, str(release.version)))
        if not record or f"{package}=={release.version}" in again or package in again:
            print(f"reading {package} {release.version}", file=sys.stderr)
            record = read_release(client, package, release)
        tags = {tag for file in release.files for tag in re.findall(r"-cp3(\d+)-cp.*linux", file.filename)}
        return {
            "date": f"{release.uploaded:%F}" if release.uploaded else "",
            **record,
            "pythons": [f"3.{minor}" for minor in sorted(map(int, tags))],
            "withdrawn": release.yanked,
        }

    with ThreadPoolExecutor(4) as pool:
        futures = {
            (package, str(release.version)): pool.submit(record_of, package, release)
            for package, (first, _) in PACKAGES.items()
            for release in client.releases(package)
            if release.version >= Version(first) and main_file(release)
        }
    # A release that was deleted from the index stays, as reports still name it.
    return _encode(shipped | {key: future.result() for key, future in futures.items()})


def _shipped() -> Records:
    records: Records = {}
    with zipfile.ZipFile(release_index.PATH) as archive:
        for package, releases in json.loads(archive.read("releases.json")).items():
            for version, entry in releases.items():
                records[package, version] = entry | {kind: {} for kind in _KINDS}
        for member in set(archive.namelist()) - {"releases.json"}:
            package, kind, name = member.split("/", 2)
            for versions, content in release_index.variants(package, kind, name):
                for version in versions:
                    records[package, version][kind][name] = content
    return records


def _encode(records: Records) -> bytes:
    releases: dict[str, dict[str, Any]] = defaultdict(dict)
    members: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for package, version in sorted(records, key=lambda key: (list(PACKAGES).index(key[0]), Version(key[1]))):
        record = records[package, version]
        releases[package][version] = {key: record[key] for key in ("date", "pins", "pythons", "withdrawn")}
        for kind in _KINDS:
            for name, content in record[kind].items():
                text = json.dumps(content, separators=(",", ":"), sort_keys=True)
                members[f"{package}/{kind}/{name}"][text].append(version)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("releases.json"), json.dumps(releases), zipfile.ZIP_DEFLATED)
        for name, variants in sorted(members.items()):
            lines = "".join(f"{' '.join(versions)}\t{text}\n" for text, versions in variants.items())
            archive.writestr(zipfile.ZipInfo(name), lines, zipfile.ZIP_DEFLATED, 9)
    return buffer.getvalue()
