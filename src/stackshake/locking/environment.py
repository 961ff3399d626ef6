"""Resolving a user's environment as its installer would today. No package's code runs."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stackshake.errors import RunnerError, Unbuildable
from stackshake.inputs.model import EnvironmentFile, RequirementLine, expanded, without_credentials
from stackshake.locking import remembered
from stackshake.locking.conflicts import Conflict, DownloadFailed, NoWheel
from stackshake.locking.indexes import Indexes, user_indexes, without_login
from stackshake.locking.lockfile import Target
from stackshake.locking.resolution import Resolution, ResolvedPackage, Unmet
from stackshake.locking.resolver import ResolvedFile, Resolver, ResolverRequest, trim_resolver_cache
from stackshake.locking.sources import declared_requirements
from stackshake.util.progress import Progress

_MOST_CONFLICTS = 6  # each takes a run of uv
_MOST_SOURCES = 5  # releases of one package whose archives are read while uv steps back
_MOST_RUNS = 60
_trim_cache_once = functools.cache(trim_resolver_cache)  # it measures every file, and a search resolves often


def resolve_environment(
    environment: EnvironmentFile | Iterable[str],
    python: str,
    arch: str = "x86_64",
    *,
    offline: bool = False,
    on_status: Callable[[str], object] = id,
) -> Resolution:
    """The packages that installing a file, or a list of requirements, would give on Linux.

    A freeze or lock gives its own pins and no more. A failing index or a conflict is part of the answer.
    """
    file = environment if isinstance(environment, EnvironmentFile) else as_file(environment)
    target = Target(python=".".join(python.split(".")[:2]), arch=arch)

    def attempt(file: EnvironmentFile) -> Resolution:
        indexes = indexes_for(file, target)
        resolver = Resolver(indexes, target, on_status, offline=offline, patient=False)
        return _Attempt(file, resolver).resolve()

    resolution = attempt(file)
    if resolution.unreachable and (mirrored := file.without_public_indexes()):
        second = attempt(mirrored)
        # What is missing now may well be on the index that did not answer.
        if second.packages and not any(unmet.reason.kind == "not-on-index" for unmet in second.conflicts):
            return replace(second, notes=(*mirrored.notes[len(file.notes) :], *second.notes))
    return resolution


def indexes_for(file: EnvironmentFile, target: Target) -> Indexes:
    """The user's indexes and the file's, and the user's mirror of the build of torch that it chooses."""
    indexes = user_indexes().with_file(file, target)
    if not indexes.torch:
        return indexes
    pages = [
        f"{indexes.torch.rstrip('/')}/{build}/{name}/"
        for name, line in file.wanted(target.python, target.arch).items()
        if name.startswith("torch") and (build := (line.exact or "").partition("+")[2])
    ]
    return replace(indexes, find_links=(*indexes.find_links, *pages))


def as_file(requirements: Iterable[str]) -> EnvironmentFile:
    """A file with these requirements, such as "vllm==0.11.0"."""
    lines = tuple(
        RequirementLine(
            name=canonicalize_name(parsed.name),
            extras=tuple(sorted(parsed.extras)),
            specifier=str(parsed.specifier),
            marker=str(parsed.marker or ""),
            url=parsed.url or "",
        )
        for parsed in map(Requirement, requirements)
    )
    return EnvironmentFile(name="the requirements", folder=Path(), requirements=lines)


def newest_allowed(file: EnvironmentFile) -> datetime | None:
    """The time after which the file's own `exclude-newer` takes no release."""
    text = file.exclude_newer
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        text += "T23:59:59Z"
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone(timezone.utc)
    except ValueError:
        return None


