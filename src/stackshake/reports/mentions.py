"""Every place where a report names a version, and how near that place is to what really ran.

No pattern leans on line breaks, as chat tools and issue forms often flatten a paste into one line.
"""

import difflib
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from stackshake.catalogue.components import COMPONENTS
from stackshake.reports.formats import FORMATS, VALUE, Source
from stackshake.reports.tables import table_cells
from stackshake.reports.text import ReportText
from stackshake.util.versions import numbers

_MOST = 1500
_MOST_ALIKE = 20


@dataclass(frozen=True, kw_only=True)
class Mention:
    """One place in a report that gives a component's version."""

    key: str
    value: str
    source: Source
    start: int
    end: int
    column: str = ""  # the header above it in a table


# How people write a component's name, where its key and its aliases do not tell.
_SPELLINGS = {
    "torch_npu": r"(?:py)?torch[-_ .]?npu|pta",
    "ms_swift": r"(?:ms[-_ ]?|modelscope[- ])?swift",
    "transformers": r"transformers?",
    "torch": r"py-?torch|torch",
    "vllm": r"vllm(?:-openai)?",
    "nccl": r"nvidia[-_]nccl[-_]cu1\d|libnccl2?|nccl",
    "driver": r"(?:nvidia|cuda|gpu|npu)[-_ ]?drivers?|drivers?|驱动(?:程序)?|(?:ascend[- ])?hdk",
    "cuda": r"cuda[-_ ]?toolkit|pytorch-cuda|cuda(?: runtime)?|nvcc",
    "cann": r"(?:ascend[-_ ])?cann(?:[-_ ]?(?:toolkit|kernels?))?|ascend[-_ ]toolkit",
    "python": r"c?python(?:3(?= ))?|py(?=3)",
    "flash_attn": r"flash[-_ ]?att(?:entio)?n",
}
# The longest first, as one name may start with another.
_NAMES = {
    key: _SPELLINGS.get(key) or "|".join((key, *COMPONENTS[key].aliases)).replace("_", "[-_ ]?")
    for key in sorted(COMPONENTS, key=len, reverse=True)
}
_NAME = "|".join(f"(?P<{key}>{names})" for key, names in _NAMES.items())
# How a build's suffix starts. After any other word, a plus sign only joins two names.
_BUILD = (
    r"cu\d|cpu|rocm|xpu|hpu|gaudi|neuron|empty|precompiled|ascend|npu|nv|corex|das|dtk|maca|metax|musa|ppu"
    r"|git|g?(?=[a-f]{0,7}\d)[0-9a-f]{6}|d\d{8}|\d{1,4}(?![\w.])"
)
VERSION = (
    r"\d{1,3}(?:\.\d{1,4}){1,3}(?![\d%])"
    r"(?:[.-]?(?:rc|alpha|beta|post|dev|spc)\d{1,12}| rc\d(?!\d)|\.?[abt]\d{1,3}(?![\da-z])|\.dev\b"
    r"|(?<=rc\d)\.\d\b){0,3}"
    rf"(?:\+(?={_BUILD})[a-z0-9]{{1,40}}(?:\.(?!whl|dist|egg|tar)[a-z0-9]{{1,40}}){{0,5}})?"
)
_START = r"(?<![a-z0-9_])(?<![a-z0-9][-.])"
_SEPARATOR = r"[ :=|(\[\]\"'@_/-]"
_FILLER = (
    r"versions?|ver\.?|release|is|was|at|of|package|library|used|installed|currently|now|still|both|also"
    r"|image|tag|says|reports|main|nightly|latest|docker|wheel"
    r"|__version__|commit|\([a-z ]{1,20}\)|\[[a-z,]{1,20}\]"
    r"|的|版本号?|为|是|均|都|也|用|使用|装|安装|了|镜像|包|库"
)
_NAMED = re.compile(
    rf"{_START}(?:{_NAME})(?P<gap>(?:{_SEPARATOR}{{1,80}}(?!{_SEPARATOR})|\.(?=_|ver)|\.{{4,60}}(?!\.)"
    rf"|{_FILLER}){{0,8}}?"
    rf"(?:(?:(?<=version)|(?<=version__)|(?<=:)|(?<=版本))\s{{1,12}}'?)?)[\[]?(?:de)?v?\.?"
    rf"(?P<value>{VERSION})",
    re.I,
)
_BEFORE_NAME = re.compile(
    rf"(?<![\w.])(?:version |v)?(?P<value>{VERSION})(?: of | ?版本?的? ?| ?的 ?)(?:{_NAME})(?![a-z_-])", re.I
)
# "v0.13.0 vLLM", where the name has no version of its own.
_TAG_BEFORE_NAME = re.compile(
    rf"(?<![\w.-])(?-i:v)(?P<value>{VERSION}) ([a-z][a-z_-]{{1,20}}[a-z])\b"
    r"(?![ :=]{0,3}(?:version)?[ :=]{0,3}v?\d)",
    re.I,
)
_WORD_AND_VERSION = re.compile(
    r"(?<![a-z0-9_./-])([a-z][a-z_-]{3,14})(?: version| ?版本[是为]?)?(?:[ :=] ?|==)?v?"
    r"(?P<value>\d\.\d[\w.+]{0,60})",
    re.I,
)
_IMAGE = re.compile(r"(?<![a-z0-9_./-])([a-z0-9_./-]{3,200}):([a-z0-9_][a-z0-9_.+-]{2,160})", re.I)
_TAG_PART = re.compile(
    rf"(?<![a-z0-9])(?:{_NAME}|(?P<th>th))[-_]?v?(?P<value>{VERSION}|(?<=py)3\d\d?(?!\d))", re.I
)
_URL = re.compile(r"\b(?:https?|git\+\w+|file)://[^\s)\"']*")
_DOCTOR = re.compile(r"accelerator=\w+((?:\s{1,8}[a-z_]{3,12}=[\w.+!-]{1,80})+)")
# A package's marker or range, as in a lock, says nothing of the Python that ran.
_PYTHON_CONDITION = re.compile(r"python_version ?== ?[\"']|python-versions")
_UNIT = re.compile(r" ?(?:[kmg]i?b|ms|s|sec|seconds|x faster|tokens?|it/s)(?![\w-])|\.\d", re.I)

