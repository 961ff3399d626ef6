"""The requests of a weight update, as one release's request classes define them."""

from __future__ import annotations

import dataclasses
import importlib
from typing import Any

from inside.protocol.requests_log import HttpCall

MODULE = "sglang.srt.managers.io_struct"
INIT, DESTROY = "/init_weights_update_group", "/destroy_weights_update_group"
BEGIN, UPDATE, END = "/begin_weight_update", "/update_weights_from_distributed", "/end_weight_update"

# For each route that a release has, its request's fields, and whether each is required.
Schema = dict[str, dict[str, bool]]


def request_class(module: Any, route: str) -> Any:
    """SGLang names it after the route. None if this release has none."""
    return getattr(module, route.title().replace("_", "")[1:] + "ReqInput", None)


def schema_of(module: Any) -> Schema:
    classes = {route: request_class(module, route) for route in (INIT, BEGIN, UPDATE, END, DESTROY)}
    return {route: _fields(kind) for route, kind in classes.items() if kind}


def _fields(kind: Any) -> dict[str, bool]:
    if dataclasses.is_dataclass(kind):
        return {
            field.name: field.default is field.default_factory is dataclasses.MISSING
            for field in dataclasses.fields(kind)
        }
    return {field.name: field.required for field in importlib.import_module("msgspec.structs").fields(kind)}


@dataclasses.dataclass
class CheckedCall(HttpCall):
    """A call that can say how it differs from what the server takes. SGLang's own answer runs to pages."""

    taken: dict[str, bool] = dataclasses.field(default_factory=dict)

    def reason(self) -> str:
        missing = [name for name, required in self.taken.items() if required and name not in self.body]
        if not missing:
            return super().reason()
        unknown = [name for name in self.body if name not in self.taken]
        instead = f", and does not know {_listed(unknown)}" if unknown else ""
        return f"it needs {_listed(missing)}, which the trainer does not send{instead}"


def _listed(names: list[str]) -> str:
    noun = "fields" if len(names) > 1 else "field"
    return f"the {noun} {', '.join(map(repr, names))}"
