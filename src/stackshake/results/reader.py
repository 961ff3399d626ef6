"""From JSON that anyone may have written to cells. Only the fields that every reader needs are required."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from stackshake.errors import InputError
from stackshake.results.model import (
    DEEPEST,
    FORMAT,
    TOO_DEEP,
    Cell,
    Hardware,
    Prediction,
    ProbeResult,
    Side,
    Status,
    Verdict,
)

KINDS = ("stack", "pair", "drill")
_T = TypeVar("_T")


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
            cells.append(read_cell(item))
        except Damage as damage:
            problems.append(f"cell {number}: {damage}")
    return cells, problems


def _items(content: bytes, name: str) -> list[object]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Damage(f"not JSON: {error}" if content.strip() else "the file is empty") from None
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, bool) or not isinstance(version, int | float) or not version >= 1:
        raise Damage('not a results document: it has no "format" number')
    if version > FORMAT:
        raise InputError(
            f"{name}: results format {version} is newer than this stackshake reads ({FORMAT}); "
            "upgrade stackshake"
        )
    return _expect(document.get("cells"), list, "cells")


def read_cell(item: object) -> Cell:
    fields = _expect(item, dict, "the cell")
    kind: Any = _choice(fields, "kind", KINDS)
    verdict: Any = _choice(fields, "verdict", get_args(Verdict))
    cell_id = _name(fields, "id")
    trainer = server = None
    if kind == "pair":
        left, _, right = cell_id.partition("+")
        sides = {"trainer": fields.get("trainer") or left, "server": fields.get("server") or right}
        trainer, server = _name(sides, "trainer"), _name(sides, "server")
    return Cell(
        kind=kind,
        id=cell_id,
        verdict=verdict,
        trainer=trainer or _text(fields, "trainer") or None,
        server=server or _text(fields, "server") or None,
        cached=fields.get("cached") is True,
        versions=_versions(fields, "versions"),
        probes=_each(fields, "probes", _probe),
        predictions=_each(fields, "predictions", _prediction),
        notes=_each(fields, "notes", lambda note: _string(note, "a note")),
        known=_text(fields, "known") or None,
        sides={_string(role, "a role"): _side(side) for role, side in _object(fields, "sides").items()},
        topology=_text(fields, "topology") or None,
        hardware=_hardware(fields.get("hardware")),
        seconds=_number(fields, "seconds"),
        accelerator=_text(fields, "accelerator"),
        detail=_text(fields, "detail"),
        log=_text(fields, "log"),
        inputs=_text(fields, "inputs"),
        key=_text(fields, "key"),
        command=_text(fields, "command"),
        time=_text(fields, "time"),
        setup=_text(fields, "setup"),
        kept=_text(fields, "kept") or None,
    )


def _probe(item: object) -> ProbeResult:
    fields = _expect(item, dict, "a probe")
    status: Any = _choice(fields, "status", get_args(Status))
    return ProbeResult(
        name=_name(fields, "name"),
        status=status,
        seconds=_number(fields, "seconds"),
        failure=_text(fields, "failure") or None,
        detail=_text(fields, "detail"),
        log=_text(fields, "log"),
        blocked_by=_text(fields, "blocked_by") or None,
        flaky=fields.get("flaky") is True,
        known=_text(fields, "known") or None,
        data=_plain(_object(fields, "data")),
    )


def _prediction(item: object) -> Prediction:
    fields = item if isinstance(item, dict) else {"detail": item}
    return Prediction(**{name: _text(fields, name) for name in ("probe", "failure", "detail", "fix")})


def _side(item: object) -> Side:
    fields = _expect(item, dict, "a side")
    return Side(
        stack=_text(fields, "stack"),
        entry=_plain(_object(fields, "entry")),
        versions=_versions(fields, "versions"),
        packages=_versions(fields, "packages"),
        runtime=_text(fields, "runtime"),
        lock=_text(fields, "lock") or None,
        image=_text(fields, "image") or None,
        base=_text(fields, "base") or None,
        replaced=_versions(fields, "replaced"),
        node=_text(fields, "node") or None,
        image_name=_text(fields, "image_name") or None,
    )


def _hardware(item: object) -> Hardware:
    if not item:
        return Hardware()
    if not isinstance(item, dict) or not item.keys() & {"arch", "accelerator", "model"}:
        # Another writer's description: it is kept as a name, so that it stays apart from other hardware.
        name = _plain(item) if isinstance(item, str) else json.dumps(_plain(item), sort_keys=True)
        return Hardware(accelerator="unknown", model=name)
    model = _text(item, "model")
    return Hardware(
        arch=_text(item, "arch"),
        accelerator=_text(item, "accelerator") or ("unknown" if model else None),
        model=model,
        count=int(_number(item, "count")),
        driver=_text(item, "driver"),
    )


def _expect(value: object, kind: type[_T], name: str) -> _T:
    if not isinstance(value, kind):
        wanted = {dict: "an object", list: "a list", str: "text"}
        raise Damage(f"{name} must be {wanted[kind]}")  # type: ignore[index]
    return value


def _string(value: object, name: str) -> str:
    text = _expect(value, str, name)
    return text if text.isascii() else text.encode(errors="replace").decode()  # JSON allows lone surrogates


def _text(fields: Mapping[str, object], name: str) -> str:
    value = fields.get(name)
    return "" if value is None else _string(value, name)


def _name(fields: Mapping[str, object], name: str) -> str:
    if not (text := _text(fields, name)):
        raise Damage(f"{name} is missing")
    return text


def _choice(fields: Mapping[str, object], name: str, choices: tuple[str, ...]) -> str:
    if (text := _name(fields, name)) not in choices:
        raise Damage(f"{name} {text[:40]!r} is none of {', '.join(choices)}")
    return text


def _number(fields: Mapping[str, object], name: str) -> float:
    value = fields.get(name) or 0
    if not isinstance(value, int | float):
        raise Damage(f"{name} must be a number")
    return value if abs(value) < 1e15 and not isinstance(value, bool) else 0


def _object(fields: Mapping[str, object], name: str) -> dict[str, object]:
    value = fields.get(name)
    return {} if value is None else _expect(value, dict, name)


def _each(fields: Mapping[str, object], name: str, read: Callable[[object], _T]) -> tuple[_T, ...]:
    value = fields.get(name)
    return () if value is None else tuple(map(read, _expect(value, list, name)))


def _versions(fields: Mapping[str, object], name: str) -> dict[str, str]:
    return {
        _string(package, name): _string(str(version) if isinstance(version, int | float) else version, name)
        for package, version in _object(fields, name).items()
        if version is not None
    }


def _plain(value: object, depth: int = 0) -> Any:
    """Free-form data, reduced to what can be written again as strict JSON."""
    if depth >= DEEPEST and isinstance(value, dict | list):
        return TOO_DEEP
    if isinstance(value, dict):
        return {_string(key, "a key"): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return _string(value, "data") if isinstance(value, str) else value
