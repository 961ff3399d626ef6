"""What is said of one job, and the words for its ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from stackshake.hangs import frames
from stackshake.hangs.activity import duration
from stackshake.hangs.jobs import LiveJob, Participant
from stackshake.probing.diagnosis import ranks_in_words

Answer = Literal["hung", "progressing", "unknown"]

# Seconds after which a wait that could be slow work passes for a hang.
PATIENCE = 300
LOOK_LONGER = (
    f"Look again. A wait of {PATIENCE} s counts as a hang: `--seconds {PATIENCE}` watches for that long."
)
OTHER_NODES = (
    "Save `stackshake hang --json` on each of the job's nodes, and give all the files to `stackshake hang`."
)


@dataclass(frozen=True, kw_only=True)
class Culprit:
    """A process for which others wait. A rank that was not seen has no pid."""

    rank: int | None = None
    pid: int | None = None
    where: str = ""
    side: str | None = None  # trainer or server, where there is a server
    host: str = ""
    state: str = ""


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The answer for one job, or for a trainer and its server."""

    answer: Answer
    detail: str  # who waits for whom
    failure: str | None = None
    culprits: tuple[Culprit, ...] = ()  # unless the answer is `hung`, only suspected or slow
    advice: str = ""  # in place of the failure's fix


def culprits_of(job: LiveJob, members: Iterable[Participant]) -> tuple[Culprit, ...]:
    return tuple(
        Culprit(
            rank=member.rank,
            pid=member.process.pid,
            where=frames.where(member.activity.stack),
            side="server" if job.is_engine else None,
            host=member.process.host,
            state=member.activity.state,
        )
        for member in members
    )


def who(job: LiveJob, members: Sequence[Participant]) -> str:
    """Such as "ranks 0 and 2", or "pid 4711" for a process whose rank is not known."""
    numbers = [member.rank for member in members if member.rank is not None]
    if len(numbers) == len(members):
        return numbered(job, numbers)
    if len(members) == 1 and job.is_engine:
        return f"{members[0].process.command or 'the engine'} (pid {members[0].process.pid})"
    return ranks_in_words([str(member.process.pid) for member in members], "pid")


def numbered(job: LiveJob, numbers: Sequence[int]) -> str:
    """A run of four or more is given by its ends."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    names = [name for run in runs for name in ([f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run))]
    noun = "node" if job.of_launchers else "rank"
    return f"{noun}s {names[0]}" if len(names) == 1 < len(numbers) else ranks_in_words(names, noun)


def what_they_do(job: LiveJob, members: Sequence[Participant]) -> str:
    """One clause for each set of members that do the same at the same line."""
    alike: dict[tuple[str, str], list[Participant]] = {}
    for member in members:
        alike.setdefault((member.activity.doing, frames.where(member.activity.stack)), []).append(member)
    clauses = [
        f"{'each of ' if len(group) > 1 else ''}{who(job, group)} {doing}{f' at {where}' if where else ''}"
        for (doing, where), group in alike.items()
    ]
    return "; ".join(clauses if len(clauses) <= 4 else [*clauses[:3], "and more"])


def waited(members: Sequence[Participant]) -> float:
    """For how many seconds all of these are known to have waited."""
    return min(map(_waited, members), default=0.0)


def _waited(member: Participant) -> float:
    activity = member.activity
    return activity.asleep_for if activity.is_new else max(member.process.seconds, activity.asleep_for)


def for_how_long(members: Sequence[Participant]) -> str:
    seconds = waited(members)
    return f" for at least {duration(seconds)}" if seconds >= 1 else ""
