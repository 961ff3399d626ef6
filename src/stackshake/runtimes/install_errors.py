"""Telling whose fault a failed install is: the stack's or the runner's."""

import re

from stackshake.errors import RunnerError, Unbuildable, Untestable

_DISK_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)
# Only an installer's own verdict on a package is the stack's fault. All else is the runner's.
_PACKAGE_FAULT = re.compile(
    r"build backend returned an error|wheel is invalid|invalid package format|Failed to install:"
    r"|Wheel metadata version .* does not match|Failed to (?:parse|read) metadata",
    re.IGNORECASE,
)
_NO_TOOLKIT = re.compile(r"CUDA_HOME (?:environment variable is not set|does not exist)|nvcc.{0,20}not found")
_RUNNER_FAULT = re.compile(
    r"os error (?:5|12|23|24|30)\b|non-zero code: 137|signal: 9|Killed|error sending request"
)


class WheelNotOffered(RunnerError):
    """A layer that was thought to be cached is not."""


def is_runners_fault(log: str) -> bool:
    """Whether a log shows that the disk, the memory or the network gave out."""
    return bool(_DISK_FULL.search(log) or _RUNNER_FAULT.search(log))


def install_failure(log: str, doing: str) -> RunnerError | Unbuildable | Untestable:
    """Read a failed install, in an image or a virtual environment."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    cause = next(
        (line for line in lines if line.lower().startswith(("error", "× "))), lines[-1] if lines else ""
    )
    if _DISK_FULL.search(log):
        return RunnerError(f"the disk filled up while trying to {doing}")
    if "was not found in the package registry" in log:
        return WheelNotOffered(f"could not {doing}: {cause}")
    if _NO_TOOLKIT.search(log):
        return Untestable(
            f"a source package needs a CUDA toolkit (nvcc), and its build found none: {cause[:300]}"
        )
    if _PACKAGE_FAULT.search(log) and not _RUNNER_FAULT.search(log):
        return Unbuildable(cause.removeprefix("error: ")[:300], log)
    return RunnerError(f"could not {doing}: {' '.join(lines[-4:])[-600:]}")
