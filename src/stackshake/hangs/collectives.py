"""The verdict on the ranks of one job: who waits, and whether those for whom they wait will come."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from stackshake.hangs import frames
from stackshake.hangs.activity import holds, takes_in
from stackshake.hangs.jobs import Connections, LiveJob, Participant
from stackshake.hangs.rendezvous import judge_group, judge_rendezvous
from stackshake.hangs.sides import clash_between
from stackshake.hangs.verdict import (
    LOOK_LONGER,
    OTHER_NODES,
    PATIENCE,
    Culprit,
    Verdict,
    culprits_of,
    for_how_long,
    numbered,
    waited,
    what_they_do,
    who,
)
from stackshake.probing.diagnosis import how_it_ended, never_entered

_NO_RIGHT = (
    "Run it as root, such as with `sudo $(which stackshake) hang`. For a job in a container, do so on the "
    "host, or start the container with --cap-add SYS_PTRACE."
)
_FAILURE_OF_PHASE = {"rendezvous": "rendezvous-timeout", "group": "gloo-connect"}
_ORDER = ("rendezvous", "group", "collective", "device", "workers")


def judge_ranks(job: LiveJob, connections: Connections) -> Verdict:
    waiting = job.having("waiting")
    stopped = [member for member in job.members if member.process.state == "stopped"]
    if stopped:
        return _stopped(job, stopped, waiting)
    if waiting and (verdict := _dead_rank(job, waiting, connections)):
        return verdict
    if unseen := job.having("unseen"):
        return _unseen(job, unseen)
    if not waiting:
        return _nobody_waits(job)
    absent = [member for member in job.members if member not in waiting and not _is_bystander(job, member)]
    verdict = _some_absent(job, waiting, absent) if absent else _all_wait(job, waiting, connections)
    is_new = any(member.activity.is_new for member in job.members)
    if is_new and verdict.answer == "hung" and not job.having("stalled"):
        detail = f"the job moved at the start of the look, but then {verdict.detail}"
        return Verdict(answer="unknown", detail=detail, culprits=verdict.culprits, advice="Look again.")
    return verdict


def _is_bystander(job: LiveJob, member: Participant) -> bool:
    """An engine's core joins none of the collectives of the workers that it started."""
    parents = {(other.process.pid_space, other.process.parent) for other in job.members}
    return job.is_engine and member.process.key in parents and member.activity.state != "working"


def _front_of(waiting: Sequence[Participant]) -> list[Participant]:
    """Those in the earliest phase, from which later waits follow. A device's wait is a collective's."""
    earliest = min(_ORDER.index(member.phase or "") for member in waiting)
    phases = _ORDER[2:4] if earliest in (2, 3) else (_ORDER[earliest],)
    return [member for member in waiting if member.phase in phases]


def _failure_of(waiting: Sequence[Participant]) -> str:
    first = _front_of(waiting)[0]
    on_ascend = any("davinci" in device for device in first.process.devices)
    return _FAILURE_OF_PHASE.get(first.phase or "", "hccl-timeout" if on_ascend else "collective-timeout")


def _waiting_for(job: LiveJob, waiting: Sequence[Participant], absent: str) -> str:
    front = _front_of(waiting)
    sites = Counter((_name(member), frames.where(member.activity.stack)) for member in front)
    name, where = sites.most_common(1)[0][0]
    if front[0].phase == "device":
        name = f"the collective before {name}"
    place = f" at {where}" if where else ""
    return never_entered(absent, name, who(job, front)) + place + for_how_long(front)


def _name(member: Participant) -> str:
    return member.activity.wait.name if member.activity.wait else ""


def _stopped(job: LiveJob, stopped: Sequence[Participant], waiting: Sequence[Participant]) -> Verdict:
    pids = " ".join(str(member.process.pid) for member in stopped)
    others = f"; {what_they_do(job, waiting)}" if waiting else ""
    return Verdict(
        answer="hung",
        failure=_failure_of(waiting) if waiting else "collective-timeout",
        detail=what_they_do(job, stopped) + others,
        culprits=culprits_of(job, stopped),
        advice=f"A signal or a debugger has stopped it. Detach the debugger, or run `kill -CONT {pids}`.",
    )


