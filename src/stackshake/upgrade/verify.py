"""Trying an upgrade for real: the old and the new set are built and probed, and the gate compares them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackshake.checking.question import Setup
from stackshake.checking.releases import side_of
from stackshake.checking.search.declared import changed_file
from stackshake.matrix.model import Matrix, Pair, Selection, Stack
from stackshake.pipeline.run import RunOptions, run_matrix
from stackshake.results.diff import Comparison, ResultSet
from stackshake.results.gate import compare_stacks
from stackshake.results.versions import package_key
from stackshake.runtimes.choose import RuntimeOptions
from stackshake.upgrade.model import Upgrade
from stackshake.util import owners
from stackshake.util.progress import Progress


def verify_upgrade(
    setup: Setup, upgrade: Upgrade, where: RuntimeOptions, options: RunOptions, progress: Progress
) -> Comparison:
    """The gate's answer for the changed file against the present one. The user's folder gets no locks."""
    old, new = _stacks(setup, upgrade)
    stacks = (old, new)
    pairs = tuple(Pair(trainer=trainer, server=server) for trainer in stacks for server in stacks)
    with owners.scratch_folder() as folder:
        matrix = Matrix(folder=folder, stacks=stacks, pairs=pairs)
        cells = run_matrix(matrix, Selection(stacks=stacks, pairs=pairs), where, options, progress)
    asked = list(upgrade.changes)
    return compare_stacks(ResultSet(cells), old.id, new.id, allow_predicted=False, asked=asked)


def _stacks(setup: Setup, upgrade: Upgrade) -> Sequence[Stack]:
    file = setup.as_file()
    names = dict.fromkeys(map(package_key, file.wanted(upgrade.python, setup.arch)), "0")
    old = Stack(
        id="present",
        accelerator=side_of("stack", names, setup.accelerator).accelerator,
        versions={"python": upgrade.python},
        requirements=file,
        code=tuple(map(Path.absolute, setup.code)),
    )
    specifiers = {name: change.new and f"=={change.new}" for name, change in upgrade.changes.items()}
    return old, replace(
        old, id="upgraded", requirements=changed_file(file, specifiers, upgrade.python, setup.arch)
    )
