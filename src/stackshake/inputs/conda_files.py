"""A conda environment file. Stacks are installed from wheels, so conda's own packages are translated."""

import re
from dataclasses import replace
from pathlib import Path

import rattler
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from rattler.exceptions import InvalidMatchSpecError

from stackshake.catalogue import components
from stackshake.inputs.model import RequirementLine
from stackshake.inputs.pip_files import Collector, logical_lines
from stackshake.inputs.places import Place
from stackshake.util.yaml_nodes import Node, read_tree

_ON_INDEX = {"pytorch": "torch", "pytorch-gpu": "torch", "pytorch-cpu": "torch"}
# Another name need not be the same project on a package index, so it is never installed for its own sake.
_SAME_PROJECT = ("numpy", "torchvision", "torchaudio", "xformers", "accelerate", "datasets", "peft")


def add_conda_environment(found: Collector, path: Path) -> None:
    root = read_tree(path, if_empty="")
    top = root.mapping("a conda environment")
    if "dependencies" not in top:
        raise root.error("a conda environment lists its packages under 'dependencies'")
    own = []
    for item in top["dependencies"].sequence("dependencies"):
        if not isinstance(item.value, dict):
            own.append(_package(item, found.place(path, item.line)))
            continue
        if set(item.value) != {"pip"}:
            raise item.error("the only section under dependencies is pip:")
        for each in item.value["pip"].sequence("pip"):
            for _, text in logical_lines(each.text("a requirement")):
                found.add_line(text, path.parent, found.place(path, each.line), found.requirements)

    by_pip = {each.name for each in found.requirements}
    installed = {*map(components.distribution, components.packages()), *_SAME_PROJECT}
    for listed in own:
        if listed.name == "python":
            found.python = listed.specifier
        elif listed.name in by_pip:
            found.notes.append(f"{listed.place}: conda's {listed} gives way to the one under pip")
        elif listed.name in installed:
            found.requirements.append(listed)
            found.notes.append(f"{listed.place}: {listed} is the index's wheel, not conda's build")
        elif listed.name != "pip" or listed.specifier:
            found.preferences.append(listed)
    if "variables" in top:
        place = found.place(path, top["variables"].key_line)
        found.notes.append(f"{place}: its variables are not set; repeat them in the stack's `env`")


def _package(node: Node, place: Place) -> RequirementLine:
    text = node.text("a package").strip()
    try:
        spec = rattler.MatchSpec(text)
        name = canonicalize_name(spec.name.normalized)
    except (InvalidMatchSpecError, AttributeError):
        raise node.error(f"{text[:60]!r} is not a conda package such as numpy=2.2") from None
    listed = RequirementLine(name=_ON_INDEX.get(name, name), place=place)
    # conda reads 2.5.1 as 2.5.1.*, and people mean that release.
    version = re.sub(r"^(\d+\.\d+\.\d+)\.\*$", r"\1", (spec.version or "").removeprefix("*"))
    try:
        return replace(
            listed, specifier=str(SpecifierSet(f"=={version}" if version[:1].isdigit() else version))
        )
    except InvalidSpecifier:
        if listed.name in ("python", *map(components.distribution, components.packages())):
            raise node.error(f"{text[:60]!r}: give one version or one range") from None
        return listed
