"""Whole runs under a real Podman, on stand-in stacks."""

import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from local_index import LocalIndex
from registry import PASSWORD, USER, OwnRegistry
from small_base import SMALL_BASE, small_base
from small_runs import BASE, Finished, Project, statuses
from stackshake.accelerators.base import Device
from stackshake.errors import RunnerError
from stackshake.runtimes.docker import transfers
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.podman.engine import PodmanEngine
from stackshake.runtimes.sandbox import Placement
from stackshake.util.progress import Progress
from stand_ins import eventually, write

pytestmark = pytest.mark.docker


@pytest.fixture
def project(own_podman, tmp_path):
    """On a machine without Docker."""
    with LocalIndex(password="open/sesame 4711") as index, tempfile.TemporaryDirectory() as sockets:
        project = Project(tmp_path, index)
        project.runtime, project.python, project.sockets = "podman", "3.10", Path(sockets)
        project.env |= own_podman.env | {"TMPDIR": sockets, "DOCKER_HOST": f"unix://{tmp_path}/none"}
        yield project
        project.end()


@pytest.fixture
def environment(own_podman, monkeypatch):
    monkeypatch.setenv("PATH", own_podman.env["PATH"])
    monkeypatch.setenv("https_proxy", "http://proxy.invalid")
    engine = PodmanEngine()
    yield ContainerEnvironment(engine=engine, image=BASE, python="python3", accelerator="cuda")
    engine.close()


def images(podman):
    return sorted(podman.run("images", "--format={{.Tag}}", "--filter=reference=localhost/stackshake"))


def processes_with(text):
    found = subprocess.run(
        ["grep", "-lsF", "-f-", *Path("/proc").glob("[0-9]*/cmdline")],
        input=text,
        text=True,
        capture_output=True,
    )
    return found.stdout.split()


def left_over(podman, project):
    return [
        *podman.run("ps", "--all", "--external", "--quiet"),
        *podman.run("network", "ls", "--quiet", "--filter=label=org.stackshake"),
        *project.sockets.iterdir(),
        *processes_with(str(project.sockets)),
    ]


def test_images_are_built_shared_reused_evicted_and_cleaned(own_podman, project):
    everything = own_podman.run("images", "--all", "--quiet")
    project.add_torch("2.7.1", megabytes=3)
    project.add_torch("2.8.0", megabytes=3)
    project.write("[{name: a, torch: 2.8.0}]")
    cell = project.run().cells["a"]
    side = cell["sides"]["stack"]
    assert (cell["versions"]["torch"], statuses(cell)["imports"], side["runtime"]) == (
        "2.8.0",
        "pass",
        "podman",
    )
    assert "sesame" not in str(own_podman.run("history", "--no-trunc", side["image"]))
    assert left_over(own_podman, project) == []

    project.write([{"name": "a", "torch": "2.8.0"}, {"name": "same", "image": side["image_name"]}])
    cells = project.run().cells
    assert cells["a"]["cached"] and cells["same"]["sides"]["stack"]["image"] == side["image"]

    project.write("[{name: b, torch: 2.7.1}]")
    done = project.run("--disk-budget", "10MB")
    assert f"removed {side['image_name']} to make room" in done.stderr
    assert [tag[:2] for tag in images(own_podman)] == ["b-"]

    assert "removed stackshake:b-" in project.run("--keep-bases", command="clean").stdout
    assert own_podman.run("images", "--all", "--quiet") == everything


def test_a_dockerfile_is_built_and_only_its_own_fault_is_unbuildable(project):
    (folder := project.folder / "docker").mkdir()
    (folder / "torch.zip").write_bytes(project.add_torch("2.8.0").data)
    install = "RUN python3 -m zipfile -e /app/torch.zip /opt/python/lib/python3.10/site-packages"
    expected = {
        "good": (f"COPY . /app\n{install} && test ! -e /app/.stackshake.Dockerfile", "fail", "TCPStore"),
        "step": ("RUN echo 'ERROR: no such torch'; false", "unbuildable", "false: ERROR: no such torch"),
        "copy": ("COPY gone /", "unbuildable", "`context` names another"),
        "user": ("USER absent\nRUN true", "unbuildable", "user"),
        "network": ("RUN echo Could not resolve host: mirror; false", "error", "resolve host"),
    }
    for name, (text, _, _) in expected.items():
        (folder / name).write_text(f"FROM {BASE}\n{text}\n")
    project.write([{"name": name, "dockerfile": f"docker/{name}"} for name in expected])
    cells = project.run().cells
    for name, (_, verdict, detail) in expected.items():
        assert cells[name]["verdict"] == verdict and detail in cells[name]["detail"], cells[name]
    project.run("--keep-bases", command="clean")


