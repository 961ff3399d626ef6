"""What an answer of the gate rests on: the results that were compared, and what they could not test."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from stackshake.results.facts import hardware_name, is_foreign, moment, reason, supported_verdict
from stackshake.results.model import Cell, Hardware
from stackshake.results.versions import cell_versions, listed, shown_packages
from stackshake.util.text import count, line

_MOST_STACKS = 6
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
    """Probes or cells that did not run, for one reason."""

    what: tuple[str, ...]
    why: str


def ran(cell: Cell | None) -> bool:
    """Whether the cell's stacks were built and probed."""
    return cell is not None and supported_verdict(cell) in ("pass", "partial", "fail")


def compared_stacks(names: Sequence[str], cells: Sequence[Cell], asked: Sequence[str] = ()) -> list[Compared]:
    """These stacks, each with the versions of its newest result in `cells`."""
    own = {name: [cell for cell in cells if (cell.kind, cell.id) == ("stack", name)] for name in names}
    newest = {name: max(each, key=lambda c: (ran(c), moment(c))) for name, each in own.items() if each}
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
    told = stacks if asked or len(stacks) <= _MOST_STACKS else [each for each in stacks if each in changed]
    described = compared_stacks(told if asked else told[:_MOST_STACKS], cells, asked)
    parts = [f"{each.name} with {each.contents}" if each.contents else each.name for each in described]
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
