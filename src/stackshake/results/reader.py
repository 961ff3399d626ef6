"""From JSON that anyone may have written to cells. Only the fields that every reader needs are required."""

import json
import math
from dataclasses import replace
from typing import Any

from stackshake.errors import InputError, RunnerError
from stackshake.results.model import DEEPEST, FORMAT, TOO_DEEP, Cell
from stackshake.util.text import line

_LARGEST_NUMBER = 1e15


class Damage(ValueError):
    """What is wrong with a document or a cell."""


def read_document(content: bytes, name: str) -> tuple[list[Cell], list[str]]:
    """The sound cells of a results document, and what is wrong with the rest."""
    try:
        items = _items(content, name)
    except Damage as damage:
        return [], [str(damage)]
    cells, problems = [], []
    for number, item in enumerate(items, 1):
        try:
            cells.append(_read_cell(item))
        except Damage as damage:
            problems.append(f"cell {number}: {damage}")
    return cells, problems


def _items(content: bytes, name: str) -> list[object]:
    if not content.strip():
        raise Damage("the file is empty")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Damage(f"not JSON: {error}") from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, bool) or not isinstance(version, int | float) or not version >= 1:
        raise Damage('not a results document: it has no "format" number')
    if version > FORMAT:
        raise InputError(
            f"{name}: results format {version} is newer than this stackshake reads ({FORMAT}); "
            "upgrade stackshake"
        )
    cells = document.get("cells")
    if not isinstance(cells, list):
        raise Damage("cells must be a list")
    return cells


def _read_cell(item: object) -> Cell:
    try:
        import msgspec
    except ModuleNotFoundError:  # in a bare checkout
        raise RunnerError("reading results needs msgspec: pip install msgspec") from None
    try:
        cell = msgspec.convert(_lenient_cell(item), Cell)
    except msgspec.ValidationError as error:
        raise Damage(line(str(error), 200)) from None
    if cell.kind == "pair":
        trainer, _, server = cell.id.partition("+")
        cell = replace(cell, trainer=cell.trainer or trainer, server=cell.server or server)
        if not (cell.trainer and cell.server):
            raise Damage("a pair needs a trainer and a server")
    if not cell.id:
        raise Damage("id is empty")
    if not all(probe.name for probe in cell.probes):
        raise Damage("a probe's name is empty")
    return cell


def _lenient_cell(item: object) -> object:
    """The cell in the model's own form, where another writer took a liberty. The rest is left to msgspec."""
    if not isinstance(item, dict):
        return item
    parts: dict[str, object] = {"hardware": _lenient_hardware(_plain(item.get("hardware")))}
    if isinstance(probes := item.get("probes"), list):
        parts["probes"] = [_record(probe) for probe in probes]
    if isinstance(predictions := item.get("predictions"), list):
        parts["predictions"] = [_lenient_prediction(prediction) for prediction in predictions]
    if isinstance(sides := item.get("sides"), dict):
        parts["sides"] = {_plain(role): _record(side, stack="") for role, side in sides.items()}
    return _record({name: value for name, value in item.items() if name not in parts}) | parts


def _lenient_prediction(item: object) -> object:
    return _record(item if isinstance(item, dict) else {"detail": item}, probe="", failure="", detail="")


def _lenient_hardware(item: object) -> object:
    if not item:
        return {}
    if isinstance(item, dict) and item.keys() & {"arch", "accelerator", "model"}:
        hardware = _record(item)
        if hardware.get("model") and not hardware.get("accelerator"):
            hardware["accelerator"] = "unknown"
        return hardware
    # Another writer's description is kept as a name, so that it stays apart from other hardware.
    name = item if isinstance(item, str) else json.dumps(item, sort_keys=True)
    return {"accelerator": "unknown", "model": name}


def _record(item: object, **defaults: str) -> Any:
    """An object's fields, where null means "not given", and a version may be a number."""
    if not isinstance(item, dict):
        return item
    fields: dict[str, Any] = dict(defaults)
    for name, value in item.items():
        if name in ("versions", "packages", "replaced") and isinstance(value, dict):
            value = {
                package: str(version) if isinstance(version, int | float) else version
                for package, version in value.items()
                if version is not None
            }
        if name in ("seconds", "count") and isinstance(value, int | float):
            value = value if abs(value) < _LARGEST_NUMBER else None
        if value is not None:
            fields[_plain(name)] = _plain(value)
    return fields


def _plain(value: object, depth: int = 0) -> Any:
    """Free-form data, reduced to what can be written again as strict JSON."""
    if isinstance(value, str):
        # JSON allows lone surrogates.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if depth >= DEEPEST and isinstance(value, dict | list):
        return TOO_DEEP
    if isinstance(value, dict):
        if set(map(type, value.values())) == {str} and "".join([*value, *value.values()]).isascii():
            return value  # as the long lists of packages are
        return {_plain(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
