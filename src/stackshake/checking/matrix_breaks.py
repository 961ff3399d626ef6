"""What `check` knows of a matrix's stacks and pairs, before anything is downloaded."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from stackshake.checking.model import Finding
from stackshake.checking.nearest import Nearest, nearest
from stackshake.checking.question import Question, Setup
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.run import CheckOptions, Outcome, check_question
from stackshake.inputs.model import RequirementLine
from stackshake.matrix.model import Pair, Stack
from stackshake.results.versions import package_key

# A large matrix has tens of thousands of pairs, and `plan` stays quick.
PAIRS_CHECKED = 400


def setup_of(stack: Stack) -> Setup:
    """A stack as `check` takes it: its file, with its keys and `packages` in place of that file's lines."""
    stated, ranges = {}, {}
    for requirement in map(Requirement, stack.packages):
        key = package_key(requirement.name)
        line = RequirementLine(
            name=key, specifier=str(requirement.specifier), marker=str(requirement.marker or "")
        )
        if not line.applies(stack.versions.get("python", "3.11"), stack.arch or "x86_64"):
            continue
        if line.exact:
            stated[key] = line.exact
        else:
            ranges[key] = line.specifier
    for key, version in stack.versions.items():
        if version == "latest":
            ranges[key] = ""
        else:
            stated[key] = version
    return Setup(
        file=stack.requirements,
        stated=stated,
        ranges={key: allowed for key, allowed in ranges.items() if key not in stated},
        accelerator=stack.accelerator,
        arch=stack.arch or "x86_64",
    )


class KnownBreaks:
    """The findings of the shipped facts by id, for the stacks and pairs that have any."""

    def __init__(self, stacks: Sequence[Stack], pairs: Sequence[Pair]) -> None:
        self._options = CheckOptions(reach="shipped", records=Records(bundled_cells()))
        self._stacks = {stack.id: stack for stack in stacks}
        self.pairs_left_out = max(0, len(pairs) - PAIRS_CHECKED)
        self.stacks = {stack.id: found for stack in stacks if (found := self._of_stack(stack))}
        self.pairs = {pair.id: found for pair in pairs[:PAIRS_CHECKED] if (found := self._of_pair(pair))}

    def outcome(self, stack: Stack) -> Outcome:
        return check_question(Question(setup=setup_of(stack), role=stack.role), self._options)

    def nearest(self, stack_id: str) -> list[Nearest]:
        stack = self._stacks[stack_id]
        versions = self.outcome(stack).sides[0].versions
        return nearest(
            versions, records=self._options.records, accelerator=stack.accelerator, role=stack.role
        )

    def _of_stack(self, stack: Stack) -> list[Finding]:
        findings = self.outcome(stack).check.findings
        return [finding for finding in findings if not (stack.force and finding.kind == "requirement")]

    def _of_pair(self, pair: Pair) -> list[Finding]:
        if pair.trainer.id == pair.server.id:
            return []
        question = Question(setup=setup_of(pair.trainer), server=setup_of(pair.server))
        findings = check_question(question, self._options).check.findings
        return [finding for finding in findings if finding.side == "pair"]
