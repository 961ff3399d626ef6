"""Debian's docker-registry with a password, on the loopback of this machine and of the tests' own engines."""

import base64
import json
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from engines import eventually
from sites import lacking

USER, PASSWORD = "shaker", "open/sesame 0815"
_HTPASSWD = "shaker:$2y$04$wuK5mbYAEUu6Y2uZbQdpC.b/AmaNDdjMx8FVna7xmc/W6aGRG3JiO\n"
_BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_MANIFESTS = (
    "application/vnd.docker.distribution.manifest.v2+json, application/vnd.oci.image.manifest.v1+json"
)


class OwnRegistry:
    """One store of images, served at `host` here and in each of the named network namespaces.

    Engines take a registry on loopback without TLS. `env` points Docker's configuration at its login.
    """

    def __init__(self, *namespaces):
        if not shutil.which("docker-registry"):
            lacking("this needs docker-registry")
        self._namespaces = namespaces
        self._processes = []

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="shakereg"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        (self.folder / "htpasswd").write_text(_HTPASSWD)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "http": {"addr": self.host, "secret": "of the tests"},
            "auth": {"htpasswd": {"realm": "tests", "path": str(self.folder / "htpasswd")}},
        }
        (self.folder / "registry.yml").write_text(json.dumps(settings))
        (self.folder / "client").mkdir()
        (self.folder / "client/config.json").write_text(json.dumps({"auths": {self.host: {"auth": _BASIC}}}))
        self.env = {"DOCKER_CONFIG": str(self.folder / "client")}
        self.login = {"username": USER, "password": PASSWORD}
        try:
            for namespace in (None, *self._namespaces):
                self.serve_in(namespace)
        except BaseException:
            self.__exit__()
            raise
        return self

    def serve_in(self, namespace):
        enter = ["nsenter", f"--net=/run/netns/{namespace}"] if namespace else []
        command = ["setpriv", "--pdeathsig=TERM", *enter, "docker-registry", "serve", "registry.yml"]
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        self._processes.append(process)
        eventually(lambda: "listening on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def get(self, path):
        """The JSON at a path below /v2/."""
        headers = {"Authorization": f"Basic {_BASIC}", "Accept": _MANIFESTS}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"http://{self.host}/v2/{path}", headers=headers)) as reply:
            return json.load(reply)

    def config_of(self, reference):
        """The configuration of `HOST/REPOSITORY@DIGEST`, with its labels and layers."""
        repository, digest = reference.removeprefix(f"{self.host}/").split("@")
        return self.get(
            f"{repository}/blobs/{self.get(f'{repository}/manifests/{digest}')['config']['digest']}"
        )

    def __exit__(self, *error):
        for process in self._processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
