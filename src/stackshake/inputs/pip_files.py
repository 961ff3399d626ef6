"""requirements.txt, and the lines of that form that the other formats hold."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from optparse import Values
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pip_requirements_parser as pip
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from stackshake.errors import InputError
from stackshake.inputs.model import VARIABLE, EnvironmentFile, IndexOptions, RequirementLine
from stackshake.inputs.places import Place
from stackshake.util.encoding import encoding_of
from stackshake.util.files import read_limited
from stackshake.util.redact import redact
from stackshake.util.text import line as one_line

MAX_BYTES = 32 * 1024 * 1024
ARCHIVE = re.compile(r"\.(whl|tar\.gz|zip)$", re.IGNORECASE)
_NAMED = re.compile(r"([\w.-]+ *(?:\[[\w., -]*\])?) *@ *(.+)")
_LOCATION = re.compile(r"[\w+]+://|file:|[./~]|\$\{|[\w.-]+[/\\]|\S+\.(whl|tar\.gz|zip)(?![\w.-])")
_UNNAMED = "unnamed"
# Fewer exact pins than this are a list that someone chose, not the output of `pip freeze`.
_FREEZE = 25


def read_text(path: Path, asked_at: str = "") -> str:
    data = read_limited(path, MAX_BYTES, asked_at)
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")


class Collector:
    """An environment file as it is being read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.requirements: list[RequirementLine] = []
        self.constraints: list[RequirementLine] = []
        self.overrides: list[RequirementLine] = []
        self.preferences: list[RequirementLine] = []
        self.projects: list[tuple[Path, RequirementLine]] = []  # folders that it installs
        self.left_out: list[RequirementLine] = []
        self.notes: list[str] = []
        self.indexes = IndexOptions()
        self.python = ""
        self.is_lock = False
        self._prereleases = False
        self._no_binary: list[str] = []
        self._only_binary: list[str] = []
        self._read: set[tuple[Path, bool]] = set()

    def result(self, name: str) -> EnvironmentFile:
        listed = self.requirements
        pinned = [each for each in listed if each.exact or each.is_direct]
        frozen = len(pinned) >= max(_FREEZE, 0.9 * len(listed)) or all(each.hashes for each in listed)
        return EnvironmentFile(
            name=name,
            folder=self.folder,
            requirements=tuple(listed),
            constraints=tuple(self.constraints),
            overrides=tuple(self.overrides),
            preferences=tuple(self.preferences),
            indexes=self.indexes,
            python=self.python,
            prereleases=self._prereleases,
            no_binary=tuple(self._no_binary),
            only_binary=tuple(self._only_binary),
            is_whole=self.is_lock or frozen,
            left_out=tuple(self.left_out),
            notes=tuple(dict.fromkeys(self.notes)),
        )

    def place(self, path: Path, number: int | None = None) -> Place:
        """A file's path from the matrix file's folder, so that it reads the same on every machine."""
        return Place(file=os.path.relpath(path, self.folder), line=number or 0, path=path)

    def add_file(self, path: Path, into: list[RequirementLine], asked_at: Place | str = "") -> None:
        if (key := (path.resolve(), into is self.constraints)) not in self._read:
            self._read.add(key)
            for number, text in logical_lines(read_text(path, str(asked_at))):
                self.add_line(text, path.parent, self.place(path, number), into)

    def add_line(self, text: str, folder: Path, place: Place, into: list[RequirementLine]) -> None:
        """One line with no comment. Its paths start at `folder`."""
        if "://" not in text and not text.startswith(
            "-"
        ):  # elsewhere it may be a secret, and is left for later
            text = VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)
        try:
            wanted, options, stray = pip.get_line_parser()(" ".join(text.split()))
            if stray or (wanted and (options.requirements or options.constraints or options.editables)):
                raise ValueError("one line holds one requirement or option")
            if wanted or options.editables:
                hashes = _sha256(options.hashes or ())
                # The parser would take the quotes out of a marker.
                written = wanted or re.sub(r"^\S+?(?:=| +|(?=[./]))| +--hash.*", "", text)
                self._add_requirement(written, hashes, folder, place, into)
            elif options.hashes:
                raise ValueError("a hash belongs to a requirement; end the line above with a backslash")
            else:
                self._add_options(options, folder, place, into)
        except (ValueError, pip.OptionParsingError, UndefinedComparison, UndefinedEnvironmentName) as error:
            problem = re.sub(r"(?s)^.*?error: ", "", str(error)).strip().partition("\n")[0]
            shown = "this line" if "://" in text else repr(one_line(redact(text), 60))
            raise InputError(f"{place}: cannot read {shown}: {redact(problem)}{_hint(text)}") from None

    def _add_options(self, options: Values, folder: Path, place: Place, into: list[RequirementLine]) -> None:
        for names, target in ((options.requirements, into), (options.constraints, self.constraints)):
            for name in names:
                if "://" in name:
                    raise ValueError("a file at a URL may change unseen; keep a copy beside this one")
                self.add_file(folder / name, target, place)
        default, known = options.index_url, self.indexes
        self.indexes = IndexOptions(
            default=self._location(default, folder) if default else known.default,
            extra=(*known.extra, *(self._location(url, folder) for url in options.extra_index_urls)),
            find_links=(*known.find_links, *(self._location(url, folder) for url in options.find_links)),
            no_index=known.no_index or options.no_index,
            trusted_hosts=(*known.trusted_hosts, *options.trusted_hosts),
        )
        self._prereleases |= options.pre
        self._no_binary += _names(options.no_binary)
        self._only_binary += _names(options.only_binary)

    def _location(self, text: str, folder: Path) -> str:
        if "://" in text or text.startswith("${"):
            return _checked(text)
        if not (path := self._find(text, folder)).exists():
            raise ValueError(f"no folder {self.place(path)}")
        return str(path)

    def _find(self, text: str, folder: Path) -> Path:
        """pip starts at the folder that it is run in: the file's own, or the project's."""
        paths = [Path(os.path.abspath(each / os.path.expanduser(text))) for each in (folder, self.folder)]
        return next(filter(os.path.exists, paths), paths[0])

    def _add_requirement(
        self, text: str, hashes: tuple[str, ...], folder: Path, place: Place, into: list[RequirementLine]
    ) -> None:
        name, location = found.groups() if (found := _NAMED.fullmatch(text)) else ("", text)
        if not name and not _LOCATION.match(text):
            into.append(_listed(text, hashes, place))
            return
        location, marker = (*re.split(r"; | ;" if "://" in location else ";", location, maxsplit=1), "")[:2]
        location, extras = (*re.split(r"(?=\[[\w., -]*\]$)", location.strip(), maxsplit=1), "")[:2]
        parts = urlsplit(location if "://" in location or location.startswith("file:") else "")
        fragment = {key: values[0] for key, values in parse_qs(parts.fragment).items()}
        target = unquote(parts.path) if parts.scheme else location.replace("\\", "/")
        if target.endswith(".whl"):
            in_filename = parse_wheel_filename(target.rpartition("/")[2])[0]
            if name and _listed(name, (), Place()).name != in_filename:
                raise ValueError(f"this is a wheel of {in_filename}")
            name = name or in_filename
        name = name or fragment.get("egg") or _UNNAMED
        hashes = hashes or _sha256([f"sha256:{fragment['sha256']}"] if "sha256" in fragment else ())
        listed = _listed(name + extras + (f"; {marker}" if marker.strip() else ""), hashes, place)
        listed = replace(listed, name="") if name == _UNNAMED else listed
        if parts.scheme.startswith("git+") or (parts.scheme in ("http", "https") and ARCHIVE.search(target)):
            into.append(replace(listed, url=_checked(location)))
        elif parts.scheme in ("", "file"):
            by_freeze = os.path.isabs(target) and bool(parts.scheme or not ARCHIVE.search(target))
            self._add_local(listed, self._find(target, folder), by_freeze, into)
        else:
            raise ValueError("a URL names a .whl, .tar.gz or .zip file, or a git+ repository")

    def _add_local(
        self, listed: RequirementLine, path: Path, by_freeze: bool, into: list[RequirementLine]
    ) -> None:
        """`pip freeze` writes the path of whatever conda or a build installed, though it is long gone."""
        if path.is_file() and ARCHIVE.search(path.name):
            into.append(replace(listed, path=path))
        elif path.is_dir():
            self.projects.append((path, listed))
        elif by_freeze:
            name = listed.name or canonicalize_name(path.name)
            self.leave_out(replace(listed, name=name), "what it was installed from is not on this machine")
        else:
            raise ValueError(f"no wheel, source archive or folder {self.place(path)}")

    def leave_out(self, listed: RequirementLine, why: str) -> None:
        self.left_out.append(listed)
        self.notes.append(f"{listed.place}: {listed.name or 'a package'} is left out, as {why}")


