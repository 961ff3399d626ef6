"""A trainer's client against a server's routes, as the index has read both from their source."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stackshake.catalogue import api_index
from stackshake.catalogue.api_index import Request, Route
from stackshake.catalogue.components import distribution
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side, accepts
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints, served_by

# A server that passes over one of these samples in another way than the trainer has asked for.
_SAMPLING = ("_regex", "generation_kwargs")


class _Mismatch(NamedTuple):
    """A route or field on which a client and a server disagree."""

    symbol: str  # ROUTE or ROUTE(FIELD)
    text: str  # goes on from the client's name, with {} for the server's
    warning: bool = False


def mismatches(trainer: Side, server: Side) -> list[Finding]:
    """Where the client and the routes disagree. If a vLLM is not given: only what holds with any."""
    if trainer is server and "vllm" not in trainer.versions:
        return []
    found = endpoints(
        FRAMEWORKS.values(), {"vllm": ""} | dict(trainer.versions), {"vllm": ""} | dict(server.versions)
    )
    if not found:
        return []
    client = next((key for key, framework in FRAMEWORKS.items() if framework.client is found[0]), "")
    app = served_by(FRAMEWORKS.values(), found[1]).key
    release = api_index.releases(client).get(trainer.versions.get(client, ""))
    if not release:
        return []
    engine = trainer.versions.get("vllm", "")
    ways = [way for way in release.client if api_index.within("vllm", engine, way["with"])] or release.client
    owner, tables = _routes(server, app)
    outcomes = [list(_problems(way["requests"], release.routes, routes)) for way in ways for routes in tables]
    if not outcomes:
        return []
    sender, receiver = trainer.title(client), server.title(owner if owner in server.versions else app)
    involves = (*server.involves(owner, app), *trainer.involves(client))
    if trainer is not server:
        if len(release.client) > 1 and engine:
            sender += f" on vllm {engine}"
            involves += trainer.involves("vllm")
        sender, receiver = f"the trainer's {sender}", f"the server's {receiver}"
    return [
        Finding(
            failure="protocol-mismatch",
            basis="source",
            kind="route",
            package=distribution(client),
            provider=distribution(owner),
            symbol=mismatch.symbol,
            detail=f"{sender} {mismatch.text.format(receiver)}",
            involves=tuple(dict.fromkeys(involves)),
            probe="protocol",
            warning=mismatch.warning,
        )
        for mismatch in outcomes[0]
        if all(mismatch in outcome for outcome in outcomes)
    ]


def _routes(server: Side, app: str) -> tuple[str, list[Mapping[str, Route]]]:
    """The package whose routes the server has, and each table of them that it may have."""
    release = api_index.releases(app).get(server.versions.get(app, ""))
    if not release:
        return app, []
    if release.routes or app == "vllm":
        return app, [release.routes]
    engines = api_index.releases("vllm")  # it only starts `vllm serve`
    if "vllm" in server.versions:
        engine = engines.get(server.versions["vllm"])
        return "vllm", [engine.routes] if engine else []
    declared = release.extras.get("vllm", "")
    return "vllm", [engine.routes for version, engine in engines.items() if accepts(declared, version)]


def _problems(
    requests: Mapping[str, Request], own: Mapping[str, Route], routes: Mapping[str, Route]
) -> Iterator[_Mismatch]:
    """What these `routes` cannot serve. `own` holds those of the server that came with the client."""
    if missing := [name for name in requests if name.rstrip("/") not in routes]:
        for name in missing:
            yield _Mismatch(name, f"calls {name}, a route that {{}} does not have")
        return
    for name, request in requests.items():
        route = routes[name.rstrip("/")]
        if request["sends"] is not None:
            yield from _in_request(name, request["sends"], route)
        if request["parses"] and route.get("empty"):
            yield _Mismatch(name, f"reads the answer to {name} as JSON, and that of {{}} is empty")
        if "gives" in route:
            expected = own.get(name.rstrip("/"), {}).get("gives", {})
            yield from _in_answer(name, request["reads"], expected, route["gives"])


def _in_request(name: str, sends: list[str], route: Route) -> Iterator[_Mismatch]:
    for field in route.get("needs", ()):
        if field not in sends:
            yield _Mismatch(f"{name}({field})", f"sends no `{field}` to {name}, which {{}} requires")
    for field in sends:
        outer, _, inner = field.partition(".")
        if inner and inner not in route.get("strict", {}).get(outer, [inner]):
            yield _Mismatch(f"{name}({field})", f"sends `{inner}` to {name}, which {{}} refuses")
        elif not inner and field not in route.get("takes", [field]):
            text = f"sends `{field}` to {name}, which {{}} silently drops"
            yield _Mismatch(f"{name}({field})", text, warning=not field.endswith(_SAMPLING))


def _in_answer(
    name: str, reads: list[str], expected: Mapping[str, int | None], gives: Mapping[str, int | None]
) -> Iterator[_Mismatch]:
    for field in reads:
        wanted, given = expected.get(field), gives.get(field)
        if field not in gives:
            yield _Mismatch(f"{name}({field})", f"reads `{field}` from {name}, which {{}} does not give")
        elif None not in (wanted, given) and wanted != given:
            text = f"expects {wanted} levels of lists in `{field}`, and {{}} gives {given}"
            yield _Mismatch(f"{name}({field})", text)
