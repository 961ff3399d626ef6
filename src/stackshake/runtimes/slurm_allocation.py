"""The cards that a Slurm allocation holds on each of its nodes."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from stackshake.runtimes.command import run_briefly

_NODES = re.compile(r"^\s*Nodes=(\S+) .*\bGRES=(\S+)", re.M)
# Only devices have an index: gpu:2(IDX:0-1), gpu:a100:2(IDX:0,3).
_DEVICES = re.compile(r"(?:^|,)([\w.-]+)(?::[^:,()]+|:\(null\))?:(\d+)\(IDX:")


@dataclass(frozen=True)
class AllocatedCards:
    """The cards' name as a generic resource, and how many the job has on each node that has any."""

    name: str
    by_node: Mapping[str, int]

    def most(self, node: str | None = None, avoid: str | None = None) -> int:
        """The most that one step can have: on `node`, or else on any node but `avoid`."""
        if node:
            return self.by_node.get(node, 0)
        return max((cards for other, cards in self.by_node.items() if other != avoid), default=0)


def allocated_cards(job: str, name: str | None, env: Mapping[str, str]) -> AllocatedCards:
    """A job's cards, however it asked for them. Without a `name`, its GPUs or else its NPUs."""
    details = run_briefly(["scontrol", "--details", "show", "job", job], env, 60).stdout
    held: dict[str, Counter[str]] = {}
    for nodes, resources in _NODES.findall(details):
        for node in run_briefly(["scontrol", "show", "hostnames", nodes], env, 60).stdout.split():
            for kind, cards in _DEVICES.findall(resources):
                held.setdefault(kind, Counter())[node] += int(cards)
    name = name or next((kind for kind in ("gpu", "npu") if kind in held), "gpu")
    return AllocatedCards(name, +held.get(name, Counter()))