_VERSION = re.compile(VERSION, re.I)
_INSTALLS = (
    (
        "git clone",
        Source.COMMAND,
        rf"git clone .{{0,30}}?(?:-b|--branch)[ =]v?{VALUE} .{{0,150}}?/(?:{_NAME})(?:\.git)?(?!\S)",
    ),
    (
        "already satisfied",
        Source.LISTING,
        rf"already satisfied: (?:{_NAME})(?:[<>=~!]\S{{0,80}})? in \S{{1,300}} "
        rf"(?:\(from [^()]{{0,300}}\) )?\({VALUE}\)",
    ),
)
_PLAUSIBLE = {
    "python": r"3\.(?:[6-9]|1\d)(?!\d)",
    "torch": r"[12]\.\d\d?(?!\d)",
    "torch_npu": r"[12]\.\d\d?(?!\d)",
    "vllm": r"0\.\d\d?(?!\d)|1\.\d\.",
    "vllm_ascend": r"0\.\d\d?(?!\d)|1\.\d\.",
    "nccl": r"2\.\d\d?(?!\d)",
    "cuda": r"1[0-4]\.\d(?!\d)",
    "driver": r"[3-7]\d\d(?:\.|$)|2[1-9]\.\d(?!\d)",
    "cann": r"(?:[5-9]|10)\.\d\.",
    "trl": r"[012]\.",
    "ms_swift": r"[1-5]\.",
    "transformers": r"[3-6]\.",
    "verl": r"[01]\.",
    "sglang": r"[01]\.",
    "deepspeed": r"[01]\.",
    "flash_attn": r"[1-4]\.",
}
_INSTALL = re.compile(
    r"\b(?:pip3?|uv|conda|mamba|apt|apt-get)(?: pip)? (?:install|add|create)\b[^,;]*$", re.I
)
_INSTALLED = re.compile(r"Successfully installed (?:\S+ )*$|^ ?\+ $")


def plausible(key: str, value: str) -> bool:
    if key == "cann" and re.fullmatch(r"[5-9]\.\d", value):
        return True
    # vLLM built from a checkout without tags calls itself 0.1.devN, which names no release.
    return bool(re.match(_PLAUSIBLE.get(key, r"\d"), value, re.A)) and not re.match(
        r"0\.0\.0|0\.1\.dev", value
    )


def find_mentions(text: ReportText) -> list[Mention]:
    """Every mention of a version.

    In the order of the text. One place gives one mention, from the most exact reader that fits it.
    """
    body = _URL.sub(_without_address, text.body)
    taken: set[tuple[str, int]] = set()
    alike: Counter[tuple[str, str, Source]] = Counter()
    mentions: list[Mention] = []
    for reader in (_version_string, _exact, _tables, _installs, _image_tags, _named, _misspelt):
        for mention, value_start in reader(text, body):
            kind = (mention.key, mention.value, mention.source)
            if (
                (mention.key, value_start) not in taken
                and alike[kind] < _MOST_ALIKE
                and len(mentions) < _MOST
            ):
                mentions.append(mention)
                alike[kind] += 1
            taken.add((mention.key, value_start))
    # A warning that names the installed version names the wanted ones before it.
    logged = [mention for mention in mentions if mention.source == Source.RUN and mention.key == "vllm"]
    mentions = [m for m in mentions if not any(log.start < m.start and m.end < log.end for log in logged)]
    return _without_replaced(text, sorted(mentions, key=lambda mention: mention.start))


