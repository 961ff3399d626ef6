"""Images and containers, with stand-in stacks."""

import gzip
import io
import json
import os
import shutil
import subprocess
import termios

import pytest

from engines import eventually
from local_index import File, make_wheel
from small_runs import BASE, Finished, statuses
from stackshake.accelerators.base import Device
from stackshake.errors import RunnerError
from stackshake.locking.indexes import user_indexes
from stackshake.locking.lockfile import read_lock
from stackshake.locking.wheel_cache import WheelCache
from stackshake.runtimes.docker import wheel_server
from stackshake.runtimes.docker.attached import archive_of
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.sandbox import Placement
from stackshake.util.progress import Progress

pytestmark = pytest.mark.docker


def inside(project, image, *command):
    return project.engine.client.containers.run(image, command, remove=True, network_mode="none").decode()


def own_image(project, tag, *steps):
    dockerfile = io.BytesIO("\n".join(steps).encode())
    return project.engine.client.images.build(fileobj=dockerfile, tag=tag, rm=True, network_mode="none")[0]


def test_no_credential_reaches_an_image_a_lock_or_a_result_and_env_stays_text(project):
    env = {"HF_TOKEN": "hunter2-hunter2", "ODD": 'a "b" $HOME `id` \\ # \' RUN x \\'}
    seen = f"import os; print(os.environ['HF_TOKEN']); assert os.environ['ODD'] == {env['ODD']!r}"
    project.add_torch("2.8.0", on_import=seen)
    env["PYTHONPATH"] = "/opt/$HOME ${PATH}"
    project.write(f"[{{name: a, torch: 2.8.0, env: {json.dumps(env)}}}]")
    done = project.run()
    cell = done.cells["a"]
    assert statuses(cell)["imports"] == "pass"  # so the token did reach the container
    assert cell["versions"]["python"].startswith("3.10.")

    image = project.engine.client.images.get(cell["sides"]["stack"]["image"])
    assert inside(project, image, "sh", "-c", 'echo "$ODD$PYTHONPATH"') == env["PYTHONPATH"] + "\n"
    files = [path.read_text() for path in (*project.results.glob("*"), *project.folder.glob("locks/*"))]
    everything = json.dumps([image.attrs, image.history(), files, done.stdout, done.stderr])
    assert "sesame" not in everything and "hunter2" not in everything
    assert inside(project, image, "sh", "-c", "grep -rl sesame /usr/local/bin /etc /root /tmp || true") == ""
    assert inside(project, image, "find", "/", "-xdev", "-name", "torch-*.whl") == ""
    assert project.containers(all=True) == []


def test_a_change_of_nccl_shares_all_other_layers_and_downloads_one_wheel(project):
    project.index.add("nvidia-cublas-cu12", "12.8.4")
    project.index.add("nvidia-nccl-cu12", "2.27.3")
    newer = project.index.add("nvidia-nccl-cu12", "2.27.5")
    project.add_torch("2.8.0", requires=["nvidia-nccl-cu12==2.27.3", "nvidia-cublas-cu12"])
    project.write("[{name: a, torch: 2.8.0}, {name: b, torch: 2.8.0, nccl: 2.27.5}]")
    project.run("--only", "a")
    shutil.rmtree(project.folder / "cache/wheels")
    project.index.downloads.clear()
    cells = project.run().cells
    assert project.index.downloads == [(newer.filename, 0)]
    a, b = (project.engine.client.images.get(cells[name]["sides"]["stack"]["image"]) for name in "ab")
    assert a.attrs["RootFS"]["Layers"][:-1] == b.attrs["RootFS"]["Layers"][:-1]
    assert (
        inside(project, b, "python3", "-c", "import nvidia_nccl_cu12 as n; print(n.__version__)")
        == "2.27.5\n"
    )

    # Nothing has changed: no container, and no request.
    project.index.requests.clear()
    events = project.engine.client.events(decode=True, filters={"type": "container"})
    assert [cell["cached"] for cell in project.run().cells.values()] == [True, True]
    marker = project.engine.client.containers.create(BASE)
    marker.remove()
    assert next(events)["Actor"]["ID"] == marker.id
    events.close()
    assert project.index.requests == []


def test_an_existing_image_is_probed_whatever_its_entrypoint_user_and_python(project):
    own_image(
        project,
        "shake-test/odd:1",
        f"FROM {BASE}",
        "RUN python3 -m venv --without-pip /srv/app/env && cd /srv/app/env/lib/python3.10/site-packages"
        " && mkdir torch && touch torch/distributed.py && echo '__version__ = \"2.5.1\"' > torch/__init__.py"
        " && cp torch/__init__.py torch/version.py",
        "USER 4321",
        'ENTRYPOINT ["false"]',
        'CMD ["--serve"]',
    )
    project.write("[{name: odd, image: 'shake-test/odd:1'}, {name: absent, image: 'shake-test/absent:1'}]")
    done = project.run()
    assert done.cells["odd"]["versions"]["torch"] == "2.5.1"
    assert done.verdicts["absent"] == "error" and "cannot be pulled" in done.cells["absent"]["detail"]
    assert done.code == 3

    # The same name for another image is another cell.
    own_image(project, "shake-test/odd:1", "FROM shake-test/odd:1", "ENV CHANGED=1")
    assert project.run("--only", "odd").cells["odd"]["cached"] is False
    project.engine.client.images.remove("shake-test/odd:1")


