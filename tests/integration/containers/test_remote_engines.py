"""Pairs whose server runs on an engine that is reached by real ssh, or by real TLS."""

import json
import os
import subprocess
import sys

import certifi
import pytest

from engines import eventually
from remote_engine import FAR, NEAR, RemoteEngine
from small_base import SMALL_BASE, small_base
from small_runs import statuses
from stand_ins import write

pytestmark = pytest.mark.docker

# The ranks meet over the network, and each sends the host more than any buffer on the way holds.
MEET = """
import socket
KIND = "pair"

def run(rank):
    with socket.create_server(("", 0)) as server:
        port = rank.exchange([server.getsockname()[1], "x" * 1000000])[0][0]
        with server.accept()[0] if rank.rank == 0 else socket.create_connection((rank.host, port)) as link:
            return {"ends": rank.exchange(link.getsockname()[0])}
"""


HOLD = f"""
import sys
from stackshake.runtimes.docker.attached import Attached
from stackshake.runtimes.docker.engine import Engine
container = Attached(Engine(sys.argv[1]), {SMALL_BASE!r}, "probe", ["cat"], {{"network_mode": "none"}})
container.start()
container.write(b"echo")
print(container.read(), flush=True)
input()
"""


@pytest.fixture(scope="module")
def remote(engine):
    if not engine.url:
        pytest.skip("starting an engine of the tests' own needs root, dockerd and iproute2")
    with RemoteEngine(engine) as remote:
        remote.copy_image(small_base(engine), engine)
        remote.client.images.get(SMALL_BASE).tag("stackshake-base", "py3.10")  # for asking about its host
        yield remote


def run_pair(project, remote, *flags):
    """The pair's cell, and the run. That is on the first host, so an earlier one has to fill the cache."""
    project.add_torch("2.8.0")
    write(project.folder / "meet.py", MEET)
    stacks = f"[{{name: a, base: '{SMALL_BASE}', torch: 2.8.0}}]"
    project.write(stacks)
    failed = [name for name, status in statuses(project.run().cells["a"]).items() if status == "fail"]
    known = [{"stack": "a", "probe": name, "reason": "a stand-in"} for name in failed]
    project.write(stacks, "all", f"probes: [meet.py]\nknown_failures: {json.dumps(known)}")
    project.env |= remote.env
    project.prefix = remote.prefix
    done = project.run(*flags)
    pair = done.cells["a+a"]
    met = next((probe for probe in pair["probes"] if probe["name"] == "meet"), None)
    assert met and met["status"] == "pass", (pair["detail"], met, done.stderr)
    assert (pair["topology"], met["data"]["ends"]) == ("two-engines", [FAR, NEAR])
    assert remote.client.containers.list(all=True) == []
    return pair, done


def test_over_ssh_the_second_host_runs_by_digest_what_the_first_has_built(project, remote, registry):
    registry.serve_in(remote.name)
    repository, logins = f"{registry.host}/pairs", remote.logins()
    pair, done = run_pair(
        project, remote, "--server-engine", "ssh://gpu-b", "--set", f"registry={repository}"
    )
    trainer, server = pair["sides"]["trainer"], pair["sides"]["server"]
    assert trainer["image_name"] == server["image_name"] and server["image_name"].startswith(f"{repository}@")
    assert remote.client.images.get(server["image"]).id == trainer["image"]
    assert "build a" not in done.stderr and done.stderr.count(f"\npush {repository}") == 1
    assert "sesame" not in done.stdout + done.stderr
    assert remote.logins() - logins < 15  # for about a hundred calls


def test_over_tls_the_second_host_builds_and_serves(project, remote):
    # A bundle that is meant for the package index does not know the engine's authority.
    project.env |= remote.tls_env | {"REQUESTS_CA_BUNDLE": certifi.where()}
    _, done = run_pair(project, remote, "--server-engine", remote.tls_url)
    assert "build a" in done.stderr


def test_ssh_that_is_refused_gives_its_own_reason(project, remote):
    project.env |= remote.env
    project.prefix = remote.prefix
    done = project.run("--engine", "ssh://nobody-here@gpu-b", command="base")
    assert done.code == 3 and "Permission denied" in done.stderr


@pytest.mark.parametrize("url", ["ssh://gpu-b", RemoteEngine.tls_url])
def test_a_remote_container_ends_when_the_run_is_killed(remote, url):
    command, env = [*remote.prefix, sys.executable, "-c", HOLD, url], os.environ | remote.env | remote.tls_env
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline() == b"b'echo'\n"
            (container,) = remote.client.containers.list()
        finally:
            run.kill()
    eventually(lambda: not remote.client.containers.list(), 30)
    container.remove()
