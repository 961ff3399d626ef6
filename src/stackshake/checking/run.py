"""The one verdict: from a question to all that is known of it, at the depth that it needs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import api_index
from stackshake.checking.model import Check, Finding, NoData, SideName
from stackshake.checking.question import Question, Setup
from stackshake.checking.records import Records
from stackshake.checking.releases import Side, side_of
from stackshake.checking.settling import OFFLINE, Settled, settle_offline, unresolved
from stackshake.checking.verdict import check_sides, checked
from stackshake.inputs.places import Place
from stackshake.results.versions import package_key
from stackshake.util.progress import Progress
from stackshake.util.versions import numbers

# Where facts may come from: only the shipped index, the cache as well, or the user's package index too.
Reach = Literal["shipped", "cache", "index"]
_WORST_FIRST = ("breaks", "unknown", "no-known-problem")


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """What a check may draw on."""

    reach: Reach = "index"
    records: Records | None = None
    accepted: frozenset[str] = frozenset()  # the ids of findings that decide nothing
    history: bool = True  # look for the last release that had each missing name
    progress: Progress = field(default_factory=lambda: Progress(silent=True))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A check, with the environments that it is about."""

    check: Check
    sides: tuple[Settled, ...]  # the stack, or the trainer and the server
    notes: tuple[str, ...] = ()  # on what was taken for granted
    accepted: tuple[Finding, ...] = ()  # set aside by their ids
    packages_read: int = 0  # of which some source was read
    modules_read: int = 0

    def place_of(self, finding: Finding) -> Place | None:
        """The line of the user's file that pins a package of this finding, its provider first."""
        for name in (finding.provider, finding.package):
            for settled in self.sides:
                line = settled.lines.get(name or "")
                if line and line.place.line and finding.side in (settled.name, "pair"):
                    return line.place
        return None


def check_question(question: Question, options: CheckOptions) -> Outcome:
    """The answer to a question; the worst one, where a file's markers tell Pythons apart."""
    names = list(question.sides)
    choices = list(itertools.product(*map(_pythons, question.sides.values())))
    outcomes = []
    for pythons in choices:
        sides = [
            _settle(name, question.sides[name], python, options)
            for name, python in zip(names, pythons, strict=True)
        ]
        outcomes.append(_judge(sides, options))
        if outcomes[-1].check.answer == "breaks":
            break
    worst = min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.check.answer))
    if len(choices) == 1 or worst.check.answer == "no-known-problem":
        return worst
    judged_on = " and ".join(dict.fromkeys(settled.python for settled in worst.sides))
    note = f"its markers depend on the Python, which is not stated; this is the answer for {judged_on}"
    return replace(worst, notes=(*worst.notes, note))


def _pythons(setup: Setup) -> Sequence[str]:
    if "python" in setup.stated:
        return [".".join(map(str, numbers(setup.stated["python"])[:2]))]
    return setup.as_file().pythons(setup.arch)


def _settle(name: SideName, setup: Setup, python: str, options: CheckOptions) -> Settled:
    if setup.interpreter is not None:
        from stackshake.checking.resolving import settle_installed

        return settle_installed(name, setup)
    shipped = settle_offline(name, setup, python)
    if options.reach == "shipped" or not shipped.lines:
        return shipped
    alone = check_sides([_side(shipped, [shipped])], options.records)
    # A file or a range is resolved wherever an index can be asked, as the shipped one grows old.
    is_exact = setup.is_typed and not setup.ranges
    if (is_exact or options.reach == "cache") and not _reasons_to_read(shipped, alone):
        return shipped
    is_pinned = shipped.file and (shipped.file.is_whole or all(line.exact for line in shipped.lines.values()))
    if options.reach == "cache" and (not is_pinned or (setup.is_typed and not setup.is_whole)):
        return unresolved(shipped, OFFLINE)

    from stackshake.checking.resolving import settle_resolved

    # Typed versions leave the rest open. What the shipped facts advise to pin is pinned, with their warning.
    advice = [finding for finding in alone.warnings if finding.open_pin and setup.is_typed]
    pins = dict(finding.open_pin for finding in advice if finding.open_pin)
    start = replace(shipped, file=setup.with_versions(pins).as_file())
    resolved = settle_resolved(start, offline=options.reach == "cache", progress=options.progress)
    return replace(resolved, findings=(*resolved.findings, *advice))


def _reasons_to_read(settled: Settled, check: Check) -> list[NoData]:
    """What the shipped facts cannot settle of one environment."""
    setup, side = settled.setup, _side(settled, [settled])
    reasons = [missing for missing in (*settled.no_data, *check.no_data) if missing.side == settled.name]

    def add(reason: str) -> None:
        reasons.append(NoData(side=settled.name, package="", version="", decides=True, reason=reason))

    if setup.code:
        add("your code was not read")
    own = [finding for finding in (*check.findings, *check.warnings) if finding.side == settled.name]
    if not setup.is_typed and any(finding.open_pin for finding in own):
        add("which releases an install would pick was not resolved")
    if any(run.side == settled.name and not run.lacks and run.passed for run in check.measured):
        return reasons
    # The index holds what packages need of vLLM and of transformers, and nothing that they need of torch.
    on_torch = [key for key in side.given if api_index.releases(key)]
    if "torch" in side.given and "vllm" not in side.versions and on_torch:
        add(f"what {side.title(on_torch[0])} needs of {side.title('torch')} was not read")
    for finding in own:
        if finding.kind == "requirement" and _is_of_recipe(finding, settled):
            add(f"what {finding.package} needs of {side.title('vllm')} was not read")
    return reasons


