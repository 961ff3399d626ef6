"""What `hang` prints."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import msgspec

from stackshake.catalogue.signatures import traits
from stackshake.cli.output.reading import print_rows
from stackshake.hangs import frames
from stackshake.hangs.judgement import Judgement
from stackshake.hangs.model import Process
from stackshake.hangs.saved import FORMAT
from stackshake.hangs.verdict import Culprit, Verdict

_MOST_CULPRITS = 8


def print_judgement(judgement: Judgement) -> None:
    for number, verdict in enumerate(judgement.verdicts):
        if number:
            print()
        print_rows(_rows(verdict))
    if judgement.verdicts[0].answer != "progressing":
        print_rows(_settings(judgement))


def _rows(verdict: Verdict) -> Iterator[tuple[str, str]]:
    failure = traits(verdict.failure)
    yield f"{verdict.answer.capitalize()}: ", f"{verdict.detail}."
    label = {"hung": "culprit", "unknown": "suspect", "progressing": "slow"}[verdict.answer]
    for culprit in verdict.culprits[:_MOST_CULPRITS]:
        yield f"  {label:<9}", _named(culprit)
    if len(verdict.culprits) > _MOST_CULPRITS:
        yield f"  {label:<9}", f"and {len(verdict.culprits) - _MOST_CULPRITS} more, which --json lists"
    if verdict.failure:
        yield "  failure  ", f"{failure.id}: {failure.cause}"
    if advice := verdict.advice or failure.fix:
        yield "  next     ", advice


def _named(culprit: Culprit) -> str:
    parts = [
        f"the {culprit.side}" if culprit.side else "",
        "" if culprit.rank is None else f"rank {culprit.rank}",
        f"pid {culprit.pid}{f' on {culprit.host}' if culprit.host else ''}" if culprit.pid else "",
        culprit.where or culprit.state,
    ]
    return ", ".join(filter(None, parts))


def _settings(judgement: Judgement) -> Iterator[tuple[str, str]]:
    """One row for each job: the versions and settings of its processes, with every value that occurs."""
    for job in judgement.jobs:
        values: dict[str, dict[str, None]] = {}
        for member in job.everyone:
            for name, value in (member.process.versions | member.process.settings).items():
                values.setdefault(name, {})[value] = None
        if values:
            shown = " ".join(f"{name}={'|'.join(seen)}" for name, seen in values.items())
            yield "  server   " if job.is_engine else "  job      ", shown


def print_json(judgement: Judgement, processes: Sequence[Process]) -> None:
    """On one line, so that `srun` does not mix the documents of several nodes."""
    members = {member.process.key: (job, member) for job in judgement.jobs for member in job.everyone}
    described = []
    for process in processes:
        document = msgspec.to_builtins(process) | {"rank": None}
        if process.key in members:
            job, member = members[process.key]
            document |= {
                "rank": member.rank,
                "side": "server" if job.is_engine else "trainer",
                "activity": member.activity.state,
                "where": frames.where(member.activity.stack),
            }
        described.append(document)
    jobs = [_document(verdict) for verdict in judgement.verdicts]
    print(json.dumps({**jobs[0], "format": FORMAT, "jobs": jobs, "processes": described}))


def _document(verdict: Verdict) -> dict[str, object]:
    """Only a job that is hung has culprits."""
    named = [asdict(culprit) for culprit in verdict.culprits]
    return {
        "answer": verdict.answer,
        "failure": verdict.failure,
        "culprits": named if verdict.answer == "hung" else [],
        "suspects": [] if verdict.answer == "hung" else named,
        "detail": verdict.detail,
        "next": verdict.advice or traits(verdict.failure).fix,
    }
