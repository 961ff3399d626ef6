"""The `framework` probe: a framework's entry points load, and their calls fit the installed engine."""

from __future__ import annotations

import importlib
import sys

from inside.checks import calls, import_errors
from inside.distributions import owner, source_of
from inside.rank import ProbeFailure, Rank, Skipped
from inside.wire import Message


def probe(rank: Rank) -> Message:
    """The entry points that share a process in a real run. One that cannot be judged holds up no other."""
    import_errors.prepare(rank)
    loaded, untested, count = {}, [], 0
    notes: dict[str, str] = {}
    for entry in rank.arguments["entry_points"]:
        try:
            module, lacking = _load(rank, entry["places"])
            if entry["engine"] and source_of(entry["engine"]):
                with rank.phase(f"check the calls of the {entry['name']}"):
                    reader = _check_calls(rank, module, entry, lacking)
                count += len(reader.checked)
                notes |= {each.sentence: each.condition[-120:] for each in reader.findings}
            if lacking:
                raise Skipped(lacking)
            loaded[entry["name"]] = module
        except Skipped as reason:
            untested.append(str(reason))
    listed = [f"fails only where `{condition}`: {sentence}" for sentence, condition in notes.items()]
    return {"loaded": loaded, "untested": untested, "calls": count, "notes": listed}


def _load(rank: Rank, places: list[str]) -> tuple[str, str]:
    """The module that holds the entry point, and why it does not load on this machine, if it does not."""
    for place in places:
        module, _, name = place.partition(":")
        if not source_of(module):
            continue
        try:
            with import_errors.loading(rank, module):
                if hasattr(importlib.import_module(module), name or "__name__"):
                    return module, ""
        except Skipped as reason:
            return module, str(reason)
    raise Skipped(f"{owner(places[0].partition(':')[0])} has no {' or '.join(places)}")


def _check_calls(rank: Rank, module: str, entry: Message, lacking: str) -> calls.Reader:
    """Fails on what every run meets. The findings that are left depend on the user's settings."""
    reader = calls.Reader(module.partition(".")[0], entry["engine"])
    if lacking:
        reader.read_module(module)
    read = False
    for run in entry["runs"]:
        home, _, name = run.rpartition(":")
        home = home or module
        if not calls.functions(home, name):
            continue
        if not lacking and home not in sys.modules:
            with import_errors.loading(rank, home):
                importlib.import_module(home)
        for function in calls.functions(home, name):
            reader.read(home, function)
            read = True
    for finding in reader.findings:
        print(finding.sentence, f"[only where {finding.condition}]" if finding.condition else "")
    sure = [finding.sentence for finding in reader.findings if not finding.condition]
    if sure:
        more = f" (and {len(sure) - 1} more)" if len(sure) > 1 else ""
        raise ProbeFailure("api-mismatch", sure[0] + more)
    if entry["runs"] and not (read or lacking):
        rank.skip(f"{module} of {owner(module)} has none of {', '.join(entry['runs'])}")
    return reader
