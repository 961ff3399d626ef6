"""Running one build, and telling whose fault it is when it fails."""

import io
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import IO, Any

from stackshake.errors import RunnerError
from stackshake.runtimes.docker.engine import Engine, error_in
from stackshake.runtimes.install_errors import install_failure
from stackshake.util.progress import Task
from stackshake.util.redact import redact
from stackshake.util.text import ESCAPE_CODES

_STEP = re.compile(r"Step (\d+)/(\d+) : (.*)")
_HASH = re.compile(r" --hash=sha256:\w+")


def run_build(
    engine: Engine,
    context: bytes | IO[bytes],
    tag: str,
    task: Task,
    *,
    blame: Callable[[str, str], Exception] = install_failure,
    titles: Mapping[str, str] | None = None,
    **options: Any,
) -> None:
    """Build an image. `blame` turns the failing step's output into an error.

    A step whose instruction holds a key of `titles` is shown by that title.
    """
    output: deque[str] = deque(maxlen=200)
    with engine.errors(f"build {tag}"):
        events = engine.api.build(
            fileobj=io.BytesIO(context) if isinstance(context, bytes) else context,
            custom_context=True,
            tag=tag,
            decode=True,
            rm=True,
            forcerm=True,
            **options,
        )
        finished, runs_a_command = False, False
        for event in events:
            text = ESCAPE_CODES.sub("", event.get("stream", ""))
            if begun := _STEP.match(text):
                output.clear()
                number, steps, instruction = begun.groups()
                short = " ".join(redact(_HASH.sub("", instruction)).split())[:100]
                text = f"step {number}/{steps}: {short}\n"
                named = (title for key, title in (titles or {}).items() if key in instruction)
                task.step(int(number), int(steps), next(named, short[:60]), quiet=True)
                runs_a_command = instruction.startswith("RUN ")
            elif "---> Running in" in text and runs_a_command:  # not one that the engine has cached
                task.update(task.status, always=True)
            output.append(text[-2000:])
            finished = finished or "ID" in event.get("aux", {})
            if error := error_in(event):
                # The engine repeats the command, whose pins would crowd out the cause.
                error = re.sub(r"The command '.*' returned", "The step returned", error)
                raise blame("".join(output) + "\n" + error, f"build {tag}")
    if not finished:
        raise RunnerError(f"{engine.title} at {engine.endpoint} went away while building {tag}")
