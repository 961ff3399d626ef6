"""Running a stackshake command as a nox session."""

import logging
import os
from typing import TYPE_CHECKING

from stackshake import cli
from stackshake.cli.streams import prepare_streams

if TYPE_CHECKING:
    import nox


def forward(session: "nox.Session", command: str) -> None:
    """Run a command in a nox session.

    `nox -s COMMAND -- ARGS` does what `stackshake COMMAND ARGS` does, from the folder where nox was typed.

    It runs in nox's own process: nox turns a child's exit code into 1, and on Ctrl-C kills a child before it
    can remove its containers.
    """
    prepare_streams()
    noxfile_folder = os.getcwd()
    arguments = list(session.posargs)
    beside = os.path.join(noxfile_folder, "matrix.yaml")
    os.chdir(session.invoked_from)
    logging.disable(logging.INFO)  # nox shows every library's debug lines, each request's URL among them
    try:
        # With `nox -f ELSEWHERE`, the matrix beside that noxfile is meant. A later -f wins over this one.
        if command == "matrix" and not os.path.exists("matrix.yaml") and os.path.exists(beside):
            arguments[:0] = ["-f", beside]
        code = cli.run([command, *arguments])
    finally:
        logging.disable(logging.NOTSET)
        os.chdir(noxfile_folder)
    if code:
        raise SystemExit(code)
