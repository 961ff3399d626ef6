"""conda's environment files and package names. Stacks are made of wheels, so its packages are translated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from stackshake.inputs.collector import Collector, stack_packages
from stackshake.inputs.model import RequirementLine, TorchBuild
from stackshake.inputs.pip_files import add_requirements, reading
from stackshake.inputs.places import Excerpt, Place, SourceFile
from stackshake.util.yaml_nodes import YamlNode, parse_tree

_ON_INDEX = {"pytorch": "torch", "pytorch-gpu": "torch", "pytorch-cpu": "torch"}
# Another name need not be the same project on a package index, so it is never installed for its own sake.
_SAME_PROJECT = ("numpy", "torchvision", "torchaudio", "xformers", "accelerate", "datasets", "peft")
_VERSION_TEXT = re.compile(r"\s*(?:\S+::)?[\w.-]+(.*?)\s*")


@dataclass(frozen=True, kw_only=True)
class CondaPackage:
    """A package that conda installs, under conda's name for it."""

    name: str
    version: str  # as conda writes a range: 2.5.*, >=2.5,<3 or ==2.5.1
    build: str
    place: Place


def add_conda_environment(found: Collector, source: SourceFile) -> None:
    found.format = "conda"
    root = parse_tree(source.text.encode(), Path(source.name), if_empty="")
    top = root.mapping("a conda environment")
    if "dependencies" not in top:
        raise root.error("a conda environment lists its packages under 'dependencies'")
    own = []
    for key, item in _dependencies(top["dependencies"]):
        if key == "pip":
            add_requirements(found, source, found.requirements, _excerpt(source, item, "a requirement"))
        else:
            own.append(parse_conda_package(source, _excerpt(source, item, "a package")))
    # conda runs pip after its own install.
    found.requirements = [replace(line, step=1) for line in found.requirements]
    found.projects = [(folder, replace(line, step=1)) for folder, line in found.projects]
    add_conda_packages(found, own)
    if "variables" in top:
        place = Place(file=source.name, line=top["variables"].key_line)
        found.notes.append(f"{place}: its variables are not set; repeat them in the stack's `env`")


def _dependencies(node: YamlNode) -> Iterator[tuple[str, YamlNode]]:
    """Each item for Linux, with "pip" or "conda" for its installer."""
    for item in node.sequence("dependencies"):
        if not isinstance(item.value, dict):
            yield "conda", item
            continue
        for key, value in item.value.items():
            if key == "pip":
                yield from (("pip", line) for line in value.sequence("pip"))
            elif key in ("sel(linux)", "sel(unix)"):
                yield "conda", value
            elif not key.startswith("sel("):
                raise item.error("the only section under dependencies is pip:")


def _excerpt(source: SourceFile, node: YamlNode, what: str) -> Excerpt:
    text, start = node.text(what), source.offset(node.line) + node.column
    for offset in (start, start + 1):  # after a quote
        if source.text.startswith(text, offset):
            return source.excerpt(offset, offset + len(text))
    return Excerpt.at(text, start)


def parse_conda_package(source: SourceFile, written: Excerpt) -> CondaPackage:
    """From a match specification such as pytorch::pytorch=2.5.1=*cuda*."""
    import rattler  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    place = source.place(written.start or 0)
    with reading(place, f"'{written.text}'"):
        try:
            spec = rattler.MatchSpec(written.text.strip())
            name = canonicalize_name(spec.name.normalized)
        except (InvalidMatchSpecError, AttributeError):
            raise ValueError("not a conda package such as numpy=2.2") from None
    if (parts := _VERSION_TEXT.fullmatch(written.text)) and "[" not in parts[1]:
        span = written.span(*parts.span(1), "conda")
        if not span and (pin := re.compile(r"==?(\d[\w.]*)").fullmatch(written.text, *parts.span(1))):
            span = written.span(*pin.span(1), "bare")
        place = replace(place, span=span)
    return CondaPackage(name=name, version=spec.version or "", build=spec.build or "", place=place)


def add_conda_packages(found: Collector, packages: Sequence[CondaPackage]) -> None:
    """Add conda's own packages, after those that pip installs over them."""
    by_pip = {line.likely_name for line in (*found.requirements, *found.left_out)}
    by_pip |= {unread.name for unread in found.unread}
    for package in packages:
        line = _as_line(found, package)
        if line.name == "python":
            found.python = re.sub(r"^(==3\.\d+)$", r"\1.*", line.specifier)
        elif line.name in by_pip:
            found.notes.append(f"{line.place}: conda's {line} gives way to the one under pip")
        elif line.name in stack_packages() or line.name in _SAME_PROJECT:
            found.requirements.append(line)
            found.notes.append(f"{line.place}: {line} is the index's wheel, not conda's build")
        elif line.name != "pip" or line.specifier:
            found.preferences.append(line)

    stated = {package.name: package for package in packages}
    for name in ("cuda", "cuda-toolkit", "cudatoolkit", "cuda-version", "pytorch-cuda"):
        if name in stated and (release := re.match(r"(?:==)?(\d+\.\d+)", stated[name].version)):
            found.cuda = release[1]
    torch = next((package for package in packages if package.name in _ON_INDEX), None)
    if not torch or "torch" in by_pip:
        return  # a wheel of torch brings its own CUDA and NCCL
    if build := _build_of(torch, stated):
        found.set_build(build)
    is_cpu = build and build.name == "cpu"
    if (
        "nccl" in stated
        and not is_cpu
        and (release := re.match(r"(?:==)?(\d+\.\d+(?:\.\d+)?)", stated["nccl"].version))
    ):
        found.nccl = release[1]


def _as_line(found: Collector, package: CondaPackage) -> RequirementLine:
    line = RequirementLine(name=_ON_INDEX.get(package.name, package.name), place=package.place)
    # conda reads 2.5.1 as 2.5.1.*, and people mean that release.
    version = re.sub(r"^(\d+\.\d+\.\d+(?:\.post\d+)?)\.\*$", r"\1", package.version.removeprefix("*"))
    try:
        return replace(
            line, specifier=str(SpecifierSet(f"=={version}" if version[:1].isdigit() else version))
        )
    except InvalidSpecifier:
        if line.name == "python" or line.name in stack_packages():
            reason = f"the versions of {line.name} are not understood; give one version or one range"
            found.cannot_read("version", line.place, reason, line.name)
        return line


def _build_of(torch: CondaPackage, stated: dict[str, CondaPackage]) -> TorchBuild | None:
    """PyTorch's channel had the builds that its wheels have. conda-forge has others too."""
    if torch.name == "pytorch-cpu" or "cpuonly" in stated or "cpu" in torch.build:
        return TorchBuild(name="cpu", place=stated.get("cpuonly", torch).place)
    if cuda := re.search(r"cuda(\d+)(\.?)(\d)(?!\d)", torch.build):
        return TorchBuild(name=f"cu{cuda[1]}{cuda[3]}", place=torch.place, is_binding=bool(cuda[2]))
    for name in ("pytorch-cuda", "cuda-version"):
        if name in stated and (cuda := re.match(r"(?:==)?(\d+)\.(\d+)", stated[name].version)):
            place = stated[name].place
            return TorchBuild(name=f"cu{cuda[1]}{cuda[2]}", place=place, is_binding=name == "pytorch-cuda")
    return None
