"""Questions about what one release offers. Where its source does not tell, it is taken to offer the thing.

A path is a module, then the names that lead on from it.
"""

import ast
import functools
import inspect
import re
from inspect import Parameter
from typing import Literal, NamedTuple

from inside.checks import signatures

from api_index.outlines import Class, Imported, Signature, outline
from api_index.sources import WheelSource, parse

Path = tuple[str, ...]
# "value" is sure to be there and "unclear" is not.
Kind = Literal["module", "definition", "value", "unclear", "missing"]
_KINDS = {
    int(each): each
    for each in (
        Parameter.POSITIONAL_OR_KEYWORD,
        Parameter.VAR_POSITIONAL,
        Parameter.KEYWORD_ONLY,
        Parameter.VAR_KEYWORD,
    )
}
_PLAIN_BASES = ("object", "ABC", "abc.ABC", "Generic", "Protocol")


class _Place(NamedTuple):
    kind: Kind
    module: str = ""
    name: str = ""  # of a class or function in that module
    method: str = ""


_UNCLEAR, _MISSING, _VALUE = _Place("unclear"), _Place("missing"), _Place("value")


def kind(wheel: WheelSource, path: Path) -> Kind:
    return _find(wheel, path).kind


def lacks(wheel: WheelSource, path: Path) -> bool:
    return kind(wheel, path) == "missing"


def parameters(wheel: WheelSource, path: Path) -> tuple[str, ...] | None:
    found = _signature(wheel, _find(wheel, path), bound=False)
    return found and tuple(name for name, _, _ in found[1].parameters)


def has_parameter(wheel: WheelSource, path: Path, name: str) -> bool | None:
    names = parameters(wheel, path)
    return None if names is None else name in names


def misfit(
    wheel: WheelSource,
    path: Path,
    bound: bool,
    positional: int | None,
    keywords: tuple[str, ...],
    complete: bool,
) -> str:
    """As `signatures.misfit`. `bound`: a method is called on an instance."""
    found = _signature(wheel, _find(wheel, path), bound)
    if not found:
        return ""
    if refused := _refused(wheel, *found, keywords):
        return f"takes no keyword {', '.join(refused)}"
    listed = [
        Parameter(name, _KINDS[place], default=None if optional else Parameter.empty)
        for name, place, optional in found[1].parameters
    ]

    def callee() -> None: ...

    vars(callee)["__signature__"] = inspect.Signature(listed)
    taken = [name for name in keywords if any(name == each.name for each in listed)]
    return signatures.misfit(callee, positional, taken, complete)


def refused_keywords(wheel: WheelSource, path: Path, bound: bool, keywords: tuple[str, ...]) -> list[str]:
    found = _signature(wheel, _find(wheel, path), bound)
    return list(_refused(wheel, *found, keywords)) if found else []


def model_type_taken(wheel: WheelSource, model_type: str) -> bool:
    """Whether transformers has a configuration of that name, so that `AutoConfig.register` refuses it."""
    entry = re.compile(rf'\(\s*"{re.escape(model_type)}",\s*"\w+Config"')
    tables = (name for name in wheel.files if re.search(r"\.auto\.(configuration_auto|\w*mappings)$", name))
    return any(entry.search(wheel.text(name)) for name in tables)


def function_source(wheel: WheelSource, path: Path) -> tuple[str, str] | None:
    """The module in which a top-level function is defined, and its text."""
    place = _find(wheel, path)
    found = re.search(rf"^def {place.name}\(.*?(?=^[^\s)])", wheel.text(place.module) + "\n#", re.M | re.S)
    body = parse(found[0]).body if found and place.name else []
    return (place.module, ast.unparse(body[0])) if body else None


@functools.cache
def _find(wheel: WheelSource, path: Path) -> _Place:
    if len(path) == 1:
        if path[0] in wheel.files:
            return _Place("module", path[0])
        parent, _, last = path[0].rpartition(".")
        if parent not in wheel.files:
            return _MISSING if parent and _find(wheel, (parent,)) is _MISSING else _UNCLEAR
        text = wheel.text(parent)  # it may enter a module under that name
        return _UNCLEAR if "sys.modules[" in text and f'.{last}"' in text else _MISSING
    holder = _find(wheel, path[:-1])
    if holder.kind == "module":
        return _in_module(wheel, holder.module, path[-1], 0)
    if holder.kind == "definition" and not holder.method:
        return _in_class(wheel, holder, path[-1])
    return _MISSING if holder is _MISSING else _UNCLEAR


