"""What `upgrade` answers, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from stackshake.checking.model import Finding

EXIT_CODES = {"found": 0, "none": 1, "unknown": 3}


@dataclass(frozen=True, kw_only=True)
class PinChange:
    """One package's move."""

    old: str | None  # None: it was not installed, or not known
    new: str | None  # None: its line goes
    reason: str
    is_new_pin: bool = False  # the file left it open, and `old` is what an install takes today


@dataclass(frozen=True, kw_only=True)
class Upgrade:
    """The least change that was found, or what stands in its way."""

    answer: Literal["found", "none", "unknown"]
    python: str
    changes: Mapping[str, PinChange] = field(default_factory=dict)  # by the name on an index
    is_resolved: bool = False  # uv resolved the changed set
    code: tuple[Finding, ...] = ()  # in the user's own code
    blockers: tuple[Finding, ...] = ()
    newest_working: Mapping[str, str] = field(default_factory=dict)  # where the target has no working set
    not_judged: tuple[str, ...] = ()  # why the answer is `unknown`
    has_trained: bool = False  # a recorded training run had these versions
    sets_checked: int = 0
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "answer": self.answer,
            "changes": {
                name: {"from": change.old, "to": change.new} for name, change in self.changes.items()
            },
            "reasons": {name: change.reason for name, change in self.changes.items()},
            "code": [finding.to_json() for finding in self.code],
            "blockers": [finding.to_json() for finding in self.blockers],
            "newest_working": dict(self.newest_working),
            "not_judged": self.not_judged,
            "resolved": self.is_resolved,
            "trained": self.has_trained,
            "python": self.python,
            "sets_checked": self.sets_checked,
            "notes": self.notes,
        }
