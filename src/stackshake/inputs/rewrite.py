"""Giving the packages of an environment other versions, in the files that pin them and nowhere else."""

import difflib
import os
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from stackshake.errors import InputError
from stackshake.inputs.dockerfile import is_dockerfile
from stackshake.inputs.edits import Edit, appended_pins, applied, pins_beside, removal, version_edit
from stackshake.inputs.formats import format_by_name, format_by_text
from stackshake.inputs.generated import regeneration_of
from stackshake.inputs.model import EnvironmentFile, RequirementLine
from stackshake.inputs.places import MAX_BYTES, Place, SourceFile, decoded
from stackshake.inputs.read import read_path
from stackshake.util.encoding import encoding_of
from stackshake.util.files import read_limited, replace_together


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """A file before and after."""

    path: Path
    name: str  # as shown
    before: bytes
    after: bytes

    def diff(self) -> str:
        old, new = (re.findall(r"[^\n]*\n|[^\n]+", decoded(data)) for data in (self.before, self.after))
        lines = difflib.unified_diff(old, new, f"a/{self.name}", f"b/{self.name}")
        return "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
        )


@dataclass(frozen=True, kw_only=True)
class ManualChange:
    """A change that no edit of a version can make."""

    name: str
    version: str  # empty for a package that is to go
    place: Place
    reason: str

    def __str__(self) -> str:
        change = f"give {self.name} {self.version}" if self.version else f"remove {self.name}"
        return f"{self.place}: {change} yourself, as {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """All that it takes to move an environment to other versions. Nothing is written until `write`."""

    files: tuple[ChangedFile, ...]
    commands: tuple[str, ...]  # to run afterwards: they make the locks and hashed files again
    by_hand: tuple[ManualChange, ...]

    def diff(self) -> str:
        return "".join(file.diff() for file in self.files)


def plan_rewrite(
    file: EnvironmentFile, changes: Mapping[str, str | None], python: str | None = None, arch: str = "x86_64"
) -> Rewrite:
    """The edits that pin each package of `changes` to its version. One that the file lacks is added.

    None in place of a version takes the package out.
    """
    named = {str(canonicalize_name(name, validate=True)): version for name, version in changes.items()}
    planner = _Edits(python or file.pythons(arch)[0], arch)
    versions = {name: str(Version(version)) for name, version in named.items() if version}
    planner.move(file, versions, must_pin=True)
    planner.remove(file, named.keys() - versions.keys())
    return planner.result()


def write(rewrite: Rewrite) -> None:
    """Change all files or none. Raises InputError, also where a part must be done by hand."""
    if rewrite.by_hand:
        raise InputError(f"no file was changed: {'; '.join(map(str, rewrite.by_hand))}")
    for file in rewrite.files:
        if read_limited(file.path, MAX_BYTES) != file.before:
            raise InputError(f"no file was changed, as {file.name} was edited in the meantime")
    try:
        replace_together({file.path: file.after for file in rewrite.files})
    except OSError as error:
        raise InputError(
            f"no file was changed: cannot write {error.filename or 'them'}: {error.strerror}"
        ) from None


class _Edits:
    """The edits so far, by file."""

    def __init__(self, python: str, arch: str) -> None:
        self._python, self._arch = python, arch
        self._sources: dict[Path, tuple[SourceFile, bytes]] = {}
        self._edits: dict[Path, list[Edit]] = {}
        self._commands: list[str] = []
        self._by_hand: list[ManualChange] = []
        self._regenerated: set[Path] = set()

    def move(self, file: EnvironmentFile, versions: dict[str, str], must_pin: bool) -> None:
        """Without `must_pin`, a line changes only if it rules its new version out."""
        decided = file.limits(self._python, self._arch) | file.wanted(self._python, self._arch)
        generated: dict[Place, dict[str, str]] = {}
        missing = {}
        for name, version in versions.items():
            if unread := next(
                (item for item in file.unread_for(self._python, self._arch) if item.name == name), None
            ):
                self._refuse(name, version, unread.place, unread.reason)
            elif name not in decided:
                missing[name] = version
            else:
                for line in self._lines_to_change(file, decided[name], version, must_pin):
                    if self._is_generated(line):
                        generated.setdefault(Place(file=line.place.file, path=line.place.path), {})[name] = (
                            version
                        )
                    else:
                        self._change(file, line, versions)
        if missing and must_pin:
            self._add(file, missing, versions, generated)
        for place, changes in generated.items():
            self._regenerate(file, place, changes)

    def remove(self, file: EnvironmentFile, names: Collection[str]) -> None:
        """A lock drops by itself what nothing needs any more."""
        for line in file.requirements:
            if (
                line.name not in names
                or not line.applies(self._python, self._arch)
                or self._is_generated(line)
            ):
                continue
            here = [other for other in file.requirements if str(other.place) == str(line.place)]
            is_alone = line.place.path and file.format != "listing" and len(here) == 1
            edit = removal(self._source(line.place), line) if is_alone else None
            if edit and not is_dockerfile(self._source(line.place)):
                self._edit(line.place, edit)
            else:
                self._refuse(line.name, "", line.place, "it has no line of a list to itself")

    def result(self) -> Rewrite:
        files = []
        for path, edits in self._edits.items():
            source, before = self._sources[path]
            after = _encoded_like(before, source, applied(source.text, edits))
            if after != before:
                files.append(ChangedFile(path=path, name=source.name, before=before, after=after))
        return Rewrite(
            files=tuple(files), commands=tuple(self._commands), by_hand=tuple(dict.fromkeys(self._by_hand))
        )

    def _lines_to_change(
        self, file: EnvironmentFile, decided: RequirementLine, version: str, must_pin: bool
    ) -> list[RequirementLine]:
        """The line that decides the package, and those that would rule its new version out."""

        def own(lines: tuple[RequirementLine, ...]) -> list[RequirementLine]:
            return [
                line
                for line in lines
                if line.likely_name == decided.name and line.applies(self._python, self._arch)
            ]

        asked = own(file.overrides) or own(file.requirements)
        first = min((line.step for line in asked if line.place == decided.place), default=decided.step)
        lines = [line for line in asked if line.step >= first or line in file.overrides]
        lines += own(file.constraints) + own(file.preferences)
        if decided.exact and _fits(decided, version):
            return []
        return [
            line
            for line in lines
            if not _fits(line, version) or line.is_direct or (must_pin and line.place == decided.place)
        ]

    def _source(self, place: Place) -> SourceFile:
        assert place.path
        path = place.path.resolve()
        if path not in self._sources:
            data = read_limited(path, MAX_BYTES)
            self._sources[path] = SourceFile(name=place.file, text=decoded(data), path=place.path), data
        return self._sources[path][0]

    def _edit(self, place: Place, edit: Edit) -> None:
        assert place.path
        self._edits.setdefault(place.path.resolve(), []).append(edit)

    def _refuse(self, name: str, version: str, place: Place, reason: str) -> None:
        self._by_hand.append(ManualChange(name=name, version=version, place=place, reason=reason))

    def _is_generated(self, line: RequirementLine) -> bool:
        return bool(line.place.path and regeneration_of(self._source(line.place), {}, bool(line.hashes)))

    def _change(self, file: EnvironmentFile, line: RequirementLine, versions: dict[str, str]) -> None:
        name, place = line.likely_name, line.place
        sharing = [
            other.name
            for other in file.requirements
            if (other.place.path, other.place.span) == (place.path, place.span)
            and versions.get(other.name, "").partition("+")[0] != versions[name].partition("+")[0]
        ]
        if line.is_direct:
            self._refuse(name, versions[name], place, "it is named by a URL or a path")
        elif not place.path or file.format == "listing":
            self._refuse(name, versions[name], place, "this is a listing, and no file that installs it")
        elif not place.span:
            self._refuse(name, versions[name], place, "its version is not written out there")
        elif sharing:
            self._refuse(name, versions[name], place, f"{sharing[0]} has its version from the same variable")
        else:
            build = file.torch_build(self._python, self._arch)
            chosen = (line.exact or "").partition("+")[2] or (build.name if build else "")
            self._edit(place, version_edit(self._source(place), place.span, versions[name], chosen))

    def _add(
        self,
        file: EnvironmentFile,
        pins: dict[str, str],
        versions: dict[str, str],
        generated: dict[Place, dict[str, str]],
    ) -> None:
        """Pin further packages in the last install, if possible beside one that moves."""
        lines = [
            line for line in file.requirements if line.place.path and line.applies(self._python, self._arch)
        ]
        if file.format == "listing":
            lines = []
        lines.sort(key=lambda line: (-line.step, line.place.path != file.files[0], line.name not in versions))
        for anchor in lines:
            place, source = anchor.place, self._source(anchor.place)
            if self._is_generated(anchor):
                generated.setdefault(Place(file=place.file, path=place.path), {}).update(pins)
                return
            assert place.path
            if anchor.is_in_image or anchor.no_deps or place.path.suffix == ".sh":
                continue
            kind = format_by_name(place.path) or format_by_text(source) or "requirements"
            edit = (
                appended_pins(source, pins)
                if kind == "requirements"
                else pins_beside(source, anchor, pins, kind)
            )
            if edit:
                self._edit(place, edit)
                return
        for name, version in pins.items():
            self._refuse(name, version, Place(file=file.name), "there is no list of packages to add it to")

    def _regenerate(self, file: EnvironmentFile, place: Place, changes: dict[str, str]) -> None:
        """Leave a lock to its own tool, and change what it is made from where that is in the way."""
        assert place.path
        regeneration = regeneration_of(self._source(place), changes, is_hashed=True)
        if not regeneration or place.path in self._regenerated:
            return
        self._regenerated.add(place.path)
        for path in regeneration.sources:
            is_project = path.name == "pyproject.toml"
            source = read_path(
                path, extras=file.extras if is_project else (), groups=file.groups if is_project else ()
            )
            self.move(source, changes, must_pin=not regeneration.takes_versions)
        folder = os.path.dirname(place.file)
        self._commands.append(
            f"cd {shlex.quote(folder)} && {regeneration.command}" if folder else regeneration.command
        )


def _fits(line: RequirementLine, version: str) -> bool:
    """Whether the line allows this version. A build counts only where both name one."""
    release = version.partition("+")[0]
    if line.exact and "+" not in version:
        return Version(line.exact.partition("+")[0]) == Version(release)
    return line.allows(version)


def _encoded_like(data: bytes, source: SourceFile, text: str) -> bytes:
    """The new text in the encoding, and with the byte order mark, that gives the old text's bytes."""
    for encoding in (encoding_of(data), "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"):
        for mark in ("", "\ufeff"):
            if (mark + source.text).encode(encoding, "replace") == data:
                return (mark + text).encode(encoding, "replace")
    raise InputError(f"{source.name} cannot be written back as it is; save it as UTF-8")
