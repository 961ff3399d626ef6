"""SVG badges: one for the whole table, one for each section, and one for each stack and pair."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from stackshake.results.facts import VERDICTS
from stackshake.site.folder import MARK
from stackshake.site.table import Entry, Section, stable_name, tally
from stackshake.util.text import line

# From the least to the most hopeful. Each colour has a contrast of at least 4.5 with white text.
_COLOURS = {
    "fail": "#c62828",
    "unbuildable": "#7b3fb5",
    "error": "#3d4451",
    "untested": "#69707d",
    "unproven": "#69707d",
    "partial": "#1d56b3",
    "pass": "#1a7f37",
}
# For one cell on several kinds of hardware: a failure anywhere shows, else the run that got furthest.
_ACROSS_HARDWARE = ("fail", "unbuildable", "pass", "partial", "unproven", "error", "untested")


def badges(sections: Sequence[Section]) -> dict[str, str]:
    files = {"badges/summary.svg": _summary("stackshake", sections)}
    namesakes = defaultdict(list)
    for section in sections:
        files[f"badges/{section.anchor}.svg"] = _summary(section.title, [section])
        for entry in section.entries:
            namesakes[badge_path(entry)].append(entry)
    for path, entries in namesakes.items():
        shown = min(entries, key=lambda entry: _ACROSS_HARDWARE.index(entry.status))
        agreeing = sum(entry.status == shown.status for entry in entries)
        share = f" on {agreeing} of {len(entries)}" if agreeing < len(entries) else ""
        files[path] = _badge(shown.cell.id, shown.label + share, _COLOURS[shown.status])
    return files


def badge_path(entry: Entry) -> str:
    return f"badges/{entry.cell.kind}-{stable_name(entry.cell.id)}.svg"


def _summary(label: str, sections: Iterable[Section]) -> str:
    statuses = {
        entry.status for section in sections for entry in section.entries if entry.cell.kind != "drill"
    }
    colour = next((colour for status, colour in _COLOURS.items() if status in statuses), _COLOURS["untested"])
    counts = (f"{VERDICTS[verdict][0]} {number} {verdict}" for verdict, number in tally(sections).items())
    return _badge(label, ", ".join(counts) or "nothing tested", colour)


def _badge(label: str, message: str, colour: str) -> str:
    label = line(label, 90)
    left, right = _width(label), _width(message)
    label, message = escape(label), escape(message)
    return (
        f"<!-- {MARK} -->\n"
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
        f'aria-label="{label}: {message}"><title>{label}: {message}</title>'
        f'<rect width="{left + right}" height="20" rx="3" fill="{colour}"/>'
        f'<path d="M3 0H{left}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#555"/>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
        f'<text x="6" y="14" textLength="{left - 12}">{label}</text>'
        f'<text x="{left + 6}" y="14" textLength="{right - 12}">{message}</text></g></svg>\n'
    )


def _width(text: str) -> int:
    """About how wide 11 px Verdana sets it, with margins. `textLength` takes up the difference."""
    width = 12
    for character in text:
        if character in " .,:-fijlrt!()":
            width += 4
        elif character in "mw+" or not character.isascii():
            width += 10
        else:
            width += 7
    return width
