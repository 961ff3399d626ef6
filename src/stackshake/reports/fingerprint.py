"""Which releases a report's Python frames, log prefixes and C++ frames fit."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackshake.catalogue import release_index
from stackshake.catalogue.line_hashes import BLANK, first_word, line_mark
from stackshake.reports.text import ReportText

_MOST = 120  # different clues of one kind that are looked up
_FRAME = re.compile(
    r"[/\\](torch_npu|vllm_ascend|torch|vllm)[/\\]"
    r"((?:(?!(?:vllm|torch|vllm_ascend)[/\\])\w{1,40}[/\\]){0,5}\w{1,60}\.py)"
    r"(?:\"?, line |:)(\d{1,5}),? in (<?\w{1,80}>?)"
)
# What Docker Compose, Slurm and vLLM's logger put before each line of a traceback.
_PREFIX = re.compile(
    r"(?:\s*(?:[\w.-]{1,40} +\||[\d.]{1,15}:|[A-Z]{4,8} [\d-]{5} [\d:.]{8,15} \[?[\w./]{1,80}:\d+\]))*\s*"
)
_SOURCE_END = re.compile(r"(?:^| )(?:File \"|\^\^|~~|[\w.]{0,80}(?:Error|Exception):|[A-Z]{4,8} \d\d-\d\d )")
_LOG = re.compile(
    r"\b(DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d [\d:.]{8,15} \[?(?:[\w./]{0,80}/)?(\w{1,60}\.py):"
    r"(\d{1,5})\] ?"
)
_NATIVE = re.compile(
    r"frame #\d+: (?:void )?(c10[\w:~]{1,120})[^#\n]{0,900}? \+ (0x[0-9a-f]{1,8}) "
    r"\((0x[0-9a-f]{1,16}) in [^\s()]{0,300}?(lib\w{1,30}\.so)\)"
)
_ANONYMOUS = ("<lambda>", "<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")


@dataclass(frozen=True, kw_only=True)
class Clue:
    """One frame, log line or symbol, and the releases that it fits."""

    package: str
    offset: int
    label: str
    fits: frozenset[str]
    weight: int  # 2 where a chance fit is rare


@dataclass(frozen=True, kw_only=True)
class ReleaseFit:
    """The releases of a package that best fit a report's clues."""

    releases: tuple[str, ...]  # oldest first
    evidence: str
    clues: tuple[Clue, ...]


def find_clues(text: ReportText) -> list[Clue]:
    return [*_frames(text), *_log_calls(text), *_native_frames(text)]


def best_match(package: str, clues: Sequence[Clue]) -> ReleaseFit | None:
    """The releases that fit the most clues, unless chance explains that: a dev build fits no release."""
    own = list({clue.label: clue for clue in clues if clue.package == package}.values())
    scores: Counter[str] = Counter()
    for clue in own:
        scores.update(dict.fromkeys(clue.fits, clue.weight))
    best = max(scores.values(), default=0)
    if best < 2 or best < 0.6 * sum(clue.weight for clue in own):
        return None
    fitting = tuple(release for release in release_index.releases(package) if scores[release] == best)
    used = sorted((clue for clue in own if fitting[-1] in clue.fits), key=lambda clue: len(clue.fits))
    more = f" and {len(used) - 3} more" if len(used) > 3 else ""
    named = ", ".join(clue.label for clue in used[:3])
    return ReleaseFit(releases=fitting, evidence=f"its wheel fits {named}{more}", clues=tuple(used))


def _first_of_each(pattern: re.Pattern[str], text: ReportText) -> list[re.Match[str]]:
    """Each different match, twice at most: the two sides of a pair may print the same one."""
    seen: Counter[tuple[str, ...]] = Counter()
    kept = []
    for found in pattern.finditer(text.body):
        if found.groups() in seen or len(seen) < _MOST:
            seen[found.groups()] += 1
            if seen[found.groups()] <= 2:
                kept.append(found)
    return kept


