"""Each runtime joins test_contract.py with a fixture `NAME_site`, and its name in `SITES`."""

import os
import sys

import pytest

from sites import STACK_ENV, Site, bare_plan
from small_runs import BASE
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.prefix import PrefixLauncher
from stackshake.runtimes.scheduled import ClusterSettings

SITES = [
    "venv",
    "prefix",
    "shell_prefix",
    pytest.param("docker", marks=pytest.mark.docker),
]


@pytest.fixture(params=SITES)
def site(request):
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder of sandboxes that are processes of this machine."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def venv_site(scratch):
    return Site(LocalLauncher().environment(bare_plan(sys.executable), None), lambda: os.listdir(scratch))


def behind(prefix, scratch):
    launcher = PrefixLauncher(prefix, [sys.executable], ClusterSettings())
    env = STACK_ENV | {"GLOO_SOCKET_IFNAME": "lo"}
    plan = bare_plan(sys.executable, interpreter=sys.executable, env=env)
    return Site(launcher.environment(plan, None), lambda: os.listdir(scratch))


@pytest.fixture
def prefix_site(scratch):
    return behind(["env", "NAME=value"], scratch)


@pytest.fixture
def shell_prefix_site(scratch):
    """Like ssh, it prints a banner, and hands its arguments to a shell as one text."""
    return behind(["sh", "-c", 'printf Welcome; exec sh -c "$*"', "sh"], scratch)


@pytest.fixture
def docker_site(engine):
    own = Engine(engine.url)
    network = own.network(internal=True)
    environment = ContainerEnvironment(
        engine=own, image=BASE, python="python3", accelerator="cuda", env=STACK_ENV
    )
    yield Site(environment, lambda: engine.client.api.containers(filters={"network": network}))
    own.close()
