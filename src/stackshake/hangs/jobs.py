"""From processes to jobs: the ranks that belong together, and each server with its engines."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from stackshake.hangs import frames, ranks
from stackshake.hangs.activity import Activity, activity_of
from stackshake.hangs.model import Process, Socket
from stackshake.hangs.ranks import Family, RankPlace

_RAY_AGENT = re.compile(r"\bray/(?:dashboard|autoscaler|_private/runtime_env)/")


@dataclass(frozen=True, kw_only=True, eq=False)
class Participant:
    """A rank, an engine's process or a server's HTTP front, with what it did."""

    process: Process
    place: RankPlace
    activity: Activity

    @property
    def rank(self) -> int | None:
        return self.place.rank

    @property
    def phase(self) -> frames.Phase | None:
        return self.activity.wait.phase if self.activity.wait else None


@dataclass(kw_only=True, eq=False)
class LiveJob:
    """Processes that wait for each other."""

    members: list[Participant]
    front: Participant | None = None  # the HTTP server, if the members are its engines
    is_engine: bool = False
    of_launchers: bool = False  # the members are the launchers of nodes that have not met yet
    dead: list[Process] = field(default_factory=list)  # ended, and not yet collected by their parent

    @property
    def everyone(self) -> list[Participant]:
        return [self.front, *self.members] if self.front else self.members

    @property
    def world(self) -> int | None:
        return max((member.place.world for member in self.members if member.place.world), default=None)

    @property
    def missing(self) -> list[int]:
        """The ranks of which no process was seen."""
        world, known = self.world or 0, {member.rank for member in self.members}
        if len(self.members) >= world:
            return []
        return [rank for rank in range(world) if rank not in known]

    def having(self, *states: str) -> list[Participant]:
        return [member for member in self.members if member.activity.state in states]


class Connections:
    """Which captured process holds the other end of a connection."""

    def __init__(self, processes: Sequence[Process]) -> None:
        self._ends: dict[tuple[str, str, int, int], list[Process]] = {}
        self._listeners: dict[int, list[tuple[Process, Socket]]] = {}
        for process in processes:
            for socket in process.sockets:
                if socket.state == "listening":
                    self._listeners.setdefault(socket.port, []).append((process, socket))
                else:
                    key = _scope(process, socket.address), socket.address, socket.port, socket.peer_port
                    self._ends.setdefault(key, []).append(process)

    def peers(self, process: Process, socket: Socket) -> list[Process]:
        """The holders of the other end or, for a connection that is closed or not accepted, the listeners."""
        scope = _scope(process, socket.peer_address)
        if holders := self._ends.get((scope, socket.peer_address, socket.peer_port, socket.port)):
            return holders
        if socket.address != socket.peer_address and not scope:
            return []
        return [holder for holder, _ in self.listeners(socket.peer_port) if holder.network == process.network]

    def listeners(self, port: int | None) -> list[tuple[Process, Socket]]:
        return self._listeners.get(port or 0, [])

    def linked(self, process: Process) -> set[tuple[str, int]]:
        return {peer.key for socket in process.sockets for peer in self.peers(process, socket)}

    def to_unseen(self, process: Process) -> list[Socket]:
        connected = (socket for socket in process.sockets if socket.state == "connected")
        return [socket for socket in connected if not self.peers(process, socket)]


def _scope(process: Process, address: str) -> str:
    return process.network if ranks.is_loopback(address) else ""


def jobs_of(processes: Sequence[Process], connections: Connections) -> list[LiveJob]:
    family = Family(processes)
    alive = [process for process in processes if process.is_python and process.state in ("alive", "stopped")]
    engines = [process for process in alive if ranks.is_engine(process)]
    engine_keys = {process.key for process in engines}
    others = [process for process in alive if process.key not in engine_keys]
    fronts = _topmost([process for process in others if _is_front(process, family)], family)
    served = {process.key for front in fronts for process in (front, *family.descendants(front))}
    jobs = [_server(front, family) for front in fronts]
    jobs += _engines([process for process in engines if process.key not in served], family)
    rest = [process for process in others if process.key not in served]
    jobs += _launchers(rest, family, connections)
    front_keys = {front.key for front in fronts}
    members = _rank_members(rest, family, lambda process: bool(connections.linked(process) & front_keys))
    for job in _grouped(members, connections):
        siblings = {other.key: other for member in job.members for other in family.siblings(member.process)}
        job.dead = [other for other in siblings.values() if other.state == "dead"]
        jobs.append(job)
    return jobs


def lone_jobs(processes: Sequence[Process]) -> list[LiveJob]:
    """One job of the topmost Python processes, for where none shows that it is a rank."""
    family = Family(processes)
    scripts = [process for process in processes if process.is_python and not ranks.is_launcher(process)]
    if not any(process.no_stack for process in scripts):
        scripts = _topmost(scripts, family)
    members = [_member(process, RankPlace(), family) for process in scripts]
    return [LiveJob(members=members)] if members else []


def _is_front(process: Process, family: Family) -> bool:
    """A rank, a script that starts ranks, or one of Ray's agents may serve HTTP too, if only for metrics."""
    if frames.SERVER_COMMAND.fullmatch(process.command):
        return True
    if not ranks.is_server(process) or ranks.is_launcher(process):
        return False
    if any(_RAY_AGENT.search(frame.file) for frame in process.frames):
        return False
    below = family.descendants(process)
    if any(map(ranks.is_engine, below)):
        return not ranks.has_group(process)
    return not ranks.has_group(process) and all(
        ranks.place_of(other, None).rank is None for other in (process, *below)
    )


