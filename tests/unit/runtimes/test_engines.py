"""What stackshake makes of an engine's and a registry's answers. The engines are stand-ins."""

import json
import socket
import struct
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from stackshake.errors import InputError, RunnerError
from stackshake.locking.lockfile import Lock, Pin, Target
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes import cleaning
from stackshake.runtimes.docker import client, transfers, wheel_server
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine, error_in, unused_steps
from stackshake.runtimes.docker.launcher import DockerLauncher, why_no_host_network
from stackshake.runtimes.docker.logins import login_for
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.docker.stream import Stream
from stackshake.util.progress import Progress
from stand_ins import eventually, is_running, write

PYTHON, OWN = "python:3.11-bookworm", "stackshake-base:py3.11"
CANN = "ascendai/cann:8.3.rc2-910b-ubuntu22.04-py3.11"
NPUS = Hardware(arch="x86_64", accelerator="ascend", model="910B3", count=2)
CONTAINERD = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    monkeypatch.delenv("STACKSHAKE_REGISTRY", raising=False)
    monkeypatch.setattr(transfers, "_PAUSES", (0, 0))


class StandIn(Engine):
    """It has the images `names`. `answers` are the registry's errors for each pull, with None for success."""

    def __init__(self, *names, answers=(), **info):
        self.endpoint, self.info = (
            "unix://none",
            {"ID": "a", "DockerRootDir": "/", "Architecture": "x86_64"} | info,
        )
        self.names, self.answers, self.pulls = set(names), list(answers), []
        self.api = SimpleNamespace(pull=self._pull)

    def _pull(self, name, auth_config, **_):
        self.pulls.append((name, auth_config))
        if error := self.answers.pop(0):
            return [{"errorDetail": {"message": error}}]
        self.names.add(name)
        return []

    def image(self, name):
        return {"Id": name, "Architecture": "amd64", "Size": 9 * 10**9} if name in self.names else None

    def remove_image(self, tag):
        return self.names.remove(tag) is None

    def sweep(self, **_):
        return 0

    def own_images(self, repository):
        return []

    def prune(self):
        pass


def program(folder, name, text):
    write(folder / "bin" / name, f"#!/bin/sh\n{text}\n").chmod(0o755)


def plan(engine, hardware, python="3.11", **versions):
    stack = Stack(id="a", accelerator="ascend" if versions else "cuda", versions=versions)
    pins = (Pin(name="torch", version="2.8.0", sha256="0", filename="torch.whl", size=1000),)
    lock = Lock(
        inputs="", target=Target(python=python, arch="x86_64"), pins=pins, as_of="undated", resolver="uv"
    )
    store = DockerStore(engine, Bases(engine, Progress()), Progress())
    return store, store.plan(stack, lock, hardware)


def test_only_our_steps_that_no_named_image_descends_from_are_pruned():
    def image(parent="", ours=True, **names):
        return {"ParentId": parent, "Labels": {"org.stackshake": "image"} if ours else None, **names}

    images = {
        "base": image(RepoTags=["stackshake-base:py3.11"]),
        "torch": image("base", RepoTags=["<none>:<none>"], RepoDigests=["<none>@<none>"]),
        "kept": image("torch", RepoTags=["stackshake:a"]),
        "fork": image("torch", RepoTags=[]),
        "left": image("fork"),
        "right": image("fork"),
        "pulled": image(RepoTags=None, RepoDigests=["registry.example/a@sha256:1"]),
        "theirs": image(ours=False),
    }
    assert list(unused_steps(images)) == ["left", "right", "fork"]
    assert list(unused_steps(images, ["theirs", "pulled", "torch", "gone"]))[3:] == ["theirs"]


def test_the_containerd_store_keeps_each_layer_packed_too():
    sizes = [
        [layer.size for layer in plan(StandIn(PYTHON, **info), Hardware())[1].layers.values()]
        for info in ({}, CONTAINERD)
    ]
    assert sizes == [[2200], [3200]]


