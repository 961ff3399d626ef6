"""A comparison as terminal text, Markdown and JSON."""

from collections.abc import Iterator, Sequence
from itertools import islice

from stackshake.results.diff import Change, Comparison, VersionChanges
from stackshake.results.facts import failed_probe, hardware_name, supported_verdict
from stackshake.results.model import Cell, Hardware
from stackshake.util.text import count, line, markdown

_HEADINGS = {"worse": "Got worse", "lost": "Lost coverage", "better": "Got better", "new": "New"}
_VERSIONS_IN_A_ROW = 8
# GitHub drops a job summary of over 1 MiB whole.
_SUMMARY_BYTES = 900_000


def as_text(comparison: Comparison) -> str:
    lines = [line(comparison.answer), *map(line, comparison.notes)]
    for heading, changes in _sections(comparison):
        lines += ["", heading]
        for change in changes:
            lines.append(f"- {line(_name(change))}: {line(_turn(change))}")
            extras = {"why": change.detail, "changed": _versions(change), "on": _hardware(change)}
            lines += (f"    {label}: {line(text)}" for label, text in extras.items() if text)
    for stack, changed in comparison.packages.items():
        lines += ["", f"Versions that changed in {line(stack)}"]
        lines += (f"- {line(text)}" for text in _arrows(changed))
    return "\n".join([*lines, "", f"{count(comparison.unchanged, 'cell')} unchanged."])


def as_markdown(comparison: Comparison) -> str:
    lines, size = [], 0
    for text in _markdown_lines(comparison):
        size += len(text.encode()) + 1
        if size > _SUMMARY_BYTES:
            lines += ["", "The rest does not fit a job summary. `stackshake diff --json` has it all."]
            break
        lines.append(text)
    return "\n".join(lines)


def _markdown_lines(comparison: Comparison) -> Iterator[str]:
    yield f"## {markdown(comparison.answer)}\n\n{count(comparison.unchanged, 'cell')} unchanged."
    yield from (f"\n{markdown(note)}" for note in comparison.notes)
    for heading, changes in _sections(comparison):
        yield f"\n### {heading}\n\n| cell | change | why | versions | hardware |\n|---|---|---|---|---|"
        for change in changes:
            columns = (_name(change), _turn(change), change.detail, _versions(change), _hardware(change))
            yield f"| {' | '.join(map(markdown, columns))} |"
    for stack, changed in comparison.packages.items():
        yield f"\n### Versions that changed in {markdown(stack)}\n"
        yield ", ".join(map(markdown, _arrows(changed)))


def as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "regression": comparison.blocked,
        "answer": comparison.answer,
        "notes": comparison.notes,
        **{
            direction: [_record(change) for change in comparison.changes if change.direction == direction]
            for direction in _HEADINGS
        },
        "unchanged": comparison.unchanged,
        "packages": {stack: _old_and_new(changed) for stack, changed in comparison.packages.items()},
    }


def _record(change: Change) -> dict[str, object]:
    rung = failed_probe(change.new) if change.new else None
    return {
        "kind": change.cell.kind,
        "id": change.cell.id,
        "old_id": change.old.id if change.old else None,
        "hardware": hardware_name(change.cell.hardware),
        "old": supported_verdict(change.old) if change.old else None,
        "new": supported_verdict(change.new) if change.new else None,
        "blocks": change.blocks,
        "probes": change.probes,
        "failure": rung.failure if rung else None,
        "known": change.new.known if change.new else None,
        "detail": change.detail,
        "versions": {role: _old_and_new(changed) for role, changed in change.versions.items()},
    }


def _old_and_new(changed: VersionChanges) -> dict[str, dict[str, str | None]]:
    return {name: {"old": old, "new": new} for name, (old, new) in changed.items()}


def _sections(comparison: Comparison) -> Iterator[tuple[str, Sequence[Change]]]:
    for direction, heading in _HEADINGS.items():
        if changes := [change for change in comparison.changes if change.direction == direction]:
            yield f"{heading} ({len(changes):,})", changes


def _name(change: Change) -> str:
    renamed = change.old and change.old.id != change.cell.id
    return f"{change.cell.id}, against {change.old.id}" if renamed and change.old else change.cell.id


def _turn(change: Change) -> str:
    def verdict(cell: Cell | None) -> str:
        return supported_verdict(cell) if cell else "no result"

    probes = f" ({', '.join(change.probes)})" if change.probes else ""
    known = ", a known failure" if change.new and change.new.known else ""
    return f"{verdict(change.old)} → {verdict(change.new)}{probes}{known}"


def _hardware(change: Change) -> str:
    return "" if change.cell.hardware == Hardware() else hardware_name(change.cell.hardware)


def _versions(change: Change) -> str:
    parts = []
    for role, changed in change.versions.items():
        more = len(changed) - _VERSIONS_IN_A_ROW
        listed = ", ".join(islice(_arrows(changed), _VERSIONS_IN_A_ROW))
        listed += f" and {more} more" if more > 0 else ""
        parts.append(listed if role == "stack" else f"{role}'s {listed}")
    return "; ".join(parts)


def _arrows(changed: VersionChanges) -> Iterator[str]:
    return (f"{name} {old or 'absent'} → {new or 'absent'}" for name, (old, new) in changed.items())
