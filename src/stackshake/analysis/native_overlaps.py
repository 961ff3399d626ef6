"""Distributions that install different content at the same path, so that the last one installed wins."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackshake.analysis.files import DistributionFiles, SitePackages
from stackshake.analysis.kept import kept

_LIBRARY = re.compile(r".*\.so(\.\d+)*")
# Many wheels ship these by mistake, and nothing imports them.
_STRAY = re.compile(r"(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|samples?|build|bin)/")
_SMALLEST_PACKAGE = 1024  # bytes; a shorter __init__.py only marks a folder that several wheels share


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """Two distributions that overwrite each other's code."""

    packages: tuple[str, str]
    paths: tuple[str, ...]  # compiled libraries first


def find_overlaps(environment: SitePackages) -> list[Overlap]:
    """Each pair of distributions that hold the same library or module with different content."""
    return kept(environment, "overlaps", list[Overlap], lambda: _overlaps(environment))


def _overlaps(environment: SitePackages) -> list[Overlap]:
    paths: dict[tuple[str, str], list[str]] = {}
    for root in dict.fromkeys(source.root for source in environment.distributions.values()):
        for path, holders in _shared_files(environment, root, ""):
            for first, second in itertools.combinations(sorted(holders, key=lambda holder: holder.name), 2):
                if _differ(first, second, path):
                    paths.setdefault((first.name, second.name), []).append(path)
    return [
        Overlap(
            packages=pair, paths=tuple(sorted(found, key=lambda path: (not _LIBRARY.fullmatch(path), path)))
        )
        for pair, found in sorted(paths.items())
    ]


def _shared_files(
    environment: SitePackages, root: str, folder: str
) -> Iterator[tuple[str, Sequence[DistributionFiles]]]:
    for name, listed in environment.listing(root, folder).items():
        path = f"{folder}/{name}".lstrip("/")
        holders = [holder for holder in listed if environment.distributions.get(holder.name) is holder]
        if len(holders) < 2 or _STRAY.match(path):
            continue
        if name.endswith("/"):
            yield from _shared_files(environment, root, path[:-1])
        elif name.endswith(".py") or _LIBRARY.fullmatch(name):
            yield path, holders


def _differ(first: DistributionFiles, second: DistributionFiles, path: str) -> bool:
    # A lone module at the top is mostly a build script, unless a distribution is named after it.
    if "/" not in path and not any(path.partition(".")[0].lower() in one.name for one in (first, second)):
        return False
    if path.endswith("/__init__.py") and max(first.size(path), second.size(path)) < _SMALLEST_PACKAGE:
        return False
    checksums = first.checksum(path), second.checksum(path)
    return all(checksums) and checksums[0] != checksums[1]
