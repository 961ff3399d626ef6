"""What every runtime's sandboxes must do: start, exchange, keep a deadline, die, and leave nothing behind."""

import multiprocessing
import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from sites import STACK_ENV
from stackshake.errors import RunnerError
from stackshake.probing.connection import AgentConnection
from stackshake.probing.job import Job, RankPlacement, run_job
from stackshake.runtimes.sandbox import Placement
from stand_ins import eventually, write

PROBE = """
import os, socket, subprocess, sys, time

def run(rank):
    if rank.arguments.get("marker"):  # a process that has left the rank's session
        wait = [sys.executable, "-c", "import time; time.sleep(600)", rank.arguments["marker"]]
        subprocess.Popen(wait, start_new_session=True)
        if rank.arguments.get("end_agent"):
            os.kill(os.getppid(), 15)
        with rank.phase("wait for ever"):
            time.sleep(600)
    server = socket.create_server(("", 0))
    port = rank.exchange(server.getsockname()[1])[0]
    if rank.rank == 0:
        heard = server.accept()[0].makefile("rb").read()
        greeting, cards = os.environ["GREETING"], os.environ["CUDA_VISIBLE_DEVICES"]
        return {"heard": len(heard), "greeting": greeting, "word": "é", "cards": cards}
    with socket.create_connection((rank.host, port)) as client:
        client.sendall(bytes(1 << 20))
    return {"echo": rank.arguments["large"]}
"""


@pytest.fixture
def connect(site, tmp_path):
    probe, links = write(tmp_path / "own probe.py", PROBE), []

    def connect(lease=60, peer=None):
        sandbox = site.environment.start(Placement(probe_files=(probe,), peer=peer))
        links.append(AgentConnection(sandbox, lease))
        links[-1].wait_for_agent()
        return links[-1]

    yield connect
    for link in links:
        link.close()


def job(links, deadline=60, **arguments):
    seats = [RankPlacement(link=link, imports=()) for link in links]
    return Job(probe="file:0", seats=seats, deadline=deadline, import_deadline=120, arguments=arguments)


def marked(marker):
    """The processes of this kernel, in containers or not, that have this word in their command."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(path)
    return found


def assert_nothing_is_left(site, marker):
    eventually(lambda: not marked(marker) and not site.leftovers(), 90)


def test_two_sandboxes_get_the_probes_and_the_variables_and_reach_each_other(site, connect):
    first = connect()
    second = connect(peer=first.sandbox)
    large = "x" * 300_000
    server, client = (rank.report["data"] for rank in run_job(job([first, second], large=large)).ranks)
    assert server == {"heard": 1 << 20, "greeting": STACK_ENV["GREETING"], "word": "é", "cards": ""}
    assert client == {"echo": large}
    assert site.leftovers()
    assert not marked(STACK_ENV["GREETING"])  # a value may be a secret, and anyone can read a command line
    for link in (first, second, second):
        link.close()
    assert_nothing_is_left(site, "no such process " + uuid.uuid4().hex)


def test_a_rank_that_hangs_is_ended_at_its_deadline_and_the_sandbox_lives_on(connect):
    link, marker = connect(), uuid.uuid4().hex
    seen = run_job(job([link], deadline=2, marker=marker))
    assert (seen.waited, seen.ranks[0].phase) == (2, "wait for ever")
    assert "own probe.py" in seen.ranks[0].end["stack"]
    eventually(lambda: not marked(marker))
    assert link.alive


def test_an_agent_that_is_killed_is_a_fault_of_the_runner(site, connect):
    link, marker = connect(), uuid.uuid4().hex
    with pytest.raises(RunnerError, match="terminated"):
        run_job(job([link], marker=marker, end_agent=True))
    link.close()
    assert_nothing_is_left(site, marker)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_nothing_outlives_a_host_that_is_killed_or_silent(site, connect, fate):
    marker = uuid.uuid4().hex

    def host():
        run_job(job([connect(lease=3 if fate == signal.SIGSTOP else 600)], deadline=600, marker=marker))
        time.sleep(600)

    process = multiprocessing.get_context("fork").Process(target=host)
    process.start()
    try:
        eventually(lambda: marked(marker), 120)
        os.kill(process.pid, fate)
        assert_nothing_is_left(site, marker)
    finally:
        process.kill()
        process.join()
