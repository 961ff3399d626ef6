"""The `lock` command."""

from typing import Annotated

import typer

from stackshake.cli import options


def command(
    file: options.File = None,
    only: options.Only = None,
    arch: options.Arch = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Resolve again, which moves `latest`.")] = False,
) -> None:
    """Pin every package of each stack with its hash, in locks/ beside the matrix file.

    Example: stackshake lock --upgrade --only candidate
    """
    from stackshake.catalogue import components
    from stackshake.catalogue.components import COMPONENTS, distribution
    from stackshake.cli.common import Locking
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select

    matrix = load_matrix(file)
    locking = Locking(matrix, arch, upgrade)
    for stack, lock in locking.each(select(matrix, only or ()).stacks):
        libraries = [
            name
            for each in COMPONENTS.values()
            if each.replaceable
            for name in each.wheels_among(lock.packages)
        ]
        shown = (
            name for name in lock.packages if name in (*map(distribution, components.core()), *libraries)
        )
        versions = ", ".join(f"{name} {lock.packages[name]}" for name in shown)
        print(f"{locking.store.path(stack, lock.target.arch)}: {len(lock.pins)} packages; {versions}")
    raise typer.Exit(locking.exit_code)
