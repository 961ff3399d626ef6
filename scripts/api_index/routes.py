"""The requests that a framework's client makes, and the routes that a server has."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from inside.checks.reading.values import FUNCTIONS, UNKNOWN, Function, Keywords, Scope, outside_functions

from api_index import offers
from api_index.choices import Choice, readings
from api_index.needs import Wheels, of_its_time, spans, top
from api_index.reader import ENGINE, WheelReader
from api_index.sources import WheelSource, parse
from stackshake.frameworks import FRAMEWORKS

# A condition on the installation that could not be worked out. A request under it may never be made.
_UNSETTLED = re.compile(r"\b_?[A-Z][A-Z_]{3,}\b|version|available")


@dataclass(frozen=True)
class _Url:
    route: str


@dataclass(eq=False)
class _Request:
    sends: list[str] | None  # a field inside another is "outer.inner"; None where they cannot be told
    reads: set[str] = field(default_factory=set)  # the fields of the answer that it cannot do without
    parses: bool = False  # it reads the answer as JSON


@dataclass(frozen=True)
class _Answer:
    request: _Request
    parsed: bool


class _ClientReader(WheelReader):
    requests: dict[str, _Request]

    def _value(self, node: ast.expr | None, scope: Scope) -> Any:
        if isinstance(node, ast.JoinedStr) and len(node.values) > 1:
            end = getattr(node.values[-1], "value", None)
            if isinstance(end, str) and re.fullmatch(r"(/\w+)+/?", end):
                return _Url(end)
        return super()._value(node, scope)

    def _truth(self, node: ast.expr, scope: Scope) -> bool | None:
        """Each request is taken to succeed."""
        if status := re.fullmatch(r"\w+\.status_code (==|!=) (\d+)", ast.unparse(node)):
            return (status[1] == "==") == (status[2] == "200")
        return super()._truth(node, scope)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        spelt = (each for each in node.args if isinstance(each, ast.JoinedStr | ast.Name))
        values = (
            scope.names.get(each.id) if isinstance(each, ast.Name) else self._value(each, scope)
            for each in spelt
        )
        if url := next((each for each in values if isinstance(each, _Url)), None):
            if _UNSETTLED.search(scope.condition):
                return UNKNOWN
            body = next((each.value for each in node.keywords if each.arg == "json"), ast.Dict([], []))
            request = self.requests.setdefault(url.route, _Request(self._fields(body, scope)))
            parsed = any(self._parses(each, scope) for each in (node.func, *node.args))
            request.parses |= parsed
            return _Answer(request, parsed)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "json":
            if isinstance(answer := self._value(node.func.value, scope), _Answer):
                answer.request.parses = True
                return _Answer(answer.request, True)
            return UNKNOWN
        return super()._call(node, scope)

    def _parses(self, node: ast.expr, scope: Scope) -> bool:
        """Whether this is a method of the client's that sends a request and returns its JSON."""
        own = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
        methods = self.functions(scope.module, getattr(node, "attr", "")) if own else []
        return any(re.fullmatch(r"return \w+\.json\(\)", ast.unparse(each.body[-1])) for each in methods)

    def _fields(self, node: ast.expr, scope: Scope) -> list[str] | None:
        if not (isinstance(node, ast.Dict) or isinstance(scope.names.get(getattr(node, "id", "")), Keywords)):
            return None
        inner = [
            f"{key.value}.{name}"
            for key, value in (zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ())
            if isinstance(key, ast.Constant) and isinstance(key.value, str) and isinstance(value, ast.Name)
            for name in self._keys(value, scope)
        ]
        return sorted([*inner, *self._keys(node, scope)])

    def _item(self, holder: Any, key: Any, scope: Scope) -> Any:
        if (
            isinstance(holder, _Answer)
            and holder.parsed
            and isinstance(key, str)
            and key not in scope.condition
        ):
            holder.request.reads.add(key)
        return super()._item(holder, key, scope)


def _places(wheel: WheelSource, name: str) -> list[str]:
    entries = (entry for entry in FRAMEWORKS[wheel.key].entry_points if entry.name == name)
    modules = (place.partition(":")[0] for entry in entries for place in entry.places)
    return [module for module in modules if module in wheel.files][:1]


def client(wheel: WheelSource, wheels: Wheels) -> list[dict[str, Any]]:
    """The requests of one step of training. They may depend on the trainer's own vLLM."""
    usual, framework = of_its_time(wheel, wheels), FRAMEWORKS[wheel.key]
    found: dict[str, tuple[dict[str, Any], set[WheelSource]]] = {}
    for module in _places(wheel, "client") if framework.client_calls else ():
        callers = "".join(
            wheel.text(name)
            for name in wheel.files
            if name != module and re.search("grpo|rlhf|rollout|vllm_gen", name)
        )
        names = [
            name for name in framework.client_calls if name == "__init__" or f"client.{name}(" in callers
        ]

        def read(choice: Choice, module: str = module, names: list[str] = names) -> dict[str, Any]:
            reader = _ClientReader(wheel, top(wheel.key), usual | {ENGINE: choice})
            reader.load(module, Scope(""))
            reader.requests = {}
            for name in names:
                for function in reader.functions(module, name):
                    reader.result(module, function, {})
            return {
                route: {"sends": each.sends, "reads": sorted(each.reads), "parses": each.parses}
                for route, each in reader.requests.items()
            }

        for alike, requests in readings(wheels[ENGINE], read):
            found.setdefault(repr(requests), (requests, set()))[1].update(alike)
    return [
        {"with": spans(wheels[ENGINE], alike.__contains__), "requests": requests}
        for requests, alike in found.values()
    ]


