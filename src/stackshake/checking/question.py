"""What `check` is asked: one environment, or a trainer's and a server's, however they were given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.catalogue.probes import StackRole
from stackshake.checking.model import NoData, SideName, Versions
from stackshake.inputs.model import EnvironmentFile, RequirementLine, TorchBuild
from stackshake.inputs.places import Place
from stackshake.results.versions import package_key
from stackshake.util.versions import specifier


@dataclass(frozen=True, kw_only=True)
class Setup:
    """One environment as it was given: a file, an interpreter, stated versions, or a file with changes."""

    file: EnvironmentFile | None = None
    interpreter: str | None = None  # its installed packages are read; "" is the active one
    # By `package_key`: a release or a series such as 2.8, and Python, the driver, CUDA, NCCL or CANN.
    stated: Versions = field(default_factory=dict)
    ranges: Mapping[str, str] = field(default_factory=dict)  # by the same key; "" allows any release
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    is_whole: bool = False  # `stated` is all that is installed, as in a report that holds a freeze
    code: tuple[Path, ...] = ()
    accelerator: str | None = None  # by default the one that the packages imply
    arch: str = "x86_64"
    not_understood: tuple[NoData, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_typed(self) -> bool:
        """Whether it only states some versions, and leaves the rest of the environment open."""
        return self.file is None and self.interpreter is None

    @property
    def machine(self) -> dict[str, str]:
        """The stated versions that are no package's."""
        return {key: version for key, version in self.stated.items() if not is_package(key)}

    def with_versions(self, versions: Versions) -> "Setup":
        """The same, with these releases in place of what it has or allows of their packages."""
        changed = {package_key(name): version for name, version in versions.items()}
        ranges = {key: allowed for key, allowed in self.ranges.items() if key not in changed}
        return replace(self, stated={**self.stated, **changed}, ranges=ranges)

    def as_file(self) -> EnvironmentFile:
        """Its file, with the stated packages in place of their lines. Without one, just those packages."""
        file = self.file or EnvironmentFile(
            name="the given versions",
            folder=Path(),
            requirements=(),
            format="listing" if self.is_whole else "requirements",
            is_whole=self.is_whole,
        )
        wanted = {key: _specifier(key, version) for key, version in self.stated.items() if is_package(key)}
        wanted |= self.ranges
        if not wanted:
            return file
        last_step = max((line.step for line in file.requirements), default=0)
        own = {line.likely_name: line for line in file.requirements}
        lines = []
        for key, allowed in wanted.items():
            name = distribution(key)
            line = own.get(name) or RequirementLine(name=name, place=Place(), step=last_step)
            extras = self.extras.get(key, line.extras)
            lines.append(
                replace(
                    line, name=name, specifier=allowed, extras=extras, marker="", hashes=(), url="", path=None
                )
            )
        names = {line.name for line in lines}
        overrides = [replace(line, place=Place()) for line in lines if line.name in file.overridden]
        build = self.stated.get("torch", "").partition("+")[2]
        return replace(
            file,
            requirements=(*(line for line in file.requirements if line.likely_name not in names), *lines),
            constraints=tuple(line for line in file.constraints if line.likely_name not in names),
            overrides=(*(line for line in file.overrides if line.likely_name not in names), *overrides),
            unread=tuple(unread for unread in file.unread if unread.name not in names),
            build=TorchBuild(name=build, place=Place()) if build else file.build,
        )


@dataclass(frozen=True, kw_only=True)
class Question:
    """One environment, or with `server` a trainer's and a server's."""

    setup: Setup
    server: Setup | None = None
    role: StackRole = "both"  # of a single environment

    @property
    def sides(self) -> dict[SideName, Setup]:
        if self.server is not None:
            return {"trainer": self.setup, "server": self.server}
        return {"stack" if self.role == "both" else self.role: self.setup}


def is_package(key: str) -> bool:
    """Whether a key names something that pip installs, and not Python, a driver or a toolkit."""
    return key not in COMPONENTS or bool(COMPONENTS[key].module)


def _specifier(key: str, version: str) -> str:
    """To people, torch 2.8 is any 2.8.x. Many other packages have releases with two numbers."""
    if key in COMPONENTS:
        return specifier("", version)
    return f"=={version.partition('+')[0]}"