def _dead_rank(job: LiveJob, waiting: Sequence[Participant], connections: Connections) -> Verdict | None:
    gone = _gone_from_their_node(job)
    has_met = _front_of(waiting)[0].phase != "rendezvous"
    # With no connection to anything else, these are all the ranks that are left.
    is_closed = all(
        member.process.sockets and not connections.to_unseen(member.process) for member in waiting
    )
    if not gone and is_closed and (has_met or job.dead):
        gone = job.missing
    dead = [
        process for process in job.dead if not job.is_engine or frames.ENGINE_COMMAND.match(process.command)
    ]
    if job.is_engine and dead:
        culprits = tuple(
            Culprit(pid=worker.pid, side="server", host=worker.host, state="dead") for worker in dead
        )
        detail = f"{dead[0].command} (pid {dead[0].pid}) {how_it_ended(dead[0].exit_code)}"
        detail += f"; {what_they_do(job, waiting)}"
        return Verdict(answer="hung", failure="rank-died", detail=detail, culprits=culprits)
    if not gone:
        return None
    only = dead[0] if len(gone) == len(dead) == 1 else None
    fate = "has no process" if len(gone) == 1 else "have no process"
    if only:
        fate = f"(pid {only.pid}) {how_it_ended(only.exit_code)}"
    return Verdict(
        answer="hung",
        failure="rank-died",
        detail=f"{numbered(job, gone)} {fate}; {what_they_do(job, waiting)}",
        culprits=tuple(
            Culprit(rank=rank, pid=only.pid if only else None, host=only.host if only else "", state="dead")
            for rank in gone
        ),
    )


def _gone_from_their_node(job: LiveJob) -> list[int]:
    """The missing ranks that a launcher on a captured node had started, by the count that it gives each."""
    gone, missing = set(), set(job.missing)
    for member in job.members:
        launch = member.process.launch
        local_size = launch.get("LOCAL_WORLD_SIZE") or launch.get("LOCAL_SIZE")
        is_whole = not member.process.unseen_siblings and not member.process.command.startswith("ray::")
        if local_size and "LOCAL_RANK" in launch and member.rank is not None and is_whole:
            first = member.rank - int(launch["LOCAL_RANK"])
            gone |= missing & set(range(first, first + int(local_size)))
    return sorted(gone)


def _unseen(job: LiveJob, unseen: Sequence[Participant]) -> Verdict:
    refused = any(member.process.no_stack == "not-permitted" for member in unseen)
    reason = "reading stacks is not permitted" if refused else "py-spy cannot read every stack"
    return Verdict(
        answer="unknown",
        detail=f"{reason}, so only /proc was read: {what_they_do(job, job.members)}",
        advice=_NO_RIGHT
        if refused
        else f"`py-spy dump --nonblocking --pid {unseen[0].process.pid}` says why.",
    )


def _nobody_waits(job: LiveJob) -> Verdict:
    held_up = job.having("stalled", "blocked", "asking", "unclear")
    if job.having("working") or not held_up:
        return Verdict(answer="progressing", detail=what_they_do(job, job.everyone))
    detail = f"no rank waits for another, and none was seen to work: {what_they_do(job, job.members)}"
    if len(job.members) > 1 and not job.missing and waited(held_up) >= PATIENCE:
        return Verdict(answer="hung", detail=detail, culprits=culprits_of(job, held_up))
    advice = OTHER_NODES if job.missing else LOOK_LONGER
    return Verdict(answer="unknown", detail=detail, culprits=culprits_of(job, held_up), advice=advice)


def _some_absent(job: LiveJob, waiting: Sequence[Participant], absent: Sequence[Participant]) -> Verdict:
    def verdict(suspects: Sequence[Participant]) -> Verdict:
        return Verdict(
            answer="unknown",
            detail=f"{_waiting_for(job, waiting, who(job, suspects))}; {what_they_do(job, suspects)}",
            culprits=culprits_of(job, suspects),
            advice=LOOK_LONGER,
        )

    def having(*states: str) -> list[Participant]:
        return [member for member in absent if member.activity.state in states]

    working = [member for member in having("working") if not _may_go_nowhere(member, waiting)]
    if any(member.activity.is_new for member in waiting):  # it too may only have moved on to a wait
        working = [member for member in working if member.activity.is_certain]
    if working and not having("stalled"):
        detail = f"{what_they_do(job, working)}; meanwhile {what_they_do(job, waiting)}"
        return Verdict(answer="progressing", detail=detail, culprits=culprits_of(job, working))
    if len(having("idle")) == len(absent) and _follow_a_server(waiting, absent):
        return Verdict(answer="progressing", detail=what_they_do(job, job.members))
    # A loop that also holds the others' collective is the training loop: a rank that sleeps in it is slow.
    doubtful = having("working", "unclear", "asking")
    doubtful += [member for member in having("blocked") if _shares_loop(member, waiting)]
    is_long = waited(waiting) >= PATIENCE
    stuck = having("stalled") or having("blocked", "unclear", "asking") or having("idle")
    if not having("stalled"):
        if doubtful and (not is_long or having("working")):
            return verdict(doubtful)
        if job.missing and not is_long and job.members[0].process.seconds:
            return replace(verdict(stuck), advice=f"It may wait for a rank on another node. {OTHER_NODES}")
    if not _shows_a_wait(waiting):
        return verdict(stuck)
    advice = (
        f"Find out why {who(job, stuck)} does not get past {frames.where(stuck[0].activity.stack)}. "
        "The ranks that wait are not at fault."
    )
    return replace(verdict(stuck), answer="hung", failure=_failure_of(waiting), advice=advice)


