"""Why ranks that all wait for a group to form do not meet, as their sockets and settings show it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from stackshake.hangs import ranks
from stackshake.hangs.jobs import Connections, LiveJob, Participant
from stackshake.hangs.verdict import (
    OTHER_NODES,
    Culprit,
    Verdict,
    culprits_of,
    for_how_long,
    numbered,
    what_they_do,
    who,
)

_INTERFACE = "GLOO_SOCKET_IFNAME"


def judge_rendezvous(job: LiveJob, waiting: Sequence[Participant], connections: Connections) -> Verdict:
    def hung(detail: str, culprits: tuple[Culprit, ...], advice: str = "") -> Verdict:
        detail = f"{detail}; {what_they_do(job, waiting)}{for_how_long(waiting)}"
        return Verdict(
            answer="hung", failure="rendezvous-timeout", detail=detail, culprits=culprits, advice=advice
        )

    if not waiting[0].process.seconds:  # a pasted dump shows no socket
        return hung("the ranks have not met", ())
    twice = [member for member in waiting if _count(waiting, member.rank) > 1]
    if twice:
        pids = " and ".join(str(member.process.pid) for member in twice)
        detail = f"pids {pids} all take themselves for {who(job, twice[:1])}"
        return hung(detail, culprits_of(job, twice), "Give each process a rank of its own.")
    outside = [member for member in waiting if _is_outside(member)]
    hosts = [member for member in waiting if _hosts_store(member)]
    for member in outside:
        host, port = _store_of(member)
        address = f"{host or 'the store'}:{port}"
        alike = [other for other in outside if _store_of(other) == (host, port)]
        listeners = connections.listeners(port) or [
            listener for other in hosts for listener in connections.listeners(_store_of(other)[1])
        ]
        if listeners:
            process, socket = listeners[0]
            detail = (
                f"{who(job, alike)} cannot reach {address}, while the store listens on port {socket.port} "
                f"of {process.host} (pid {process.pid})"
            )
            advice = "Give every rank that port, and an address of that host that it can reach."
            return hung(detail, culprits_of(job, alike), advice)
        if ranks.is_loopback(host):
            detail = f"nobody listens on {address}, where {numbered(job, [0])} should host the store"
        else:
            detail = f"{who(job, alike)} cannot connect to {address}: nobody listens, or no route leads there"
        advice = f"Start {numbered(job, [0])}, or read its log. If it runs, check the address and the port."
        return hung(
            detail,
            (Culprit(rank=0, state="missing"),) if 0 in job.missing else culprits_of(job, alike),
            advice,
        )
    if odd := _odd_ones(waiting, lambda member: member.place.world):
        sizes = " and ".join(map(str, sorted({member.place.world or 0 for member in waiting})))
        advice = "Give every rank the same world size, and start that many."
        return hung(f"the ranks disagree on the world size ({sizes})", culprits_of(job, odd), advice)
    if len(waiting) >= (job.world or len(waiting) + 1):
        return judge_group(job, waiting)
    joined = _joined(waiting, connections)
    if joined is None or not job.world or joined >= job.world:
        return Verdict(
            answer="unknown",
            detail=f"{what_they_do(job, waiting)}; the others were not seen",
            advice=OTHER_NODES,
        )
    are_known = len(job.missing) == job.world - joined
    absent = f": {numbered(job, job.missing)} never connected" if are_known else ""
    return hung(
        f"only {joined} of {job.world} have joined{absent}",
        tuple(Culprit(rank=rank, state="missing") for rank in job.missing) if are_known else (),
        "Start what is missing, or read its log for why it ended. If all have started, the world size or "
        "--nnodes is too large, or one has another address or port.",
    )


def judge_group(job: LiveJob, waiting: Sequence[Participant]) -> Verdict:
    """Every rank is in the call that forms a group, so they cannot reach each other."""
    detail = what_they_do(job, waiting) + for_how_long(waiting)
    networks = {member.process.network for member in waiting}
    hidden = [member for member in waiting if len(networks) > 1 and _offers_loopback(member)]
    trying = {
        f"{socket.peer_address}:{socket.peer_port}": socket.peer_port
        for member in waiting
        for socket in member.process.sockets
        if socket.state == "connecting"
    }
    unreached = [member for member in waiting if _listens_on(member, set(trying.values()))]
    odd = _odd_ones(waiting, lambda member: member.process.settings.get(_INTERFACE, ""))
    if hidden:
        reason, culprits = (
            f"{who(job, hidden)} listens on loopback only, which other nodes cannot reach",
            hidden,
        )
    elif trying:
        reason, culprits = f"a connection to {next(iter(trying))} gets no answer", unreached
    elif odd and len(networks) == 1:
        reason, culprits = f"{who(job, odd)} has another {_INTERFACE} than the rest", odd
    else:
        uses_gloo = any("Gloo" in call for frame in waiting[0].activity.stack[:1] for call in frame.calls)
        failure = "gloo-connect" if uses_gloo or waiting[0].phase == "group" else "rendezvous-timeout"
        return Verdict(answer="hung", failure=failure, detail=f"all have come, and no group forms: {detail}")
    failure = "gloo-connect" if waiting[0].phase == "group" else "network-interface"
    return Verdict(
        answer="hung", failure=failure, detail=f"{reason}; {detail}", culprits=culprits_of(job, culprits)
    )


def _count(members: Sequence[Participant], rank: int | None) -> int:
    return 0 if rank is None else sum(member.rank == rank for member in members)


def _store_of(member: Participant) -> tuple[str, int | None]:
    return ranks.meeting_point(member.activity.stack, member.place)


def _listens_on(member: Participant, ports: set[int | None] | set[int]) -> bool:
    return any(socket.state == "listening" and socket.port in ports for socket in member.process.sockets)


def _hosts_store(member: Participant) -> bool:
    return _listens_on(member, {_store_of(member)[1]})


def _is_outside(member: Participant) -> bool:
    """Whether it has no connection to its store. The store's host is a client of it too."""
    port = _store_of(member)[1]
    is_connected = any(
        socket.state == "connected" and socket.peer_port == port for socket in member.process.sockets
    )
    return bool(port) and not is_connected


def _joined(waiting: Sequence[Participant], connections: Connections) -> int | None:
    """How many have connected to the store, or None if its host was not seen."""
    port = _store_of(waiting[0])[1]
    listeners = connections.listeners(port)
    if not listeners:
        return None
    strangers = [socket for socket in connections.to_unseen(listeners[0][0]) if socket.port == port]
    return len(waiting) + len(strangers)


def _offers_loopback(member: Participant) -> bool:
    listening = [socket.address for socket in member.process.sockets if socket.state == "listening"]
    return any(address.startswith("127.") or address == "::1" for address in listening)


def _odd_ones(
    members: Sequence[Participant], value_of: Callable[[Participant], Hashable]
) -> list[Participant]:
    """Those whose value is not the commonest. In a tie, the lowest rank's counts."""
    known = [member for member in members if value_of(member) is not None]
    usual = Counter(map(value_of, known)).most_common(1)
    return [member for member in known if value_of(member) != usual[0][0]]
