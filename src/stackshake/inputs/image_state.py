"""What a stage of a Dockerfile has at one point of its build: variables, files and installs."""

import glob
import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from stackshake.inputs.collector import Collector
from stackshake.inputs.places import Excerpt, SourceFile


@dataclass(frozen=True, kw_only=True)
class Written:
    """A file that the build writes. Its text is None where only a run would tell."""

    source: SourceFile
    text: Excerpt | None


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """A git repository that the build clones."""

    url: str
    revision: str = ""


Content = Path | Written | Checkout


@dataclass(frozen=True, kw_only=True)
class InstallStep:
    """An install or an uninstall. It is read only if its stage ends up in the image."""

    environment: str  # the folder of a virtual environment or of conda's; empty for the image's own Python
    apply: Callable[[Collector], None]


@dataclass(kw_only=True)
class ImageState:
    """A stage so far."""

    variables: dict[str, Excerpt] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)  # the variables that ENV set, which later stages keep
    folder: str = "/"
    contents: list[tuple[str, Content]] = field(default_factory=list)  # by path in the image; the last wins
    environments: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # of `pip install --target` and the like
    pip_settings: dict[str, str] = field(default_factory=dict)  # from `pip config set`
    changes: list[InstallStep] = field(default_factory=list)

    def copy(self) -> "ImageState":
        return replace(
            self,
            variables=dict(self.variables),
            exported=set(self.exported),
            contents=list(self.contents),
            environments=list(self.environments),
            targets=list(self.targets),
            pip_settings=dict(self.pip_settings),
            changes=list(self.changes),
        )

    def snapshot(self) -> "ImageState":
        """What a command sees, kept for when its install is read."""
        return replace(self.copy(), changes=[])

    def value(self, name: str) -> str:
        return self.variables[name].text if name in self.variables else ""

    def absolute(self, path: str) -> str:
        if path == "~" or path.startswith(("~/", "${HOME}")):
            path = "/root" + path.removeprefix("~").removeprefix("${HOME}")
        return "/" + posixpath.normpath(posixpath.join(self.folder, path)).lstrip("/")

    def content_of(self, path: str) -> Content | None:
        """What a path of the image holds, if the Dockerfile put it there."""
        wanted = self.absolute(path)
        for target, content in reversed(self.contents):
            if not is_below(wanted, target):
                continue
            if not isinstance(content, Path):
                return content
            on_host = Path(os.path.normpath(content / posixpath.relpath(wanted, target)))
            if os.path.exists(on_host):
                return on_host
        return None

    def copy_from_host(self, contexts: list[Path], pattern: str, target: str) -> None:
        """COPY, from the first context that has the files. A target that ends in / is a folder."""
        relative = os.path.normpath(pattern.lstrip("/") or ".")
        if relative == ".":
            # Nobody copies a folder of Dockerfiles, if there is a project around it.
            likeliest_first = sorted(contexts, key=lambda context: "docker" in context.name.lower())
            self.contents += [(self.absolute(target), context) for context in reversed(likeliest_first)]
            return
        for context in contexts:
            matches = [context / name for name in sorted(glob.glob(relative, root_dir=context))]
            for path in matches:
                self.put(path, path.name, target, path.is_dir())
            if matches:
                return

    def put(self, content: Content, name: str, target: str, is_folder: bool = False) -> None:
        """A folder's contents go into the target. So does a file, if the target is a folder."""
        path = self.absolute(target)
        if not is_folder:
            self.contents.append((posixpath.join(path, name), content))
        if is_folder or not (target.endswith(("/", "/.")) or target == "." or path == self.folder):
            self.contents.append((path, content))

    def environment_at(self, path: str) -> str:
        """The environment that a program or a folder belongs to."""
        whole = self.absolute(path)
        if named := re.search(r"/envs/[^/]+", whole):
            whole = named[0] if named[0] in self.environments else whole
        return max((folder for folder in self.environments if is_below(whole, folder)), key=len, default="")

    def active_environment(self) -> str:
        """The one whose `pip` the shell finds."""
        folders = [folder for folder in self.value("PATH").split(":") if folder.startswith("/")]
        return next(filter(None, map(self.environment_at, folders)), "")

    def activate(self, environment: str) -> None:
        self.variables["VIRTUAL_ENV"] = Excerpt.foreign(environment)
        self.variables["PATH"] = Excerpt.foreign(
            f"{environment}/bin:{self.value('PATH')}" if environment else ""
        )

    def add_environment(self, folder: str) -> str:
        if folder not in self.environments:
            self.environments.append(folder)
        return folder


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
