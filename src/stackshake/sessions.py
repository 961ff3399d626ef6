"""Running a stackshake command as a nox session."""

import logging
import os
from typing import TYPE_CHECKING

from stackshake import cli
from stackshake.cli.streams import prepare_streams

if TYPE_CHECKING:
    import nox

_MATRIX_NAMES = ("matrix.yaml", "matrix.yml")


def forward(session: "nox.Session", command: str) -> None:
    """Run a command in a nox session.

    `nox -s COMMAND -- ARGS` does what `stackshake COMMAND ARGS` does, from the folder where nox was typed.

    It runs in nox's own process: nox turns a child's exit code into 1, and on Ctrl-C kills a child before it
    can remove its containers.
    """
    prepare_streams()
    noxfile_folder = os.getcwd()
    arguments = list(session.posargs)
    beside = [path for name in _MATRIX_NAMES if os.path.exists(path := os.path.join(noxfile_folder, name))]
    os.chdir(session.invoked_from)
    logging.disable(logging.INFO)  # nox shows every library's debug lines, each request's URL among them
    try:
        # With `nox -f ELSEWHERE`, the matrix beside that noxfile is meant. A later -f wins over this one.
        if command == "matrix" and beside and not any(map(os.path.exists, _MATRIX_NAMES)):
            arguments[:0] = ["-f", beside[0]]
        code = cli.run([command, *arguments])
    finally:
        logging.disable(logging.NOTSET)
        os.chdir(noxfile_folder)
    if code:
        raise SystemExit(code)
