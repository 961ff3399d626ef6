from typing import Annotated

import typer

from stackshake.cli import options


def command(
    file: options.File = None,
    only: options.Only = None,
    arch: options.Arch = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Resolve again, which moves `latest`.")] = False,
) -> None:
    """Pin every package of each stack with its hash, in locks/ beside the matrix file."""
    from stackshake.cli.common import Locking
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select

    matrix = load_matrix(file)
    locking = Locking(matrix, arch, upgrade)
    for stack, lock in locking.each(select(matrix, only or ()).stacks):
        shown = (
            name for name in lock.packages if name in ("torch", "vllm", "torch-npu") or "-nccl-cu" in name
        )
        versions = ", ".join(f"{name} {lock.packages[name]}" for name in shown)
        print(f"{locking.store.path(stack, lock.target.arch)}: {len(lock.pins)} packages; {versions}")
    raise typer.Exit(locking.exit_code)