def logical_lines(text: str) -> Iterable[tuple[int, str]]:
    """Each line's number and text, with continued lines joined and comments gone."""
    lines = pip.preprocess("\n".join(each.rstrip() for each in text.splitlines()))
    return [(each.line_number, each.line) for each in lines if isinstance(each, pip.TextLine)]


def _listed(text: str, hashes: tuple[str, ...], place: Place) -> RequirementLine:
    parsed = Requirement(text)
    listed = RequirementLine(
        name=canonicalize_name(parsed.name),
        extras=tuple(sorted(map(canonicalize_name, parsed.extras))),
        specifier=str(parsed.specifier).replace("===", "=="),
        marker=str(parsed.marker or ""),
        hashes=hashes,
        place=place,
    )
    if parsed.url or parsed.name.lower().endswith((".txt", ".toml")):
        raise ValueError("not a package; -r includes a file")
    Requirement(f"name{listed.specifier}")
    listed.applies("3.11", "x86_64")
    return listed


def _sha256(hashes: Sequence[str]) -> tuple[str, ...]:
    found = {each[7:].lower() for each in hashes if re.fullmatch(r"sha256:[0-9a-fA-F]{64}", each)}
    if any(not re.fullmatch(r"sha(256:\w{64}|384:\w{96}|512:\w{128})", each) for each in hashes) or (
        hashes and not found
    ):
        raise ValueError("a hash is sha256: and 64 hexadecimal digits")
    return tuple(sorted(found))


def _names(lists: Sequence[str]) -> list[str]:
    names = [name.strip() for each in lists for name in each.split(",")]
    return [
        name if name == ":all:" else canonicalize_name(name, validate=True)
        for name in names
        if name != ":none:"
    ]


def _checked(url: str) -> str:
    try:
        _ = urlsplit(VARIABLE.sub("1", url)).port
    except ValueError:
        raise ValueError("the URL is malformed; percent-encode its password") from None
    return url


def _hint(text: str) -> str:
    if re.fullmatch(r"[\w.-]+=[^=]+=\S+|@EXPLICIT", text):
        return "; for a conda environment, give the output of `conda env export`"
    if re.fullmatch(r"[\w.-]+ *= *[\w.]+", text):
        return "; a pin is written with =="
    if re.fullmatch(r"Package +Version.*|[\w.-]+ +\d\S*", text):
        return "; give the output of `pip freeze`, not of `pip list`"
    return ""
