"""The index of what releases need of one another, which scripts/build_index.py writes from their wheels.

It is a zip file with one member for each package, PACKAGE.json:

    needs      each `Need` once
    releases   by version, oldest first: the fields of `Release`, with each need as its number

A set of releases is written as the first and last version of each run of them.
"""

import functools
import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

PATH = Path(__file__).with_name("api_index.zip")
Spans = Sequence[Sequence[str]]
# They are no components, and their pins are kept too: each release is built for one torch.
BUILT_FOR_TORCH = ("torchvision", "torchaudio", "xformers")


@dataclass(frozen=True, kw_only=True, eq=False)
class Need:
    """A name or keyword that every run needs of another package, and that some of its releases lack."""

    role: str  # trainer, server, or "alone" for a trainer without vLLM
    of: str  # that package's key
    kind: str  # import, attribute, call or guard
    symbol: str  # as "vllm.LLM", with refused keywords as "vllm.LLM(worker_cls)"; of a guard, its module
    what: str  # for display only; it goes on from the release's name, as "imports vllm.LLM"
    where: str  # the module that has the need
    failure: str
    unless: str  # the key of a package that mends it when it is installed
    unmet: Spans  # the releases with which the code is reached, and fails
    offered: Spans


class Request(TypedDict):
    """What a client does with one route."""

    sends: list[str] | None  # a field inside another is "outer.inner"; None where they cannot be told
    reads: list[str]
    parses: bool  # it reads the answer as JSON


class Route(TypedDict, total=False):
    """What is known of a server's route."""

    takes: list[str]  # it passes over any other field
    needs: list[str]
    strict: dict[str, list[str]]  # fields that go to a dataclass, which refuses any but these inside them
    gives: dict[str, int | None]  # with the levels of lists in each, where those are declared
    empty: bool  # the answer has no body


@dataclass(frozen=True, kw_only=True, eq=False)
class Release:
    """What the index knows of one release."""

    date: str
    withdrawn: bool
    requires: Mapping[str, str]  # ranges of other components, by key
    extras: Mapping[str, str]  # those that only an extra declares
    other_ranges: Mapping[str, str]  # of any other package that it requires
    needs: Sequence[Need] = ()
    undeclared: Sequence[str] = ()  # packages that it does not load without, and does not require
    # By framework that it builds on, and role: the name of what it imports of that one.
    imports: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    needs_of_imports: Mapping[str, Sequence[Need]] = field(default_factory=dict)  # by such a name
    client: Sequence[Mapping[str, Any]] = ()  # its `requests` by route, `with` these releases of vLLM
    routes: Mapping[str, Route] = field(default_factory=dict)  # without a last slash


@functools.cache
def _archive() -> zipfile.ZipFile:
    return zipfile.ZipFile(PATH)


@functools.cache
def releases(package: str) -> Mapping[str, Release]:
    """Oldest first; empty for a package that is not indexed."""
    if f"{package}.json" not in _archive().namelist():
        return {}
    data = json.loads(_archive().read(f"{package}.json"))
    needs = [Need(**fields) for fields in data["needs"]]
    for entry in data["releases"].values():
        for numbered in (entry.get("needs", []), *entry.get("needs_of_imports", {}).values()):
            numbered[:] = map(needs.__getitem__, numbered)
    return {version: Release(**entry) for version, entry in data["releases"].items()}


@functools.cache
def places(package: str) -> Mapping[str, int]:
    """Each release's place among those of its package."""
    return {version: place for place, version in enumerate(releases(package))}


def within(package: str, version: str, spans: Spans) -> bool:
    order = places(package)
    return version in order and any(order[first] <= order[version] <= order[last] for first, last in spans)
