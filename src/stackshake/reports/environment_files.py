"""What a pasted environment file, or an error, says that is not the environment.

That is its comments, the pins for other platforms, the old side of a diff, and advice to install something.
Only the text is read: no file or address that it names is opened.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stackshake.inputs.model import marker_holds
from stackshake.reports import machine
from stackshake.reports.choose import choose
from stackshake.reports.mentions import find_mentions
from stackshake.reports.text import ReportText
from stackshake.util.versions import agree

Offsets = tuple[int, int]

NAME = r"[A-Za-z](?:[A-Za-z0-9._-]{0,80}[A-Za-z0-9])?"
EXTRAS = r"(?:\[[\w, -]{1,80}\])?"
_CLAUSE = r"(?:===?|[<>~!]=|[<>]) ?v?\d(?:[\w.+!*]{0,80}[\w*])?"
SPECIFIER = rf"{_CLAUSE}(?: ?, ?{_CLAUSE}){{0,6}}"
_VARIABLE = (
    r"(?:python_(?:full_)?version|sys_platform|platform_\w{1,30}|os_name|implementation_\w{1,10}|extra)"
)
_QUOTED = r"(?:'[^'\n]{0,80}'|\"[^\"\n]{0,80}\")"
_TEST = rf"\({{0,6}} ?{_VARIABLE} ?(?:[=!<>~]=|[<>]|(?:not )?in) ?{_QUOTED} ?\){{0,6}}"
_MARKER = rf"{_TEST}(?: ?(?:and|or) {_TEST}){{0,200}}"
_MARKED = re.compile(
    rf"(?<![\w.-])(?P<pin>{NAME}{EXTRAS} ?(?:{SPECIFIER}|@ \S{{1,500}})?)"
    rf" {{0,40}}; {{0,4}}(?P<marker>{_MARKER})"
)
# One package of a uv.lock, a poetry.lock or a pylock.toml.
LOCKED = re.compile(
    rf'\[\[packages?\]\]\s+name = "(?P<name>{NAME})"\s+version = "(?P<version>[\w.+!]{{1,80}})"'
    r"(?:\s+source = \{ ?(?P<source>\w+)[^{}]{0,500}\})?"
    r'(?:\s+(?:resolution-markers = \[(?P<markers>[^\]]{0,20000})\]|marker = (?P<marker>"[^"]{1,5000}")))?'
)
_HASH = re.compile(r"--hash[= ]sha\d+:\w{1,128}|(?<= )\\(?= |$)", re.M)
_BULK = re.compile(
    r"--hash[= ]sha\d+:\w+ ?\\?|\{ ?(?:url|file|name) = \"[^\"\n]*\",[^\n]{0,500}?sha256[^\n]*\}"
)
_FILE_LINE = re.compile(
    rf"\s*(?:(?:[-+] *)?[\"']?{NAME}{EXTRAS} ?(?:{SPECIFIER}|@ \S+)[\"']?,?\s*(?:;.*|\\)?"
    rf"|- {NAME}=\d\S*|\"{NAME}{EXTRAS}\",?|[\w-]+ = [\[{{\"].*|\],?|\[\[?[a-z][\w.-]*\]\]?|--hash.*"
    r"|(?:FROM|RUN|ARG|ENV|COPY|WORKDIR) .*|(?:dependencies|channels|- pip):|(?:uv )?pip3? install .*)\s*"
)
_COMMENT = re.compile(r"(?<!\S)#(?!#)(?! Editable )")
_CHANGE = re.compile(rf"(?<!\S)(?P<sign>[-+]) *(?:- )?\"?(?P<name>{NAME}){EXTRAS}==[\w.+!]{{1,80}}")
_ADVICE = re.compile(
    r"(?:(?:Error|Exception|Warning):|\bWARNING\b|\bERROR\b)[^\n]{0,300}?"
    r"\b(?:[Pp]lease|[Tt]ry|[Rr]un|via|with|using|by|[Uu]se|[Ii]nstall\w*)\b[^\n]{0,60}?"
    rf"(?P<command>\bpip3? install(?: +-[\w-]+| +['\"]?{NAME}{EXTRAS}{SPECIFIER}['\"]?){{1,20}})"
)
_REQUIRES_PYTHON = re.compile(rf"\b(?:requires-python|python_requires) ?= ?[\"']({SPECIFIER})[\"']")
_FILE_OPENING = re.compile(r"^(?:\[project\]\s*$|ARG \w+|FROM \S+(?: AS \S+)? *$)", re.M)
_PIN = re.compile(rf"(?<![\w.-])(?P<name>{NAME}){EXTRAS}==(?P<version>\d[\w.+!]{{0,80}})(?P<marked> *;)?")
_MOST_PARSED = 200_000
_PYTHONS = [f"3.{minor}" for minor in (*range(11, 20), 10, 9)]


def without_hashes(chunks: Iterable[str], size: int) -> Iterator[str]:
    """The same lines in chunks of about `size`. With its hashes, a lock would be cut as a large log is."""
    kept = ""
    for chunk in chunks:
        if len(kept) >= size:
            yield kept
            kept = ""
        kept += _BULK.sub("", chunk) if "sha256" in chunk else chunk
    yield kept


def environment_only(text: ReportText) -> tuple[ReportText, dict[str, str]]:
    """The text with all else blanked, each offset unchanged; and the pins for other platforms, with why."""
    body = text.body
    text = _blanked(text, [*_comments(body), *_old_side(body), *_advice(body)])
    overruled = _overruled(text.body)
    text = _blanked(text, overruled)
    left_out = dict.fromkeys(overruled.values(), "another version is stated too")
    marked = list(_marked(text.body))
    text = _blanked(
        text, [*(marker for _, _, marker, _ in marked), *(m.span() for m in _HASH.finditer(body))]
    )
    if not marked:
        return text, left_out
    stated, _ = choose(text, [mention for mention in find_mentions(text) if mention.key == "python"])
    python = stated["python"].value if stated else allowed_python(text) or _PYTHONS[0]
    arch = machine.arch(text.body.lower()) or "x86_64"
    foreign = [(pin, span) for pin, span, _, markers in marked if not _applies(markers, python, arch)]
    why = f"their markers are not for Python {python} on Linux {arch}"
    return _blanked(text, [span for _, span in foreign]), left_out | {pin: why for pin, _ in foreign}


def allowed_python(text: ReportText) -> str | None:
    """The Python nearest to the usual one that a project's `requires-python` allows."""
    if found := _REQUIRES_PYTHON.search(text.body):
        with suppress(ValueError):
            allowed = SpecifierSet(found[1])
            return next((p for p in _PYTHONS if any(f"{p}.{patch}" in allowed for patch in range(40))), None)
    return None


