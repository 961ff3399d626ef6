"""A comparison as terminal text, Markdown and JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from stackshake.results.diff import CellChange, Comparison, VersionChanges
from stackshake.results.evidence import Untested
from stackshake.results.facts import failed_probe, hardware_name, supported_verdict
from stackshake.results.model import Cell, Hardware
from stackshake.results.versions import package_key
from stackshake.util.text import count, line, markdown

_HEADINGS = {"worse": "Got worse", "lost": "Lost coverage", "better": "Got better", "new": "New"}
_VERSIONS_IN_A_ROW = 8
_NAMES_IN_A_ROW = 12
_NAMES_IN_A_LIST = 30
_FEW_PACKAGES = 5  # so few further packages are listed without being asked for
_LONGEST = 2000
# GitHub drops a job summary of over 1 MiB whole.
_SUMMARY_BYTES = 900_000


def as_text(comparison: Comparison, *, all_packages: bool = False) -> str:
    lines = [line(comparison.answer, _LONGEST), *map(line, comparison.notes)]
    for heading, changes in _sections(comparison):
        lines += ["", heading]
        for change in changes:
            lines.append(f"- {line(_name(change))}: {line(_transition(change))}")
            extras = {"why": change.detail, "changed": _versions(change, comparison), "on": _hardware(change)}
            lines += (f"    {label}: {line(text)}" for label, text in extras.items() if text)
    for heading, items in _lists(comparison, all_packages):
        lines += ["", line(heading), *(f"- {line(item, _LONGEST)}" for item in items)]
    unchanged = f"{count(comparison.unchanged, 'cell')} unchanged."
    return "\n".join([*lines, "", unchanged, "", line(_last_line(comparison), 2 * _LONGEST)])


def as_markdown(comparison: Comparison, *, all_packages: bool = False) -> str:
    lines, size = [], 0
    for text in _markdown_lines(comparison, all_packages):
        size += len(text.encode()) + 1
        if size > _SUMMARY_BYTES:
            lines += ["", "The rest does not fit a job summary. `stackshake diff --json` has it all."]
            break
        lines.append(text)
    return "\n".join([*lines, "", markdown(_last_line(comparison), 2 * _LONGEST)])


def _markdown_lines(comparison: Comparison, all_packages: bool) -> Iterator[str]:
    yield f"## {markdown(comparison.answer, _LONGEST)}\n\n{count(comparison.unchanged, 'cell')} unchanged."
    yield from (f"\n{markdown(note)}" for note in comparison.notes)
    for heading, changes in _sections(comparison):
        yield f"\n### {heading}\n\n| cell | change | why | versions | hardware |\n|---|---|---|---|---|"
        for change in changes:
            versions = _versions(change, comparison)
            columns = (_name(change), _transition(change), change.detail, versions, _hardware(change))
            yield f"| {' | '.join(map(markdown, columns))} |"
    for heading, items in _lists(comparison, all_packages):
        yield f"\n### {markdown(heading)}\n"
        yield from (f"- {markdown(item, _LONGEST)}" for item in items)


def as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "regression": comparison.blocked,
        "answer": comparison.decision,
        "summary": comparison.answer,
        "notes": comparison.notes,
        "compared": [asdict(side) for side in comparison.compared],
        "untested": [asdict(untested) for untested in comparison.untested],
        **{
            direction: [_record(change) for change in comparison.changes if change.direction == direction]
            for direction in _HEADINGS
        },
        "unchanged": comparison.unchanged,
        "packages": {stack: _old_and_new(changed) for stack, changed in comparison.packages.items()},
    }


def _last_line(comparison: Comparison) -> str:
    """The answer, with what was compared, when, and what was not tested."""
    text = line(comparison.answer, _LONGEST)
    sides = [
        f"{line(side.name, 100)} ({'; '.join(filter(None, [line(side.contents, 240), side.when]))})"
        for side in comparison.compared
    ]
    if sides:
        text += f" Compared {' with '.join(sides)}."
    if names := list(dict.fromkeys(name for untested in comparison.untested for name in untested.what)):
        text += f" Not tested: {_some(names)}."
    return text


def _lists(comparison: Comparison, all_packages: bool) -> Iterator[tuple[str, Sequence[str]]]:
    """What follows the cells that changed: each heading, with its items."""
    for stack, changed in comparison.packages.items():
        first, rest = _arrows(changed, comparison)
        if len(rest) > _FEW_PACKAGES and not all_packages:
            rest = [f"{len(rest)} other packages: --all-packages lists them, and --package NAME one"]
        yield f"Versions that changed in {stack}", [*first, *rest]
    if comparison.untested:
        yield "Not tested", [row for untested in comparison.untested for row in _rows(untested)]
    if comparison.compared:
        facts = {side.name: [side.contents, side.when, side.hardware] for side in comparison.compared}
        yield "Compared", [f"{name}: {'; '.join(filter(None, parts))}" for name, parts in facts.items()]


def _rows(untested: Untested) -> Iterator[str]:
    """Every name, in as many rows as that takes."""
    for start in range(0, len(untested.what), _NAMES_IN_A_LIST):
        names = ", ".join(untested.what[start : start + _NAMES_IN_A_LIST])
        yield f"{names}: {untested.why}" if untested.why else names


def _some(names: Sequence[str]) -> str:
    shown, more = ", ".join(names[:_NAMES_IN_A_ROW]), len(names) - _NAMES_IN_A_ROW
    return f"{shown} and {more:,} more" if more > 0 else shown


def _record(change: CellChange) -> dict[str, object]:
    probe = failed_probe(change.new) if change.new else None
    return {
        "kind": change.cell.kind,
        "id": change.cell.id,
        "old_id": change.old.id if change.old else None,
        "hardware": hardware_name(change.cell.hardware),
        "old": supported_verdict(change.old) if change.old else None,
        "new": supported_verdict(change.new) if change.new else None,
        "blocks": change.blocks,
        "predicted": change.predicted,
        "probes": change.probes,
        "failure": probe.failure if probe else None,
        "known": change.new.known if change.new else None,
        "detail": change.detail,
        "versions": {role: _old_and_new(changed) for role, changed in change.versions.items()},
    }


def _old_and_new(changed: VersionChanges) -> dict[str, dict[str, str | None]]:
    return {name: {"old": old, "new": new} for name, (old, new) in changed.items()}


def _sections(comparison: Comparison) -> Iterator[tuple[str, Sequence[CellChange]]]:
    for direction, heading in _HEADINGS.items():
        if changes := [change for change in comparison.changes if change.direction == direction]:
            yield f"{heading} ({len(changes):,})", changes


def _name(change: CellChange) -> str:
    renamed = change.old and change.old.id != change.cell.id
    return f"{change.cell.id}, against {change.old.id}" if renamed and change.old else change.cell.id


def _transition(change: CellChange) -> str:
    def verdict(cell: Cell | None) -> str:
        return supported_verdict(cell) if cell else "no result"

    probes = f" ({', '.join(change.probes)})" if change.probes else ""
    known = ", a known failure" if change.new and change.new.known else ""
    predicted = ", failure predicted" if change.predicted else ""
    return f"{verdict(change.old)} → {verdict(change.new)}{predicted}{probes}{known}"


def _hardware(change: CellChange) -> str:
    return "" if change.cell.hardware == Hardware() else hardware_name(change.cell.hardware)


def _versions(change: CellChange, comparison: Comparison) -> str:
    parts = []
    for role, changed in change.versions.items():
        first, rest = _arrows(changed, comparison)
        shown = (first if len(rest) > _FEW_PACKAGES else first + rest)[:_VERSIONS_IN_A_ROW]
        more = len(first) + len(rest) - len(shown)
        listed = ", ".join(shown) or count(more, "package")
        if shown and more:
            listed += f" and {more} more"
        parts.append(listed if role == "stack" else f"{role}'s {listed}")
    return "; ".join(parts)


def _arrows(changed: VersionChanges, comparison: Comparison) -> tuple[list[str], list[str]]:
    """`NAME OLD → NEW` for the packages that matter, and for the rest."""
    arrows: dict[str, str] = {}
    for name, (old, new) in changed.items():
        arrows.setdefault(package_key(name), f"{name} {old or 'absent'} → {new or 'absent'}")
    first = [arrows.pop(key) for key in list(arrows) if key in comparison.notable]
    return first, list(arrows.values())
