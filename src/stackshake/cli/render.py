import sys
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets one folder for each stack.")],
    file: options.File = None,
    only: options.Only = None,
    arch: options.Arch = None,
) -> None:
    """Write a Dockerfile and its lock for each stack. Plain `docker build` builds such a folder."""
    from stackshake.cli.common import Locking
    from stackshake.dockerfiles.render import write_folder
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.runtimes.docker.standalone import standalone_folder

    matrix = load_matrix(file)
    locking = Locking(matrix, arch)
    stacks = select(matrix, only or ()).stacks
    for stack in stacks:
        if stack.image:
            print(f"{stack.id} is an image that exists, so it has no build folder", file=sys.stderr)
    for stack, lock in locking.each(stacks):
        write_folder(out / stack.id, standalone_folder(stack, lock))
        print(out / stack.id)
    raise typer.Exit(locking.exit_code)
