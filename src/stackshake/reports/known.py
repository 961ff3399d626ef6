"""What recorded results say of a report's combination of versions."""

from collections.abc import Iterable
from dataclasses import dataclass

from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.question import Question
from stackshake.checking.records import Match, Records
from stackshake.checking.verdict import sides_of
from stackshake.results.model import Cell
from stackshake.util.redact import redact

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
    assumed: tuple[str, ...]  # the versions that follow from the report's, which does not state them


def known_results(question: Question, cells: Iterable[Cell]) -> list[Known]:
    """The cells that `check` would find for these versions: pairs first, and of each kind the failures."""
    server = question.server.stated if question.server else None
    sides = sides_of(question.setup.stated, server, question.setup.accelerator)
    followed = [key for side in sides for key in COMPONENTS if key in side.versions and key not in side.given]
    found = {
        (match.cell.kind, match.cell.id, match.measurement.hardware): _known(match, followed, len(sides) == 2)
        for match in Records(cells).matching(*sides)
    }
    return sorted(found.values(), key=lambda known: (known.kind != "pair", known.verdict != "fail", known.id))


def _known(match: Match, followed: list[str], has_two_sides: bool) -> Known:
    cell, verdict = match.cell, match.measurement.verdict
    failed = [probe for probe in cell.probes if probe.status == "fail"]
    meaning = _MEANING.get(verdict, "not measured")
    if has_two_sides and cell.kind == "stack" and verdict in ("pass", "partial"):
        meaning += " (one side alone; this says nothing of the pair)"
    return Known(
        id=redact(cell.id),
        kind=cell.kind,
        verdict=verdict,
        meaning=meaning,
        detail=redact(cell.detail or next((f"{probe.name}: {probe.detail}" for probe in failed), "")),
        failures=tuple(dict.fromkeys(probe.failure for probe in failed if probe.failure)),
        hardware=match.measurement.hardware,
        time=cell.time,
        assumed=tuple(dict.fromkeys(followed)),
    )