def _shares_loop(member: Participant, waiting: Sequence[Participant]) -> bool:
    looping = member.activity.open_loop
    return bool(looping and any(holds(looping, frame) for other in waiting for frame in other.activity.stack))


def _may_go_nowhere(member: Participant, waiting: Sequence[Participant]) -> bool:
    return member.activity.open_loop is not None and not _shares_loop(member, waiting)


def _follow_a_server(waiting: Sequence[Participant], idle: Sequence[Participant]) -> bool:
    """Whether the ranks only wait for the rank that takes requests to pass the next one on."""
    receives = all(_name(member).startswith(("broadcast", "recv")) for member in waiting)
    return receives and all(frames.is_http_server(member.activity.stack) for member in idle)


def _shows_a_wait(waiting: Sequence[Participant]) -> bool:
    """In a pasted dump, one busy rank proves nothing. Several at one line wait for the device."""
    if any(member.activity.is_certain or member.process.seconds for member in waiting):
        return True
    return max(Counter(map(_site, waiting)).values()) > 1


def _site(member: Participant) -> tuple[object, ...]:
    """The collective and the lines that led to it. A file's folder may differ from node to node."""
    callers = member.activity.wait.callers if member.activity.wait else ()
    own = [frame for frame in callers if frames.is_users(frame) and frame.file != "<string>"] or callers[:3]
    return _name(member), *((os.path.basename(frame.file), frame.line) for frame in own)


def _all_wait(job: LiveJob, waiting: Sequence[Participant], connections: Connections) -> Verdict:
    front = _front_of(waiting)
    later = [member for member in waiting if member not in front and member.phase != "workers"]
    detail = what_they_do(job, waiting) + for_how_long(waiting)
    is_long = waited(waiting) >= PATIENCE
    if not is_long and any(takes_in(member.process) for member in front):
        return Verdict(answer="unknown", detail=f"{detail}, but data still moves", advice=LOOK_LONGER)
    busy = [member for member in waiting if not member.activity.is_certain]
    if busy and not is_long:
        culprits = culprits_of(job, busy if len(busy) < len(waiting) else ())
        return Verdict(answer="unknown", detail=detail, culprits=culprits, advice=LOOK_LONGER)
    if front[0].phase == "rendezvous" and not later:
        return judge_rendezvous(job, front, connections)
    if job.missing and not later:
        detail += f"; {numbered(job, job.missing)} of {job.world} not seen"
        return Verdict(answer="unknown", detail=detail, advice=OTHER_NODES)
    if later:
        detail = f"{_waiting_for(job, waiting, who(job, later))}; {what_they_do(job, later)}"
        culprits = culprits_of(job, later)
        return Verdict(answer="hung", failure=_failure_of(waiting), detail=detail, culprits=culprits)
    sites = Counter(map(_site, front))
    only_device = all(member.phase in ("device", "workers") for member in front)
    if not is_long and len(sites) == 1 and (only_device or len(front) == 1):
        return Verdict(answer="unknown", detail=detail, advice=LOOK_LONGER if only_device else OTHER_NODES)
    if len(sites) > 1:
        return _mismatch(job, front, sites)
    for other in front[1:]:
        if clash := clash_between(front[0].process, other.process, (who(job, front[:1]), who(job, [other]))):
            return Verdict(
                answer="hung",
                failure=clash[0],
                detail=f"{detail}; {clash[1]}",
                culprits=culprits_of(job, [other]),
            )
    if front[0].phase == "group":
        return judge_group(job, front)
    advice = (
        "No rank is missing, so they differ in a tensor's size or in their group, or the transport has "
        "stalled. Run it with TORCH_DISTRIBUTED_DEBUG=DETAIL, then with NCCL_P2P_DISABLE=1, then with "
        "NCCL_IB_DISABLE=1."
    )
    return Verdict(answer="hung", failure=_failure_of(front), detail=detail, advice=advice)


def _mismatch(job: LiveJob, front: Sequence[Participant], sites: Counter[tuple[object, ...]]) -> Verdict:
    """The largest set of ranks at one call is taken to be right. In a tie, nothing tells."""
    (usual, most), (_, second) = sites.most_common(2)
    odd = [member for member in front if most == second or _site(member) != usual]
    return Verdict(
        answer="hung",
        failure=_FAILURE_OF_PHASE.get(front[0].phase or "", "collective-mismatch"),
        detail=f"the ranks are in different calls: {what_they_do(job, front)}",
        culprits=culprits_of(job, odd),
        advice="Make every rank call the same collectives in the same order: look for a branch on the rank "
        "or on its data, or for ranks that have different numbers of batches.",
    )
