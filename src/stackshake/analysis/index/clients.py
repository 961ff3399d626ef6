"""The requests that a framework's client makes in one step of training."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stackshake.analysis import containers, nodes, starts
from stackshake.analysis.flow import Exit
from stackshake.analysis.index.needs import ReleaseWalker
from stackshake.analysis.index.releases import (
    ENGINE,
    Partners,
    ReleaseFiles,
    Releases,
    across,
    of_its_time,
    spans,
)
from stackshake.analysis.index.routes import entry_modules
from stackshake.analysis.run import reading
from stackshake.analysis.values import (
    UNKNOWN,
    Arguments,
    Bound,
    Frame,
    Function,
    Model,
    Record,
    Table,
    Text,
    Unknown,
)
from stackshake.frameworks import FRAMEWORKS

# A condition on the installation that could not be worked out. A request under it may never be made.
_UNSETTLED = re.compile(r"\b_?[A-Z][A-Z_]{3,}\b|version|available")


@dataclass(eq=False)
class _Request:
    sends: list[str] | None  # a field inside another is "outer.inner"; None where they cannot be told
    reads: set[str] = field(default_factory=set)  # the fields of the answer that it takes out
    asks_for: set[str] = field(default_factory=set)  # and those that it can do without
    parses: bool = False  # it reads the answer as JSON


class _Answer(Unknown):
    """The JSON that a server has answered."""

    def __init__(self, request: _Request) -> None:
        self.truth, self.request = None, request


class _ClientWalker(ReleaseWalker):
    """Each request is taken to succeed."""

    def __init__(self, release: ReleaseFiles, partners: Partners) -> None:
        super().__init__(release, partners)
        self.watched = {release.files.name}
        self.requests: dict[str, _Request] = {}
        self._unsettled = 0

    def call(self, callee: Any, arguments: Arguments) -> Any:
        route = next(filter(None, map(_route, arguments.positional)), None)
        function = callee.function if type(callee) is Bound else callee
        if not route or type(function) in (Function, Model):
            return super().call(callee, arguments)
        if self._unsettled:
            return UNKNOWN
        request = self.requests.setdefault(
            route, _Request(_fields(arguments.keywords.get("json", Table({}))))
        )
        answer = _Answer(request)

        def parse(arguments: Arguments) -> _Answer:
            request.parses = True
            return answer

        # `submit(self.post, url)` has the method make the request, and `result()` gives what that returns.
        method = arguments.get(0)
        if type(method) is Bound and type(method.function) is Function:
            del self.requests[route]
            rest = Arguments(arguments.positional[1:], arguments.keywords)
            result = self.call(method, rest)
            return Record({"result": Model(lambda arguments: result)})
        return Record({"status_code": 200, "ok": True, "json": Model(parse)})

    def item(self, holder: Any, key: Any) -> Any:
        if type(holder) is _Answer and isinstance(key, str):
            holder.request.reads.add(key)
        return super().item(holder, key)

    def member(self, holder: Any, name: str) -> Any:
        if type(holder) is _Answer and name == "get":
            return Model(lambda arguments: self._ask_for(holder, arguments.get(0)))
        return super().member(holder, name)

    def _operation(self, node: nodes.Operation, frame: Frame) -> Any:
        if node.operator in ("In", "NotIn") and type(node.operands[1]) is nodes.Name:
            holder = self.value(node.operands[1], frame)
            if type(holder) is _Answer:
                return self._ask_for(holder, self.value(node.operands[0], frame))
        return super()._operation(node, frame)

    def _ask_for(self, answer: _Answer, key: Any) -> Any:
        if isinstance(key, str):
            answer.request.asks_for.add(key)
        return UNKNOWN

    def undecided(self, frame: Frame, *branches: Callable[[], Exit]) -> Exit:
        file = frame.module.file
        line = self.sources.lines(file.distribution, file.path)[frame.line - 1] if file and frame.line else ""
        is_unsettled = int(bool(re.match(r"\s*(el)?if ", line) and _UNSETTLED.search(line)))
        self._unsettled += is_unsettled
        try:
            return super().undecided(frame, *branches)
        finally:
            self._unsettled -= is_unsettled


def _route(value: Any) -> str | None:
    """The path at the end of an address, whose host may not be known."""
    if type(value) is Text:
        found = re.fullmatch(r"((?:/\w+)+/?)", value.end)
    else:
        found = re.fullmatch(r"https?://[^/]+((?:/\w+)+/?)", value) if isinstance(value, str) else None
    return found[1] if found else None


def _fields(body: Any) -> list[str] | None:
    if type(body) is not Table:
        return None
    names = [name for name in containers.elements(body)[0] if isinstance(name, str)]
    inner = [f"{name}.{key}" for name in names for key in _keys(body.names[name])]
    return sorted([*names, *inner])


def _keys(value: Any) -> list[Any]:
    return containers.elements(value)[0] if type(value) is Table else []


def client(release: ReleaseFiles, releases: Releases) -> list[dict[str, Any]]:
    """The requests of one step of training. They may depend on the trainer's own vLLM."""
    calls, modules = FRAMEWORKS[release.key].client_calls, entry_modules(release, "client")
    if not (calls and modules):
        return []
    usual, module = of_its_time(release, releases), modules[0]
    users = (
        name for name in release.modules if name != module and re.search("grpo|rlhf|rollout|vllm_gen", name)
    )
    callers = "".join(map(release.text, users))
    names = [name for name in calls if name == "__init__" or f"client.{name}(" in callers]

    def read(engine: ReleaseFiles) -> dict[str, Any]:
        with reading():
            walker = _ClientWalker(release, {**usual, ENGINE: engine})
            for name in names:
                for function, of in starts.functions_named(walker, module, name):
                    starts.start(
                        walker, partial(starts.read_with_inner, walker, function, of, function.defaults)
                    )
        return {
            route: {"sends": made.sends, "reads": sorted(made.reads - made.asks_for), "parses": made.parses}
            for route, made in walker.requests.items()
        }

    engines = releases[ENGINE]
    found = across(engines, read, [place for place, one in enumerate(engines) if one is usual[ENGINE]])
    distinct = {repr(requests): requests for requests in found.values() if requests}
    return [
        {
            "with": spans(engines, {one for one in engines if found[one] == requests}.__contains__),
            "requests": requests,
        }
        for requests in distinct.values()
    ]
