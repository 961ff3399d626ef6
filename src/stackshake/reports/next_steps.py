"""What to run or ask for where a report settles nothing: a bare error, a hang, an unknown exception."""

import re
from collections.abc import Iterator

from stackshake.catalogue.components import distribution
from stackshake.catalogue.signatures import lookup
from stackshake.reports.failures import HANGS
from stackshake.reports.model import ASK, LikelyCause, Reading, Symptom
from stackshake.reports.text import ReportText
from stackshake.reports.tracebacks import first_exception

_NCCL_ERROR = re.compile(
    r"NCCL (?:error|failure)[^\n]{0,160}?(unhandled cuda|unhandled system|internal(?= error)|invalid usage)"
    r"|nccl(UnhandledCuda|System|Internal)Error|nccl(InvalidUsage)|NCCL error",
    re.I,
)
_HCCL_ERROR = re.compile(r"HCCL (?:function )?error|\[ERROR\] HCCL|call hccl api failed", re.I)
# Where NCCL, CANN and lazy imports print the cause of an error that only says that something failed.
_CAUSE = re.compile(
    r"(?:Last error|following error[^\n:]{0,80}):\s*(\S)|(NCCL WARN )"
    r"|(\bE[A-Z]\d{4}\b)(?!\W{1,4}Inner Error)"
)
_LAST_LOG_LINE = re.compile(r"(?s:.*)(\b(?:INFO|WARNING|DEBUG)\b)")
# By the start of NCCL's word for the error, without spaces.
_BEHIND_NCCL_ERROR = {
    "unhandledcuda": (
        "out-of-memory",
        "p2p-failure",
        "cumem-mismatch",
        "driver-too-old",
        "stale-weight-group",
    ),
    "unhandledsystem": ("shm-too-small", "network-interface", "ib-failure", "stale-weight-group"),
    "system": ("shm-too-small", "network-interface", "ib-failure", "stale-weight-group"),
    "internal": ("network-interface", "nccl-version-mismatch", "p2p-failure"),
    "invalidusage": ("duplicate-device", "nccl-version-mismatch"),
    "": ("p2p-failure", "network-interface", "shm-too-small"),
}
_BEHIND_HCCL_ERROR = ("hccl-connect", "port-in-use", "duplicate-device", "out-of-memory")
_BEHIND_HANG = ("nccl-version-mismatch", "barrier-mismatch", "p2p-failure", "network-interface")
_BEHIND_ASCEND_HANG = ("hccl-timeout", "hccl-connect", "network-interface")
# A report of one job cannot have these.
_TWO_SIDES = ("stale-weight-group", "cumem-mismatch", "barrier-mismatch")

_DOCTOR = "Run `stackshake doctor` in that environment, to see whether its packages load and connect."
_STEPS = {
    "nccl-error": (
        "Run it again with NCCL_DEBUG=INFO on every rank, and give that log to `stackshake explain`: "
        "its first NCCL WARN line tells the causes apart.",
    ),
    "hccl-error": (
        "Run `grep -r ERROR ~/ascend/log` on every host, and give the output to `stackshake explain`: "
        "the earliest line tells the causes apart.",
    ),
    "hang": (
        "While it hangs, run `stackshake hang` on each of its nodes: it names the rank that is missing.",
    ),
    "exception": (
        "Start from that exception and the last frame above it: a time-out or a dead worker after it is only "
        "its consequence.",
    ),
}
_NCCL_HANG = (
    "If all wait in NCCL, run it with NCCL_DEBUG=INFO, then once with NCCL_P2P_DISABLE=1 and once with "
    "NCCL_SOCKET_IFNAME set (lo on one host): the run that passes names the cause."
)


