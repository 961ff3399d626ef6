"""What each release needs of the packages that it meets, and which of their releases do not offer that."""

import ast
import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from inside.checks.reading.values import Scope
from packaging.specifiers import SpecifierSet

from api_index.choices import Choice, readings
from api_index.reader import ENGINE, WheelReader
from api_index.sources import WheelSource, top
from api_index.values import Need, Offered
from stackshake.catalogue.api_index import BUILT_FOR_TORCH
from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks import FRAMEWORKS
from stackshake.results.versions import package_key
from stackshake.util.versions import predates

Wheels = Mapping[str, Sequence[WheelSource]]
# Imports in their order, each with the names that are patched in by then.
Imports = tuple[tuple[tuple[str, ...], frozenset[str]], ...]
_Others = dict[str, Choice | None]
_LINUX = {
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "python_version": "3.11",
}


def declared(wheel: WheelSource) -> tuple[dict[str, str], dict[str, str]]:
    """The ranges of other components that it requires, and those that only its extra of their name does."""
    required: dict[str, str] = {}
    extra = {}
    for requirement in wheel.metadata.requirements:
        key, marker = package_key(requirement.name), requirement.marker
        if key not in COMPONENTS and key not in BUILT_FOR_TORCH:
            continue
        if not marker or marker.evaluate({**_LINUX, "extra": ""}):
            required[key] = str(requirement.specifier & SpecifierSet(required.get(key, "")))
        elif key in FRAMEWORKS and requirement.specifier and marker.evaluate({**_LINUX, "extra": key}):
            extra[key] = str(requirement.specifier)
    if python := wheel.metadata.requires_python:
        required["python"] = str(SpecifierSet(python))
    return required, extra


def other_ranges(wheel: WheelSource) -> dict[str, str]:
    """The ranges that it requires of packages that are no components."""
    listed = wheel.metadata.requirements
    applying = (each for each in listed if not each.marker or each.marker.evaluate({**_LINUX, "extra": ""}))
    found = {package_key(each.name): str(each.specifier) for each in applying if each.specifier}
    return {name: text for name, text in found.items() if name not in COMPONENTS}


def spans(wheels: Sequence[WheelSource], chosen: Callable[[WheelSource], bool]) -> list[list[str]]:
    """The first and last version of each run of chosen releases."""
    found: list[list[str]] = []
    going = False
    for wheel in wheels:
        if chosen(wheel) and going:
            found[-1][1] = wheel.version
        elif chosen(wheel):
            found.append([wheel.version, wheel.version])
        going = chosen(wheel)
    return found


def of_its_time(wheel: WheelSource, wheels: Wheels) -> _Others:
    """For each package that it meets, the newest release that was out and that it accepts."""
    required, extra = declared(wheel)
    keys = dict.fromkeys([*FRAMEWORKS[wheel.key].builds_on, ENGINE, "transformers"])
    others: _Others = {}
    for key in (key for key in keys if key != wheel.key):
        accepted = SpecifierSet((extra | required).get(key, ""))
        best = max(
            reversed(wheels[key]), key=lambda each: (each.version in accepted, each.date <= wheel.date)
        )
        others[top(key)] = Choice([best])
    return others


