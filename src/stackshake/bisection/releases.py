"""The releases of a package between two of them, from the user's index."""

from packaging.version import Version

from stackshake.errors import InputError
from stackshake.locking.conflicts import Conflict
from stackshake.locking.resolver import Resolver
from stackshake.util.versions import specifier


def releases_between(resolver: Resolver, name: str, good: str, bad: str) -> list[str]:
    """The releases from good to bad, both included, that have a wheel for the target and are not yanked.

    Pre-releases count only for vllm-ascend, or if one of the ends is one.
    """
    start, end = _end(resolver, name, "--good", good), _end(resolver, name, "--bad", bad)
    if start == end:
        raise InputError(f"--good and --bad are the same release, {name} {start}")
    low, high = sorted((start, end))
    # Most of what people run of vllm-ascend are release candidates.
    found, pre = [high], low.is_prerelease or high.is_prerelease or name == "vllm-ascend"
    while found[-1] != low:
        # `<` would also hide the pre-releases of its version.
        below = f"<={found[-1]},!={found[-1]}"
        older = _newest(resolver, f"{name}>={low},{below}") or low  # the lower end may be yanked
        # uv offers a pre-release only where nothing else fits.
        candidate = _newest(resolver, f"{name}>={older},!={older},{below}") if pre else None
        found.append(candidate or (older if pre or not older.is_prerelease else low))
    return [str(version) for version in (found if start == high else reversed(found))]


def _newest(resolver: Resolver, requirement: str) -> Version | None:
    try:
        return _public(resolver.release(requirement).pin.version)
    except Conflict:
        return None


def _end(resolver: Resolver, name: str, flag: str, version: str) -> Version:
    try:
        return _public(resolver.release(specifier(name, version)).pin.version)
    except Conflict as conflict:
        raise InputError(f"{flag} {version}: {conflict}") from None


def _public(version: str) -> Version:
    return Version(Version(version).public)
