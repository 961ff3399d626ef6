"""The whole reply of `check`: the verdict, what was set aside, and what to take instead."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import Finding, NoData, answer_of
from stackshake.checking.nearest import Nearest, nearest_to
from stackshake.checking.question import Question
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.run import CheckOptions, Outcome, check_question
from stackshake.checking.settling import Settled
from stackshake.errors import InputError
from stackshake.questions.read import CheckArguments, read_question
from stackshake.results.masking import masker
from stackshake.results.model import Cell
from stackshake.results.store import load_results
from stackshake.util.progress import Progress

EXIT_CODES = {"no-known-problem": 0, "breaks": 1, "unknown": 3}


@dataclass(frozen=True, kw_only=True)
class Reply:
    """All that `check` says."""

    outcome: Outcome
    nearest: tuple[Nearest, ...] = ()
    ignored: tuple[Finding, ...] = ()
    in_base: tuple[Finding, ...] = ()  # the base has these too
    unused_ignores: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        outcome, check = self.outcome, self.outcome.check
        return {
            "answer": check.answer,
            "findings": [self._located(finding) for finding in check.findings],
            "nearest": [near.to_json() for near in self.nearest],
            "warnings": [self._located(finding) for finding in check.warnings],
            "measured": [asdict(run) for run in check.measured],
            "no_data": [asdict(missing) for missing in check.no_data],
            "versions": shown_versions(outcome.sides[0]),
            "server": shown_versions(outcome.sides[1]) if outcome.sides[1:] else None,
            "packages": dict(outcome.sides[0].versions),
            "read": {"packages": outcome.packages_read, "modules": outcome.modules_read},
            "ignored": [finding.id for finding in self.ignored],
            "in_base": [finding.id for finding in self.in_base],
            "unused_ignores": self.unused_ignores,
            "notes": outcome.notes,
        }

    def _located(self, finding: Finding) -> dict[str, Any]:
        place = self.outcome.place_of(finding)
        return finding.to_json() | {"pin": {"file": place.file, "line": place.line} if place else None}


def shown_versions(settled: Settled) -> dict[str, str]:
    """The components of an environment, and the other packages that were typed."""
    keys = list(COMPONENTS)
    if not settled.setup.is_whole:
        keys += [*settled.setup.stated, *settled.setup.ranges]
    return {key: settled.versions[key] for key in keys if key in settled.versions}


def reply_to(
    arguments: CheckArguments,
    *,
    offline: bool = False,
    results: Sequence[Path] = (),
    ignore: Sequence[str] = (),
    base: str | None = None,
) -> Reply:
    question = read_question(arguments)
    ignored = frozenset((*ignore, *project_ignores(arguments)))
    cells, left_open = own_cells(results)
    if results and not cells and not left_open:
        raise InputError(f"no results in {', '.join(map(str, results))}; `stackshake matrix` writes them")
    records = Records([*bundled_cells(), *cells])
    options = CheckOptions(reach="cache" if offline else "index", records=records, progress=Progress())
    old_breaks = old_warnings = frozenset[str]()
    if base is not None:
        from stackshake.questions.base import check_base

        before = check_base(base, arguments, options)
        old_breaks, old_warnings = before.breaks, before.warnings
        if not offline and before.adds_sources(question):
            options = replace(options, reach="cache")
            reason = f"the change names an index or a host that {base} does not, so no index was asked"
            left_open.append(NoData(side="stack", package="", version="", decides=True, reason=reason))
    options = replace(options, accepted=ignored | old_breaks)
    reply = reply_from(question, options)
    outcome, check = reply.outcome, reply.outcome.check
    no_data = (*left_open, *check.no_data)
    check = replace(
        check,
        answer=answer_of(check.findings, no_data),
        warnings=tuple(finding for finding in check.warnings if finding.id not in old_warnings),
        no_data=no_data,
    )
    return replace(
        reply,
        outcome=replace(outcome, check=check),
        ignored=tuple(finding for finding in outcome.accepted if finding.id in ignored),
        in_base=tuple(finding for finding in outcome.accepted if finding.id not in ignored),
        unused_ignores=tuple(sorted(ignored - {finding.id for finding in outcome.accepted})),
    )


def reply_from(question: Question, options: CheckOptions) -> Reply:
    outcome = check_question(question, options)
    return Reply(outcome=outcome, nearest=tuple(nearest_to(question, outcome, options)))


def own_cells(results: Sequence[Path]) -> tuple[list[Cell], list[NoData]]:
    """The user's results, and the files among them that cannot be read, each of which may hold a failure."""
    loaded = load_results(results)
    damaged = [
        NoData(side="stack", package="", version="", decides=True, reason=f"a result cannot be read: {file}")
        for file in loaded.damaged
    ]
    return list(map(masker(), loaded.cells)), damaged


def project_ignores(arguments: CheckArguments) -> list[str]:
    """The ids under `[tool.stackshake]` of the pyproject.toml beside the input or in the working folder."""
    path = arguments.path or Path()
    candidates = ((path if path.is_dir() else path.parent) / "pyproject.toml", Path("pyproject.toml"))
    file = next(filter(Path.is_file, candidates), None)
    if not file:
        return []
    from stackshake.inputs.places import read_text

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    text = read_text(file)
    if "stackshake" not in text:
        return []
    try:
        table = tomllib.loads(text).get("tool", {}).get("stackshake", {})
        unknown, ids = table.keys() - {"ignore"}, table.get("ignore", [])
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{file}: [tool.stackshake] cannot be read: {error}") from None
    if unknown:
        raise InputError(f"{file}: [tool.stackshake] has no key {min(unknown)!r}; it takes only `ignore`")
    if not isinstance(ids, list) or not all(isinstance(one, str) for one in ids):
        raise InputError(
            f'{file}: [tool.stackshake] ignore must be a list of ids, as in ["peft:transformers.X"]'
        )
    return ids
