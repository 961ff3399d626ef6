"""Picking the runtime, and the second engine of a pair across two hosts."""

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from stackshake.accelerators import machine_arch
from stackshake.errors import InputError, RunnerError
from stackshake.matrix.model import Stack
from stackshake.runtimes import apptainer, registry, slurm
from stackshake.runtimes.base import Runtime
from stackshake.runtimes.docker import remote
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.launcher import DockerLauncher
from stackshake.runtimes.docker.store import DockerStore
from stackshake.runtimes.host import LocalLauncher
from stackshake.runtimes.image_files import ImageFileStore
from stackshake.runtimes.kubernetes import settings as kubernetes
from stackshake.runtimes.kubernetes.opening import kubernetes_runtime
from stackshake.runtimes.podman.engine import PodmanEngine, open_engine, open_podman
from stackshake.runtimes.prefix import PrefixLauncher
from stackshake.runtimes.scheduled import ClusterSettings
from stackshake.runtimes.squashfs import compression_of
from stackshake.runtimes.venv import VenvStore
from stackshake.util.progress import Progress
from stackshake.util.text import did_you_mean


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    """Which runtime to use, and on which engines."""

    runtime: str = "auto"
    engine: str | None = None  # a URL or a Docker context
    server_engine: str | None = None  # the server of each pair runs here
    trainer_address: str | None = None
    server_address: str | None = None
    launcher: tuple[str, ...] = ()  # a command prefix for the sandboxes of `interpreter` stacks
    settings: Mapping[str, str] = field(default_factory=dict)  # the runtime's own, from --set

    def __post_init__(self) -> None:
        names = ("auto", *_WITH_ENGINE, *_WITHOUT_ENGINE)
        if self.runtime not in names:
            raise InputError(f"no runtime {self.runtime!r}{did_you_mean(self.runtime, names)}")
        if self.runtime in _WITHOUT_ENGINE and (self.engine or self.server_engine):
            raise InputError("--engine and --server-engine need the docker runtime, or podman")
        for address in filter(None, (self.trainer_address, self.server_address)):
            if not self.server_engine:
                raise InputError("--trainer-address and --server-address go with --server-engine")
            try:
                ipaddress.IPv4Address(address)
            except ValueError:
                raise InputError(f"{address!r} is not an IPv4 address") from None
        if self.launcher and self.runtime not in ("auto", *_WITH_ENGINE, "venv"):
            raise InputError(f"--launcher does not go with --runtime {self.runtime}")
        kind = _WITHOUT_ENGINE.get(self.runtime)
        keys = kind.keys if kind else ()
        if self.launcher:
            keys += ClusterSettings.KEYS
        registry.repository_of(self.settings)
        for key in self.settings:
            if key not in keys and (kind or key != registry.KEY):
                hint = did_you_mean(key, keys) if keys else "; settings go with a cluster's --runtime"
                raise InputError(f"--set: the runtime {self.runtime} has no setting {key!r}{hint}")


@dataclass(frozen=True, kw_only=True)
class RuntimeRequest:
    """What a runtime is opened with."""

    where: RuntimeOptions
    progress: Progress
    cards: tuple[int, ...] | None = None  # from --devices
    stacks: Sequence[Stack] = ()  # those that will run, where that is known beforehand


@dataclass(frozen=True)
class RuntimeKind:
    """A value of --runtime."""

    open: Callable[[RuntimeRequest], Runtime]
    keys: tuple[str, ...] = ()  # of its settings
    picks_cards: bool = False  # its scheduler does, so --devices means nothing


def venv_runtime(progress: Progress) -> Runtime:
    """Virtual environments, run as processes of this machine."""
    launcher = LocalLauncher()
    return Runtime("venv", VenvStore(launcher.hardware.arch, progress), launcher, launcher)


def _prefix_launcher(request: RuntimeRequest) -> PrefixLauncher:
    where, pythons = request.where, [stack.python for stack in request.stacks if stack.python]
    return PrefixLauncher(where.launcher, pythons, ClusterSettings.of(where.settings))


def _open_venv(request: RuntimeRequest) -> Runtime:
    if not request.where.launcher:
        return venv_runtime(request.progress)
    launcher = _prefix_launcher(request)
    return Runtime("venv", VenvStore(machine_arch(), request.progress), launcher, launcher)


def docker_runtime(
    engine: Engine,
    progress: Progress,
    host_address: str | None = None,
    cards: tuple[int, ...] | None = None,
    settings: Mapping[str, str] | None = None,
    builder: Engine | None = None,
) -> Runtime:
    """Images, run as containers of the same engine. With a registry in `settings`, `builder` makes them."""
    bases = Bases(engine, progress)
    launcher = DockerLauncher(engine, bases, host_address, cards)
    name = "podman" if isinstance(engine, PodmanEngine) else "docker"
    store = registry.through_registry(DockerStore(engine, bases, progress), settings or {}, progress, builder)
    return Runtime(name, store, launcher)


def _check_venvs_will_do(request: RuntimeRequest, no_engine: RunnerError) -> None:
    """Raise RunnerError unless virtual environments may take the place of the images that were asked for."""
    registry.check_needs_no_builder(request.where.settings, request.stacks, no_engine)
    for stack in request.stacks:
        if _needs_container(stack):
            raise RunnerError(
                f"{stack.id} holds packages that a bug report chose, which run only in a container, and"
                f" {no_engine}; --runtime venv runs them as you"
            )


def _needs_container(stack: Stack) -> bool:
    return stack.is_locked and stack.sources == "container"


