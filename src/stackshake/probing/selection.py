"""Which probes apply to a cell, and what keeps one that applies from running."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stackshake.catalogue import components
from stackshake.catalogue.probes import ProbeSpec, RoleSpec
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints, trainer_of
from stackshake.probing.fork_server import ForkServer, Sides
from stackshake.results.model import ProbeResult
from stackshake.util.versions import predates


def for_cell(probes: Iterable[ProbeSpec], sides: Sides) -> list[ProbeSpec]:
    """The probes that apply to a cell, each with the code that its sides run."""
    chosen = (_with_endpoints(probe, sides) if probe.client_server else probe for probe in probes)
    return [probe for probe in chosen if probe and applies(probe, sides)]


def unreachable_syncs(library: str, sides: Sides) -> list[ProbeResult]:
    """An `untested` for each framework of a pair's server to which the trainer cannot send weights."""
    if "server" not in sides:
        return []
    found = []
    for framework in FRAMEWORKS.values():
        syncs = (probe for probe in framework.probes(library) if probe.weight_sync)
        offered = [probe for probe in syncs if applies(probe, {"server": sides["server"]})]
        if offered and not any(applies(probe, sides) for probe in offered):
            needed = _described(sides["trainer"], offered[0].of_role("trainer").packages)
            detail = f"the server takes weights this way, and the trainer cannot send them with {needed}"
            found.append(ProbeResult(name=offered[0].name, status="untested", detail=detail))
    return found


def applies(probe: ProbeSpec, sides: Sides) -> bool:
    """Whether the probe is for this kind of cell, and each side has the packages that its role needs."""
    alone = sides.get("stack")
    if probe.real_engine and alone and alone.subject.role == "trainer":
        return False  # its vLLM only sends weights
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
            owner = _described(side, probe.of_role(role).packages)
            detail = f"its code was not found where it is expected in the {role}'s {owner}"
            return ProbeResult(name=probe.name, status="untested", detail=detail)
    return None


def _with_endpoints(probe: ProbeSpec, sides: Sides) -> ProbeSpec | None:
    alone = sides.get("stack")
    if alone and alone.subject.role != "both":
        return None
    trainer, server = (
        {key: side.version(key) for key in components.packages() if side.has(key)}
        for side in (alone or sides["trainer"], alone or sides["server"])
    )
    if not (found := endpoints(FRAMEWORKS.values(), trainer, server)):
        return None
    client, app = found
    if probe.real_engine:
        if real_trainer := trainer_of(FRAMEWORKS.values(), client):
            client = real_trainer
        else:
            probe = replace(probe, runs_on="cards", real_engine=False)
    both = RoleSpec(code="", packages=tuple(dict.fromkeys((*client.packages, *app.packages))))
    return replace(probe, roles={"trainer": client, "server": app, "stack": both})


def _described(side: ForkServer, keys: Sequence[str]) -> str:
    return ", ".join(f"{key} {side.version(key)}".strip() if side.has(key) else f"no {key}" for key in keys)


def _lacks_code(side: ForkServer, probe: ProbeSpec) -> bool:
    return probe.feature and probe.name not in side.inventory["features"]


def _predates(side: ForkServer, probe: ProbeSpec) -> bool:
    """Whether a side is known to be older than the probe. Only that excuses missing code."""
    older = (predates(side.version(key), release) for key, release in probe.since.items())
    return _lacks_code(side, probe) and any(older)
