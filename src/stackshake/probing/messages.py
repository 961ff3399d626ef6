"""The JSON messages between the host and a sandbox's agent, as types. probes/ writes them as plain dicts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from stackshake.catalogue.probes import Role

# "resident" comes from a fork server that has imported. "lost" is the host's own, when the agent is gone.
Event = Literal[
    "hello", "enter", "leave", "ready", "listening", "offer", "inspected", "own-code", "load",
    "done", "resident", "skipped", "error", "ended", "lost",
]  # fmt: skip
Operation = Literal["renew", "start", "tell", "inspect", "kill", "load"]


class RankSpec(TypedDict):
    """What a new rank is told. probes/worker.py and probes/inside/rank.py read it."""

    probe: str
    rank: int
    world: int
    role: Role
    backend: str
    accelerator: str | None  # its module under probes/inside
    frameworks: Mapping[str, str]  # and each framework's, by the name that imports it
    modules: Mapping[str, str]  # the source of those of these that are not stackshake's own
    host: str
    card: int
    arguments: Mapping[str, object]
    imports: Sequence[str]
    env: Mapping[str, str | None]
    defaults: Mapping[str, str]
    fault: Mapping[str, str] | None


class Message(TypedDict, total=False):
    """What an agent reports. Each field says which events have it."""

    event: Event
    id: int  # of the worker; in all but hello and load
    interfaces: dict[str, str]  # hello: each address's interface
    limits: dict[str, int]  # hello: those of `ulimit` that are set, by its option
    runnable: int  # load: the threads that want a core of the agent's machine
    cores: int  # load: those that the agent may use
    phase: str  # enter
    hang: str | None  # enter: the failure that a hang here is
    patience: float  # enter
    package: str | None  # enter: what the phase imports
    depth: int  # enter, leave
    identity: str | None  # ready: of the rank's card
    settings: dict[str, str]  # ready
    port: int  # listening
    value: object  # offer
    state: str  # inspected: the kernel's, such as R or S
    data: Any  # done: the probe's own; resident: an Inventory
    text: str  # skipped, error; own-code: a path
    failure: str | None  # error: an id from the catalogue
    runner: bool  # error: the machine is to blame
    code: int | None  # ended: the exit code, minus a signal, or None if it was lost
    asked: bool  # ended
    oom: bool  # ended
    log: str  # ended, resident
    stack: str  # ended
    transports: list[str]  # ended


class Inventory(TypedDict, total=False):
    """What a fork server found in its stack. probes/inside/inventory.py writes it."""

    versions: dict[str, str]  # by component; of what is loaded, else of what is installed
    installed: dict[str, str]  # every distribution
    packages: list[str]  # the components that Python finds
    features: list[str]  # the probes whose code was found
    settings: dict[str, str]  # gloo's and the accelerators' variables, after the imports
    arch: str
    nccl_path: str
    vllm_nccl: str  # the version at VLLM_NCCL_SO_PATH
