"""The names and versions in `pip list`, `pip freeze`, `conda list` and `collect_env`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from stackshake.reports.text import ReportText
from stackshake.util.text import normalised_name

_MOST = 5000
CONDAS_OWN = "they are conda's own, and the same name may be another project on an index"
_NAME = r"[A-Za-z](?:[A-Za-z0-9._-]{0,80}[A-Za-z0-9])?"
VERSION = (
    r"\d{1,14}(?:\.\d{1,14}){0,5}(?:\.?(?:a|b|rc|post|dev)\d{1,14}){0,3}"
    r"(?:\+[A-Za-z0-9]+(?:\.[A-Za-z0-9]+)*)?"
)
_ROW = re.compile(
    r"(?<!\S)(?P<filtered>\[(?:pip3?|conda)\] )?(?:"
    rf"(?:-e|--editable) (?:\S{{0,500}}?#egg=(?P<egg>{_NAME})\S*|(?P<path>\S+))"
    rf"|(?P<linked>{_NAME}) @ \S+"
    rf"|(?P<name>{_NAME})(?:\[[\w,-]{{1,60}}\])?(?P<gap>==| {{1,80}})v?(?P<version>{VERSION})"
    r"(?: +(?P<location>/\S+|[A-Z]:\\\S+)| +(?P<build><pip>|pypi_0 +pypi|<develop>|dev_0 +<develop>"
    r"|[\w.]{0,40}(?:h[0-9a-f]{7}|py)[\w.]{0,40}_\d+(?: +(?:conda-forge|defaults|pytorch|nvidia|anaconda"
    r"|http\S+))?))?"
    r")(?!\S)",
    re.ASCII,
)
_HEADER = re.compile(r"Package +Version[\w ]{0,200}\s+[- ]{5,400}\s*$|Version +Build +Channel\s*$")
# Words that people write before a version, and that are not the name of that package on an index.
NOT_PACKAGES = frozenset(
    [
        "python",
        "cuda",
        "cudnn",
        "nccl",
        "hccl",
        "cann",
        "driver",
        "swift",
        "pytorch",
        "transformer",
        "ubuntu",
        "gcc",
        "version",
        "os",
        "conda",
    ]
)
# Nobody picks these out by hand, so a list that has them is a whole one.
_PLUMBING = frozenset(
    [
        "filelock",
        "typing-extensions",
        "jinja2",
        "markupsafe",
        "sympy",
        "mpmath",
        "networkx",
        "fsspec",
        "idna",
        "certifi",
    ]
)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A list of packages in a report, such as pip's."""

    start: int
    packages: dict[str, str]
    skipped: tuple[str, ...]
    whole: bool
    loose: tuple[str, ...] = ()  # requirements that give a range, an extra or no version
    left_out: dict[str, str] = field(default_factory=dict)  # pins that are not to be installed, with why


def find_listings(text: ReportText) -> Iterator[Listing]:
    run: list[re.Match[str]] = []
    for count, row in enumerate(_ROW.finditer(text.body)):
        if run and not _adjacent(text.body[run[-1].end() : row.start()]):
            yield from _listing(text, run)
            run = []
        run.append(row)
        if count > _MOST:
            break
    yield from _listing(text, run)


def _adjacent(between: str) -> bool:
    """Rows stay one list across comments and a few rows that cannot be read."""
    return len(between) < 20_000 and len(re.sub(r"#[^\n]*", "", between).split()) <= (
        6 if "\n" in between else 0
    )


def _listing(text: ReportText, rows: list[re.Match[str]]) -> Iterator[Listing]:
    if not rows:
        return
    headed = len(rows) >= 15 or _HEADER.search(text.body[max(0, rows[0].start() - 700) : rows[0].start()])
    packages, skipped, left_out = {}, [], {}
    for row in rows:
        own_line = not text.before(row.start(), 20).strip() and not text.after(row.end(), 20).strip()
        name = normalised_name(row["name"] or row["egg"] or row["linked"] or "")
        build = row["build"] or ""
        if not name or name in NOT_PACKAGES:
            continue
        if row["egg"] or row["linked"] or (row["location"] and (headed or own_line)) or "develop" in build:
            skipped.append(name)
        elif build:
            if "py" in build or build == "<pip>":
                packages[name] = row["version"]
            else:
                left_out[f"{name}=={row['version']}"] = CONDAS_OWN
        elif row["gap"] == "==":
            if own_line or row["filtered"] or len(rows) >= 3:
                packages[name] = row["version"]
        elif (headed and (own_line or not _has_lines(text, rows))) or (
            len(row["gap"]) > 2 and len(rows) > 1 and "." in row["version"]
        ):
            packages[name] = row["version"]
    if packages or skipped or left_out:
        whole = len(_PLUMBING & {*packages, *skipped}) >= 4 and not any(row["filtered"] for row in rows)
        yield Listing(
            start=rows[0].start(), packages=packages, skipped=tuple(skipped), whole=whole, left_out=left_out
        )


def _has_lines(text: ReportText, rows: list[re.Match[str]]) -> bool:
    return "\n" in text.body[rows[0].start() : rows[min(3, len(rows) - 1)].end()]
