"""Cells arranged for a reader, in a section for each accelerator and kind of hardware."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from stackshake.accelerators import ACCELERATORS, DEFAULT
from stackshake.catalogue import components
from stackshake.catalogue.signatures import Failure, lookup
from stackshake.results import facts
from stackshake.results.facts import VERDICTS, is_foreign
from stackshake.results.model import MEASURED, Cell, Hardware, ProbeResult, Verdict
from stackshake.results.store import slug
from stackshake.results.versions import cell_versions, listed, package_key, shown_packages
from stackshake.site.alternatives import Alternative, WorkingCells
from stackshake.util.files import digest
from stackshake.util.text import without_controls
from stackshake.util.versions import numbers

_LOG_HEAD, _LOG_TAIL = 700, 1800
SERVER_COLUMNS = ("with an earlier server", "with itself", "with a later server")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One cell as the published table shows it."""

    cell: Cell  # with the verdict that its probes support, and its logs cut to excerpts
    anchor: str
    versions: Mapping[str, Mapping[str, str]]  # by role
    nearest: tuple[Alternative, ...] = ()

    @property
    def status(self) -> str:
        """How to draw it: as its verdict, but green only where probes back a pass."""
        return "unproven" if self.cell.verdict == "pass" and not self.cell.probes else self.cell.verdict

    @property
    def label(self) -> str:
        word = "pass (no probes)" if self.status == "unproven" else self.cell.verdict
        return f"{'?' if self.status == 'unproven' else VERDICTS[self.cell.verdict][0]} {word}"

    @property
    def failed(self) -> ProbeResult | None:
        return facts.failed_probe(self.cell)

    @property
    def reason(self) -> str:
        return facts.reason(self.cell)

    @property
    def failure(self) -> Failure | None:
        try:
            return lookup(failed.failure) if (failed := self.failed) and failed.failure else None
        except KeyError:  # from a newer catalogue, or a user's own probe
            return None

    @property
    def command(self) -> str:
        words = ["drill"] if self.cell.kind == "drill" else ["matrix", "--force", "--only"]
        return self.cell.command or shlex.join(["stackshake", *words, self.cell.id])


@dataclass(frozen=True, kw_only=True)
class Section:
    """The cells of one accelerator on one kind of hardware."""

    accelerator: str
    hardware: Hardware
    anchor: str
    stacks: Mapping[str, Entry]  # by id, in order of version
    pairs: Mapping[tuple[str, str], Entry]  # by trainer and server
    drills: tuple[Entry, ...]
    versions: Mapping[str, Mapping[str, str]]  # of every stack that a cell names, in order of version
    shown: tuple[str, ...] = ()  # the packages whose versions its tables show
    asked: tuple[str, ...] = ()  # those of them that are told even where they are absent
    packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # all, of each stack

    @property
    def name(self) -> str:
        return (
            ACCELERATORS[self.accelerator].title
            if self.accelerator in ACCELERATORS
            else self.accelerator or "Results"
        )

    @property
    def title(self) -> str:
        return f"{self.name}: {facts.hardware_name(self.hardware)}"

    @property
    def entries(self) -> Iterator[Entry]:
        yield from (*self.stacks.values(), *self.pairs.values(), *self.drills)

    @property
    def newest_stacks(self) -> list[Entry]:
        return list(self.stacks.values())[::-1]

    @cached_property
    def trainers(self) -> list[str]:
        return list(filter({trainer for trainer, _ in self.pairs}.__contains__, self.versions))

    @cached_property
    def servers(self) -> list[str]:
        return list(filter({server for _, server in self.pairs}.__contains__, self.versions))

    @cached_property
    def servers_met(self) -> dict[str, list[list[str]]]:
        """By trainer, newest first: its servers under each of SERVER_COLUMNS."""
        rank = {name: place for place, name in enumerate(self.versions)}
        met: dict[str, list[list[str]]] = {trainer: [[], [], []] for trainer in reversed(self.trainers)}
        for trainer, server in sorted(self.pairs, key=lambda sides: rank[sides[1]]):
            earlier, itself, later = met[trainer]
            if server == trainer:
                itself.append(server)
            elif rank[server] < rank[trainer]:
                earlier.append(server)
            else:
                later.append(server)
        return met

    @property
    def is_grid(self) -> bool:
        """Whether its pairs fill a grid. A few among many stacks are listed instead."""
        return len(self.trainers) * len(self.servers) <= max(100, 3 * len(self.pairs))

    def headline(self, name: str, versions: Mapping[str, str]) -> str:
        """The versions that tell this stack from the others."""
        known = {
            **self.packages.get(name, {}),
            **{package_key(key): version for key, version in versions.items()},
        }
        return " · ".join(listed(known, self.shown, self.asked))

    def entry(self, trainer: str, server: str | None) -> Entry:
        return self.stacks[trainer] if server is None else self.pairs[trainer, server]


