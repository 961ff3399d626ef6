"""Jobs that hang, and healthy ones that look as if they did. It runs in a Python with real torch.

`staged_job.py FOLDER NAME` is one rank under a launcher. With `--spawn` it starts its ranks through torch's
spawn. `staged_job.py FOLDER --fork NAME:RANKS...` imports torch once, and forks each job from that.
"""

import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER = Path(sys.argv[1])
NAME = sys.argv[2]
RANK = 0


def arrived():
    (FOLDER / f"{NAME}.{RANK}.pid").write_text(str(os.getpid()))


def init(**options):
    dist.init_process_group("gloo", **options)


def gather():
    dist.all_gather([torch.zeros(1) for _ in range(dist.get_world_size())], torch.ones(1))


def with_rank_1_in(function):
    """The fifth all-gather of one element never gets rank 1."""

    def job():
        init()
        for step in range(5):
            if step == 4:
                arrived()
                if RANK == 1:
                    function()
            gather()

    return job


def wait_for_rollouts():
    time.sleep(3600)


def poll_a_file():
    attempts = 0
    while not (FOLDER / "never").exists():
        attempts += 1
        print("still waiting", attempts, flush=True)
        time.sleep(0.1)


def poll_seldom():
    while True:
        time.sleep(30)


def spin_on_a_flag():
    os.nice(10)
    flag = threading.Event()
    while not flag.is_set():
        pass


def take_from_a_queue(api_key="s3cr3t-in-a-local"):
    def beat():
        while True:
            print("alive", flush=True)
            time.sleep(0.5)

    threading.Thread(target=beat, daemon=True).start()
    queue.Queue().get()


def poll_a_queue():
    rollouts = queue.Queue()
    while True:
        try:
            return rollouts.get(timeout=0.5)
        except queue.Empty:
            continue


def read_own_socket():
    listener = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(listener.getsockname()).recv(1)


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def other_collective():
    dist.barrier(GROUPS[0])


GROUPS = []


def mismatch():
    init()
    GROUPS.append(dist.new_group())
    arrived()
    if RANK == 1:
        other_collective()
    gather()


def ddp():
    init()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    arrived()
    if RANK == 1:
        wait_for_rollouts()
    loss.backward()


def async_work():
    init()
    arrived()
    if RANK == 1:
        wait_for_rollouts()
    work = dist.all_reduce(torch.ones(1), async_op=True)
    work.wait()


def synchronize():
    """As on a GPU: the collective is only queued, and a later call spins until it is done."""
    os.nice(10)
    done = threading.Event()
    while not done.is_set():
        pass


def later_synchronisation(dies=False):
    init()
    arrived()
    if RANK == 1 and dies:
        os.kill(os.getpid(), signal.SIGKILL)
    if RANK == 1:
        poll_a_file()
    synchronize()


def second_group():
    init()
    arrived()
    if RANK == 1:
        wait_for_rollouts()
    dist.new_group(backend="gloo")


def second_group_skipped():
    init()
    arrived()
    if RANK != 1:
        dist.new_group(backend="gloo")
    gather()


def meet(odd_rank, **changes):
    def job():
        if odd_rank == RANK:
            os.environ.update(changes)
        arrived()
        init()

    return job


def nobody_listens():
    os.environ.update(RANK="1", WORLD_SIZE="2")
    arrived()
    init()


def too_few():
    arrived()
    init(rank=RANK, world_size=3)


def wrong_port():
    meet(1, MASTER_PORT=str(free_port()))()


def late_to_meet():
    arrived()
    if RANK == 1:
        wait_for_rollouts()
    init()


def healthy(work, slow_rank=1):
    """It trains until it is told to stop, and then says what it added up."""

    def job():
        init()
        arrived()
        total, going = torch.zeros(1), torch.ones(1)
        while going.item():
            if slow_rank in (RANK, None):
                work()
            going = torch.tensor([float(not told_to_stop())])
            dist.all_reduce(going, dist.ReduceOp.MIN)
        total += RANK + 1
        dist.all_reduce(total)
        (FOLDER / f"{NAME}.{RANK}.done").write_text(str(int(total)))

    return job


