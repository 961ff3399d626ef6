import os
import subprocess
import sys

import docker
import pytest

from engines import OwnEngine, UsualEngine, can_start_engines
from sites import lacking
from small_runs import BASE


def bootstrapped(engine):
    env = os.environ | ({"DOCKER_HOST": engine.url} if engine.url else {})
    command = [sys.executable, "-m", "stackshake", "base", "--python", "3.10", "--bootstrap"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{BASE}\n"), done.stderr
    return engine


@pytest.fixture(scope="session")
def engine():
    """An engine with a bootstrapped base: one that starts empty, where the tests may start their own."""
    if can_start_engines():
        with OwnEngine() as own:
            if seed := os.environ.get("STACKSHAKE_TEST_BASE_FROM"):  # saves two minutes while developing
                own.client.images.load(docker.DockerClient(seed).images.get(BASE).save(named=BASE))
            yield bootstrapped(own)
        return
    try:
        usual = UsualEngine()
    except docker.errors.DockerException:
        lacking("no Docker engine answers")
    before = {tag for image in usual.client.images.list("stackshake") for tag in image.tags}
    yield bootstrapped(usual)
    for tag in {tag for image in usual.client.images.list("stackshake") for tag in image.tags} - before:
        usual.client.images.remove(tag)
