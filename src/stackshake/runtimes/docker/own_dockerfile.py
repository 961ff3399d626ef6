"""Building a user's Dockerfile as it is."""

import re
import tempfile

from docker.utils.build import create_archive

from stackshake.dockerfiles import names
from stackshake.errors import RunnerError, Unbuildable, Untestable
from stackshake.matrix.dockerfile import OwnDockerfile
from stackshake.matrix.model import Stack
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.builder import run_build
from stackshake.runtimes.docker.engine import PLATFORMS, Engine
from stackshake.runtimes.install_errors import install_failure, is_runners_fault
from stackshake.util.files import digest
from stackshake.util.progress import Progress
from stackshake.util.redact import redact

_IN_CONTEXT = ".stackshake.Dockerfile"
# A step that ran and failed, or one that the engine refused. Whatever else the engine says is about itself.
_FILES_FAULT = re.compile(
    r"The step returned a non-zero code|(COPY|ADD) failed|dockerfile parse error|unable to find user"
    r"|failed to process|no source files were specified|no such file or directory|executable file not found",
    re.IGNORECASE,
)
_NO_NETWORK = re.compile(
    r"Temporary failure (in name resolution|resolving)|Could not resolve (host|proxy)"
    r"|Name or service not known|Network is unreachable|Connection (refused|reset|timed out)"
    r"|(Read|Connect) ?timed? ?out|CondaHTTPError"
    r"|CERTIFICATE_VERIFY_FAILED|NewConnectionError|ProxyError|Could not connect to|Failed to connect to"
    r"|HTTP error (401|403|429|5\d\d)|too many 5\d\d error|dial tcp",
    re.IGNORECASE,
)


def plan_build(stack: Stack, file: OwnDockerfile, bases: Bases, arch: str) -> InstallPlan:
    """The plan of an image, named by all that goes into it. Its bases are pulled now, not by the build."""
    if file.needs_buildkit:
        raise Untestable(
            f"{file.needs_buildkit} needs BuildKit, which Docker's SDK lacks;"
            " build it yourself and name it as `image`"
        )
    below = [bases.named(name, stack.arch or arch).id for name in file.images]
    return InstallPlan(
        stack=stack, name=f"{names.REPOSITORY}:{stack.id}-{digest(file.digest, below, stack.arch)[:12]}"
    )


def build(engine: Engine, plan: InstallPlan, file: OwnDockerfile, progress: Progress) -> None:
    """Build the user's Dockerfile with the network and proxy settings that `docker build` has."""
    own = [(_IN_CONTEXT, file.text.encode(errors="surrogateescape").decode(errors="replace"))]
    # The engine drops what .dockerignore lists, so `COPY . .` does not take these two along.
    own += [(".dockerignore", f"{_IN_CONTEXT}\n.dockerignore\n")]
    with progress.task(f"build {plan.stack.id}") as task, tempfile.TemporaryFile() as context:
        create_archive(str(file.context), file.files, context, extra_files=own)
        run_build(
            engine,
            context,
            plan.name,
            task,
            blame=lambda log, doing: _failure(file, log, doing),
            dockerfile=_IN_CONTEXT,
            labels={names.LABEL: "image"},
            platform=plan.stack.arch and PLATFORMS[plan.stack.arch],
        )


def _failure(file: OwnDockerfile, log: str, doing: str) -> Exception:
    log = redact(log)
    lines = [
        line.strip()
        for line in log.splitlines()
        if line.strip() and not re.match(r"\s*(--->|Removing inter)", line)
    ]
    if is_runners_fault(log):
        return install_failure(log, doing)
    if _NO_NETWORK.search("\n".join(lines[1:][-12:])) or not _FILES_FAULT.search(lines[-1]):
        return RunnerError(f"could not build {file.name}: {' '.join(lines[-4:])[-600:]}")
    step, *output, last = lines if len(lines) > 1 else ["its first step", *lines]
    if "non-zero code" in last:
        errors = [line for line in output if re.match(r"(?i)\W*(error|fatal|E:)|\w+Error\b", line)]
        last = (errors or output or [last])[-1]
    elif "COPY failed" in last or "ADD failed" in last:
        last += f"; the context is {file.context}, and `context` names another"
    return Unbuildable(f"{file.name}, {step}: {last[:400]}", log)