def _blanked(text: ReportText, spans: Iterable[Offsets]) -> ReportText:
    parts, done = [], 0
    for start, end in sorted(spans):
        start, end = max(start, done), max(end, done)
        parts += [text.body[done:start], re.sub(".", " ", text.body[start:end])]
        done = end
    blanked = copy.copy(text)
    blanked.body = "".join(parts) + text.body[done:]
    return blanked


def _overruled(body: str) -> dict[Offsets, str]:
    """The pins of a pasted pyproject.toml or Dockerfile that its installer would not take, by their spans.

    Those are the pins of an earlier stage or an unused extra, and those that the file overrides.
    """
    opening = _FILE_OPENING.search(body)
    if not opening or len(body) > _MOST_PARSED:
        return {}
    from stackshake.inputs.read import read_listing  # slow to import

    lines = re.compile(r"^.*$", re.M).finditer(body, opening.start())
    end = max((line.end() for line in lines if _FILE_LINE.fullmatch(line[0])), default=len(body))
    file = read_listing(body[opening.start() : end], "the report")
    if not file or len(file.pythons()) > 1:
        return {}
    wanted, overruled = file.wanted(file.pythons()[0]), {}
    for pin in _PIN.finditer(body, opening.start(), end):
        line = wanted.get(canonicalize_name(pin["name"]))
        if line and line.exact and not agree(line.exact, pin["version"]) and not pin["marked"]:
            overruled[pin.span()] = f"{line.name}=={pin['version']}"
    return overruled


