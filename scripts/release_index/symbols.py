"""torch_symbols.zip, whose format is described in src/stackshake/catalogue/torch_symbols.py."""

import sys
from collections.abc import Collection

from packaging.version import Version

from release_index.facts import wheel_for
from stackshake.analysis.native_facts import read_torch_symbols, torch_build_key
from stackshake.analysis.wheels import open_file
from stackshake.catalogue import torch_symbols
from stackshake.locking.index_client import IndexClient
from stackshake.locking.lockfile import Target

FIRST = Version("2.1")
PYTHON = "3.11"  # whose wheel is read, where a release has one


def build(client: IndexClient, again: Collection[str]) -> bytes:
    """The shipped symbols with those of the releases that they lack, and of those in `again`."""
    builds = {key: build for key in torch_symbols.versions() if (build := torch_symbols.indexed(key))}
    known = {build.version for build in builds.values()}
    for release in client.releases("torch"):
        version, file = str(release.version), wheel_for(release, "x86_64")
        is_wanted = version not in known or f"torch=={version}" in again or "torch" in again
        if not file or release.version < FIRST or not is_wanted:
            continue
        print(f"reading the symbols of torch {version}", file=sys.stderr)
        wheel = open_file(client, release.file_for(Target(python=PYTHON, arch="x86_64")) or file)
        builds[torch_build_key(wheel, "x86_64")] = read_torch_symbols(wheel)
    return torch_symbols.encode(dict(sorted(builds.items(), key=lambda pair: Version(pair[1].version))))
