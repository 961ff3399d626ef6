"""The reply to paste under a report. Every word that came from the report stays text."""

from collections.abc import Iterator, Sequence

from stackshake.catalogue.variables import shown_env
from stackshake.reports.model import Reading
from stackshake.repro.outcome import ReproOutcome
from stackshake.repro.rebuild import Rebuild, locked_versions
from stackshake.results.facts import prediction_text
from stackshake.results.model import Cell
from stackshake.util.redact import redact
from stackshake.util.text import markdown


def summary(
    reading: Reading, built: Rebuild, cells: Sequence[Cell], outcome: ReproOutcome, comparison: str
) -> str:
    title = f"**{outcome.name}**: " if outcome.name else ""
    blocks = [title + markdown(outcome.reason, 900), markdown(comparison)]
    blocks += ["\n".join(_failure(reading)), "\n".join(_versions(built, cells)), "\n".join(_results(cells))]
    predictions = [
        f"{cell.id} is {prediction_text(prediction)} ({prediction.failure})"
        for cell in cells
        for prediction in cell.predictions
    ]
    for heading, items in (("Not measured", predictions), ("Notes", built.notes)):
        if items:
            blocks.append(f"{heading}:\n\n" + "\n".join(f"- {markdown(item, 4000)}" for item in items))
    blocks.append(
        "If a version above is wrong, please run `stackshake doctor` and paste the line that it prints."
    )
    return redact("\n\n".join(filter(None, blocks))) + "\n"


def _failure(reading: Reading) -> Iterator[str]:
    for failure in reading.failures[:1]:
        yield f"The report {'may show' if failure.weak else 'shows'} `{failure.id}`:\n"
        parts = {"Seen": failure.evidence, "Cause": failure.cause, "Check": failure.check, "Fix": failure.fix}
        yield from (f"- {label}: {markdown(text, 900)}" for label, text in parts.items() if text)


def _versions(built: Rebuild, cells: Sequence[Cell]) -> Iterator[str]:
    seen = {cell.id: cell.versions for cell in cells}
    yield "| stack | versions | settings |\n|---|---|---|"
    for side in built.sides:
        stack = side.stack
        versions = seen.get(stack.id) or (locked_versions(stack, side.lock) if side.lock else stack.versions)
        shown = ", ".join(f"{key} {version}" for key, version in versions.items())
        yield _row(
            stack.id, shown, " ".join(f"{name}={value}" for name, value in shown_env(stack.env).items())
        )


def _results(cells: Sequence[Cell]) -> Iterator[str]:
    yield f"On this machine ({markdown(cells[0].hardware.label)}):\n"
    yield "| cell | verdict | probes that passed | detail |\n|---|---|---|---|"
    for cell in cells:
        passed = ", ".join(probe.name for probe in cell.probes if probe.status == "pass")
        yield _row(cell.id, cell.verdict, passed, cell.detail)


def _row(*texts: str) -> str:
    return f"| {' | '.join(markdown(text, 900) for text in texts)} |"
