"""The catalogue of failures. Probe logs and users' reports are read by the same rules."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Failure:
    id: str
    cause: str
    fix: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: str
    evidence: str  # the line that shows it