def arrange(cells: Sequence[Cell], asked: Sequence[str] = ()) -> list[Section]:
    """The sections of the published table.

    `cells` holds at most one cell for each id and hardware. `asked` are further packages to show.
    """
    groups = _groups([_for_display(cell) for cell in cells])
    order = sorted(
        groups, key=lambda key: (not key[1].accelerator, key[0] != DEFAULT.name, key[0], key[1].label)
    )
    return [_section(*key, groups[key], asked) for key in order]


def tally(sections: Iterable[Section]) -> dict[Verdict, int]:
    entries = (entry for section in sections for entry in section.entries if entry.cell.kind != "drill")
    counts = Counter(entry.cell.verdict for entry in entries)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


def probe_columns(entries: Iterable[Entry]) -> list[str]:
    """Every probe's name, in the order that they run."""
    columns: list[str] = []
    for names_of_cell in dict.fromkeys(tuple(probe.name for probe in entry.cell.probes) for entry in entries):
        place = 0
        for name in names_of_cell:
            if name not in columns:
                columns.insert(place, name)
            place = columns.index(name) + 1
    return columns


def caveat(probe: ProbeResult) -> str:
    """What a table must say beside a probe's status, lest it be read as more than it was."""
    on_cpu = probe.data.get("backend") == "gloo" and probe.name not in ("store", "gloo", "stateless-group")
    if probe.name in ("engine", "rollout") and probe.status != "untested":
        on_cpu = not probe.data.get("devices")
    return ", ".join(filter(None, ["on CPU" if on_cpu else "", "flaky" if probe.flaky else ""]))


def stable_name(text: str) -> str:
    """A name for a link or a file: the text itself where that is safe, and never the same for two texts."""
    return text if slug(text) == text else f"{slug(text)}-{digest(text)[:10]}"


def excerpt(log: str) -> str:
    if len(log) > _LOG_HEAD + _LOG_TAIL + 100:
        head, tail = log[:_LOG_HEAD], log[-_LOG_TAIL:]
        log = f"{head.rpartition(chr(10))[0] or head}\n[…]\n{tail.partition(chr(10))[2].rstrip() or tail}"
    return without_controls(log).strip("\n")


def _for_display(cell: Cell) -> Cell:
    verdict = facts.supported_verdict(cell)
    notes = cell.notes
    if verdict != cell.verdict:
        notes += (f"Recorded as {cell.verdict}, which its probes do not show.",)
    probes = tuple(
        replace(probe, log=excerpt(probe.log) if probe.status == "fail" else "") for probe in cell.probes
    )
    return replace(cell, verdict=verdict, notes=notes, probes=probes, log=excerpt(cell.log), key="")


