"""torch 2.2.2 of the default matrix, from its committed lock to a result."""

import json
import shutil
import subprocess

import pytest

from engines import OwnEngine
from small_runs import BASE, statuses
from stackshake.util import resources

pytestmark = [pytest.mark.docker, pytest.mark.torch]

STACK = "cuda-py3.10-torch2.2.2"
PAIR = f"{STACK}+{STACK}"


@pytest.fixture
def matrix(cli, engine, tmp_path):
    shutil.copytree(resources.ROOT / "locks", tmp_path / "locks")

    def run(*arguments, env="{}"):
        (tmp_path / "matrix.yaml").write_text(
            f"stacks: [{{name: {STACK}, python: 3.10, torch: 2.2.2, env: {env}}}]"
        )
        settings = {"STACKSHAKE_REGISTRY": "none", **({"DOCKER_HOST": engine.url} if engine.url else {})}
        done = cli("matrix", "--json", "--runtime", "docker", *arguments, env=settings, timeout=1500)
        assert done.stdout, done.stderr
        return done, {cell["id"]: cell for cell in json.loads(done.stdout)["cells"]}

    return run


def test_a_healthy_stack_and_its_pair_are_partial_without_cards(matrix):
    if shutil.which("nvidia-smi") or shutil.which("npu-smi"):
        pytest.skip("this machine has an accelerator")
    done, cells = matrix()
    assert (done.returncode, [cell["verdict"] for cell in cells.values()]) == (0, ["partial", "partial"])
    assert "to download" in done.stderr
    assert cells[STACK]["versions"] | {"python": ""} == {
        "python": "",
        "torch": "2.2.2+cu121",
        "cuda": "12.1",
        "nccl": "2.19.3",
    }
    assert statuses(cells[PAIR]) == {"store": "pass", "gloo": "pass", "nccl": "untested"}
    assert matrix("--require", "pass")[0].returncode == 1


def test_an_interface_that_works_alone_fails_between_two_containers(matrix):
    done, cells = matrix(env="{GLOO_SOCKET_IFNAME: lo}")
    assert statuses(cells[STACK])["gloo"] == "pass"
    assert (done.returncode, statuses(cells[PAIR])["store"], statuses(cells[PAIR])["gloo"]) == (
        1,
        "pass",
        "fail",
    )


@pytest.mark.slow
def test_a_pair_across_two_hosts_passes_and_then_shows_a_firewall(own_engine, matrix):
    with OwnEngine() as other:
        other.copy_image(BASE, own_engine)
        link = ["shake0", "netns", own_engine.name, "type", "veth", "peer", "shake0", "netns", other.name]
        subprocess.run(["ip", "link", "add", *link], check=True)
        for host, address in ((own_engine, "198.18.0.1/24"), (other, "198.18.0.2/24")):
            host.ip("address", "add", address, "dev", "shake0")
            host.ip("link", "set", "shake0", "up")
        flags = [
            "--server-engine",
            other.url,
            "--trainer-address",
            "198.18.0.1",
            "--server-address",
            "198.18.0.2",
        ]

        done, cells = matrix(*flags, env="{GLOO_SOCKET_IFNAME: shake0}")
        assert (done.returncode, cells[PAIR]["topology"]) == (0, "two-engines"), cells[PAIR]["detail"]
        assert statuses(cells[PAIR])["gloo"] == "pass"

        other.ip("route", "add", "blackhole", "198.18.0.1/32")
        done, cells = matrix(*flags, env="{GLOO_SOCKET_IFNAME: shake0}")
        assert (done.returncode, cells[PAIR]["probes"][0]["failure"]) == (1, "rendezvous-timeout")
        assert other.client.containers.list(all=True) == []
