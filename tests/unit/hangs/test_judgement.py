"""Captures that no machine without GPUs can give, written by hand after the libraries' source."""

import pytest

from stackshake.hangs.judgement import judge
from stackshake.hangs.model import Process, Socket, StackFrame, Thread

SITE = "/env/lib/python3.11/site-packages/"
C10D = "torch/distributed/distributed_c10d.py"
GPU = ("/dev/nvidia0",)
SPINS = {"cpu": 10.0, "states": "RRRRR"}
BARRIER = (f"{C10D}:barrier:4811", "/job/train.py:main:30")
ITEM = ("/job/train.py:step:12:loss.item", "/job/train.py:main:20")
QUEUE = ("/usr/lib/python3.11/queue.py:get:171", "/job/train.py:next_batch:7")
VLLM_LOOP = "vllm/v1/executor/multiproc_executor.py:worker_busy_loop:660"
VLLM_IDLE = ("vllm/distributed/device_communicators/shm_broadcast.py:dequeue:523", VLLM_LOOP)
VLLM_REDUCE = ("vllm/distributed/device_communicators/pynccl.py:all_reduce:130", VLLM_LOOP)
ENGINE_WAITS = (
    "vllm/distributed/device_communicators/shm_broadcast.py:dequeue:523",
    "vllm/v1/executor/multiproc_executor.py:get_response:240",
    "vllm/v1/engine/core.py:run_busy_loop:728",
)
ENGINE_IDLE = ("/usr/lib/python3.11/queue.py:get:171", "vllm/v1/engine/core.py:_process_input_queue:739")
SGLANG_LOOP = "sglang/srt/managers/scheduler.py:event_loop_overlap:900"
SGLANG_RECEIVES = (
    f"{C10D}:broadcast:2800",
    "sglang/srt/managers/scheduler.py:recv_requests:1000",
    SGLANG_LOOP,
)
UVICORN = ("/usr/lib/python3.11/asyncio/runners.py:run:118", "uvicorn/server.py:run:67")
NCCL_INIT = "vllm/distributed/device_communicators/pynccl_wrapper.py:ncclCommInitRank:290"


def stack(lines):
    """Each frame as FILE:FUNCTION:LINE, and then what that line calls."""
    parts = (line.split(":") for line in lines)
    return tuple(
        StackFrame(
            file=file if file[0] == "/" else SITE + file, function=name, line=int(line), calls=tuple(calls)
        )
        for file, name, line, *calls in parts
    )


def process(pid, *stacks, thread=(), **fields):
    main = Thread(is_main=True, stacks=tuple(map(stack, stacks)), **{"states": "SSSSS", **dict(thread)})
    return Process(pid=pid, **{"parent": 1, "seconds": 10.0, "threads": (main,), "host": "a", **fields})


def rank(number, *stacks, world=2, **fields):
    launch = {"RANK": str(number), "WORLD_SIZE": str(world), "MASTER_ADDR": "a", "MASTER_PORT": "29500"}
    return process(
        100 + number, *stacks, launch=launch | fields.pop("launch", {}), **{"devices": GPU, **fields}
    )


def gist(*processes):
    verdict = judge(processes).verdicts[0]
    culprits = [culprit.pid or f"rank {culprit.rank}" for culprit in verdict.culprits]
    return verdict.answer, verdict.failure, culprits if verdict.answer == "hung" else []


UNKNOWN, PROGRESSING = ("unknown", None, []), ("progressing", None, [])


def test_a_rank_that_spins_in_a_later_synchronisation_waits():
    assert gist(rank(0, ITEM, thread=SPINS), rank(1, QUEUE)) == ("hung", "collective-timeout", [101])
    any_line = ("/job/model.py:forward:3", "/job/train.py:main:20")
    assert gist(rank(0, any_line, thread=SPINS), rank(1, QUEUE)) == ("hung", "collective-timeout", [101])