@pytest.mark.parametrize("info", [CONTAINERD, {"OperatingSystem": "Docker Desktop"}])
def test_a_disk_that_is_not_the_data_roots_is_measured_in_a_container(monkeypatch, info):
    monkeypatch.setattr("stackshake.runtimes.docker.store.output_of", lambda *_: "4711\n")
    assert plan(StandIn(PYTHON, **info), Hardware())[0].free_space() == 4711
    assert plan(StandIn(PYTHON), Hardware())[0].free_space() != 4711


@pytest.mark.parametrize(
    ("refusals", "asked_again"),
    [
        (["toomanyrequests: You have reached your pull rate limit"] * 3, True),
        (["unauthorized: authentication required"], True),
        (["manifest unknown"], True),
        (["dial tcp: lookup registry.example: no such host"], False),
    ],
)
def test_a_refusal_is_shown_and_only_an_unreachable_registry_is_remembered(capsys, refusals, asked_again):
    engine = StandIn(OWN, answers=[*refusals, None])
    assert Bases(engine, Progress()).first_of([PYTHON], "3.11", "x86_64", prefer_pull=True).name == OWN
    assert f"cannot pull {PYTHON}: {refusals[0]}" in capsys.readouterr().err
    assert len(engine.pulls) == len(refusals)
    assert Bases(engine, Progress()).first_of([PYTHON], "3.11", "x86_64").name == (
        PYTHON if asked_again else OWN
    )


def test_a_fault_that_passes_is_tried_again():
    engine = StandIn(answers=["received unexpected HTTP status: 503 Service Unavailable", None])
    assert Bases(engine, Progress()).first_of([PYTHON], "3.11", "x86_64").name == PYTHON


def test_canns_image_is_pulled_only_for_npus_and_is_then_counted_and_cleaned(monkeypatch):
    engine = StandIn(PYTHON, answers=[None])
    store, plain = plan(engine, Hardware(), cann="8.3.RC2")
    assert (plain.base, engine.pulls, store.size_of_bases()) == (PYTHON, [], 0)
    assert "NPUs pulls no base with CANN 8.3.RC2" in plain.notes[0]
    store, on_npus = plan(engine, NPUS, cann="8.3.RC2")
    assert (on_npus.base, store.size_of_bases()) == (CANN, 9 * 10**9)
    assert plan(engine, Hardware(), cann="8.3.RC2")[1].base == CANN

    monkeypatch.setattr(cleaning.podman, "open_engine", lambda *_, **__: engine)
    list(cleaning.clean("unix://none", True, Progress()))
    assert engine.names == {PYTHON, CANN}
    list(cleaning.clean("unix://none", False, Progress()))
    assert engine.names == {PYTHON}


def test_a_python_that_cann_has_no_image_for_names_those_that_it_has():
    engine = StandIn("python:3.10-bookworm", answers=["manifest unknown"] * 2)
    assert "published for Python 3.11, not 3.10" in plan(engine, NPUS, "3.10", cann="8.3.RC2")[1].notes[0]


@pytest.mark.parametrize(
    ("helper", "told"),
    [(None, "cannot be started"), ("echo hunter2; exit 1", "exits with 1"), ("echo hunter2", "no login")],
)
def test_a_broken_helper_is_named_and_stops_no_public_pull(tmp_path, helper, told):
    write(tmp_path / "config.json", json.dumps({"credsStore": "broken"}))
    if helper:
        program(tmp_path, "docker-credential-broken", helper)
    engine = StandIn(answers=[None, "pull access denied"])
    assert engine.pull(PYTHON, "x86_64", Progress()) is None
    refusal = engine.pull("registry.example/private:1", "x86_64", Progress())
    assert "docker-credential-broken" in refusal and told in refusal and "hunter2" not in refusal


@pytest.mark.parametrize("refused", ["unauthorized", "authentication required"])  # Docker, and Podman 5
def test_an_expired_login_is_followed_by_an_anonymous_pull_and_is_never_shown(tmp_path, refused):
    write(tmp_path / "config.json", json.dumps({"credHelpers": {"registry.example": "old"}}))
    program(tmp_path, "docker-credential-old", """echo '{"Username": "me", "Secret": "hunter2"}'""")
    engine = StandIn(answers=[refused, None, "unauthorized: hunter2 is wrong", "denied"])
    assert engine.pull("registry.example/public:1", "x86_64", Progress()) is None
    assert [login.get("password") for _, login in engine.pulls] == ["hunter2", None]
    refusal = engine.pull("registry.example/private:1", "x86_64", Progress())
    assert "is wrong" in refusal and "hunter2" not in refusal + repr(login_for("registry.example/a"))


