"""Packages that a requirements file names by a path, a URL or a git commit. Each is pinned as one file."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote, unquote, urlsplit

from packaging.utils import parse_wheel_filename

from stackshake.errors import RunnerError, Unbuildable
from stackshake.inputs.model import (
    EnvironmentFile,
    RequirementLine,
    expanded,
    file_hash,
    without_credentials,
)
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Pin
from stackshake.locking.resolver import ResolvedFile
from stackshake.util.files import link_or_copy
from stackshake.util.redact import redact

if TYPE_CHECKING:
    from stackshake.locking.tools import LockTools

_GIT_DEADLINE = 1800
_NO_SUCH_REVISION = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|does not support shallow"
)


def pin_directly(listed: RequirementLine, tools: "LockTools", folder: Path) -> Pin:
    """Bring the package into the wheel cache, and into `folder` under its pin's file name."""
    origin, source = _origin(listed), None
    if listed.url.startswith("git+"):
        checkout = folder / f"checkout-{len(os.listdir(folder))}"
        git = _Checkout(listed, checkout, tools.resolver.indexes)
        origin += f"@{git.check_out()}"
        subdirectory = _repository(listed)[2]
        source = tools.sources.read(
            listed.likely_name, checkout / subdirectory, lambda copy: git.copy_to(copy) / subdirectory
        )
        filename = f"{source.name.replace('-', '_')}-{source.version}.zip"
        target = checkout.with_name(f"{checkout.name}.zip")
        url = _archive(checkout, subdirectory, source.name, source.version, target)
    else:
        url = _archive_url(listed)
        filename = unquote(urlsplit(url).path.rpartition("/")[2])
    sha256 = file_hash(listed.path) if listed.path else ""
    unknown = Pin(name="", version="", sha256=sha256, filename=filename, size=0)
    path = tools.wheels.fetch(ResolvedFile(pin=unknown, url=url, uploaded=None))
    if listed.hashes and path.name not in listed.hashes:
        raise Unbuildable(f"{listed.place}: {filename} does not have the hash that the file gives")
    if filename.endswith(".whl"):
        name, version = map(str, parse_wheel_filename(filename)[:2])
    else:
        source = source or tools.sources.read(listed.likely_name, path)
        tools.resolver.declared[source.release] = source.requirements
        name, version = source.name, source.version
        suffix = ".zip" if filename.lower().endswith(".zip") else ".tar.gz"
        filename = f"{name.replace('-', '_')}-{version}{suffix}"
    if listed.name not in ("", name):
        raise Unbuildable(f"{listed.place}: what it names is {name}, not {listed.name}")
    link_or_copy(path, folder / filename)
    size = path.stat().st_size
    return Pin(name=name, version=version, sha256=path.name, filename=filename, size=size, origin=origin)


def locate_directly(pin: Pin, file: EnvironmentFile | None, indexes: Indexes, scratch: Path) -> str:
    """The URL of a pin's file. Only the requirements file says where to look; the lock adds the commit."""
    place, _, commit = pin.origin.partition("@")
    everything = (*file.overrides, *file.constraints, *file.requirements) if file else ()
    listed = next((line for line in everything if line.is_direct and _origin(line) == place), None)
    if not listed:
        raise RunnerError(
            f"{pin.filename} comes from {place}, which no requirements file of this stack names"
        )
    if not commit:
        return _archive_url(listed)
    _Checkout(listed, scratch / pin.name, indexes).check_out(commit)
    return _archive(scratch / pin.name, _repository(listed)[2], pin.name, pin.version, scratch / pin.filename)


def _origin(listed: RequirementLine) -> str:
    """What a lock says of its source. An archive's URL is cut to its host, as the path may be a secret."""
    if listed.path:
        return quote(f"file:{listed.path.name}", safe=":+")
    parts = urlsplit(without_credentials(listed.url))
    if parts.scheme.startswith("git+"):
        subdirectory = "".join(parse_qs(parts.fragment).get("subdirectory", ()))
        path = parts.path.rpartition("@")[0] or parts.path
        fragment = f"#{subdirectory}" if subdirectory else ""
        return quote(f"{parts.scheme}://{parts.netloc}{path}{fragment}", safe=":/+#")
    return quote(f"{parts.netloc}:{unquote(parts.path.rpartition('/')[2])}", safe=":+")


def _archive_url(listed: RequirementLine) -> str:
    return listed.path.as_uri() if listed.path else expanded(listed.url).partition("#")[0]


