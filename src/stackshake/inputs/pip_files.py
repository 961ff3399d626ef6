"""requirements.txt, and the requirements of that form that the other formats hold."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from stackshake.errors import InputError
from stackshake.inputs.arguments import CommandLine, split_arguments
from stackshake.inputs.collector import Collector
from stackshake.inputs.model import VARIABLE, RequirementLine, TorchBuild, build_of_index
from stackshake.inputs.places import Excerpt, Place, SourceFile, Span
from stackshake.util.redact import redact
from stackshake.util.text import line as one_line

ARCHIVE = re.compile(r"\.(whl|tar\.gz|zip)$", re.IGNORECASE)
LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "--pypi-url": "--index-url",
    # pip takes any beginning of an option's name that only one option has.
    "--extra-index": "--extra-index-url",
}
WITH_VALUE = frozenset(
    (
        *LONG_NAMES.values(),
        *("--no-binary", "--only-binary", "--trusted-host", "--use-feature", "--hash"),
        *("--global-option", "--install-option", "--all-releases", "--only-final"),
    )
)
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_NAME = re.compile(r"\s*([A-Za-z0-9][\w.-]*)(?:\s*\[[\w.,\s-]*\])?")
_NAMED = re.compile(r"([\w.-]+ *(?:\[[\w., -]*\])?) *@ *(.+)")
_LOCATION = re.compile(r"[\w+]+://|file:|[./~]|\$\{|[\w.-]+[/\\]|\S+\.(whl|tar\.gz|zip)(?![\w.-])")
_COMMENT = re.compile(r"(?:^|\s)#")
_EDITABLE_NOTE = re.compile(r"# Editable .*\(([\w.-]+)==([\w.+!-]+)\)\s+(?=-e )")
_COMPILED = re.compile(r"^ *# +via\b|(?<=\S) +# via ", re.MULTILINE)
_UNNAMED = "unnamed"
_MAX_DEPTH = 100


def add_requirements_file(
    found: Collector, path: Path, into: list[RequirementLine], asked_at: Place | None = None
) -> None:
    key = (path.resolve(), into is found.constraints)
    if key in found.included:
        return
    if len(found.included) >= _MAX_DEPTH:
        raise InputError(f"{asked_at}: over the limit of {_MAX_DEPTH} included files")
    found.included.add(key)
    add_requirements(found, found.open(path, asked_at), into)


def add_requirements(
    found: Collector, source: SourceFile, into: list[RequirementLine], text: Excerpt | None = None
) -> None:
    """Add the lines of a requirements file, or of the `text` that another file holds."""
    before = len(into)
    for written in logical_lines(text or source.excerpt()):
        add_line(found, source, written, into)
    if text is None and into is found.requirements and _COMPILED.search(source.text):
        _add_annotations(found, source, [line for line in into[before:] if line.place.file == source.name])


def is_requirements_text(source: SourceFile) -> bool:
    """Whether every line is a requirement or an option, and one of them more than a word."""
    scratch = Collector(folder=Path(), shown_from=None, opens_files=False)
    says_more = False
    try:
        for written in logical_lines(source.excerpt()):
            is_plain = re.match(
                r"-|[\w.-]+ *(\[.*\])? *([=<>~!(;@]|$)|git\+|\.{0,2}/?\S+\.whl$|\.", written.text
            )
            if not is_plain:
                return False
            add_line(scratch, source, written, scratch.requirements)
            says_more |= not re.fullmatch(r"[\w.-]+", written.text)
    except InputError:
        return False
    return says_more


def logical_lines(text: Excerpt) -> Iterator[Excerpt]:
    """Each line that says something, with continued lines joined and comments gone."""
    parts: list[Excerpt] = []
    for line in text.lines():
        line = line[: len(line.text.rstrip())]
        if line.text.endswith("\\") and not line.text.lstrip().startswith("#"):
            parts.append(line[:-1])
            continue
        if not line.text.lstrip().startswith("#"):
            parts.append(line)
        joined, parts = Excerpt.join(parts), []
        if comment := _COMMENT.search(joined.text):
            joined = joined[: comment.start()]
        if joined.text.strip():
            yield joined.strip()
    if Excerpt.join(parts).text.strip():
        yield Excerpt.join(parts).strip()


@contextmanager
def reading(place: Place, text: str) -> Iterator[None]:
    """Turns what is wrong with this text into an InputError that names its place and shows no credential."""
    try:
        yield
    except (ValueError, UndefinedComparison, UndefinedEnvironmentName, RecursionError) as error:
        problem = one_line(redact(str(error).strip().partition("\n")[0]), 200)
        shown = "this line" if "://" in text else repr(one_line(redact(text[:240]), 60))
        raise InputError(f"{place}: cannot read {shown}: {problem}{_hint(text)}") from None


def add_line(found: Collector, source: SourceFile, written: Excerpt, into: list[RequirementLine]) -> None:
    """Add one line of a requirements file: a requirement with its options, or options alone."""
    place = source.place(written.start or 0)
    with reading(place, written.text):
        first_option = re.search(r"(?:^|\s)-", written.text)
        wanted = written[: first_option.start()] if first_option else written
        rest = written.text[len(wanted.text) :].strip()
        if editable := re.match(r"(?:-e\s*|--editable[=\s]\s*)(.+?)(\s+-(?:-|C).*)?$", rest):
            if wanted.text:
                raise ValueError("one line holds one requirement or option")
            wanted, rest = written[editable.start(1) : editable.end(1)], editable[2] or ""
            if wanted.text[0] in "'\"" and wanted.text[-1] == wanted.text[0]:
                wanted = wanted[1:-1]
        arguments = _arguments(rest)
        if arguments.operands or (wanted.text and arguments.has("--requirement", "--constraint")):
            raise ValueError("one line holds one requirement or option")
        if wanted.text:
            hashes = _sha256(arguments.values("--hash"))
            add_requirement(found, source, wanted, into, hashes, is_editable=bool(editable))
        elif arguments.has("--hash"):
            raise ValueError("a hash belongs to a requirement; end the line above with a backslash")
        else:
            _add_includes(found, source, arguments, place, into)
            add_options(found, arguments, _folder_of(found, source), place)


def _arguments(text: str) -> CommandLine:
    # A backslash here is that of a path typed on Windows. shlex is slow on a lock's many hashes.
    text = text.replace("\\", "/")
    words = shlex.split(text) if re.search("['\"]", text) else text.split()
    arguments = split_arguments(list(map(Excerpt.foreign, words)), WITH_VALUE, LONG_NAMES)
    for name, _ in arguments.options:
        if name not in WITH_VALUE and name not in _FLAGS:
            raise ValueError(f"no such option: {name}")
    return arguments


def _add_includes(
    found: Collector, source: SourceFile, arguments: CommandLine, place: Place, into: list[RequirementLine]
) -> None:
    for option, target in (("--requirement", into), ("--constraint", found.constraints)):
        for written in arguments.values(option):
            name = VARIABLE.sub(lambda variable: os.environ.get(variable[1], variable[0]), written)
            name = re.sub(r"^file:(//(?=/))?", "", name)
            if "://" in name:
                reason = "a file at a URL is not read, as it may change unseen; keep a copy beside this one"
                found.cannot_read("include", place, reason)
            elif unset := VARIABLE.search(name):
                found.cannot_read("variable", place, f"the variable {unset[1]} is not set")
            elif not found.opens_files:
                found.cannot_read("include", place, f"{one_line(written, 80)} is not at hand; name the file")
            else:
                add_requirements_file(found, _folder_of(found, source) / name, target, place)


def add_options(found: Collector, arguments: CommandLine, folder: Path, place: Place) -> None:
    """Add pip's options on where packages come from. Paths start at `folder`."""

    def locations(option: str) -> tuple[str, ...]:
        return tuple(location_of(found, text, folder) for text in arguments.values(option))

    known, defaults, extra = found.indexes, locations("--index-url"), locations("--extra-index-url")
    links = locations("--find-links")
    found.indexes = replace(
        known,
        default=defaults[-1] if defaults else known.default,
        extra=(*known.extra, *extra),
        find_links=(*known.find_links, *links),
        no_index=known.no_index or arguments.has("--no-index"),
        trusted_hosts=(*known.trusted_hosts, *arguments.values("--trusted-host")),
    )
    for url in (*defaults, *extra, *links):
        build = build_of_index(url)
        # Of several builds of one release, pip takes the one whose name sorts last.
        if build and (not found.build or build > found.build.name):
            found.build = TorchBuild(name=build, place=place)
    if found.build:
        has_every_release = found.build.name == "cpu"
        only_index = build_of_index(found.indexes.default or "") and not found.indexes.extra
        found.build = replace(found.build, is_binding=bool(only_index) or has_every_release)
    found.prereleases |= arguments.has("--pre")
    for option, value in arguments.options:
        if option == "--no-binary":
            _add_format(value.text, found.no_binary, found.only_binary)
        elif option == "--only-binary":
            _add_format(value.text, found.only_binary, found.no_binary)


