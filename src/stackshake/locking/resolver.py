"""Asking uv: what a request resolves to on a target, and where the files are."""

import html
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from stackshake.catalogue.components import TORCH_FAMILY as TORCH_FAMILY
from stackshake.errors import RunnerError
from stackshake.locking.conflicts import Conflict, DownloadFailed, NoWheel, is_conflict
from stackshake.locking.indexes import Indexes
from stackshake.locking.lockfile import Pin, Target
from stackshake.locking.uv_command import ResolverRequest as ResolverRequest
from stackshake.locking.uv_command import compile_command
from stackshake.locking.uv_command import uv_program as uv_program
from stackshake.matrix.values import package_name
from stackshake.settings import GB, cache_folder
from stackshake.util.redact import redact

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DEADLINE = 1800
_STATUS_EVERY = 5  # seconds
CACHE_ENTRIES = (
    r"(archive|binaries|builds|environments|flat-index|git|interpreter|osv|python|sdists|simple|wheels)-v\d+"
    r"|CACHEDIR\.TAG|\.lock|\.tmp\w{6}"
)
_CACHE_LIMIT = GB
_OUTPUT = "pylock.toml"
# What an earlier release may have taken from PyTorch's index besides TORCH_FAMILY, as uv sends them there.
_ONCE_FROM_TORCH_INDEX = re.compile(r"torch(?!-npu).*|(pytorch-)?triton|xformers|fbgemm-gpu.*")
# uv's defaults wait minutes for an index that is down. The user's own settings win over these.
_IMPATIENT = {"UV_HTTP_RETRIES": "1", "UV_HTTP_CONNECT_TIMEOUT": "4", "UV_HTTP_TIMEOUT": "10"}


@dataclass(frozen=True, kw_only=True)
class ResolvedFile:
    """A file on an index."""

    pin: Pin  # its hash is empty where the index gives none
    url: str
    uploaded: datetime | None

    @property
    def version(self) -> Version:
        return Version(self.pin.version)


def uv_version() -> str:
    from importlib.metadata import version

    return version("uv")


def trim_resolver_cache() -> None:
    """Empty uv's cache if it is over its limit. Where an index states no hashes, whole wheels land there."""
    folder, size = cache_folder("resolver"), 0
    with suppress(OSError):  # another run is emptying it
        size = sum(path.lstat().st_size for path in folder.rglob("*"))
    # uv would remove all that is in the folder.
    if size > _CACHE_LIMIT and all(
        re.fullmatch(CACHE_ENTRIES, path.name) for path in folder.iterdir() if path.name != ".gitignore"
    ):
        # uv waits until no other run uses the cache. If that takes long, the last of them empties it.
        command = [uv_program(), "cache", "clean", "--no-config", "--cache-dir", str(folder)]
        subprocess.run(command, env={"UV_LOCK_TIMEOUT": "2"}, stdin=subprocess.DEVNULL, capture_output=True)


def _packages(output: Path) -> list[dict[str, Any]]:
    """The packages of uv's answer, with a URL for each file."""
    packages = list(tomllib.loads(output.read_text(encoding="utf-8")).get("packages", []))
    for package in packages:
        for file in (*package.get("wheels", ()), package.get("sdist", {}), package.get("archive", {})):
            if "path" in file:
                file["url"] = Path(os.path.normpath(output.parent / file["path"])).as_uri()
    return packages