def _builder(request: RuntimeRequest, wanted: bool) -> DockerStore | registry.PullingStore | VenvStore:
    """What makes the stacks that are no file yet: Docker or Podman, if one is `wanted` and answers."""
    progress, stacks, settings = request.progress, request.stacks, request.where.settings
    has_builds = not stacks or not all(stack.interpreter or stack.image_file for stack in stacks)
    if has_builds and (wanted or registry.KEY in settings):
        try:
            engine = open_engine()
            own = DockerStore(engine, Bases(engine, progress), progress)
            return registry.through_registry(own, settings, progress)
        except RunnerError as error:
            _check_venvs_will_do(request, error)
            progress.say(f"locked stacks are virtual environments and not images, because {error}")
    return VenvStore(machine_arch(), progress)


def _open_apptainer(request: RuntimeRequest) -> Runtime:
    compression = compression_of(request.where.settings)
    apptainer.check_installed()
    store = ImageFileStore(
        _builder(request, True), apptainer.run_in_image, request.progress, compression, apptainer.pull
    )
    launcher = apptainer.ApptainerLauncher(request.cards)
    return Runtime("apptainer", store, launcher, launcher)


def _open_slurm(request: RuntimeRequest) -> Runtime:
    settings = request.where.settings
    compression = compression_of(settings)
    launcher = slurm.SlurmLauncher(settings, request.progress)
    builder = _builder(request, bool(launcher.slurm.container))
    store = ImageFileStore(builder, launcher.run_in_image, request.progress, compression, launcher.pull)
    return Runtime("slurm", store, launcher, launcher)


def _open_kubernetes(request: RuntimeRequest) -> Runtime:
    return kubernetes_runtime(request.where.settings, request.stacks, request.progress)


def _open_docker(where: str | None) -> Engine:
    return open_engine(where, or_podman=False)


_WITH_ENGINE: dict[str, Callable[[str | None], Engine]] = {"docker": _open_docker, "podman": open_podman}
_WITHOUT_ENGINE: dict[str, RuntimeKind] = {
    "venv": RuntimeKind(_open_venv),
    "apptainer": RuntimeKind(_open_apptainer, ("compression", registry.KEY)),
    "slurm": RuntimeKind(_open_slurm, slurm.KEYS, picks_cards=True),
    "kubernetes": RuntimeKind(_open_kubernetes, kubernetes.KEYS, picks_cards=True),
}


def register_runtime(name: str, open_runtime: Callable[[Progress], Runtime]) -> None:
    """Make `--runtime NAME` known to this process."""
    _WITHOUT_ENGINE[name] = RuntimeKind(lambda request: open_runtime(request.progress))


def _needed_by(stacks: Sequence[Stack], where: RuntimeOptions) -> tuple[str, str] | None:
    """The runtime that these stacks call for, whatever the machine has, and the reason."""
    if stacks and all(stack.interpreter for stack in stacks):
        return "venv", "each stack is an environment that exists"
    if where.launcher and registry.KEY not in where.settings:
        for stack in stacks:
            if stack.image or stack.dockerfile or stack.base or stack.template or _needs_container(stack):
                return None
        return "venv", "--launcher is given, and no stack needs an image"
    files = [stack.image for stack in stacks if stack.image_file]
    if files and apptainer.find_apptainer():
        return "apptainer", f"{files[0]} is an image's file"
    return None


def open_runtimes(
    where: RuntimeOptions, cards: tuple[int, ...] | None, progress: Progress, stacks: Sequence[Stack] = ()
) -> tuple[Runtime, Runtime]:
    """The runtime of stacks and trainers, and that of servers: the same, unless pairs span two hosts."""
    request = RuntimeRequest(where=where, progress=progress, cards=cards, stacks=stacks)
    name, engine = where.runtime, None
    existing = [stack for stack in stacks if stack.interpreter]
    if where.launcher and not existing:
        raise InputError("--launcher starts stacks that have `interpreter`, and none of these has")
    if name == "auto" and not (where.engine or where.server_engine) and (taken := _needed_by(stacks, where)):
        name, reason = taken
        progress.say(f"runtime: {name}, because {reason}")
    if cards and (where.launcher or (name in _WITHOUT_ENGINE and _WITHOUT_ENGINE[name].picks_cards)):
        raise InputError(
            "--devices names devices of this machine; here the scheduler or the launcher picks them"
        )
    if name not in _WITHOUT_ENGINE:
        try:
            engine = _WITH_ENGINE.get(name, open_engine)(where.engine)
        except RunnerError as error:
            if name in _WITH_ENGINE or where.engine or where.server_engine:
                raise
            _check_venvs_will_do(request, error)
            progress.say(f"runtime: venv, because {error}")
    if engine is None:
        runtime = _WITHOUT_ENGINE.get(name, _WITHOUT_ENGINE["venv"]).open(request)
        return runtime, runtime
    if isinstance(engine, PodmanEngine):
        if where.runtime != "podman":
            progress.say(f"runtime: podman, because {engine.how_found}")
    elif where.runtime == "auto":
        progress.say(f"runtime: docker, because an engine answers at {engine.endpoint}")
    if not where.server_engine:
        runtime = docker_runtime(engine, progress, cards=cards, settings=where.settings)
        if existing and (where.launcher or engine.is_local):
            runtime.interpreters = _prefix_launcher(request) if where.launcher else LocalLauncher()
        return runtime, runtime
    other = open_engine(where.server_engine)
    trainers = where.trainer_address or remote.address_of(engine, other, "--trainer-address")
    servers = where.server_address or remote.address_of(other, engine, "--server-address")
    progress.say(f"trainers on {trainers} and servers on {servers}, with host networking")
    first = docker_runtime(engine, progress, trainers, cards, where.settings)
    return first, docker_runtime(other, progress, servers, cards, where.settings, builder=engine)
