"""What `check` knows of a matrix's stacks and pairs, before anything is downloaded."""

import re
from collections.abc import Iterator, Sequence

from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import Finding
from stackshake.checking.nearest import nearest
from stackshake.checking.records import Records, bundled_cells
from stackshake.checking.verdict import check
from stackshake.matrix.model import Pair, Stack
from stackshake.results.versions import package_key
from stackshake.util.text import count

# A large matrix has tens of thousands of pairs, and `plan` stays quick.
_PAIRS_CHECKED, _SHOWN = 400, 5


def pinned_versions(stack: Stack) -> dict[str, str]:
    """The components that a stack pins, by a key, under `packages` or in its file."""
    python, arch = stack.versions.get("python", "3.11"), stack.arch or "x86_64"
    listed = stack.requirements.requirements if stack.requirements else ()
    pins = [(each.name, each.exact) for each in listed if each.exact and each.applies(python, arch)]
    found = (re.fullmatch(r"([\w.-]+)(?:\[.*\])?==([\w.+*]+)", each) for each in stack.packages)
    pins += [(each[1], each[2]) for each in found if each]
    versions = {package_key(name): version for name, version in pins if package_key(name) in COMPONENTS}
    return versions | dict(stack.versions)


class KnownBreaks:
    """The findings by id, for the stacks and pairs that have any."""

    def __init__(self, stacks: Sequence[Stack], pairs: Sequence[Pair]) -> None:
        self._records = Records(bundled_cells())
        self._stacks = {stack.id: stack for stack in stacks}
        self._unchecked = max(0, len(pairs) - _PAIRS_CHECKED)
        self.stacks = {stack.id: found for stack in stacks if (found := self._of_stack(stack))}
        self.pairs = {pair.id: found for pair in pairs[:_PAIRS_CHECKED] if (found := self._of_pair(pair))}

    def _of_stack(self, stack: Stack) -> list[Finding]:
        found = check(
            pinned_versions(stack), records=self._records, accelerator=stack.accelerator, role=stack.role
        )
        return [each for each in found.findings if not (stack.force and each.basis == "metadata")]

    def _of_pair(self, pair: Pair) -> list[Finding]:
        sides = pinned_versions(pair.trainer), pinned_versions(pair.server)
        found = check(*sides, records=self._records, accelerator=pair.server.accelerator).findings
        return [each for each in found if each.side == "pair"] if pair.trainer.id != pair.server.id else []

    def lines(self) -> Iterator[str]:
        for name, (first, *_) in list(self.stacks.items())[:_SHOWN]:
            stack = self._stacks[name]
            near = nearest(
                pinned_versions(stack), records=self._records, accelerator=stack.accelerator, role=stack.role
            )
            advice = f". Nearest: {', or '.join(map(str, near))}" if near else ""
            yield f"{name} is known to break ({first.basis}): {first.detail}{advice}"
        for name, (first, *_) in list(self.pairs.items())[:_SHOWN]:
            yield f"{name} is known to break ({first.basis}): {first.detail}"
        for noun, found in (("stack", self.stacks), ("pair", self.pairs)):
            if len(found) > _SHOWN:
                yield f"and so for {count(len(found) - _SHOWN, f'more {noun}')}, which --json lists"
        if self._unchecked:
            yield f"only the first {_PAIRS_CHECKED} pairs were checked; --only picks others"
