"""What recorded results say of a report's combination of versions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stackshake.catalogue.components import COMPONENTS
from stackshake.reports.model import Reading, Version
from stackshake.results.model import MEASURED, Cell
from stackshake.util.redact import redact
from stackshake.util.versions import agree

# The versions that make one stack another. Python, the driver and the trainer's libraries do not.
_COMPARED = tuple(key for key, each in COMPONENTS.items() if each.core is not None or each.accelerator)
_MEANING = {
    "pass": "known to pass",
    "partial": "not known to pass: nothing failed, but not every probe could run",
    "fail": "known to fail",
    "unbuildable": "known not to install",
}


@dataclass(frozen=True, kw_only=True)
class Known:
    """A recorded cell that matches a report's versions."""

    id: str
    kind: str
    verdict: str
    meaning: str
    detail: str
    failures: tuple[str, ...]
    hardware: str
    time: str
    assumed: tuple[
        str, ...
    ]  # what the match rests on that the report does not state, or the cell does not record


def known_results(reading: Reading, cells: Iterable[Cell]) -> list[Known]:
    """The newest measured cell of each id and hardware that has the report's versions; failures first."""
    cells = sorted(cells, key=lambda cell: cell.time)
    stacks = {cell.id: cell for cell in cells if cell.kind == "stack"}
    found = {}
    for cell in cells:
        if cell.verdict not in MEASURED or (
            reading.accelerator and cell.accelerator not in ("", reading.accelerator)
        ):
            continue
        if cell.kind == "pair" and reading.roles:
            sides = [
                _match(reading.roles[side] or reading.versions, _versions(cell, side, stacks.get(name or "")))
                for side, name in (("trainer", cell.trainer), ("server", cell.server))
            ]
            assumed = None if None in sides else [key for side in sides for key in side or ()]
        elif cell.kind == "stack":
            options = [
                _match(versions, _versions(cell, "stack", cell))
                for versions in reading.roles.values() or [reading.versions]
            ]
            assumed = next((option for option in options if option is not None), None)
        else:
            continue
        if assumed is not None:
            found[cell.kind, cell.id, cell.hardware.label] = _known(cell, assumed, bool(reading.roles))
    return sorted(found.values(), key=lambda known: (known.kind != "pair", known.verdict != "fail", known.id))


def _versions(cell: Cell, side: str, stack: Cell | None) -> Mapping[str, str]:
    if side in cell.sides and cell.sides[side].versions:
        return cell.sides[side].versions
    if stack and stack.versions:
        return stack.versions
    # A stack that could not be built has only the versions that were asked for.
    entry = cell.sides[side].entry if side in cell.sides else {}
    return {key: str(value) for key, value in entry.items() if key in _COMPARED}


def _match(read: Mapping[str, Version], recorded: Mapping[str, str]) -> list[str] | None:
    """None where they differ; else the keys on which the match is only assumed."""
    assumed, compared = [], False
    for key in _COMPARED:
        version = read.get(key)
        if not version or (
            key == "cuda" and not ("+cu" in read.get("torch", version).value and version.origin != "stated")
        ):
            continue
        if key not in recorded:
            if version.origin == "stated" and key in ("vllm", "vllm_ascend", "torch_npu"):
                return None
            assumed += [key] if version.origin == "stated" else []
            continue
        values = (version.value, *version.candidates) if version.origin != "stated" else (version.value,)
        if not any(_same(value, recorded[key]) for value in values):
            return None
        compared = compared or key in ("torch", "vllm", "vllm_ascend", "torch_npu")
        assumed += [key] if version.origin != "stated" else []
    return assumed + [key for key in ("vllm",) if key in recorded and key not in read] if compared else None


def _same(read: str, recorded: str) -> bool:
    (public, _, build), (other, _, other_build) = read.partition("+"), recorded.partition("+")
    return agree(public, other) and (not build or not other_build or build == other_build)


def _known(cell: Cell, assumed: list[str], two_sided: bool) -> Known:
    failed = [probe for probe in cell.probes if probe.status == "fail"]
    alone = (
        " (one side alone; this says nothing of the pair)"
        if two_sided and cell.kind == "stack" and cell.verdict in ("pass", "partial")
        else ""
    )
    return Known(
        id=redact(cell.id),
        kind=cell.kind,
        verdict=cell.verdict,
        meaning=_MEANING[cell.verdict] + alone,
        detail=redact(cell.detail or next((f"{probe.name}: {probe.detail}" for probe in failed), "")),
        failures=tuple(dict.fromkeys(probe.failure for probe in failed if probe.failure)),
        hardware=cell.hardware.label,
        time=cell.time,
        assumed=tuple(dict.fromkeys(assumed)),
    )
