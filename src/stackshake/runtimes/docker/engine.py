"""One Docker engine: the connection, its errors as the runner's, and the labels on all that we make."""

import re
import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker.errors
import requests
import urllib3
from filelock import FileLock, Timeout

from stackshake.dockerfiles.names import LABEL, OWNER_LABEL, may_pull
from stackshake.errors import RunnerError
from stackshake.matrix import values
from stackshake.runtimes.docker.client import connect, locate
from stackshake.settings import cache_folder
from stackshake.util import owners
from stackshake.util.files import digest
from stackshake.util.progress import Progress

ENGINE_ERRORS = (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
PLATFORMS = {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}
NO_PULLS = "STACKSHAKE_REGISTRY is none"
# Removing or committing a large layer can keep an engine silent for minutes.
_TIMEOUT = 900


class Engine:
    """A connection to one Docker engine."""

    title = "the Docker engine"  # in messages

    def __init__(self, where: str | None = None) -> None:
        """`where` is a URL or the name of a Docker context. By default, the one that `docker` uses."""
        self.endpoint, tls = locate(where)
        try:
            self.api: Any = connect(self.endpoint, tls)
            self.info: dict[str, Any] = self.api.info()
        except (*ENGINE_ERRORS, OSError) as error:
            raise RunnerError(f"no Docker engine answers at {self.endpoint}: {reason_of(error)}") from None
        self.api.timeout = _TIMEOUT
        self._networks: dict[bool, str] = {}
        self._lock = threading.Lock()

    @cached_property
    def arch(self) -> str:
        try:
            return values.arch(self.info["Architecture"])
        except ValueError:
            raise RunnerError(
                f"the engine's architecture, {self.info['Architecture']}, is not supported"
            ) from None

    @property
    def identity(self) -> str:
        """What tells this engine from all others. Two on one host may report one ID."""
        return f"{self.info['ID']} {self.info['DockerRootDir']}"

    @property
    def is_local(self) -> bool:
        return self.endpoint.startswith(("unix:", "npipe:"))

    @property
    def has_containerd_store(self) -> bool:
        """Whether images lie in containerd's own folder, as they do on new installs of Engine 29."""
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def in_desktop_vm(self) -> bool:
        """Whether it is Docker Desktop: a local socket, but the disk and the network of a virtual machine."""
        return "Docker Desktop" in str(self.info.get("OperatingSystem"))

    def has_cdi(self, cards: Sequence[str]) -> bool:
        """Whether it knows cards by these CDI names."""
        return {device.get("ID") for device in self.info.get("DiscoveredDevices") or ()}.issuperset(cards)

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except docker.errors.APIError as error:
            raise RunnerError(f"{self.title} could not {doing}: {reason_of(error)}") from None
        except (*ENGINE_ERRORS, ConnectionError) as error:
            raise RunnerError(
                f"{self.title} at {self.endpoint} went away while trying to {doing}: {reason_of(error)}"
            ) from None

    def image(self, name: str) -> dict[str, Any] | None:
        with self.errors(f"inspect {name}"):
            try:
                return dict(self.api.inspect_image(name))
            except docker.errors.NotFound:
                return None

    def own_images(self, repository: str) -> list[str]:
        """Our tags in a repository, newest first. A user's image built on ours has the label too."""
        with self.errors("list images"):
            images = self.api.images(filters={"label": LABEL})
        return [
            tag for image in images for tag in image["RepoTags"] or () if tag.startswith(f"{repository}:")
        ]

    def remove_image(self, tag: str) -> bool:
        """Remove an image. False where it is in use."""
        with self.errors(f"remove {tag}"):
            try:
                # The engine would let one of two tags go from under a run that still needs it.
                if self.api.containers(all=True, filters={"ancestor": tag}):
                    return False
                if not self.has_containerd_store:
                    self.api.remove_image(tag)
                    return True
                # That store would take along the steps that other images share.
                images = self._all_images()
                steps = [self.api.inspect_image(tag)["Id"]]
                while parent := images.get(steps[-1], {}).get("ParentId"):
                    steps.append(parent)
                self.api.remove_image(tag, noprune=True)
                self._remove_steps(steps)
            except docker.errors.APIError:
                return False
        return True

    def prune(self) -> None:
        """Remove the steps of our builds that no image with a name descends from.

        The engine's own pruning would take images that were pulled by digest and, on the containerd store,
        every step of every image, which is all of the layer cache.
        """
        with self.errors("remove unused layers"):
            self._remove_steps(())

    def _remove_steps(self, also: Collection[str]) -> None:
        for step in unused_steps(self._all_images(), also):
            with suppress(docker.errors.APIError):
                self.api.remove_image(step, noprune=True)

    def _all_images(self) -> dict[str, Any]:
        return {image["Id"]: image for image in self.api.images(all=True)}

    def pull(self, name: str, arch: str, progress: Progress) -> str | None:
        """Pull a base or a user's image. Returns why it cannot be had, or None once it is here."""
        from stackshake.runtimes.docker import transfers

        if not may_pull():
            return NO_PULLS
        try:
            transfers.pull(self, name, arch, progress)
        except transfers.Refused as refusal:
            return str(refusal)
        return None

    def rename(self, name: str, tag: str) -> None:
        """Give an image `tag` in place of `name`."""
        with self.errors(f"tag {name}"):
            self.api.tag(name, *tag.split(":"))
            with suppress(docker.errors.APIError):
                self.api.remove_image(name, noprune=True)

    def create(self, image: str, role: str, host: dict[str, Any] | None = None, **options: Any) -> str:
        """A labelled container with a name of its own, which takes no proxy settings from the client."""
        with self.errors(f"create a container of {image[:60]}"):
            created = self.api.create_container(
                image,
                name=f"stackshake-{role}-{uuid.uuid4().hex[:10]}",
                labels={LABEL: role, OWNER_LABEL: owners.this_run()},
                host_config=self.api.create_host_config(**(host or {})),
                healthcheck={"test": ["NONE"]},
                use_config_proxy=False,
                **options,
            )
        return str(created["Id"])

    def remove(self, container: str) -> None:
        with suppress(*ENGINE_ERRORS, OSError):
            self.api.remove_container(container, v=True, force=True)

    def network(self, *, internal: bool) -> str:
        """This run's network for probes, which has no way out, or for builds."""
        with self._lock, self.errors("create a network"):
            if internal not in self._networks:
                name = f"stackshake-{uuid.uuid4().hex[:10]}"
                # A new network does not inherit the MTU that the engine was given for the host's uplink.
                bridge = [net.get("Options") or {} for net in self.api.networks(names=["bridge"])]
                mtu = {
                    key: value for options in bridge for key, value in options.items() if key.endswith(".mtu")
                }
                labels = {LABEL: "network", OWNER_LABEL: owners.this_run()}
                self.api.create_network(name, driver="bridge", internal=internal, labels=labels, options=mtu)
                self._networks[internal] = name
            return self._networks[internal]

    def sweep(self, *, own: bool = False) -> int:
        """Remove the containers and networks of runs that are gone and, with `own`, of this one."""

        def is_left_over(item: dict[str, Any]) -> bool:
            owner = item["Labels"].get(OWNER_LABEL, "")
            return owners.is_gone(owner) or (own and owner == owners.this_run())

        ours = {"label": OWNER_LABEL}
        with self.errors("list containers"):
            containers = list(filter(is_left_over, self.api.containers(all=True, filters=ours)))
            for container in containers:
                self.remove(container["Id"])
            for network in filter(is_left_over, self.api.networks(filters=ours)):
                with suppress(docker.errors.APIError):
                    self.api.remove_network(network["Id"])
        if own:
            self._networks.clear()
        return len(containers)

    def close(self) -> None:
        with suppress(RunnerError):
            self.sweep(own=True)
        self.api.close()


def unused_steps(images: Mapping[str, Mapping[str, Any]], also: Collection[str] = ()) -> Iterator[str]:
    """The ids of our nameless images from which only such images descend, each before its parent.

    `also` are ours without our label, as the steps of a user's Dockerfile are.
    """

    def is_step(key: str) -> bool:
        image = images.get(key, {})
        names = [*(image.get("RepoTags") or ()), *(image.get("RepoDigests") or ())]
        nameless = all(name.startswith(("<none>", "moby-dangling")) for name in names)
        return bool(image) and nameless and (key in also or LABEL in (image.get("Labels") or {}))

    children = Counter(image.get("ParentId") for image in images.values())
    for key in [key for key in images if not children[key]]:
        while is_step(key) and not children[key]:
            yield key
            children[key := images[key].get("ParentId") or ""] -= 1


def error_in(event: dict[str, Any]) -> str:
    """The error in one event of a build, a pull or a push. Engine 29 has deprecated the field `error`."""
    return str((event.get("errorDetail") or {}).get("message") or event.get("error") or "")


def reason_of(error: BaseException) -> str:
    text = str(getattr(error, "explanation", None) or error)
    innermost = re.findall(r"(?:Error\(\d+, '|\[Errno -?\d+\] )([^'\")]+)", text)
    return " ".join((innermost[-1] if innermost else text).split())[:400]


@contextmanager
def build_turn(engine: Engine, progress: Progress) -> Iterator[None]:
    lock = FileLock(cache_folder("held") / f"engine-{digest(engine.identity)[:12]}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        with progress.task("wait for another run's build"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
