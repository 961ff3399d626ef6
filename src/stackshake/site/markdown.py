"""compatibility.md: the page's tables, then what is behind each cell that does not simply work."""

import re
from collections.abc import Iterable, Iterator, Sequence

from stackshake.results.facts import BROKEN, VERDICTS, prediction_text, roles
from stackshake.site.answers import STATUSES
from stackshake.site.boundaries import BASES, ReleaseBoundary
from stackshake.site.folder import MARK
from stackshake.site.overview import Overview, overview_of
from stackshake.site.page import dates
from stackshake.site.ranges import RangeTable
from stackshake.site.recommendations import Recommendation
from stackshake.site.table import SERVER_COLUMNS, Entry, Section, caveat, probe_columns
from stackshake.util.text import markdown, without_controls

_RANGES_NOTE = (
    "In one CUDA stack, newest first. What was not measured was read from the source and metadata of the"
    ' releases. `stackshake check "trl 0.24.0 vllm 0.11.0"` gives the reason.'
)


def compatibility_markdown(sections: Sequence[Section], title: str, overview: Overview | None = None) -> str:
    overview = overview or overview_of(sections)
    lines = [f"<!-- {MARK} -->", f"# {markdown(title)}", "", "## What to take today"]
    for options in overview.recommendations.values():
        for option in options:
            lines += _recommendation(option)
    lines += ["", "## Which versions go together", "", _RANGES_NOTE]
    for table in overview.ranges:
        lines += _range_table(table)
    lines += ["", "## Where things break", ""]
    lines += map(_boundary, overview.boundaries)
    lines += ["", "## What was built and run", ""]
    lines += (f"- {symbol} **{verdict}**: {meaning}" for verdict, (symbol, meaning) in VERDICTS.items())
    for section in sections:
        lines += ["", f"## {markdown(section.title)}"]
        if days := dates([entry.cell for entry in section.entries]):
            lines += ["", f"Recorded {markdown(days)}."]
        lines += _probe_table("Stacks", section.newest_stacks, section)
        lines += _pair_table(section)
        lines += _probe_table("Drills: faults caused on purpose", section.drills, section)
        lines += _gaps(section)
        for entry in section.entries:
            if entry.cell.verdict in BROKEN or entry.cell.predictions:
                lines += _details(entry, section)
    return "\n".join(lines) + "\n"


def _recommendation(option: Recommendation) -> Iterator[str]:
    yield from ("", f"**{markdown(option.headline)}** ({option.needs}): {option.label}.")
    yield markdown(option.evidence)
    yield from _block(option.command)


def _boundary(boundary: ReleaseBoundary) -> str:
    text = markdown(f"{boundary.claim} {boundary.evidence}".strip(), 1000)
    return f"- **{markdown(boundary.heading)}** ({BASES[boundary.basis]}). {text}"


def _range_table(table: RangeTable) -> Iterator[str]:
    statuses = [status for status in STATUSES if any(row.having(status) for row in table.rows)]
    columns = [table.package, *(" ".join(STATUSES[status]) for status in statuses)]
    rows = ([row.text, *map(row.having, statuses)] for row in table.rows)
    yield from _table(f"{table.package} × {table.other}", columns, rows)


def _table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield from ("", f"### {heading}", "", _row(columns), "|---" * len(columns) + "|")
    yield from map(_row, rows)


def _row(texts: Sequence[str]) -> str:
    return f"| {' | '.join(markdown(text, 10_000) for text in texts)} |"


def _probe_table(heading: str, entries: Sequence[Entry], section: Section) -> Iterator[str]:
    probes = probe_columns(entries)

    def row(entry: Entry) -> list[str]:
        statuses = {
            probe.name: f"{VERDICTS[probe.status][0]} {probe.status} {caveat(probe)}"
            for probe in entry.cell.probes
        }
        cells = (statuses.get(name, "") for name in probes)
        return [entry.cell.id, section.headline(entry.cell.id, entry.versions["stack"]), entry.label, *cells]

    if entries:
        yield from _table(heading, ["id", "versions", "verdict", *probes], map(row, entries))


def _pair_table(section: Section) -> Iterator[str]:
    def text(entry: Entry | None) -> str:
        if not entry:
            return "not run"
        if entry.failed:
            return f"{entry.label}: {entry.failed.name}{' (known)' if entry.cell.known else ''}"
        return f"{entry.label}, failure predicted" if entry.cell.predictions else entry.label

    def met(trainer: str, server: str) -> str:
        outcome = text(section.pairs[trainer, server])
        return outcome if server == trainer else f"{outcome} ({server})"

    if not section.is_grid:
        listed = (
            [trainer, *("; ".join(met(trainer, server) for server in servers) for servers in columns)]
            for trainer, columns in section.servers_met.items()
        )
        yield from _table("Pairs", ["trainer", *SERVER_COLUMNS], listed)
        yield from ("", "No other pair was run.")
    elif section.pairs:
        rows = (
            [trainer, *(text(section.pairs.get((trainer, server))) for server in section.servers)]
            for trainer in section.trainers
        )
        yield from _table("Trainer × server", ["trainer ↓ server →", *section.servers], rows)


def _gaps(section: Section) -> Iterator[str]:
    """Why something did not run, each reason once."""
    reasons: dict[str, dict[str, None]] = {}
    for entry in section.entries:
        if entry.cell.verdict in ("untested", "error"):
            reasons.setdefault(entry.reason or "no reason recorded", {})[entry.cell.id] = None
        elif entry.cell.verdict == "partial":
            for probe in (probe for probe in entry.cell.probes if probe.status == "untested"):
                reasons.setdefault(probe.detail or "no reason recorded", {})[probe.name] = None
    if reasons:
        yield from _table(
            "What did not run", ["what", "why"], ([", ".join(names), why] for why, names in reasons.items())
        )


def _details(entry: Entry, section: Section) -> Iterator[str]:
    cell, failure = entry.cell, entry.failure
    facts = [("What happened", entry.reason), ("Known failure", cell.known or "")]
    if entry.failed:
        facts.insert(0, ("Broke at", entry.failed.name + (f" ({failure.id})" if failure else "")))
    if failure:
        facts += [("Cause", failure.cause), ("Fix", failure.fix)]
    for prediction in cell.predictions:
        facts += [
            ("Not measured", prediction_text(prediction)),
            ("Fix", prediction.fix),
        ]
    for option in entry.nearest:
        other = section.entry(option.trainer, option.server)
        facts.append(("Nearest that did not fail", f"{other.cell.id} ({other.label}) {option.differences}"))
    facts += (
        (role.capitalize(), f"{name}: {section.headline(name, entry.versions[role])}")
        for role, name in roles(cell).items()
    )
    facts += [*(("Note", note) for note in cell.notes), ("Recorded", cell.time)]
    yield from ("", f"### {markdown(cell.id)}: {entry.label}", "")
    yield from (f"- **{name}:** {markdown(text, 1000)}" for name, text in facts if text)
    yield from _block(entry.command)
    if log := (entry.failed.log if entry.failed else "") or cell.log:
        yield from _block(log)


def _block(text: str) -> Iterator[str]:
    """Text in a fence that it cannot close. It holds no tag either, for renderers that know no fences."""
    text = re.sub(r"<(?=[A-Za-z/!?])", "‹", without_controls(text))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    yield from ("", f"{fence}text", text, fence)
