"""What a check comes to, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Versions = Mapping[str, str]  # by a component's key
Answer = Literal["breaks", "no-known-problem", "unknown"]
Basis = Literal["measured", "source", "rule", "metadata"]
SideName = Literal["stack", "trainer", "server"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One reason for which versions break, or may."""

    failure: str  # an id from the catalogue
    basis: Basis
    detail: str
    involves: tuple[tuple[SideName, str], ...]  # each side and key whose version it rests on
    probe: str = ""  # the one that shows it
    warning: bool = False  # it does not make the answer `breaks`
    unless: str = ""  # a package that mends it, and of which versions do not tell whether it is installed

    @property
    def side(self) -> str:
        sides = {side for side, _ in self.involves}
        return sides.pop() if len(sides) == 1 else "pair"

    def to_json(self) -> dict[str, Any]:
        return {
            "failure": self.failure,
            "basis": self.basis,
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
    """A given version of which nothing is known."""

    side: SideName
    package: str
    version: str
    decides: bool  # it makes the answer `unknown`


@dataclass(frozen=True, kw_only=True)
class Check:
    """All that is known of one stack, or of a trainer and a server."""

    answer: Answer  # `no-known-problem` is no pass: only a measurement's verdict can be one
    findings: tuple[Finding, ...] = ()  # the breaks, with those that were measured first
    warnings: tuple[Finding, ...] = ()
    measured: tuple[Measurement, ...] = ()
    no_data: tuple[NoData, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Nearest:
    """A set of versions with no known problem, and how it differs from the given one."""

    versions: Versions  # of the stack, or of the trainer
    server: Versions | None = None
    changes: Mapping[SideName, Versions] = field(default_factory=dict)

    def __str__(self) -> str:
        """As "vllm 0.11.2, torch 2.9.0" or "trl 0.24.0 on the server"."""
        parts = {side: ", ".join(map(" ".join, moved.items())) for side, moved in self.changes.items()}
        return "; ".join(text if side == "stack" else f"{text} on the {side}" for side, text in parts.items())

    def to_json(self) -> dict[str, Any]:
        server = {} if self.server is None else {"server": dict(self.server)}
        return {"versions": dict(self.versions), **server, "changes": dict(self.changes)}