def _topmost(processes: Sequence[Process], family: Family) -> list[Process]:
    keys = {process.key for process in processes}
    return [
        process for process in processes if keys.isdisjoint(above.key for above in family.ancestors(process))
    ]


def _member(process: Process, place: RankPlace, family: Family, peers: Sequence[Process] = ()) -> Participant:
    activity = activity_of(process, family.descendants(process, without=peers))
    return Participant(process=process, place=place, activity=activity)


def _server(front: Process, family: Family) -> LiveJob:
    below = family.descendants(front)
    alive = [process for process in below if process.is_python and process.state in ("alive", "stopped")]
    engines = [process for process in alive if ranks.is_engine(process) or ranks.has_group(process)]
    if not any(map(ranks.is_engine, engines)):  # a server of the user's own, with workers of its own
        engines = [process for process in alive if process in engines or _runs_users_code(process)]
    job = _engine_job(engines, family)
    job.members = [
        member if ranks.is_engine(member.process) else _as_worker(member) for member in job.members
    ]
    job.front = _member(front, RankPlace(), family, engines)
    job.dead = [process for process in below if process.state == "dead"]
    return job


def _runs_users_code(process: Process) -> bool:
    return any(frames.is_users(frame) and frame.file != "<string>" for frame in ranks.stack_of(process))


def _as_worker(member: Participant) -> Participant:
    """A server's worker that reads its queue or pipe is idle."""
    activity = member.activity
    if activity.state == "blocked" and any(frame.function in ("get", "recv") for frame in activity.stack):
        return replace(member, activity=replace(activity, state="idle", doing="waits for requests"))
    return member


def _engines(engines: Sequence[Process], family: Family) -> list[LiveJob]:
    """Engines without an HTTP server, such as an offline `LLM`'s, by the process that started them."""
    keys = {process.key for process in engines}
    groups: dict[tuple[str, int], list[Process]] = {}
    for process in engines:
        top = [process, *(above for above in family.ancestors(process) if above.key in keys)][-1]
        groups.setdefault((top.pid_space, top.parent), []).append(process)
    return [_engine_job(group, family) for group in groups.values()]


def _engine_job(engines: Sequence[Process], family: Family) -> LiveJob:
    members = [
        _member(process, RankPlace(rank=ranks.engine_rank(process)), family, engines) for process in engines
    ]
    below = {process.key: process for engine in engines for process in family.descendants(engine)}
    dead = [process for process in below.values() if process.state == "dead"]
    return LiveJob(members=members, is_engine=True, dead=dead)


def _launchers(processes: Sequence[Process], family: Family, connections: Connections) -> list[LiveJob]:
    """Launchers that wait for other nodes, and so have started no rank."""
    members = [
        _member(process, ranks.place_of(process, None), family)
        for process in processes
        if ranks.is_launcher(process)
        and (wait := frames.wait_in(ranks.stack_of(process)))
        and wait.phase == "rendezvous"
    ]
    return [replace(job, of_launchers=True) for job in _grouped(members, connections)]