def server(wheel: WheelSource) -> dict[str, Any]:
    """The routes of a framework's own app."""
    return {route: found for module in _places(wheel, "server") for route, found in _routes(wheel, module)}


def engine_server(wheel: WheelSource, wanted: Sequence[str]) -> dict[str, Any]:
    """Those of the routes that clients call which `vllm serve` has."""
    spelt = re.compile(
        rf"""router\.\w+\(\s*["']({"|".join(re.escape(each.rstrip("/")) for each in wanted)})["']"""
    )
    modules = (
        name
        for name in wheel.files
        if name.startswith("vllm.entrypoints.") and spelt.search(wheel.text(name))
    )
    routes = {
        route: found
        for module in modules
        for route, found in _routes(wheel, module)
        if route in wanted or f"{route}/" in wanted
    }
    for route, (outer, places) in FRAMEWORKS[ENGINE].messages.items():
        found = (offers.parameters(wheel, tuple(place.split(":"))) for place in places)
        if route in routes and (names := next(filter(None, found), None)):
            routes[route]["strict"] = {outer: sorted(names)}
    return routes


def _routes(wheel: WheelSource, module: str) -> Iterator[tuple[str, dict[str, Any]]]:
    nodes = list(ast.walk(parse(wheel.text(module))))
    handlers = {node.name: node for node in nodes if isinstance(node, FUNCTIONS)}
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    pairs: list[tuple[ast.expr, Function | None]] = []
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            pairs += [(decorator, node) for decorator in node.decorator_list]
        elif isinstance(node, ast.Call) and len(node.args) == 1:  # app.get("/health/")(self.health)
            pairs.append((node.func, handlers.get(getattr(node.args[0], "attr", ""))))
    for marker, handler in pairs:
        if not (
            handler
            and isinstance(marker, ast.Call)
            and getattr(marker.func, "attr", "") in ("get", "post", "api_route")
        ):
            continue
        route = getattr(marker.args[0], "value", None) if marker.args else None
        if isinstance(route, str) and route.startswith("/"):
            model = next(
                (ast.unparse(each.value) for each in marker.keywords if each.arg == "response_model"), ""
            )
            yield route.rstrip("/"), _takes(wheel, handler, classes) | _gives(handler, classes.get(model))


def _fields(node: ast.ClassDef) -> list[ast.AnnAssign]:
    return [each for each in node.body if isinstance(each, ast.AnnAssign)]


def _takes(wheel: WheelSource, handler: Function, classes: dict[str, ast.ClassDef]) -> dict[str, Any]:
    """The fields of a handler's one message, where that is a plain pydantic model."""
    names = [ast.unparse(each.annotation) for each in handler.args.args if each.annotation]
    if len(names) != 1 or wheel.key == ENGINE:
        return {}
    if names[0] not in classes:
        texts = (wheel.text(name) for name in wheel.files if name.endswith(".protocol"))
        trees = (parse(text) for text in texts if f"class {names[0]}(" in text)
        classes = {node.name: node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}
    message = classes.get(names[0])
    if not message or list(map(ast.unparse, message.bases)) != ["BaseModel"]:
        return {}
    fields = _fields(message)
    return {
        "takes": [ast.unparse(each.target) for each in fields],
        "needs": [ast.unparse(each.target) for each in fields if not each.value],
    }


def _gives(handler: Function, model: ast.ClassDef | None) -> dict[str, Any]:
    """The fields of the answer, each with its levels of lists where those are declared."""
    if model:
        return {"gives": {ast.unparse(each.target): _levels(each.annotation) for each in _fields(model)}}
    results = [
        each.value for each in outside_functions(handler) if isinstance(each, ast.Return) and each.value
    ]
    if results and all(re.fullmatch(r"Response\(status_code=\w+\)", ast.unparse(each)) for each in results):
        return {"empty": True}
    keys = [key for each in results for key in (each.keys if isinstance(each, ast.Dict) else [None])]
    if keys and all(isinstance(key, ast.Constant) for key in keys):
        return {"gives": {key.value: None for key in keys if isinstance(key, ast.Constant)}}
    return {}


def _levels(annotation: ast.expr) -> int:
    return len(re.findall(r"[lL]ist\[", ast.unparse(annotation).partition(" | list")[0]))
