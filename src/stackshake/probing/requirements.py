"""The declared requirements of a stack's packages, held against what is installed."""

import importlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stackshake.util.text import normalised_name

# A framework declares the range of these in an extra, which an install beside it ignores.
_ENGINES = ("vllm", "sglang")
# Working images leave these out, or hold other builds of them under other names or versions.
_SWAPPED = re.compile(
    r"(nvidia|cuda|opencv|flashinfer)-.*|(pytorch-)?triton|torch(audio|vision|codec)|xformers|numpy|numba|ray"
    r"|setuptools(-scm)?|pip|wheel|ninja|cmake|pybind11"
)


@dataclass(frozen=True, kw_only=True)
class UnmetRequirement:
    """A requirement that what is installed does not meet."""

    package: str  # that declares it
    target: str
    sentence: str
    optional: bool = False  # only an extra declares it
    missing: bool = False
    too_old: bool = False  # below a lower bound, which names features, where a pin or a cap may be caution

    def breaks(self, own: Collection[str], core: Collection[str]) -> bool:
        """Whether it is a fault of the stack, which is made of the packages `own`, and not a stray."""
        if self.optional or self.package not in own:
            return False
        if self.target in own:
            return True
        lacking = self.too_old or (self.missing and self.package in core)
        return lacking and not _SWAPPED.fullmatch(self.target)


def parser() -> Any:
    """packaging's module of requirements. The Python that runs `doctor` may have only pip's copy, or none."""
    for name in ("packaging.requirements", "pip._vendor.packaging.requirements"):
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


def unmet(
    versions: Mapping[str, str], requires: Mapping[str, Sequence[str]], markers: Mapping[str, str]
) -> Iterator[UnmetRequirement]:
    """The declared requirements that the installed packages do not meet.

    `markers` describes the stack's Python, which need not be this one.
    """
    for package, lines in sorted(requires.items()):
        for line in lines:
            extra = re.search(r"""\bextra *== *['"](.+?)['"]""", line)
            if extra and not line.lower().startswith(_ENGINES):
                continue
            try:
                found = _unmet(package, extra[1] if extra else "", line, versions, markers)
            except ValueError:  # from before the standards; pip passes over it too
                continue
            if found:
                yield found


def _unmet(
    package: str, extra: str, line: str, versions: Mapping[str, str], markers: Mapping[str, str]
) -> UnmetRequirement | None:
    # A pin such as torch==2.8.0+cpu names a build, which an installed package's metadata need not tell.
    requirement = parser().Requirement(re.sub(r"(== *[\w.]+)\+[\w.]+", r"\1", line))
    target = normalised_name(requirement.name)
    if requirement.marker and not requirement.marker.evaluate({**markers, "extra": extra}):
        return None
    version = versions.get(target, "")
    if _fits(version, requirement.specifier) if version else extra:
        return None
    name = f"{package}[{extra}]" if extra else package
    found = f"and {version} is installed" if version else "which is not installed"
    floors = [bound for bound in requirement.specifier if bound.operator in (">=", ">")]
    return UnmetRequirement(
        package=package,
        target=target,
        sentence=f"{name} {versions[package]} requires {target}{requirement.specifier}, {found}",
        optional=bool(extra),
        missing=not version,
        too_old=bool(version) and not all(_fits(version, floor) for floor in floors),
    )


def _fits(version: str, specifier: Any) -> bool:
    """A vendor's or one's own build of a release, such as 2.6.0a0+git1234, stands for that release."""
    release = re.match(r"[\d.]*\d", version)
    own_build = [release[0]] if release and re.search(r"\+|dev", version) else []
    return any(specifier.contains(spelling, prereleases=True) for spelling in (version, *own_build))
