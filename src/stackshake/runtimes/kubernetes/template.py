"""The user's pod template, and merging it with what stackshake sets."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from stackshake.errors import InputError
from stackshake.util.files import read_limited
from stackshake.util.text import did_you_mean, line
from stackshake.util.yaml_nodes import MAX_BYTES, YamlNode, read_tree

CONTAINER = "stackshake"
_TOP = ("apiVersion", "kind", "metadata", "spec")
_OF_CONTAINER = ("image", "command", "args", "stdin", "stdinOnce", "tty", "restartPolicy")
# Kubernetes restarts no container of such a pod, so a probe that fails could only end the sandbox.
_HEALTH_CHECKS = ("livenessProbe", "readinessProbe", "startupProbe")
_LIST_KEYS = ("mountPath", "name")


def read_template(path: Path, resource: str | None) -> dict[str, Any]:
    """A Pod with only what the user adds. The API server checks the fields that are not looked at here."""
    top = read_tree(path, "").mapping("a pod template")
    for key, node in top.items():
        if key not in _TOP:
            raise node.key_error(f"a pod has no key {key!r}{did_you_mean(key, _TOP)}")
    if "kind" in top and top["kind"].value != "Pod":
        raise top["kind"].error("`kind` must be Pod")
    metadata, spec = (_below(top, key) for key in ("metadata", "spec"))
    _refuse(metadata, "namespace", advice="; use --set namespace=NAME")
    _refuse(spec, "nodeName", advice="; use a nodeSelector")
    if "restartPolicy" in spec and spec["restartPolicy"].value != "Never":
        _refuse(spec, "restartPolicy")
    for key in ("labels", "annotations"):
        _below(metadata, key)
    _below(spec, "nodeSelector")
    node_affinity = _below(_below(spec, "affinity"), "nodeAffinity")
    required = _below(node_affinity, "requiredDuringSchedulingIgnoredDuringExecution")
    for term in _items(required, "nodeSelectorTerms"):
        _items(term, "matchFields")
    if len(containers := _items(spec, "containers")) > 1:
        raise spec["containers"].error("the template has one container; others go under initContainers")
    for container in containers:
        _refuse(container, *_OF_CONTAINER)
        _items(container, "volumeMounts")
        _refuse(container, *_HEALTH_CHECKS, advice=" (it checks the sandbox's health itself)")
        for kind in ("requests", "limits"):
            amounts = _below(_below(container, "resources"), kind)
            _refuse(amounts, *filter(None, [resource]), advice="; --set cards=N is the most that a pod gets")
    try:
        typed = yaml.safe_load(read_limited(path, MAX_BYTES))
        template: dict[str, Any] = _without_nulls(json.loads(json.dumps(typed, default=str, allow_nan=False)))
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path}: {line(str(error))}") from None
    for container in template.get("spec", {}).get("containers", ()):
        container["name"] = CONTAINER
    return template


def _below(fields: Mapping[str, YamlNode], key: str) -> dict[str, YamlNode]:
    return fields[key].mapping(key) if key in fields and fields[key].value is not None else {}


def _items(fields: Mapping[str, YamlNode], key: str) -> list[dict[str, YamlNode]]:
    return [item.mapping(f"an item of {key}") for item in fields[key].sequence(key)] if key in fields else []


def _refuse(fields: Mapping[str, YamlNode], *keys: str, advice: str = "") -> None:
    for key in keys:
        if key in fields:
            raise fields[key].key_error(f"remove {key}, which is for stackshake to set{advice}")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def merged(below: Any, above: Any) -> Any:
    """`above` laid over `below`: mappings by key, and lists by their items' mount paths or names."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: merged(below.get(key), value) for key, value in above.items()}
    if not (isinstance(below, list) and isinstance(above, list)):
        return above
    items = list(below)
    for item in above:
        names = list(map(_name_of, items))
        if (name := _name_of(item)) and name in names:
            items[names.index(name)] = merged(items[names.index(name)], item)
        else:
            items.append(item)
    return items


def _name_of(item: Any) -> object:
    return next((item[key] for key in _LIST_KEYS if key in item), None) if isinstance(item, dict) else None
