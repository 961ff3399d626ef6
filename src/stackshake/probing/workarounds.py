"""After a handshake on cards has failed: the search for one setting that makes it pass."""

from collections.abc import Callable
from dataclasses import replace

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.signatures import traits
from stackshake.probing.fork_server import Sides
from stackshake.probing.job import Job
from stackshake.results.model import ProbeResult


def with_workaround(
    result: ProbeResult, job: Job, sides: Sides, run: Callable[[Job, str], ProbeResult], apart: bool = False
) -> ProbeResult:
    """The failure, with the first switch that alone makes its job pass. It stays a failure.

    `run` runs a job, and is told which switch that tries. With `apart`, the ranks are on two hosts.
    """
    if traits(result.failure).no_switch_helps:
        return result
    accelerator, tried = ACCELERATORS[next(iter(sides.values())).accelerator], []
    for switch in zip(*(accelerator.switches(rank.link.interface) for rank in job.seats), strict=True):
        name, value = switch[0]
        if apart and name in accelerator.one_host_switches:
            continue
        if all(side.inventory["settings"].get(name) == value for side in sides.values()):
            continue
        tried.append(f"{name}={value}")
        ranks = [
            replace(rank, env={**rank.env, name: own})
            for rank, (_, own) in zip(job.seats, switch, strict=True)
        ]
        if run(replace(job, seats=ranks), tried[-1]).status == "pass":
            data = {**result.data, "switches_tried": tried, "passes_with": tried[-1]}
            return replace(result, detail=f"{result.detail}; passes with {tried[-1]}", data=data)
    detail = f"{result.detail}; none of {len(tried)} known switches helps"
    return replace(result, detail=detail, data={**result.data, "switches_tried": tried})