@dataclass(frozen=True)
class Resolver:
    """uv, set to the user's indexes and one target. A source whose metadata takes a build raises NoWheel."""

    indexes: Indexes
    target: Target
    on_status: Callable[[str], object] = field(default=id, compare=False)  # told what uv is busy with
    offline: bool = False  # only uv's cache is asked
    patient: bool = True  # if not, an index that is down is given up within seconds
    # Dependencies that were read from a source's archive, by name==version. They hold for every request.
    declared: dict[str, tuple[str, ...]] = field(default_factory=dict, compare=False, repr=False)
    _answers: dict[str, list[dict[str, Any]]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )
    _runs: list[ResolverRequest] = field(default_factory=list, init=False, compare=False, repr=False)

    def resolve(self, request: ResolverRequest) -> dict[str, ResolvedFile]:
        """Each package's file. Raises Conflict for no solution, and RunnerError for an index's fault."""

        def rank(release: ResolvedFile) -> tuple[bool, tuple[int, int, str]]:
            return release.pin.sha256 not in request.hashes.get(release.pin.name, ()), self._rank(release.pin)

        # Without a date, the exceptions to it change nothing.
        key = repr(request if request.cutoff else replace(request, exempt=frozenset(), later={}))
        if key not in self._answers:
            self._answers[key] = self._compile(request)
        found = {
            package["name"]: min(self._files(package, request), key=rank) for package in self._answers[key]
        }
        # The usual index may have another file of the same name.
        return found | {
            name: release for name, release in self._torch_builds(request).items() if name in found
        }

    def _torch_builds(self, request: ResolverRequest) -> dict[str, ResolvedFile]:
        """The request's torch, torchvision and torchaudio. Nothing else is taken from PyTorch's index.

        It also holds copies of triton and others, with the usual names and other hashes.
        """
        if not request.torch_build or request.only_torch_index:
            return {}
        named = {package_name(wanted): wanted for wanted in (*request.requirements, *request.overrides)}
        return self.resolve(
            ResolverRequest(
                requirements=tuple(named[name] for name in TORCH_FAMILY if name in named),
                dependencies=False,
                torch_build=request.torch_build,
                only_torch_index=True,
            )
        )

    def dependents(
        self, request: ResolverRequest, releases: Mapping[str, ResolvedFile]
    ) -> dict[str, tuple[str, ...]]:
        """For each package of a request's solution, the packages that require it."""
        versions = {name: release.pin.version for name, release in releases.items()}
        unasked = self.indexes.pinned.keys() - map(package_name, request.requirements)
        pinned = sorted(unasked & versions.keys())
        request = replace(request, preferred=versions, requirements=(*request.requirements, *pinned))
        # uv tells this only in its other format. A second run can mostly do without the index.
        with suppress(Conflict, RunnerError):
            found = replace(self, offline=True)._dependents(request)
            if found.keys() == versions.keys():
                return found
        return self._dependents(request)

    def _dependents(self, request: ResolverRequest) -> dict[str, tuple[str, ...]]:
        with self._run(request, "solution.txt", "--annotation-style=line") as output:
            lines = output.read_text(encoding="utf-8").splitlines()
        found = {}
        for line in filter(None, lines):
            reasons = line.partition("  # via ")[2].strip().split(", ")
            found[package_name(line)] = tuple(name for name in reasons if re.fullmatch(r"[a-z0-9-]+", name))
        return found

    def release(self, requirement: str, **options: Any) -> ResolvedFile:
        """The newest release that fits `requirement`, whatever its dependencies."""
        (found,) = self.resolve(
            ResolverRequest(requirements=(requirement,), dependencies=False, **options)
        ).values()
        return found

    def source_release(self, requirement: str) -> ResolvedFile:
        """The source archive of an exact release."""
        name = package_name(requirement)
        return self.release(requirement, sources=frozenset({name}), metadata={requirement: ()})

    def check_indexes(self) -> None:
        """Raise RunnerError if one of several indexes refuses. uv may report what that holds as missing."""
        if not self.indexes.extra or self.indexes.no_index:
            return
        for url in filter(None, (self.indexes.default, *self.indexes.extra)):
            alone = replace(self.indexes, default=url, extra=(), find_links=(), strategy="first-index")
            # No release has this version, so only the index's page is read.
            with suppress(Conflict):
                replace(self, indexes=alone).release("torch==0")

    def locate(
        self, pins: Iterable[Pin], torch_build: str | None = None, from_torch_index: Collection[str] = ()
    ) -> dict[str, str]:
        """The URL of each pin's file, by its name. The other arguments are those of the pins' lock."""

        def is_torchs(pin: Pin) -> bool:
            if from_torch_index or pin.name in TORCH_FAMILY:
                return pin.name in (from_torch_index or TORCH_FAMILY)
            return bool(_ONCE_FROM_TORCH_INDEX.fullmatch(pin.name)) and not self._has_file(pin)

        pins = list(pins)
        torchs = [pin for pin in pins if torch_build and is_torchs(pin)]
        files = self._locate(torchs, torch_build) | self._locate([pin for pin in pins if pin not in torchs])
        return {filename: file.url for filename, file in files.items()}

    def _has_file(self, pin: Pin) -> bool:
        try:
            return self._locate([pin])[pin.filename].pin.sha256 in ("", pin.sha256)
        except RunnerError:
            return False

    def _locate(self, pins: list[Pin], torch_build: str | None = None) -> dict[str, ResolvedFile]:
        if not pins:
            return {}
        first = list({pin.name: pin for pin in pins}.values())
        if others := [pin for pin in pins if pin not in first]:  # uv takes one release of a name at a time
            return self._locate(first, torch_build) | self._locate(others, torch_build)
        wanted = tuple(f"{pin.name}=={pin.version}" for pin in pins)
        request = ResolverRequest(
            requirements=wanted,
            dependencies=False,
            sources=frozenset(pin.name for pin in pins if pin.is_source),
            metadata={f"{pin.name}=={pin.version}": () for pin in pins if pin.is_source},
            torch_build=torch_build,
            only_torch_index=bool(torch_build),
        )
        try:
            packages = self._compile(request)
        except Conflict as conflict:
            raise RunnerError(f"the index lacks a locked file: {conflict}") from None
        finally:
            trim_resolver_cache()
        files = {file.pin.filename: file for package in packages for file in self._files(package, request)}
        if missing := [pin.filename for pin in pins if pin.filename not in files]:
            raise RunnerError(f"the index lacks a locked file: {missing[0]}")
        return files

    def _rank(self, pin: Pin) -> tuple[int, int, str]:
        if pin.is_source:
            return (len(self.target.tags), 0, pin.filename)
        _, _, build, tags = parse_wheel_filename(pin.filename)
        best = min(self.target.tags.get(tag, len(self.target.tags) + 1) for tag in tags)
        return (best, -build[0] if build else 0, pin.filename)

    def _files(self, package: dict[str, Any], request: ResolverRequest) -> list[ResolvedFile]:
        from_source = package["name"] in request.sources or (
            request.wheels is not None and not package.get("wheels")
        )
        files: list[dict[str, Any]] = [package.get("sdist", {})] if from_source else package.get("wheels", [])
        if "archive" in package:
            files = [package["archive"]]
        if not files or not all(files):
            name = package["name"]
            raise NoWheel(name, f"{name} is not a release on an index, so it cannot be pinned by hash")
        releases = []
        for file in files:
            url = file["url"]
            pin = Pin(
                name=package["name"],
                version=package["version"],
                sha256=file.get("hashes", {}).get("sha256", ""),
                filename=file.get("name") or unquote(urlsplit(url).path).rpartition("/")[2],
                size=file.get("size", 0),
            )
            if not re.fullmatch(r"\w[\w.+!-]*", pin.filename, re.ASCII):
                raise RunnerError(f"the index offers a file with the odd name {pin.filename!r}")
            releases.append(ResolvedFile(pin=pin, url=url, uploaded=file.get("upload-time")))
        return releases

    @contextmanager
    def _reporting(self, request: ResolverRequest) -> Iterator[None]:
        """Say what is being resolved for as long as it takes; uv itself is silent."""
        self._runs.append(request)
        first, more = " ".join(map(package_name, request.requirements[:2])), len(request.requirements) - 2
        status = f"resolver run {len(self._runs)}: {first}"
        status += f" and {more} more" if more > 0 else ""
        status += f", as of {request.cutoff.date()}" if request.cutoff else ""
        ended = threading.Event()

        def repeat() -> None:
            while not ended.wait(_STATUS_EVERY):
                self.on_status(status)

        self.on_status(status)
        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _torch_pages(
        self, request: ResolverRequest, builds: Mapping[str, ResolvedFile], scratch: Path
    ) -> tuple[str, ...]:
        """Flat pages that offer torch's builds. As an index, its old numpy and the like would win."""
        if request.torch_build and self.indexes.torch:
            folder = f"{self.indexes.torch.rstrip('/')}/{request.torch_build}"
            return tuple(f"{folder}/{name}/" for name in builds or map(package_name, request.requirements))
        if not builds:
            return ()
        page = scratch / "torch.html"
        page.write_text(
            "".join(f'<a href="{html.escape(release.url)}"></a>\n' for release in builds.values())
        )
        return (page.as_uri(),)

    def _compile(self, request: ResolverRequest) -> list[dict[str, Any]]:
        # uv keeps a package to its own index only where it is asked for directly.
        unasked = self.indexes.pinned.keys() - map(package_name, (*request.requirements, *request.overrides))
        try:
            with self._run(request, _OUTPUT) as output:
                packages = _packages(output)
            brought = sorted(unasked & {package["name"] for package in packages})
        except Conflict as conflict:
            if not (brought := sorted(unasked & conflict.needed)):
                raise
        if brought:
            return self._compile(replace(request, requirements=(*request.requirements, *brought)))
        return packages

    def _from_own_index(self, override: str) -> str:
        """An override as its file's URL, if the package has an index of its own, which uv would forget."""
        if not self.indexes.decides(override):
            return override
        unread = {package_name(override): ()}
        url = self.release(override, wheels=frozenset(), metadata=unread).url
        return f"{re.split('[=<>!~]', override)[0]} @ {url}"

    @contextmanager
    def _run(self, request: ResolverRequest, filename: str, *flags: str) -> Iterator[Path]:
        """Run uv, and give the file with its solution."""
        builds = self._torch_builds(request)
        indexes = self.indexes
        if request.only_torch_index:
            indexes = replace(indexes, find_links=(), extra=(), pinned={})
        request = replace(
            request,
            exempt=request.exempt | set(builds),
            metadata={**self.declared, **request.metadata},
            overrides=tuple(map(self._from_own_index, request.overrides)),
        )
        with tempfile.TemporaryDirectory(prefix="stackshake-") as scratch, self._reporting(request):
            output = Path(scratch, filename)
            command = [*compile_command(request, indexes, self.target, output), *flags]
            env = indexes.uv_environment(self._torch_pages(request, builds, Path(scratch)))
            if self.offline:
                command.append("--offline")
            try:
                done = subprocess.run(
                    command,
                    cwd=scratch,
                    env=env if self.patient else _IMPATIENT | env,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=_DEADLINE,
                )
            except subprocess.TimeoutExpired:
                raise RunnerError(f"the resolver gave no answer in {_DEADLINE} s") from None
            if done.returncode:
                raise self._error(done.stderr)
            yield output

    def _error(self, stderr: str) -> Conflict | NoWheel | RunnerError:
        log = redact(stderr, self.indexes.secrets())
        if is_conflict(stderr):
            return Conflict(log)
        broken = re.search(r"Failed to (?:download and )?build `([^`]+)`", log)
        if broken and "build backend returned an error" in log and "No space left" not in log:
            release, is_direct, _ = broken[1].partition(" @ ")
            version = "" if is_direct else release.partition("==")[2]
            message = f"{release} has no wheel, and its source does not build"
            return NoWheel(package_name(release), message, log, version)
        hint = log.partition("hint: ")[2] if "No solution found" in log else log.removeprefix("error: ")
        message = f"the package index failed: {' '.join(hint.split())[:500]}"
        if failed := re.search(r"Failed to (?:download|read|download and build|build) `([^`]+)`", log):
            return DownloadFailed(package_name(failed[1]), message)
        return RunnerError(message)
