"""What `upgrade` prints: the answer, why each package moves, and the diff."""

import json
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stackshake.upgrade.model import PinChange, Upgrade
from stackshake.upgrade.run import Proposal
from stackshake.util.progress import printable, wrapped
from stackshake.util.redact import redact
from stackshake.util.text import count, markdown

if TYPE_CHECKING:
    from stackshake.results.diff import Comparison

_MOST_BLOCKERS = 5


def print_proposal(proposal: Proposal, gate: "Comparison | None", is_written: bool, form: str) -> None:
    from stackshake.results import diff_output

    diff = _shown_diff(proposal.rewrite.diff())
    rows = list(_rows(proposal, is_written))
    headline = _headline(proposal.upgrade)
    if form == "json":
        further = {
            "diff": diff,
            "written": is_written,
            "commands": [redact(command) for command in proposal.rewrite.commands],
            "by_hand": [printable(str(step)) for step in proposal.rewrite.by_hand],
            "gate": diff_output.as_json(gate) if gate else None,
        }
        print(json.dumps(proposal.upgrade.to_json() | further, indent=1))
    elif form == "markdown":
        print(f"### stackshake upgrade\n\n{markdown(headline)}\n")
        for label, text in rows:
            print(f"- **{markdown(label)}** {markdown(printable(text), 900)}")
        if diff:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", diff))])
            print(f"\n{fence}diff\n{diff}{fence}")
        if gate:
            print(f"\n{diff_output.as_markdown(gate)}")
    else:
        print(printable(headline))
        width = max((len(label) for label, _ in rows), default=0)
        for label, text in rows:
            print(wrapped(f"  {printable(label):<{width}}  {printable(text)}", sys.stdout))
        if diff:
            print(f"\n{diff}", end="")
        if gate:
            print(f"\n{wrapped(diff_output.as_text(gate), sys.stdout)}")


def _shown_diff(diff: str) -> str:
    """With credentials masked, and with no character that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)", "?", redact(diff))


def _headline(upgrade: Upgrade) -> str:
    changes = count(len(upgrade.changes), "change")
    if upgrade.answer == "none":
        return "None: no working set was found"
    if upgrade.answer == "unknown":
        return f"Unknown: {changes} would end the known breaks" if upgrade.changes else "Unknown"
    if not upgrade.changes:
        return "Found: nothing has to change"
    trained = "; a recorded run trained with it" if upgrade.has_trained else ""
    return f"Found: with {changes} it resolves on Python {upgrade.python}, and has no known problem{trained}"


def _rows(proposal: Proposal, is_written: bool) -> Iterator[tuple[str, str]]:
    upgrade, rewrite = proposal.upgrade, proposal.rewrite
    for name, change in upgrade.changes.items():
        yield name, f"{_step(change)}: {change.reason}"
    for finding in upgrade.code:
        yield "your code", finding.detail
    for finding in upgrade.blockers[:_MOST_BLOCKERS]:
        yield "blocks", finding.detail
    if upgrade.newest_working:
        yield "newest that works", ", ".join(map(" ".join, upgrade.newest_working.items()))
    for reason in upgrade.not_judged:
        yield "not judged", reason
    for note in upgrade.notes:
        yield "note", note
    for step in rewrite.by_hand:
        yield "by hand", str(step)
    if is_written and rewrite.files:
        yield "written", ", ".join(file.name for file in rewrite.files)
    for command in rewrite.commands:
        yield "then run", command


def _step(change: PinChange) -> str:
    if not change.new:
        return f"{change.old} is removed"
    if not change.old:
        return f"{change.new} is added"
    if change.is_new_pin and change.old != change.new:
        return f"is pinned to {change.new}, as an install takes {change.old}"
    return f"is pinned to {change.new}" if change.is_new_pin else f"{change.old} -> {change.new}"
