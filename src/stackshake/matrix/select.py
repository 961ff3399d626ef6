"""Choosing cells by id."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from stackshake.errors import InputError
from stackshake.matrix.model import Matrix, Selection


def select(matrix: Matrix, only: Sequence[str] = (), accelerator: str | None = None) -> Selection:
    """A glob picks stacks, and the pairs among those picked. `TRAINER+SERVER` picks pairs and their sides."""
    stacks = [stack for stack in matrix.stacks if accelerator in (None, stack.accelerator)]
    pairs = [pair for pair in matrix.pairs if accelerator in (None, pair.accelerator)]
    if not only:
        return Selection(stacks=tuple(stacks), pairs=tuple(pairs))
    picked: set[str] = set()
    for pattern in only:
        ids = [cell.id for cell in (pairs if "+" in pattern else stacks)]
        if not (matched := [name for name in ids if fnmatchcase(name, pattern)]):
            raise InputError(f"--only {pattern!r} matches nothing; `stackshake plan` lists the ids")
        picked.update(matched)
    pairs = [pair for pair in pairs if pair.id in picked or {pair.trainer.id, pair.server.id} <= picked]
    picked.update(side.id for pair in pairs for side in (pair.trainer, pair.server))
    return Selection(stacks=tuple(stack for stack in stacks if stack.id in picked), pairs=tuple(pairs))
