"""The `base` command."""

from functools import partial
from typing import Annotated

import typer

from stackshake.cli import options


def command(
    python: Annotated[str, typer.Option(metavar="3.11", help="The base's Python.")] = "3.11",
    bootstrap: Annotated[bool, typer.Option("--bootstrap", help="Do not try a registry first.")] = False,
    engine: options.EngineName = None,
) -> None:
    """Pull a base image or, where no registry answers, make one from package mirrors. Prints its name.

    Example: stackshake base --python 3.12
    """
    from stackshake.cli.common import checked
    from stackshake.dockerfiles import names
    from stackshake.matrix import values
    from stackshake.runtimes.docker.bases import Bases
    from stackshake.runtimes.podman.engine import open_engine
    from stackshake.util.progress import Progress

    minor = ".".join(checked("--python", partial(values.version, "python"), python).split(".")[:2])
    docker = open_engine(engine)
    bases = Bases(docker, Progress())
    base = (
        bases.bootstrap(minor)
        if bootstrap
        else bases.first_of([names.python_base(minor)], minor, docker.arch)
    )
    print(base.name)
