"""The `framework` probe: a framework's entry points load. The host reads their calls into the engine."""

from __future__ import annotations

import importlib

from inside.checks import import_errors
from inside.distributions import owner, source_of
from inside.rank import Rank, Skipped
from inside.wire import Message


def probe(rank: Rank) -> Message:
    """The entry points that share a process in a real run. One that cannot be judged holds up no other."""
    import_errors.prepare(rank)
    loaded, untested = {}, []
    for entry in rank.arguments["entry_points"]:
        try:
            loaded[entry["name"]] = _load(rank, entry["places"])
            for module in filter(source_of, entry["also"]):
                with import_errors.loading(rank, module):
                    importlib.import_module(module)
        except Skipped as reason:
            loaded.pop(entry["name"], None)
            untested.append(str(reason))
    return {"loaded": loaded, "untested": untested}


def _load(rank: Rank, places: list[str]) -> str:
    """The module that holds the entry point."""
    for place in places:
        module, _, name = place.partition(":")
        if not source_of(module):
            continue
        with import_errors.loading(rank, module):
            if hasattr(importlib.import_module(module), name or "__name__"):
                return module
    raise Skipped(f"{owner(places[0].partition(':')[0])} has no {' or '.join(places)}")