def told_to_stop():
    return (FOLDER / "stop").exists()


def multiply():
    torch.ones(200, 200) @ torch.ones(200, 200)


def compute():
    for size in [200] * 10_000_000:
        torch.ones(size, size) @ torch.ones(size, size)
        if told_to_stop():
            return


def save_checkpoint():
    for shard in [torch.ones(100_000)] * 10_000:
        torch.save(shard, FOLDER / f"{NAME}.pt")
        time.sleep(0.2)
        if told_to_stop():
            return


def compute_in_a_thread():
    thread = threading.Thread(target=compute)
    thread.start()
    thread.join()


def compute_in_a_child():
    script = 'until [ -e "$0" ]; do :; done'
    subprocess.run(["sh", "-c", script, FOLDER / "stop"], check=True)


class SlowSamples(torch.utils.data.Dataset):
    def __len__(self):
        return 2000

    def __getitem__(self, index):
        time.sleep(0 if told_to_stop() else 0.2)
        return index


def load_slowly():
    next(iter(torch.utils.data.DataLoader(SlowSamples(), batch_size=2000, num_workers=1)))


class EndlessSample(SlowSamples):
    def __getitem__(self, index):
        wait_for_rollouts()


def load_for_ever():
    next(iter(torch.utils.data.DataLoader(EndlessSample(), num_workers=1)))


def starve():
    os.nice(19)
    compute()


JOBS = {
    "sleeps": with_rank_1_in(wait_for_rollouts),
    "polls": with_rank_1_in(poll_a_file),
    "polls-seldom": with_rank_1_in(poll_seldom),
    "spins": with_rank_1_in(spin_on_a_flag),
    "queue": with_rank_1_in(take_from_a_queue),
    "polls-queue": with_rank_1_in(poll_a_queue),
    "loader-sleeps": with_rank_1_in(load_for_ever),
    "socket": with_rank_1_in(read_own_socket),
    "stopped": with_rank_1_in(stop),
    "mismatch": mismatch,
    "ddp": ddp,
    "async": async_work,
    "synchronises": later_synchronisation,
    "dies": lambda: later_synchronisation(dies=True),
    "second-group": second_group,
    "second-group-skipped": second_group_skipped,
    "nobody-listens": nobody_listens,
    "too-few": too_few,
    "wrong-port": wrong_port,
    "wrong-size": meet(0, WORLD_SIZE="4"),
    "late": late_to_meet,
    "steady": healthy(lambda: time.sleep(0.05), None),
    "quick": healthy(multiply, None),
    "slow-rank": healthy(lambda: time.sleep(1)),
    "very-slow-rank": healthy(lambda: time.sleep(0 if told_to_stop() else 20)),
    "computes": healthy(compute),
    "checkpoint": healthy(save_checkpoint, 0),
    "thread": healthy(compute_in_a_thread),
    "child": healthy(compute_in_a_child),
    "loader": healthy(load_slowly),
    "starved": healthy(starve),
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run(rank):
    global RANK
    RANK = rank
    torch.set_num_threads(1)
    JOBS[NAME]()


def spawned(rank, port):
    """As torch's tutorials do it: no variable tells the rank."""
    global init

    def init():
        dist.init_process_group("gloo", init_method=f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)

    run(rank)


def in_child(function, *arguments):
    if pid := os.fork():
        return pid
    try:
        function(*arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    sys.stdout.flush()
    os._exit(0)


def parent(name, world):
    """It never collects a rank that has ended."""
    global NAME
    NAME = name
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()), WORLD_SIZE=str(world))
    for rank in range(world):
        os.environ["RANK"] = str(rank)
        in_child(run, rank)
    del os.environ["RANK"]
    signal.pause()


if __name__ == "__main__":
    if NAME == "--fork":
        jobs = dict(argument.split(":") for argument in sys.argv[3:])
        pids = {name: in_child(parent, name, int(world)) for name, world in jobs.items()}
        (FOLDER / "parents.json").write_text(json.dumps(pids))
        signal.pause()
    elif "--spawn" in sys.argv:
        torch.multiprocessing.spawn(spawned, args=(free_port(),), nprocs=2)
    else:
        run(int(os.environ["RANK"]))
