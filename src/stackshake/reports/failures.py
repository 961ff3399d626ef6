"""A report's failures: those that its logs name, and those that only its scripts or two sides show."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from stackshake.catalogue.pair_rules import PAIR_RULES, clash
from stackshake.catalogue.signatures import Sighting, diagnose, first_cause_first, lookup
from stackshake.reports.formats import Source
from stackshake.reports.launch import Unexported, find_shared_card
from stackshake.reports.mentions import Mention
from stackshake.reports.model import NamedFailure, Version
from stackshake.reports.sides import Sides
from stackshake.reports.text import ReportText
from stackshake.reports.tracebacks import first_exception, is_own_mistake

HANGS = re.compile(
    r"(?<![a-z])(?:hang(?:s|ing|ed)?|hung|stuck|freezes|froze|stall(?:s|ed|ing)?|deadlock\w*)(?![a-z_])"
    r"|never (?:return|finish)|卡[住死在]|挂起|不动",
    re.I,
)
# A collective as torch's watchdog prints it. In the kinds that are left out, ranks may differ in size.
_COLLECTIVE = re.compile(r"(?:\b([A-Z_]{6,30}) )?SeqNum=(\d+),? (?:OpType=(\w+),? )?NumelIn=(\d+)")
_UNEVEN = re.compile(r"SEND|RECV|COALESCED|ALLTOALL|^GATHER|^SCATTER")
_NCCL_ERROR = re.compile(r"NCCL error|NCCL WARN|nccl(?:Internal|System|Remote)Error|ncclInvalidUsage", re.I)


def name_failures(
    text: ReportText,
    sides: Sides,
    roles: Mapping[str, Mapping[str, Version]],
    env: Mapping[str, Mapping[str, str]],
    mentions: Sequence[Mention],
    unexported: list[Unexported],
    in_dumps: Sequence[Sighting] = (),
) -> tuple[tuple[NamedFailure, ...], list[str]]:
    """The failures, most likely first; and notes on risks that the text does not show to have struck."""
    findings = [
        replace(finding, evidence=f"{text.place(finding.offset)}: {' '.join(finding.evidence.split())}")
        for finding in diagnose(text.body, report=True)
        if not (finding.id == "api-mismatch" and not finding.fix and is_own_mistake(text, finding.offset))
    ]
    findings += [*in_dumps, *_unequal_collectives(text)]
    if card := find_shared_card(text, sides, unexported):
        findings.append(
            Sighting(id="duplicate-device", evidence=card.evidence, offset=card.offset, weak=not card.certain)
        )
    loaded = {m.value: m for m in reversed(mentions) if m.key == "nccl" and m.source == Source.RUN}
    if len(loaded) > 1 and (HANGS.search(text.body) or _NCCL_ERROR.search(text.body)):
        # Weak, as the lines may come from two attempts.
        places = " and ".join(f"{value} ({text.place(loaded[value].start)})" for value in sorted(loaded)[:4])
        findings.append(
            Sighting(id="nccl-version-mismatch", evidence=f"the logs show NCCL {places}", weak=True)
        )
    notes = []
    for finding, shown in _between_sides(text, roles, env, {finding.id for finding in findings}):
        if shown:
            findings.append(finding)
        else:
            notes.append(f"Predicted, not shown in the report: {finding.id}, as {finding.evidence}.")
    for line in unexported:
        evidence = (
            f"{text.place(line.start)}: {', '.join(line.names)} set on a line of its own, and never exported"
        )
        doubt = "" if line.certain else ", unless the paste lost a backslash"
        notes.append(f"{evidence}: the command does not get it{doubt}.")
        if findings:
            findings.append(
                Sighting(id="variable-not-exported", evidence=evidence, offset=len(text.body), weak=True)
            )
    firmest = {finding.id: finding for finding in sorted(findings, key=lambda finding: finding.weak)[::-1]}
    return tuple(_named(_exception_first(text, first_cause_first(list(firmest.values()))))), notes


def _unequal_collectives(text: ReportText) -> list[Sighting]:
    """Two ranks whose collectives have one number, and another kind or size."""
    first: dict[str, tuple[str, str]] = {}
    for found in islice(_COLLECTIVE.finditer(text.body), 2000):
        call = found[3] or found[1] or "a collective", found[4]
        if not _UNEVEN.search(call[0]) and (other := first.setdefault(found[2], call)) != call:
            calls = " and ".join(f"{kind} of size {size}" for kind, size in (other, call))
            evidence = f"{text.place(found.start())}: the ranks' collectives number {found[2]} are {calls}"
            # Each process group counts on its own.
            has_several_groups = len(set(re.findall(r"\bPG (?:ID )?(\d+)", text.body))) > 1
            return [
                Sighting(
                    id="collective-mismatch", evidence=evidence, offset=found.start(), weak=has_several_groups
                )
            ]
    return []


def _exception_first(text: ReportText, findings: list[Sighting]) -> list[Sighting]:
    """A process's own exception outranks the wait that follows it, even if the catalogue does not know it."""
    raised = first_exception(text)
    if raised is None or not findings or not lookup(findings[0].id).waits or findings[0].offset < raised:
        return findings
    end = raised + len(text.after(raised, 160))
    own = next((finding for finding in findings if raised <= finding.offset < end), None)
    if own and lookup(own.id).waits:
        return findings
    if own:
        rest = [finding for finding in findings if finding is not own]
        return [own, *(replace(later, follows=own.id) if lookup(later.id).waits else later for later in rest)]
    return [replace(finding, weak=True) if lookup(finding.id).waits else finding for finding in findings]