def test_canns_scripts_are_sourced_and_keep_off_the_wire(project):
    script = "/usr/local/Ascend/ascend-toolkit/set_env.sh"
    write = f"mkdir -p $(dirname {script}) && echo 'echo noise; read x; export SOURCED=1' > {script}"
    own_image(project, "shake-test/cann:1", f"FROM {BASE}", f"RUN {write}")

    engine = Engine(project.engine.url)
    image = "shake-test/cann:1"
    environment = ContainerEnvironment(engine=engine, image=image, python="python3", accelerator="ascend")
    container = environment.create(Placement(), ["-c", "import os; print(os.environ['SOURCED'], input())"])
    container.start()
    container.write(b"first line\n")
    assert b"".join(iter(container.read, b"")) == b"1 first line\n"
    engine.close()


@pytest.mark.slow
def test_a_lock_goes_over_a_base_and_a_template_of_ones_own(project):
    site = "/opt/python/lib/python3.10/site-packages/torch-1.0.dist-info"
    metadata = "printf 'Metadata-Version: 2.1\\nName: torch\\nVersion: 1.0\\n'"
    step = f"RUN mkdir {site} && {metadata} > {site}/METADATA && touch {site}/RECORD"
    own_image(project, "shake-test/base:1", f"FROM {BASE}", step, "USER 4321")
    (project.folder / "mine.j2").write_text(
        '{% extends "cuda.Dockerfile.j2" %}{% block extra %}\nRUN echo mine > /mine\n{% endblock %}'
    )
    project.add_torch("2.8.0")
    base = "base: 'shake-test/base:1', torch: 2.8.0"
    project.write(f"[{{name: a, {base}, template: mine.j2}}, {{name: b, {base}, python: 3.12}}]")
    cells = project.run().cells
    side = cells["a"]["sides"]["stack"]
    assert (cells["a"]["versions"]["torch"], side["replaced"]) == ("2.8.0", {"torch": "1.0"})
    assert inside(project, side["image"], "cat", "/mine") == "mine\n"
    assert cells["b"]["verdict"] == "unbuildable" and "has Python 3.10, not 3.12" in cells["b"]["detail"]


def test_a_source_package_is_built_against_the_stacks_own_torch(project):
    wheel = make_wheel("tiny", "1.0")
    backend = f"""
def build_wheel(folder, *rest):
    import torch
    open(folder + "/{wheel.filename}", "wb").write({wheel.data!r})
    return "{wheel.filename}"
"""
    source = {
        "backend.py": backend,
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
        "[project]\nname = 'tiny'\nversion = '1.0'\n",
    }
    archive = archive_of({f"tiny-1.0/{name}": text for name, text in source.items()})
    project.index.add_file(File("tiny", "1.0", "tiny-1.0.tar.gz", gzip.compress(archive)))
    for tool in ("setuptools", "wheel", "packaging"):
        project.index.add(tool, "99.0")
    project.add_torch("2.8.0", requires=["tiny"])
    project.write("[{name: a, torch: 2.8.0}]")
    cell = project.run().cells["a"]
    assert cell["probes"], cell["detail"]
    image = cell["sides"]["stack"]["image"]
    assert inside(project, image, "python3", "-c", "import tiny; print(tiny.__version__)") == "1.0\n"


def test_a_step_that_fails_is_told_by_its_cause_and_not_by_its_pins(project):
    pins = f" 'a==1 --hash=sha256:{'0' * 64}'" * 50
    (project.folder / "mine.j2").write_text(
        '{% extends "cuda.Dockerfile.j2" %}{% block system %}\n'
        f"RUN echo the cause | tr a-z A-Z && false {pins}\n{{% endblock %}}"
    )
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0, template: mine.j2}]")
    done = project.run()
    assert done.verdicts == {"a": "error"} and "THE CAUSE" in done.cells["a"]["detail"]
    assert "--hash" not in done.stderr


def test_repros_shell_gets_a_terminal_and_gives_ours_back(project):
    project.add_torch("2.8.0")
    keyboard, terminal = os.openpty()
    before = termios.tcgetattr(terminal)
    process = project.start("python 3.10 torch 2.8.0", "--shell", command="repro", stdin=terminal)
    eventually(lambda: termios.tcgetattr(terminal) != before or process.poll() is not None)
    os.write(keyboard, b"tty; exit\n")
    assert "/dev/pts/0" in Finished(process).stdout and termios.tcgetattr(terminal) == before
    os.close(keyboard)
    os.close(terminal)


def test_a_stack_of_another_architecture_is_untested_and_gets_its_folder(project):
    project.add_torch("2.8.0")
    other = "aarch64" if project.engine.client.info()["Architecture"] == "x86_64" else "x86_64"
    project.write(f"[{{name: a, torch: 2.8.0, arch: {other}}}]")
    done = project.run()
    assert (done.verdicts, done.code) == ({"a": "untested"}, 3)
    assert other in (project.results / "unbuilt/a/Dockerfile").read_text()