def find_symptom(text: ReportText, reading: Reading) -> Symptom | None:
    """The line that matters, in a report that shows no failure for certain."""
    if any(not failure.weak for failure in reading.failures[:1]):
        return None
    ascend = reading.accelerator == "ascend"
    raised = first_exception(text)
    errors = list(_NCCL_ERROR.finditer(text.body, 0, 1 << 20))[:20]
    error = next((found for found in errors if found.lastindex), errors[0] if errors else None)
    error = _HCCL_ERROR.search(text.body) if ascend else error
    if raised is not None and not (error and error.start() < raised):
        return Symptom(kind="exception", evidence=_with_cause(text, raised))
    if error:
        word = error[error.lastindex].lower().replace(" ", "") if error.lastindex else ""
        causes = _BEHIND_HCCL_ERROR if ascend else _BEHIND_NCCL_ERROR[word]
        return Symptom(
            kind="hccl-error" if ascend else "nccl-error",
            evidence=_with_cause(text, error.start()),
            likely=_likely(causes, reading),
        )
    last = _LAST_LOG_LINE.match(text.body)
    wrapper = first_exception(text, wrappers=True)
    hang = HANGS.search(text.body)
    if not hang and wrapper is None and last and "nccl" in text.body[last.start(1) :][:200].lower():
        hang = last  # the log ends while NCCL starts
    if hang and "rank-died" not in (failure.id for failure in reading.failures):
        causes = _BEHIND_ASCEND_HANG if ascend else _BEHIND_HANG
        # The ranks of one job seldom differ in their NCCL.
        causes = causes if reading.roles or ascend else (*causes[1:], "collective-timeout")
        return Symptom(
            kind="hang",
            evidence=_line(text, last.start(1) if last else hang.start()),
            likely=_likely(causes, reading),
        )
    return None if wrapper is None else Symptom(kind="consequence", evidence=_with_cause(text, wrapper))


def next_steps(reading: Reading) -> Iterator[str]:
    """Nothing where the failure is certain and its versions are known."""
    symptom = reading.symptom
    if symptom and symptom.kind == "consequence":
        yield "That error only says that another process failed. Ask for the whole log, from its first error."
    elif symptom:
        yield from _STEPS[symptom.kind]
        if symptom.kind == "hang" and reading.accelerator != "ascend":
            yield _NCCL_HANG
    yield from (failure.check for failure in reading.failures[:1] if failure.weak and failure.check)
    for versions in reading.roles.values() or [reading.versions]:
        for key, version in versions.items():
            if version.ambiguous:
                rivals = " or ".join((version.value, *version.candidates))
                yield f"Ask which {distribution(key)} failed: {rivals}."
    stated = any(version.origin == "stated" for version in reading.versions.values())
    if not stated:
        yield ASK
    if not reading.failures and not symptom:
        yield "If it fails, ask for the whole log and command; if it hangs, for `stackshake hang`'s output."
    elif symptom and stated and reading.accelerator != "rocm":
        yield _DOCTOR


def _likely(ids: tuple[str, ...], reading: Reading) -> tuple[LikelyCause, ...]:
    named = {failure.id for failure in reading.failures}
    failures = [lookup(id) for id in ids if id not in named and (reading.roles or id not in _TWO_SIDES)]
    # RCCL shares NCCL's transports and variables, but not NVIDIA's driver.
    failures = [failure for failure in failures if not (failure.depends_on and reading.accelerator == "rocm")]
    return tuple(LikelyCause(id=failure.id, cause=failure.cause, check=failure.check) for failure in failures)


def _with_cause(text: ReportText, offset: int) -> str:
    """The line of an error, and the nearby one that holds its cause."""
    line = _line(text, offset)
    cause = _CAUSE.search(text.body, offset, offset + 3000)
    if not cause and "nccl" in line.lower():
        cause = _CAUSE.search(text.body)
    if not cause:
        return line
    start = cause.start(cause.lastindex or 0)
    told = text.quote(start, start + len(text.after(start, 300)))
    return line if told.partition(": ")[2] in line else f"{line} ... {told}"


def _line(text: ReportText, offset: int) -> str:
    lead = text.before(offset, 60)
    # Part of a word may be the tail of a credential.
    lead = lead.partition(" ")[2] if len(lead) == 60 else lead
    return text.quote(offset - len(lead), offset + len(text.after(offset, 300)))
