"""The sides of a `one-host` pair in real containers."""

import pytest

from small_runs import BASE
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.sandbox import Placement

pytestmark = pytest.mark.docker

IDENTITY = "uname -n; stat -c %d /dev/shm; readlink /proc/self/ns/net /proc/self/ns/pid /proc/self/ns/ipc"
# As NCCL passes a buffer to a neighbour: by an abstract socket, to a process that it knows by its id.
LISTEN = """
import os, socket
server = socket.socket(socket.AF_UNIX)
server.bind("\\0stackshake-test")
server.listen()
print(os.getpid(), flush=True)
input()
"""
CONNECT = """
import socket, sys
socket.socket(socket.AF_UNIX).connect("\\0stackshake-test")
assert "stackshake-test" in open(f"/proc/{sys.argv[1]}/cmdline").read()
"""


@pytest.fixture
def environment(engine):
    ours = Engine(engine.url)
    yield ContainerEnvironment(engine=ours, image=BASE, python="python3", accelerator="cuda")
    ours.close()


def test_sandboxes_side_by_side_are_one_machine_and_others_are_not(engine, environment):
    first = environment.start(Placement())
    beside, apart = environment.start(Placement(beside=first)), environment.start(Placement())
    assert all(b"hello" in sandbox.read() for sandbox in (first, beside, apart))

    def run(sandbox, *command):
        return engine.client.containers.get(sandbox.id).exec_run(command)

    own, shared, separate = (
        run(each, "sh", "-c", IDENTITY).output.split() for each in (first, beside, apart)
    )
    assert len(own) == 5 and own == shared and not set(own) & set(separate)
    assert first.address == beside.address != apart.address

    listener = environment.create(Placement(beside=first), ["-c", LISTEN])
    listener.start()
    pid = listener.read().decode().strip()
    assert run(beside, "python3", "-c", CONNECT, pid).exit_code == 0
    assert b"ConnectionRefusedError" in run(apart, "python3", "-c", CONNECT, pid).output

    beside.close()
    assert first.inspect()["State"]["Running"] and listener.inspect()["State"]["Running"]
