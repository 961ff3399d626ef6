"""Reading why uv found no solution. It exits with 1 for a conflict and for an index that refuses alike."""

import itertools
import re
from dataclasses import dataclass
from typing import Literal

from stackshake.errors import RunnerError, Unbuildable, Untestable

_NAME = r"[a-z0-9][\w.-]*"
_SPEC = r"(?:\[[\w,-]+\])?(?:\{[^}]*\})?((?:[<>=!~]=?[\w.*+!]*\w\*?,?)*)"
_INDEX_FAULT = re.compile(
    r"An index.{0,300}(?:could not be queried|returned a \d{3})|network was disabled", re.S
)


@dataclass(frozen=True)
class Wanted:
    """A package, and the versions of it that are meant."""

    name: str
    spec: str = ""  # such as "==2.8.0" or ">=1,<2"

    @property
    def versions(self) -> str:
        return self.spec.rstrip(",").removeprefix("==")

    @property
    def exact(self) -> str | None:
        """The one release that it names, if it does."""
        return self.versions if re.fullmatch(r"\d[\w.]*", self.versions) else None

    def __str__(self) -> str:
        return f"{self.name} {self.versions}".strip()


@dataclass(frozen=True)
class Dependency:
    """One package's dependency on another."""

    by: Wanted
    of: Wanted


@dataclass(frozen=True, kw_only=True)
class ConflictReason:
    """Why a request has no solution. Its text is made from its fields."""

    kind: Literal["not-on-index", "no-wheel", "python", "against-request", "clash", "other"]
    package: Wanted | None = None  # the one that is missing or, for "against-request", what was asked for
    needs: tuple[
        Dependency, ...
    ] = ()  # the dependency that leads there or, for "clash", the two that disagree
    text: str = ""  # for "no-wheel", what it has none for; for "other", uv's own words

    @property
    def names(self) -> list[str]:
        """The packages involved, the nearest to the cause first."""
        missing = [self.package.name] if self.package and self.kind != "against-request" else []
        words = re.findall(r"[a-z0-9][a-z0-9-]*", self.text) if self.kind == "other" else []
        return [*missing, *(side.name for need in self.needs for side in (need.by, need.of)), *words]

    def __str__(self) -> str:
        needs = ", and ".join(f"{need.by} needs {need.of}" for need in self.needs)
        wanted_by = "".join(f", which {need.by} needs" for need in self.needs)
        if self.kind == "not-on-index":
            return f"no index has {self.package}{wanted_by}"
        if self.kind == "no-wheel":
            target = self.text and f" for {self.text}"
            subject = f"{self.package}{wanted_by}," if wanted_by else self.package
            return f"{subject} has no wheel{target}"
        return f"{needs}, not {self.package.versions}" if self.package else needs or self.text


class Conflict(Unbuildable):
    """A request without a solution, with what a caller needs to try another way."""

    def __init__(self, log: str) -> None:
        flat = " ".join(log.split())
        self.reason = _reason(flat)
        super().__init__(str(self.reason), log)
        self.too_new = set(re.findall(rf"`({_NAME})` was filtered by `exclude-newer`", flat))
        self.needed = set(re.findall(rf"depends? on ({_NAME})", flat))
        self.dependents: list[str] = re.findall(r"([a-z0-9][a-z0-9-]*)\S* depends? on", flat)
        self.source_only = set(re.findall(rf"Wheels are required for `({_NAME})`", flat))
        self.not_on_index = set(
            re.findall(rf"({_NAME}) was not found in the (?:package registry|provided)", flat)
        )
        # A release that is missing today may be there tomorrow; two pins that clash stay so.
        self.lasting = not self.not_on_index and not re.search(r"there (?:is|are) no versions? of", flat)


class NoWheel(Unbuildable):
    """A package that resolves, and of which no wheel can be had or built."""

    def __init__(self, package: str, message: str, log: str = "", version: str = "") -> None:
        super().__init__(message, log)
        self.package = package
        self.version = version  # of the source that did not build


class MissingBuild(Untestable):
    """The build of torch that a stack asks for cannot be had."""

    def __init__(self, message: str, is_absent: bool) -> None:
        super().__init__(message)
        self.is_absent = is_absent  # its index answered, and lacks it


class DownloadFailed(RunnerError):
    """One package's file could not be had, though the index may well answer."""

    def __init__(self, package: str, message: str) -> None:
        super().__init__(message)
        self.package = package


class IncompleteIndex(RunnerError):
    """A conflict that is the index's fault: it lacks a package that the user did not name."""

    def __init__(self, conflict: Conflict) -> None:
        super().__init__(f"the package index is incomplete or its URL is wrong: {conflict}")
        self.conflict = conflict


def is_conflict(log: str) -> bool:
    return "No solution found" in log and not _INDEX_FAULT.search(log)


def _reason(flat: str) -> ConflictReason:
    cause = flat.partition("cause: ")[2].partition(" hint:")[0] or flat
    asked = dict(re.findall(rf"(?<!conclude that )you require ({_NAME}){_SPEC}", cause))
    needs = [
        # uv leaves out the version of a package that has only one.
        Dependency(Wanted(name, version or asked.get(name, "")), Wanted(needed, spec))
        for name, version, needed, spec in re.findall(
            rf"({_NAME}){_SPEC} depends? on ({_NAME}|Python){_SPEC}", cause
        )
    ]

    def first_need_of(name: str) -> tuple[Dependency, ...]:
        return tuple(need for need in needs if need.of.name == name)[:1]

    absent = re.search(rf"({_NAME})() was not found in the", cause)
    if found := absent or re.search(rf"there (?:is|are) no versions? of ({_NAME}){_SPEC}", cause):
        return ConflictReason(
            kind="not-on-index", package=Wanted(found[1], found[2]), needs=first_need_of(found[1])
        )
    no_wheel = rf"({_NAME}){_SPEC} ha(?:s|ve) no (?:usable )?wheels(?: with a matching (Python|platform))?"
    if found := re.search(no_wheel, cause):
        package, text = Wanted(found[1], found[2]), f"this {found[3]}" if found[3] else ""
        return ConflictReason(kind="no-wheel", package=package, needs=first_need_of(found[1]), text=text)
    for need in needs:
        if need.of.name == "Python":
            return ConflictReason(kind="python", needs=(need,))
        if spec := asked.get(need.of.name):
            return ConflictReason(kind="against-request", package=Wanted(need.of.name, spec), needs=(need,))
    for one, other in itertools.combinations(needs, 2):
        if one.of.name == other.of.name and one.by.name != other.by.name:
            return ConflictReason(kind="clash", needs=(one, other))
    return ConflictReason(
        kind="other", text=cause.partition(", we can conclude")[0].removeprefix("Because ")[:300]
    )
