"""Packages that a requirements file names by a path, a URL or a git commit. Each is pinned as one file."""

import os
import re
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, quote, unquote, urlsplit

from packaging.utils import InvalidSdistFilename, parse_sdist_filename, parse_wheel_filename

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
from stackshake.locking.resolver import Release, Resolver
from stackshake.util.files import link_or_copy
from stackshake.util.redact import redact

if TYPE_CHECKING:
    from stackshake.locking.wheel_cache import WheelCache

_GIT_DEADLINE = 1800
_NO_SUCH_REVISION = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|does not support shallow"
)


def pin_directly(listed: RequirementLine, resolver: Resolver, wheels: "WheelCache", folder: Path) -> Pin:
    """Bring the package into the wheel cache, and into `folder` under its pin's file name."""
    name, version, origin = "", "", _origin(listed)
    if listed.url.startswith("git+"):
        checkout = folder / f"checkout-{len(os.listdir(folder))}"
        commit = _check_out(listed, None, checkout, resolver.indexes)
        repository, _, subdirectory = _repository(listed)
        at_commit = f"git+{repository}@{commit}" + f"#subdirectory={subdirectory}" * bool(subdirectory)
        name, version = resolver.identify(at_commit)
        filename, origin = f"{name.replace('-', '_')}-{version}.zip", f"{origin}@{commit}"
        url = _archive(checkout, subdirectory, name, version, checkout.with_name(f"{checkout.name}.zip"))
    else:
        url = _archive_url(listed)
        filename = unquote(urlsplit(url).path.rpartition("/")[2])
    sha256 = file_hash(listed.path) if listed.path else ""
    unknown = Pin(name=name, version=version, sha256=sha256, filename=filename, size=0)
    path = wheels.fetch(Release(pin=unknown, url=url, uploaded=None))
    if listed.hashes and path.name not in listed.hashes:
        raise Unbuildable(f"{listed.place}: {filename} does not have the hash that the file gives")
    if not name:
        name, version, filename = _described(path, filename, resolver, folder)
    if listed.name not in ("", name):
        raise Unbuildable(f"{listed.place}: what it names is {name}, not {listed.name}")
    link_or_copy(path, folder / filename)
    pin = Pin(name=name, version=version, sha256=path.name, filename=filename, size=path.stat().st_size)
    return replace(pin, origin=origin)


def locate_directly(pin: Pin, file: EnvironmentFile | None, indexes: Indexes, scratch: Path) -> str:
    """The URL of a pin's file. Only the requirements file says where to look; the lock adds the commit."""
    place, _, commit = pin.origin.partition("@")
    everything = (*file.overrides, *file.constraints, *file.requirements) if file else ()
    listed = next((each for each in everything if each.is_direct and _origin(each) == place), None)
    if not listed:
        raise RunnerError(
            f"{pin.filename} comes from {place}, which no requirements file of this stack names"
        )
    if not commit:
        return _archive_url(listed)
    _check_out(listed, commit, scratch / pin.name, indexes)
    return _archive(scratch / pin.name, _repository(listed)[2], pin.name, pin.version, scratch / pin.filename)


def _origin(listed: RequirementLine) -> str:
    """What a lock says of its source. An archive's URL is cut to its host, as the path may be a secret."""
    if listed.path:
        return quote(f"file:{listed.path.name}", safe=":+")
    parts = urlsplit(without_credentials(listed.url))
    if parts.scheme.startswith("git+"):
        subdirectory = "".join(parse_qs(parts.fragment).get("subdirectory", ()))
        path = parts.path.rpartition("@")[0] or parts.path
        return quote(
            f"{parts.scheme}://{parts.netloc}{path}" + f"#{subdirectory}" * bool(subdirectory), safe=":/+#"
        )
    return quote(f"{parts.netloc}:{unquote(parts.path.rpartition('/')[2])}", safe=":+")


def _archive_url(listed: RequirementLine) -> str:
    return listed.path.as_uri() if listed.path else expanded(listed.url).partition("#")[0]


def _described(path: Path, filename: str, resolver: Resolver, folder: Path) -> tuple[str, str, str]:
    """An archive's name, its version, and a file name that says both."""
    if filename.endswith(".whl"):
        name, version, *_ = parse_wheel_filename(filename)
        return name, str(version), filename
    suffix = ".zip" if filename.lower().endswith(".zip") else ".tar.gz"
    try:
        found, release = map(str, parse_sdist_filename(filename))
    except InvalidSdistFilename:  # such as a forge's main.zip
        link_or_copy(path, folder / f"{path.name}{suffix}")
        found, release = resolver.identify((folder / f"{path.name}{suffix}").as_uri())
    return found, release, f"{found.replace('-', '_')}-{release}{suffix}"


def _repository(listed: RequirementLine) -> tuple[str, str, str]:
    """Its URL for git, its revision and its subdirectory."""
    url, _, fragment = expanded(listed.url).removeprefix("git+").partition("#")
    _, at, revision = urlsplit(url).path.rpartition("@")
    subdirectory = "".join(parse_qs(fragment).get("subdirectory", ())).strip("/")
    return (url.rpartition("@")[0], unquote(revision), subdirectory) if at else (url, "HEAD", subdirectory)


def _check_out(listed: RequirementLine, commit: str | None, folder: Path, indexes: Indexes) -> str:
    """With the user's own git settings and credentials. Returns the commit."""
    repository, revision, _ = _repository(listed)
    revision, shown = commit or revision, without_credentials(repository)
    env = indexes.uv_environment() | {"GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}

    def git(*arguments: str, tolerated: re.Pattern[str] | None = None) -> str | None:
        command = ["git", "-c", "core.autocrlf=false", "-c", "core.eol=lf", *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_GIT_DEADLINE,
            )
        except FileNotFoundError:
            raise RunnerError(f"{listed.place} names a git repository, and git is not installed") from None
        except subprocess.TimeoutExpired:
            raise RunnerError(f"git got no answer from {shown} in {_GIT_DEADLINE} s") from None
        if done.returncode and not (tolerated and tolerated.search(done.stderr)):
            said = redact(" ".join(done.stderr.split()), indexes.secrets())
            raise RunnerError(f"git failed for {shown}: {said[:300]}")
        return None if done.returncode else done.stdout.strip()

    folder.mkdir()
    git("init", "--quiet")
    git("remote", "add", "--", "origin", repository)
    names = ["FETCH_HEAD"]
    if git("fetch", "--quiet", "--depth=1", "--", "origin", revision, tolerated=_NO_SUCH_REVISION) is None:
        git("fetch", "--quiet", "--tags", "origin")  # a short hash cannot be asked for
        names = [revision, f"origin/{revision}"]
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
    found = next(
        filter(None, (git(*verify, f"{name}^{{commit}}", tolerated=re.compile("")) for name in names)), None
    )
    if not found:
        raise Unbuildable(f"{listed.place}: {shown} has no branch, tag or commit {revision}")
    git("checkout", "--quiet", found)
    git("submodule", "--quiet", "update", "--init", "--recursive")
    return found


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
