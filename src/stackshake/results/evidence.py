"""What an answer of the gate rests on: the results that were compared, and what they could not test."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stackshake.catalogue.probes import STATIC_CHECKS
from stackshake.results.facts import WORKING, hardware_name, is_foreign, moment, reason, supported_verdict
from stackshake.results.model import Cell, CellSide, Hardware
from stackshake.results.versions import cell_versions, listed, package_key, shown_packages
from stackshake.util.text import count, line

_MOST_STACKS = 6
_ONE_RANK = (*STATIC_CHECKS, "device", "engine")
_SOURCES = ("image", "base", "dockerfile", "requirements", "interpreter")


@dataclass(frozen=True, kw_only=True)
class Compared:
    """One of the two things that were compared: a stack, or a whole run."""

    name: str
    time: str  # or the times of its first and last result; empty where none is dated
    hardware: str
    contents: str  # a stack's versions, or the stacks of a run

    @property
    def when(self) -> str:
        return f"recorded {self.time}" if self.time else "undated"


@dataclass(frozen=True, kw_only=True)
class Untested:
    """Probes, cells or packages that were not tested, for one reason."""

    what: tuple[str, ...]
    why: str


def ran(cell: Cell | None) -> bool:
    """Whether the cell's stacks were built and probed."""
    if cell is None:
        return False
    verdict = supported_verdict(cell)
    return verdict == "fail" or (verdict in WORKING and any(probe.status == "pass" for probe in cell.probes))


def shook_hands(cell: Cell) -> bool:
    """Whether a probe passed in which two ranks met."""
    return ran(cell) and any(probe.status == "pass" and probe.name not in _ONE_RANK for probe in cell.probes)


def state_of(cell: Cell) -> str:
    """A clause with the cell's verdict and its reason."""
    verdict, why = supported_verdict(cell), line(reason(cell), 300).rstrip(".")
    if verdict in WORKING and not ran(cell):
        return f"{cell.id} lists no probe that passed"
    return f"{cell.id} is {verdict}: {why}" if why else f"{cell.id} is {verdict}"


def unimported(before: Cell, after: Cell) -> list[Untested]:
    """The packages that differ between two stack cells, and that the later one did not import."""
    old, new = before.sides.get("stack"), after.sides.get("stack")
    if not new or not ran(after):
        return []
    if not old or not old.packages:
        old = CellSide(stack=before.id, packages=new.packages if before.inputs == after.inputs else {})
    probes = (probe for probe in after.probes if probe.name == "imports")
    lists = (probe.data.get("imported") for probe in probes)
    imported = {package_key(str(name)) for names in lists if isinstance(names, list) for name in names}
    why = f"changed in {after.id}, and not imported"
    if not imported:  # release 0.1 did not list them
        why = f"changed in {after.id}, whose result does not show an import"
        if any(probe.name == "imports" and probe.status == "pass" for probe in after.probes):
            imported = {"torch", "vllm"}
    changed = [
        name
        for name, version in sorted(new.packages.items())
        if (version, new.direct.get(name)) != (old.packages.get(name), old.direct.get(name))
        if package_key(name) not in imported
    ]
    removed = sorted(old.packages.keys() - new.packages.keys()) if new.packages else []
    reasons = {why: changed, f"removed from {after.id}": removed}
    return [Untested(what=tuple(names), why=text) for text, names in reasons.items() if names]


def compared_stacks(names: Sequence[str], cells: Sequence[Cell], asked: Sequence[str] = ()) -> list[Compared]:
    """These stacks, each with the versions of its newest result in `cells`."""
    own = {name: [cell for cell in cells if (cell.kind, cell.id) == ("stack", name)] for name in names}
    newest = {
        name: max(results, key=lambda cell: (ran(cell), moment(cell)))
        for name, results in own.items()
        if results
    }
    shown = shown_packages(list(newest.values()), asked)
    settings = {name: _settings(cell) for name, cell in newest.items()}
    common = set.intersection(*map(set, settings.values())) if len(settings) > 1 else set()
    contents = {
        name: ", ".join(
            [item for item in settings[name] if item not in common]
            + listed(cell_versions(cell), shown, asked)
        )
        for name, cell in newest.items()
    }
    return [_compared(name, own[name], contents.get(name, "no result")) for name in names]


def compared_run(name: str, cells: Sequence[Cell], changed: Sequence[str], asked: Sequence[str]) -> Compared:
    """A run, with the versions of its stacks. Of many stacks, those that `changed` are told."""
    stacks = list(dict.fromkeys(cell.id for cell in cells if cell.kind == "stack"))
    told = stacks if asked or len(stacks) <= _MOST_STACKS else [stack for stack in stacks if stack in changed]
    described = compared_stacks(told if asked else told[:_MOST_STACKS], cells, asked)
    parts = [f"{stack.name} with {stack.contents}" if stack.contents else stack.name for stack in described]
    return _compared(name, cells, "; ".join([count(len(cells), "cell"), *parts]))


def untested_in(cells: Iterable[Cell]) -> list[Untested]:
    """The cells that were not probed, and the probes that did not run in the others."""
    cells = list(cells)
    at_home = {cell.id for cell in cells if not is_foreign(cell)}
    reasons: dict[str, dict[str, None]] = {}
    blocked: list[Untested] = []
    for cell in cells:
        if ran(cell):
            unrun = [probe for probe in cell.probes if probe.status == "untested"]
            for probe in (probe for probe in unrun if not probe.blocked_by):
                reasons.setdefault(probe.detail, {})[probe.name] = None
            # What a failure kept from running is missing in this cell alone.
            if after := [probe for probe in unrun if probe.blocked_by]:
                what = f"{count(len(after), 'probe')} of {cell.id}"
                blocked.append(Untested(what=(what,), why=after[0].detail))
        elif not is_foreign(cell) or cell.id not in at_home:
            reasons.setdefault(reason(cell) or supported_verdict(cell), {})[cell.id] = None
    return [Untested(what=tuple(names), why=why) for why, names in reasons.items()] + blocked


def _settings(cell: Cell) -> list[str]:
    """What besides versions can tell a stack from another: its image or files, and its environment."""
    entry = cell.sides["stack"].entry if "stack" in cell.sides else {}
    env = entry["env"] if isinstance(entry.get("env"), Mapping) else {}
    sources = [f"{key} {entry[key]}" for key in _SOURCES if key in entry]
    return [line(item, 120) for item in (*sources, *(f"{name}={value}" for name, value in env.items()))]


def _compared(name: str, cells: Sequence[Cell], contents: str) -> Compared:
    times = sorted(cell.time for cell in cells if cell.time)
    machines = {hardware_name(cell.hardware) for cell in cells if cell.hardware != Hardware()}
    time = " to ".join(dict.fromkeys(times[:1] + times[-1:]))
    return Compared(name=name, time=time, hardware="; ".join(sorted(machines)), contents=contents)