def _add_format(names: str, chosen: list[str], opposite: list[str]) -> None:
    """Add the value of --no-binary or --only-binary. The later option wins."""
    for name in map(str.strip, names.split(",")):
        if name == ":none:":
            chosen.clear()
        elif name == ":all:":
            opposite.clear()
            chosen.append(name)
        else:
            chosen.append(canonicalize_name(name, validate=True))
            opposite[:] = [other for other in opposite if other != chosen[-1]]


def location_of(found: Collector, text: str, folder: Path) -> str:
    """An index's URL as written, or its folder's absolute path."""
    if "://" in text or text.startswith("${"):
        return checked_url(text)
    if not found.opens_files:
        return text
    if not (path := _find(found, text, folder)).exists():
        raise ValueError(f"no folder {found.shown(path)}")
    return str(path)


def add_requirement(
    found: Collector,
    source: SourceFile,
    written: Excerpt,
    into: list[RequirementLine],
    hashes: tuple[str, ...] = (),
    is_editable: bool = False,
) -> None:
    """Add a name with a version, a URL or a path. Raises ValueError for anything else."""
    place = source.place(written.start or 0)
    if "://" not in written.text:  # in a URL it may be a secret, and is left for the download
        written = _with_variables(written) if found.opens_files else written
        if unset := VARIABLE.search(written.text):
            named = re.match(r"([\w.-]+)(?:\[.*\])? *[=<>~!@]", written.text)
            name = canonicalize_name(named[1]) if named else ""
            reason = f"the variable {unset[1]} is not set" + (f", which {name} depends on" if name else "")
            found.cannot_read("variable", place, reason, name)
            return
    text = " ".join(written.text.split())
    if named := _NAMED.fullmatch(text):
        add_location(found, source, place, named[1], named[2], into, hashes)
    elif is_editable or _LOCATION.match(text):
        add_location(found, source, place, "", text, into, hashes)
    else:
        into.append(parse_requirement(text, replace(place, span=_version_span(written)), hashes))


