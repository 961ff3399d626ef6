"""From what the ranks were seen to do to one result: who was where, and which known failure that is."""

import re
import signal
from collections.abc import Iterable, Sequence

from stackshake.catalogue.signatures import diagnose, traits
from stackshake.probing.job import Observation, RankTrace
from stackshake.results.model import ProbeResult
from stackshake.util.redact import redact
from stackshake.util.text import without_controls

LOG_LIMIT = 96 * 1024
_HANDSHAKE_MARK = "-- all ranks are ready --"
_CHANGED_INTERFACE = ("TypeError", "AttributeError", "NameError")
# What torch and NCCL print around the line that tells the cause.
_CAUSE = re.compile(r"Last error:\s*\n(.+)|\ncaused by (.+)|^(.*\bE[IJ]\d{4}\b.*)$", re.M)


def judge(name: str, seen: Observation, secrets: Iterable[str] = ()) -> ProbeResult:
    """The result of the probe `name`, from what its ranks did."""
    secrets = list(secrets)
    log = redact(_log(seen.ranks), secrets)
    seconds = round(seen.seconds, 3)
    fault = _fault(seen)
    if fault:
        failure, detail = fault
        return ProbeResult(
            name=name,
            status="fail",
            seconds=seconds,
            failure=failure,
            detail=_one_line(redact(detail, secrets)),
            log=log,
            data={"deadline": seen.waited} if seen.waited else {},
        )
    reports = [trace.report for trace in seen.ranks if trace.report]
    for report in reports:
        if report["event"] == "skipped":
            reason = _one_line(redact(report["text"], secrets))
            return ProbeResult(name=name, status="untested", detail=reason, log=log)
    data = _masked(reports[0]["data"], secrets)
    assert isinstance(data, dict)
    detail = _one_line(str(data.pop("detail", "")))
    return ProbeResult(name=name, status="pass", seconds=seconds, detail=detail, log=log, data=data)


def _fault(seen: Observation) -> tuple[str | None, str] | None:
    ranks = seen.ranks
    if seen.twins:
        twins = [ranks[number] for number in seen.twins]
        return "duplicate-device", f"{_who(twins)} are on one device, {twins[0].card}"
    # A death comes first: its peers' errors only follow from it.
    for trace in ranks:
        killed = trace.end and trace.end["asked"]
        if trace.event == "ended" or not (trace.report or seen.waited or killed):
            return _death(trace, ranks)
    failed = sorted((trace for trace in ranks if trace.event == "error"), key=lambda trace: trace.reported_at)
    if failed:
        return _error(failed, seen)
    return _hang(seen) if seen.waited else None


def _death(trace: RankTrace, ranks: Sequence[RankTrace]) -> tuple[str, str]:
    code = (trace.end["code"] if trace.end else None) or 0
    how = how_it_ended(code)
    subject = _who([trace]) if len(ranks) > 1 else "the process"
    if _importing(trace):
        return _recognise(_output(trace)[-1000:]) or "import-error", f"{trace.phase}: {subject} {how}"
    # A watchdog ends a rank with SIGABRT, after saying why.
    said = _recognise(_output(trace)) if code == -signal.SIGABRT else None
    return said or "rank-died", f"{subject} {how} {_place(trace)}"


def _error(failed: Sequence[RankTrace], seen: Observation) -> tuple[str | None, str]:
    # A rank that can name its own fault knows more than a peer that was cut off.
    reports = [(trace, trace.report) for trace in failed if trace.report]
    trace, report = next(((trace, report) for trace, report in reports if report["failure"]), reports[0])
    text = report["text"].strip()
    failure = report["failure"] or _recognise("\n".join(other["text"] for _, other in reports))
    if _importing(trace):
        failure = failure or "import-error"
    elif not report["failure"] and seen.job.backend != "gloo":
        # NCCL and HCCL raise "unhandled system error", and print the cause.
        failure = _recognise("\n".join([text, *map(_output, seen.ranks)])) or failure
    # An unknown error while connecting is a failure to connect, unless it is a call that no longer fits.
    if not traits(trace.hang).only_a_hang and not text.startswith(_CHANGED_INTERFACE):
        failure = failure or trace.hang
    causes = ["".join(groups) for groups in _CAUSE.findall(text)]
    first = text.splitlines()[0] if text else ""
    summary = f"{first[:160]} ... {causes[-1]}" if causes and causes[-1] not in first else first
    place = [_who([trace])] if len(seen.ranks) > 1 else []
    place += [trace.phase] if trace.phase else []
    return failure, f"{' in '.join(place)}: {summary}" if place else summary


