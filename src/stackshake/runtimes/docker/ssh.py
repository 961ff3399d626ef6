"""Connections to an `ssh://` engine, each through one `ssh` whose standard streams are a socket.

The SDK's own start an `ssh` for every call, and read its pipe with a buffer and no time limit.
"""

import re
import socket
import subprocess
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from stackshake.errors import InputError

# Several connections open at once, so nobody can be asked for a password.
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "ServerAliveCountMax=4")


def _destination(url: str) -> list[str]:
    """The arguments of `ssh` that name the URL's host."""
    with suppress(ValueError):
        parts = urlsplit(url)
        user = unquote(parts.username or "")
        plain = re.fullmatch(r"\w[\w.:-]*", parts.hostname or "") and re.fullmatch(r"(\w[\w.@-]*)?", user)
        if plain and not (parts.password or parts.path.strip("/") or parts.query):
            options = ["-l", user] if user else []
            if parts.port:
                options += ["-p", str(parts.port)]
            return [*options, "--", str(parts.hostname)]
    raise InputError("an engine over ssh is named ssh://[USER@]HOST[:PORT], and needs a key or an agent")


def host_name(url: str) -> str:
    """The name of an engine's host. For ssh, the URL may hold an alias from the user's configuration."""
    if url.startswith("ssh://"):
        with suppress(OSError, subprocess.SubprocessError):
            settings = subprocess.run(["ssh", "-G", *_destination(url)], capture_output=True, timeout=20)
            if found := re.search(rb"(?m)^hostname (\S+)", settings.stdout):
                return found[1].decode(errors="replace")
    return urlsplit(url).hostname or ""


class SshAdapter(requests.adapters.HTTPAdapter):
    """A pool of connections that are kept open between calls."""

    def __init__(self, url: str, size: int) -> None:
        super().__init__()
        options = [word for option in _OPTIONS for word in ("-o", option)]
        self._command = ["ssh", "-T", *options, *_destination(url), "docker system dial-stdio"]
        self._processes: dict[subprocess.Popen[bytes], threading.Thread] = {}
        self._complaint = ""
        dial = self._dial

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = dial()
                self.sock.settimeout(self.timeout)

        class Pool(HTTPConnectionPool):
            ConnectionCls = Connection

        self._pool = Pool("localhost", maxsize=size)

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> HTTPConnectionPool:
        return self._pool

    get_connection = get_connection_with_tls_context  # its name before requests 2.32

    def request_url(self, request: requests.PreparedRequest, proxies: object) -> str:
        return request.path_url

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        self._complaint = ""
        try:
            return super().send(request, *arguments, **options)
        except requests.ConnectionError as error:
            for watcher in list(self._processes.values())[-1:]:
                watcher.join(1)
            raise requests.ConnectionError(self._complaint or error) from None

    def _dial(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            try:
                # In a session of its own, as it is still needed for cleaning up after Ctrl-C.
                process = subprocess.Popen(
                    self._command, stdin=end, stdout=end, stderr=subprocess.PIPE, start_new_session=True
                )
            except OSError as error:
                ours.close()
                self._complaint = f"the program ssh cannot be started: {error.strerror}"
                raise
        self._processes[process] = watcher = threading.Thread(target=self._watch, args=[process], daemon=True)
        watcher.start()
        return ours

    def _watch(self, process: "subprocess.Popen[bytes]") -> None:
        said = process.communicate()[1].decode(errors="replace").strip().splitlines()
        if process.returncode > 0 and said:
            self._complaint = said[-1]
        self._processes.pop(process, None)

    def close(self) -> None:
        self._pool.close()
        for process in list(self._processes):
            process.terminate()
