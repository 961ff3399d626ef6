"""Opening the `kubernetes` runtime: the cluster, the builder, and the first pod, which finds the hardware."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from stackshake.errors import InputError, RunnerError, Untestable
from stackshake.matrix.model import Stack
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.docker import transfers
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.kubernetes.launcher import KubernetesLauncher
from stackshake.runtimes.kubernetes.pod import NoImage, sweep
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.kubernetes.store import NEEDS_REGISTRY, ClusterStore, NoBuilds
from stackshake.runtimes.podman.engine import open_engine
from stackshake.runtimes.registry import RegistryStore, check_needs_no_builder, repository_of
from stackshake.util.progress import Progress
from stackshake.util.text import count


def kubernetes_runtime(settings: Mapping[str, str], stacks: Sequence[Stack], progress: Progress) -> Runtime:
    """Open the runtime. `stacks` are those that will run, where that is known beforehand."""
    kubernetes, repository = KubernetesSettings.of(settings), repository_of(settings)
    images = [stack for stack in stacks if stack.image and not stack.image_file]
    builds = not stacks or any(stack.is_locked or stack.dockerfile for stack in stacks)
    if not images and not (builds and repository):
        only_images = "pods run images, and each of these stacks is an environment or a file"
        raise InputError(f"--runtime kubernetes: {NEEDS_REGISTRY if builds else only_images}")
    launcher = KubernetesLauncher(kubernetes)
    if swept := sweep(launcher.kubectl):
        progress.say(f"kubernetes: deleted {count(len(swept), 'pod')} that a lost run had left")
    if not kubernetes.cards:
        progress.say("kubernetes: no GPUs are asked for; --set resource=nvidia.com/gpu does that")
    with ExitStack() as unless_opened:
        built = None
        if builds and repository:
            try:
                engine = open_engine()
            except RunnerError as error:
                check_needs_no_builder(settings, stacks, error)
                raise
            unless_opened.callback(engine.close)
            built = RegistryStore(
                DockerStore(engine, Bases(engine, progress), progress), repository, progress
            )
        store = ClusterStore(launcher, built or NoBuilds(), progress)
        if built:
            launcher.arch = built.arch
            first = _published_base(built, progress), "python3"
        else:
            first = _first_with_python(store, images)
        with progress.task("ask Kubernetes for a pod, to learn its hardware"):
            node = launcher.survey_with(*first)
        unless_opened.pop_all()
    if launcher.hardware.count < kubernetes.cards:
        progress.say("kubernetes: no node had two GPUs free, so a pod gets one; --set cards=2 waits for two")
    progress.say(f"kubernetes: {node} has {launcher.hardware.label}")
    store.arch = launcher.hardware.arch
    if not built:
        store.inner.arch = store.arch
    return Runtime("kubernetes", store, launcher)


def _published_base(built: RegistryStore, progress: Progress) -> str:
    """A small image with Python in the registry. No stack can be planned before the hardware is known."""
    engine, base = built.builder.engine, built.builder.bases.plain
    tag = f"{built.repository}:python-{base.id.rpartition(':')[2][:12]}"
    return transfers.look_up(engine, tag) or transfers.push(engine, base.id, tag, progress)


def _first_with_python(store: ClusterStore, stacks: Sequence[Stack]) -> tuple[str, str]:
    """The reference and the Python of the first image that runs."""
    faults = []
    for stack in stacks:
        try:
            plan = store.look_into(stack)
        except (NoImage, Untestable) as error:
            faults.append(f"{stack.id}: {error}")
        else:
            return store.runnable(stack.image or "", plan.name), plan.python
    raise RunnerError("; ".join(faults[:3]))
