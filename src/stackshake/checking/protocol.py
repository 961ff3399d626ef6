"""A trainer's client against a server's routes, as the index has read both from their source."""

from collections.abc import Iterator, Mapping

from stackshake.catalogue import api_index
from stackshake.catalogue.api_index import Request, Route
from stackshake.checking.model import Finding
from stackshake.checking.releases import Side, accepts
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints

# A server that passes over one of these samples in another way than the trainer has asked for.
_SAMPLING = ("_regex", "generation_kwargs")
_Problem = tuple[str, bool]  # the end of a sentence, and whether it is only a warning


def mismatches(trainer: Side, server: Side) -> list[Finding]:
    """Where a side's vLLM is not given, only what holds with each one counts."""
    if trainer is server and "vllm" not in trainer.versions:
        return []
    found = endpoints(
        FRAMEWORKS.values(), {"vllm": ""} | dict(trainer.versions), {"vllm": ""} | dict(server.versions)
    )
    if not found:
        return []
    client = next((key for key, each in FRAMEWORKS.items() if each.client is found[0]), "")
    app = next(key for key, each in FRAMEWORKS.items() if each.server is found[1])
    release = api_index.releases(client).get(trainer.versions.get(client, ""))
    if not release:
        return []
    engine = trainer.versions.get("vllm", "")
    ways = [
        each for each in release.client if api_index.within("vllm", engine, each["with"])
    ] or release.client
    owner, tables = _routes(server, app)
    problems = [list(_problems(way["requests"], release.routes, routes)) for way in ways for routes in tables]
    by_engine = len(release.client) > 1 and engine and trainer is not server
    sender = trainer.title(client) + f" on vllm {engine}" * bool(by_engine)
    receiver = server.title(owner if owner in server.versions else app)
    whose = ("", "") if trainer is server else ("the trainer's ", "the server's ")
    involves = (*server.involves(owner, app), *trainer.involves(client, *["vllm"] * bool(by_engine)))
    return [
        Finding(
            failure="protocol-mismatch",
            basis="source",
            detail=f"{whose[0]}{sender} {text.format(whose[1] + receiver)}",
            involves=tuple(dict.fromkeys(involves)),
            probe="protocol",
            warning=warning,
        )
        for text, warning in (problems[0] if problems else ())
        if all((text, warning) in each for each in problems)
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
        return "vllm", [each.routes for each in [engines.get(server.versions["vllm"])] if each]
    declared = release.extras.get("vllm", "")
    return "vllm", [each.routes for version, each in engines.items() if accepts(declared, version)]


def _problems(
    requests: Mapping[str, Request], own: Mapping[str, Route], routes: Mapping[str, Route]
) -> Iterator[_Problem]:
    """`own` holds the routes of the server that came with the client."""
    if missing := [name for name in requests if name.rstrip("/") not in routes]:
        yield from ((f"calls {name}, a route that {{}} does not have", False) for name in missing)
        return
    for name, request in requests.items():
        route, sends = routes[name.rstrip("/")], request["sends"]
        for field in route.get("needs", ()) if sends is not None else ():
            if field not in (sends or ()):
                yield f"sends no `{field}` to {name}, which {{}} requires", False
        for field in sends or ():
            outer, _, inner = field.partition(".")
            if inner and inner not in route.get("strict", {}).get(outer, [inner]):
                yield f"sends `{inner}` to {name}, which {{}} refuses", False
            elif not inner and field not in route.get("takes", [field]):
                yield f"sends `{field}` to {name}, which {{}} silently drops", not field.endswith(_SAMPLING)
        if request["parses"] and route.get("empty"):
            yield f"reads the answer to {name} as JSON, and that of {{}} is empty", False
        expected = own.get(name.rstrip("/"), {}).get("gives", {})
        for field in request["reads"] if "gives" in route else ():
            if field not in route["gives"]:
                yield f"reads `{field}` from {name}, which {{}} does not give", False
            elif (
                None not in (levels := (expected.get(field), route["gives"][field])) and len(set(levels)) > 1
            ):
                yield (
                    f"expects {levels[0]} levels of lists in `{field}`, and {{}} gives {levels[1]}",
                    False,
                )
