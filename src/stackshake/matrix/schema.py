"""The JSON schema of a matrix file, for editors. It checks keys and shapes; `plan` checks the values."""

from collections.abc import Iterable
from typing import Any, get_args

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue import components
from stackshake.catalogue.probes import TOPOLOGIES, StackRole
from stackshake.frameworks import probe_names
from stackshake.matrix.load import FORMAT
from stackshake.matrix.stacks import axis_keys, stack_keys
from stackshake.matrix.values import SOURCES

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number"]}  # YAML reads 3.11 as a number
_FLAG: Schema = {"type": "boolean"}
_DESCRIPTIONS = {
    "name": "The stack's id.",
    "role": "The sides of a pair that it may take.",
    "accelerator": "The kind of device that it is for.",
    "arch": "The CPU architecture; by default the engine's.",
    "chip": "The Ascend chip, which picks the CANN base.",
    "as_of": "The day to resolve dependencies as of, or today.",
    "image": "An image, or a .sif file, that is probed as it is.",
    "interpreter": "The Python, or the folder, of an environment that exists. It is probed as it is.",
    "base": "An image that the lock is installed over.",
    "requirements": "A requirements file, a pyproject.toml, a lock or a conda environment.",
    "extras": "Extras of the project under requirements.",
    "groups": "Dependency groups of the project under requirements.",
    "code": "Files and folders of your own Python. The imports that they make are tried in the stack.",
    "dockerfile": "A Dockerfile that is built as it is.",
    "context": "The build context of the Dockerfile.",
    "packages": "Further requirements, such as peft==0.17.1.",
    "force": "Let the stack's versions override the pins of its packages.",
    "wheels_only": "Build no source package.",
    "from_source": "The exceptions to wheels_only: packages that are built from their source.",
    "sources": "Run no source package on the host: build them in a container, or skip them.",
    "env": "Variables for the stack's processes.",
    "template": "A Jinja file that extends the usual Dockerfile.",
}


def matrix_schema() -> Schema:
    stack = {key: _stack_key(key) for key in stack_keys()}
    sides = {"trainer": _TEXT, "server": _TEXT}
    known = _mapping(
        {"stack": _TEXT, **sides, "probe": _TEXT, "reason": {"type": ["string", "null"]}}, ["probe"]
    )
    pairs = [{"enum": ["all", "neighbours", "neighbors", "none"]}, _list(_mapping(sides, sides))]
    top = {
        "version": {"const": FORMAT},
        "defaults": _mapping({key: value for key, value in stack.items() if key != "name"}),
        "stacks": _list(_mapping(stack)),
        "exclude": _list(_mapping({key: stack[key] for key in (*axis_keys(), "name")})),
        "pairs": {"anyOf": pairs},
        "probes": _list(_usually(probe_names())),
        "known_failures": _list(known),
        "topology": {"enum": list(TOPOLOGIES)},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A matrix file of stackshake",
        **_mapping(top, ["stacks"]),
        "patternProperties": {"^(x[-_]|[._])": {}},
    }


def _stack_key(key: str) -> Schema:
    value = {
        "role": {"enum": list(get_args(StackRole))},
        "accelerator": _usually(ACCELERATORS),
        "arch": _usually(("x86_64", "aarch64")),
        "chip": _usually(chip for accelerator in ACCELERATORS.values() for chip in accelerator.chips),
        "force": _FLAG,
        "wheels_only": _FLAG,
        "sources": {"enum": list(SOURCES)},
        "from_source": _list({"type": "string"}),
        "packages": _list({"type": "string"}),
        "env": {
            "type": ["object", "null"],
            "additionalProperties": {"type": ["string", "number", "boolean"]},
        },
    }.get(key, _TEXT)
    if key in (*axis_keys(), "extras", "groups", "code"):
        value = {"anyOf": [value, _list(value)]}
    description = _DESCRIPTIONS.get(key, "")
    if key in components.axes():
        description = f"The version of {components.distribution(key)}."
    if key in axis_keys():
        description += " A list is an axis."
    return value | {"description": description}


def _usually(words: Iterable[str]) -> Schema:
    """Offered for completion; other spellings are not marked as wrong."""
    return _TEXT | {"examples": list(words)}


def _list(item: Schema) -> Schema:
    return {"type": ["array", "null"], "items": item}


def _mapping(keys: dict[str, Schema], required: Iterable[str] = ()) -> Schema:
    """Keys take a hyphen for an underscore."""
    spelt = {spelling: value for key, value in keys.items() for spelling in (key, key.replace("_", "-"))}
    return {"type": "object", "properties": spelt, "required": list(required), "additionalProperties": False}
