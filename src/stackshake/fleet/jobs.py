"""From a selection of cells to the job matrices of the workflow."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stackshake.errors import InputError
from stackshake.fleet.shards import LayerKey, split
from stackshake.matrix.model import Selection

JOB_LIMIT = 256  # GitHub's, for one job matrix
_STACKS_FOR_A_JOB = 4
_LABEL = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)

Labels = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """One shard of one accelerator, with the runner that it needs."""

    name: str  # unique, and fit for an artifact's name
    accelerator: str
    shard: str
    runner: Labels
    stacks: int
    pairs: int

    @property
    def self_hosted(self) -> bool:
        return "self-hosted" in self.runner


def parse_runners(text: str, option: str) -> list[Labels]:
    """Kinds of runner, apart by semicolons; each is the labels that it must have, apart by commas."""
    kinds = []
    for kind in text.split(";"):
        labels = kind.replace(",", " ").split()
        for label in labels:
            if not _LABEL.fullmatch(label):
                raise InputError(
                    f"{option}: {label[:80]!r} is not a runner label; write labels as 'gpu' or "
                    "'gpu, a100; gpu, h100', with letters, digits, '.', '_' and '-'"
                )
        if labels:
            kinds.append(tuple(dict.fromkeys(["self-hosted", *labels])))
    return list(dict.fromkeys(kinds))


def plan_jobs(
    selections: Mapping[str, Selection],
    runners: Mapping[str, Sequence[Labels]],
    shards: int = 0,
    layer_key: LayerKey | None = None,
) -> list[CiJob]:
    """Each kind of runner gets every cell of its accelerator. With none, GitHub's own runners get them."""
    pools = {name: runners.get(name) or [("ubuntu-latest",)] for name in selections}
    kinds = sum(map(len, pools.values()))
    if kinds > JOB_LIMIT:
        raise InputError(f"{kinds} kinds of runner do not fit GitHub's limit of {JOB_LIMIT} jobs")
    jobs = []
    for accelerator, selection in selections.items():
        wanted = shards or _default_shards(selection)
        count = max(1, min(wanted, JOB_LIMIT // kinds))
        parts = split(selection, count, layer_key)
        for number, labels in enumerate(pools[accelerator], 1):
            pool = accelerator if len(pools[accelerator]) == 1 else f"{accelerator}-{number}-{labels[-1]}"
            jobs += [
                CiJob(
                    name=f"{pool}-{index}-of-{count}",
                    accelerator=accelerator,
                    shard=f"{index}/{count}",
                    runner=labels,
                    stacks=len(part.stacks),
                    pairs=len(part.pairs),
                )
                for index, part in enumerate(parts, 1)
            ]
    return jobs


def _default_shards(selection: Selection) -> int:
    count = math.ceil(len(selection.stacks) / _STACKS_FOR_A_JOB)
    return 3 if count == 2 and selection.pairs else count  # of two shards, one would need every image
