"""The indexes, proxy and certificates that the user has set for uv or pip.

Only these are taken over. Other settings, such as UV_OVERRIDE or a project's constraints, would change what a
stack means, so uv runs without the user's configuration.
"""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from stackshake.errors import InputError
from stackshake.inputs.model import EnvironmentFile, Index, expanded
from stackshake.locking.config_files import pip_settings, uv_settings
from stackshake.locking.lockfile import Target
from stackshake.matrix.values import package_name
from stackshake.settings import setting

_KEPT_UV_VARIABLES = re.compile(r"UV_(HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|OFFLINE)")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_SYSTEM_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_PATH_VARIABLES = ("NETRC", "TMPDIR")


@dataclass(frozen=True, kw_only=True, repr=False)
class Indexes:
    """URLs here may hold credentials: they go to uv's environment and to HTTP requests, nowhere else."""

    default: str | None = None
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    strategy: str = "first-index"
    torch: str | None = None  # holds one folder for each build of torch: cpu, cu126
    insecure_hosts: tuple[str, ...] = ()
    ca_bundle: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    no_proxy: str | None = None
    direct: tuple[str, ...] = ()  # single files and repositories, here for their credentials
    pinned: Mapping[str, Index] = field(default_factory=dict)  # the only index of a package, by its name

    def with_file(self, file: EnvironmentFile | None, target: Target) -> "Indexes":
        """These indexes with those that a file names, under the rules of that file's installer."""
        if not file:
            return self
        own, lines = file.indexes, (*file.requirements, *file.constraints, *file.overrides)
        lines = tuple(line for line in lines if line.applies(target.python, target.arch))
        names = dict(own.names)

        def with_login(url: str) -> str:
            return self._with_known_login(_with_credentials(expanded(url), names.get(url)))

        extra = tuple(map(with_login, own.extra))
        return replace(
            self,
            default=with_login(own.default) if own.default else self.default,
            extra=tuple(dict.fromkeys((*extra, *self.extra))),
            find_links=(*self.find_links, *map(expanded, own.find_links)),
            no_index=self.no_index or own.no_index,
            strategy=own.strategy if extra else self.strategy,
            insecure_hosts=(*self.insecure_hosts, *own.trusted_hosts),
            direct=tuple(expanded(line.url) for line in lines if line.url),
            pinned={
                line.name: replace(line.index, url=with_login(line.index.url)) for line in lines if line.index
            },
        )

    def decides(self, requirement: str) -> bool:
        """Whether a requirement must be met from its package's own index."""
        return package_name(requirement) in self.pinned and " @ " not in requirement

    @property
    def pinned_names(self) -> dict[Index, str]:
        """The name by which uv knows each index that a package is pinned to."""
        return {index: f"pinned{number}" for number, index in enumerate(dict.fromkeys(self.pinned.values()))}

    def _with_known_login(self, url: str) -> str:
        parts = urlsplit(url)
        if parts.username or not (login := self.credentials(url)):
            return url
        return parts._replace(
            netloc=f"{quote(login[0], safe='')}:{quote(login[1], safe='')}@{parts.netloc}"
        ).geturl()

    @property
    def urls(self) -> list[str]:
        pinned = (index.url for index in self.pinned_names)
        urls = (self.default, *self.extra, *pinned, *self.find_links, self.torch, *self.direct)
        return [url for url in urls if url]

    def secrets(self) -> list[str]:
        parts = [urlsplit(url) for url in (*self.urls, self.proxy or "")]
        found = [secret for part in parts if (secret := part.password or part.username) and len(secret) > 3]
        return [*found, *map(unquote, found)]

    def credentials(self, url: str) -> tuple[str, str] | None:
        """The login of the index on the same server as `url` that has the longest path in common with it."""
        wanted = urlsplit(url)
        known = [
            part
            for part in map(urlsplit, self.urls)
            if part.username
            and (part.scheme, part.hostname, part.port) == (wanted.scheme, wanted.hostname, wanted.port)
        ]
        path = wanted.path or "/"
        best = max(known, key=lambda part: len(posixpath.commonpath([part.path or "/", path])), default=None)
        return (unquote(best.username or ""), unquote(best.password or "")) if best else None

    def uv_environment(self, find_links: tuple[str, ...] = ()) -> dict[str, str]:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or _KEPT_UV_VARIABLES.fullmatch(name)
        }
        # uv runs in another folder.
        env |= {name: _absolute(env[name]) for name in _PATH_VARIABLES if env.get(name)}
        ca_folder = self.ca_bundle and os.path.isdir(self.ca_bundle)
        ours = {
            "UV_DEFAULT_INDEX": self.default,
            "UV_INDEX": " ".join(self.extra),
            "UV_FIND_LINKS": ",".join((*self.find_links, *find_links)),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "SSL_CERT_DIR" if ca_folder else "SSL_CERT_FILE": self.ca_bundle,
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
            "NO_PROXY": self.no_proxy,
            "GIT_TERMINAL_PROMPT": "0",
        }
        for index, name in self.pinned_names.items():
            parts = urlsplit(index.url)
            ours[f"UV_INDEX_{name.upper()}_USERNAME"] = unquote(parts.username or "")
            ours[f"UV_INDEX_{name.upper()}_PASSWORD"] = unquote(parts.password or "")
        return env | {name: value for name, value in ours.items() if value}