def _frames(text: ReportText) -> Iterator[Clue]:
    for found in sorted(_first_of_each(_FRAME, text), key=lambda found: found[2]):
        package, path, line, function = found[1], found[2].replace("\\", "/"), int(found[3]), found[4]
        # Markdown turns __init__ into a bold init.
        path = re.sub(r"\binit\.py", "__init__.py", path)
        known = release_index.variants(package, "frames", path)
        marks: dict[str, str] = {}
        for versions, runs in known:
            owner, mark = _line_of(runs, line)
            if mark != BLANK and (function in _ANONYMOUS or owner.strip("_") == function.strip("_")):
                marks.update(dict.fromkeys(versions, mark))
        source = _quoted_source(text, found.end())
        quoted = frozenset(version for version, mark in marks.items() if source and mark == line_mark(source))
        if known:
            yield Clue(
                package=package,
                offset=found.start(),
                label=f"{path.rpartition('/')[2]}:{line} in {function}",
                fits=quoted or frozenset(marks),
                weight=2 if quoted or not (function.startswith("<") or "init" in function) else 1,
            )


def _line_of(runs: list[list[str]], line: int) -> tuple[str, str]:
    for owner, marks in runs:
        if 0 < line <= len(marks):
            return owner, marks[line - 1]
        line -= len(marks)
    return "", BLANK


def _quoted_source(text: ReportText, end: int) -> str:
    """The line of source under a frame; empty where the paste left it out or shortened it."""
    line = text.body[end : end + 600].lstrip().partition("\n")[0]
    prefix = _PREFIX.match(line)
    source = _SOURCE_END.split(line[prefix.end() if prefix else 0 :])[0]
    return "" if "..." in source else source


@functools.lru_cache(maxsize=64)
def _calls(package: str, name: str) -> dict[tuple[int, str], list[tuple[str, list[str]]]]:
    """By line and level: each first word that is logged there, and in which releases."""
    shared: dict[str, list[str]] = {}
    for versions, calls in release_index.variants(package, "logs", name):
        for call in calls:
            shared.setdefault(call, []).extend(versions)
    table: dict[tuple[int, str], list[tuple[str, list[str]]]] = {}
    for call, versions in shared.items():
        rest = call.lstrip("0123456789")
        table.setdefault((int(call[: -len(rest)]), rest[0]), []).append((rest[1:], versions))
    return table


def _log_calls(text: ReportText) -> Iterator[Clue]:
    for found in _first_of_each(_LOG, text):
        level, name, line = found[1][0], re.sub(r"^init\.py", "__init__.py", found[2]), int(found[3])
        word = first_word(text.after(found.end(), 12))
        fits = {}
        # vllm-ascend logs through vLLM's logger, so a prefix may belong to either.
        for package in ("vllm", "vllm_ascend"):
            calls = _calls(package, name).get((line, level), [])
            exact = [version for first, versions in calls if word and first == word for version in versions]
            # Every line of a logged traceback carries the prefix, whatever its words.
            loose = [v for first, versions in calls if level == "E" or not (first and word) for v in versions]
            fits[package] = (2, exact) if exact or not loose else (1, loose)
        owners = [package for package, (weight, versions) in fits.items() if versions and weight == 2]
        if not owners and _calls("vllm", name):
            owners = ["vllm"]
        for package in owners:
            weight, versions = fits[package]
            yield Clue(
                package=package,
                offset=found.start(),
                label=f"[{name}:{line}]",
                fits=frozenset(versions),
                weight=weight if versions else 1,
            )


def _native_frames(text: ReportText) -> Iterator[Clue]:
    for found in _first_of_each(_NATIVE, text):
        symbol, library = found[1], found[4]
        package = "torch_npu" if "npu" in library else "torch"
        # A library is loaded at a page boundary, so this much of an address is the same in every run.
        address = (int(found[3], 16) - int(found[2], 16)) % 4096
        known = [entry for entry in release_index.variants(package, "symbols", library) if symbol in entry[1]]
        fits = frozenset(
            version for versions, table in known if address in table[symbol] for version in versions
        )
        if known:
            label = f"{symbol.rpartition('::')[2]} at {address:#05x} of {library}"
            yield Clue(package=package, offset=found.start(), label=label, fits=fits, weight=2)
