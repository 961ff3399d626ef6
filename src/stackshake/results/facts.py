"""What a recorded cell shows, for the commands that compare and publish cells."""

from collections.abc import Mapping
from datetime import datetime, timezone

from stackshake.results.model import Cell, Hardware, ProbeResult, Verdict

WORKING: frozenset[Verdict] = frozenset({"pass", "partial"})
BROKEN: frozenset[Verdict] = frozenset({"fail", "unbuildable"})
# The versions that people ask about, in the order that they are shown.
HEADLINE = ("vllm_ascend", "vllm", "torch", "torch_npu", "nccl", "cann", "cuda", "python")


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


def reason(cell: Cell) -> str:
    """One line: what broke, or what did not run."""
    rung = failed_probe(cell) or next((probe for probe in cell.probes if probe.status == "untested"), None)
    if cell.detail or not rung:
        return cell.detail
    return f"{rung.name}: {rung.detail or rung.failure or rung.status}"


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
    """When the cell was recorded, in seconds. An undated cell is older than any other."""
    try:
        time = datetime.fromisoformat(cell.time.replace("Z", "+00:00"))
        return (time if time.tzinfo else time.replace(tzinfo=timezone.utc)).timestamp()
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
    return HEADLINE.index(name) if name in HEADLINE else len(HEADLINE), name


def is_foreign(cell: Cell) -> bool:
    """Whether the cell is only untested because its runner has another kind of accelerator."""
    kinds = {cell.accelerator, cell.hardware.accelerator}
    return cell.verdict == "untested" and kinds == {"cuda", "ascend"}
