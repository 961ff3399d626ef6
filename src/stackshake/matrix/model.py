"""A matrix file's meaning, as frozen values."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from stackshake.catalogue import components
from stackshake.catalogue.probes import StackRole, Topology
from stackshake.inputs.model import EnvironmentFile
from stackshake.matrix.dockerfile import OwnDockerfile
from stackshake.matrix.values import is_image_file, package_name


@dataclass(frozen=True, kw_only=True)
class Stack:
    """One environment as it was asked for. What is left out follows from the resolver."""

    id: str
    accelerator: str  # its name
    versions: Mapping[str, str]  # by component; a value may be "latest"
    packages: tuple[str, ...] = ()  # normalised requirements, never a URL or an option
    env: Mapping[str, str] = field(default_factory=dict)
    force: bool = False
    image: str | None = None
    base: str | None = None
    arch: str | None = None  # None: the engine's
    chip: str | None = None
    as_of: str | None = None  # an ISO date or "today"
    template: Path | None = None
    wheels_only: bool = False  # no source package is built, not even to read its metadata
    from_source: tuple[str, ...] = ()  # the exceptions to wheels_only
    sources: str | None = None  # "container" or "skip": no build code of a source runs on the host
    role: StackRole = "both"
    requirements: EnvironmentFile | None = None
    extras: tuple[str, ...] = ()  # of a project under `requirements`
    groups: tuple[str, ...] = ()  # its dependency groups
    code: tuple[Path, ...] = ()  # files and folders of the user's own Python, as absolute paths
    dockerfile: OwnDockerfile | None = None
    interpreter: str | None = None  # the Python of an environment that exists
    folder: Path | None = None  # from which that, an image's file and `code` are found

    @property
    def is_locked(self) -> bool:
        """Whether it is installed from a lock, and not probed as it is."""
        return not (self.image or self.dockerfile or self.interpreter)

    @property
    def python(self) -> str | None:
        """The program that `interpreter` means. One that is not on this machine may be on another."""
        if not self.interpreter:
            return None
        path = self._path(self.interpreter)
        if os.path.isdir(path):
            return os.path.join(path, "bin/python")
        return path if "/" in self.interpreter else self.interpreter

    @property
    def image_file(self) -> str | None:
        """The path of an `image` that is a file, for Apptainer or Pyxis."""
        return self._path(self.image) if self.image and is_image_file(self.image) else None

    def _path(self, text: str) -> str:
        # Links stay, as a virtual environment's Python is one.
        return os.path.abspath(os.path.join(self.folder or "", os.path.expanduser(text)))

    @property
    def named(self) -> tuple[str, ...]:
        """The distributions that it names, by a key, under `packages` or in its file."""
        keys = (key for key in components.packages() if key in self.versions)
        listed = self.requirements.named(self.versions.get("python", "3.11")) if self.requirements else ()
        own = (*map(components.distribution, keys), *map(package_name, self.packages))
        return tuple(dict.fromkeys((*own, *listed)))

    def may_build(self, name: str) -> bool:
        """Whether this package's source may be run."""
        return not self.wheels_only or name in self.from_source

    def plays(self, role: str) -> bool:
        """Whether it may take this side of a pair."""
        return self.role in (role, "both")

    def entry(self) -> dict[str, object]:
        """The item under `stacks:` that gives this stack. For a file of its own, `contents` is added."""
        file = self.requirements or self.dockerfile
        options = {
            "packages": list(self.packages),
            "env": dict(self.env),
            "force": self.force,
            "image": self.image,
            "interpreter": self.interpreter,
            "base": self.base,
            "arch": self.arch,
            "chip": self.chip,
            "as_of": self.as_of,
            "template": self.template and self.template.name,
            "wheels_only": self.wheels_only,
            "from_source": list(self.from_source),
            "sources": self.sources,
            "role": self.role != "both" and self.role,
            "requirements": self.requirements and self.requirements.name,
            "extras": list(self.extras),
            "groups": list(self.groups),
            "code": [os.path.relpath(path, self.folder) for path in self.code],
            "dockerfile": self.dockerfile and self.dockerfile.name,
            "contents": file and file.digest,
        }
        given = {key: value for key, value in options.items() if value}
        return {"name": self.id, "accelerator": self.accelerator, **self.versions, **given}


@dataclass(frozen=True, kw_only=True)
class Pair:
    """An ordered pair. The server hosts the store."""

    trainer: Stack
    server: Stack

    @property
    def id(self) -> str:
        return f"{self.trainer.id}+{self.server.id}"

    @property
    def accelerator(self) -> str:
        return self.trainer.accelerator


@dataclass(frozen=True, kw_only=True)
class KnownFailure:
    """A failure that the matrix file excuses, by globs for either `stack`, or `trainer` and `server`.

    The probe `build` stands for `unbuildable`.
    """

    probe: str
    reason: str
    stack: str | None = None
    trainer: str | None = None
    server: str | None = None


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """A matrix file, with its axes expanded."""

    folder: Path  # locks/ and the user's own probes are found from here
    stacks: tuple[Stack, ...]
    pairs: tuple[Pair, ...] = ()
    probes: tuple[str, ...] = ()  # built-in probes that run only on request
    probe_files: tuple[Path, ...] = ()  # the user's own
    known_failures: tuple[KnownFailure, ...] = ()
    topology: Topology = "two-hosts"
    topology_stated: bool = False  # else it yields to the accelerator's own
    warnings: tuple[str, ...] = field(default=(), compare=False)  # what the file says to no effect


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The cells that a run records. A pair's sides need not be among `stacks`: a shard may own them."""

    stacks: tuple[Stack, ...]
    pairs: tuple[Pair, ...] = ()
