"""What a recorded cell shows, for the commands that compare and publish cells."""

import time
from collections.abc import Mapping
from datetime import datetime, timezone

from stackshake.catalogue import components
from stackshake.results.model import Cell, Hardware, Prediction, ProbeResult, Verdict

WORKING: frozenset[Verdict] = frozenset({"pass", "partial"})
BROKEN: frozenset[Verdict] = frozenset({"fail", "unbuildable"})
# Each verdict's symbol and meaning.
VERDICTS: Mapping[Verdict, tuple[str, str]] = {
    "pass": ("✓", "every probe passed, on real devices"),
    "partial": ("◐", "what ran passed; some could not run"),
    "fail": ("✗", "a probe failed or hung"),
    "unbuildable": ("⊘", "the versions do not resolve or install"),
    "untested": ("○", "nothing ran"),
    "error": ("!", "the runner failed; says nothing of the stack"),
}
# Seconds by which the clocks of two healthy machines may differ.
_CLOCK_SKEW = 300


def supported_verdict(cell: Cell) -> Verdict:
    """The cell's verdict, lowered where its own probes contradict it."""
    if cell.verdict not in WORKING or not cell.probes:
        return cell.verdict
    statuses = {probe.status for probe in cell.probes}
    if "fail" in statuses:
        return "fail"
    if statuses == {"untested"} and cell.verdict == "pass":
        return "untested"
    return "partial" if "untested" in statuses else cell.verdict


def failed_probe(cell: Cell) -> ProbeResult | None:
    return next((probe for probe in cell.probes if probe.status == "fail"), None)


def failed_probes(cell: Cell) -> list[ProbeResult]:
    """All that failed, with those that only follow from another failure last."""
    failed = (probe for probe in cell.probes if probe.status == "fail")
    return sorted(failed, key=lambda probe: probe.blocked_by is not None)


def prediction_text(prediction: Prediction) -> str:
    """What completes "The pair is ...". It says once that this is predicted, whatever the rule's words."""
    claim, why = prediction_parts(prediction)
    if prediction.probe:
        claim += f" in {prediction.probe}"
    return f"{claim}: {why}" if why else claim


def prediction_parts(prediction: Prediction) -> tuple[str, str]:
    """What is predicted, and why. Results of release 0.1 have both in one sentence."""
    if prediction.claim:
        return prediction.claim, prediction.cause
    claim, _, why = prediction.detail.partition(": ")
    return (claim, why) if claim.startswith("predicted") else ("predicted to fail", prediction.detail)


def reason(cell: Cell) -> str:
    """One line: what broke, or what did not run."""
    probe = failed_probe(cell) or next((probe for probe in cell.probes if probe.status == "untested"), None)
    if cell.detail or not probe:
        return cell.detail
    return f"{probe.name}: {probe.detail or probe.failure or probe.status}"


def hardware_name(hardware: Hardware) -> str:
    if hardware == Hardware():
        return "hardware not recorded"
    model = hardware.model or hardware.accelerator
    cards = f"{hardware.count}× {model}" if hardware.count else model
    driver = hardware.driver and f"driver {hardware.driver}"
    return ", ".join(
        filter(None, [cards if hardware.accelerator else "no accelerator", driver, hardware.arch])
    )


def moment(cell: Cell) -> float:
    """When the cell was recorded, in seconds. An undated or postdated cell is older than any other."""
    return float("-inf") if is_postdated(cell) else _timestamp(cell)


def is_postdated(cell: Cell) -> bool:
    """Whether the cell is dated in the future, so that some machine's clock is wrong."""
    return _timestamp(cell) > time.time() + _CLOCK_SKEW


def _timestamp(cell: Cell) -> float:
    try:
        stamp = datetime.fromisoformat(cell.time.replace("Z", "+00:00"))
        return (stamp if stamp.tzinfo else stamp.replace(tzinfo=timezone.utc)).timestamp()
    except (ValueError, OverflowError):
        return float("-inf")


def roles(cell: Cell) -> dict[str, str]:
    """The id of each stack in the cell, by its role."""
    if cell.kind == "pair":
        return {"trainer": cell.trainer or "", "server": cell.server or ""}
    return {"stack": cell.id}


def seen_versions(cell: Cell, role: str = "stack") -> Mapping[str, str]:
    side = cell.sides.get(role)
    own = side.versions if side else {}
    return (cell.versions or own) if role == "stack" else own


def headline_first(name: str) -> tuple[int, str]:
    """A sort key for package names."""
    first = components.headline()
    return first.index(name) if name in first else len(first), name


def is_foreign(cell: Cell) -> bool:
    """Whether the cell is only untested because its runner has another kind of accelerator."""
    kinds = {cell.accelerator, cell.hardware.accelerator} - {"", None}
    return cell.verdict == "untested" and len(kinds) == 2
