"""A client of Podman that answers as the client of a Docker engine does.

Most calls go to Podman's compatible API as they are. The methods here are those that differ.
"""

import io
import json
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from resource import RLIMIT_NOFILE, RLIMIT_NPROC, getrlimit
from typing import IO, Any

from docker import auth
from docker.errors import APIError, DockerException
from docker.utils import parse_repository_tag

from stackshake.dockerfiles import names
from stackshake.runtimes.docker.engine import error_in
from stackshake.runtimes.docker.logins import registry_of
from stackshake.runtimes.podman.build_log import in_dockers_words
from stackshake.runtimes.podman.spec import spec_of

_LOCAL = "localhost/"
_OURS = re.compile(rf"({names.REPOSITORY}|{names.BASE_REPOSITORY})(:|$)")
# The OCI format has no place for a Dockerfile's SHELL.
_DOCKER_FORMAT = "application/vnd.docker.distribution.manifest.v2+json"


class PodmanApi:
    """Wraps a `docker.APIClient` that is connected to Podman."""

    def __init__(self, client: Any, rootless: bool, building: Path | None = None) -> None:
        """`building` goes with a service that this process started.

        It is a file that lists others' build containers, for as long as a build of ours may run.
        """
        self._client = client
        self._building = building
        self._rootless = rootless

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    @property
    def no_proxy(self) -> str:
        """The hosts that a build keeps away from the proxy, by Podman's own environment."""
        return os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")

    def libpod(self, method: str, path: str, **options: Any) -> Any:
        """The response of Podman's own API."""
        return self._request(method, f"{self._client.base_url}/v4.0.0/libpod/{path}", **options)

    def _request(self, method: str, url: str, **options: Any) -> Any:
        response = self._client.request(method, url, **{"timeout": self._client.timeout, **options})
        try:
            self._client._raise_for_status(response)
        except KeyError:  # a refused push has the fields of an event, and not those of an error
            raise APIError(response.reason, response, error_in(response.json())) from None
        return response

    def create_container(
        self, image: str, command: list[str] | None = None, *, name: str | None = None, **options: Any
    ) -> dict[str, Any]:
        options.pop("use_config_proxy", None)
        config = self._client.create_container_config(image, command, **options)
        spec = spec_of(name, config, self._rootless)
        if self._building and spec["r_limits"]:
            spec["r_limits"] += _own_limits()
        return dict(self.libpod("POST", "containers/create", json=spec).json())

    def containers(self, filters: Mapping[str, Any] | None = None, **options: Any) -> list[dict[str, Any]]:
        """List containers. Podman's own `ancestor` filter would miss one that was made from an id."""
        others = dict(filters or {})
        ancestor = others.pop("ancestor", None)
        found = list(self._client.containers(filters=others, **options))
        if ancestor is None:
            return found
        image = self._client.inspect_image(ancestor)["Id"].removeprefix("sha256:")
        return [container for container in found if container["ImageID"].removeprefix("sha256:") == image]

    def put_archive(self, container: str, path: str, data: Any) -> None:
        """Unpack a tar into a container, without the padding after its end, on which Podman may fail."""
        if isinstance(data, bytes):
            with tarfile.open(fileobj=io.BytesIO(data)) as tar:
                tar.getmembers()
                data = data[: tar.offset + 2 * tarfile.BLOCKSIZE]
        self._client.put_archive(container, path, data)

    def remove_container(self, container: str, **options: Any) -> None:
        """Remove a container with no ten seconds of grace, and those that share its namespaces too."""
        params = {"force": True, "v": options.get("v", False), "timeout": 0, "depend": True}
        self.libpod("DELETE", f"containers/{container}", params=params)

    def create_network(self, name: str, *, internal: bool, labels: Mapping[str, str], **_: Any) -> None:
        """Create a network with no name server: not every host has one, and it would be a way out."""
        usual = self.libpod("GET", "networks/json", params={"filters": '{"name": ["^podman$"]}'}).json()
        options = {
            key: value
            for network in usual
            for key, value in network.get("options", {}).items()
            if key == "mtu"
        }
        network = {"name": name, "driver": "bridge", "internal": internal, "dns_enabled": False}
        self.libpod("POST", "networks/create", json={**network, "labels": labels, "options": options})

    def images(self, *arguments: Any, **options: Any) -> list[dict[str, Any]]:
        images = list(self._client.images(*arguments, **options))
        for image in images:
            image["RepoTags"] = [tag.removeprefix(_LOCAL) for tag in image.get("RepoTags") or ()]
        return images

    def tag(self, image: str, repository: str, tag: str | None = None) -> None:
        self._client.tag(image, _stored_name(repository), tag)

    def import_image_from_data(self, data: IO[bytes], repository: str, tag: str, changes: list[str]) -> str:
        params = {"reference": _stored_name(f"{repository}:{tag}"), "changes": changes}
        headers = {"Content-Type": "application/x-tar"}
        return str(self.libpod("POST", "images/import", params=params, data=data, headers=headers).text)

    def pull(self, name: str, *, platform: str, auth_config: Mapping[str, str], **_: Any) -> Any:
        repository, tag = parse_repository_tag(name)
        params = {"fromImage": repository, "tag": tag or "latest", "platform": platform}
        return self._transfer(
            self._client._url("/images/create"), params, auth_config or _login_in_named_file(name)
        )

    def push(self, repository: str, tag: str | None, *, auth_config: Mapping[str, str], **_: Any) -> Any:
        url = self._client._url("/images/{0}/push", repository)
        login = auth_config or _login_in_named_file(repository)
        if (
            "IdentityToken" in login
        ):  # a push drops it from the header, but finds it in Docker's configuration
            login = {}
        return self._transfer(url, {"tag": tag}, login)

    def _transfer(self, url: str, params: Mapping[str, Any], login: Mapping[str, str]) -> Any:
        """The events of a pull or a push. Without a `login`, Podman looks for one itself."""
        headers = {"X-Registry-Auth": auth.encode_header(dict(login))} if login else {}
        return _events(self._request("POST", url, params=params, headers=headers, stream=True, timeout=None))

    def build(
        self,
        *,
        fileobj: IO[bytes],
        tag: str,
        dockerfile: str = "Dockerfile",
        buildargs: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        platform: str | None = None,
        network_mode: str | None = None,
        **_: Any,
    ) -> Iterator[dict[str, Any]]:
        """The events of a build, in the words of Docker's classic builder."""
        params = {
            "t": _stored_name(tag),
            "dockerfile": json.dumps([dockerfile]),
            "buildargs": json.dumps(buildargs or {}),
            "labels": json.dumps([f"{key}={value}" for key, value in (labels or {}).items()]),
            "platform": platform,
            "outputformat": _DOCKER_FORMAT,
            "pullpolicy": "never",
            **dict.fromkeys(("layers", "rm", "forcerm", "httpproxy"), True),
            **self._build_network(network_mode),
        }
        headers = {"Content-Type": "application/x-tar"}
        options = {"params": params, "data": fileobj, "headers": headers, "stream": True, "timeout": None}
        if self._building and not self._building.exists():
            self._building.write_text(" ".join(self.build_containers()))
        with self.libpod("POST", "build", **options) as response:
            for event in in_dockers_words(_events(response)):
                if self._building and event.keys() & {"error", "aux"}:
                    self._building.unlink(missing_ok=True)
                yield event

    def build_containers(self) -> set[str]:
        """The ids of the containers in which builds run. They have no labels."""
        listed = self.libpod("GET", "containers/json", params={"all": True, "external": True}).json()
        return {container["Id"] for container in listed if container["State"] == "storage"}

    def _build_network(self, mode: str | None) -> dict[str, Any]:
        """A build's network options. Without root it joins no network by name, so it shares a container's."""
        if mode is None:
            return {}
        if mode == "none":
            return {"networkmode": 1, "nsoptions": json.dumps([{"Name": "network"}])}
        members = (
            self._client.inspect_container(member["Id"]) for member in self.containers({"network": mode})
        )
        network = next(member["NetworkSettings"] for member in members if "-wheels-" in member["Name"])
        aliases = network["Networks"][mode]["Aliases"]
        return {
            "networkmode": 2,
            "nsoptions": json.dumps([{"Name": "network", "Path": network["SandboxKey"]}]),
            "extrahosts": json.dumps([f"{alias}:127.0.0.1" for alias in aliases]),
        }


