"""Podman's account of a build, in the words of Docker's classic builder, by which faults are told apart."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

_STEP = re.compile(r"(?:\[\d+/\d+\] )?STEP (\d+/\d+): (.*)", re.DOTALL)
_FAILED_STEP = re.compile(r'(?:error )?building at STEP "(\w+)\b.*?": (?=[a-zA-Z])', re.DOTALL)
_EXIT = re.compile(r'": (?:error )?while running runtime: exit status (\d+)$')
# A container that could not start ends with the same error as a command that failed.
_NOT_STARTED = re.compile(r"error running container|did not get container (start|create) message")
_NO_SOURCE = re.compile(
    r"checking on sources under .*(copier: stat|no items matching glob|possible escaping)"
)
_NO_USER = re.compile(r"determining run uid: .*(unknown user|no such user)", re.IGNORECASE)


def in_dockers_words(events: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A build's steps, its failure and its image's id."""
    last, started = "", True
    for event in events:
        text = event.get("stream", "")
        if error := event.get("error") or (event.get("errorDetail") or {}).get("message"):
            yield {"error": _failure(error.strip(), started)}
            return
        if step := _STEP.match(text):
            started = True
            yield {"stream": f"Step {step[1]} : {step[2]}"}
            yield {"stream": " ---> Running in Podman\n"}
        elif not text.startswith("--> "):
            started = started and not _NOT_STARTED.search(text)
            yield event
        last = text.strip() or last
    if re.fullmatch("[0-9a-f]{64}", last):
        yield {"aux": {"ID": f"sha256:{last}"}}


def _failure(error: str, started: bool) -> str:
    """Podman's error, which ends in one of Docker's lines only if the Dockerfile is known to be at fault."""
    step = _FAILED_STEP.match(error)
    cause = " ".join(error[step.end() if step else 0 :].split())
    if status := _EXIT.search(error):
        cause = ""
        if started:
            return f"The step returned a non-zero code: {status[1]}"
    if step and _NO_SOURCE.search(cause):
        return f"{step[1]} failed: {cause.partition('copier: ')[2] or cause}"
    if _NO_USER.search(cause):
        return f"unable to find user: {cause}"
    return f"{cause}\nPodman could not go on with the build"
