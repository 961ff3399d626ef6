"""Eviction and disk accounting on the containerd image store, with the Engine 26 of Debian 13."""

import re
import shutil
import subprocess

import pytest

from engines import OwnEngine
from sites import lacking
from small_base import SMALL_BASE, small_base
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.debian import _host_mirror
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.store import DockerStore
from stackshake.settings import setting
from stackshake.util.progress import Progress
from stand_ins import write

pytestmark = [pytest.mark.docker, pytest.mark.slow]


def unpack_engine(folder):
    """With a state of apt that is apart from the machine's. Nothing is installed."""
    if not (mirror := setting("APT_MIRROR") or _host_mirror()):
        lacking("this needs a Debian mirror")
    write(folder / "sources.list", f"deb {mirror} trixie main\n")
    for name in ("lists/partial", "none"):
        (folder / name).mkdir(parents=True)
    places = {
        "Etc::sourcelist": "sources.list",
        "Etc::sourceparts": "none",
        "State::lists": "lists",
        "Cache": ".",
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={folder / name}" for key, name in places.items())]
    apt += ["-oAcquire::Languages=none", "-oAcquire::IndexTargets::deb::DEP-11::DefaultEnabled=false"]
    apt += ["-oDir::State::status=/dev/null", "-oAPT::Sandbox::User=root"]
    for words in (["update"], ["download", "docker.io", "containerd", "tini"]):
        subprocess.run([*apt, *words], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    return folder / "root"


@pytest.fixture(scope="module")
def programs(engine, tmp_path_factory):
    if not engine.url:
        pytest.skip("starting an engine of the tests' own needs root, dockerd and iproute2")
    folder = tmp_path_factory.mktemp("engine")
    yield unpack_engine(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def new_engine(engine, programs):
    """Its `data-root` is a small disk, which is not where its images go."""
    settings = {"features": {"containerd-snapshotter": True}}
    with OwnEngine("300m", settings, programs) as new:
        new.copy_image(small_base(engine), engine)
        new.client.images.get(SMALL_BASE).tag("stackshake-base", "py3.10")
        yield new


def test_free_space_is_that_of_containerds_disk(new_engine):
    engine = Engine(new_engine.url)
    free = DockerStore(engine, Bases(engine, Progress()), Progress()).free_space()
    engine.close()
    assert free > shutil.disk_usage(new_engine.data).total


def test_an_eviction_keeps_the_layer_cache_and_push_keeps_the_layers(new_engine, project, registry):
    project.env["DOCKER_HOST"], images = new_engine.url, new_engine.client.images
    project.index.add("nvidia-nccl-cu12", "2.27.3")
    for patch in (5, 7):
        project.index.add("nvidia-nccl-cu12", f"2.27.{patch}")
    project.add_torch("2.8.0", megabytes=10, requires=["nvidia-nccl-cu12"])
    stacks = (f"{{name: n{n}, base: '{SMALL_BASE}', torch: 2.8.0, nccl: 2.27.{n}}}" for n in (3, 5, 7))
    project.write(f"[{', '.join(stacks)}]")
    done = project.run("--only", "n[35]")
    assert re.search(r"and 32 MB to store", done.stderr)  # packed and unpacked
    evicted, kept = (done.cells[name]["sides"]["stack"] for name in ("n3", "n5"))

    engine = Engine(new_engine.url)
    assert DockerStore(engine, Bases(engine, Progress()), Progress()).evict(evicted["image_name"])
    engine.close()
    registry.serve_in(new_engine.name)
    done = project.run("--only", "n7", "--set", f"registry={registry.host}/new")
    later = images.get(done.cells["n7"]["sides"]["stack"]["image"]).attrs["RootFS"]["Layers"]
    layers = images.get(kept["image"]).attrs["RootFS"]["Layers"]
    assert later[:-1] == layers[:-1] and done.stderr.count("build n7\n") == 1

    pushed = project.run("n5", f"{registry.host}/new", "--force", command="push")
    assert pushed.code == 0, pushed.stderr
    assert registry.config_of(pushed.stdout.strip())["rootfs"]["diff_ids"] == layers

    project.run("--keep-bases", command="clean")
    assert {image["Id"] for image in new_engine.client.api.images(all=True)} == {images.get(SMALL_BASE).id}
