"""The versions in a report that no reader gave to a package. They are shown, so that none is lost unseen."""

import itertools
import re
from collections.abc import Iterable

from stackshake.reports.mentions import VERSION
from stackshake.reports.text import ReportText
from stackshake.util.versions import numbers

_MOST = 12
# Three numbers that stand as a word: no address, time, path or part of a name.
_RELEASE = re.compile(
    rf"(?<![!-')-~])v?(?=\d\d?\.\d{{1,3}}\.\d{{1,3}}(?!\.?\d))({VERSION})(?![/\d]|:\d)", re.I
)
_LABEL = re.compile(r"(?<![!-~])([A-Za-z][\w.-]{0,39}(?: [Vv]ersion)?)[ :=(]{1,40}$", re.A)
# Lines that describe the machine or its tools, and the lines of a log.
_ELSEWHERE = re.compile(
    r"ubuntu|debian|centos|euler|rocky|red ?hat|\bos\b|linux|kernel|gcc|g\+\+|clang|cmake|libc|cudnn|compil"
    r"|firmware|docker|conda|\bpip\b|\b(?:INFO|DEBUG)\b|warn|^\W*(?:version|release) +:",
    re.I,
)


def find_unplaced(text: ReportText, placed: Iterable[str]) -> tuple[str, ...]:
    """Each with the word before it and its line. `placed` are the versions that were read."""
    seen, unplaced = {numbers(version)[:3] for version in placed}, []
    for found in itertools.islice(_RELEASE.finditer(text.body), 5000):
        release, before = numbers(found[1])[:3], text.before(found.start(), 200)
        if release not in seen and not _ELSEWHERE.search(before):
            seen.add(release)
            unplaced.append(" ".join([*_LABEL.findall(before), found[1], f"({text.place(found.start())})"]))
    rest = len(unplaced) - _MOST
    return (*unplaced[:_MOST], f"and {rest} more") if rest > 0 else tuple(unplaced)
