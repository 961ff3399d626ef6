"""What the reader of environments knows of packages by name. entry_points.yaml has the data and its keys."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml


@dataclass(frozen=True)
class Stubs:
    """The files that list what compiled code adds to a module."""

    files: Sequence[str]
    unlisted: str  # the pattern of the names that they leave out


@dataclass(frozen=True, kw_only=True)
class Knowledge:
    usual: Mapping[str, Sequence[str]]
    on_accelerator: Mapping[str, Mapping[str, Sequence[str]]]
    plugin_groups: Mapping[str, Sequence[str]]
    discovered: Mapping[str, Sequence[str]]
    provided_by: Mapping[str, Sequence[str]]
    extended_by: Mapping[str, Sequence[str]]
    opaque: frozenset[str]
    stand_ins: Mapping[str, str]
    records: frozenset[str]
    stubs: Mapping[str, Mapping[str, Stubs]]


@functools.cache
def knowledge() -> Knowledge:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    data = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    data["opaque"], data["records"] = frozenset(data["opaque"]), frozenset(data["records"])
    for modules in data["stubs"].values():
        modules.update({name: Stubs(**stubs) for name, stubs in modules.items()})
    return Knowledge(**data)


def usual_entry_points(package: str) -> Sequence[str]:
    """What users import of a distribution, each as "module" or "module:name". A release may lack some."""
    return knowledge().usual.get(package, ())
