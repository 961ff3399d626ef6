"""The routes that a server has, with the fields of their messages."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any

from stackshake.analysis import parsing, starts
from stackshake.analysis.calls import parameters
from stackshake.analysis.index.needs import ReleaseWalker
from stackshake.analysis.index.releases import ENGINE, ReleaseFiles
from stackshake.analysis.run import reading
from stackshake.analysis.values import Class
from stackshake.frameworks import FRAMEWORKS

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


def entry_modules(release: ReleaseFiles, name: str) -> list[str]:
    """The module that holds a framework's part of this name, if the release has one."""
    entries = (entry for entry in FRAMEWORKS[release.key].entry_points if entry.name == name)
    modules = (place.partition(":")[0] for entry in entries for place in entry.places)
    return [module for module in modules if module in release.modules][:1]


def _tree(text: str) -> ast.Module:
    try:
        return parsing.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def _parameters(release: ReleaseFiles, place: str) -> list[str]:
    """Those of the class at "module:name"."""
    with reading():
        walker = ReleaseWalker(release, {}, is_shallow=True)
        message = starts.start(walker, lambda: starts.load(walker, place))
    signature = parameters(message) if type(message) is Class else None
    return [*signature.positional, *signature.keyword_only] if signature else []


def server(release: ReleaseFiles) -> dict[str, Any]:
    """The routes of a framework's own app."""
    return {
        route: found
        for module in entry_modules(release, "server")
        for route, found in _routes(release, module)
    }


def engine_server(release: ReleaseFiles, wanted: Sequence[str]) -> dict[str, Any]:
    """Those of the routes that clients call which `vllm serve` has."""
    spelt = re.compile(
        rf"""router\.\w+\(\s*["']({"|".join(re.escape(route.rstrip("/")) for route in wanted)})["']"""
    )
    modules = (
        name
        for name in release.modules
        if name.startswith("vllm.entrypoints.") and spelt.search(release.text(name))
    )
    routes = {
        route: found
        for module in modules
        for route, found in _routes(release, module)
        if route in wanted or f"{route}/" in wanted
    }
    for route, (outer, places) in FRAMEWORKS[ENGINE].messages.items():
        found = (_parameters(release, place) for place in places)
        if route in routes and (names := next(filter(None, found), None)):
            routes[route]["strict"] = {outer: sorted(names)}
    return routes


def _routes(release: ReleaseFiles, module: str) -> Iterator[tuple[str, dict[str, Any]]]:
    nodes = list(ast.walk(_tree(release.text(module))))
    handlers = {node.name: node for node in nodes if isinstance(node, FunctionNode)}
    classes = {node.name: node for node in nodes if isinstance(node, ast.ClassDef)}
    pairs: list[tuple[ast.expr, FunctionNode | None]] = []
    for node in nodes:
        if isinstance(node, FunctionNode):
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
                (
                    ast.unparse(keyword.value)
                    for keyword in marker.keywords
                    if keyword.arg == "response_model"
                ),
                "",
            )
            yield route.rstrip("/"), _takes(release, handler, classes) | _gives(handler, classes.get(model))


def _fields(node: ast.ClassDef) -> list[ast.AnnAssign]:
    return [inner for inner in node.body if isinstance(inner, ast.AnnAssign)]


def _takes(release: ReleaseFiles, handler: FunctionNode, classes: dict[str, ast.ClassDef]) -> dict[str, Any]:
    """The fields of a handler's one message, where that is a plain pydantic model."""
    names = [ast.unparse(given.annotation) for given in handler.args.args if given.annotation]
    if len(names) != 1 or release.key == ENGINE:
        return {}
    if names[0] not in classes:
        texts = (release.text(name) for name in release.modules if name.endswith(".protocol"))
        trees = (_tree(text) for text in texts if f"class {names[0]}(" in text)
        classes = {node.name: node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}
    message = classes.get(names[0])
    if not message or list(map(ast.unparse, message.bases)) != ["BaseModel"]:
        return {}
    fields = _fields(message)
    return {
        "takes": [ast.unparse(field.target) for field in fields],
        "needs": [ast.unparse(field.target) for field in fields if not field.value],
    }


def _gives(handler: FunctionNode, model: ast.ClassDef | None) -> dict[str, Any]:
    """The fields of the answer, each with its levels of lists where those are declared."""
    if model:
        return {"gives": {ast.unparse(field.target): _levels(field.annotation) for field in _fields(model)}}
    results = [
        node.value for node in parsing.own_nodes(handler) if isinstance(node, ast.Return) and node.value
    ]
    if results and all(
        re.fullmatch(r"Response\(status_code=\w+\)", ast.unparse(result)) for result in results
    ):
        return {"empty": True}
    keys = [key for result in results for key in (result.keys if isinstance(result, ast.Dict) else [None])]
    if keys and all(isinstance(key, ast.Constant) for key in keys):
        return {"gives": {key.value: None for key in keys if isinstance(key, ast.Constant)}}
    return {}


def _levels(annotation: ast.expr) -> int:
    return len(re.findall(r"[lL]ist\[", ast.unparse(annotation).partition(" | list")[0]))
