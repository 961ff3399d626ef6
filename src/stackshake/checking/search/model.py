"""What the search works with: moves of packages, sets of them, and what a check found of such a set."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from stackshake.checking.model import Finding, Measurement, NoData, SideName
from stackshake.checking.releases import Side

if TYPE_CHECKING:
    from stackshake.checking.run import Outcome

Slot = tuple[SideName, str]  # a side, and a package's key


@dataclass(frozen=True, kw_only=True)
class Move:
    """One package at another version than it started with."""

    version: str | None  # None: it is left out
    reason: str
    steps: float = 0  # releases from where it started; negative for an older one
    is_new_pin: bool = False  # it was left open, so no release of it counts as a step back
    is_forced: bool = False  # it follows from what the other packages declare


Moves = Mapping[Slot, Move]


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A set of versions that was checked."""

    moves: Moves
    sides: tuple[Side, ...]
    findings: tuple[Finding, ...]  # the breaks
    no_data: tuple[NoData, ...] = ()
    measured: tuple[Measurement, ...] = ()
    outcome: "Outcome | None" = None  # where the set was resolved and read

    def side(self, name: SideName) -> Side:
        return next(side for side in self.sides if side.name == name)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What a search has to reach, and how much it may try."""

    fixed: Moves = field(default_factory=dict)  # moves that every set has, such as an upgrade's target
    held: frozenset[Slot] = frozenset()  # packages that stay where they are
    mends_code: bool = True  # if not, findings in the user's own code are theirs to mend
    sets: int = 1  # how many to find, each moving other packages
    most_trials: int = 12

    def keeps(self, slot: Slot) -> bool:
        return slot in self.fixed or slot in self.held

    def obstacles(self, trial: Trial) -> list[Finding]:
        return [finding for finding in trial.findings if self.mends_code or finding.package is not None]


class VersionSource(Protocol):
    """Where releases and verdicts come from: the shipped facts alone, or the user's package index too."""

    def complete(self, moves: Moves, goal: Goal) -> Moves:
        """The moves, with those that the packages' declared requirements then force."""

    def judge(self, moves: Moves) -> Trial:
        """Check the whole set."""

    def mend(self, trial: Trial, finding: Finding, slot: Slot, newer: bool, goal: Goal) -> Moves | None:
        """The trial's moves, with one package at the nearest newer or older release without the finding."""

    def is_open(self, slot: Slot) -> bool:
        """Whether the user left this package's version to the installer."""

    def has_trained(self, moves: Moves) -> bool:
        """Whether a recorded training run had these versions."""


def are_alike(one: Finding, other: Finding) -> bool:
    """Whether two findings are the same kind of trouble between the same packages."""
    same_kind = (one.basis, one.failure) == (other.basis, other.failure)
    return same_kind and set(one.involves) == set(other.involves)