def _with_variables(written: Excerpt) -> Excerpt:
    """With the environment's values, but for a package's name: that would be shown, and sent to an index."""
    parts, done = [], 0
    for variable in VARIABLE.finditer(written.text):
        is_name = not re.search(
            r"[=<>~@/]", written.text[: variable.start()] + written.text[variable.end() :][:1]
        )
        if variable[1] in os.environ and not is_name:
            parts += [written[done : variable.start()], Excerpt.foreign(os.environ[variable[1]])]
            done = variable.end()
    return Excerpt.join([*parts, written[done:]])


def _version_span(written: Excerpt) -> Span | None:
    """Where the specifier stands or, if a variable holds part of it, the one version that it pins."""
    name = _NAME.match(written.text)
    if not name:
        return None
    specifier = re.compile(r"[\s(]*([^;()]*?)[\s)]*(?:;|$)").match(written.text, name.end())
    if not specifier or not specifier[1]:
        return written.span(name.end(), name.end(), "pip")
    start, end = specifier.span(1)
    if whole := written.span(start, end, "pip"):
        return whole
    pin = re.compile(r"===?\s*v?(\d[\w.!]*)(?:\+[\w.]+)?").fullmatch(written.text, start, end)
    return written.span(*pin.span(1), "bare") if pin else None


def add_location(
    found: Collector,
    source: SourceFile,
    place: Place,
    name: str,
    location: str,
    into: list[RequirementLine],
    hashes: tuple[str, ...] = (),
    version: str = "",
) -> None:
    """Add a package from a URL or a path, which a marker may follow. A lock knows its `version`."""
    location, marker = (*re.split(r"; | ;" if "://" in location else ";", location, maxsplit=1), "")[:2]
    location, extras = (*re.split(r"(?=\[[\w., -]*\]$)", location.strip(), maxsplit=1), "")[:2]
    parts = urlsplit(location if "://" in location or location.startswith("file:") else "")
    fragment = {key: values[0] for key, values in parse_qs(parts.fragment).items()}
    target = unquote(parts.path) if parts.scheme else location.replace("\\", "/")
    if target.endswith(".whl"):
        in_filename = parse_wheel_filename(target.rpartition("/")[2])[0]
        if name and parse_requirement(name, place).name != in_filename:
            raise ValueError(f"this is a wheel of {in_filename}")
        name = name or in_filename
    noted = next(
        (note for note in _EDITABLE_NOTE.finditer(source.text) if source.place(note.end()) == place), None
    )
    name = name or fragment.get("egg") or (noted[1] if noted else _UNNAMED)
    hashes = hashes or _sha256([f"sha256:{value}" for key, value in fragment.items() if key == "sha256"])
    line = parse_requirement(name + extras + (f"; {marker}" if marker.strip() else ""), place, hashes)
    if name == _UNNAMED:
        line = replace(line, name="")
    if parts.scheme.startswith("git+") or (parts.scheme in ("http", "https") and ARCHIVE.search(target)):
        found.add_direct(replace(line, url=checked_url(location)), into, version)
    elif parts.scheme in ("", "file"):
        _add_local(found, line, target, _folder_of(found, source), into, version)
    else:
        reason = "a URL is read only if it names a .whl, .tar.gz or .zip file, or a git+ repository"
        found.cannot_read("location", place, reason, replace(line, url=checked_url(location)).likely_name)


