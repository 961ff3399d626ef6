"""The catalogue of failures. Probe logs and users' reports are read by the same rules.

The data, and the meaning of its keys, is in failures.yaml. A signature is plain text, not a regular
expression, so that reading takes time in line with the text's size whatever the text holds.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

# How far around a match a line is read: logs are often flattened into one endless line.
_REACH = 200
# The start of another log record inside a flattened line.
_RECORD = re.compile(r" (?=traceback \(|(?:\w+\.)*\w{2,40}error: (?<!last error: )|\[rank\d+\]: ?file )")


@dataclass(frozen=True, kw_only=True)
class FailureSignature:
    """Text by which a failure is recognised."""

    parts: tuple[str, ...]  # lower case, in order, on one line
    unless: tuple[str, ...] = ()  # on that line, any of these makes it harmless or something else
    needs: tuple[str, ...] = ()  # one of these must be somewhere in the text
    weak: bool = False  # fits other failures too
    fix: str = ""  # in place of the failure's, where this line says more
    reports_only: bool = False  # a probe knows what it was doing, and names such an error by that

    def locate(self, lower: str) -> tuple[int, int, int] | None:
        """The offset and the line's bounds of the first match in folded text, leaving `needs` aside."""
        if not all(part in lower for part in self.parts):
            return None
        anchor = min(filter(None, self.parts), key=lower.count) if len(self.parts) > 1 else self.parts[0]
        at, near_misses = lower.find(anchor), 0
        while at >= 0:
            start, end = _line_around(lower, at, at + len(anchor))
            line = lower[start:end]
            if _in_order(self.parts, line) and not any(word in line for word in self.unless):
                return at, start, end
            near_misses += 1
            at = lower.find(anchor, end if near_misses > 100 else at + len(anchor))
        return None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A known way in which a stack or pair breaks."""

    id: str
    cause: str
    fix: str
    source: str
    check: str = ""  # the one check that separates the causes that fit
    setting: bool = False  # caused by a setting of the user's machine or launch, which no rebuild will show
    accelerator: str | None = None  # the only kind on which it happens
    follows: tuple[str, ...] = ()  # failures that lead to this one
    signatures: tuple[FailureSignature, ...] = ()
    no_switch_helps: bool = False  # so none is tried
    before_communicator: bool = False  # it comes before the two sides' libraries have met
    only_a_hang: bool = False  # an exception in a phase whose hang is this failure is not this failure
    waits: bool = False  # what the peers of a rank see after it raised any exception
    between_sides: bool = False  # it takes two environments
    depends_on: str | None = None  # the part of the reporter's machine without which it does not show
    cpu_probes: tuple[str, ...] | None = None  # the probes that meet it, if they need no card


@dataclass(frozen=True, kw_only=True)
class Sighting:
    """A failure as seen in one text."""

    id: str
    evidence: str  # the line that shows it; not redacted
    offset: int = 0  # where in the text the signature starts
    weak: bool = False  # the line fits other failures too
    follows: str | None = None  # the id of another finding that explains this one
    fix: str = ""  # its signature's own


@functools.cache
def failures() -> Mapping[str, Failure]:
    text = Path(__file__).with_name("failures.yaml").read_text(encoding="utf-8")
    data = yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["id"]: _failure(entry) for entry in data["failures"]}


def lookup(id: str) -> Failure:
    return failures()[id]


def traits(id: str | None) -> Failure:
    """The failure with this id or, for one that the catalogue lacks, a failure with no traits."""
    return failures().get(id or "") or Failure(id=id or "", cause="", fix="", source="")


def fold(text: str) -> str:
    """Lower case with every offset kept: str.lower() alone makes two letters of a dotted capital I."""
    return text.replace("\u0130", "i").lower()


def diagnose(text: str, report: bool = False) -> list[Sighting]:
    """The failures that `text` shows, the first cause first; empty where nothing is recognised."""
    lower = fold(text)
    found = []
    for failure in failures().values():
        matches = [
            (signature.weak, not signature.fix, *span, signature.fix)
            for signature in failure.signatures
            if (report or not signature.reports_only)
            and (span := signature.locate(lower))
            and (not signature.needs or any(need in lower for need in signature.needs))
        ]
        if matches:
            weak, _, offset, start, end, fix = min(matches)
            evidence = text[start:end].strip()
            found.append(Sighting(id=failure.id, evidence=evidence, offset=offset, weak=weak, fix=fix))
    # Words that two failures share show only the more exact one.
    distinct: dict[int, Sighting] = {}
    for finding in first_cause_first(found):
        distinct.setdefault(finding.offset, finding)
    return list(distinct.values())


def first_cause_first(findings: list[Sighting]) -> list[Sighting]:
    """Order by place in the text, but weak evidence last and each consequence after its cause."""
    waiting = sorted(findings, key=lambda finding: (finding.weak, finding.offset))
    ordered: list[Sighting] = []
    while waiting:
        causes = {finding.id for finding in waiting if not finding.weak}
        chosen = next((f for f in waiting if causes.isdisjoint(lookup(f.id).follows)), waiting[0])
        waiting.remove(chosen)
        cause = next((f.id for f in ordered if f.id in lookup(chosen.id).follows), None)
        ordered.append(replace(chosen, follows=cause))
    return ordered


def _line_around(lower: str, start: int, end: int) -> tuple[int, int]:
    left, right = max(0, start - _REACH), min(len(lower), end + _REACH)
    left = max(left, lower.rfind("\n", left, start) + 1)
    newline = lower.find("\n", end, right)
    right = right if newline < 0 else newline
    # Never show part of a word: it may be the tail of a credential whose name was cut off.
    if left and not lower[left - 1].isspace():
        left = lower.find(" ", left, start) + 1 or start
    following = _RECORD.search(lower, end, right)
    return left, following.start() if following else right


def _in_order(parts: tuple[str, ...], line: str) -> bool:
    at = 0
    for part in parts:
        at = line.find(part, at)
        if at < 0:
            return False
        at += len(part)
    return True


def _failure(entry: dict[str, Any]) -> Failure:
    harmless = entry.pop("unless", [])
    reports_only = entry.pop("reports_only", False)
    signatures = []
    for item in entry.pop("signatures", []):
        rule = item if isinstance(item, dict) else {"text": item}
        signatures.append(
            FailureSignature(
                parts=tuple(rule["text"].lower().split("*")),
                unless=tuple(word.lower() for word in (*harmless, *rule.get("unless", ()))),
                needs=tuple(word.lower() for word in rule.get("needs", ())),
                weak=rule.get("weak", False),
                fix=rule.get("fix", ""),
                reports_only=rule.get("reports_only", reports_only),
            )
        )
    fields: dict[str, Any] = {
        key: tuple(item) if isinstance(item, list) else item for key, item in entry.items()
    }
    return Failure(**fields, signatures=tuple(signatures))
