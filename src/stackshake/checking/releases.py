"""Given versions as indexed releases, and the versions that their pins add."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from stackshake.accelerators import DEFAULT, implied_by
from stackshake.catalogue import api_index, recipes, release_index
from stackshake.catalogue.api_index import BUILT_FOR_TORCH
from stackshake.catalogue.components import COMPONENTS, Component, distribution
from stackshake.checking.model import SideName, Versions
from stackshake.util.versions import numbers

_Items = tuple[tuple[str, str], ...]


@functools.cache
def component(key: str) -> Component:
    """Beside the components, a check takes the packages that vLLM pins along with torch."""
    return COMPONENTS.get(key) or Component(key=key, module=key)


@dataclass(frozen=True, eq=False)
class Side:
    """One environment. Equal arguments of `side_of` give the same object."""

    name: SideName
    accelerator: str
    given: Versions  # a series such as 0.11 has become its newest release
    versions: Versions  # with those that follow from pins
    pinned_by: Mapping[str, str]  # for each of those, the given key that it follows from
    builds: Mapping[str, str]  # by given key, its build tag, such as cu126 or cpu
    others: Versions  # the given packages that are no components

    def involves(self, *keys: str) -> tuple[tuple[SideName, str], ...]:
        """The given keys that decide the versions of these."""
        present = (key for key in keys if key in self.versions or key in self.others)
        return tuple(dict.fromkeys((self.name, self.pinned_by.get(key, key)) for key in present))

    def title(self, key: str) -> str:
        return f"{distribution(key)} {self.versions.get(key) or self.others.get(key, '')}".strip()

    def moved(self, given: Versions) -> "Side":
        """This side with other given versions, in the same builds and beside the same other packages."""
        built = {
            key: f"{given[key]}+{build}"
            for key, build in self.builds.items()
            if key in given and "+" not in given[key]
        }
        return side_of(self.name, {**self.others, **given, **built}, self.accelerator)


def side_of(name: SideName, versions: Versions, accelerator: str | None = None) -> Side:
    keys = (*COMPONENTS, *BUILT_FOR_TORCH)
    stated = tuple((key, versions[key]) for key in keys if versions.get(key, "latest") != "latest")
    others = tuple(sorted(item for item in versions.items() if item[0] not in keys))
    return _side(name, stated, others, accelerator or (implied_by(versions) or DEFAULT).name)


@functools.lru_cache(maxsize=16384)
def _side(name: SideName, stated: _Items, others: _Items, accelerator: str) -> Side:
    given = {key: release_meant(key, version) for key, version in stated}
    versions = dict(given)
    pinned_by: dict[str, str] = {}
    for key in ("vllm_ascend", "vllm", "torch_npu", "torch"):
        if key not in versions:
            continue
        for target, version in pins(key, versions[key], accelerator).items():
            if target not in versions:
                versions[target], pinned_by[target] = version, pinned_by.get(key, key)
            # Beside a release that pins torch 2.9.0, "torch 2.9" means that one, and not the newest 2.9.x.
            elif (target, ".".join(version.split(".")[:2])) in stated:
                given[target] = versions[target] = version
    builds = {key: build for key, version in stated if (build := version.partition("+")[2].lower())}
    return Side(name, accelerator, given, versions, pinned_by, builds, dict(others))


@functools.cache
def releases(key: str) -> Sequence[str]:
    """The indexed releases of a component, oldest first."""
    return sorted({*api_index.releases(key), *release_index.releases(key)}, key=parsed)  # type: ignore[arg-type]


def is_withdrawn(key: str, version: str) -> bool:
    release = api_index.releases(key).get(version) or release_index.releases(key).get(version)
    return bool(release and release.withdrawn)


@functools.lru_cache(maxsize=4096)
def parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


@functools.lru_cache(maxsize=4096)
def release_meant(key: str, version: str) -> str:
    """2.8 means the newest 2.8.x, and +cu126 is a build of a release. Any other version stays as it is."""
    public = version.partition("+")[0].lower().removeprefix("v").removesuffix(".*").removesuffix(".x")
    known = releases(key)
    if public in known:
        return public
    if not re.fullmatch(r"\d+(\.\d+)?", public):
        return version
    series = [release for release in known if release.startswith(f"{public}.")]
    return max(reversed(series), key=lambda release: "rc" not in release, default=version)


@functools.lru_cache(maxsize=1024)
def pins(key: str, version: str, accelerator: str) -> Versions:
    """The releases that this one goes with. vLLM's and torch's own pins are those of their default builds."""
    if component(key).accelerator is None and accelerator != DEFAULT.name:
        return {}
    release = release_index.releases(key).get(version)
    found = dict(release.pins) if release else {}
    found.pop("cuda", None)  # a release of torch has builds for several
    own = api_index.releases(key).get(version)
    if own and key == "vllm":
        for target, declared in own.requires.items():
            if target in ("torch", *BUILT_FOR_TORCH) and (pin := re.fullmatch(r"==([\w.]+)", declared)):
                found[target] = pin[1]
    if release and key == "vllm_ascend":
        recipe = recipes.plugin_recipes().get(version)
        found["vllm"] = recipe.vllm if recipe else ".".join(map(str, numbers(version)[:3]))
        if recipe:
            found |= {"torch_npu": recipe.torch_npu, "cann": recipe.cann}
    return {target: release_meant(target, pin) for target, pin in found.items()}


@functools.lru_cache(maxsize=16384)
def accepts(declared: str, version: str) -> bool:
    """A build of one's own, such as 2.6.0a0+git1234, stands for its release. Any non-version fits."""
    if not (given := parsed(version)):
        return True
    options = [given]
    if given.local or given.is_devrelease:
        options.append(Version(given.base_version))
    return any(_range(declared).contains(option, prereleases=True) for option in options)


@functools.cache
def _range(declared: str) -> SpecifierSet:
    return SpecifierSet(re.sub(r"\+[\w.]+", "", declared))