def _add_local(
    found: Collector,
    line: RequirementLine,
    target: str,
    folder: Path,
    into: list[RequirementLine],
    version: str,
) -> None:
    path = _find(found, target, folder) if found.opens_files else Path(target)
    if found.opens_files and os.path.isfile(path) and ARCHIVE.search(path.name):
        found.add_direct(replace(line, path=path), into, version)
    elif found.opens_files and os.path.isdir(path):
        found.projects.append((path, line))
    elif os.path.isabs(target):
        # `pip freeze` writes the path of whatever conda or a build installed, though it is long gone.
        gone = replace(line, path=path)
        version = version or gone.wheel_version or ""
        why = "what it was installed from is not on this machine"
        found.leave_out(replace(line, name=gone.likely_name), why, version)
    else:
        name = replace(line, path=path).likely_name
        reason = f"no wheel, source archive or folder {one_line(target, 120)} is at hand"
        found.unread.append(line.as_unread("location", reason, name))
        if release := replace(line, path=path).wheel_version:
            into.append(replace(line, specifier=f"=={release}"))


def _folder_of(found: Collector, source: SourceFile) -> Path:
    return source.path.parent if source.path else found.folder


def _find(found: Collector, text: str, folder: Path) -> Path:
    """pip starts at the folder that it is run in: the file's own, or the project's."""
    paths = [Path(os.path.abspath(start / os.path.expanduser(text))) for start in (folder, found.folder)]
    return next(filter(os.path.exists, paths), paths[0])


def parse_requirement(text: str, place: Place, hashes: tuple[str, ...] = ()) -> RequirementLine:
    """A name with its extras, versions and marker. Raises ValueError."""
    parsed = Requirement(text)
    line = RequirementLine(
        name=canonicalize_name(parsed.name),
        extras=tuple(sorted(map(canonicalize_name, parsed.extras))),
        specifier=str(parsed.specifier).replace("===", "=="),
        marker=str(parsed.marker or ""),
        hashes=hashes,
        place=place,
    )
    if parsed.url or parsed.name.lower().endswith((".txt", ".toml")):
        raise ValueError("not a package; -r includes a file")
    if "===" in text:
        Requirement(f"name{line.specifier}")
        if "===" in line.specifier:
            raise ValueError("not a version")
    line.applies("3.11", "x86_64")
    return line


def _add_annotations(found: Collector, source: SourceFile, lines: Sequence[RequirementLine]) -> None:
    """Take from the `# via` comments of pip-compile and uv what was asked for, and what was overridden."""
    if not all(line.exact or line.is_direct for line in lines):
        return
    rows, names, roots = source.text.splitlines(), {line.name for line in lines}, set()
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        own_rows = rows[line.place.line - 1 : following.place.line - 1 if following else None]
        comments = " ".join(row.partition("# ")[2] for row in own_rows).partition("via ")[2]
        if "--override" in comments and line.exact:
            found.overrides.append(replace(line, hashes=()))
        askers = re.sub(r"(?:-c|--override) \S+", "", comments).replace(",", " ").split()
        if not askers or not names.issuperset(askers):
            roots.add(line.likely_name)
    found.is_whole = len(lines) == len(found.requirements)
    found.roots = roots if found.is_whole else None


def _sha256(hashes: Sequence[str]) -> tuple[str, ...]:
    found = {text[7:].lower() for text in hashes if re.fullmatch(r"sha256:[0-9a-fA-F]{64}", text)}
    well_formed = all(re.fullmatch(r"sha(256:\w{64}|384:\w{96}|512:\w{128})", text) for text in hashes)
    if not well_formed or (hashes and not found):
        raise ValueError("a hash is sha256: and 64 hexadecimal digits")
    return tuple(sorted(found))


def checked_url(url: str) -> str:
    try:
        _ = urlsplit(url), urlsplit(VARIABLE.sub("1", url)).port
    except ValueError:
        raise ValueError("the URL is malformed; percent-encode its password") from None
    return url


def _hint(text: str) -> str:
    if re.fullmatch(r"[\w.-]+(?: *= *| +)\d[\w.]*", text):
        return "; a pin is written with =="
    return ""