@pytest.mark.parametrize("during", ["build", "probe"])
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_nothing_is_left_after_a_signal(own_podman, project, blow, during):
    if during == "build":
        marker = f"sleep 600.{os.getpid()}"
        write(project.folder / "Dockerfile", f"FROM {BASE}\nRUN {marker}; true\n")
        project.write("[{name: a, dockerfile: Dockerfile}]")
    else:
        marker = "/stackshake-probes/agent.py"
        write(project.folder / "torch/__init__.py", "import time; time.sleep(600)")
        write(
            project.folder / "Dockerfile",
            f"FROM {BASE}\nCOPY torch /opt/python/lib/python3.10/site-packages/torch\n",
        )
        project.write("[{name: a, dockerfile: Dockerfile}]")
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    if during == "build":
        eventually(lambda: processes_with(marker), 120)
    else:
        eventually(lambda: own_podman.run("ps", "--quiet", "--filter=label=org.stackshake=probe"), 120)
    process.send_signal(blow)
    assert Finished(process).code == (-blow if blow == signal.SIGKILL else 130)
    if blow == signal.SIGKILL:
        eventually(lambda: not left_over(own_podman, project), 90)
    assert left_over(own_podman, project) == [] and project.stored() == {}
    assert during == "probe" or not processes_with(marker)


@pytest.mark.parametrize("way", ["socket", "command", "shim"])
def test_auto_finds_podman_and_says_how(own_podman, project, environment, way):
    project.runtime = "auto"
    if way == "socket":
        project.env["DOCKER_HOST"] = environment.engine.endpoint
        reason = f"answers at {environment.engine.endpoint}"
    else:  # the current context leads nowhere, as Docker's usual socket does where there is no Docker
        nowhere = project.env.pop("DOCKER_HOST")
        project.env["DOCKER_CONFIG"] = str(project.folder / "config")
        create = f"from docker import ContextAPI as C; C.create_context('no', host='{nowhere}')"
        create += "; C.set_current_context('no')"
        write(project.folder / "config/config.json", "{}")
        subprocess.run([sys.executable, "-c", create], env=project.env, check=True)
        reason = "no Docker engine answers, and Podman"
    if way == "shim":
        script = f'#!/bin/sh\nPATH={os.environ["PATH"]} exec {own_podman.program} "$@"\n'
        write(project.folder / "bin/docker", script).chmod(0o755)
        project.env["PATH"] = str(project.folder / "bin")
    project.write([{"name": "a", "image": BASE}])
    done = project.run()
    assert "runtime: podman, because " in done.stderr and reason in done.stderr
    assert done.cells["a"]["sides"]["stack"]["runtime"] == "podman"


def inside(podman, sandbox, command):
    return podman.run("exec", sandbox.id, "sh", "-c", command)


def test_sandboxes_side_by_side_are_one_machine_and_others_are_not(own_podman, environment):
    first = environment.start(Placement())
    beside, apart = environment.start(Placement(beside=first)), environment.start(Placement())
    identity = "uname -n; stat -c %d /dev/shm; cd /proc/self/ns; readlink net pid ipc"
    own, shared, separate = (inside(own_podman, each, identity) for each in (first, beside, apart))
    assert len(own) == 5 and own == shared and not set(own) & set(separate)
    assert first.address == beside.address != apart.address
    limits = "df --output=size -BG /dev/shm; grep NoNewPrivs /proc/self/status; echo proxy=$https_proxy"
    assert "".join(inside(own_podman, apart, limits)[1:]).split() == ["8GNoNewPrivs:", "1proxy="]


