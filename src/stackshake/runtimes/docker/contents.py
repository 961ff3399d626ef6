"""Looking into an image of a Docker engine."""

import re
from functools import partial

from stackshake.errors import RunnerError
from stackshake.runtimes.contents import Contents as Contents
from stackshake.runtimes.contents import find_contents
from stackshake.runtimes.docker.attached import output_of
from stackshake.runtimes.docker.engine import Engine

# In the words of runc, and of crun.
_NO_PROGRAM = re.compile(r"executable file (`.*` )?not found|exec: .*(no such file|permission denied)")


def contents_of(engine: Engine, name: str, image_id: str, python: str | None = None) -> Contents:
    """What an image holds for `python`, else for its first Python with torch, else for its first Python."""
    config = (engine.image(image_id) or {}).get("Config") or {}
    started = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
    return find_contents(partial(_output, engine, image_id), name, image_id, python, started)


def _output(engine: Engine, image: str, command: list[str]) -> str:
    try:
        return output_of(engine, image, command, working_dir="/")
    except RunnerError as error:
        if _NO_PROGRAM.search(str(error)):
            return ""
        raise
