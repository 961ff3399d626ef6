"""Each runtime joins test_contract.py with a fixture `NAME_site`, and its name in `SITES`."""

import os
import shutil
import subprocess
import sys

import docker
import pytest

import kubernetes_cluster
from podmans import OwnPodman
from registry import OwnRegistry
from sites import STACK_ENV, Site, bare_plan, lacking, tiny_root
from slurm_cluster import PROGRAMS, OwnCluster
from small_runs import BASE
from stackshake.runtimes.apptainer import ApptainerLauncher
from stackshake.runtimes.docker.container import ContainerEnvironment
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.kubernetes.launcher import KubernetesLauncher
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.podman.engine import PodmanEngine
from stackshake.runtimes.prefix import PrefixLauncher
from stackshake.runtimes.scheduled import ClusterSettings
from stackshake.runtimes.slurm import SlurmLauncher
from stackshake.util.progress import Progress
from stand_ins import DRIVER, compile_library, eventually, write

SITES = [
    "venv",
    "prefix",
    "apptainer",
    *(pytest.param(name, marks=pytest.mark.xdist_group("slurm")) for name in ("slurm", "allocation")),
    pytest.param("kubernetes", marks=pytest.mark.xdist_group("kubernetes")),
    *(pytest.param(name, marks=pytest.mark.docker) for name in ("docker", "podman")),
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
def own_podman(request):
    """With the base of the tests' Docker engine, which saves bootstrapping another."""
    if not os.geteuid():
        need_root_and("podman")
    elif not (shutil.which("podman") and shutil.which("newuidmap")):
        pytest.skip("this needs a rootless Podman")
    seed = os.environ.get("STACKSHAKE_TEST_BASE_FROM")
    source = docker.DockerClient(seed, timeout=600) if seed else request.getfixturevalue("engine").client
    with OwnPodman() as podman:
        podman.copy_image(BASE, source)
        yield podman


@pytest.fixture
def podman_site(own_podman, monkeypatch):
    monkeypatch.setenv("PATH", own_podman.env["PATH"])
    own = PodmanEngine()
    own.network(internal=True)
    environment = ContainerEnvironment(
        engine=own, image=BASE, python="python3", accelerator="cuda", env=STACK_ENV
    )
    yield Site(environment, lambda: own_podman.run("ps", "--quiet"))
    own.close()


@pytest.fixture(scope="session")
def sif(tmp_path_factory):
    """A real image's file."""
    need_root_and("apptainer")
    folder = tmp_path_factory.mktemp("image")
    root = tiny_root(folder / "root")
    file = folder / "tiny image.sif"
    build = ["apptainer", "--quiet", "build", "--mksquashfs-args=-no-compression", file, root]
    subprocess.run(build, check=True, env=os.environ | {"HOME": str(folder)})
    shutil.rmtree(root)
    yield file
    file.unlink()


@pytest.fixture
def apptainer_site(sif, scratch):
    launcher = ApptainerLauncher(None)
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
def allocation_site(cluster, allocation, monkeypatch):
    monkeypatch.setenv("PATH", f"{cluster.folder}/cards:{os.environ['PATH']}")

    def steps():
        return cluster.run("scontrol", "--oneliner", "show", "step").count("Name=stackshake")

    return Site(SlurmLauncher({}, Progress()).environment(bare_plan(sys.executable), None), steps)


_NVIDIA_SMI = """\
#!/bin/sh
case "$1" in --query-gpu*)
    for card in 0 1; do echo "$card, GPU-$NODE-$card, NVIDIA A800, 570.86.15, 0, 81920, Default"; done
esac
"""


@pytest.fixture(scope="session")
def own_kubernetes(tmp_path_factory):
    """Its `image` is in a registry with a password, and has stand-ins for two cards.

    As on GKE, their driver is in /usr/local/nvidia, and no variable says so.
    """
    need_root_and(*kubernetes_cluster.PROGRAMS)
    if not kubernetes_cluster.hierarchies():
        pytest.skip("the tests' nodes need cgroups v1")
    root = tiny_root(tmp_path_factory.mktemp("image") / "root")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    write(root / "usr/local/nvidia/bin/nvidia-smi", _NVIDIA_SMI).chmod(0o755)
    by_node = 'memset(uuid, device + 2 * getenv("NODE")[4], 16)'
    driver = DRIVER.replace("memset(uuid, device, 16)", by_node).replace('DEVICES");', 'DEVICES") ?: "0,1";')
    compile_library(root / "usr/local/nvidia/lib64/libcuda.so.1", driver)
    with OwnRegistry() as registry, kubernetes_cluster.OwnKubernetes() as cluster:
        cluster.pull_from(registry)
        cluster.image = f"{registry.host}/tiny:1"
        cluster.digest = kubernetes_cluster.push(root, cluster.image, registry)
        shutil.rmtree(root)
        yield cluster


@pytest.fixture
def kubernetes(own_kubernetes, monkeypatch):
    """With this process as its user. Only what an image holds is remembered between tests."""
    cache = {"STACKSHAKE_CACHE": str(own_kubernetes.folder / "stackshake")}
    for name, value in (own_kubernetes.env | cache).items():
        monkeypatch.setenv(name, value)
    eventually(own_kubernetes.is_ready, 120)  # a test may have cut a node off
    yield own_kubernetes
    own_kubernetes.admin("delete", "pods,resourcequotas", "--all", "--force")


@pytest.fixture(scope="session")
def pod_launchers():
    return {}


@pytest.fixture
def kubernetes_site(kubernetes, pod_launchers):
    """On two nodes. A pod that has ended holds nothing, and only its host or the next run can delete it."""
    image, python = kubernetes.digest, "/opt/env/bin/python"
    if not (launcher := pod_launchers.get(image)):
        launcher = KubernetesLauncher(KubernetesSettings.of({"nodes": "2"}))
        launcher.survey_with(image, python)
        pod_launchers[image] = launcher
    environment = launcher.environment(bare_plan(python, image=kubernetes.image), image)
    return Site(environment, lambda: kubernetes.pods("Pending", "Running"))
