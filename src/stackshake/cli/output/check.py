"""The reply of `check` on standard output."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from stackshake.catalogue.components import distribution
from stackshake.checking.model import Finding, Measurement, NoData
from stackshake.checking.question import is_package
from stackshake.checking.run import Outcome
from stackshake.checking.settling import Settled
from stackshake.cli.output.reading import print_rows
from stackshake.questions.reply import EXIT_CODES, Reply, shown_versions
from stackshake.results.facts import WORKING
from stackshake.util.redact import redact
from stackshake.util.text import count

TITLES = {"breaks": "Breaks", "no-known-problem": "No known problem", "unknown": "Unknown"}
_SHOWN = 3  # of the findings between the same packages, of the warnings, and of the reasons for `unknown`
_NAMED = 6  # of the packages that were not judged
_IN_TITLE = 8  # of the versions that were checked
_Row = tuple[str, str]


def print_reply(reply: Reply, output: str) -> int:
    """Print the reply in one of the formats, and return the exit code."""
    if output == "text":
        print_rows((label, redact(text)) for label, text in _rows(reply))
    elif output == "json":
        print(json.dumps(reply.to_json(), indent=1))
    else:
        from stackshake.cli.output.pull_request import FORMATS

        print(FORMATS[output](reply))
    return EXIT_CODES[reply.outcome.check.answer]


def print_known_problems(reply: Reply) -> None:
    """For `explain`, which shows only what speaks against the versions."""
    check = reply.outcome.check
    if check.findings or check.warnings:
        title = "These versions are known to break" if check.findings else "Known of these versions"
        print_rows(iter([("", ""), (f"{title} (stackshake check)", ""), *_problems(reply)]))


def subject(outcome: Outcome) -> str:
    """What was checked, as "vllm 0.12.0, trl 0.23.1"."""
    sides = []
    for settled in outcome.sides:
        versions = shown_versions(settled)
        if not settled.setup.is_typed:
            versions = {
                key: versions[key] for key in versions if is_package(key) or key in settled.setup.stated
            }
        named = [f"{key} {version}" for key, version in versions.items()]
        listed = ", ".join(named[:_IN_TITLE])
        if named[_IN_TITLE:]:
            listed += f" and {len(named) - _IN_TITLE} more"
        if name := _source(settled):
            listed = f"{name} ({listed})" if listed else name
        sides.append(listed or "no version that could be read")
    return sides[0] if len(sides) == 1 else f"a trainer with {sides[0]}, and a server with {sides[1]}"


def _source(settled: Settled) -> str:
    """The file or interpreter that an environment was read from, or nothing for typed versions."""
    if settled.setup.file:
        return settled.setup.file.name
    return (settled.site.interpreter or "") if settled.site else ""


def not_judged(no_data: Sequence[NoData]) -> list[str]:
    """One line for the packages that were not read, and one for each other reason."""
    lines = []
    for side in dict.fromkeys(missing.side for missing in no_data):
        prefix = "" if side == "stack" else f"{side}: "
        own = [missing for missing in no_data if missing.side == side]
        names = [_name(missing) for missing in own if not missing.reason]
        if names:
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            lines.append(f"{prefix}{', '.join(names[:_NAMED])}{more}")
        for missing in own:
            if missing.reason and distribution(missing.package) not in missing.reason:
                lines.append(f"{prefix}{_name(missing)}: {missing.reason}")
            elif missing.reason:
                lines.append(prefix + missing.reason)
    return lines


def set_aside(reply: Reply) -> list[str]:
    """What is said of the findings that decide nothing, and of ignores that match none."""
    lines = []
    if reply.in_base:
        lines.append(f"{count(len(reply.in_base), 'finding')} that the base has too")
    if reply.ignored:
        lines.append(f"{count(len(reply.ignored), 'finding')} that you ignore")
    lines += [f"the ignore {name} matches no finding" for name in reply.unused_ignores]
    return lines


def _name(missing: NoData) -> str:
    between = " " if missing.version[:1].isalnum() else ""
    return f"{distribution(missing.package)}{between}{missing.version}"


def _rows(reply: Reply) -> Iterator[_Row]:
    outcome, check = reply.outcome, reply.outcome.check
    yield f"{TITLES[check.answer]}: ", subject(outcome)
    yield from _problems(reply)
    reasons = not_judged(check.no_data)
    yield from ((_label("no data"), reason) for reason in reasons[:_SHOWN])
    if reasons[_SHOWN:]:
        yield _label(""), f"and {len(reasons) - _SHOWN} more, which --json lists"
    yield from ((_label("aside"), text) for text in set_aside(reply))
    yield from ((_label("note"), note) for note in outcome.notes[:_SHOWN])
    if not any(settled.versions for settled in outcome.sides):
        yield "", "Name releases or a file, as in: stackshake check trl==0.24.0 vllm==0.11.0"
        return
    if outcome.packages_read:
        total = sum(len(settled.site.distributions) for settled in outcome.sides if settled.site)
        modules = count(outcome.modules_read, "module")
        yield _label("read"), f"{modules} in {outcome.packages_read} of {count(total, 'package')}"
    if check.answer != "breaks":
        yield from _evidence(outcome)


def _evidence(outcome: Outcome) -> Iterator[_Row]:
    whole = "pair" if outcome.sides[1:] else "stack"
    working = [run for run in outcome.check.measured if run.verdict in WORKING]
    same = [run for run in working if run.side == whole and not run.lacks]
    if same:
        yield (
            _label("measured"),
            _measurement(max(same, key=lambda run: (run.verdict == "pass", len(run.passed)))),
        )
    elif outcome.check.answer == "no-known-problem":
        command = "doctor" if outcome.sides[0].setup.interpreter is not None else "matrix"
        yield "", f"This {whole} was not measured. `stackshake {command}` runs it."


def _problems(reply: Reply) -> Iterator[_Row]:
    check = reply.outcome.check
    seen: Counter[object] = Counter()
    hidden = 0
    for finding in (*check.findings, *check.warnings):
        group = "warning" if finding.warning else (finding.basis, frozenset(finding.involves))
        seen[group] += 1
        if seen[group] <= _SHOWN:
            yield from _finding(finding)
        else:
            hidden += 1
    if hidden:
        yield _label(""), f"and {hidden} more, which --json lists"
    for number, near in enumerate(reply.nearest):
        yield _label("or" if number else "nearest"), near.advice
    if check.findings and not reply.nearest:
        yield _label("nearest"), "none was found; `stackshake upgrade` searches further"


def _finding(finding: Finding) -> Iterator[_Row]:
    side = f"{finding.side}: " if finding.side in ("trainer", "server") else ""
    yield (
        _label("warning" if finding.warning else finding.basis),
        f"{side}{finding.detail} [{finding.failure}]",
    )
    if finding.package and finding.line and not finding.warning:
        origin = f", reached from {finding.reached_from[0]}" if finding.reached_from else ""
        yield _label(""), f"at {finding.file}:{finding.line}{origin}"


def _measurement(run: Measurement) -> str:
    text = "every probe passed" if run.verdict == "pass" else "nothing failed"
    if run.untested:
        text += f", but {', '.join(run.untested)} did not run"
    return f"{run.id} ({run.hardware}): {text}"


def _label(word: str) -> str:
    return f"  {word:<10}"
