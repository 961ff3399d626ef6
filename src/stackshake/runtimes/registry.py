"""Stores for `--set registry=`: each image is built once, pushed, and run by its digest everywhere."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from stackshake.dockerfiles import names
from stackshake.dockerfiles.layers import Layer
from stackshake.errors import InputError, RunnerError
from stackshake.locking.lockfile import Lock, Target
from stackshake.matrix.model import Stack
from stackshake.results.model import Hardware
from stackshake.runtimes.base import InstallPlan, StoreWrapper
from stackshake.runtimes.docker import transfers
from stackshake.runtimes.docker.bases import Bases
from stackshake.runtimes.docker.engine import Engine
from stackshake.runtimes.docker.store import DockerStore
from stackshake.util.progress import Progress

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

KEY = "registry"


def repository_of(settings: Mapping[str, str]) -> str | None:
    """The repository that `--set registry=` names, if it is set."""
    text = settings.get(KEY)
    if text is not None and not re.fullmatch(names.REMOTE_REPOSITORY, text.rstrip("/")):
        raise InputError(
            f"--set {KEY} takes HOST/REPOSITORY in lower case with no tag, as registry.example/team/stacks,"
            f" not {text!r}"
        )
    return text and text.rstrip("/")


class RegistryStore(StoreWrapper):
    """Images in a registry, for nodes that pull them. `builder` makes those that it lacks.

    Eviction is from the builder. Nothing is ever removed from the registry.
    """

    def __init__(self, builder: DockerStore, repository: str, progress: Progress) -> None:
        super().__init__(builder)
        self.builder = builder
        self.identity = self.repository = repository
        self._progress = progress
        self._published: dict[str, str | None] = {}

    def tag_of(self, plan: InstallPlan) -> str:
        """The image's name in the registry. As on an engine, equal names hold equal things."""
        kind, _, rest = plan.name.partition(":")
        return f"{self.repository}:{rest if kind == names.REPOSITORY else f'{plan.stack.id}-{rest[:12]}'}"

    def published(self, plan: InstallPlan) -> str | None:
        """`REPOSITORY@sha256:...` if the registry has the image. It is asked once."""
        if (tag := self.tag_of(plan)) not in self._published:
            self._published[tag] = transfers.look_up(self.builder.engine, tag)
        return self._published[tag]

    def needs_wheels(self, plan: InstallPlan) -> bool:
        return not self.published(plan)

    def needs_space(self, plan: InstallPlan) -> bool:
        return not self.published(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str:
        """Build and push the image unless the registry has it. Returns `REPOSITORY@sha256:...`."""
        self._published.pop(self.tag_of(plan), None)  # another machine may have pushed it since
        if reference := self.published(plan):
            return reference
        image = self.builder.install(plan, missing, wheels)
        try:
            self.builder.ledger.record(plan.name, {key: layer.size for key, layer in plan.layers.items()})
            reference = transfers.push(self.builder.engine, image, self.tag_of(plan), self._progress)
        finally:
            self.builder.release(plan)
        self._published[self.tag_of(plan)] = reference
        return reference

    def python_of(self, plan: InstallPlan, image: str | None) -> str:
        if not (plan.stack.dockerfile and image):
            return plan.python
        return self.builder.python_of(plan, fetch(self.builder, plan, image, self._progress))


class PullingStore(StoreWrapper):
    """The images of an engine that runs what a RegistryStore holds. It may be that store's builder."""

    def __init__(self, source: RegistryStore, own: DockerStore, progress: Progress) -> None:
        super().__init__(own)
        self.engine, self.identity = own.engine, source.repository
        self._source = source
        self._own = own
        self._progress = progress

    def target(self, stack: Stack) -> Target:
        return self._source.target(stack)

    def plan(self, stack: Stack, lock: Lock | None, hardware: Hardware) -> InstallPlan:
        plan = self._source.plan(stack, lock, hardware)
        return plan if self.engine.is_local else replace(plan, host_folders=())

    @contextmanager
    def turn(self) -> Iterator[None]:
        # In one order, so that two runs with the engines swapped cannot wait for each other.
        stores = {store.engine.identity: store for store in (self._own, self._source.builder)}
        with ExitStack() as turns:
            for identity in sorted(stores):
                turns.enter_context(stores[identity].turn())
            yield

    def needs_wheels(self, plan: InstallPlan) -> bool:
        return self._source.needs_wheels(plan)

    def name_of(self, plan: InstallPlan) -> str:
        return self._source.published(plan) or super().name_of(plan)

    def install(self, plan: InstallPlan, missing: Sequence[Layer], wheels: "WheelCache") -> str:
        reference = self._source.install(plan, missing, wheels)
        image = fetch(self._own, plan, reference, self._progress)
        self._own.hold(plan, image)
        return image


def through_registry(
    own: DockerStore, settings: Mapping[str, str], progress: Progress, builder: Engine | None = None
) -> DockerStore | PullingStore:
    """An engine's store as it is or, with a registry set, one that pulls what `builder` has pushed."""
    if not (repository := repository_of(settings)):
        return own
    source = own
    if builder and builder.arch == own.arch:
        source = DockerStore(builder, Bases(builder, progress), progress)
    return PullingStore(RegistryStore(source, repository, progress), own, progress)


def check_needs_no_builder(
    settings: Mapping[str, str], stacks: Sequence[Stack], no_engine: RunnerError
) -> None:
    """Raise RunnerError if a registry is set and a stack has to be built, which takes an engine."""
    if KEY in settings and (not stacks or any(stack.is_locked or stack.dockerfile for stack in stacks)):
        raise RunnerError(
            f"--set {KEY} needs an engine to build with, and {no_engine}; push the images from another"
            " machine, and name each here as `image: REPOSITORY@sha256:...`"
        )


def fetch(store: DockerStore, plan: InstallPlan, reference: str, progress: Progress) -> str:
    """Pull an image by its digest, and return its id. One that we built gets the name that eviction knows."""
    engine = store.engine
    try:
        transfers.pull(engine, reference, plan.stack.arch or store.arch, progress)
    except transfers.Refused as refusal:
        raise RunnerError(f"the engine at {engine.endpoint} cannot pull {reference}: {refusal}") from None
    if not (found := engine.image(reference)):
        raise RunnerError(f"the engine at {engine.endpoint} went away while pulling {reference}")
    if plan.name.startswith(f"{names.REPOSITORY}:"):
        engine.rename(reference, plan.name)
    return str(found["Id"])
