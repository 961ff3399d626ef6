"""The correction of a resolution that goes years back in one dependency to keep another one new.

Beside an fsspec that today's datasets does not yet allow, uv may settle on a datasets of 2021.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from stackshake.errors import Unbuildable
from stackshake.locking.resolver import ResolvedFile, Resolver, ResolverRequest
from stackshake.matrix.values import package_name

_YEAR = timedelta(days=365)
_MOST_TRIES = 4  # each is a run of the resolver


def without_outdated(
    resolver: Resolver, request: ResolverRequest, releases: dict[str, ResolvedFile], settled: Collection[str]
) -> tuple[ResolverRequest, dict[str, ResolvedFile]]:
    """The request and its resolution, with a lower bound on each outdated dependency that can take one.

    A release is outdated if a newer one was out a year before the request's date.
    """
    if not request.cutoff:
        return request, releases
    year_ago = request.cutoff - _YEAR
    named = {*settled, *request.preferred, *map(package_name, (*request.requirements, *request.overrides))}
    old = [
        name for name in _before(year_ago, releases) if not (name in named or releases[name].pin.is_source)
    ]
    if not old:
        return request, releases
    try:
        then = resolver.resolve(ResolverRequest(requirements=tuple(old), dependencies=False, cutoff=year_ago))
    except Unbuildable:
        return request, releases
    for name in [name for name in old if then[name].version > releases[name].version][:_MOST_TRIES]:
        bound = f"{name}>={then[name].version.public}"
        bounded = replace(request, constraints=(*request.constraints, bound))
        with suppress(Unbuildable):
            found = resolver.resolve(bounded)
            if all(
                found[package].version >= releases[package].version
                for package in _before(year_ago, found)
                if package in releases
            ):
                request, releases = bounded, found
    return request, releases


def _before(time: datetime, releases: Mapping[str, ResolvedFile]) -> list[str]:
    """The packages whose release is older than that, the oldest first."""
    dated = sorted((release.uploaded, name) for name, release in releases.items() if release.uploaded)
    return [name for uploaded, name in dated if uploaded < time]
