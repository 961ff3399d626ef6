"""What package metadata does not say about Ascend's releases, from recipes.yaml."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from stackshake.util.versions import numbers


@dataclass(frozen=True, kw_only=True)
class PluginRecipe:
    """The releases that go with one release of vllm-ascend."""

    vllm: str
    torch_npu: str
    cann: str
    overrides: tuple[str, ...] = ()


@cache
def data() -> dict[str, Any]:
    """The file as it is, with every value as text."""
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    return dict(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))


def plugin_recipes() -> dict[str, PluginRecipe]:
    """Each recipe, by its release of vllm-ascend."""
    return {
        plugin: PluginRecipe(**{**row, "overrides": tuple(row.get("overrides", ()))})
        for plugin, row in data()["vllm_ascend"].items()
    }


def torch_npu_by_cann() -> Mapping[str, list[str]]:
    """The releases of torch_npu that were made for each CANN, oldest first."""
    return dict(data()["torch_npu_by_cann"])


def torch_npu_for(cann: str) -> list[str]:
    """The releases of torch_npu that were made for the series of this CANN."""
    rows = torch_npu_by_cann().items()
    return [made for other, row in rows if numbers(other)[:2] == numbers(cann)[:2] for made in row]


def cann_of(torch_npu: str) -> str | None:
    """The CANN that this release of torch_npu was made for, if that is known."""
    return next((cann for cann, row in torch_npu_by_cann().items() if torch_npu in row), None)


def canns_of(torch_npu: str) -> list[str]:
    """That CANN, then any other with which a release of vllm-ascend pairs it."""
    return [*filter(None, [cann_of(torch_npu)]), *data()["torch_npu_also_on"].get(torch_npu, ())]


def dropped_on_ascend() -> frozenset[str]:
    """The packages that are left out of an Ascend stack."""
    return frozenset(data()["dropped_on_ascend"])


def kept_where_found() -> frozenset[str]:
    """The dropped packages that stay in a stack if the index has the release that vllm-ascend pins."""
    return frozenset(data()["kept_where_found"])


def withdrawn() -> frozenset[str]:
    """The dependencies whose releases of the time were withdrawn."""
    return frozenset(data()["withdrawn"])
