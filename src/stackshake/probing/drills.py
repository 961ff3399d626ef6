"""Known faults, caused on purpose. A drill passes only if the ordinary probes name its fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackshake.probing.cell import FaultInjection
from stackshake.results.model import ProbeResult


@dataclass(frozen=True)
class Drill:
    """One fault, and the probe that it is put into."""

    name: str  # the failure id that the probes must arrive at; they are never told it
    probe: str
    injection: FaultInjection
    story: str

    def named(self, probes: Sequence[ProbeResult]) -> bool:
        return any(probe.status == "fail" and probe.failure == self.name for probe in probes)


DRILLS = {
    drill.name: drill
    for drill in (
        Drill(
            "duplicate-device",
            "nccl",
            FaultInjection(one_card=True),
            "trainer and server get the same device",
        ),
        Drill(
            "gloo-connect",
            "subgroups",
            FaultInjection(fault={"do": "extra-group", "before": "new_group(gloo)"}),
            "one rank has made one group more than its peer before both make the gloo group",
        ),
        Drill(
            "collective-timeout",
            "collectives",
            FaultInjection(ranks=4, victim=2, fault={"do": "stray", "before": "all_gather #5"}),
            "one of four ranks skips the fifth all-gather",
        ),
        Drill(
            "rendezvous-timeout",
            "store",
            FaultInjection(fault={"do": "stray", "before": "rendezvous"}),
            "one rank never connects to the store",
        ),
        Drill(
            "port-in-use",
            "store",
            FaultInjection(victim=0, fault={"do": "take-port"}),
            "something else listens on the store's port",
        ),
        Drill(
            "network-interface",
            "gloo",
            FaultInjection(env={"GLOO_SOCKET_IFNAME": "absent0"}),
            "GLOO_SOCKET_IFNAME names an interface that does not exist",
        ),
        Drill(
            "rank-died",
            "gloo",
            FaultInjection(fault={"do": "crash", "before": "broadcast #1"}),
            "one rank segfaults between two collectives",
        ),
    )
}
