"""What to take today: for each framework and CUDA, the newest recorded stack with the best evidence."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.drivers import oldest_driver
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.verdict import check
from stackshake.frameworks import FRAMEWORKS
from stackshake.results import facts
from stackshake.results.model import Cell, ProbeResult
from stackshake.results.versions import cell_versions, named_packages
from stackshake.site.questions import ENGINE, title
from stackshake.site.table import Section
from stackshake.util.versions import numbers

TRAINED = "rollout"
# What a probe that passed shows, from the strongest evidence down: a label, and a sentence.
_OF_A_TRAINER = {
    TRAINED: ("trained", "It took training steps against its server, which got the new weights"),
    "protocol": ("not trained", "Its client and server exchanged weights, with the engine mocked"),
    "framework": ("not trained", "Its entry points load, and their calls fit the engine"),
}
_OF_THE_ENGINE = {
    "engine": ("generated", "The engine loaded a model and generated tokens"),
    "stateless-group": ("engine not run", "It imports, and its ranks connect"),
}
# Beside the components, these decide whether a trainer imports.
_ALSO_PINNED = ("peft", "accelerate", "datasets")
# A stack with any of these is not what a line of pins gives.
_NOT_BY_PINS = ("force", "nccl", "image", "base", "dockerfile", "template", "role")


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """One stack to take, and the evidence for it."""

    cell: Cell
    framework: str  # its key
    versions: Mapping[str, str]
    probe: ProbeResult  # the strongest that passed
    anchor: str = ""  # of the cell's details, unless it is one that ships with stackshake

    @property
    def cuda(self) -> int:
        return numbers(self.versions["cuda"])[0]

    @property
    def needs(self) -> str:
        driver = oldest_driver(self.versions["cuda"])
        return f"CUDA {self.cuda}, driver ≥ {driver}" if driver else f"CUDA {self.cuda}"

    @property
    def is_best_evidence(self) -> bool:
        return self.rank == 0

    @property
    def rank(self) -> int:
        return list(_evidence(self.framework)).index(self.probe.name)

    @property
    def label(self) -> str:
        label = _evidence(self.framework)[self.probe.name][0]
        if not self.is_best_evidence:
            return label
        return f"{label} on GPU" if self.probe.data.get("devices") else f"{label} on CPU"

    @property
    def evidence(self) -> str:
        parts = [_evidence(self.framework)[self.probe.name][1] + "."]
        if self.cell.verdict != "pass":
            parts.append("It has no full pass on two GPUs.")
        python = ".".join(self.versions.get("python", "").split(".")[:2])
        when = ", ".join(filter(None, [python and f"Python {python}", self.cell.time[:10]]))
        return " ".join([*parts, f"{when}."] if when else parts)

    @property
    def headline(self) -> str:
        keys = dict.fromkeys((self.framework, "torch" if self.framework == ENGINE else ENGINE))
        shown = (f"{title(key)} {self._pin(key)}" for key in keys if key in self.versions)
        return " with ".join(shown)

    @property
    def command(self) -> str:
        named = sorted(named_packages(self.cell))
        keys = dict.fromkeys((self.framework, *components.packages(), *_ALSO_PINNED, *named))
        pins = [f"{distribution(key)}=={self._pin(key)}" for key in keys if key in self.versions]
        return shlex.join(["pip", "install", *pins])

    def _pin(self, key: str) -> str:
        """As its lock has it. torch tells its build even where that is the index's usual one."""
        side = self.cell.sides.get("stack")
        locked = side.packages.get(distribution(key)) if side else None
        return locked or self.versions[key].partition("+")[0]


def recommendations(sections: Sequence[Section]) -> dict[str, list[Recommendation]]:
    """By framework's name, newest CUDA first. The published results go before those that ship."""
    anchors = {id(entry.cell): entry.anchor for section in sections for entry in section.stacks.values()}
    published = [entry.cell for section in sections for entry in section.entries]
    cells = [*bundled_cells(), *published]
    records = Records(cells)
    best: dict[tuple[str, int], Recommendation] = {}
    for option in sorted(_options(cells, anchors), key=_merit, reverse=True):
        place = (option.framework, option.cuda)
        given = {key: version for key, version in option.versions.items() if key in COMPONENTS}
        given.pop("driver", None)
        if place not in best and not check(given, records=records).findings:
            best[place] = option
    found: dict[str, list[Recommendation]] = {}
    for key in sorted(FRAMEWORKS, key=lambda key: key == ENGINE):
        if options := [option for option in best.values() if option.framework == key]:
            found[title(key)] = sorted(options, key=lambda option: -option.cuda)
    return found


def _evidence(framework: str) -> Mapping[str, tuple[str, str]]:
    return _OF_THE_ENGINE if framework == ENGINE else _OF_A_TRAINER


def _options(cells: Iterable[Cell], anchors: Mapping[int, str]) -> Iterator[Recommendation]:
    for cell in cells:
        if cell.kind != "stack" or cell.accelerator != DEFAULT.name:
            continue
        if facts.supported_verdict(cell) not in facts.WORKING:
            continue
        side, versions = cell.sides.get("stack"), cell_versions(cell)
        if side and (side.direct or side.entry.keys() & _NOT_BY_PINS):
            continue
        present = [framework for key, framework in FRAMEWORKS.items() if key in versions]
        beneath = {key for framework in present for key in framework.builds_on}
        outermost = [framework.key for framework in present if framework.key not in beneath]
        if not outermost or not numbers(versions.get("cuda", "")):
            continue
        framework = outermost[-1]
        passed = {probe.name: probe for probe in cell.probes if probe.status == "pass"}
        if TRAINED in passed and not passed[TRAINED].data.get("modes"):  # only a client ran
            del passed[TRAINED]
        if probe := next((passed[name] for name in _evidence(framework) if name in passed), None):
            anchor = anchors.get(id(cell), "")
            yield Recommendation(
                cell=cell, framework=framework, versions=versions, probe=probe, anchor=anchor
            )


def _merit(option: Recommendation) -> tuple[object, ...]:
    releases = [numbers(option.versions.get(key, "")) for key in (option.framework, ENGINE, "torch")]
    return -option.rank, releases, option.cell.verdict == "pass", bool(option.anchor), option.cell.time
