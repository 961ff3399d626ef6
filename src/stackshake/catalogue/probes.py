"""What a probe is and needs, and the probes that belong to no framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

MOST_RANKS = 64

# A rank's role: "stack" in the probes of one stack, and its side in those of a pair.
Role = Literal["stack", "trainer", "server"]
# The sides that a stack may take in a pair.
StackRole = Literal["trainer", "server", "both"]
# How the sides of a pair look to the accelerator's library.
Topology = Literal["one-host", "two-hosts"]
TOPOLOGIES: tuple[Topology, ...] = get_args(Topology)


@dataclass(frozen=True, kw_only=True)
class RoleSpec:
    """What a probe needs of the side that plays one role, and what that side runs."""

    code: str  # "module:function" under probes/inside, or "file:N" for a user's
    packages: tuple[str, ...] = ()  # the keys of the components that it must have, besides torch


@dataclass(frozen=True, kw_only=True)
class ProbeSpec:
    """A probe: where it runs, what it needs, and which probes come before it."""

    name: str
    code: str  # for each role that `roles` does not name
    # "either": on cards where there are enough, else on gloo.
    runs_on: Literal["cpu", "cards", "either"] = "cpu"
    needs: tuple[str, ...] = ()  # the probes whose failure would only be repeated here
    kinds: tuple[str, ...] = ("stack", "pair")
    ranks: int | None = None  # in one stack; by default as many as were asked for
    vllm: bool = False  # each role that `roles` does not name needs vLLM
    feature: bool = False  # needs code that only some releases have; each side says whether it found it
    trainer_hosts: bool = False  # the trainer is rank 0
    deadline: float | None = None
    roles: Mapping[Role, RoleSpec] = field(default_factory=dict, hash=False)
    # With `feature`: the first release of each component that has the code. For an older one the probe does
    # not apply. For any other, code that is not found makes it `untested`.
    since: Mapping[str, str] = field(default_factory=dict, hash=False)
    on_request: bool = False  # runs only where `probes:` or --probe names it
    # "rank": a card for each rank. "each": a rank on each card that the cell holds, and they never meet.
    # "all": one rank, which is given them all.
    cards: Literal["rank", "each", "all"] = "rank"
    env: Mapping[str, str] | None = field(default=None, hash=False)  # on cards, in place of the accelerator's

    weight_sync: bool = False  # a way in which its server takes weights; no pair passes without one
    # A client against a server, whose `roles` frameworks/protocol.py chooses for each cell. Rank 0 serves.
    client_server: bool = False
    # It runs vLLM's real engine, on CPU under stand-ins. With `client_server`, a real trainer drives that.
    real_engine: bool = False

    def of_rank(self, role: Role, rank: int) -> RoleSpec:
        """What one rank runs. Within one stack, a client and a server are two ranks of the same role."""
        return self.of_role(("trainer" if rank else "server") if self.client_server else role)

    def of_role(self, role: Role) -> RoleSpec:
        return self.roles.get(role) or RoleSpec(code=self.code, packages=("vllm",) if self.vllm else ())


# The checks of one stack that need no second rank. probing/static_checks.py runs them.
STATIC_CHECKS = ("versions", "imports", "abi", "install", "tokenizer", "framework")


def torch_probes(library: str) -> tuple[ProbeSpec, ...]:
    """torch.distributed's probes. The one on cards is named after the accelerator's `library`."""
    stack = ("stack",)
    return (
        ProbeSpec(name="store", code="handshakes:store"),
        ProbeSpec(name="gloo", code="handshakes:group", needs=("store",)),
        ProbeSpec(name="device", code="devices:probe", runs_on="cards", kinds=stack, cards="each"),
        ProbeSpec(name=library, code="handshakes:group", runs_on="cards", needs=("store", "device")),
        ProbeSpec(
            name="collectives", code="collectives:probe", runs_on="either", needs=(library,), kinds=stack
        ),
        ProbeSpec(
            name="subgroups",
            code="handshakes:subgroups",
            runs_on="either",
            needs=("gloo", library),
            kinds=stack,
        ),
    )


def roles_of(count: int) -> tuple[Role, ...]:
    """The roles in a cell of one or two stacks, in the order of its id."""
    return ("stack",) if count == 1 else ("trainer", "server")
