"""The verdict on a server, and on a trainer that waits for one."""

from collections.abc import Sequence
from dataclasses import replace

from stackshake.hangs import frames, ranks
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
    if front and (front.process.state == "stopped" or not server.members):
        verdict = judge_ranks(replace(server, members=[front], front=None), connections)
    else:
        verdict = judge_ranks(server, connections)
    return replace(verdict, detail=f"in the server, {verdict.detail}")


def _dead_engine(server: LiveJob) -> Verdict | None:
    """An engine that has ended behind an HTTP server that still answers."""
    front = server.front
    if not front or front.activity.state == "working" or not front.process.seconds:
        return None
    engines = [member for member in server.members if not _only_passes_calls_on(member)]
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


def _only_passes_calls_on(member: Participant) -> bool:
    """TRL's worker without a process group holds no model: an EngineCore below it does, or did."""
    stack = member.activity.stack
    is_worker = any(frame.function in _PASSES_CALLS_ON for frame in stack) and not any(
        frame.function == "run_engine_core" for frame in stack
    )
    holds_no_model = "torch" in member.process.versions and not ranks.has_group(member.process)
    return is_worker and holds_no_model and member.activity.state == "idle"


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
    """`clients` are the trainer's ranks that wait for `server`."""
    waits = f"in the trainer, {what_they_do(trainer, clients)}{for_how_long(clients)}"
    both = f"{waits}; {of_server.detail}"
    in_group = [member for member in clients if member.activity.state == "waiting"]
    joining = [member for member in server.having("waiting") if frames.syncs_weights(member.activity.stack)]
    is_dead = of_server.failure == "rank-died"
    is_busy = any(member.activity.state == "working" for member in server.everyone)
    if is_busy and of_server.answer != "hung":
        return Verdict(answer="progressing", detail=both)
    is_idle = all(member.activity.state == "idle" for member in server.everyone)
    is_stuck = any(member.activity.state in ("stalled", "blocked") for member in server.everyone)
    # An idle engine has no request. What an idle event loop of any other server waits for is not seen.
    has_no_request = is_idle and bool(
        in_group or any(ranks.is_engine(each.process) for each in server.members)
    )
    has_no_request = has_no_request and any(each.activity.socket or each in in_group for each in clients)
    is_unclear = bool(server.having("unclear", "unseen", "asking")) or (
        bool(server.having("waiting")) and not in_group
    )
    is_hung = of_server.answer == "hung" or bool(in_group and joining) or has_no_request
    if not (is_hung or (is_stuck and not is_unclear) or waited(clients) >= PATIENCE):
        return Verdict(answer="unknown", detail=both, advice=of_server.advice or LOOK_LONGER)

    at_fault = joining or [each for each in server.everyone if each.activity.state in ("stalled", "blocked")]
    culprits = of_server.culprits if of_server.answer == "hung" else ()
    culprits = culprits or culprits_of(server, at_fault or server.members or server.everyone)
    if in_group or is_dead:
        cause = _difference(clients[0], server, is_loaded=bool(joining) or is_dead)
        if cause:
            return Verdict(answer="hung", failure=cause[0], detail=f"{cause[1]}; {both}", culprits=culprits)
    if of_server.answer == "hung" and not joining:
        return replace(of_server, detail=both)
    if in_group and in_group[0].phase == "rendezvous":
        host, port = ranks.meeting_point(in_group[0].activity.stack, in_group[0].place)
        nobody = f"nobody listens on {host}:{port}; " if port and not connections.listeners(port) else ""
        return Verdict(answer="hung", failure="rendezvous-timeout", detail=nobody + both, culprits=culprits)
    if not in_group:
        return Verdict(
            answer="hung", detail=both, culprits=culprits, advice="Read the server's log for its first error."
        )
    return Verdict(
        answer="hung",
        failure="collective-timeout",
        detail=both,
        culprits=culprits,
        advice="" if joining else _READ_ITS_LOG,
    )


def _difference(client: Participant, server: LiveJob, is_loaded: bool) -> tuple[str, str] | None:
    """A known cause in how the two sides were started."""
    processes = [member.process for member in reversed(server.everyone)]
    workers = [member for member in server.members if member.rank is not None]
    if device := shared_device(client.process, processes, max(1, len(workers))):
        return "duplicate-device", f"the trainer and the server are both on {device}"
    if not is_loaded:
        return None
    at_barrier = bool(client.activity.wait and client.activity.wait.name == "barrier")
    process = next((process for process in processes if process.versions), processes[0])
    return clash_between(client.process, process, ("the trainer", "the server"), at_barrier)
