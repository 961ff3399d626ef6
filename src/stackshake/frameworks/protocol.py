"""The probes of a trainer's client against a server's app, and which client and server a cell has."""

from collections.abc import Iterable, Mapping

from stackshake.catalogue.probes import ProbeSpec, RoleSpec
from stackshake.frameworks.base import Framework
from stackshake.util.versions import predates

# Each cell gets its own `roles` from `endpoints`, so `vllm` only has the fork server import it, where it is.
PROBES = (
    ProbeSpec(
        name="protocol",
        code="",
        needs=("store",),
        ranks=2,
        vllm=True,
        deadline=60,
        client_server=True,
    ),
    ProbeSpec(
        name="rollout",
        code="",
        runs_on="either",
        # Between unequal NCCLs a root may zero many GB, and an engine's memory cannot be bounded.
        needs=(
            "framework",
            "protocol",
            "engine",
            "device",
            "weight-sync",
            "weight-transfer",
            "weight-update",
        ),
        ranks=2,
        vllm=True,
        deadline=120,
        client_server=True,
        real_engine=True,
    ),
)


def endpoints(
    frameworks: Iterable[Framework], trainer: Mapping[str, str], server: Mapping[str, str]
) -> tuple[RoleSpec, RoleSpec] | None:
    """The trainer's client and the server's app, given each side's versions. None if either has none.

    A client gets its own framework's server where that is installed, and else the one that is there.
    """
    known = list(frameworks)
    clients = _outermost([framework for framework in known if _runs(framework, framework.client, trainer)])
    servers = [framework for framework in known if _runs(framework, framework.server, server)]
    for own in clients:
        others = (framework for framework in _outermost(servers) if not framework.any_trainer)
        chosen = own if own in servers else next(others, None)
        if own.client and chosen and chosen.server:
            return own.client, chosen.server
    return next(
        (
            (framework.any_trainer, framework.server)
            for framework in servers
            if framework.any_trainer and framework.server
        ),
        None,
    )


def trainer_of(frameworks: Iterable[Framework], client: RoleSpec) -> RoleSpec | None:
    """The real trainer of the framework that has this client."""
    return next((framework.trainer for framework in frameworks if framework.client == client), None)


def served_by(frameworks: Iterable[Framework], server: RoleSpec) -> Framework:
    """The framework that has this server."""
    return next(framework for framework in frameworks if framework.server is server)


def _runs(framework: Framework, code: RoleSpec | None, versions: Mapping[str, str]) -> bool:
    present = code is not None and set(code.packages) <= set(versions)
    return present and not predates(versions.get(framework.key, ""), framework.since)


def _outermost(frameworks: list[Framework]) -> list[Framework]:
    """Those that no other of them builds on."""
    return [inner for inner in frameworks if not any(inner.key in other.builds_on for other in frameworks)]
