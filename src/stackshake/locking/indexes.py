"""The indexes, proxy and certificates that the user has set for uv or pip.

Only these are taken over. Other settings, such as UV_OVERRIDE or a project's constraints, would change what a
stack means, so uv runs without the user's configuration.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from stackshake.errors import InputError
from stackshake.settings import setting

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEPT_UV_VARIABLES = re.compile(r"UV_(CACHE_DIR|HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|OFFLINE)")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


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

    @property
    def urls(self) -> list[str]:
        return [url for url in (self.default, *self.extra, *self.find_links, self.torch) if url]

    def secrets(self) -> list[str]:
        parts = [urlsplit(url) for url in (*self.urls, self.proxy or "")]
        found = [secret for part in parts if (secret := part.password or part.username) and len(secret) > 3]
        return [*found, *map(unquote, found)]

    def credentials(self, url: str) -> tuple[str, str] | None:
        """Those of the index on the same server as `url`, the one with the longest common path first."""
        wanted = urlsplit(url)
        known = [
            part
            for part in map(urlsplit, self.urls)
            if part.username
            and (part.scheme, part.hostname, part.port) == (wanted.scheme, wanted.hostname, wanted.port)
        ]
        best = max(known, key=lambda part: len(os.path.commonprefix([part.path, wanted.path])), default=None)
        return (unquote(best.username or ""), unquote(best.password or "")) if best else None

    def uv_environment(self, find_links: tuple[str, ...] = ()) -> dict[str, str]:
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or _KEPT_UV_VARIABLES.fullmatch(name)
        }
        ours = {
            "UV_DEFAULT_INDEX": self.default,
            "UV_INDEX": " ".join(self.extra),
            "UV_FIND_LINKS": ",".join((*self.find_links, *find_links)),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "SSL_CERT_FILE": self.ca_bundle,
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        return env | {name: value for name, value in ours.items() if value}


def user_indexes() -> Indexes:
    """uv's settings where it has any index set, else pip's."""
    pip, uv = _pip_settings(), _uv_settings()
    default, extra = _uv_indexes(uv)
    strategy = os.environ.get("UV_INDEX_STRATEGY") or uv.get("index-strategy") or "first-index"
    if not default and not extra and (extra := pip.get("extra-index-url", "").split()):
        strategy = "unsafe-best-match"  # as pip treats several indexes
    links = [*os.environ.get("UV_FIND_LINKS", "").split(","), *uv.get("find-links", [])]
    links += pip.get("find-links", "").split()
    insecure = os.environ.get("UV_INSECURE_HOST", "").split() + uv.get("allow-insecure-host", [])
    ca_bundle = _ca_bundle(pip, for_pip=not default and "index-url" in pip)
    indexes = Indexes(
        default=default or pip.get("index-url"),
        extra=tuple(extra),
        find_links=tuple(link if "://" in link else os.path.abspath(link) for link in links if _usable(link)),
        no_index=bool(uv.get("no-index")) or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        strategy=strategy,
        torch=setting("TORCH_INDEX"),
        insecure_hosts=(*insecure, *pip.get("trusted-host", "").split()),
        ca_bundle=ca_bundle,
        client_cert=os.environ.get("SSL_CLIENT_CERT") or pip.get("client-cert"),
        proxy=pip.get("proxy"),
    )
    try:
        _ = [urlsplit(url).port for url in indexes.urls]
    except ValueError:
        raise InputError("an index URL set for pip or uv is malformed; percent-encode its password") from None
    return indexes


def _usable(link: str) -> bool:
    return "://" in link or os.path.exists(link)


def _ca_bundle(pip: dict[str, str], for_pip: bool) -> str | None:
    general = [os.environ.get(name) for name in _CA_VARIABLES]
    candidates = [pip.get("cert"), *general] if for_pip else [general[0], pip.get("cert"), *general[1:]]
    path = next((os.path.expanduser(path) for path in candidates if path), None)
    if path and not os.path.exists(path):
        raise InputError(f"the CA bundle {path}, set for pip or in the environment, does not exist")
    return path


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_settings() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf"]
    files += [
        _config_home() / "pip/pip.conf",
        Path(sys.prefix, "pip.conf"),
        *([Path(named)] if named else []),
    ]
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if named == os.devnull else files:
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise InputError(f"{file} is not a valid pip configuration") from None
    items = [
        item for name in ("global", "install") if parser.has_section(name) for item in parser.items(name)
    ]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in items if value.strip()}


def _uv_files() -> Iterator[dict[str, Any]]:
    """Most important first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield _toml(Path(named))
    elif os.environ.get("UV_NO_CONFIG", "").lower() not in ("1", "true"):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if project := _toml(folder / "uv.toml") or _toml(folder / "pyproject.toml").get("tool", {}).get(
                "uv"
            ):
                yield project
                break
        yield _toml(_config_home() / "uv/uv.toml")
        yield _toml(Path("/etc/uv/uv.toml"))


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if os.path.isfile(path) else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _uv_settings() -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for file in _uv_files():
        for key, value in (file | file.get("pip", {})).items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
    return merged


def _uv_indexes(uv: dict[str, Any]) -> tuple[str | None, list[str]]:
    def from_variables(*names: str) -> list[str]:
        words = [word for name in names for word in os.environ.get(name, "").split()]
        split = [re.fullmatch(r"(?:([\w.-]+)=)?(.+)", word) for word in words]
        return [_with_credentials(found[2], found[1]) for found in split if found]

    def from_files(default: bool) -> list[str]:
        tables = [table for table in uv.get("index", []) if "url" in table and not table.get("explicit")]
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
