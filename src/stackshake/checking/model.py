"""What a check comes to, as frozen values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Versions = Mapping[str, str]  # by a component's key, or any other package's normalised name
Answer = Literal["breaks", "no-known-problem", "unknown"]
Basis = Literal["measured", "source", "rule", "metadata"]
SideName = Literal["stack", "trainer", "server"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One reason for which an environment breaks, or may. `detail` is for people: no code reads it."""

    failure: str  # an id from the catalogue
    basis: Basis
    kind: str  # such as import, attribute, call, guard, native, requirement, route, driver or run
    package: str | None  # the distribution that has the need; None for the user's own code
    provider: str | None  # the one that does not meet it
    symbol: str  # what is needed: a dotted name, a route or a package
    detail: str
    involves: tuple[tuple[SideName, str], ...]  # each side and package key whose version it rests on
    file: str = ""
    line: int | None = None
    reached_from: tuple[str, ...] = ()  # the imports that lead there, as FILE:LINE, outermost first
    last_with: str = ""  # the provider's nearest older release that meets the need
    first_with: str = ""  # and its nearest newer one
    moved_to: str = ""  # the dotted name under which the provider has it now
    probe: str = ""  # the one that shows it
    warning: bool = False  # it does not make the answer `breaks`
    open_pin: tuple[str, str] | None = None  # a package that was left open, and a release that avoids this

    @property
    def id(self) -> str:
        """A name that stays the same while line numbers and versions move."""
        return f"{self.package or self.file}:{self.symbol}"

    @property
    def side(self) -> str:
        sides = {side for side, _ in self.involves}
        return sides.pop() if len(sides) == 1 else "pair"

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "failure": self.failure,
            "basis": self.basis,
            "kind": self.kind,
            "package": self.package,
            "provider": self.provider,
            "symbol": self.symbol,
            "file": self.file or None,
            "line": self.line,
            "reached_from": list(self.reached_from),
            "last_with": self.last_with or None,
            "first_with": self.first_with or None,
            "moved_to": self.moved_to or None,
            "detail": self.detail,
            "side": self.side,
            "probe": self.probe,
            "packages": list(dict.fromkeys(key for _, key in self.involves)),
        }


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A recorded cell that has the given versions."""

    id: str
    kind: str
    side: str  # stack, trainer, server or pair
    verdict: str
    hardware: str
    time: str
    passed: tuple[str, ...]  # its probes, by how they ended
    untested: tuple[str, ...]
    lacks: tuple[str, ...]  # the given packages that it did not have, and so says nothing of


@dataclass(frozen=True, kw_only=True)
class NoData:
    """Something that was named and not judged."""

    side: SideName
    package: str  # empty for words or a line that name none
    version: str
    decides: bool  # it makes the answer `unknown`
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Check:
    """All that is known of one stack, or of a trainer and a server."""

    answer: Answer  # `no-known-problem` is no pass: only a measurement's verdict can be one
    findings: tuple[Finding, ...] = ()  # the breaks, with those that were measured first
    warnings: tuple[Finding, ...] = ()
    measured: tuple[Measurement, ...] = ()
    no_data: tuple[NoData, ...] = ()


def answer_of(findings: Sequence[Finding], no_data: Sequence[NoData]) -> Answer:
    """The answer for these breaks, beside what was not judged."""
    if findings:
        return "breaks"
    return "unknown" if any(missing.decides for missing in no_data) else "no-known-problem"
