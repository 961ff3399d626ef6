"""The releases of a package between two of them, from the user's index."""

from packaging.requirements import Requirement
from packaging.version import Version

from stackshake.errors import InputError
from stackshake.locking.index_client import IndexClient
from stackshake.locking.lockfile import Target
from stackshake.util.versions import specifier


def releases_between(client: IndexClient, target: Target, name: str, good: str, bad: str) -> list[str]:
    """The releases from good to bad, both included, that have a wheel for the target and are not yanked.

    Pre-releases count only for vllm-ascend, or if one of the ends is one.
    """
    listed = client.releases(name)
    with_wheel = {
        Version(release.version.public): file
        for release in listed
        if (file := release.file_for(target)) and not file.is_source
    }

    def end(flag: str, version: str) -> Version:
        wanted = Requirement(specifier(name, version)).specifier
        if fitting := list(wanted.filter(with_wheel)):
            return max(fitting, key=lambda release: (not with_wheel[release].yanked, release))
        if any(wanted.contains(release.version, prereleases=True) for release in listed):
            raise InputError(f"{flag} {version}: {name} {version} has no wheel for Python {target.python}")
        raise InputError(f"{flag} {version}: no index has {name} {version}")

    first, last = end("--good", good), end("--bad", bad)
    if first == last:
        raise InputError(f"--good and --bad are the same release, {name} {first}")
    low, high = sorted((first, last))
    # Most of what people run of vllm-ascend are release candidates.
    prereleases = low.is_prerelease or high.is_prerelease or name == "vllm-ascend"
    between = [
        release
        for release, file in with_wheel.items()
        if low < release < high and not file.yanked and (prereleases or not release.is_prerelease)
    ]
    return [str(release) for release in sorted((low, *between, high), reverse=first == high)]
