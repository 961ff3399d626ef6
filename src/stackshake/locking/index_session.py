"""HTTP requests to the user's indexes, with their logins, proxy and certificates."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from stackshake.errors import RunnerError
from stackshake.locking.indexes import Indexes
from stackshake.util.redact import redact

if TYPE_CHECKING:
    import requests

CONNECTIONS = 16
TIMEOUT = (4.0, 15.0)  # seconds to connect, and of silence
_ATTEMPTS = 3
_PAUSE = 0.2
_FAILURES_WHEN_DOWN = 3  # requests in a row that fail for good, after which a server is asked no more
_CHUNK = 1 << 18

_Result = TypeVar("_Result")


class IndexUnavailable(RunnerError):
    """An index gave no usable answer, or may not be asked. That says nothing of what it holds."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Traffic:
    """How many requests were made, and how many bytes of content they brought."""

    requests: int = 0
    bytes: int = 0


class IndexSession:
    """Connections to the indexes, for use from any thread. Offline, every request is refused."""

    def __init__(self, indexes: Indexes, *, offline: bool = False) -> None:
        self.indexes, self.offline = indexes, offline
        self.traffic = Traffic()
        self._lock = threading.Lock()
        self._http: requests.Session | None = None
        self._failures = Counter[str]()
        self._last_failure: dict[str, str] = {}

    def request(
        self, method: str, url: str, headers: dict[str, str], timeout: tuple[float, float]
    ) -> "requests.Response":
        """One attempt, whose body is still to be read. Raises the exceptions of `requests`."""
        import requests

        indexes, parts = self.indexes, urlsplit(url)
        with self._lock:
            self.traffic.requests += 1
            if not self._http:
                self._http = requests.Session()
                for scheme in ("http://", "https://"):
                    self._http.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * CONNECTIONS))
        insecure = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(indexes.insecure_hosts)
        login = indexes.credentials(url)
        proxy = indexes.proxy
        if proxy and requests.utils.should_bypass_proxies(url, indexes.no_proxy):
            proxy = None
        reply = self._http.request(
            method,
            url,
            headers=headers,
            auth=login and requests.auth.HTTPBasicAuth(login[0].encode(), login[1].encode()),
            verify=False if insecure else indexes.ca_bundle or True,
            cert=indexes.client_cert,
            proxies={"http": proxy, "https": proxy} if proxy else None,
            stream=True,
            timeout=timeout,
        )
        if not reply.ok:
            reply.close()
            reply.raise_for_status()
        return reply

    def get(
        self, url: str, what: str, headers: dict[str, str], receive: "Callable[[requests.Response], _Result]"
    ) -> _Result:
        """What `receive` makes of the reply. Raises IndexUnavailable, after retries where they may help."""
        if self.offline:
            raise IndexUnavailable(f"{what} is not in the cache, and no index is asked when offline")
        import requests

        server = urlsplit(url).netloc.rpartition("@")[2]
        for attempt in range(_ATTEMPTS):
            if self._failures[server] >= _FAILURES_WHEN_DOWN:
                raise IndexUnavailable(f"the package index at {server} is down: {self._last_failure[server]}")
            time.sleep(_PAUSE * attempt)
            try:
                with self.request("GET", url, headers, TIMEOUT) as reply:
                    result = receive(reply)
                self._failures[server] = 0
                return result
            except requests.RequestException as error:
                status = error.response.status_code if error.response is not None else None
                self._last_failure[server] = why = _reason(error, status)
                if status and status < 500 and status not in (408, 429):
                    raise IndexUnavailable(self._message(server, what, why), status) from None
                if why == _SILENT:
                    break
        with self._lock:
            self._failures[server] += 1
        raise IndexUnavailable(self._message(server, what, why), status)

    def _message(self, server: str, what: str, why: str) -> str:
        return redact(f"the package index at {server} failed for {what}: {why}", self.indexes.secrets())

    def copy(self, reply: "requests.Response", write: Callable[[bytes], object], limit: int) -> int:
        """Pass a reply's body to `write`, and return its length."""
        length = 0
        for chunk in reply.iter_content(_CHUNK):
            length += len(chunk)
            with self._lock:
                self.traffic.bytes += len(chunk)
            if length > limit:
                raise IndexUnavailable(f"the package index sent more than the {limit:,} bytes expected")
            write(chunk)
        return length


_SILENT = "it did not answer in time"


def _reason(error: Exception, status: int | None) -> str:
    """Why a request failed, without its URL, of which the path and the query may hold a token."""
    import requests

    if status:
        return f"it answered {status}" + (", so it wants another login" if status in (401, 403) else "")
    if isinstance(error, requests.Timeout) or "timed out" in str(error):
        return _SILENT
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted, or TLS failed; SSL_CERT_FILE names a CA bundle"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy cannot be reached, or refuses"
    if isinstance(error, requests.ConnectionError):
        return "it cannot be reached"
    return f"its answer was broken ({type(error).__name__})"
