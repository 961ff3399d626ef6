"""The `tokenizer` and `framework` probes, from what each framework says of itself."""

from collections.abc import Sequence
from dataclasses import replace

from stackshake.catalogue.components import distribution
from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.base import EntryPoint, Framework
from stackshake.probing.context import ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.single_rank import combined, run_alone, side_by_side
from stackshake.results.model import ProbeResult
from stackshake.util.versions import predates


def tokenizer(context: ProbeContext, side: ForkServer) -> ProbeResult | None:
    """Each installed server loads a tokenizer in its own way. None if the stack is no server."""
    servers = [server for server in FRAMEWORKS.values() if server.tokenizer_loaders and side.has(server.key)]
    if not servers or side.subject.role == "trainer":
        return None
    if blocked := _blocked(side, "tokenizer", servers):
        return blocked
    parts = [
        run_alone(
            context,
            side,
            "tokenizer",
            "checks.tokenizer:probe",
            [server.key],
            {"places": server.tokenizer_loaders, "inside": _inside([server.key])},
        )
        for server in servers
    ]
    return combined(parts, "; ".join(part.detail for part in parts))


def framework(context: ProbeContext, side: ForkServer) -> ProbeResult | None:
    """Each framework's entry points load and fit their engine. None if the stack has no framework."""
    frameworks = [
        trainer for key, trainer in FRAMEWORKS.items() if side.has(key) and key not in beneath(side)
    ]
    # One process for each role, as in a real run: a trainer's patches must not mend its server.
    processes = [
        (trainer, entries)
        for trainer in frameworks
        for role in ("trainer", "server")
        if side.subject.role in (role, "both")
        and (entries := [entry for entry in trainer.entry_points if _applies(side, trainer, entry, role)])
    ]
    if not processes:
        return None
    if blocked := _blocked(side, "framework", list(FRAMEWORKS.values())):
        return blocked
    parts = side_by_side(context, lambda process: _load(context, side, *process), processes)
    loaded: dict[str, list[str]] = {}
    for (trainer, _), part in zip(processes, parts, strict=True):
        title = f"{distribution(trainer.key)} {side.version(trainer.key)}".strip()
        loaded.setdefault(title, []).extend(part.data.get("loaded", ()))
    calls = sum(part.data.get("calls", 0) for part in parts)
    detail = "; ".join(f"{title}: {', '.join(names)}" for title, names in loaded.items())
    fitting = {0: "", 1: "; 1 call fits"}.get(calls, f"; {calls} calls fit")
    result = combined(parts, detail + fitting)
    return replace(result, data={**result.data, "loaded": loaded, "calls": calls})


def beneath(side: ForkServer) -> set[str]:
    """The keys of the trainers that are there only because another is built on them, as TRL for ms-swift."""
    present = [trainer for trainer in FRAMEWORKS.values() if trainer.entry_points and side.has(trainer.key)]
    used = {key for trainer in present for key in trainer.builds_on} & {trainer.key for trainer in present}
    return {key for key in used if distribution(key) not in side.subject.named}


def _applies(side: ForkServer, owner: Framework, entry: EntryPoint, role: str) -> bool:
    if entry.role != role or (entry.engine and entry.needs_engine and not side.has(entry.engine)):
        return False
    version = side.version(owner.key)
    return not predates(version, entry.since) and (not entry.before or predates(version, entry.before))


def _load(
    context: ProbeContext, side: ForkServer, owner: Framework, entries: Sequence[EntryPoint]
) -> ProbeResult:
    listed = [
        {
            "name": entry.name,
            "places": entry.places,
            "also": _modules_of_runs(side, entry),
        }
        for entry in entries
    ]
    preloaded = [owner.key, *(entry.engine for entry in entries if entry.engine)]
    code = "checks.entry_points:probe"
    result = run_alone(
        context, side, "framework", code, preloaded, {"entry_points": listed, "inside": _inside(preloaded)}
    )
    if result.status != "pass":
        return result
    # `doctor` does without the libraries of `analysis` until a framework is there.
    from stackshake.probing.framework_calls import check_calls

    calls = check_calls(context, side, owner, entries)
    result = replace(result, data={**result.data, "calls": calls.fitting, "notes": calls.notes})
    if calls.failures:
        first, *others = calls.failures
        detail = f"{first} (and {len(others)} more)" if others else first
        return replace(
            result, status="fail", failure="api-mismatch", detail=detail, log="\n".join(calls.failures)
        )
    if reasons := [*result.data["untested"], *calls.untested]:
        return replace(result, status="untested", detail="; ".join(dict.fromkeys(reasons)))
    return result


def _modules_of_runs(side: ForkServer, entry: EntryPoint) -> list[str]:
    """The further modules whose functions a run of this part goes through."""
    if not (entry.engine and side.has(entry.engine)):
        return []
    return sorted({module for module, _ in entry.runs_in() if module})


def _inside(keys: Sequence[str]) -> list[str]:
    """These frameworks' modules under probes/inside."""
    return [found.inside for key, found in FRAMEWORKS.items() if key in keys and found.inside]


def _blocked(side: ForkServer, name: str, needed: Sequence[Framework]) -> ProbeResult | None:
    if {"torch", *(found.key for found in needed)} & set(side.broken):
        return ProbeResult(name=name, status="untested", detail="imports failed", blocked_by="imports")
    return None
