"""Which probes apply to a cell, and what keeps one that applies from running."""

from collections.abc import Mapping

from stackshake.catalogue.probes import ProbeSpec
from stackshake.probing.fork_server import ForkServer, Sides
from stackshake.results.model import ProbeResult
from stackshake.util.versions import numbers


def applies(probe: ProbeSpec, sides: Sides) -> bool:
    """Whether the probe is for this kind of cell, and each side has the packages that its role needs."""
    return ("stack" if "stack" in sides else "pair") in probe.kinds and all(
        all(map(side.has, probe.of_role(role).packages)) and not _predates(side, probe)
        for role, side in sides.items()
    )


def obstacle(probe: ProbeSpec, sides: Sides, results: Mapping[str, ProbeResult]) -> ProbeResult | None:
    """The result of a probe that cannot run: what it depends on has failed, or its code was not found."""
    cause = None
    if any({"torch", *probe.of_role(role).packages} & set(side.broken) for role, side in sides.items()):
        cause = "imports"
    for result in [results[name] for name in probe.needs if name in results]:
        cause = cause or (result.name if result.status == "fail" else result.blocked_by)
    if cause:
        return ProbeResult(name=probe.name, status="untested", detail=f"{cause} failed", blocked_by=cause)
    for role, side in sides.items():
        if _lacks_code(side, probe):
            owner = ", ".join(f"{key} {side.version(key)}".strip() for key in probe.of_role(role).packages)
            detail = f"its code was not found where it is expected in the {role}'s {owner}"
            return ProbeResult(name=probe.name, status="untested", detail=detail)
    return None


def _lacks_code(side: ForkServer, probe: ProbeSpec) -> bool:
    return probe.feature and probe.name not in side.inventory["features"]


def _predates(side: ForkServer, probe: ProbeSpec) -> bool:
    """Whether a side is known to be older than the probe. Only that excuses missing code."""
    # A build from a checkout without tags calls itself 0.1.devN, whatever its age.
    dated = {key: numbers(side.version(key)) for key in probe.since if ".dev" not in side.version(key)}
    return _lacks_code(side, probe) and any(() < dated[key] < numbers(probe.since[key]) for key in dated)
