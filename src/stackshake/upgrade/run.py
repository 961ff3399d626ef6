"""One `upgrade`: from the command line's words to the answer and the edits that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stackshake.checking.question import Setup
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.run import CheckOptions, Outcome
from stackshake.errors import InputError
from stackshake.inputs.rewrite import Rewrite, plan_rewrite
from stackshake.questions.base import check_base
from stackshake.questions.read import CheckArguments, read_question
from stackshake.questions.reply import project_ignores
from stackshake.results.versions import package_key
from stackshake.upgrade.model import Upgrade
from stackshake.upgrade.plan import plan_upgrade
from stackshake.upgrade.targets import bare_key, read_targets
from stackshake.util.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """An upgrade, with the environment that it starts from and the edits to its files."""

    setup: Setup
    upgrade: Upgrade
    rewrite: Rewrite


def propose(
    arguments: CheckArguments,
    words: Sequence[str],
    progress: Progress,
    *,
    hold: Sequence[str] = (),
    ignore: Sequence[str] = (),
    base: str | None = None,
    offline: bool = False,
) -> Proposal:
    """`arguments` name the file or project, and `words` the targets. Nothing is written."""
    targets, held = read_targets(words), set(map(bare_key, hold))
    if not arguments.path:
        raise InputError(f"-r {arguments.words[0]}: no such file or folder")
    question = read_question(arguments)
    setup, file = question.setup, question.setup.file
    if not file:
        raise InputError(f"{arguments.path} is no requirements file, project, lock, conda file or Dockerfile")
    options = CheckOptions(
        reach="shipped" if offline else "index",
        records=Records(bundled_cells()),
        accepted=frozenset((*ignore, *project_ignores(arguments))),
        progress=progress,
    )
    notes = []
    if base is not None:
        before = check_base(base, arguments, replace(options, history=False))
        options = replace(options, accepted=options.accepted | before.breaks)
        held |= _changed_since(before.outcome, setup) - {target.key for target in targets}
        if before.adds_sources(question):
            options = replace(options, reach="shipped")
            notes.append(f"the change names an index or a host that {base} does not")
    upgrade = plan_upgrade(setup, targets, held, options)
    versions = {name: change.new for name, change in upgrade.changes.items()}
    return Proposal(
        setup=setup,
        upgrade=replace(upgrade, notes=(*notes, *upgrade.notes)),
        rewrite=plan_rewrite(file, versions, upgrade.python, setup.arch),
    )


def _changed_since(base: Outcome | None, setup: Setup) -> set[str]:
    """The keys of the packages that the file pins otherwise than the base's does."""
    if not base:
        return set()
    before = base.sides[0]
    lines = setup.as_file().wanted(before.python, setup.arch)
    return {
        package_key(name)
        for name, line in lines.items()
        if line.exact and (name not in before.lines or before.lines[name].exact != line.exact)
    }