class _Attempt:
    """Asks uv again and again, each time setting aside and recording one thing that is in the way."""

    def __init__(self, file: EnvironmentFile, resolver: Resolver) -> None:
        self._file = file
        self._resolver = resolver
        self._where = (resolver.target.python, resolver.target.arch)
        self._lines = file.wanted(*self._where)
        self._forced = {line.likely_name for line in file.overrides if line.applies(*self._where)}
        self._dropped = {*file.excluded, *(line.likely_name for line in file.left_out)} - self._lines.keys()
        self._dropped -= {""}
        self._without_dependencies = {name for name, line in self._lines.items() if line.no_deps}
        self._other_builds: dict[str, str] = {}
        self._conflicts: list[Unmet] = []
        self._unread: dict[str, str] = {}
        self._absent: dict[str, tuple[str, ...]] = {}
        self._sources_read: list[str] = []
        for name, line in list(self._lines.items()):
            if line.url.startswith(("git+", "hg+", "svn+")):
                self._give_up(name, "it comes from a repository, which is not read")

    def resolve(self) -> Resolution:
        request = self._request()
        question = (self._where, _as_question(request), self._file.is_whole, self._file.format)
        steps = {name: line.step for name, line in self._lines.items()}
        entry = remembered.entry(self._resolver.indexes, "resolution", *question, steps, self._unread)
        if earlier := remembered.recall(entry, Resolution):
            return earlier
        declared = remembered.entry(self._resolver.indexes, "sources")
        self._resolver.declared.update(remembered.recall(declared, dict[str, tuple[str, ...]]) or {})
        unread_at_first = dict(self._unread)
        try:
            packages = self._packages()
        except RunnerError as error:
            why = "offline, and the cache does not hold the answer" if self._resolver.offline else str(error)
            return Resolution(conflicts=tuple(self._conflicts), unread=self._unread, unreachable=why)
        finally:
            _trim_cache_once()
            if self._sources_read:
                remembered.remember(declared, self._resolver.declared)
        resolution = Resolution(
            packages=packages, conflicts=tuple(self._conflicts), unread=self._unread, absent=self._absent
        )
        if self._unread == unread_at_first and self._is_lasting(resolution):
            remembered.remember(entry, resolution)
        return resolution

    def _is_lasting(self, resolution: Resolution) -> bool:
        """Whether the answer will be the same tomorrow: all is pinned, and no file is local or signed."""
        return bool(resolution.packages) and all(
            name in self._lines
            and self._lines[name].exact
            and not self._lines[name].is_direct
            and package.url.startswith("http")
            and "?" not in package.url
            for name, package in resolution.packages.items()
        )

    def _packages(self) -> dict[str, ResolvedPackage]:
        for _ in range(_MOST_RUNS):
            if not self._lines:
                return {}
            request = self._request()
            try:
                releases = self._resolver.resolve(request)
            except Conflict as conflict:
                if not self._get_past(conflict):
                    return {}
            except NoWheel as error:
                self._read_source(error)
            except DownloadFailed as error:
                self._after_failed_download(error)
            else:
                return self._described(releases, self._resolver.dependents(request, releases))
        raise RunnerError(f"the resolver found no answer in {_MOST_RUNS} runs")

    def _request(self) -> ResolverRequest:
        file, lines = self._file, self._lines
        limits = [*file.constraints, *file.overrides]
        limits = [line for line in limits if line.applies(*self._where) and line.likely_name not in lines]
        limits = [line for line in limits if line.specifier or line.wheel_version]
        overrides = [line for line in limits if line in file.overrides]
        constraints = [line for line in limits if line not in file.overrides]
        overrides += [lines[name] for name in sorted(self._forced & lines.keys())]
        no_sources = ":all:" in file.only_binary
        exact = frozenset(name for name, line in lines.items() if line.exact)
        return ResolverRequest(
            requirements=tuple(map(_text, lines.values())),
            overrides=tuple(map(_text, overrides)),
            constraints=tuple(_text(replace(line, extras=())) for line in constraints),
            dropped=frozenset(self._dropped),
            metadata={self._release_of(name): () for name in sorted(self._without_dependencies)},
            wheels=None if no_sources else frozenset(file.only_binary),
            sources=frozenset(file.no_binary) - {":all:"} if no_sources else frozenset(),
            preferred={line.name: line.exact for line in file.preferences if line.exact},
            hashes={name: line.hashes for name, line in lines.items() if line.hashes},
            prereleases=file.prereleases,
            cutoff=newest_allowed(file),
            exempt=exact if file.is_whole else frozenset(),
        )

    def _release_of(self, name: str) -> str:
        line = self._lines.get(name)
        return f"{name}=={line.exact}" if line and line.exact else name

    def _give_up(self, name: str, why: str) -> None:
        """Go on without a package. An index's package of the same name does not take its place."""
        self._unread[name] = why
        self._dropped.add(name)
        self._lines.pop(name, None)

    def _get_past(self, conflict: Conflict) -> bool:
        """Record a conflict and change the request. False where there is no way on."""
        reason = conflict.reason
        if reason.kind == "not-on-index":
            self._resolver.check_indexes()
        line = self._lines.get(reason.package.name) if reason.package else None
        if line and reason.kind in ("not-on-index", "no-wheel") and self._take_usual_build(line):
            return True
        if self._file.is_whole and self._leave_out_unlisted(conflict):
            return True
        if line and reason.kind == "against-request" and line.name not in self._forced:
            return self._settle(conflict, line)
        if line and self._file.is_whole and reason.kind == "not-on-index":
            # A freeze tells what is installed, wherever it came from.
            self._give_up(line.name, f"no index has {reason.package}")
            return True
        self._record(conflict)
        if not self._file.is_whole:
            return False
        culprit = line.name if line else next((need.by.name for need in reason.needs), "")
        if reason.kind in ("no-wheel", "python") and culprit in self._lines:
            self._give_up(culprit, str(reason))
            return True
        return self._force_all()

    def _take_usual_build(self, line: RequirementLine) -> bool:
        """Read 2.8.0 in place of a 2.8.0+cu126 that no index has. Their Python code is the same."""
        release, _, build = (line.exact or "").partition("+")
        if not build or line.index or line.is_direct:
            return False
        self._other_builds[line.name] = f"{release}+{build}"
        self._lines[line.name] = replace(line, specifier=f"=={release}", hashes=())
        return True

    def _leave_out_unlisted(self, conflict: Conflict) -> bool:
        """A package that a freeze lacks is not installed, so what it requires does not count."""
        needs = conflict.reason.needs
        names = [side.name for need in needs for side in (need.by, need.of) if side.name != "Python"]
        unlisted = [name for name in names if name not in self._lines and name not in self._dropped]
        for name in unlisted:
            self._dropped.add(name)
            self._note_absent(name, [need.by.name for need in needs if need.of.name == name])
        return bool(unlisted)

    def _note_absent(self, name: str, dependents: Iterable[str]) -> None:
        if listed := tuple(by for by in dependents if by in self._lines and by not in self._other_builds):
            self._absent[name] = listed

    def _settle(self, conflict: Conflict, line: RequirementLine) -> bool:
        """A package declares a range that the file's line is outside. The installer decides who wins."""
        declarer = conflict.reason.needs[0].by.name
        outcome = self._file.on_conflict(self._lines.get(declarer), line)
        if outcome == "replaces" and line.specifier:
            self._lines[line.name] = replace(line, specifier="", hashes=())
            return True
        if declarer not in self._other_builds or not re.match(r"nvidia-|cuda-", line.name):
            self._record(conflict, installs=outcome == "keeps")
        if outcome == "refuses" and not self._file.is_whole:
            return False
        self._forced.add(line.name)
        if self._file.is_whole and len(self._conflicts) >= _MOST_CONFLICTS:
            self._force_all()
        return True

    def _force_all(self) -> bool:
        before = len(self._forced)
        self._forced |= self._lines.keys()
        return len(self._forced) > before

    def _record(self, conflict: Conflict, installs: bool = False) -> None:
        names = [name for name in dict.fromkeys(conflict.reason.names) if name != "Python"]
        if conflict.reason.kind == "other":  # its names are all the words of uv's sentence
            names = [name for name in names if name in (*self._lines, *conflict.needed, *conflict.dependents)]
        explanation = " ".join(conflict.log.split()).partition("cause: ")[2][:2000]
        self._conflicts.append(
            Unmet(reason=conflict.reason, packages=tuple(names), explanation=explanation, installs=installs)
        )

    def _read_source(self, error: NoWheel) -> None:
        """uv would have built a source to learn its dependencies. Read them from its archive."""
        from stackshake.locking.wheel_cache import WheelCache

        name, release = error.package, f"{error.package}=={error.version}"
        if not error.version or name in self._without_dependencies:
            self._give_up(name, "only its build code can tell what it is")
            return
        declared = None
        if self._sources_read.count(name) < _MOST_SOURCES:
            if self._resolver.offline:
                raise RunnerError(f"the archive of {release} has not been read")
            self._sources_read.append(name)
            try:
                source = self._resolver.source_release(release)
            except Unbuildable as failure:
                raise RunnerError(str(failure)) from None
            archive = WheelCache(self._resolver.indexes, Progress(silent=True)).fetch(source)
            declared = declared_requirements(archive)
        if declared is None:
            self._unread[name] = "only its build code can tell its dependencies"
            self._without_dependencies.add(name)
        else:
            self._resolver.declared[release] = declared

    def _after_failed_download(self, error: DownloadFailed) -> None:
        line = self._lines.get(error.package)
        if line and line.is_direct:
            self._give_up(line.name, f"{without_credentials(line.url) or line.path} could not be read")
        elif self._resolver.patient or self._resolver.offline:
            raise error
        else:
            # The index answers. A mirror can be slow to give a large file for the first time.
            self._resolver = replace(self._resolver, patient=True)

    def _described(
        self, releases: dict[str, ResolvedFile], dependents: dict[str, tuple[str, ...]]
    ) -> dict[str, ResolvedPackage]:
        packages = {}
        for name, release in sorted(releases.items()):
            line, pin = self._lines.get(name), release.pin
            if self._file.is_whole and not line:
                self._note_absent(name, dependents.get(name, ()))
                continue
            if line and line.hashes and pin.sha256 and pin.sha256 not in line.hashes:
                self._unread[name] = f"the index's {pin.filename} has none of the hashes that the file gives"
                continue
            required_by = dependents.get(name, ())
            if self._file.is_whole:
                required_by = tuple(by for by in required_by if by in self._lines)
            packages[name] = ResolvedPackage(
                name=name,
                version=self._other_builds.get(name, pin.version),
                url=without_login(release.url),
                sha256=pin.sha256,
                filename=pin.filename,
                size=pin.size,
                required_by=required_by,
                is_other_build=name in self._other_builds,
            )
        return packages


def _text(line: RequirementLine) -> str:
    line = replace(line, name=line.likely_name)
    if line.is_direct:
        return f"{line.with_extras} @ {line.path.absolute().as_uri() if line.path else expanded(line.url)}"
    return line.with_extras + line.specifier


def _as_question(request: ResolverRequest) -> dict[str, object]:
    """A request's fields, in a form that is the same in every process."""
    fields = vars(request).items()
    return {key: sorted(value) if isinstance(value, frozenset) else value for key, value in fields}
