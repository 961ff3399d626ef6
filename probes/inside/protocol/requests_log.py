"""The client's HTTP requests and their answers, seen as they pass through `requests`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit


@dataclass
class HttpCall:
    """One HTTP request and its answer."""

    method: str
    route: str
    body: Any
    status: int | None = None
    answer: str = ""

    def __str__(self) -> str:
        return f"{self.method} {self.route}"

    @property
    def refused(self) -> bool:
        return (self.status or 0) >= 400

    def field_with(self, value: Any) -> str | None:
        return next((name for name, held in _fields(self.body) if held == value and held is not True), None)

    def reason(self) -> str:
        """The answer in short. FastAPI lists each field that it refuses, with the whole request."""
        answer = _parsed(self.answer)
        faults = answer.get("detail") if isinstance(answer, dict) else None
        if isinstance(faults, list):
            return "; ".join(
                f"{'.'.join(map(str, fault['loc'][1:]))}: {fault['msg']}" for fault in faults[:3]
            )
        return next((str(held) for name, held in _fields(answer) if name.endswith("message")), self.answer)


def watch(sent: Callable[[HttpCall], None], answered: Callable[[HttpCall], None]) -> None:
    from requests.adapters import HTTPAdapter

    send, no_retries = HTTPAdapter.send, HTTPAdapter().max_retries

    def watched(adapter: Any, request: Any, **keywords: Any) -> Any:
        call = HttpCall(request.method, urlsplit(request.url).path, _parsed(request.body))
        sent(call)
        adapter.max_retries = no_retries  # TRL's would hide the first answer, which has the cause
        response = send(adapter, request, **keywords)
        call.status, call.answer = response.status_code, response.text
        answered(call)
        return response

    HTTPAdapter.send = watched  # type: ignore[method-assign,assignment]


def routes_lacking(url: str, client_source: str) -> list[str]:
    """The routes that the client's code names and the server does not list."""
    import urllib.request

    try:
        with urllib.request.urlopen(f"{url}/openapi.json", timeout=10) as answer:
            served = {route.rstrip("/") for route in json.load(answer)["paths"]}
    except (OSError, ValueError, KeyError):
        return []
    named = dict.fromkeys(re.findall(r"""\}(/[\w/]+)["']""", client_source))
    return [route for route in named if route.rstrip("/") not in served]


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def _fields(value: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        return
    for name, held in value.items():
        yield above + name, held
        yield from _fields(held, f"{above}{name}.")