def _hang(seen: Observation) -> tuple[str | None, str]:
    ranks = seen.ranks
    going = all(trace.ready for trace in ranks)
    stuck = [trace for trace in ranks if not trace.report and (going or not trace.ready)]
    waiting = [trace for trace in stuck if trace.phase]
    if not waiting:
        who = _who(stuck) if len(ranks) > 1 else "the process"
        return None, f"{who} hung {_place(stuck[0])} for {seen.waited:g} s"

    # The earliest phase in which a rank waits is the one to name: later waits follow from it.
    # Imports do not count, as only freshly started ranks go through them.
    front = min(waiting, key=lambda trace: len(trace.entered) - len(trace.imported))
    phase, failure = front.phase or "", front.hang
    if not going or len(ranks) == 1:
        return failure, f"{phase} did not finish within {seen.waited:g} s"
    if seen.job.backend != "gloo":
        warnings = (line for trace in ranks for line in _output(trace).splitlines() if " INFO " not in line)
        failure = _recognise("\n".join(warnings)) or failure or "collective-timeout"
    there = [trace for trace in waiting if trace.phase == phase]
    absent = [trace for trace in ranks if phase not in trace.entered]
    past = [trace for trace in ranks if trace not in (*there, *absent)]
    if absent:
        detail = never_entered(_who(absent), phase, _who(there))
        elsewhere = [trace for trace in absent if trace.phase]
        if elsewhere:
            detail += f"; {_who(elsewhere[:1])} was in {elsewhere[0].phase}"
    else:
        detail = f"{_who(there)} hung in {phase}" + (f", which {_who(past)} had left" if past else "")
    return failure, detail


def _recognise(text: str) -> str | None:
    return next((finding.id for finding in diagnose(text)), None)


def _importing(trace: RankTrace) -> bool:
    return trace.hang == "import-error"


def _output(trace: RankTrace) -> str:
    """What a rank printed after its imports, whose warnings a healthy stack prints too."""
    return trace.log.rpartition(_HANDSHAKE_MARK)[2]


def _place(trace: RankTrace) -> str:
    if trace.phase:
        return f"in {trace.phase}"
    return f"after {trace.entered[-1]}" if trace.entered else "before its first phase"


def _who(ranks: Sequence[RankTrace]) -> str:
    return ranks_in_words(
        [
            str(trace.rank) if trace.seat.role == "stack" else f"{trace.rank} ({trace.seat.role})"
            for trace in ranks
        ]
    )


def ranks_in_words(names: Sequence[str], noun: str = "rank") -> str:
    return f"{noun} {names[0]}" if len(names) == 1 else f"{noun}s {', '.join(names[:-1])} and {names[-1]}"


def never_entered(absent: str, phase: str, waiting: str) -> str:
    return f"{absent} never entered {phase}; {waiting} waited"


def how_it_ended(code: int) -> str:
    """An exit code in words. A negative one is a signal."""
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-code, f'signal {-code}')}" if code < 0 else f"exited with status {code}"


def _log(ranks: Sequence[RankTrace]) -> str:
    parts = []
    share = LOG_LIMIT // len(ranks)
    for trace in ranks:
        output = trace.log.replace(f"{_HANDSHAKE_MARK}\n", "").strip()
        if output:
            parts.append(f"--- {_who([trace])}: output ---\n{_both_ends(output, share * 3 // 4)}")
        if trace.end and trace.end.get("stack"):
            stack = _both_ends(trace.end["stack"].strip(), share // 4)
            parts.append(f"--- {_who([trace])}: stack, {_place(trace)} ---\n{stack}")
    return without_controls("\n".join(parts))


def _both_ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[... left out ...]\n{text[-limit // 2 :]}"


def _one_line(text: str) -> str:
    line = " ".join(without_controls(text).split())
    return line if len(line) <= 500 else f"{line[:497]}..."


def _masked(value: object, secrets: Sequence[str]) -> object:
    """A probe's data without credentials, and without the numbers that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _masked(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, secrets) for item in value]
    if isinstance(value, float) and not abs(value) < float("inf"):
        return str(value)
    return redact(value, secrets) if isinstance(value, str) else value