def _own_limits() -> list[dict[str, Any]]:
    """This user's limits. Given any limit, Podman sets others that may be more than a user can have."""
    files, processes = (getrlimit(kind)[1] % 2**64 for kind in (RLIMIT_NOFILE, RLIMIT_NPROC))
    most = {"nofile": files, "nproc": min(processes, int(Path("/proc/sys/kernel/pid_max").read_text()))}
    return [{"type": kind, "soft": limit, "hard": limit} for kind, limit in most.items()]


def _login_in_named_file(image: str) -> Mapping[str, str]:
    """The login in REGISTRY_AUTH_FILE, which the `podman` command reads and its service does not."""
    with suppress(KeyError, OSError, ValueError, TypeError, AttributeError, DockerException):
        stored = json.loads(Path(os.environ["REGISTRY_AUTH_FILE"]).read_bytes())["auths"]
        config = auth.AuthConfig({"auths": auth.AuthConfig.parse_auth(stored)})
        return dict(config.resolve_authconfig(registry_of(image)) or {})
    return {}


def _stored_name(name: str) -> str:
    """An image's name in Podman. Ours get the prefix of `podman build`, and not Docker Hub's."""
    return _LOCAL + name if _OURS.match(name) else name


def _events(response: Any) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in response.iter_lines(chunk_size=None) if line.strip())
