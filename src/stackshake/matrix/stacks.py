"""The items under `stacks:`, expanded along their axes and given ids."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stackshake.accelerators import ACCELERATORS, DEFAULT, implied_by, owner_of_build
from stackshake.catalogue import components
from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.matrix.own_files import OwnFiles, accelerator_of, python_for
from stackshake.util.files import digest
from stackshake.util.text import did_you_mean
from stackshake.util.yaml_nodes import YamlNode

T = TypeVar("T")

MAX_STACKS = 1000
DEFAULT_PYTHON = "3.11"

# The keys other than versions at which a list is an axis.
_CHOICES: dict[str, Callable[[str], str]] = {
    "accelerator": values.accelerator,
    "arch": values.arch,
    "chip": values.chip,
    "as_of": values.as_of,
    "image": values.image_or_file,
    "base": values.image,
    "requirements": values.relative_path,
    "dockerfile": values.relative_path,
    "interpreter": values.interpreter,
}
_SINGLES: dict[str, Callable[[str], object]] = {
    "name": values.name,
    "role": values.role,
    "force": values.flag,
    "wheels_only": values.flag,
    "sources": values.sources,
    "context": values.relative_path,
}
_NOT_FOR_IMAGES = (
    "base",
    "as_of",
    "force",
    "packages",
    "template",
    "wheels_only",
    "sources",
    "requirements",
    "extras",
    "groups",
)
# The keys of a stack that has no lock, each with what becomes of such a stack.
_AS_IT_IS = {
    "image": "an image is probed",
    "dockerfile": "a Dockerfile is built",
    "interpreter": "an environment that exists is probed",
}
_GOES_WITH = {
    "extras": "requirements",
    "groups": "requirements",
    "context": "dockerfile",
    "from_source": "wheels_only",
}


def _axes() -> dict[str, Callable[[str], str]]:
    """The keys at which a list is an axis, each with its parser."""
    return {key: partial(values.version, key) for key in components.axes()} | _CHOICES


def axis_keys() -> tuple[str, ...]:
    """The keys of a stack at which a list is an axis."""
    return tuple(_axes())


def stack_keys() -> tuple[str, ...]:
    """Every key that an item under `stacks:` may have."""
    return (*_axes(), *_SINGLES, "packages", "env", "template", "extras", "groups", "from_source", "code")


def keyed(
    node: YamlNode, what: str, allowed: Iterable[str], ignored: tuple[str, ...] = ()
) -> dict[str, YamlNode]:
    """A mapping by its keys' one spelling (`Torch-NPU` is `torch_npu`), none unknown and none twice."""
    known, result = set(allowed), dict[str, YamlNode]()
    for spelt, value in node.mapping(what).items():
        key = spelt.strip().lower().replace("-", "_")
        if key.startswith(ignored):
            continue
        if key not in known:
            hint = "; put a space after the colon" if ":" in key else did_you_mean(key, known)
            if ignored and "did you mean" not in hint:
                hint += "; a key that only holds anchors starts with x-"
            raise value.key_error(f"unknown key {spelt[:80]!r} in {what}{hint}")
        if key in result:
            raise value.key_error(f"{key!r} is given twice, first on line {result[key].key_line}")
        result[key] = value
    return result