@functools.cache
def _in_module(wheel: WheelSource, module: str, name: str, depth: int) -> _Place:
    if module not in wheel.files or wheel.is_listed(module) or depth > 8 or name.startswith("__"):
        return _UNCLEAR
    if name in wheel.definitions(module):  # most are found without parsing
        return _Place("definition", module, name)
    found = outline(wheel, module)
    entry = found.names.get(name)
    if isinstance(entry, Imported) and entry.module != module:
        place = _in_module(wheel, entry.module, entry.name, depth + 1)
        return _VALUE if place.kind in ("missing", "unclear") else place
    if f"{module}.{name}" in wheel.files:
        return _Place("module", f"{module}.{name}")
    if name in found.names:
        return _VALUE
    for source in found.stars:
        if source not in wheel.files and source.partition(".")[0] == module.partition(".")[0]:
            continue  # left behind in a block for type checkers
        if wheel.is_listed(source):
            # transformers 5 serves each "Fast" class under the name of the plain one.
            if {name, name.removesuffix("Fast")} & _listed_names(wheel):
                return _VALUE
        elif (place := _in_module(wheel, source, name, depth + 1)) is not _MISSING:
            return place
    return _UNCLEAR if found.lazy and re.search(rf"""["']{name}["']""", wheel.text(module)) else _MISSING


@functools.cache
def _listed_names(wheel: WheelSource) -> set[str]:
    return {name for module in wheel.files if wheel.is_listed(module) for name in wheel.text(module).split()}


def _lineage(wheel: WheelSource, place: _Place) -> tuple[list[tuple[_Place, Class]], list[str]]:
    """A class and its bases, and the spellings of those that are defined elsewhere."""
    entry = outline(wheel, place.module).names.get(place.name) if place.kind == "definition" else None
    if not isinstance(entry, Class):
        return [], [place.name]
    classes = [(place, entry)]
    foreign: list[str] = []
    for base in entry.bases:
        if base not in _PLAIN_BASES:
            parent = _in_module(wheel, place.module, base, 0) if base.isidentifier() else _UNCLEAR
            known = parent.kind == "definition" and parent != place
            more, others = _lineage(wheel, parent) if known else ([], [base])
            classes, foreign = classes + more, foreign + others
    return classes, foreign


def _in_class(wheel: WheelSource, place: _Place, name: str) -> _Place:
    classes, foreign = _lineage(wheel, place)
    for each, entry in classes:
        if name in entry.methods:
            return _VALUE if "property" in entry.methods[name].decorators else each._replace(method=name)
    spelt = any(re.search(rf"\b{name}\b", wheel.text(each.module)) for each, _ in classes)
    return _UNCLEAR if foreign or spelt or name.startswith("__") else _MISSING


def _signature(wheel: WheelSource, place: _Place, bound: bool) -> tuple[str, Signature] | None:
    """That of a call, with the module whose names its body uses."""
    if place.kind != "definition":
        return None
    entry = outline(wheel, place.module).names.get(place.name)
    if isinstance(entry, Signature):
        return place.module, entry
    if not isinstance(entry, Class):
        return None
    if place.method:
        method = entry.methods[place.method]
        takes_self = "classmethod" in method.decorators or (bound and "staticmethod" not in method.decorators)
        return place.module, _without_first(method) if takes_self else method
    classes, foreign = _lineage(wheel, place)
    for each, entry in classes:
        if "__init__" in entry.methods:
            return each.module, _without_first(entry.methods["__init__"])
        plain = outline(wheel, each.module).names.get("dataclass") == Imported("dataclasses", "dataclass")
        is_dataclass = entry.decorators == ("dataclasses.dataclass",) or (
            plain and entry.decorators == ("dataclass",)
        )
        if (is_dataclass and not foreign) or foreign == ["msgspec.Struct"]:
            names = dict.fromkeys(name for _, entry in reversed(classes) for name in entry.fields)
            return each.module, Signature(
                tuple((name, Parameter.POSITIONAL_OR_KEYWORD, True) for name in names)
            )
        if entry.decorators or foreign:  # such as pydantic's, which ignore a keyword that they do not know
            break
    return None


def _without_first(signature: Signature) -> Signature:
    return Signature(signature.parameters[1:], (), signature.receivers, signature.spelt)


def _refused(
    wheel: WheelSource, module: str, signature: Signature, keywords: tuple[str, ...], depth: int = 0
) -> list[str]:
    """A keyword is followed through `**`, as from `LLM` to `EngineArgs`."""
    kinds = {name: place for name, place, _ in signature.parameters}
    unknown = [name for name in keywords if name not in kinds]
    if Parameter.VAR_KEYWORD not in kinds.values():
        return unknown
    places = [
        _in_module(wheel, module, name, 0) if name.isidentifier() else _UNCLEAR
        for name in signature.receivers
    ]
    receivers = [_signature(wheel, place, bound=False) for place in places]
    return [
        name
        for name in unknown
        if receivers
        and depth < 4
        and name not in signature.spelt
        and all(each and _refused(wheel, *each, (name,), depth + 1) for each in receivers)
    ]
