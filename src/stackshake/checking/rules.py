"""The rules between two sides, and between a server and its vLLM, applied to their versions."""

from collections.abc import Iterator

from stackshake.catalogue.components import distribution
from stackshake.catalogue.pair_rules import PAIR_RULES, clash
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints, served_by
from stackshake.util.versions import predates


def clashes(trainer: Side, server: Side) -> Iterator[Finding]:
    """A rule about a setting is left out: what a process has after its imports is not in its versions."""
    for rule in PAIR_RULES:
        if rule.is_setting:
            continue
        found = clash(rule, trainer.versions.get(rule.key, ""), server.versions.get(rule.key, ""))
        if not found or not _reached(rule.probes, trainer, server):
            continue
        one, other = _shown(trainer, rule.key), _shown(server, rule.key)
        yield Finding(
            failure=rule.failure,
            basis="rule",
            kind="pair",
            package=rule.key,
            provider=rule.key,
            symbol=rule.failure,
            detail=f"the trainer has {rule.label} {one} and the server {other}: {found.why}",
            involves=(*trainer.involves(rule.key), *server.involves(rule.key)),
            probe=rule.probes[0],
            warning=not found.certain,
        )


def server_faults(side: Side) -> Iterator[Finding]:
    """The known faults of the server that this side would run."""
    found = endpoints(FRAMEWORKS.values(), side.versions, side.versions)
    if side.name == "trainer" or not found:
        return
    framework = served_by(FRAMEWORKS.values(), found[1])
    for fault in framework.server_faults:
        if not predates(side.versions[framework.key], fault.before):
            continue
        if predates(side.versions["vllm"], fault.vllm_since):
            continue
        yield Finding(
            failure="api-mismatch",
            basis="rule",
            kind="call",
            package=distribution(framework.key),
            provider="vllm",
            symbol=fault.symbol,
            detail=f"{side.title(framework.key)} {fault.text.format(side.title('vllm'))}",
            involves=side.involves(framework.key, "vllm"),
            probe="rollout",
        )


def _reached(probes: tuple[str, ...], trainer: Side, server: Side) -> bool:
    """Whether both sides are recent enough for one of these probes."""
    since = {spec.name: spec.since for framework in FRAMEWORKS.values() for spec in framework.probes("")}
    return any(
        not any(
            predates(side.versions.get(key, ""), first)
            for key, first in since.get(probe, {}).items()
            for side in (trainer, server)
        )
        for probe in probes
    )


def _shown(side: Side, key: str) -> str:
    by = side.pinned_by.get(key)
    return side.versions[key] + (f" (through {side.title(by)})" if by else "")
