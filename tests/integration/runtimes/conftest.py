"""Each runtime joins test_contract.py with a fixture `NAME_site`, and its name in `SITES`."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from sites import STACK_ENV, Site, bare_plan, lacking
from slurm_cluster import PROGRAMS, OwnCluster
from small_runs import BASE
from stackshake.runtimes.apptainer import ApptainerLauncher
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.prefix import PrefixLauncher
from stackshake.runtimes.scheduled import ClusterSettings
from stackshake.runtimes.slurm import SlurmLauncher
from stackshake.util.progress import Progress
from stand_ins import small_stack, write

SITES = [
    "venv",
    "prefix",
    "apptainer",
    *(pytest.param(name, marks=pytest.mark.xdist_group("slurm")) for name in ("slurm", "allocation")),
    pytest.param("docker", marks=pytest.mark.docker),
]


def need_root_and(*programs):
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("this needs root, and namespaces")
    if missing := [program for program in programs if not shutil.which(program)]:
        lacking(f"this needs {', '.join(missing)}")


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


@pytest.fixture
def prefix_site(scratch):
    """Like ssh, it prints a banner, and hands its arguments to a shell as one text."""
    prefix = ["sh", "-c", 'printf Welcome; exec sh -c "$*"', "sh"]
    launcher = PrefixLauncher(prefix, [sys.executable], ClusterSettings())
    env = STACK_ENV | {"GLOO_SOCKET_IFNAME": "lo"}
    plan = bare_plan(sys.executable, interpreter=sys.executable, env=env)
    return Site(launcher.environment(plan, None), lambda: os.listdir(scratch))


@pytest.fixture
def docker_site(engine):
    own = Engine(engine.url)
    network = own.network(internal=True)
    environment = ContainerEnvironment(
        engine=own, image=BASE, python="python3", accelerator="cuda", env=STACK_ENV
    )
    yield Site(environment, lambda: engine.client.api.containers(filters={"network": network}))
    own.close()


@pytest.fixture(scope="session")
def sif(tmp_path_factory):
    """A real image's file: this Python, off the PATH, and a `torch` that can do nothing."""
    need_root_and("apptainer")
    folder = tmp_path_factory.mktemp("image")
    root, python = folder / "root", os.path.realpath(sys.executable)
    library = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns(
        "site-packages",
        "test",
        "idlelib",
        "config-*",
        "*.opt-?.pyc",
        "*tk*",
        "_test*",
        "ensurepip",
        "lib2to3",
    )
    inside = shutil.copytree(library, root / "opt/env/lib" / library.name, ignore=unused)
    programs = {"opt/env/bin/python": python, "bin/sh": "/bin/sh", "bin/find": shutil.which("find")}
    linked = subprocess.run(
        ["ldd", *programs.values(), *inside.rglob("*.so")], capture_output=True, text=True
    )
    programs |= {path[1:]: path for path in re.findall(r"\s(/\S+) \(0x", linked.stdout)}
    for name, source in programs.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    # Debian's Python looks for packages in a folder of another name.
    for packages in ("site-packages", "dist-packages"):
        small_stack(inside / packages)
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        write(root / "etc" / name, "")
    file = folder / "tiny image.sif"
    build = ["apptainer", "--quiet", "build", "--mksquashfs-args=-no-compression", file, root]
    subprocess.run(build, check=True, env=os.environ | {"HOME": str(folder)})
    shutil.rmtree(root)
    yield file
    file.unlink()


@pytest.fixture
def apptainer_site(sif, scratch):
    launcher = ApptainerLauncher(lambda plan, image: plan.python, None)
    plan = bare_plan("/opt/env/bin/python", image=str(sif))
    return Site(launcher.environment(plan, "id"), lambda: os.listdir(scratch))


@pytest.fixture(scope="session")
def own_cluster():
    need_root_and(*PROGRAMS)
    with OwnCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(own_cluster, monkeypatch, tmp_path):
    """With this process on its login node."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    for name, value in (own_cluster.env | {"STACKSHAKE_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    yield own_cluster
    if jobs := own_cluster.jobs():
        own_cluster.run("scancel", *jobs)


@pytest.fixture
def allocation(cluster, monkeypatch, request):
    """With this process inside a job that has both nodes, and the variables that `salloc` gives it."""
    hold = ["sh", "-c", "env | grep ^SLURM_; echo; exec cat"]
    ask = [
        "salloc",
        "--quiet",
        "--nodes=2",
        "--ntasks-per-node=2",
        *getattr(request, "param", ["--gres=gpu:2"]),
    ]
    with subprocess.Popen([*ask, *hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        while line := job.stdout.readline().strip():
            monkeypatch.setenv(*line.split("=", 1))
        yield os.environ["SLURM_JOB_ID"]
        job.kill()  # it can spin for ever once its job is cancelled, which `cluster` does next


@pytest.fixture
def slurm_site(cluster, sif):
    """From a login node, in Apptainer, on two nodes."""
    launcher = SlurmLauncher({"nodes": "2"}, Progress())
    return Site(launcher.environment(bare_plan("/opt/env/bin/python", image=str(sif)), "id"), cluster.jobs)


@pytest.fixture
def allocation_site(cluster, allocation):
    def steps():
        return cluster.run("scontrol", "--oneliner", "show", "step").count("Name=stackshake")

    return Site(SlurmLauncher({}, Progress()).environment(bare_plan(sys.executable), None), steps)