def test_a_pair_is_two_unprivileged_containers_on_a_network_with_no_way_out(project):
    project.add_torch("2.8.0")
    project.write("[{name: a, torch: 2.8.0}]")
    image = project.run().cells["a"]["sides"]["stack"]["image"]

    engine = Engine(project.engine.url)
    environment = ContainerEnvironment(engine=engine, image=image, python="python3", accelerator="ascend")
    try:
        first = environment.start(Placement())
        apart = environment.start(Placement())
        assert b"hello" in first.read()
        assert first.address != apart.address
        for container in project.containers("probe"):
            host = container.attrs["HostConfig"]
            assert not (
                host["Privileged"] or host["PortBindings"] or host["CapAdd"] or container.attrs["Mounts"]
            )
            assert project.engine.client.networks.get(host["NetworkMode"]).attrs["Internal"]

        def looks(sandbox):
            container = project.engine.client.containers.get(sandbox.id)
            return container.exec_run(["sh", "-c", "uname -n; stat -c %d /dev/shm"]).output.split()

        assert not set(looks(first)) & set(looks(apart))
    finally:
        engine.close()
    assert project.containers(all=True) == []


def test_a_gpu_that_no_container_can_use_is_the_runners_fault(project):

    engine = Engine(project.engine.url)
    environment = ContainerEnvironment(engine=engine, image=BASE, python="python3", accelerator="cuda")
    with pytest.raises(RunnerError, match="no container can use a GPU"):
        environment.start(Placement(devices=(Device(accelerator="cuda", index=0, identity="GPU-none"),)))
    assert project.containers(all=True) == []
    engine.close()


@pytest.mark.skipif(not shutil.which("docker"), reason="the docker command is not on PATH")
def test_a_rendered_folder_builds_with_plain_docker_build_to_the_same_packages_twice(project, monkeypatch):
    project.index.add("sympy", "1.0")
    project.add_torch("2.8.0", requires=["sympy"])
    project.write("[{name: a, torch: 2.8.0}]")
    assert project.run("--out", "out", command="render").code == 0
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    lock = read_lock(project.folder / "out/a/lock.txt")
    engine, wheels = Engine(), WheelCache(user_indexes(), Progress(silent=True))
    uv, uv_file = wheel_server.uv_wheel(lock.target, wheels)
    freezes = []
    # The test's index is on loopback, which a build cannot reach, so a container stands in as the mirror.
    with wheels.staged("a", lock, lock.pins) as folder:
        shutil.copy(uv_file, folder / uv.filename)
        wheel_server.write_index(folder, [*lock.pins, uv])
        with wheel_server.serving(engine, BASE, "python3", folder):
            command = [
                "docker",
                "build",
                "--quiet",
                "--no-cache",
                "--network",
                engine.network(internal=False),
            ]
            command += [
                f"--build-arg={name}={wheel_server.URL}" for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX")
            ]
            command += [f"--build-arg=PIP_TRUSTED_HOST={wheel_server.HOST}", project.folder / "out/a"]
            monkeypatch.setenv("DOCKER_BUILDKIT", "0")  # BuildKit takes no named network
            for _ in range(2):
                image = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
                freezes.append(inside(project, image, "pip", "freeze"))
                project.engine.client.images.remove(image)
    engine.close()
    assert freezes[0] == freezes[1] and {"sympy==1.0", "torch==2.8.0"} <= set(freezes[0].split())


@pytest.mark.slow
def test_a_small_budget_and_clean_remove_only_our_own_idle_images(own_engine, project):
    project.run("--keep-bases", command="clean")
    theirs = own_image(project, "shake-test/theirs:1", f"FROM {BASE}", "ENV THEIRS=1")
    for minor in (6, 7):
        project.add_torch(f"2.{minor}.0", megabytes=10)
    project.add_torch("2.8.0", megabytes=10, on_import="import time; time.sleep(600)")
    project.write("[{name: a, torch: 2.6.0}, {name: b, torch: 2.7.0}, {name: slow, torch: 2.8.0}]")

    def stored():
        images = own_engine.client.images.list("stackshake")
        return sorted(tag.split(":")[1].split("-")[0] for image in images for tag in image.tags)

    done = project.run("--only", "[ab]", "--disk-budget", "30MB")
    assert "within a disk budget of 30 MB" in done.stderr
    assert (done.verdicts, stored()) == ({"a": "fail", "b": "fail"}, ["b"])

    # What a live run uses stays, whoever asks.
    slow = project.start("--only", "slow")
    eventually(lambda: project.containers("probe"))
    tight = project.run("--only", "a", "--force", "--disk-budget", "30MB")
    assert tight.code == 3 and "the disk is too full for a" in tight.stderr
    assert "which is in use" in project.run("--keep-bases", command="clean").stdout
    assert stored() == ["slow"] and slow.poll() is None and project.containers("probe")
    slow.terminate()
    Finished(slow)
    project.run("--keep-bases", command="clean")
    assert stored() == [] and own_engine.client.images.get("shake-test/theirs:1") == theirs
