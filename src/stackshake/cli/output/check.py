"""A check in the terminal, as plain text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from stackshake.checking.model import Check, Finding, Measurement, Nearest
from stackshake.cli.check_input import Given
from stackshake.cli.output.reading import print_rows
from stackshake.results.facts import WORKING

_TITLES = {"breaks": "Breaks", "no-known-problem": "No known problem", "unknown": "Unknown"}
# Of the findings between the same packages, so many are shown.
_SHOWN = 3
_NAMED = 6  # of the packages that it has no data on
_Row = tuple[str, str]


def print_check(given: Given, found: Check, near: Sequence[Nearest]) -> None:
    print_rows(_rows(given, found, near))


def print_known_problems(found: Check, near: Sequence[Nearest]) -> None:
    """For `explain`, which shows only what speaks against the versions."""
    if found.findings or found.warnings:
        title = "These versions are known to break" if found.findings else "Known of these versions"
        print_rows(iter([("", ""), (f"{title} (stackshake check)", ""), *_problems(found, near)]))


def _rows(given: Given, found: Check, near: Sequence[Nearest]) -> Iterator[_Row]:
    sides = _listed(given.versions)
    if given.server is not None:
        sides = f"a trainer with {sides}, and a server with {_listed(given.server)}"
    yield f"{_TITLES[found.answer]}: ", sides
    yield from _problems(found, near)
    working = (each for each in found.measured if each.verdict in WORKING and not found.findings)
    yield from dict.fromkeys((_label("measured"), _measurement(each)) for each in working)
    for side in ("stack", "trainer", "server"):
        missing = sorted(
            (each for each in found.no_data if each.side == side), key=lambda each: not each.decides
        )
        named = ", ".join(f"{each.package} {each.version}" for each in missing[:_NAMED])
        more = f" and {len(missing) - _NAMED} more" * (len(missing) > _NAMED)
        if missing:
            yield _label("no data"), f"{side}: " * (side != "stack") + named + more
    for note in given.notes:
        yield _label("note"), note
    if not given.versions or given.server == {}:
        yield "", 'Name releases, as in: stackshake check "trl 0.24.0 vllm 0.11.0"'
    elif found.answer != "breaks":
        whole = "pair" if given.server is not None else "stack"
        if not any(each.side == whole and not each.lacks for each in found.measured):
            yield "", f"This {whole} was not measured. `stackshake matrix` builds and probes it."


def _problems(found: Check, near: Sequence[Nearest]) -> Iterator[_Row]:
    yield from _findings(found.findings)
    yield from _findings(found.warnings)
    for number, each in enumerate(near):
        yield _label("or" if number else "nearest"), str(each)
    if found.findings and not near:
        yield _label("nearest"), "none was found among the indexed releases"


def _findings(findings: Sequence[Finding]) -> Iterator[_Row]:
    seen: Counter[object] = Counter()
    for each in findings:
        group = each.basis, frozenset(each.involves)
        seen[group] += 1
        side = f"{each.side}: " if each.side in ("trainer", "server") else ""
        if seen[group] <= _SHOWN:
            yield _label("warning" if each.warning else each.basis), f"{side}{each.detail} [{each.failure}]"
    if more := sum(max(0, count - _SHOWN) for count in seen.values()):
        yield _label(""), f"and {more} more of the kind, which --json lists"


def _measurement(each: Measurement) -> str:
    outcome = "every probe passed" if each.verdict == "pass" else "nothing failed"
    untested = f", but {', '.join(each.untested)} did not run" * bool(each.untested)
    lacks = f". It had no {', '.join(each.lacks)}" * bool(each.lacks)
    return f"{each.id} ({each.hardware}): {outcome}{untested}{lacks}"


def _label(word: str) -> str:
    return f"  {word:<10}"


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(map(" ".join, versions.items())) or "no version that could be read"
