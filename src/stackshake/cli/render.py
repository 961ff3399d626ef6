"""The `render` command."""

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
    """Write a Dockerfile and its lock for each stack. Plain `docker build` builds such a folder.

    Example: stackshake render --out build
    """
    from stackshake.cli.common import Locking
    from stackshake.dockerfiles.folder import replace_folder
    from stackshake.dockerfiles.render import direct_files
    from stackshake.locking.indexes import user_indexes
    from stackshake.locking.wheel_cache import WheelCache
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.runtimes.docker.standalone import standalone_folder
    from stackshake.util.progress import Progress

    matrix = load_matrix(file)
    locking = Locking(matrix, arch)
    stacks = select(matrix, only or ()).stacks
    for stack in stacks:
        if not stack.is_locked:
            why = (
                f"is built from {stack.dockerfile.name} as it is"
                if stack.dockerfile
                else f"is an {'environment' if stack.interpreter else 'image'} that exists"
            )
            print(f"{stack.id} {why}, so it has no build folder", file=sys.stderr)
    for stack, lock in locking.each(stacks):
        files: dict[str, str | bytes] = {**standalone_folder(stack, lock)}
        if direct := [pin for pin in lock.pins if pin.origin]:
            with WheelCache(user_indexes(), Progress()).staged(stack.id, lock, direct) as downloads:
                files |= direct_files(lock, downloads)
        replace_folder(out / stack.id, stack, files)
        print(out / stack.id)
    raise typer.Exit(locking.exit_code)
