"""The launcher of `--launcher`: any command prefix, before the Python of an environment that exists."""

import os
import posixpath
import shlex
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.command import CommandSandbox, Machine, loader_command
from stackshake.runtimes.host import stack_variables
from stackshake.runtimes.sandbox import Placement
from stackshake.runtimes.scheduled import ClusterSettings, ScheduledLauncher

if TYPE_CHECKING:
    from stackshake.runtimes.base import InstallPlan


def parse_prefix(text: str | None) -> tuple[str, ...]:
    """The value of --launcher, split as a shell would split it. No shell runs."""
    if text is None:
        return ()
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--launcher: {str(error).lower()}") from None
    if not words:
        raise InputError("--launcher takes a command, such as 'ssh node1'")
    program = os.path.expanduser(words[0])
    if not shutil.which(program):
        raise InputError(f"--launcher: no program {words[0]!r}")
    return program, *words[1:]


class PrefixLauncher(ScheduledLauncher):
    """Sandboxes of `interpreter` stacks behind the prefix, and those of locked stacks on this machine."""

    shares_cards = True
    queues = False

    def __init__(self, prefix: Sequence[str], pythons: Sequence[str], settings: ClusterSettings) -> None:
        """The first of `pythons` that runs behind the prefix tells what hardware is there."""
        super().__init__(settings, shlex.join(prefix))
        self._prefix = prefix
        faults = []
        for python in dict.fromkeys(pythons):
            try:
                self.hardware = self.survey(self._behind_prefix(python), None)
                return
            except RunnerError as error:
                faults.append(error)
        raise faults[0]

    def _behind_prefix(self, python: str) -> CommandSandbox:
        return CommandSandbox([*self._prefix, *loader_command(python)], os.environ)

    def launch(self, plan: "InstallPlan", image: str | None, placement: Placement) -> CommandSandbox:
        if plan.stack.interpreter:
            return self._behind_prefix(plan.python)
        return CommandSandbox(loader_command(plan.python), stack_variables(plan))

    def variables(self, plan: "InstallPlan", image: str | None, machine: Machine) -> dict[str, str]:
        folders = (posixpath.dirname(plan.python), machine.variables.get("PATH", os.defpath))
        return {"PATH": ":".join(filter(None, folders)), **plan.stack.env}