def test_ranks_that_are_always_met_in_one_synchronisation_may_still_take_steps():
    stepping = SPINS | {"changed": ("main",)}
    assert gist(rank(0, ITEM, thread=stepping), rank(1, ITEM, thread=stepping)) == PROGRESSING
    assert gist(rank(0, ITEM, thread=SPINS), rank(1, ITEM, thread=SPINS)) == UNKNOWN
    long_look = [rank(number, ITEM, thread=SPINS, seconds=300.0) for number in (0, 1)]
    assert gist(*long_look) == ("hung", "collective-timeout", [])


def test_nccl_that_still_sets_itself_up_is_not_hung():
    assert gist(*(rank(number, BARRIER, thread=SPINS, page_faults=50_000) for number in (0, 1))) == UNKNOWN


def test_a_rank_that_gets_no_processor_is_not_hung():
    starved = {"states": "RRRRR"}
    assert gist(rank(0, BARRIER, devices=()), rank(1, BARRIER, thread=starved, devices=())) == UNKNOWN


def test_a_slow_disk_is_a_hang_only_after_minutes():
    saving = rank(1, ("/job/train.py:save:5",), thread={"states": "DDDDD"})
    assert gist(rank(0, BARRIER), saving) == UNKNOWN
    assert gist(rank(0, BARRIER, thread={"asleep_for": 900.0}), saving) == (
        "hung",
        "collective-timeout",
        [101],
    )


def test_nodes_with_different_nccls():
    ranks = [rank(0, BARRIER, versions={"nccl": "2.27.3"}), rank(1, BARRIER, versions={"nccl": "2.21.5"})]
    assert gist(*ranks) == ("hung", "nccl-version-mismatch", [101])