def _between_sides(
    text: ReportText,
    roles: Mapping[str, Mapping[str, Version]],
    env: Mapping[str, Mapping[str, str]],
    seen: set[str],
) -> Iterator[tuple[Sighting, bool]]:
    """What the sides' differences predict, and whether the report shows the symptom that they would give."""
    hangs = bool(HANGS.search(text.body)) or "collective-timeout" in seen
    for rule in sorted(PAIR_RULES, key=lambda rule: not rule.is_setting):
        on_cards = bool(lookup(rule.failure).accelerator)
        shown = hangs or (on_cards and bool(_NCCL_ERROR.search(text.body)))
        if rule.is_setting:
            given = {side: own[rule.key] for side, own in env.items() if rule.key in own}
            if len(given) == 2 and clash(rule, given["trainer"], given["server"]):
                evidence = " and ".join(f"the {side} has {rule.key}={value}" for side, value in given.items())
                yield Sighting(id=rule.failure, evidence=evidence, offset=len(text.body)), shown
            continue
        pair = [versions[rule.key] for versions in roles.values() if rule.key in versions]
        # Whichever of its candidates each side really has, the two must clash.
        possible = product(*((version.value, *version.candidates) for version in pair))
        if len(pair) < 2 or not all(clash(rule, trainer, server) for server, trainer in possible):
            continue
        stated = all(version.origin == "stated" for version in pair)
        sides = " and ".join(
            f"the {side} has {rule.key} {version.value}{'' if version.origin == 'stated' else ' (inferred)'}"
            for side, version in zip(roles, pair, strict=True)
        )
        # The communicator is made before the first barrier, unless the log shows that it got that far.
        at_barrier = not on_cards and stated and "barrier" in text.body
        offset = len(text.body) - 1 if at_barrier else len(text.body)
        yield (
            Sighting(id=rule.failure, evidence=sides, offset=offset, weak=not stated),
            shown,
        )


def _named(findings: Sequence[Sighting]) -> Iterator[NamedFailure]:
    for finding in findings:
        known = lookup(finding.id)
        yield NamedFailure(
            id=finding.id,
            evidence=finding.evidence,
            cause=known.cause,
            fix=finding.fix or known.fix,
            source=known.source,
            check=known.check,
            setting=known.setting,
            weak=finding.weak,
            follows=finding.follows,
        )
