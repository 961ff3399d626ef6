"""The built-in probes."""

from dataclasses import dataclass
from typing import Literal

ON_REQUEST = ("engine",)
PROBE_NAMES = (
    "versions",
    "imports",
    "abi",
    "install",
    "store",
    "gloo",
    "stateless-group",
    "device",
    "nccl",
    "hccl",
    "collectives",
    "subgroups",
    "weight-sync",
    "weight-transfer",
    *ON_REQUEST,
)

MOST_RANKS = 64


@dataclass(frozen=True, kw_only=True)
class ProbeSpec:
    name: str
    code: str  # "module:function" under probes/inside, or "file:N"
    # "either": on cards where there are enough, else on gloo.
    runs_on: Literal["cpu", "cards", "either"] = "cpu"
    needs: tuple[str, ...] = ()  # the rungs whose failure would only be repeated here
    kinds: tuple[str, ...] = ("stack", "pair")
    ranks: int | None = None  # in one stack; by default as many as were asked for
    vllm: bool = False  # needs vLLM
    feature: bool = False  # applies only where each side's vLLM has the code for it
    trainer_hosts: bool = False
    deadline: float | None = None


def built_in(backend: str) -> tuple[ProbeSpec, ...]:
    """The ladder above `versions`, `imports` and `abi`."""
    stack = ("stack",)
    return (
        ProbeSpec(name="store", code="handshakes:store"),
        ProbeSpec(name="gloo", code="handshakes:group", needs=("store",)),
        ProbeSpec(
            name="stateless-group",
            code="weights:stateless_group",
            needs=("store",),
            ranks=2,
            vllm=True,
            feature=True,
        ),
        ProbeSpec(name="device", code="devices:probe", runs_on="cards", kinds=stack),
        ProbeSpec(name=backend, code="handshakes:group", runs_on="cards", needs=("store", "device")),
        ProbeSpec(
            name="collectives", code="collectives:probe", runs_on="either", needs=(backend,), kinds=stack
        ),
        ProbeSpec(
            name="subgroups",
            code="handshakes:subgroups",
            runs_on="either",
            needs=("gloo", backend),
            kinds=stack,
        ),
        # Not above `nccl`: vLLM may load another library than torch, which is one way to align a pair.
        ProbeSpec(
            name="weight-sync",
            code="weights:weight_sync",
            runs_on="cards",
            needs=("stateless-group", "device"),
            ranks=2,
            vllm=True,
            feature=True,
        ),
        ProbeSpec(
            name="weight-transfer",
            code="weights:weight_transfer",
            runs_on="cards",
            needs=("device",),
            ranks=2,
            vllm=True,
            feature=True,
            trainer_hosts=True,
        ),
        ProbeSpec(
            name="engine",
            code="engine:probe",
            runs_on="cards",
            needs=("imports", "abi", "device", backend),
            kinds=stack,
            ranks=1,
            vllm=True,
            deadline=600,
        ),
    )