def _rank_members(
    processes: Sequence[Process], family: Family, is_client: Callable[[Process], bool]
) -> list[Participant]:
    found: dict[tuple[str, int], tuple[Process, RankPlace]] = {}
    for process in sorted(processes, key=lambda process: len(family.ancestors(process))):
        if ranks.is_launcher(process):
            continue
        ancestors = family.ancestors(process)
        place = ranks.place_of(process, ancestors[0] if ancestors else None)
        has_group = ranks.has_group(process)
        if place.rank is None and not (
            has_group or frames.syncs_weights(ranks.stack_of(process)) or is_client(process)
        ):
            continue
        # A rank's workers inherit its number, and so does the rank from a script that wraps it.
        above = next((found[above.key] for above in ancestors if above.key in found), None)
        if above and place.rank in (above[1].rank, None):
            if not has_group:
                continue
            if not ranks.has_group(above[0]):
                del found[above[0].key]
        found[process.key] = process, place
    peers = [process for process, _ in found.values()]
    # The siblings of ranks that have no number may be the ranks for which they wait.
    for process, place in list(found.values()):
        if place.rank is None and ranks.has_group(process):
            for other in family.siblings(process):
                is_alike = other.command == process.command and other in processes
                if is_alike and other.key not in found and _runs_same_script(process, other):
                    found[other.key] = other, RankPlace()
                    peers.append(other)
    return [_member(process, place, family, peers) for process, place in found.values()]


def _runs_same_script(one: Process, other: Process) -> bool:
    files = [
        {frame.file for frame in ranks.stack_of(process) if frames.is_users(frame)}
        for process in (one, other)
    ]
    return bool(files[0] & files[1] - {"<string>"})


def _grouped(members: Sequence[Participant], connections: Connections) -> list[LiveJob]:
    """Ranks with one store are one job. So are the parts of a job whose ranks disagree on the store."""
    by_store: dict[object, list[Participant]] = {}
    for member in members:
        process, place = member.process, member.place
        by_store.setdefault(
            (place.host, place.port, _scope(process, place.host))
            if place.port
            else (process.pid_space, process.parent),
            [],
        ).append(member)
    jobs: list[LiveJob] = []
    for part in (LiveJob(members=group) for group in by_store.values()):
        whole = next((job for job in jobs if _belong_together(job, part, connections)), None)
        if whole:
            whole.members += part.members
        else:
            jobs.append(part)
    for job in jobs:
        _number_the_last(job)
        job.members.sort(key=lambda member: (member.rank is None, member.rank, member.process.pid))
    return jobs


def _belong_together(one: LiveJob, other: LiveJob, connections: Connections) -> bool:
    numbers = [{member.rank for member in job.members} - {None} for job in (one, other)]
    if numbers[0] & numbers[1]:
        return False
    sizes = [job.world for job in (one, other)]
    if all(size and len(job.members) >= size for job, size in zip((one, other), sizes, strict=True)):
        return False
    keys = {member.process.key for member in other.members}
    for member in one.members:
        if connections.linked(member.process) & keys:
            return True
        for stranger in other.members:
            same_port = member.place.port and member.place.port == stranger.place.port
            parents = {(rank.process.pid_space, rank.process.parent) for rank in (member, stranger)}
            both_meeting = member.phase == stranger.phase == "rendezvous" and all(numbers)
            are_dumps = not member.process.seconds and not stranger.process.seconds
            if same_port or are_dumps or both_meeting or (len(parents) == 1 and sizes[0] == sizes[1]):
                return True
    return False


def _number_the_last(job: LiveJob) -> None:
    """Where all ranks but one show their number, that one has the number that is left."""
    unnumbered = [member for member in job.members if member.rank is None]
    free = set(range(job.world or 0)) - {member.rank for member in job.members}
    if len(unnumbered) == len(free) == 1:
        last = unnumbered[0]
        job.members[job.members.index(last)] = replace(last, place=replace(last.place, rank=free.pop()))
