"""The `clean` command."""

from typing import Annotated

import typer

from stackshake.cli import options


def command(
    keep_bases: Annotated[bool, typer.Option("--keep-bases", help="Keep base images.")] = False,
    engine: options.EngineName = None,
) -> None:
    """Remove the images, containers and caches that stackshake made, but for those that a run is using.

    Results and locks stay.

    Example: stackshake clean
    """
    from stackshake.runtimes.cleaning import clean
    from stackshake.util.progress import Progress

    for line in clean(engine, keep_bases, Progress()):
        print(line)
