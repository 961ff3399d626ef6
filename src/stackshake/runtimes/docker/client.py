"""The SDK's client for an engine, whether that is reached by a socket, by TLS or by ssh."""

import os
from typing import Any

import docker
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.utils import kwargs_from_env

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.docker.ssh import SshAdapter

GREETING_DEADLINE = 20
_CONNECTIONS = 32


class EngineClient(docker.APIClient):
    """A client that takes nothing from the user's settings that is not meant for this engine."""

    def __init__(self, endpoint: str, tls: Any, ssh: SshAdapter | None, version: str) -> None:
        url = "unix://ssh" if ssh else endpoint
        super().__init__(url, version, GREETING_DEADLINE, tls, max_pool_size=_CONNECTIONS)
        if ssh:
            self.mount("http+docker://", ssh)

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        # REQUESTS_CA_BUNDLE, which is set for a package index, would replace the engine's own authority.
        return super().merge_environment_settings(url, proxies, stream, self.verify, cert)

    def _set_auth_headers(self, headers: object) -> None:
        """Send no login with a build, whose bases are pulled beforehand.

        The SDK would ask every credential helper about every registry, and stop at one that fails.
        """

    @property
    def no_proxy(self) -> str:
        """The hosts that Docker's client settings keep away from the proxy."""
        return str(getattr(self, "_proxy_configs", {}).get("no_proxy") or "")


def locate(where: str | None) -> tuple[str, Any]:
    """The URL and the TLS settings of an engine. By default, of the one that `docker` uses."""
    where = where or os.environ.get("DOCKER_HOST")
    try:
        if where and "://" in where:
            return where, where.startswith(("tcp:", "http")) and kwargs_from_env().get("tls", False)
        context = docker.ContextAPI.get_context(where or os.environ.get("DOCKER_CONTEXT"))
    except docker.errors.DockerException as error:
        raise RunnerError(f"cannot read Docker's contexts or certificates: {error}") from None
    if context is None:
        raise InputError(
            f"{where or 'DOCKER_CONTEXT'!r} is neither a Docker context nor a URL such as ssh://user@host"
        )
    return str(context.Host), context.TLSConfig or False


def connect(endpoint: str, tls: Any) -> EngineClient:
    """A client that speaks the engine's own version of the API."""
    ssh = SshAdapter(endpoint, _CONNECTIONS) if endpoint.startswith("ssh://") else None
    try:
        # Left to itself, the SDK would ask for the version before the client is set up.
        first = EngineClient(endpoint, tls, ssh, MINIMUM_DOCKER_API_VERSION)
    except (docker.errors.InvalidConfigFile, ValueError, AttributeError, TypeError):
        raise RunnerError(f"{endpoint} is no engine's URL, or Docker's config.json is damaged") from None
    try:
        client = EngineClient(endpoint, tls, ssh, first.version(api_version=False).get("ApiVersion", ""))
        if ssh:
            del first.adapters["http+docker://"]
        return client
    finally:
        first.close()