def _side(settled: Settled, all_sides: Sequence[Settled]) -> Side:
    """A side that names only a framework is for the other's accelerator."""
    stated = next(filter(None, (other.setup.accelerator for other in all_sides)), None)
    keys = {key: version for other in all_sides for key, version in other.versions.items()}
    return side_of(settled.name, settled.versions, stated or side_of("stack", keys).accelerator)


def _judge(sides: Sequence[Settled], options: CheckOptions) -> Outcome:
    shipped = check_sides([_side(settled, sides) for settled in sides], options.records)
    by_name = {settled.name: settled for settled in sides}
    found = [
        weighed
        for finding in (*shipped.findings, *shipped.warnings)
        if (weighed := _weighed(finding, by_name.get(finding.side)))  # type: ignore[call-overload]
    ]
    no_data: list[NoData] = []
    packages = modules = 0
    for settled in sides:
        found += settled.findings
        if settled.site:
            from stackshake.checking.walking import walk

            walked = walk(settled, _side(settled, sides), options.progress)
            if walked.only_imports and len(sides) == 1:
                found = list(map(_without_calls, found))
            found = [*walked.findings, *found]
            no_data += (*settled.no_data, *walked.no_data)
            packages, modules = packages + walked.packages, modules + walked.modules
        else:
            no_data += _not_judged(settled, shipped)
    found = _merged(found)
    accepted = tuple(finding for finding in found if finding.id in options.accepted)
    found = [finding for finding in found if finding.id not in options.accepted]
    for settled in sides:
        if settled.site and options.history:
            from stackshake.checking.history import with_history

            offline = options.reach != "index" or settled.setup.interpreter is not None
            found = with_history(found, settled, offline, options.progress)
    notes = [note for settled in sides for note in (*settled.setup.notes, *settled.notes)]
    return Outcome(
        check=checked(found, shipped.measured, list(dict.fromkeys(no_data))),
        sides=tuple(sides),
        notes=tuple(dict.fromkeys(notes)),
        accepted=accepted,
        packages_read=packages,
        modules_read=modules,
    )


def _not_judged(settled: Settled, shipped: Check) -> Iterator[NoData]:
    """What is left open of an environment whose files were not read, each package once."""
    seen = set()
    reasons = _reasons_to_read(settled, shipped)
    for missing in reasons:
        if not missing.package or missing.package not in seen:
            seen.add(missing.package)
            yield missing
    if reasons and settled.unresolved:
        yield settled.unresolved


def _weighed(finding: Finding, settled: Settled | None) -> Finding | None:
    """A finding of the shipped facts, given how the environment is installed. None if it is void."""
    if not settled:
        return finding
    if settled.is_resolved and (finding.open_pin or finding.kind == "undeclared"):
        return None  # every package is known, and the walk sees what is missing
    if finding.kind == "overwrite" and settled.setup.interpreter is not None:
        return replace(finding, warning=True)  # one of them has won, and the walk sees whether it loads
    if finding.kind != "requirement" or finding.warning:
        return finding
    if _is_of_recipe(finding, settled):
        return finding
    if settled.is_resolved and settled.resolution:
        return None  # uv has judged that
    if settled.site:
        return replace(finding, warning=True)  # it is installed, and the walk sees whether it loads
    line = settled.lines.get(finding.provider or "")
    if not line or not settled.file or settled.file.format == "listing":
        return finding
    # Compiled code is built for one torch, whatever the installer allows.
    compiled = package_key(finding.provider or "") in ("torch", *api_index.BUILT_FOR_TORCH)
    if compiled or settled.file.on_conflict(settled.lines.get(finding.package or ""), line) != "keeps":
        return finding
    return replace(finding, detail=f"{finding.detail}, which the file sets on purpose", warning=True)


def _without_calls(finding: Finding) -> Finding:
    """A shipped finding as it counts for a run that only imports, all of which the walk has seen."""
    if finding.kind not in ("attribute", "call") or finding.warning:
        return finding
    return replace(finding, detail=f"{finding.detail}; your code only imports it", warning=True)


def _is_of_recipe(finding: Finding, settled: Settled) -> bool:
    """Whether it is about the vLLM that an accelerator's plugin goes with, which no metadata declares."""
    return finding.provider == "vllm" and _side(settled, [settled]).accelerator != DEFAULT.name


def _merged(found: Sequence[Finding]) -> list[Finding]:
    """One finding for each id, side and basis: the first break, with the releases that any of them names."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in found:
        name = finding.detail if finding.basis == "measured" else finding.id
        groups.setdefault((name, finding.side, finding.basis), []).append(finding)
    merged = []
    for group in groups.values():
        first = min(group, key=lambda finding: finding.warning)
        dated = next((finding for finding in group if finding.last_with or finding.first_with), first)
        if dated is not first and not dated.open_pin:
            first = replace(
                first, last_with=dated.last_with, first_with=dated.first_with, detail=dated.detail
            )
        merged.append(first)
    return merged
