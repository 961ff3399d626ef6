"""The one lookup of recorded cells, by the versions that they had."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.probes import STATIC_CHECKS
from stackshake.catalogue.signatures import traits
from stackshake.checking.model import Finding, Measurement
from stackshake.checking.releases import Side, release_meant
from stackshake.frameworks import FRAMEWORKS
from stackshake.results import facts
from stackshake.results.failures import RecordedFailure, failures_of
from stackshake.results.model import MEASURED, Cell
from stackshake.results.store import load_results
from stackshake.results.versions import cell_versions, named_packages
from stackshake.util.resources import RESULTS
from stackshake.util.versions import agree, numbers

# The probes that judge a stack in both roles, unless it has one.
_OF_A_ROLE = ("tokenizer", "framework", "protocol", "rollout")
# A failure does not depend on these as a rule, and so holds for the next machine too.
_OF_THE_MACHINE = ("python", "cuda", "driver")
# Variables that only decide what is printed.
_OF_LOGGING = re.compile(r"DEBUG|LOG(?:GING|LEVEL)?(?:_|$)|VERBOS|WARNINGS|UNBUFFERED|PROGRESS")
# The only ones that decide what an import finds.
_OF_LOADING = re.compile(r"^(?:LD_|PYTHON|USE_)|(?:PATH|_HOME|PLUGINS|AUTOLOAD)$")


@functools.cache
def bundled_cells() -> Sequence[Cell]:
    """The results that ship with the package."""
    return load_results([RESULTS]).cells if RESULTS.is_dir() else ()


@dataclass(frozen=True, kw_only=True)
class Match:
    """A recorded cell that has the given versions."""

    cell: Cell
    measurement: Measurement
    failures: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class _Recorded:
    """One stack of a cell."""

    versions: Mapping[str, str]  # of every package, without build tags where the release is indexed
    torch_build: str
    chosen: frozenset[str]  # the components that make it this stack, without which it is another
    added: frozenset[str]  # the other packages that its entry names
    settings: tuple[str, ...]  # the names of the variables that it sets
    has_template: bool
    role: str

    def matches(self, side: Side) -> bool:
        if not self.chosen <= side.versions.keys():
            return False
        compared = [key for key in (*side.versions, *self.added) if key not in _OF_THE_MACHINE]
        return not self.differing(side, compared)

    def differing(self, side: Side, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that both have, in different versions."""
        both = ((key, side.versions.get(key) or side.others.get(key), self.versions.get(key)) for key in keys)
        return [key for key, given, had in both if given and had and not agree(given, had)]

    def lacks(self, side: Side) -> list[str]:
        """The given packages that it did not have, or had in another version."""
        given = (*(key for key in side.given if key in components.packages()), *side.others)
        return [key for key in given if key not in self.versions] + self.differing(side, side.others)

    def has_other_python(self, side: Side) -> bool:
        given, had = (numbers(versions.get("python", ""))[:2] for versions in (side.given, self.versions))
        return len(given) == len(had) == 2 and given != had

    def has_other_build(self, side: Side) -> bool:
        return bool(self.torch_build) and side.builds.get("torch", self.torch_build) != self.torch_build


class Records:
    """The newest measured cell of each id and hardware. Build it once for many checks."""

    def __init__(self, cells: Iterable[Cell] = ()) -> None:
        measured = (cell for cell in cells if cell.verdict in MEASURED and cell.kind != "drill")
        ordered = sorted(measured, key=facts.moment)
        self._stacks = {cell.id: cell for cell in ordered if cell.kind == "stack"}
        # By the package that decides a cell's first side, and its release.
        self._cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)
        for cell in ordered:
            role, name = next(iter(facts.roles(cell).items()))
            versions = facts.seen_versions(cell, role) or cell_versions(cell, role, self._stacks.get(name))
            if key := next((key for key in (*components.core(), *COMPONENTS) if key in versions), None):
                self._cells[key, release_meant(key, versions[key])].append(cell)
        self._read: dict[tuple[str, str], list[tuple[Cell, list[_Recorded]]]] = {}

    def matching(self, *sides: Side) -> Iterator[Match]:
        """The cells of one stack, or of a trainer and a server. A stack in both roles is its own pair."""
        for side in sides:
            for cell, recorded in self._near(side):
                against = _sides_for(cell, side, sides)
                if not against:
                    continue
                both = list(zip(recorded, against, strict=True))
                if all(stack.matches(given) for stack, given in both) and (match := _match(cell, both)):
                    yield match

    def _near(self, side: Side) -> Iterator[tuple[Cell, list[_Recorded]]]:
        for release in side.versions.items():
            for cell, recorded in self._newest(release):
                if cell.accelerator in ("", side.accelerator):
                    yield cell, recorded

    def _newest(self, release: tuple[str, str]) -> list[tuple[Cell, list[_Recorded]]]:
        if release not in self._read:
            newest = {}
            for cell in self._cells.get(release, ()):
                roles = facts.roles(cell).items()
                stacks = [_recorded(cell, role, self._stacks.get(name)) for role, name in roles]
                # Two runs may give one id to different stacks.
                identity = tuple(stack.versions.get(key) for stack in stacks for key in COMPONENTS)
                added = tuple(stack.versions.get(name) for stack in stacks for name in sorted(stack.added))
                if all(stack.chosen for stack in stacks):
                    newest[cell.kind, cell.id, cell.hardware.label, identity, added] = cell, stacks
            self._read[release] = list(newest.values())
        return self._read[release]


