"""The reply of `check` for a pull request: GitHub's annotations, Markdown and SARIF."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stackshake import __version__
from stackshake.checking.model import Finding
from stackshake.checking.run import Outcome
from stackshake.cli.output.check import TITLES, not_judged, set_aside, subject
from stackshake.questions.reply import Reply
from stackshake.util.redact import redact
from stackshake.util.text import line, markdown

_MOST_ROWS = 50  # of a table in Markdown
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(reply: Reply) -> str:
    """Workflow commands, which GitHub shows on the pin or the line at fault."""
    outcome, check = reply.outcome, reply.outcome.check
    commands = []
    for finding in (*check.findings, *check.warnings):
        properties = {"title": line(finding.id)}
        if location := _location(finding, outcome):
            properties = {"file": location[0], "line": str(location[1]), **properties}
        commands.append(
            _command("warning" if finding.warning else "error", properties, _message(finding, reply))
        )
    commands += [_command("warning", {"title": "Not judged"}, reason) for reason in not_judged(check.no_data)]
    commands += [_command("notice", {"title": "stackshake"}, text) for text in set_aside(reply)]
    return "\n".join([*commands, line(redact(f"{TITLES[check.answer]}: {subject(outcome)}"))])


def summary(reply: Reply) -> str:
    """Markdown, for a job's summary or a comment."""
    outcome, check = reply.outcome, reply.outcome.check
    parts = [f"### stackshake: {TITLES[check.answer].lower()}", _text(subject(outcome))]
    if findings := (*check.findings, *check.warnings):
        rows = ["| | Where | What | Id |", "|---|---|---|---|"]
        for finding in findings[:_MOST_ROWS]:
            location = _location(finding, outcome)
            where = f"{location[0]}:{location[1]}" if location else ""
            cells = ("warning" if finding.warning else "break", where, finding.detail, finding.id)
            rows.append(f"| {' | '.join(map(_text, cells))} |")
        parts.append("\n".join(rows))
    items = [f"Nearest: {near.advice}" for near in reply.nearest]
    if findings[_MOST_ROWS:]:
        items.append(f"{len(findings) - _MOST_ROWS} more findings are not shown")
    items += [f"Not judged: {reason}" for reason in not_judged(check.no_data)[:_MOST_ROWS]]
    items += [f"Set aside: {text}" for text in set_aside(reply)]
    if items:
        parts.append("\n".join(f"- {_text(item)}" for item in items))
    return "\n\n".join(parts)


def sarif(reply: Reply) -> str:
    """A SARIF 2.1.0 log, for code scanning."""
    check = reply.outcome.check
    findings = (*check.findings, *check.warnings)
    rules = [{"id": failure} for failure in sorted({finding.failure for finding in findings})]
    notifications = [
        {"level": "warning", "message": {"text": _sarif_text(reason)}} for reason in not_judged(check.no_data)
    ]
    run = {
        "tool": {"driver": {"name": "stackshake", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": check.answer != "unknown", "toolExecutionNotifications": notifications}
        ],
        "results": [_result(finding, reply) for finding in findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=1)


FORMATS: dict[str, Callable[[Reply], str]] = {"github": annotations, "markdown": summary, "sarif": sarif}


def _result(finding: Finding, reply: Reply) -> dict[str, Any]:
    result: dict[str, Any] = {
        "ruleId": finding.failure,
        "level": "warning" if finding.warning else "error",
        "message": {"text": _sarif_text(_message(finding, reply))},
        "partialFingerprints": {"stackshakeId/v1": finding.id},
    }
    if location := _location(finding, reply.outcome):
        artifact = {"uri": quote(os.fsencode(location[0]))}
        result["locations"] = [
            {"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": location[1]}}}
        ]
    return result


def _location(finding: Finding, outcome: Outcome) -> tuple[str, int] | None:
    """The line of the user's code that fails, else the pin at fault, else the top of the file."""
    if finding.package is None and finding.line:
        return _in_repository(Path(finding.file)), finding.line
    if (place := outcome.place_of(finding)) and place.path:
        return _in_repository(place.path), place.line
    files = [path for settled in outcome.sides if settled.setup.file for path in settled.setup.file.files]
    return (_in_repository(files[0]), 1) if files else None


def _in_repository(path: Path) -> str:
    """The path from the top of its git repository, which is how GitHub knows a file."""
    absolute = Path(os.path.abspath(path))
    top = next((folder for folder in absolute.parents if (folder / ".git").exists()), Path.cwd())
    return os.path.relpath(absolute, top)


def _message(finding: Finding, reply: Reply) -> str:
    message = finding.detail
    if finding.package and finding.line:
        message += f", at {finding.file}:{finding.line}"
    if reply.nearest and not finding.warning:
        message += f". Nearest: {', or '.join(near.advice for near in reply.nearest)}"
    return message


def _command(level: str, properties: dict[str, str], message: str) -> str:
    listed = ",".join(f"{key}={value.translate(_IN_PROPERTY)}" for key, value in properties.items())
    return f"::{level} {listed}::{line(redact(message), 2000).translate(_IN_MESSAGE)}"


def _text(text: str) -> str:
    return markdown(redact(text), 1000)


def _sarif_text(text: str) -> str:
    """SARIF reads [text](target) as a link and {0} as a placeholder, unless they are escaped."""
    escapes = {"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}
    return line(redact(text), 2000).translate(str.maketrans(escapes))