def _groups(cells: Sequence[Cell]) -> dict[tuple[str, Hardware], list[Cell]]:
    known = {
        name: kind for cell in cells if (kind := _accelerator(cell)) for name in facts.roles(cell).values()
    }
    # For cells of a writer that names no accelerator.
    usual = DEFAULT.name if DEFAULT.name in known.values() else ""
    machines: dict[str, Hardware] = {}
    at_home = {(cell.kind, cell.id) for cell in cells if not is_foreign(cell)}
    groups: defaultdict[tuple[str, Hardware], list[Cell]] = defaultdict(list)
    for cell in cells:
        if not is_foreign(cell) or (cell.kind, cell.id) not in at_home:
            accelerator = _accelerator(cell) or known.get(cell.trainer or cell.id, usual)
            groups[accelerator, machines.setdefault(cell.hardware.label, cell.hardware)].append(cell)
    # Cells that no runner reported have no hardware. They fill the gaps in their accelerator's tables.
    for (accelerator, hardware), unplaced in list(groups.items()):
        homes = [groups[key] for key in groups if key[0] == accelerator and key[1] != Hardware()]
        if hardware != Hardware() or not homes or any(cell.verdict in MEASURED for cell in unplaced):
            continue
        present = [{(cell.kind, cell.id) for cell in home} for home in homes]
        # One that has a namesake is for other inputs than that result, and is shown apart.
        apart = [cell for cell in unplaced if any((cell.kind, cell.id) in ids for ids in present)]
        for home, ids in zip(homes, present, strict=True):
            home += (cell for cell in unplaced if (cell.kind, cell.id) not in ids)
        groups[accelerator, hardware] = apart
    return {key: group for key, group in groups.items() if group}


def _accelerator(cell: Cell) -> str:
    names = {probe.name for probe in cell.probes} | cell.versions.keys()
    if cell.accelerator:
        return cell.accelerator
    # The default comes last, as a torch that stands in for another accelerator's brings its library.
    for accelerator in reversed(ACCELERATORS.values()):
        if names & {accelerator.library, accelerator.torch_plugin, accelerator.vllm_plugin}:
            return accelerator.name
    return ""


def _section(accelerator: str, hardware: Hardware, cells: Sequence[Cell], asked: Sequence[str]) -> Section:
    place = f"{accelerator or 'all'} {facts.hardware_name(hardware)}"
    suffix = digest(accelerator, hardware.label)[:6]
    versions: dict[str, Mapping[str, str]] = {}
    for cell in sorted(cells, key=lambda cell: cell.kind != "stack"):
        for role, name in facts.roles(cell).items():
            if cell.kind != "drill":
                versions[name] = versions.get(name) or _component_versions(cell, role)
    order = tuple(sorted(versions, key=lambda name: (_version_order(versions[name]), name)))
    working = WorkingCells(cells, versions, order)

    def entry(cell: Cell) -> Entry:
        return Entry(
            cell=cell,
            anchor=f"{cell.kind}-{stable_name(cell.id)}-{suffix}",
            versions={
                role: {**versions.get(name, {}), **facts.seen_versions(cell, role)}
                for role, name in facts.roles(cell).items()
            },
            nearest=working.in_place_of(cell),
        )

    stacks = {cell.id: cell for cell in cells if cell.kind == "stack"}
    return Section(
        accelerator=accelerator,
        hardware=hardware,
        anchor=f"{slug(place)}-{suffix}",
        stacks={name: entry(stacks[name]) for name in order if name in stacks},
        pairs={(cell.trainer or "", cell.server or ""): entry(cell) for cell in cells if cell.kind == "pair"},
        drills=tuple(entry(cell) for cell in cells if cell.kind == "drill"),
        versions={name: versions[name] for name in order},
        shown=tuple(shown_packages(list(stacks.values()), asked)),
        asked=tuple(asked),
        packages={name: cell_versions(cell) for name, cell in stacks.items()},
    )


def _component_versions(cell: Cell, role: str) -> Mapping[str, str]:
    """The versions of a stack's components, and whatever else was seen inside it."""
    known = {key: version for key, version in cell_versions(cell, role).items() if key in components.axes()}
    return known | dict(facts.seen_versions(cell, role))


def _version_order(versions: Mapping[str, str]) -> list[tuple[int, ...]]:
    return [numbers(versions.get(key, "")) for key in components.headline()]
