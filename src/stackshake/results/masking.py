"""Masking the secrets in a whole cell, while its ids, hashes and versions stay exact."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stackshake.catalogue.variables import hidden_values, shown_env
from stackshake.results.model import DEEPEST, TOO_DEEP, Cell, CellSide
from stackshake.util.redact import MASK, is_secret_name, redact

# A weak secret ("python", "123456") may occur inside these by chance, and masking it would break the record.
_NAMES = {"kind", "id", "verdict", "trainer", "server", "stack", "accelerator", "topology", "runtime", "arch"}
_NAMES |= {"name", "status", "failure", "probe", "blocked_by", "inputs", "key", "lock", "image", "time"}
_NAMES |= {"setup", "kept", "image_name", "machine", "host", "env", "installed"}
_NAME = re.compile(r"[\w.+:-]*")
_BY_DIGEST = re.compile(r"[\w.:/-]+@sha256:[0-9a-f]{64}")
_VARIABLES = {"env", "settings"}
_VERSION_TABLES = {"versions", "packages", "replaced"}
_VERSION = re.compile(r"(?:[\w.\[\],-]+[=<>~!]=?)?\d+(?:\.[\w.+!*-]+)?")


def masked(cell: Cell, secrets: Sequence[str] = ()) -> Cell:
    """The cell with its secrets masked.

    `secrets` are further values to hide, such as those of an `env` that is already masked.
    """
    return masker(secrets)(cell)


def masker(given: Sequence[str] = ()) -> Callable[[Cell], Cell]:
    """A function that masks many cells, and searches text that they repeat only once."""
    hide = functools.lru_cache(maxsize=4096)(redact)

    def mask(cell: Cell) -> Cell:
        secrets = list(given)
        for side in cell.sides.values():
            if isinstance(env := side.entry.get("env"), Mapping):
                secrets += hidden_values(env)
        hidden = tuple(secrets)
        result: Cell = _walk(cell, lambda text: text and hide(text, hidden))
        return result

    return mask


def masked_entry(entry: Mapping[str, object]) -> Mapping[str, object]:
    """A stack's entry as a result holds it."""
    cell = Cell(kind="stack", id="", verdict="untested", sides={"stack": CellSide(stack="", entry=entry)})
    return masked(cell).sides["stack"].entry


def _walk(value: Any, hide: Callable[[str], str], versions: bool = False, depth: int = 0) -> Any:
    if isinstance(value, str):
        return value if versions and _VERSION.fullmatch(value) else hide(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if depth >= DEEPEST and isinstance(value, list | tuple | Mapping):
        return TOO_DEEP
    if isinstance(value, list | tuple):
        items = [_walk(item, hide, versions, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {name: _entry(str(name), item, hide, versions, depth + 1) for name, item in value.items()}
    if dataclasses.is_dataclass(value):
        kind: Any = type(value)
        return kind(**{name: _field(name, item, hide) for name, item in vars(value).items()})
    return value


def _field(name: str, value: object, hide: Callable[[str], str]) -> Any:
    if not value or (name in _NAMES and isinstance(value, str) and _NAME.fullmatch(value)):
        return value
    if name == "direct" and isinstance(value, Mapping) and _are_names(list(value.values())):
        return value
    if name == "blames" and _are_names(value):
        return value
    if name in ("image", "image_name") and isinstance(value, str) and _BY_DIGEST.fullmatch(value):
        return value
    return _walk(value, hide, name in _VERSION_TABLES)


def _are_names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, str) and _NAME.fullmatch(item) for item in value
    )


def _entry(name: str, value: object, hide: Callable[[str], str], versions: bool, depth: int) -> Any:
    if not versions and isinstance(value, str | int) and is_secret_name(name):
        return MASK
    if name in _VARIABLES and not versions and isinstance(value, Mapping):
        return shown_env(value)
    if name == "imported" and _are_names(value):
        return value
    return _walk(value, hide, versions or name in _VERSION_TABLES, depth)
