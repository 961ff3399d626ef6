"""pip's and uv's settings, found and merged in the order in which those tools do it."""

import configparser
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stackshake.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ETC = Path("/etc")
_UV_TEXTS = ("index-url", "index-strategy", "http-proxy", "https-proxy")
_UV_LISTS = ("extra-index-url", "find-links", "allow-insecure-host", "no-proxy")


def pip_settings() -> dict[str, str]:
    """pip's settings, by its options' names, such as index-url. PIP_* variables win over files."""
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_files():
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(f"{file} is not a valid pip configuration") from None
    items = [
        item for name in ("global", "install") if parser.has_section(name) for item in parser.items(name)
    ]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value.strip() for name, value in items if value.strip()}


def uv_settings() -> dict[str, Any]:
    """The settings in uv's files. Lists are joined; otherwise the most important file wins."""
    merged: dict[str, Any] = {}
    for file in _uv_files():
        for key, value in file.items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
    return merged


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _system_folders() -> list[Path]:
    return [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or f"{_ETC}/xdg").split(os.pathsep)]


def _pip_files() -> list[Path]:
    """Most important last."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = [*(folder / "pip/pip.conf" for folder in _system_folders()), _ETC / "pip.conf"]
    site = Path(sys.prefix, "pip.conf")
    if os.path.exists(named):
        return [*system, site, Path(named)]
    return [*system, Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf", site]


def _uv_files() -> Iterator[dict[str, Any]]:
    """Most important first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield _uv_file(Path(named)) or {}
    elif os.environ.get("UV_NO_CONFIG", "").lower() not in ("1", "true", "yes", "on"):
        folders = (Path.cwd(), *Path.cwd().parents)
        yield _first(folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
        yield _uv_file(_config_home() / "uv/uv.toml") or {}
        yield _first(folder / "uv/uv.toml" for folder in (*_system_folders(), _ETC))


def _first(paths: Iterator[Path]) -> dict[str, Any]:
    return next((found for found in map(_uv_file, paths) if found is not None), {})


def _uv_file(path: Path) -> dict[str, Any] | None:
    """The settings that concern indexes, or None where the file holds nothing for uv."""
    if not os.path.isfile(path):
        return None
    try:
        table: Any = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if path.name == "pyproject.toml":
        tools = table.get("tool")
        table = tools.get("uv") if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        return None
    if isinstance(table.get("pip"), dict):
        table |= table["pip"]
    known = {key: table[key] for key in (*_UV_TEXTS, *_UV_LISTS, "index", "no-index") if key in table}
    for key, value in known.items():
        if not _well_typed(key, value):
            raise InputError(f"{path}: {key} is not of the type that uv takes")

    def beside(place: str) -> str:
        return place if "://" in place else str(path.parent / os.path.expanduser(place))

    known["find-links"] = [beside(link) for link in known.get("find-links", [])]
    known["index"] = [index | {"url": beside(index["url"])} for index in known.get("index", [])]
    return known


def _well_typed(key: str, value: object) -> bool:
    if key in _UV_TEXTS:
        return isinstance(value, str)
    if key == "no-index":
        return isinstance(value, bool)
    if not isinstance(value, list):
        return False
    if key == "index":
        return all(
            isinstance(index, dict)
            and isinstance(index.get("url"), str)
            and isinstance(index.get("name", ""), str)
            for index in value
        )
    return all(isinstance(item, str) for item in value)