def _marked(body: str) -> Iterator[tuple[str, Offsets, Offsets, list[str]]]:
    """Each pin that has markers: its text, where it is, where they are, and the markers."""
    if not re.search(_VARIABLE, body):
        return
    for found in _MARKED.finditer(body):
        pin = re.sub(r"@.*| ", "", found["pin"])
        yield pin, found.span("pin"), (found.end("pin"), found.end()), [found["marker"]]
    for found in LOCKED.finditer(body):
        if group := next((name for name in ("markers", "marker") if found[name]), None):
            pin, markers = f"{found['name']}=={found['version']}", re.findall(r'"([^"]+)"', found[group])
            yield pin, found.span(), found.span(group), markers
    for found in re.finditer(rf'(?<=")(?:{_MARKER})(?=")', body):  # elsewhere in a lock
        yield "", found.span(), found.span(), []


def _applies(markers: list[str], python: str, arch: str) -> bool:
    """A marker that cannot be read, or that names an extra, rules nothing out."""
    try:
        return not markers or any(
            "extra" in marker or marker_holds(marker, python, arch) for marker in markers
        )
    except (ValueError, UndefinedComparison, UndefinedEnvironmentName, RecursionError):
        return True


def _comments(body: str) -> Iterator[Offsets]:
    """Those on, or between, the lines of such a file. Elsewhere # starts a heading or ends a prompt."""
    lines = list(re.finditer(r"^.*$", body, re.M))
    if len(lines) == 1:  # a paste that lost its line breaks; there only a list's next item ends a comment
        for found in re.finditer(r'(?<=",) #[^"#]{1,200}(?= "\w| \])', body):
            yield found.span()
    starts = [_COMMENT.search(line[0]) for line in lines]
    code = [line[0][: found.start()] if found else line[0] for line, found in zip(lines, starts, strict=True)]
    # The last comment of a one-line paste would take all that follows with it.
    of_file = [
        len(line[0]) < 3000 and bool(_FILE_LINE.fullmatch(statement.rstrip()))
        for line, statement in zip(lines, code, strict=True)
    ]
    filled = [number for number, statement in enumerate(code) if statement.strip()]
    only_file = sum(of_file) >= max(3, 0.8 * len(filled))
    for above, below in zip([-1, *filled], [*filled, len(lines)], strict=True):
        over, under = above >= 0 and of_file[above], below < len(lines) and of_file[below]
        if over and len(lines) > 1 and (trailing := starts[above]):
            yield lines[above].start() + trailing.start(), lines[above].end()
        blank = [number for number in range(above + 1, below) if not starts[number]]
        for number in range(above + 1, below):
            touches = (over and not (blank and blank[0] < number)) or (
                under and not (blank and blank[-1] > number)
            )
            if touches or (over and under) or (only_file and (over or under)):
                yield lines[number].span()


def _old_side(body: str) -> Iterator[Offsets]:
    """What a diff, or uv's list of changes, takes away. A minus sign alone is only a bullet."""
    changes = list(_CHANGE.finditer(body))
    added = {canonicalize_name(change["name"]): change.start() for change in changes if change["sign"] == "+"}
    if not added:
        return
    runs: list[list[re.Match[str]]] = []
    for change in changes:
        if not runs or body[runs[-1][-1].end() : change.start()].strip(' \n",'):
            runs.append([])
        runs[-1].append(change)

    def column(change: re.Match[str]) -> int:
        return change.start() - body.rfind("\n", 0, change.start())

    for run in runs:
        columns = {column(change) for change in run if change["sign"] == "+"}
        for change in run:
            is_replaced = change.start() < added.get(canonicalize_name(change["name"]), 0)
            if change["sign"] == "-" and (is_replaced or column(change) in columns):
                yield change.span()


def _advice(body: str) -> Iterator[Offsets]:
    if "pip" in body:
        yield from (found.span("command") for found in _ADVICE.finditer(body))
