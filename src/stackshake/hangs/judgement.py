"""From captures to one answer. It reads nothing else, so captures of several nodes are judged together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stackshake.hangs import frames, ranks
from stackshake.hangs.collectives import judge_ranks
from stackshake.hangs.jobs import Connections, LiveJob, Participant, jobs_of, lone_jobs
from stackshake.hangs.model import Process
from stackshake.hangs.servers import clients_of, judge_pair, judge_server
from stackshake.hangs.verdict import LOOK_LONGER, PATIENCE, Verdict, culprits_of, waited, what_they_do

_WORST_FIRST = ("hung", "unknown", "progressing")
_NO_JOB = Verdict(
    answer="unknown",
    detail="no distributed job was found",
    advice="Run this on the job's node, as its user or as root, or name its processes by their pids.",
)
_ALL_IDLE = Verdict(
    answer="unknown",
    detail="every rank is idle, so the program that hands out their work is busy or hangs",
    advice="Give `stackshake hang` the pid of that program alone, such as Ray's driver.",
)


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A verdict for each job, the worst first, and the ranks on which they rest."""

    verdicts: tuple[Verdict, ...]
    jobs: tuple[LiveJob, ...]


def judge(processes: Sequence[Process], were_named: bool = True) -> Judgement:
    """Processes that the user did not name count only if they belong to a distributed job."""
    connections = Connections(processes)
    jobs = jobs_of(processes, connections)
    if not jobs and (were_named or any(process.no_stack for process in processes)):
        jobs = lone_jobs(processes)
    servers = {job: judge_server(job, connections) for job in jobs if job.is_engine}
    verdicts, told = [], set()
    for job in jobs:
        if job.is_engine:
            continue
        verdict = judge_ranks(job, connections)
        clients, server = _server_of(job, list(servers), connections)
        if server and not job.having("stalled", "unseen", "working"):
            verdict = judge_pair(job, clients, server, servers[server], connections)
            told.add(server)
        elif verdict.answer != "progressing" and not job.having("stalled", "unseen"):
            verdict = _with_others(verdict, job, jobs, connections)
        if servers:
            culprits = (replace(culprit, side=culprit.side or "trainer") for culprit in verdict.culprits)
            verdict = replace(verdict, culprits=tuple(culprits))
        verdicts.append(verdict)
    for server, verdict in servers.items():
        if server not in told:
            verdicts.append(
                _with_others(verdict, server, jobs, connections) if verdict.answer == "hung" else verdict
            )
    everyone = [member for job in jobs for member in job.everyone]
    if len(servers) < len(jobs) and all(member.activity.state == "idle" for member in everyone):
        verdicts.append(_ALL_IDLE)
    verdicts.sort(key=lambda verdict: _WORST_FIRST.index(verdict.answer))
    return Judgement(verdicts=tuple(verdicts or [_NO_JOB]), jobs=tuple(jobs))


def _server_of(
    job: LiveJob, servers: Sequence[LiveJob], connections: Connections
) -> tuple[list[Participant], LiveJob | None]:
    """The ranks of a job that wait for a server, and that server."""
    clients = clients_of(job)
    if not clients and job.missing:  # the server may be one of the ranks of this group
        clients = job.having("waiting")
    for server in servers:
        keys = {member.process.key for member in server.everyone}
        linked = [client for client in clients if _asks(client, connections) & keys]
        if linked:
            return linked, server
    # An HTTP connection does not last, and a pasted dump shows none.
    unlinked = [client for client in clients if not client.activity.socket]
    syncing = [client for client in unlinked if frames.syncs_weights(client.activity.stack)]
    fronted = [server for server in servers if server.front] or servers
    if len(fronted) == 1 and (syncing or (unlinked and fronted[0].dead and job.missing)):
        return syncing or unlinked, fronted[0]
    return [], None


def _asks(member: Participant, connections: Connections) -> set[tuple[str, int]]:
    if member.activity.socket:
        return {peer.key for peer in connections.peers(member.process, member.activity.socket)}
    return connections.linked(member.process)


def _with_others(
    verdict: Verdict, job: LiveJob, jobs: Sequence[LiveJob], connections: Connections
) -> Verdict:
    """A job's verdict in the light of what its ranks wait for outside it."""
    if verdict.failure == "rank-died":
        return verdict
    linked = {key for member in job.members for key in connections.linked(member.process)}
    for other in jobs:
        working = [member for member in other.everyone if member.activity.state == "working"]
        if other is not job and any(member.process.key in linked for member in working):
            detail = (
                f"{verdict.detail}; but in a job to which it is connected, {what_they_do(other, working)}"
            )
            return Verdict(answer="unknown", detail=detail, culprits=verdict.culprits, advice=LOOK_LONGER)
    clients = clients_of(job)
    waiting = job.having("waiting")
    if not clients or job.is_engine:
        return verdict
    own = {member.process.key for member in job.members}
    if waiting and all(client.activity.socket and _asks(client, connections) & own for client in clients):
        # The answer has to come from one of the job's own processes, none of which works.
        if not job.having("working", "unclear"):
            return replace(verdict, answer="hung", failure="collective-timeout", advice="")
        return verdict
    syncing = [client for client in clients if client in waiting]
    if not syncing:
        advice = f"Name the process that it waits for too, or save a capture on that machine. {LOOK_LONGER}"
        return replace(verdict, advice=advice) if verdict.answer == "unknown" else verdict
    return _without_server(job, syncing)


def _without_server(job: LiveJob, clients: Sequence[Participant]) -> Verdict:
    """A trainer waits in its weight group, and no server was seen."""
    client = clients[0]
    host, port = ranks.meeting_point(client.activity.stack, client.place)
    detail = f"{what_they_do(job, clients)}, for a server that was not seen"
    advice = "Name the server's pid too, or save `stackshake hang --json` on its node and give both files."
    sockets = client.process.sockets
    has_store = any(
        socket.state != "connecting" and port in (socket.port, socket.peer_port) for socket in sockets
    )
    culprits = culprits_of(job, clients)
    if port and not has_store:
        detail = f"nobody answers on {host}:{port}; {detail}"
    elif waited(clients) < PATIENCE:
        return Verdict(answer="unknown", detail=detail, culprits=culprits, advice=advice)
    failure = "rendezvous-timeout" if client.phase == "rendezvous" else "collective-timeout"
    server = replace(culprits[0], rank=None, pid=None, where="", side="server", host=host, state="missing")
    return Verdict(answer="hung", failure=failure, detail=detail, culprits=(server,), advice=advice)