def _without_replaced(text: ReportText, mentions: list[Mention]) -> list[Mention]:
    """Drop the old side of a diff, or of uv's list of changes. A minus sign alone is only a bullet."""

    def signed(mention: Mention, sign: str) -> bool:
        lead = r"(?:^|\s)" if mention.source == Source.LISTING else r"^\s*"
        return bool(re.search(rf"{lead}[{sign}] *\"?$", text.before(mention.start, 20)))

    added = {mention.key: mention.start for mention in mentions if signed(mention, "+")}
    return [m for m in mentions if not (m.start < added.get(m.key, 0) and signed(m, "-"))]


def _without_address(url: re.Match[str]) -> str:
    """A link to a release's docs says nothing of the environment, but a wheel's name does."""
    wheel = url[0].rpartition("/")[2].replace("%2B", "+") if url[0].endswith(".whl") else ""
    return wheel.rjust(len(url[0]))


def _mention(
    key: str, source: Source, found: re.Match[str], start: int | None = None
) -> Iterator[tuple[Mention, int]]:
    exact = _VERSION.match(found["value"])
    value = _tidy(key, exact[0] if exact else found["value"])
    if value.isascii() and plausible(key, value):
        start = found.start() if start is None else start
        end = found.start("value") + exact.end() if exact else found.end()
        yield Mention(key=key, value=value, source=source, start=start, end=end), found.start("value")


def _tidy(key: str, value: str) -> str:
    if key == "python" and value.isdecimal():
        return f"3.{value[1:]}"
    if key == "nccl" and value.isdecimal() and len(value) == 5:
        return f"{value[0]}.{int(value[1:3])}.{int(value[3:])}"
    if key in ("nccl", "cuda", "python"):
        return ".".join(map(str, numbers(value.replace(", ", "."))[:3]))
    return value.replace(" ", ".") if key in ("cann", "driver") else value.replace(" ", "").lower()


def _key(found: re.Match[str]) -> str:
    return next((key for key in _NAMES if found[key]), "torch")


