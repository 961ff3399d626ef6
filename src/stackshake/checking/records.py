"""Recorded cells, looked up by the versions that they had."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.signatures import traits
from stackshake.checking.model import Finding, Measurement
from stackshake.checking.releases import Side, release_meant
from stackshake.frameworks import FRAMEWORKS
from stackshake.results import facts
from stackshake.results.model import MEASURED, Cell
from stackshake.results.store import load_results
from stackshake.results.versions import mentioned, named_packages
from stackshake.util.resources import RESULTS
from stackshake.util.versions import agree

# The probes that judge a stack in both roles, unless it has one.
_OF_A_ROLE = ("tokenizer", "framework", "protocol")
# As people state them, these are mostly the machine's, and a result holds for the next one too.
_OF_THE_MACHINE = ("python", "cuda", "driver")
# How `protocol` ends each failure, whichever package is at fault.
_BOTH_SIDES = re.compile(r"\(trainer: [^()]*; server: [^()]*\)")


@functools.cache
def bundled_cells() -> Sequence[Cell]:
    """The results that ship with the package."""
    return load_results([RESULTS]).cells if RESULTS.is_dir() else ()


@dataclass(frozen=True)
class _Recorded:
    """One stack of a cell."""

    versions: Mapping[str, str]
    chosen: frozenset[str]  # the keys that make it this stack, without which it is another
    more: bool  # it has packages or settings beyond its versions
    role: str

    def matches(self, side: Side) -> bool:
        shared = (key for key in side.versions if key in self.versions and key not in _OF_THE_MACHINE)
        return self.chosen <= side.versions.keys() and all(
            agree(side.versions[key], self.versions[key]) for key in shared
        )

    def lacks(self, side: Side) -> list[str]:
        return [key for key in side.given if key in components.packages() and key not in self.versions]


class Records:
    """The newest measured cell of each id and hardware. Build it once for many checks."""

    def __init__(self, cells: Iterable[Cell] = ()) -> None:
        measured = (cell for cell in cells if cell.verdict in MEASURED and cell.kind != "drill")
        ordered = sorted(measured, key=facts.moment)
        stacks = {cell.id: cell for cell in ordered if cell.kind == "stack"}
        newest = {}
        for cell in ordered:
            sides = [_recorded(cell, role, stacks.get(name)) for role, name in facts.roles(cell).items()]
            # Two runs may give one id to different stacks.
            newest[cell.kind, cell.id, cell.hardware.label, str([each.versions for each in sides])] = (
                cell,
                sides,
            )
        self._cells: dict[tuple[str, str], list[tuple[Cell, list[_Recorded]]]] = defaultdict(list)
        for cell, sides in newest.values():
            if all(each.chosen for each in sides):
                key = next(key for key in (*components.core(), *COMPONENTS) if key in sides[0].chosen)
                self._cells[key, sides[0].versions[key]].append((cell, sides))

    def of(self, *sides: Side) -> Iterator[tuple[Measurement, list[Finding]]]:
        """The cells of one stack, or of a trainer and a server, with their failures. A stack meets itself."""
        for side in sides:
            for cell, recorded in self._near(side):
                both = sides if len(sides) == 2 else (side, side)
                against = (side,) if cell.kind == "stack" else both if side is sides[0] else ()
                if cell.kind == "pair" and len(sides) == 1 and side.name != "stack":
                    continue
                if against and all(each.matches(one) for each, one in zip(recorded, against, strict=True)):
                    yield _measurement(cell, recorded, against), list(_failures(cell, recorded, against))

    def _near(self, side: Side) -> Iterator[tuple[Cell, list[_Recorded]]]:
        for item in side.versions.items():
            yield from (
                each for each in self._cells.get(item, ()) if each[0].accelerator in ("", side.accelerator)
            )


def _recorded(cell: Cell, role: str, stack: Cell | None) -> _Recorded:
    side = cell.sides.get(role) or (stack.sides.get("stack") if stack else None)
    entry = side.entry if side else {}
    asked = {key: str(entry[key]) for key in COMPONENTS if key in entry}
    # A stack that could not be built has only the versions that were asked for.
    seen = facts.seen_versions(cell, role) or (facts.seen_versions(stack) if stack else {}) or asked
    versions = {key: release_meant(key, version) for key, version in seen.items() if key in COMPONENTS}
    frameworks = [each for key, each in FRAMEWORKS.items() if key in versions]
    outermost = {each.key for each in frameworks} - {key for each in frameworks for key in each.builds_on}
    named = (
        named_packages(Cell(kind="stack", id="", verdict="untested", sides={"stack": side}))
        if side
        else set()
    )
    top = [key for key in components.core() if key in versions][:1]
    chosen = {
        key for key in (*asked, *named, *outermost, *top) if key in versions and key not in _OF_THE_MACHINE
    }
    more = bool(named - COMPONENTS.keys() or entry.get("env") or entry.get("template"))
    return _Recorded(versions, frozenset(chosen), more, str(entry.get("role", "both")))


def _side_name(sides: Sequence[Side]) -> str:
    return sides[0].name if sides[0] is sides[-1] else "pair"


def _measurement(cell: Cell, recorded: Sequence[_Recorded], sides: Sequence[Side]) -> Measurement:
    # A stack that was judged in one role says nothing of the other.
    partly = cell.kind == "stack" and recorded[0].role not in ("both", sides[0].name)
    probes = [each for each in cell.probes if not (partly and each.name in _OF_A_ROLE)]
    return Measurement(
        id=cell.id,
        kind=cell.kind,
        side=_side_name(sides),
        verdict=facts.supported_verdict(cell),
        hardware=facts.hardware_name(cell.hardware),
        time=cell.time,
        passed=tuple(each.name for each in probes if each.status == "pass"),
        untested=tuple(each.name for each in probes if each.status == "untested"),
        lacks=tuple(
            dict.fromkeys(key for each, side in zip(recorded, sides, strict=True) for key in each.lacks(side))
        ),
    )


def _failures(cell: Cell, recorded: Sequence[_Recorded], sides: Sequence[Side]) -> Iterator[Finding]:
    """One that may come of something that was not given is a warning."""
    if facts.supported_verdict(cell) not in facts.BROKEN:
        return
    both = list(zip(recorded, sides, strict=True))
    failed = [
        (each.name, each.failure, each.detail) for each in facts.failed_probes(cell) if not each.blocked_by
    ]
    for probe, failure, detail in failed or [("", None, cell.detail)]:
        cause = _BOTH_SIDES.sub("", detail)
        said = {
            key for each, _ in both for key in mentioned(cause, each.versions.keys() & components.packages())
        }
        unstated = sorted(
            {
                f"{key} {each.versions[key]}"
                for each, side in both
                for key in said & each.versions.keys() - side.versions.keys()
            }
        )
        other_role = (
            len(both) == 1
            and probe in _OF_A_ROLE
            and sides[0].name != "stack"
            and sides[0].name != recorded[0].role
        )
        python = cell.verdict == "unbuildable" and not agree(
            sides[0].given.get("python", "3"), recorded[0].versions.get("python", "3")
        )
        doubt = (
            (unstated and f"it had {', '.join(unstated)}")
            or (any(each.more for each in recorded) and "it had further packages or settings")
            or (traits(failure).setting and "the cause is a setting of that machine")
            or (other_role and f"that may not concern a {sides[0].name}")
            or (python and "it had another Python")
            or (not probe and detail.endswith("has no wheel") and "pip may build it from its source")
        )
        what = (
            f"failed {probe}" if probe else "did not install" if cell.verdict == "unbuildable" else "failed"
        )
        yield Finding(
            failure=failure or ("unbuildable" if cell.verdict == "unbuildable" else "unknown"),
            basis="measured",
            detail=f"{cell.id} {what}: {detail}" + f" ({doubt})" * bool(doubt),
            involves=tuple(
                dict.fromkeys(
                    item for each, side in both for item in side.involves(*sorted(each.chosen | said))
                )
            ),
            probe=probe,
            warning=bool(doubt),
        )
