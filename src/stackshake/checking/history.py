"""The nearest releases of a package that have a name which the given release lacks."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from stackshake.analysis.run import offers
from stackshake.analysis.wheels import Wheel, open_release
from stackshake.checking.model import Finding
from stackshake.checking.releases import parsed
from stackshake.checking.settling import Settled
from stackshake.errors import RunnerError
from stackshake.locking.environment import indexes_for
from stackshake.locking.index_client import IndexClient
from stackshake.locking.lockfile import Target
from stackshake.results.versions import package_key
from stackshake.util.progress import Progress
from stackshake.util.versions import first_passing

_MOST_NAMES = 8  # each takes a look into about ten releases


def with_history(
    findings: Sequence[Finding], settled: Settled, offline: bool, progress: Progress
) -> list[Finding]:
    """The findings, with the last or else the first release that has each missing name."""
    wanting = [finding for finding in findings if _lacks_history(finding, settled)][:_MOST_NAMES]
    if not wanting:
        return list(findings)
    target = Target(python=".".join(settled.python.split(".")[:2]), arch=settled.setup.arch)
    client = IndexClient(indexes_for(settled.file, target) if settled.file else None, offline=offline)

    @functools.cache
    def opened(name: str, version: str) -> Wheel:
        return open_release(client, name, version, target.python, target.arch)

    def has_name(finding: Finding, version: str) -> bool:
        return bool(offers(opened(finding.provider or "", version), finding.symbol))

    found = {}
    with progress.task("find the releases that have the missing names") as task:
        for finding in wanting:
            task.update(finding.symbol)
            provider, test = finding.provider or "", functools.partial(has_name, finding)
            try:
                older, newer = _neighbours(client, provider, settled.versions[package_key(provider)], target)
                last = first_passing(older, test)
                first = "" if last else first_passing(newer, test)
            except RunnerError:
                continue  # the break stands without its history
            if last or first:
                when = f"last in {provider} {last}" if last else f"first in {provider} {first}"
                found[finding] = replace(
                    finding, last_with=last, first_with=first, detail=f"{finding.detail} ({when})"
                )
    return [found.get(finding, finding) for finding in findings]


def _lacks_history(finding: Finding, settled: Settled) -> bool:
    if finding.warning or finding.last_with or finding.first_with or finding.side != settled.name:
        return False
    is_name = (
        finding.basis == "source" and finding.kind in ("import", "attribute") and finding.line is not None
    )
    return is_name and package_key(finding.provider or "") in settled.versions


def _neighbours(client: IndexClient, name: str, version: str, target: Target) -> tuple[list[str], list[str]]:
    """The older and the newer final releases that have a wheel, each nearest first."""
    given = parsed(version)
    if not given:
        return [], []
    usable = [
        release.version
        for release in client.releases(name)
        if not release.yanked and not release.version.is_prerelease and not release.version.local
        if (file := release.file_for(target)) and not file.is_source
    ]
    return [str(one) for one in reversed(usable) if one < given], [str(one) for one in usable if one > given]