def _version_string(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    for line in _DOCTOR.finditer(body):
        for pair in re.compile(r"(\w+)=v?(\d[\w.+!-]*?)\.?(?=\s|$)").finditer(body, *line.span(1)):
            if pair[1] in COMPONENTS and pair[2].isascii():
                start, end = pair.span()
                yield (
                    Mention(key=pair[1], value=pair[2], source=Source.DOCTOR, start=start, end=end),
                    pair.start(2),
                )


def _exact(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    lower = body.lower()
    for key, source, marker, pattern in FORMATS:
        if marker in lower:
            for found in re.finditer(pattern, body, re.I):
                yield from _mention(key, source, found)


def _tables(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    for cell in table_cells(body):
        found = re.compile(rf" *v?{VALUE}", re.I).match(body, cell.start, cell.end)
        for label, other in ((cell.row, cell.column), (cell.column, cell.row)):
            if found and (name := re.fullmatch(rf"(?:{_NAME})(?: ?version|版本)?", label, re.I)):
                for mention, start in _mention(_key(name), Source.LISTING, found):
                    yield replace(mention, column=other), start


def _installs(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    for marker, source, pattern in _INSTALLS:
        if marker in body:
            for found in re.finditer(pattern, text.body, re.I):
                yield from _mention(_key(found), source, found, found.start("value"))


def _image_tags(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    for image in _IMAGE.finditer(body):
        repository, tag = image.groups()
        if "." not in tag or not ("/" in repository or "-" in tag or repository.endswith("-openai")):
            continue
        name = re.fullmatch(_NAME, repository.rpartition("/")[2], re.I)
        if name and (leading := re.compile(f"v?{VALUE}", re.I).match(body, image.start(2))):
            yield from _mention(_key(name), Source.IMAGE, leading, image.start())
        for part in _TAG_PART.finditer(body, *image.span(2)):
            yield from _mention(_key(part), Source.IMAGE, part)


def _named(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    collected = "Is debug build" in body or "Collecting environment information" in body
    # verl's diagnose script and SGLang's check_env print "name: version".
    block = "-Pip Info-" in body or "Compute Capability: " in body
    for found in itertools.islice(_NAMED.finditer(body), 10 * _MOST):
        key, gap = _key(found), found["gap"]
        before, after = text.before(found.start(), 300), text.after(found.end(), 80)
        word = before.rpartition(" ")[2]
        if _UNIT.match(after) or _is_ceiling(key, text, found) or _PYTHON_CONDITION.match(found[0]):
            continue
        # The CUDA that NCCL or cuDNN was compiled with, as in 2.21.5+cuda12.4, need not be installed.
        if key == "cuda" and re.search(r"(?:nccl|cudnn).{0,30}\d[+-]$", before, re.I):
            continue
        source: Source | None = Source.PROSE
        if word.endswith(("/", "\\")) and (gap.strip() == gap) and gap not in (":", "==", "="):
            source = _in_path(key, word, after)
        elif _INSTALL.search(before) or re.match(r"-(?:\d-)?(?:cp3|py3)", after):
            source = Source.COMMAND
        elif re.search(r"[Vv]ersion *: ", gap):
            source = Source.TOOL if collected else Source.LISTING
        elif block and re.fullmatch(" *: ", gap):
            source = Source.TOOL
        elif _INSTALLED.search(before) or "   " in gap or gap == "==" or before.endswith("Name: "):
            source = Source.LISTING
        if source:
            yield from _mention(key, source, found)
    if "Name: " in body:
        shown = rf"Name: (?:{_NAME})\s(?:[^\n]{{0,40}}?|\s{{1,40}})Version: {VALUE}"
        for found in re.finditer(shown, body, re.I):
            yield from _mention(_key(found), Source.LISTING, found)
    for found in _BEFORE_NAME.finditer(body):
        yield from _mention(_key(found), Source.PROSE, found)
    for found in itertools.islice(_TAG_BEFORE_NAME.finditer(body), _MOST):
        # After another name, the version is that one's.
        previous = text.before(found.start(), 40).rstrip(" :=").rpartition(" ")[2]
        if (name := re.fullmatch(_NAME, found[2], re.I)) and not re.fullmatch(_NAME, previous, re.I):
            yield from _mention(_key(name), Source.PROSE, found)


def _misspelt(text: ReportText, body: str) -> Iterator[tuple[Mention, int]]:
    for found in itertools.islice(_WORD_AND_VERSION.finditer(body), 10 * _MOST):
        if key := misspelt_key(found[1]):
            yield from _mention(key, Source.PROSE, found)


@functools.lru_cache(maxsize=4096)
def misspelt_key(word: str) -> str | None:
    """The component whose name this is, but for a slip of the finger.

    A letter may be missing or two swapped, and in one long word one may be wrong. A further letter, or
    another second word, may make another project's name.
    """
    word = re.sub("[-_]", "", word.lower())
    for key, component in COMPONENTS.items():
        for name in (key.replace("_", ""), *component.aliases):
            if len(word) < 5 or word == name or word[0] != name[0] or abs(len(word) - len(name)) > 1:
                continue
            is_near = (
                len(word) == len(name) >= 7 and difflib.SequenceMatcher(None, word, name).ratio() >= 0.85
            )
            if (is_near and "_" not in key) or word in _slips(name):
                return key
    return None


def _slips(name: str) -> set[str]:
    dropped = {name[:at] + name[at + 1 :] for at in range(1, len(name))}
    swapped = {name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(1, len(name) - 1)}
    return (dropped | swapped) - {name}


def _in_path(key: str, folders: str, after: str) -> Source | None:
    if re.match(r"(?:-py3[\w.-]*)?\.(?:egg|dist-info)", after):
        return Source.RUN
    if after.endswith(".whl") or re.match(r"-(?:\d-)?(?:cp3|py3)", after):
        return Source.COMMAND
    # People name an environment once, and upgrade what is in it.
    if re.search(r"envs?/$", folders) or (
        key == "python" and "/lib" not in folders + after and "bin/" not in folders
    ):
        return None
    return Source.IMAGE if key == "cann" else Source.FOLDER


def _is_ceiling(key: str, text: ReportText, found: re.Match[str]) -> bool:
    """nvidia-smi's "CUDA Version" is the newest CUDA that the driver runs, not one that is installed."""
    if key != "cuda":
        return False
    before = text.body[max(0, found.start() - 120) : found.start()]
    in_banner = "Version" in found["gap"] and re.search(r"Driver Version *: [\d.]+[\s|,]*$", before)
    said = re.search(r"(?:nvidia-smi|supports?|up to|max\w*|最高|支持)[^\n.;。]{0,30}$", before, re.I)
    said = said or re.search(r"nvidia-smi[^\n;。]{0,30}driver[^\n;。]{0,30}$", before, re.I)
    trailing = re.match(
        r" ?\(?(?:(?:per|from|in|by|according to) )?(?:nvidia-smi|driver\))", text.after(found.end(), 40)
    )
    return bool(
        in_banner or trailing or (said and not re.search("nvcc|toolkit|torch", said[0] + found[0], re.I))
    )
