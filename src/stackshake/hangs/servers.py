"""The verdict on a server, and on a trainer that waits for one."""

from collections.abc import Sequence
from dataclasses import replace

from stackshake.hangs import frames, ranks
from stackshake.hangs.activity import takes_in
from stackshake.hangs.collectives import judge_ranks
from stackshake.hangs.jobs import Connections, LiveJob, Participant
from stackshake.hangs.sides import clash_between, shared_device
from stackshake.hangs.verdict import (
    LOOK_LONGER,
    PATIENCE,
    Culprit,
    Verdict,
    culprits_of,
    for_how_long,
    waited,
    what_they_do,
)
from stackshake.probing.diagnosis import how_it_ended

_READ_ITS_LOG = "Read the server's log for the engine's first error, then restart the server and the trainer."
_PASSES_CALLS_ON = ("llm_worker", "async_llm_worker")


def judge_server(server: LiveJob, connections: Connections) -> Verdict:
    if verdict := _dead_engine(server):
        return verdict
    front = server.front
    members = _engines(server) or server.everyone
    if front and front.process.state == "stopped":
        members = [front]
    verdict = judge_ranks(replace(server, members=members, front=None), connections)
    return replace(verdict, detail=f"in the server, {verdict.detail}")


def _dead_engine(server: LiveJob) -> Verdict | None:
    """An engine that has ended behind an HTTP server that still answers."""
    front = server.front
    if not front or not front.process.seconds:
        return None
    engines = _engines(server)
    is_known = bool(frames.SERVER_COMMAND.fullmatch(front.process.command))
    dead = [
        process
        for process in server.dead
        if frames.ENGINE_COMMAND.match(process.command) or (not engines and (process.exit_code or is_known))
    ]
    # TRL and ms-swift always run the engine in a process of its own.
    needs_child = (
        front.process.command in ("trl vllm-serve", "swift rollout") and front.activity.state == "idle"
    )
    # A server that starts has no engine yet, and may have run other programs.
    is_starting = front.activity.state == "working" and not frames.is_http_server(front.activity.stack)
    if is_starting:
        return None
    if dead:
        fate = f"(pid {dead[0].pid}) {how_it_ended(dead[0].exit_code)}"
        culprit = Culprit(pid=dead[0].pid, side="server", host=dead[0].host, state="dead")
    elif not engines and (server.members or needs_child):
        fate = "has no process"
        culprit = Culprit(pid=front.process.pid, side="server", host=front.process.host, state="dead")
    else:
        return None
    return Verdict(
        answer="hung",
        failure="rank-died",
        detail=f"the server's engine {fate}, while its HTTP server (pid {front.process.pid}) still runs",
        culprits=(culprit,),
        advice=_READ_ITS_LOG,
    )


def _engines(server: LiveJob) -> list[Participant]:
    return [member for member in server.members if not _only_passes_calls_on(member)]


def _only_passes_calls_on(member: Participant) -> bool:
    """TRL's worker without a process group holds no model: an EngineCore below it does, or did."""
    stack = member.activity.stack
    is_worker = any(frame.function in _PASSES_CALLS_ON for frame in stack) and not any(
        frame.function == "run_engine_core" for frame in stack
    )
    holds_no_model = "torch" in member.process.versions and not ranks.has_group(member.process)
    calls_engine = any(frame.file.endswith("core_client.py") for frame in stack)
    return is_worker and (calls_engine or (holds_no_model and member.activity.state == "idle"))


def clients_of(job: LiveJob) -> list[Participant]:
    """The ranks that wait for something outside their job."""
    return [
        member
        for member in job.members
        if member.activity.state == "asking"
        or (member.activity.state == "waiting" and frames.syncs_weights(member.activity.stack))
    ]


def judge_pair(
    trainer: LiveJob,
    clients: Sequence[Participant],
    server: LiveJob,
    of_server: Verdict,
    connections: Connections,
) -> Verdict:
    """`clients` are the trainer's ranks that wait for `server`, in their weight group or for an answer."""
    client = clients[0]
    waits = f"in the trainer, {what_they_do(trainer, clients)}{for_how_long(clients)}"
    host, port = ranks.meeting_point(client.activity.stack, client.place)
    if client.phase == "rendezvous" and port and not connections.listeners(port):
        waits += f", and nobody listens on {host}:{port}"
    detail = f"{waits}; {of_server.detail}"
    is_hung = of_server.answer == "hung"
    if not is_hung and any(member.activity.state == "working" for member in _awaited(server, client)):
        return Verdict(answer="progressing", detail=detail)
    is_syncing = frames.syncs_weights(client.activity.stack)
    joining = [
        member
        for member in server.having("waiting")
        if frames.syncs_weights(member.activity.stack) == is_syncing
    ]
    if not (is_hung or _will_not_answer(server, client, joining) or waited(clients) >= PATIENCE):
        return Verdict(answer="unknown", detail=detail, advice=of_server.advice or LOOK_LONGER)

    at_fault = joining or _in_state(server, "stalled") or _engines(server) or server.everyone
    culprits = of_server.culprits if is_hung and of_server.culprits else culprits_of(server, at_fault)
    verdict = Verdict(answer="hung", detail=detail, culprits=culprits)
    is_dead = of_server.failure == "rank-died"
    if (client.phase or is_dead) and (
        cause := _difference(client, server, is_loaded=bool(joining) or is_dead)
    ):
        return replace(verdict, failure=cause[0], detail=f"{cause[1]}; {detail}")
    if is_hung and not joining:
        return replace(verdict, failure=of_server.failure, advice=of_server.advice)
    if client.phase == "rendezvous":
        return replace(verdict, failure="rendezvous-timeout")
    if client.phase and joining:
        return replace(verdict, failure="collective-timeout")
    return replace(verdict, failure="collective-timeout" if client.phase else None, advice=_READ_ITS_LOG)


def _awaited(server: LiveJob, client: Participant) -> list[Participant]:
    """Only an engine can join the weight group. Its HTTP server may be busy with health checks alone."""
    engines = _engines(server)
    return engines if client.phase and engines else server.everyone


def _in_state(server: LiveJob, *states: str) -> list[Participant]:
    return [member for member in server.everyone if member.activity.state in states]


def _will_not_answer(server: LiveJob, client: Participant, joining: Sequence[Participant]) -> bool:
    """Whether a server that does no work will also never come to the client that waits for it."""
    if client.phase and joining:
        return not any(takes_in(member.process) for member in (client, *joining))
    if all(member.activity.state == "idle" for member in _awaited(server, client)):
        # An idle engine has no request. What the event loop of any other server waits for is not seen.
        has_engine = any(ranks.is_engine(member.process) for member in server.members)
        return bool(client.phase or (has_engine and client.activity.socket))
    may_be_slow = _in_state(server, "unclear", "unseen", "asking", "waiting")
    return bool(_in_state(server, "stalled", "blocked")) and not may_be_slow


def _difference(client: Participant, server: LiveJob, is_loaded: bool) -> tuple[str, str] | None:
    """A known cause in how the two sides were started."""
    processes = [member.process for member in reversed(server.members or server.everyone)]
    workers = [member for member in server.members if member.rank is not None]
    if device := shared_device(client.process, processes, max(1, len(workers))):
        return "duplicate-device", f"the trainer and the server are both on {device}"
    if not is_loaded:
        return None
    at_barrier = bool(client.activity.wait and client.activity.wait.name == "barrier")
    process = next((process for process in processes if process.versions), processes[0])
    return clash_between(client.process, process, ("the trainer", "the server"), at_barrier)