@pytest.mark.skipif(os.geteuid(), reason="only root can give Podman a CDI folder of its own")
def test_a_container_gets_the_cards_that_cdi_names_and_no_other(own_podman, environment, monkeypatch):
    """The CDI file is a stand-in, whose cards are /dev/null."""
    monkeypatch.setitem(environment.engine.info, "SecurityOptions", ["name=rootless"])  # no raised memlock
    cards = [
        {
            "name": f"GPU-{index}",
            "containerEdits": {"deviceNodes": [{"path": f"/dev/card{index}", "hostPath": "/dev/null"}]},
        }
        for index in range(3)
    ]
    write(
        own_podman.cdi / "cards.json",
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": cards}),
    )
    gpus = [Device(accelerator="cuda", index=index, identity=f"GPU-{index}") for index in range(4)]
    sandbox = environment.start(Placement(devices=(gpus[0], gpus[2])))
    assert inside(own_podman, sandbox, "ls /dev/card*; ulimit -s") == ["/dev/card0", "/dev/card2", "65536"]
    with pytest.raises(RunnerError, match=r"nvidia-ctk cdi generate.*GPU-3"):
        environment.start(Placement(devices=(gpus[3],)))


@pytest.mark.slow
def test_the_probed_image_is_pushed_with_podmans_login_and_pulled_by_digest(own_podman, engine, project):
    own_podman.copy_image(small_base(engine), engine.client)
    project.write([{"name": "a", "image": SMALL_BASE}])
    probed = project.run().cells["a"]["sides"]["stack"]["image"]
    with OwnRegistry(*own_podman.namespaces) as registry:
        own_podman.trust(registry.host)
        project.env["REGISTRY_AUTH_FILE"] = str(project.folder / "auth.json")
        push = ["a", f"{registry.host}/team/stacks", "--force"]
        refused = project.run(*push, command="push")
        assert refused.code == 3 and "login" in refused.stderr, refused.stderr
        login = ["login", "-u", USER, "--password-stdin", registry.host]
        own_podman.run(*login, input=PASSWORD, env=project.env)
        done = project.run(*push, command="push")
        assert done.code == 0 and PASSWORD not in done.stderr, done.stderr
        labels = registry.config_of(reference := done.stdout.strip())["config"]["Labels"]
        assert labels["org.stackshake.image"] == probed
        del project.env["REGISTRY_AUTH_FILE"]
        own_podman.run(*login, input=PASSWORD)
        project.env["STACKSHAKE_REGISTRY"] = ""
        project.write([{"name": "pulled", "image": reference}])
        cell = project.run().cells["pulled"]
        assert cell["probes"], cell
        own_podman.run("rmi", reference)

        write(project.folder / "Dockerfile", f"FROM {SMALL_BASE}\nENV KEPT=1\n")
        project.write("[{name: kept, dockerfile: Dockerfile}]")
        cell = project.run("--set", f"registry={registry.host}/team/stacks").cells["kept"]
        assert cell["probes"], cell
        assert "KEPT=1" in registry.config_of(cell["sides"]["stack"]["image_name"])["config"]["Env"]


# It grants nothing, and notes what its token service is sent.
TOKEN_REGISTRY = """
import http.server, sys
class Registry(http.server.BaseHTTPRequestHandler):
    def refuse(self):
        if self.path == "/token" and self.command == "POST":
            size = int(self.headers.get("Content-Length") or int(self.rfile.readline(), 16))
            print(self.rfile.read(size).decode(), flush=True)
        self.send_response(401)
        self.send_header("WWW-Authenticate", f'Bearer realm="http://{self.headers["Host"]}/token"')
        self.end_headers()
    do_GET = do_HEAD = do_POST = refuse
    def log_message(self, *_): pass
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_a_push_offers_the_identity_token_of_dockers_login(own_podman, tmp_path, monkeypatch):
    command = [*getattr(own_podman, "enter", ()), sys.executable, "-c", TOKEN_REGISTRY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as registry:
        try:
            host = f"127.0.0.1:{int(registry.stdout.readline())}"
            own_podman.trust(host)
            login = {"auth": base64.b64encode(b"00000000:").decode(), "identitytoken": "open-sesame"}
            write(tmp_path / "config.json", json.dumps({"auths": {host: login}}))
            monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
            monkeypatch.setenv("PATH", own_podman.env["PATH"])
            with closing(PodmanEngine()) as podman, pytest.raises(RunnerError, match="cannot push"):
                transfers.push(podman, BASE, f"{host}/team/a:1", Progress())
        finally:
            registry.kill()
        assert "refresh_token=open-sesame" in registry.stdout.read()