class Needs:
    """The readings of one release."""

    def __init__(self, wheel: WheelSource, wheels: Wheels) -> None:
        self._wheel, self._wheels = wheel, wheels
        self._usual = of_its_time(wheel, wheels)
        self._uses: dict[str, dict[tuple[str, ...], set[str]]] = defaultdict(dict)
        self._insists_on: set[str] = set()

    def of_entry_points(self) -> list[dict[str, Any]]:
        """For each role. "alone" is a trainer without vLLM."""
        roles = ("trainer", "server", "alone")
        return [each for role in roles for each in self._found(role, partial(self._read_entry_points, role))]

    def undeclared(self) -> list[str]:
        """The packages that `of_entry_points` saw the release insist on, and that no install brings."""
        listed = self._wheel.metadata.requirements
        required = {package_key(each.name) for each in listed if "extra" not in str(each.marker)}
        return sorted(set(map(package_key, self._insists_on)) - required - COMPONENTS.keys())

    def imports_of(self, key: str) -> dict[str, Imports]:
        """By role: what `of_entry_points` saw the release import of a framework that it builds on."""
        return {
            role: tuple(
                (path, frozenset(names)) for path, names in uses.items() if Offered(path).top == top(key)
            )
            for role, uses in self._uses.items()
        }

    def of_imports(self, role: str, imports: Imports) -> list[dict[str, Any]]:
        """When another framework imports parts of this one."""

        def read(others: _Others) -> WheelReader:
            reader = WheelReader(self._wheel, top(self._wheel.key), others)
            for path, patched in imports:
                reader.assume_patched(patched)
                reader.load(path[0], Scope(""), *path[1:])
            return reader

        return list(self._found(role, read))

    def of_engine(self) -> list[dict[str, Any]]:
        """vLLM's, of transformers: to read a model's configuration, and to wrap its tokenizer."""

        def enters(wheel: WheelSource, module: str) -> bool:
            near = re.match(r"vllm\.(transformers_utils|tokenizers)", module)
            return bool(near or re.search(r"^from transformers\b", wheel.text(module), re.M))

        def configuration(others: _Others) -> WheelReader:
            reader = WheelReader(self._wheel, ENGINE, others, enters)
            reader.load("vllm.transformers_utils.config", Scope(""))
            return reader

        def tokenizer(others: _Others) -> WheelReader:
            reader = configuration(others)
            for module in ("vllm.transformers_utils.tokenizer", "vllm.tokenizers.hf"):
                reader.load(module, Scope(""))
                for function in reader.functions(module, "get_cached_tokenizer"):
                    given = Offered(("transformers", "PreTrainedTokenizerBase"))
                    reader.result(module, function, {function.args.args[0].arg: given})
            return reader

        return [*self._found("trainer", configuration), *self._found("server", tokenizer)]

    def _read_entry_points(self, role: str, others: _Others) -> WheelReader:
        wheel = self._wheel
        reader, scope = WheelReader(wheel, top(wheel.key), others), Scope("")
        for entry in FRAMEWORKS[wheel.key].entry_points:
            exists = not predates(wheel.version, entry.since) and (
                not entry.before or predates(wheel.version, entry.before)
            )
            served = not (entry.engine and entry.needs_engine) or (entry.engine == ENGINE and role != "alone")
            if not (exists and served and entry.role == role.replace("alone", "trainer")):
                continue
            for place in entry.places:
                module, _, name = place.partition(":")
                if module in wheel.files:
                    reader.load(module, scope)
                    if name in reader.text(module):
                        reader.load(module, scope, name)
                        break
            else:
                continue
            for run in entry.runs if role != "alone" else ():
                home, _, name = run.rpartition(":")
                for function in reader.functions(home or module, name):
                    reader.load(home or module, scope)
                    reader.read(home or module, function)
        if role == "server":
            _read_plugins(wheel, reader)
        self._insists_on |= reader.insists_on
        for path, patched in reader.uses.items():
            self._uses[role].setdefault(path, set()).update(patched)
        return reader

    def _found(self, role: str, read: Callable[[_Others], WheelReader]) -> Iterator[dict[str, Any]]:
        """One package varies at a time, and the others are of the release's own time."""
        usual = self._usual | ({ENGINE: None} if role == "alone" else {})
        for key, wheels in self._wheels.items():
            if usual.get(top(key)):
                yield from ({"role": role} | each for each in _unmet(key, wheels, usual, read))


def _read_plugins(wheel: WheelSource, reader: WheelReader) -> None:
    """The functions that every engine calls at its start, as they run the first time."""
    for place in wheel.entry_points("vllm.general_plugins"):
        module, _, name = place.partition(":")
        if module not in wheel.files:
            continue
        reader.load(module, Scope(""))
        for function in map(copy.copy, reader.functions(module, name)):
            function.body = [each for each in function.body if not _is_registered_check(each)]
            reader.read(module, function)


def _is_registered_check(statement: ast.stmt) -> bool:
    """As in `if arch in ModelRegistry.get_supported_archs(): return`."""
    return (
        isinstance(statement, ast.If)
        and isinstance(statement.body[-1], ast.Return)
        and "Registry" in ast.unparse(statement.test)
    )


def _unmet(
    key: str, wheels: Sequence[WheelSource], usual: _Others, read: Callable[[_Others], WheelReader]
) -> Iterator[dict[str, Any]]:
    lacking: dict[Need, set[WheelSource]] = defaultdict(set)
    for alike, reader in readings(wheels, lambda choice: read(usual | {top(key): choice})):
        for finding in reader.findings:
            if not finding.condition:
                lacking[finding.about].update(alike)
    said = set()
    for need, unmet in lacking.items():
        # What fails with each release of this package is not about this package.
        about_it = need.of == top(key) if need.of else len(unmet) < len(wheels)
        if about_it and (need.what, frozenset(unmet)) not in said:
            said.add((need.what, frozenset(unmet)))
            yield {
                "of": key,
                "kind": need.kind,
                "symbol": need.symbol,
                "what": need.what,
                "where": need.where,
                "failure": need.failure,
                "unless": need.unless,
                "unmet": spans(wheels, unmet.__contains__),
                "offered": spans(wheels, need.offered_by if need.of else (set(wheels) - unmet).__contains__),
            }