def test_engine_29s_events_give_their_bytes_and_their_error():
    events = [
        {"id": layer, "status": "Downloading", "progressDetail": {"current": done}}
        for layer, done in (("a", 5), ("b", 7), ("a", 20))
    ]
    counted = []
    transfers._follow(events, SimpleNamespace(advance=counted.append))
    assert sum(counted) == 27 and error_in({"errorDetail": {"message": "why"}}) == "why"


@pytest.mark.parametrize(
    ("info", "refused"),
    [
        ({"SecurityOptions": ["name=rootless"], "ServerVersion": "29.4.3"}, True),
        ({"SecurityOptions": ["name=rootless"], "ServerVersion": "29.10.0"}, False),
        ({"SecurityOptions": ["name=rootless"], "ServerVersion": "5.8.2", "BuildahVersion": "1.43"}, False),
        ({"SecurityOptions": ["name=seccomp"], "ServerVersion": "20.10.24+dfsg1"}, False),
        ({"OperatingSystem": "Docker Desktop", "ServerVersion": "29.7.2"}, True),
    ],
)
def test_an_engine_without_its_hosts_network_runs_no_pair_across_hosts(info, refused):
    assert bool(why_no_host_network(info)) == refused
    if refused:
        with pytest.raises(RunnerError, match="cannot run a pair across two hosts"):
            DockerLauncher(StandIn(**info), None, "198.18.0.1")


def test_a_build_keeps_the_users_own_exceptions_from_the_proxy(tmp_path, monkeypatch):
    write(tmp_path / "config.json", json.dumps({"proxies": {"default": {"noProxy": "apt.example"}}}))
    engine, given = StandIn(PYTHON), {}
    engine.api, engine.network = (
        client.EngineClient("unix://none", False, None, "1.41"),
        lambda **_: "network",
    )
    store, planned = plan(engine, Hardware())
    uv = SimpleNamespace(filename="uv.whl"), write(tmp_path / "uv", "")
    monkeypatch.setattr(wheel_server, "uv_wheel", lambda *_: uv)
    monkeypatch.setattr(wheel_server, "write_index", lambda *_: None)
    monkeypatch.setattr(wheel_server, "serving", lambda *_: nullcontext())
    monkeypatch.setattr(
        "stackshake.runtimes.docker.store.run_build", lambda *_, **options: given.update(options)
    )
    store._build(planned, planned.lock, [], SimpleNamespace(staged=lambda *_: nullcontext(tmp_path)))
    assert given["buildargs"]["no_proxy"] == given["buildargs"]["NO_PROXY"] == "stackshake-wheels,apt.example"


def test_a_silent_ssh_host_meets_the_deadline_and_its_ssh_is_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "GREETING_DEADLINE", 1)
    program(tmp_path, "ssh", f"echo $$ > {tmp_path}/pid; exec sleep 600")
    with pytest.raises(RunnerError, match=r"no Docker engine answers at ssh://gpu-b: .*timed out"):
        Engine("ssh://gpu-b")
    eventually((tmp_path / "pid").exists)
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize(
    "url", ["ssh://-oProxyCommand=x", "ssh://me:secret@host", "ssh://host:port", "ssh://"]
)
def test_an_ssh_url_holds_only_a_user_a_host_and_a_port(url):
    with pytest.raises(InputError, match=r"ssh://\[USER@\]HOST\[:PORT\]"):
        Engine(url)


def test_frames_are_whole_however_they_are_cut_and_a_terminals_output_comes_at_once():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        stream = Stream(ours)
        theirs.sendall(b"$ ")
        assert next(stream.chunks()) == b"$ "
        data = b"".join(
            struct.pack(">BxxxL", n, len(text)) + text for n, text in ((1, b"out"), (2, b"err"), (1, b""))
        )
        stream.chunks = lambda: (data[n : n + 1] for n in range(len(data)))
        assert list(stream.frames()) == [(1, b"out"), (2, b"err")]