def parsed(node: YamlNode, what: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(node.text(what))
    except ValueError as error:
        raise node.error(f"{what}: {error}") from None


def file_beside(node: YamlNode, what: str) -> Path:
    path = node.path.parent / parsed(node, what, values.relative_path)
    try:
        found = path.is_file()
    except OSError:
        found = False
    if not found:
        raise node.error(f"{what}: no file {path}")
    return path.resolve()


def expand(
    stacks: YamlNode, defaults: YamlNode | None, exclude: YamlNode | None, warn: Callable[[str], object] = id
) -> tuple[Stack, ...]:
    _check_count(stacks, defaults)
    common = (
        _settings(defaults, "defaults", set(stack_keys()) - {"name"}) if defaults and defaults.value else {}
    )
    exclusions = exclude.sequence("exclude") if exclude else []
    rules = [_exclusion(node) for node in exclusions]
    if len(rules) > MAX_STACKS and exclude:
        raise exclude.key_error(f"over the limit of {MAX_STACKS:,} items in exclude")
    items = [(node, _settings(node, "a stack", stack_keys())) for node in stacks.sequence("stacks")]

    found: dict[str, Stack] = {}
    files, used = OwnFiles(stacks.path.parent), set[int]()
    for node, own in items:
        for point in _points(node, own, common, files):
            matching = [
                number
                for number, rule in enumerate(rules)
                if all(point.get(key) in options for key, options in rule.items())
            ]
            if matching:
                used.update(matching)
                continue
            _check(node, point)
            stack = _stack(
                point, [key for key in _axes() if len(own.get(key, common.get(key, ()))) > 1], files
            )
            if found.setdefault(stack.id.lower(), stack) != stack:
                raise node.error(f"two different stacks have the id {stack.id!r}; give each its own name")
    if not found:
        raise stacks.key_error("exclude leaves no stack" if items else "stacks is empty")
    for number, node in enumerate(exclusions):
        if number not in used:
            warn(str(node.error("this item of exclude matches no stack")))
    return tuple(found.values())


def _check_count(stacks: YamlNode, defaults: YamlNode | None) -> None:
    """From the lengths of the lists alone, so that a huge file is refused before any value is read."""
    common = keyed(defaults, "defaults", stack_keys()) if defaults and defaults.value else {}
    total = 0
    for node in stacks.sequence("stacks"):
        given = common | keyed(node, "a stack", stack_keys())
        total += math.prod(len(value.one_or_more()) for key, value in given.items() if key in _axes())
        if total > MAX_STACKS:
            raise node.error(f"over the limit of {MAX_STACKS:,} stacks, counted before exclude")


def _settings(node: YamlNode, what: str, allowed: Iterable[str]) -> dict[str, Any]:
    """One item's values; those of an axis as a list."""
    result: dict[str, Any] = {}
    axes = _axes()
    for key, value in keyed(node, what, allowed).items():
        if key in axes:
            result[key] = list(dict.fromkeys(parsed(item, key, axes[key]) for item in value.one_or_more()))
            if not result[key]:
                raise value.error(f"{key} is an empty list")
            if key in ("requirements", "dockerfile"):
                for item in value.one_or_more():
                    file_beside(item, key)
        elif key in _SINGLES:
            result[key] = parsed(value, key, _SINGLES[key])
            if key == "context" and not os.path.isdir(value.path.parent / result[key]):
                raise value.error(f"context: no folder {value.path.parent / result[key]}")
        elif key in ("extras", "groups"):
            result[key] = tuple(sorted({parsed(item, key, values.extra) for item in value.one_or_more()}))
        elif key == "code":
            items = [] if value.value is None else value.one_or_more()
            result[key] = tuple(dict.fromkeys(map(_code_path, items)))
        elif key == "template":
            result[key] = file_beside(value, key)
        elif key == "from_source":
            names = (parsed(item, key, values.requirement) for item in value.sequence(key))
            result[key] = tuple(sorted(set(map(values.package_name, names))))
        elif key == "packages":
            result[key] = _packages(value)
        else:
            result[key] = _env(value)
    return result


def _code_path(node: YamlNode) -> Path:
    path = Path(os.path.abspath(node.path.parent.resolve() / parsed(node, "code", values.relative_path)))
    if not os.path.exists(path):
        raise node.error(f"code: no file or folder {path}")
    return path


def _packages(node: YamlNode) -> dict[str, str]:
    result: dict[str, str] = {}
    for item in node.sequence("packages"):
        requirement = parsed(item, "packages", values.requirement)
        if result.setdefault(values.package_name(requirement), requirement) != requirement:
            raise item.error(f"packages: {values.package_name(requirement)} is given twice")
    return result


def _env(node: YamlNode) -> dict[str, str]:
    result: dict[str, str] = {}
    if node.value is None:
        return result
    for name, value in node.mapping("env").items():
        checked = parsed(YamlNode(name, value.path, value.key_line), "env", values.env_name)
        result[checked] = parsed(value, f"env {checked}", values.env_value)
    return result


def _exclusion(node: YamlNode) -> dict[str, set[str]]:
    rule = _settings(node, "exclude", (*_axes(), "name"))
    if not rule:
        raise node.error("an empty item in exclude would exclude every stack")
    return {key: {value} if key == "name" else set(value) for key, value in rule.items()}


def _points(
    node: YamlNode, own: dict[str, Any], common: dict[str, Any], files: OwnFiles
) -> Iterator[dict[str, Any]]:
    """Each combination along the axes. What a requirements file says wins over the defaults."""
    settings = common | own
    if "requirements" not in settings or _AS_IT_IS.keys() & settings.keys():
        yield from _combinations(node, own, common)
        return
    for name in settings["requirements"]:
        file = files.environment(settings | {"requirements": name})
        listed = {line.likely_name for line in file.requirements}
        defaults = {key: value for key, value in common.items() if distribution(key) not in listed}
        defaults["packages"] = {
            key: value for key, value in common.get("packages", {}).items() if key not in listed
        }
        if accelerator := accelerator_of(file):
            defaults["accelerator"] = [accelerator.name]
        if file.nccl:
            defaults["nccl"] = [file.nccl]
        if "python" not in own and "base" not in settings:
            defaults["python"] = python_for(file, common.get("python", []))
            if not defaults["python"]:
                raise node.error(f"{name} asks for Python {file.python}, and the probes need 3.9 or later")
        yield from _combinations(node, own | {"requirements": [name]}, defaults)


def _combinations(node: YamlNode, own: dict[str, Any], common: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A default that cannot apply to a stack is passed over."""
    settings = common | own
    for key in ("packages", "env"):
        settings[key] = common.get(key, {}) | own.get(key, {})
    if "accelerator" not in own and (implied := implied_by(own)):
        settings["accelerator"] = [implied.name]
    settings.setdefault("accelerator", [(implied_by(common) or DEFAULT).name])
    if source := next((key for given in (own, settings) for key in _AS_IT_IS if key in given), None):
        refused = (*components.axes(), *_NOT_FOR_IMAGES, *(key for key in _AS_IT_IS if key != source))
        if given := [key for key in refused if key in own]:
            advice = "" if source == "interpreter" else "; `base` installs over an image"
            raise node.error(f"{_AS_IT_IS[source]} as it is and takes no {given[0]}{advice}")
        settings = {key: value for key, value in settings.items() if key not in refused}
    elif "base" not in settings:
        settings.setdefault("python", [DEFAULT_PYTHON])
    for key, other in _GOES_WITH.items():
        if other not in settings and settings.pop(key, None) and key in own:
            raise node.error(f"{key} goes with {other}")
    for kind, accelerator in ACCELERATORS.items():
        if kind not in settings["accelerator"] and (given := [key for key in accelerator.keys if key in own]):
            raise node.error(f"{given[0]} is for accelerator: {kind}")

    axes = [key for key in settings if key in _axes()]
    for combination in itertools.product(*(settings[key] for key in axes)):
        point = settings | dict(zip(axes, combination, strict=True))
        foreign = {
            key for kind, other in ACCELERATORS.items() if kind != point["accelerator"] for key in other.keys
        }
        foreign -= set(ACCELERATORS[point["accelerator"]].keys)
        yield {key: value for key, value in point.items() if key not in foreign}


def _check(node: YamlNode, point: Mapping[str, Any]) -> None:
    if not any(point.get(key) for key in (*components.packages(), *_AS_IT_IS, "packages", "requirements")):
        raise node.error(
            "this stack names nothing to test; give torch, vllm, vllm_ascend, torch_npu or image"
        )
    accelerator, build = ACCELERATORS[point["accelerator"]], point.get("torch", "").partition("+")[2]
    if problem := accelerator.check_versions(point):
        raise node.error(problem)
    if (owner := owner_of_build(build)) and owner is not accelerator:
        raise node.error(
            f"torch +{build} is a {owner.title} build, and this stack is for {accelerator.title}"
        )
    for key in components.axes():
        if key in point and distribution(key) in point.get("packages", ()):
            raise node.error(f"{key} is given twice: as a key and in packages")


def _stack(point: dict[str, Any], varied: list[str], files: OwnFiles) -> Stack:
    apart = (*components.axes(), "name", "packages", "requirements", "dockerfile", "context")
    stack = Stack(
        id="",
        versions={key: point[key] for key in components.axes() if key in point},
        packages=tuple(sorted(point.get("packages", {}).values())),
        requirements=files.environment(point) if "requirements" in point else None,
        dockerfile=files.dockerfile(point) if "dockerfile" in point else None,
        folder=files.folder
        if "interpreter" in point or point.get("code") or values.is_image_file(point.get("image", ""))
        else None,
        **{key: point[key] for key in stack_keys() if key in point and key not in apart},
    )
    if "name" in point:
        words = [point["name"], *(_word(key, point[key]) for key in varied if key in point)]
    else:
        shown = ("accelerator", *components.axes(), "image", "base", "chip", "arch", "as_of")
        shown += ("requirements", "dockerfile", "interpreter")
        words = [_word(key, point[key]) for key in shown if key in point]
        if stack.force:
            words.append("forced")
        words += [*stack.extras, *stack.groups]
        if stack.role != "both":
            words.append(stack.role)
        if stack.sources:
            words.append(f"sources-{stack.sources}")
        if stack.packages or stack.env or stack.template or stack.wheels_only:
            template = stack.template and stack.template.name
            words.append(
                digest(stack.packages, stack.env, template, stack.from_source or stack.wheels_only)[:6]
            )
    whole = "-".join(words)
    return replace(stack, id=whole if len(whole) <= 100 else f"{whole[:91]}-{digest(whole)[:8]}")


def _word(key: str, value: str) -> str:
    if key in COMPONENTS:
        label = COMPONENTS[key].label or key
    elif key in ("accelerator", "arch", "chip", "requirements", "dockerfile", "interpreter"):
        label = ""
    else:
        label = key
    joint = "-" if label and (key not in components.axes() or value == "latest") else ""
    text = f"{label.replace('_', '-')}{joint}{value.replace('../', '').lstrip('/~')}".lower()
    return "".join(
        letter if (letter.isascii() and letter.isalnum()) or letter in "._" else "-" for letter in text
    )
