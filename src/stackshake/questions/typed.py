"""Versions as people type them: `trl 0.23.1, vllm==0.12.0`, `torch2.8+cu128`, `trl>=1`, `vllm latest`."""

import re
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from stackshake.accelerators import ACCELERATORS, owner_of_build
from stackshake.catalogue.components import COMPONENTS
from stackshake.checking.model import NoData
from stackshake.checking.question import Setup, is_package
from stackshake.checking.releases import parsed
from stackshake.results.versions import package_key

LONGEST = 20_000  # characters; a longer text is a report
_VERSION = r"v?\d[\w.+!*-]*(?<![.-])"
_CLAUSE = rf"(?:===?|[<>~!]=|[<>^~])\s*{_VERSION}"
# A name has no dot before a digit, so that torch2.8 is torch and 2.8.
_NAME = r"[A-Za-z](?:[\w-]|\.(?=[A-Za-z]))*"
_ITEM = re.compile(
    rf"""(?P<name>{_NAME})(?:\[(?P<extras>[\w\s,.-]*)\])?
    (?: \s*(?P<clauses>{_CLAUSE}(?:\s*,?\s*{_CLAUSE})*)
      | (?:\s*(?:==?|[:@])\s*|\s+)(?P<version>{_VERSION}|latest\b|newest\b)
      | =(?P<word>[\w.-]+)
    )?(?=[\s,;]|$)""",
    re.X | re.I,
)
_JOINED = re.compile(rf"(?P<name>[A-Za-z][A-Za-z_-]*?)[-_]?(?P<version>{_VERSION})(?=[\s,;]|$)")
_BETWEEN = re.compile(r"(?:[\s,;+&]|\b(?:and|with|on)\b(?=\s))*", re.I)
_WORD = re.compile(r"[^\s,;]+")


@dataclass
class TypedList:
    """What a line of text says of versions, and the words in it that say nothing of them."""

    stated: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, str] = field(default_factory=dict)
    extras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    accelerator: str | None = None
    arch: str = "x86_64"
    not_understood: list[NoData] = field(default_factory=list)
    other_words: list[str] = field(default_factory=list)
    repeats: bool = False  # it gives a package twice, in different ways

    def setup(self) -> Setup:
        return Setup(
            stated=self.stated,
            ranges=self.ranges,
            extras=self.extras,
            accelerator=self.accelerator,
            arch=self.arch,
            not_understood=tuple(self.not_understood),
        )


def read_typed(text: str) -> TypedList:
    found, position = TypedList(), _skip(text, 0)
    while position < len(text):
        position = _skip(text, _read_item(found, text, position))
    return found


def key_of(name: str) -> str:
    """The key of a package or component, under any name that people use for it."""
    key = package_key(name)
    for component in COMPONENTS.values():
        if key in (*component.aliases, component.label):
            return component.key
    return key


def not_understood(words: str, reason: str, package: str = "") -> NoData:
    version = words if package else ""
    return NoData(side="stack", package=package, version=version, decides=True, reason=reason)


def _skip(text: str, position: int) -> int:
    between = _BETWEEN.match(text, position)
    return between.end() if between else position


def _read_item(found: TypedList, text: str, position: int) -> int:
    """Add the item that starts here, and return where it ends."""
    joined, item = _JOINED.match(text, position), _ITEM.match(text, position)
    if joined and key_of(joined["name"]) in COMPONENTS:
        _add_version(found, joined["name"], joined["version"])
        return joined.end()
    if item and _add_item(found, item):
        return item.end()
    word = _WORD.match(text, position)
    assert word
    found.other_words.append(word[0])
    return word.end()


def _add_item(found: TypedList, item: re.Match[str]) -> bool:
    name, key = item["name"], key_of(item["name"])
    if item["word"]:
        if key == "accelerator" and item["word"] in ACCELERATORS:
            found.accelerator = item["word"]
        elif key == "arch" and item["word"] in ("x86_64", "aarch64"):
            found.arch = item["word"]
        else:
            return False
    elif item["version"]:
        _add_version(found, name, item["version"])
    elif item["clauses"]:
        _add_clauses(found, name, re.findall(_CLAUSE, item["clauses"]))
    elif is_package(key) and (key in COMPONENTS or item["extras"]):
        _add(found, found.ranges, key, "")
    else:
        return False
    if item["extras"]:
        found.extras[key] = tuple(re.findall(r"[\w.-]+", item["extras"]))
    return True


def _add_clauses(found: TypedList, name: str, clauses: list[str]) -> None:
    key, allowed = key_of(name), ",".join("".join(clause.split()) for clause in clauses)
    if exact := re.fullmatch(r"===?([^,*]+)", allowed):
        _add_version(found, name, exact[1])
        return
    try:
        SpecifierSet(allowed)
    except InvalidSpecifier:
        found.not_understood.append(
            not_understood(allowed, f"{name}{allowed} is no range that pip takes", key)
        )
        return
    if is_package(key):
        _add(found, found.ranges, key, allowed)
    else:
        found.not_understood.append(not_understood(allowed, f"give one version of {name}, not a range", key))


def _add_version(found: TypedList, name: str, version: str) -> None:
    key, version = key_of(name), version.lower().removeprefix("v")
    form = COMPONENTS[key].form if key in COMPONENTS else None
    if version in ("latest", "newest") and is_package(key):
        _add(found, found.ranges, key, "")
    elif form and (written := re.fullmatch(form.pattern, version)):
        _add(found, found.stated, key, form.spell(written))
    elif not form and parsed(version):
        _add(found, found.stated, key, version)
        if owner := owner_of_build(version.partition("+")[2]):
            found.accelerator = found.accelerator or owner.name
    elif is_package(key) and version.endswith((".x", ".*")) and parsed(version[:-2]):
        _add(found, found.ranges, key, f"=={version[:-2]}.*")
    else:
        found.not_understood.append(not_understood(version, f"{version} is no version of {name}", key))


def _add(found: TypedList, table: dict[str, str], key: str, value: str) -> None:
    if table.get(key) != value and (key in found.stated or key in found.ranges):
        found.repeats = True
    else:
        table[key] = value
