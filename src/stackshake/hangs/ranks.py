"""Which processes are ranks, and which number each has."""

import ipaddress
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stackshake.hangs import frames
from stackshake.hangs.activity import lead_thread
from stackshake.hangs.model import Process, Stack

_GROUP_THREAD = re.compile(r"pt_gloo|gloo_|pt_[nh]ccl")
_TORCHRUN_DEFAULTS = {"--node-rank": "0", "--master-addr": "127.0.0.1", "--master-port": "29500"}
_FIRST_FREE_PORT = 32768
_SCHEDULER_VARIABLES = (
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)


@dataclass(frozen=True, kw_only=True)
class RankPlace:
    """A process's number in its job, and where the job's ranks meet. None where nothing tells."""

    rank: int | None = None
    world: int | None = None
    host: str = ""
    port: int | None = None


class Family:
    """The parents and descendants of the processes of some captures."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._by_key = {process.key: process for process in processes}
        self._children: dict[tuple[str, int], list[Process]] = {}
        for process in self._by_key.values():
            self._children.setdefault((process.pid_space, process.parent), []).append(process)

    def ancestors(self, process: Process) -> list[Process]:
        """The nearest first."""
        found = {process.key: process}
        while (parent := self._by_key.get((process.pid_space, process.parent))) and parent.key not in found:
            found[parent.key] = process = parent
        return list(found.values())[1:]

    def siblings(self, process: Process) -> list[Process]:
        return [other for other in self._children[process.pid_space, process.parent] if other is not process]

    def descendants(self, process: Process, without: Sequence[Process] = ()) -> list[Process]:
        """All below `process` but those in `without` and their own descendants."""
        seen, found, waiting = {process.key, *(other.key for other in without)}, [], [process]
        while waiting:
            for child in self._children.get(waiting.pop().key, ()):
                if child.key not in seen:
                    seen.add(child.key)
                    found.append(child)
                    waiting.append(child)
        return found


def stack_of(process: Process) -> Stack:
    stacks = lead_thread(process).stacks
    return stacks[-1] if stacks else ()


def is_launcher(process: Process) -> bool:
    """Whether it only starts ranks. A launcher that forks passes its command and its frames on to them."""
    stack = stack_of(process)
    if any(frame.function == "_bootstrap" for frame in stack):
        return False
    starts_ranks = frames.is_launcher(stack) or any("spawn_count" in frame.values for frame in stack)
    return starts_ranks or bool(frames.LAUNCHER_COMMAND.fullmatch(process.command))


def is_engine(process: Process) -> bool:
    """Whether it is one of the processes in which vLLM or SGLang runs a model."""
    stacks = (stack for thread in process.threads for stack in thread.stacks)
    return bool(frames.ENGINE_COMMAND.fullmatch(process.command)) or any(map(frames.is_engine, stacks))


def is_server(process: Process) -> bool:
    stacks = (stack for thread in process.threads for stack in thread.stacks)
    return bool(frames.SERVER_COMMAND.fullmatch(process.command)) or any(map(frames.is_http_server, stacks))


def has_group(process: Process) -> bool:
    """Whether it has a process group, or waits for one. A fork inherits no thread and no wait."""
    wait = frames.wait_in(stack_of(process))
    is_collective = (
        wait and wait.phase in ("rendezvous", "group", "collective") and not wait.name.endswith(".wait()")
    )
    if is_collective or any(_GROUP_THREAD.match(thread.name) for thread in process.threads):
        return True
    # gloo's threads have no name in torch's wheels, but it listens on a port that the kernel chose.
    listens = any(
        socket.state == "listening" and socket.port >= _FIRST_FREE_PORT for socket in process.sockets
    )
    return (
        listens
        and "torch" in process.versions
        and not is_server(process)
        and not process.command.startswith("ray::")
    )


def place_of(process: Process, parent: Process | None) -> RankPlace:
    stack, launch = stack_of(process), process.launch
    if is_launcher(process):  # its place among the job's nodes
        if any(frame.file.endswith("static_tcp_rendezvous.py") for frame in stack):
            launch = _TORCHRUN_DEFAULTS | launch
        return RankPlace(
            rank=_number(launch.get("--node-rank")),
            world=_number(launch.get("--nnodes")),
            host=launch.get("--master-addr", ""),
            port=_number(launch.get("--master-port")),
        )
    # The arguments of a rendezvous outrank all else, unless it is one with a server's group.
    meeting = [] if frames.syncs_weights(stack) else rendezvous_values(stack)
    own = [frame.values for frame in reversed(stack) if frames.is_users(frame)]
    spawn = [frame.values for frame in (*stack, *(stack_of(parent) if parent else ()))]
    spawn_index = _first("spawn_index", spawn)
    inherited = spawn_index is not None and parent and parent.launch.get("RANK") == launch.get("RANK")
    scheduler = next((pair for pair in _SCHEDULER_VARIABLES if int(launch.get(pair[1], 0)) > 1), ("", ""))
    ranks = [
        None if inherited else launch.get("RANK"),
        _first("rank", meeting),
        _first("global_rank", own),
        launch.get("LOCAL_RANK") if launch.get("NODE_RANK", "0") == "0" else None,
        spawn_index,
        launch.get(scheduler[0]),
        launch.get("--rank"),
        _first("rank", own) if has_group(process) or _first("world_size", own) else None,
    ]
    worlds = [
        _first("world_size", meeting),
        launch.get("WORLD_SIZE"),
        _first("world_size", own),
        _first("spawn_count", spawn),
        launch.get(scheduler[1]),
        launch.get("--world-size"),
    ]
    return RankPlace(
        rank=_number(*ranks),
        world=_number(*worlds),
        host=str(_first("host", meeting) or launch.get("MASTER_ADDR", "")),
        port=_number(_first("port", meeting), launch.get("MASTER_PORT")),
    )


def engine_rank(process: Process) -> int | None:
    """A worker's rank in its title, such as 1 in VLLM::Worker_TP1 or sglang::scheduler_PP1."""
    numbers = re.findall(r"_[DPT]P(\d{1,5})", process.command)
    if len(numbers) == 1 and "EngineCore" not in process.command:
        return int(numbers[0])
    return None


def rendezvous_values(stack: Stack) -> list[dict[str, int | str]]:
    """The harmless locals of the frames of a rendezvous, the innermost first."""
    wait = frames.wait_in(stack)
    if not wait or wait.phase != "rendezvous":
        return []
    return [frame.values for frame in stack[: max(1, len(stack) - len(wait.callers))]]


def meeting_point(stack: Stack, place: RankPlace) -> tuple[str, int | None]:
    """The host and port of the store at which a stack waits."""
    values = rendezvous_values(stack)
    port = _number(_first("port", values))
    if frames.syncs_weights(stack):
        return str(_first("host", values) or ""), port
    return place.host, place.port


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _first(name: str, values: Iterable[dict[str, int | str]]) -> int | str | None:
    return next((found[name] for found in values if name in found), None)


def _number(*candidates: int | str | None) -> int | None:
    return next((int(value) for value in candidates if str(value).isdecimal() and value is not None), None)