def _repository(listed: RequirementLine) -> tuple[str, str, str]:
    """Its URL for git, its revision and its subdirectory."""
    url, _, fragment = expanded(listed.url).removeprefix("git+").partition("#")
    _, at, revision = urlsplit(url).path.rpartition("@")
    subdirectory = "".join(parse_qs(fragment).get("subdirectory", ())).strip("/")
    return (url.rpartition("@")[0], unquote(revision), subdirectory) if at else (url, "HEAD", subdirectory)


class _Checkout:
    """A git repository in a folder, fetched with the user's own git settings and credentials."""

    def __init__(self, listed: RequirementLine, folder: Path, indexes: Indexes) -> None:
        self._place = listed.place
        self._repository, self._revision, _ = _repository(listed)
        self._shown = without_credentials(self._repository)
        self._folder = folder
        self._indexes = indexes

    def check_out(self, commit: str | None = None) -> str:
        """Check out that commit, or else the line's revision. Returns the commit."""
        revision = commit or self._revision
        self._folder.mkdir()
        self._git("init", "--quiet")
        self._git("remote", "add", "--", "origin", self._repository)
        names = ["FETCH_HEAD"]
        fetch = ("fetch", "--quiet", "--depth=1", "--", "origin", revision)
        if self._git(*fetch, tolerated=_NO_SUCH_REVISION) is None:
            self._git("fetch", "--quiet", "--tags", "origin")  # a short hash cannot be asked for
            names = [revision, f"origin/{revision}"]
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        commits = (self._git(*verify, f"{name}^{{commit}}", tolerated=re.compile("")) for name in names)
        found = next(filter(None, commits), None)
        if not found:
            raise Unbuildable(f"{self._place}: {self._shown} has no branch, tag or commit {revision}")
        self._git("checkout", "--quiet", found)
        self._git("submodule", "--quiet", "update", "--init", "--recursive")
        return found

    def copy_to(self, target: Path) -> Path:
        """A copy with the history from which a build may take its version, and without the remote's login."""
        if (self._folder / ".git/shallow").exists():
            self._git("fetch", "--quiet", "--unshallow", "--tags", "origin")
        self._git("clone", "--quiet", "--no-local", "--no-checkout", ".", str(target))
        self._git("-C", str(target), "reset", "--quiet")
        without_git = shutil.ignore_patterns(".git")
        shutil.copytree(self._folder, target, symlinks=True, ignore=without_git, dirs_exist_ok=True)
        return target

    def _git(self, *arguments: str, tolerated: re.Pattern[str] | None = None) -> str | None:
        """The command's output, or None where it fails in a way that is tolerated."""
        try:
            done = subprocess.run(
                ["git", "-c", "core.autocrlf=false", "-c", "core.eol=lf", *arguments],
                cwd=self._folder,
                env=self._indexes.uv_environment() | {"GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_GIT_DEADLINE,
            )
        except FileNotFoundError:
            raise RunnerError(f"{self._place} names a git repository, and git is not installed") from None
        except subprocess.TimeoutExpired:
            raise RunnerError(f"git got no answer from {self._shown} in {_GIT_DEADLINE} s") from None
        if done.returncode and not (tolerated and tolerated.search(done.stderr)):
            said = redact(" ".join(done.stderr.split()), self._indexes.secrets())
            raise RunnerError(f"git failed for {self._shown}: {said[:300]}")
        return None if done.returncode else done.stdout.strip()


def _archive(checkout: Path, subdirectory: str, name: str, version: str, target: Path) -> str:
    """Write a source archive, uncompressed so that its bytes are the same everywhere. Returns its URL."""
    top, root = checkout.resolve(), checkout / subdirectory
    paths = {
        path.relative_to(root).as_posix(): path
        for path in root.rglob("*")
        if ".git" not in path.relative_to(root).parts and path.is_file() and top in path.resolve().parents
    }
    with zipfile.ZipFile(target, "w") as archive:

        def add(member: str, data: bytes, mode: int) -> None:
            item = zipfile.ZipInfo(f"{name.replace('-', '_')}-{version}/{member}")
            item.external_attr = mode << 16
            archive.writestr(item, data)

        for member, path in sorted(paths.items()):
            add(member, path.read_bytes(), 0o100755 if path.stat().st_mode & 0o100 else 0o100644)
        if "PKG-INFO" not in paths:  # setuptools-scm reads the version from it where there is no history
            add("PKG-INFO", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(), 0o100644)
    return target.as_uri()
