"""Ascend's recipes: the vLLM, torch, torch_npu and CANN that go with one another."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from packaging.version import Version

from stackshake.catalogue import recipes
from stackshake.catalogue.recipes import PluginRecipe
from stackshake.errors import Unbuildable
from stackshake.locking.conflicts import Conflict
from stackshake.locking.resolver import TORCH_FAMILY, Resolver, ResolverRequest
from stackshake.util.versions import specifier


@dataclass(frozen=True, kw_only=True)
class AscendRecipe:
    """An Ascend stack's versions, with those filled in that it left out."""

    versions: Mapping[str, str]
    overrides: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    dropped: frozenset[str] = field(default_factory=recipes.dropped_on_ascend)


def ascend_recipe(given: Mapping[str, str], force: bool, resolver: Resolver) -> AscendRecipe:
    """Fill in what `given` leaves out. Its vllm_ascend, if any, is an exact release."""
    versions, notes = dict(given), []
    listed = None
    if plugin := versions.get("vllm_ascend"):
        if not (listed := recipes.plugin_recipes().get(plugin)):
            listed = _derived(plugin, resolver)
            if "cann" not in given:
                notes.append(
                    f"vllm-ascend {plugin} has no recipe; CANN {listed.cann} is that of a release near it"
                )
            if listed.overrides:
                notes.append(
                    f"torch-npu {listed.torch_npu} stands in for the dev build that vllm-ascend pins"
                )
        versions.setdefault("vllm", listed.vllm)
        torch = Version(listed.torch_npu).base_version
        if not _fits(versions.get("torch"), torch):
            if not force:
                raise Unbuildable(f"vllm-ascend {plugin} needs torch {torch}, not {versions['torch']}")
        else:
            versions.setdefault("torch_npu", listed.torch_npu)
        versions.setdefault("cann", listed.cann)

    by_cann = recipes.torch_npu_by_cann()
    if "torch_npu" not in versions:
        torch = versions.get("torch", "latest").partition("+")[0]
        made = [
            npu
            for npu in recipes.torch_npu_for(versions.get("cann", ""))
            if _fits(torch, Version(npu).base_version)
        ]
        wanted = "torch-npu" if torch == "latest" else f"torch-npu=={torch}.*"
        versions["torch_npu"] = made[-1] if made else resolver.release(wanted).pin.version
    else:
        versions["torch_npu"] = resolver.release(specifier("torch-npu", versions["torch_npu"])).pin.version
    npu = Version(versions["torch_npu"])
    if _fits(versions.get("torch"), npu.base_version):
        versions["torch"] = npu.base_version
    elif not force:
        raise Unbuildable(f"torch-npu {npu} needs torch {npu.base_version}, not {versions['torch']}")
    if "cann" not in versions:
        same_torch = {
            Version(made): cann
            for cann, row in by_cann.items()
            for made in row
            if Version(made).release == npu.release
        }
        nearest = max((made for made in same_torch if made <= npu), default=min(same_torch, default=None))
        versions["cann"] = same_torch[nearest] if nearest else list(by_cann)[-1]
        if nearest != npu:
            notes.append(
                f"torch-npu {npu} has no recipe; CANN {versions['cann']} is that of a release near it"
            )
    overrides = listed.overrides if listed else ()
    lacking = _not_found(plugin, resolver) if plugin else frozenset()
    notes += [f"{name} is left out: the index lacks the release that vllm-ascend pins" for name in lacking]
    dropped = (recipes.dropped_on_ascend() - recipes.kept_where_found()) | lacking
    return AscendRecipe(versions=versions, overrides=overrides, notes=tuple(notes), dropped=dropped)


def with_leader(given: Mapping[str, str]) -> dict[str, str]:
    """Ascend's packages trail vLLM and torch. Where only those are named, name the one that they follow."""
    versions = dict(given)
    if {"vllm_ascend", "torch_npu"} & set(versions):
        return versions
    if versions.get("torch") == "latest" and "cann" not in versions:
        versions["torch_npu"] = "latest"
    elif "vllm" in versions and "torch" not in versions:
        vllm = versions["vllm"].partition("+")[0]
        if vllm == "latest" or vllm.count(".") < 2:
            versions["vllm_ascend"] = vllm
            del versions["vllm"]
        else:
            # Many releases of vLLM have only a release candidate of the plugin.
            listed = (plugin for plugin, row in recipes.plugin_recipes().items() if row.vllm == vllm)
            versions["vllm_ascend"] = next(listed, f"{Version(vllm).base_version}.*")
    return versions


def _fits(asked: str | None, release: str) -> bool:
    public = (asked or "latest").partition("+")[0]
    return public == "latest" or f"{release}.".startswith(f"{public}.")


def _not_found(plugin: str, resolver: Resolver) -> frozenset[str]:
    """The packages that are kept where found, and that this release needs and cannot get."""
    optional, lacking = recipes.kept_where_found(), frozenset[str]()
    dropped = frozenset({*TORCH_FAMILY, "torch-npu", *recipes.dropped_on_ascend()}) - optional
    while True:
        request = ResolverRequest(requirements=(f"vllm-ascend=={plugin}",), dropped=dropped | lacking)
        try:
            resolver.resolve(request)
        except Conflict as conflict:
            if named := (optional - lacking) & set(conflict.reason.names):
                lacking |= named
                continue
            # Another conflict hides the answer. Solving the whole stack loosens or reports that one.
        return lacking


def _derived(plugin: str, resolver: Resolver) -> PluginRecipe:
    request = ResolverRequest(
        requirements=(f"vllm-ascend=={plugin}",),
        dropped=frozenset({*TORCH_FAMILY, *recipes.dropped_on_ascend()}),
    )
    try:
        pinned = resolver.resolve(request)
    except Conflict as conflict:
        # Some releases pin a dev build of torch-npu that only Huawei's own index ever had.
        missing = conflict.reason.package if conflict.reason.kind == "not-on-index" else None
        dev = (
            missing and missing.name == "torch-npu" and re.match(r"([\d.]+\d)\.?(?:dev|rc)", missing.versions)
        )
        if not dev:
            raise
        request = replace(request, overrides=(f"torch-npu=={dev[1]}",))
        pinned = resolver.resolve(request)
    if "torch-npu" not in pinned:
        raise Unbuildable(f"vllm-ascend {plugin} pins no torch-npu, and has no recipe")
    releases = sorted(recipes.plugin_recipes(), key=Version)
    release = Version(plugin).release
    before = [listed for listed in releases if Version(listed).release <= release] or releases[:1]
    return PluginRecipe(
        vllm=Version(plugin).base_version,
        torch_npu=pinned["torch-npu"].pin.version,
        overrides=request.overrides,
        cann=recipes.plugin_recipes()[before[-1]].cann,
    )