def without_login(url: str) -> str:
    host = urlsplit(url).netloc
    return url.replace(host, host.rpartition("@")[2], 1)


def user_indexes() -> Indexes:
    """uv's settings where it has any index set, else pip's."""
    try:
        indexes = _combined(pip_settings(), uv_settings())
        _ = [urlsplit(url).port for url in (*indexes.urls, indexes.proxy or "")]
    except ValueError:
        raise InputError(
            "an index or proxy URL set for pip or uv is malformed; percent-encode its password"
        ) from None
    return indexes


def _combined(pip: dict[str, str], uv: dict[str, Any]) -> Indexes:
    default, extra = _uv_indexes(uv)
    strategy = os.environ.get("UV_INDEX_STRATEGY") or uv.get("index-strategy") or "first-index"
    if not default and not extra and (extra := pip.get("extra-index-url", "").split()):
        strategy = "unsafe-best-match"  # as pip treats several indexes
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", [])]
    links += [table["url"] for table in uv.get("index", []) if table.get("format") == "flat"]
    links = [_absolute(link) for link in (*links, *pip.get("find-links", "").split()) if link]
    insecure = os.environ.get("UV_INSECURE_HOST", "").split() + uv.get("allow-insecure-host", [])
    insecure += pip.get("trusted-host", "").split()
    client_cert = os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert")
    proxy = uv.get("https-proxy") or uv.get("http-proxy") or pip.get("proxy")
    index = default or pip.get("index-url")
    return Indexes(
        default=index and _absolute(index),
        extra=tuple(map(_absolute, extra)),
        find_links=tuple(link for link in links if "://" in link or os.path.exists(link)),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        strategy=strategy,
        torch=setting("TORCH_INDEX"),
        insecure_hosts=tuple(host.rpartition("://")[2].rstrip("/") for host in insecure),
        ca_bundle=_ca_bundle(pip, for_pip=not default and "index-url" in pip),
        client_cert=client_cert and _absolute(client_cert),
        proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
        no_proxy=",".join(uv.get("no-proxy", [])) or None,
    )


def _absolute(place: str) -> str:
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))


def _ca_bundle(pip: dict[str, str], for_pip: bool) -> str | None:
    general = [os.environ.get(name) for name in _CA_VARIABLES]
    candidates = [pip.get("cert"), *general] if for_pip else [general[0], pip.get("cert"), *general[1:]]
    path = next((_absolute(path) for path in candidates if path), None)
    if path and not os.path.exists(path):
        raise InputError(f"the CA bundle {path}, set for pip or in the environment, does not exist")
    # pip trusts the system's store without being told to; uv and requests do not.
    return path or next(
        filter(os.path.exists, (os.environ.get("SSL_CERT_DIR", ""), *_SYSTEM_CA_BUNDLES)), None
    )


def _uv_indexes(uv: dict[str, Any]) -> tuple[str | None, list[str]]:
    def from_variables(*names: str) -> list[str]:
        words = [word for name in names for word in os.environ.get(name, "").split()]
        split = [re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in words]
        return [_with_credentials(found[2], found[1]) for found in split if found]

    def from_files(default: bool) -> list[str]:
        tables = [table for table in uv.get("index", []) if not table.get("explicit")]
        tables = [table for table in tables if table.get("format") != "flat"]
        return [
            _with_credentials(t["url"], t.get("name")) for t in tables if t.get("default", False) == default
        ]

    defaults = [*from_variables("UV_DEFAULT_INDEX", "UV_INDEX_URL"), *from_files(True), uv.get("index-url")]
    extra = [*from_variables("UV_INDEX", "UV_EXTRA_INDEX_URL"), *from_files(False)]
    return defaults[0], extra + uv.get("extra-index-url", [])


def _with_credentials(url: str, name: str | None) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (
        quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")
    )
    if not name or not (user or password):
        return url
    parts = urlsplit(url)
    login = f"{user or parts.username or '__token__'}:{password or parts.password or ''}"
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()
