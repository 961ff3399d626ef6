"""The catalogue's rules between two sides, applied to their versions."""

from collections.abc import Iterator

from stackshake.catalogue.pair_rules import PAIR_RULES
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side
from stackshake.frameworks import FRAMEWORKS
from stackshake.util.versions import agree, predates


def clashes(trainer: Side, server: Side) -> Iterator[Finding]:
    """A rule about a setting is left out: what a process has after its imports is not in its versions."""
    for rule in PAIR_RULES:
        values = trainer.versions.get(rule.key, ""), server.versions.get(rule.key, "")
        if rule.is_setting or not all(values) or agree(*values) or not rule.clashes(*values):
            continue
        if not _reached(rule.probes, trainer, server):
            continue
        claim, _, why = rule.claim(*values).partition(": ")
        one, other = _shown(trainer, rule.key), _shown(server, rule.key)
        yield Finding(
            failure=rule.failure,
            basis="rule",
            detail=f"the trainer has {rule.label} {one} and the server {other}: {why}",
            involves=(*trainer.involves(rule.key), *server.involves(rule.key)),
            probe=rule.probes[0],
            warning=not claim.startswith("predicted to fail"),
        )


def _reached(probes: tuple[str, ...], trainer: Side, server: Side) -> bool:
    """Whether both sides are recent enough for one of these probes."""
    since = {spec.name: spec.since for each in FRAMEWORKS.values() for spec in each.probes("")}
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