def _sides_for(cell: Cell, side: Side, sides: Sequence[Side]) -> Sequence[Side]:
    """The sides to hold against a cell that was found by `side`; none if it is no cell of theirs."""
    if cell.kind == "stack":
        return (side,)
    if len(sides) == 2:
        return sides if side is sides[0] else ()
    return (side, side) if side.name == "stack" else ()


def _recorded(cell: Cell, role: str, own_cell: Cell | None) -> _Recorded:
    side = cell.sides.get(role) or (own_cell.sides.get("stack") if own_cell else None)
    entry = side.entry if side else {}
    seen = cell_versions(cell, role, own_cell)
    versions = seen | {key: release_meant(key, seen[key]) for key in COMPONENTS if key in seen}
    frameworks = [framework for key, framework in FRAMEWORKS.items() if key in versions]
    beneath = {key for framework in frameworks for key in framework.builds_on}
    outermost = {framework.key for framework in frameworks} - beneath
    named = set()
    if side:
        named = named_packages(Cell(kind="stack", id="", verdict="untested", sides={"stack": side}))
    top = [key for key in components.core() if key in versions][:1]
    chosen = {*entry, *named, *outermost, *top} & versions.keys() & COMPONENTS.keys()
    return _Recorded(
        versions=versions,
        torch_build=seen.get("torch", "").partition("+")[2],
        chosen=frozenset(chosen.difference(_OF_THE_MACHINE)),
        added=frozenset(named - COMPONENTS.keys()),
        settings=tuple(entry.get("env") or ()),
        has_template=bool(entry.get("template")),
        role=str(entry.get("role", "both")),
    )


_Both = Sequence[tuple[_Recorded, Side]]


def _match(cell: Cell, both: _Both) -> Match | None:
    """What a cell shows of the given sides; None where it ran under conditions that make it say nothing."""
    recorded = failures_of(cell)
    standing = [
        failure
        for failure in recorded
        if not any(stack.differing(side, failure.blames) for stack, side in both)
    ]
    elsewhere = any(stack.has_other_python(side) or stack.has_other_build(side) for stack, side in both)
    if not standing and (recorded or elsewhere):
        return None
    failures = tuple(_finding(cell, failure, both) for failure in standing)
    return Match(cell=cell, measurement=_measurement(cell, both), failures=failures)


def _measurement(cell: Cell, both: _Both) -> Measurement:
    (first, side), (_, last_side) = both[0], both[-1]
    probes = cell.probes
    # A stack that was judged in one role says nothing of the other.
    if cell.kind == "stack" and first.role not in ("both", side.name):
        probes = tuple(probe for probe in probes if probe.name not in _OF_A_ROLE)
    return Measurement(
        id=cell.id,
        kind=cell.kind,
        side=side.name if side is last_side else "pair",
        verdict=facts.supported_verdict(cell),
        hardware=facts.hardware_name(cell.hardware),
        time=cell.time,
        passed=tuple(probe.name for probe in probes if probe.status == "pass"),
        untested=tuple(probe.name for probe in probes if probe.status == "untested"),
        lacks=tuple(dict.fromkeys(key for stack, side in both for key in stack.lacks(side))),
    )


def _finding(cell: Cell, failure: RecordedFailure, both: _Both) -> Finding:
    if failure.probe:
        outcome = f"failed {failure.probe}"
    else:
        outcome = "did not install" if cell.verdict == "unbuildable" else "failed"
    detail = f"{cell.id} {outcome}: {failure.detail}"
    if doubt := _doubt(cell, failure, both):
        detail += f" ({doubt})"
    involves = (side.involves(*sorted(stack.chosen.union(failure.blames))) for stack, side in both)
    chosen = both[0][0].chosen
    outermost = next(key for key in (*reversed(FRAMEWORKS), *COMPONENTS) if key in chosen)
    return Finding(
        failure=failure.failure,
        basis="measured",
        kind="run",
        package=distribution(outermost),
        provider=None,
        symbol=failure.probe or failure.failure,
        detail=detail,
        involves=tuple(dict.fromkeys(item for items in involves for item in items)),
        probe=failure.probe,
        warning=bool(doubt),
    )


def _doubt(cell: Cell, failure: RecordedFailure, both: _Both) -> str:
    """Why the failure may come of something that was not given, or nothing."""
    for stack, side in both:
        blamed = set(failure.blames) - side.versions.keys()
        # Outside the probes that load packages, a word such as `requests` seldom means the package.
        if failure.probe not in STATIC_CHECKS:
            blamed &= set(components.packages())
        if unstated := sorted((blamed | stack.added) - side.given.keys() - side.others.keys()):
            return "it had " + ", ".join(f"{key} {stack.versions.get(key, '')}".strip() for key in unstated)
        if settings := [name for name in stack.settings if _may_cause(name, failure)]:
            return f"it had set {', '.join(settings)}"
        if stack.has_template:
            return "it had a template of its own"
        if not failure.blames and (differing := stack.differing(side, side.others)):
            return f"it had other releases of {', '.join(differing[:3])}"
    first, side = both[0]
    if traits(failure.failure).setting:
        return "the cause is a setting of that machine"
    if len(both) == 1 and failure.probe in _OF_A_ROLE and side.name not in ("stack", first.role):
        return f"that may not concern a {side.name}"
    if cell.verdict == "unbuildable" and first.has_other_python(side):
        return "it had another Python"
    return "pip may build it from its source" if failure.source_only else ""


def _may_cause(variable: str, failure: RecordedFailure) -> bool:
    if _OF_LOGGING.search(variable):
        return False
    return failure.probe not in ("", *STATIC_CHECKS) or bool(_OF_LOADING.search(variable))
