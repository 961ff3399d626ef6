"""Running one build, and telling whose fault it is when it fails."""

import io
import re
from collections import deque
from typing import Any

from stackshake.building.engine import Engine
from stackshake.errors import RunnerError, Unbuildable
from stackshake.progress import Task

_STEP = re.compile(r"Step (\d+/\d+) : (.*)")
_HASH = re.compile(r" --hash=sha256:\w+")
_DISK_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)
# Only an installer's own verdict on a package is the stack's fault. All else is the runner's.
_PACKAGE_FAULT = re.compile(
    r"build backend returned an error|wheel is invalid|invalid package format|Failed to install:"
    r"|Wheel metadata version .* does not match|Failed to (?:parse|read) metadata",
    re.IGNORECASE,
)
_RUNNER_FAULT = re.compile(
    r"os error (?:5|12|23|24|30)\b|non-zero code: 137|signal: 9|Killed|error sending request"
)


class WheelNotOffered(RunnerError):
    """A layer that was thought to be cached is not."""


def install_failure(log: str, doing: str) -> RunnerError | Unbuildable:
    """Read a failed install, in an image or a virtual environment."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    cause = next(
        (line for line in lines if line.lower().startswith(("error", "× "))), lines[-1] if lines else ""
    )
    if _DISK_FULL.search(log):
        return RunnerError(f"the disk filled up while trying to {doing}")
    if "was not found in the package registry" in log:
        return WheelNotOffered(f"could not {doing}: {cause}")
    if _PACKAGE_FAULT.search(log) and not _RUNNER_FAULT.search(log):
        return Unbuildable(cause.removeprefix("error: ")[:300], log)
    return RunnerError(f"could not {doing}: {' '.join(lines[-4:])[-600:]}")


def run_build(engine: Engine, context: bytes, tag: str, task: Task, **options: Any) -> None:
    output: deque[str] = deque(maxlen=200)
    with engine.errors(f"build {tag}"):
        events = engine.api.build(
            fileobj=io.BytesIO(context),
            custom_context=True,
            tag=tag,
            decode=True,
            rm=True,
            forcerm=True,
            **options,
        )
        finished, step = False, ""
        for event in events:
            text = re.sub(r"\x1b\[[0-9;]*m", "", event.get("stream", ""))
            if begun := _STEP.match(text):
                output.clear()
                step = text = f"step {begun[1]}: {' '.join(_HASH.sub('', begun[2]).split())[:100]}\n"
            elif "---> Running in" in text and ": RUN " in step:  # not one that the engine has cached
                task.update(step, always=True)
            output.append(text[-2000:])
            finished = finished or "ID" in event.get("aux", {})
            if "error" in event:
                # The engine repeats the command, whose pins would crowd out the cause.
                error = re.sub(r"The command '.*' returned", "The step returned", event["error"])
                raise install_failure("".join(output) + error, f"build {tag}")
    if not finished:
        raise RunnerError(f"the Docker engine at {engine.endpoint} went away while building {tag}")