def test_a_rank_is_dead_only_if_its_own_node_was_seen():
    remote = (
        Socket(inode=1, state="connected", address="10.0.0.1", port=4, peer_address="10.0.0.2", peer_port=5),
    )
    alone = rank(0, BARRIER, sockets=remote, launch={"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"})
    assert gist(alone) == UNKNOWN
    one_of_two = rank(
        0, BARRIER, sockets=remote, world=4, launch={"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    )
    assert gist(one_of_two) == ("hung", "rank-died", ["rank 1"])


def test_gloo_on_loopback_beside_a_backend_that_works():
    def member(number, address):
        listening = (Socket(inode=1, state="listening", address=address, port=40000),)
        frames = (f"{C10D}:_new_process_group_helper:1900", f"{C10D}:new_group:4900", "/job/train.py:main:9")
        return rank(number, frames, network=f"node{number}", sockets=listening)

    assert gist(member(0, "10.0.0.1"), member(1, "127.0.1.1")) == ("hung", "gloo-connect", [101])


def vllm_server(engine, *workers):
    titled = (
        process(12 + number, frames, parent=11, command=f"VLLM::Worker_TP{number}", thread=SPINS, devices=GPU)
        for number, frames in enumerate(workers)
    )
    core = process(11, engine, parent=10, command="VLLM::EngineCore")
    return [process(10, UVICORN, command="vllm serve"), core, *titled]


def test_vllm():
    assert gist(*vllm_server(ENGINE_IDLE, VLLM_IDLE, VLLM_IDLE)) == PROGRESSING
    assert gist(*vllm_server(ENGINE_WAITS, VLLM_REDUCE, VLLM_IDLE)) == ("hung", "collective-timeout", [13])
    dead = Process(pid=11, parent=10, command="VLLM::EngineCor", state="dead", exit_code=-9)
    assert gist(process(10, UVICORN, command="vllm serve"), dead) == ("hung", "rank-died", [11])


def test_sglang():
    def server(first, second_wakes):
        receiving = {"blocker": "lock", "wakes": second_wakes}
        return [
            process(10, UVICORN, command="sglang.launch_server"),
            process(
                11,
                *first,
                parent=10,
                command="sglang::scheduler_TP0",
                thread={"blocker": "lock", "wakes": second_wakes},
            ),
            process(12, SGLANG_RECEIVES, parent=10, command="sglang::scheduler_TP1", thread=receiving),
        ]

    assert gist(*server([SGLANG_RECEIVES, (SGLANG_LOOP,)], 9000)) == PROGRESSING
    stuck = (QUEUE[0], "sglang/srt/managers/scheduler.py:run_batch:1900", SGLANG_LOOP)
    assert gist(*server([stuck], 0)) == ("hung", "collective-timeout", [11])


@pytest.mark.parametrize(
    ("device", "nccl", "failure"),
    [
        ("1", "2.27.3", "duplicate-device"),
        ("0", "2.21.5", "nccl-version-mismatch"),
        ("0", "2.27.3", "collective-timeout"),
    ],
)
def test_a_trainer_and_its_server_both_in_nccls_set_up(device, nccl, failure):
    def side(device, nccl):
        return {"settings": {"CUDA_VISIBLE_DEVICES": device}, "versions": {"nccl": nccl}, "devices": GPU}

    client = (NCCL_INIT, "trl/extras/vllm_client.py:init_communicator:444", "/job/train.py:main:4")
    worker = (NCCL_INIT, "trl/scripts/vllm_serve.py:init_communicator:140", ENGINE_WAITS[-1])
    server = [
        process(10, UVICORN, command="trl vllm-serve"),
        process(11, worker, parent=10, **side("1", "2.27.3")),
    ]
    assert gist(process(20, client, **side(device, nccl)), *server) == ("hung", failure, [11])


def test_a_trainer_waits_rightly_for_a_server_that_generates():
    def end(port, peer_port):
        return (
            Socket(
                inode=7,
                state="connected",
                address="127.0.0.1",
                port=port,
                peer_address="127.0.0.1",
                peer_port=peer_port,
            ),
        )

    asking = ("/usr/lib/python3.11/socket.py:readinto:706", "trl/extras/vllm_client.py:generate:200")
    trainer = [rank(0, asking, thread={"socket": 7}, sockets=end(40000, 8000)), rank(1, BARRIER)]
    front = process(10, UVICORN, command="trl vllm-serve", sockets=end(8000, 40000))
    steps = [(f"vllm/model.py:forward:{line}", ENGINE_WAITS[-1]) for line in (1, 2)]
    assert gist(*trainer, front, process(11, *steps, parent=10, thread=SPINS)) == PROGRESSING
    assert gist(*trainer) == UNKNOWN
    assert gist(*trainer, front, process(11, ENGINE_IDLE, parent=10, command="VLLM::EngineCore")) == (
        "hung",
        None,
        [11],
    )


def test_idle_actors_do_not_show_that_their_driver_progresses():
    idle = ("ray/_private/worker.py:main_loop:900",)
    assert gist(rank(0, idle, command="ray::Worker"), rank(1, idle, command="ray::Worker")) == UNKNOWN


def test_a_trainer_and_a_server_of_the_users_own():
    front = process(10, ("/usr/lib/python3.11/socketserver.py:serve_forever:233", "/job/serve.py:main:5"))
    meets = (f"{C10D}:init_process_group:1700", "/job/train.py:init_communicator:9")
    trainer = rank(1, meets, devices=())
    loads = [(f"/job/serve.py:load:{line}",) for line in (1, 2)]
    assert gist(trainer, front, process(11, *loads, parent=10, thread=SPINS)) == PROGRESSING
    reads = ("/usr/lib/python3.11/multiprocessing/connection.py:recv:250", "/job/serve.py:engine:20")
    assert gist(front, process(11, reads, parent=10)) == PROGRESSING
    assert gist(trainer, front, process(11, reads, parent=10)) == ("hung", "rendezvous-timeout", [11])
    assert gist(trainer, front, Process(pid=11, parent=10, state="dead", exit_code=1)) == (
        "hung",
        "rank-died",
        [11],
    )


def test_a_job_that_comes_to_a_stop_during_the_look_does_not_progress():
    arrived = rank(0, ITEM, BARRIER, thread={"asleep_for": 8.0, "wakes": 40})
    assert gist(arrived, rank(1, ITEM, QUEUE, thread={"asleep_for": 8.0, "wakes": 40})) == UNKNOWN
    sleeps = {"asleep_for": 8.0, "blocker": "sleep", "wakes_in": 3592.0}
    assert gist(arrived, rank(1, ITEM, QUEUE[1:], thread=sleeps)) == ("hung", "collective-timeout", [101])
