"""Every place where a report names a version, and how near that place is to what really ran.

No pattern leans on line breaks, as chat tools and issue forms often flatten a paste into one line.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from stackshake.reports.index import numbers
from stackshake.reports.model import KEYS
from stackshake.reports.text import Text

_MOST = 1500
_MOST_ALIKE = 20


class Source(IntEnum):
    """Where sources disagree, the higher one wins."""

    FOLDER = 1
    COMMAND = 2
    IMAGE = 3
    PROSE = 4
    LISTING = 5
    TOOL = 6
    RUN = 7
    DOCTOR = 8

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Source.FOLDER: "a file's or folder's name",
    Source.COMMAND: "an install command",
    Source.IMAGE: "an image tag",
    Source.PROSE: "the text",
    Source.LISTING: "a package list",
    Source.TOOL: "a tool's output",
    Source.RUN: "the run's own log",
    Source.DOCTOR: "a version string",
}


@dataclass(frozen=True, kw_only=True)
class Mention:
    key: str
    value: str
    source: Source
    start: int
    end: int


_NAMES = {
    "torch_npu": r"(?:py)?torch[-_ .]?npu|pta",
    "vllm_ascend": r"vllm[-_ ]?ascend",
    "ms_swift": r"(?:ms[-_ ]?|modelscope[- ])?swift",
    "transformers": r"transformers?",
    "torch": r"py-?torch|torch",
    "vllm": r"vllm(?:-openai)?",
    "nccl": r"nvidia[-_]nccl[-_]cu1\d|libnccl2?|nccl",
    "driver": r"(?:nvidia|cuda|gpu|npu)[-_ ]?drivers?|drivers?|驱动(?:程序)?|(?:ascend[- ])?hdk",
    "cuda": r"cuda[-_ ]?toolkit|pytorch-cuda|cuda(?: runtime)?|nvcc",
    "cann": r"(?:ascend[-_ ])?cann(?:[-_ ]?(?:toolkit|kernels?))?|ascend[-_ ]toolkit",
    "python": r"c?python(?:3(?= ))?|py(?=3)",
    "trl": r"trl",
}
_NAME = "|".join(f"(?P<{key}>{names})" for key, names in _NAMES.items())
_ANY_NAME = r"(?:py)?torch|vllm|nccl|cuda\d|cann\d|python|py3|trl|transformers|(?:ms-)?swift|flash|deepspeed"
VERSION = (
    r"\d{1,3}(?:\.\d{1,4}){1,3}(?![\d%])"
    r"(?:[.-]?(?:rc|alpha|beta|post|dev|spc)\d{1,12}|\.?[abt]\d{1,3}(?![\da-z])|\.dev\b|(?<=rc\d)\.\d\b){0,3}"
    rf"(?:\+(?!{_ANY_NAME})[a-z0-9]{{1,40}}(?:\.(?!whl|dist|egg|tar)[a-z0-9]{{1,40}}){{0,5}})?"
)
_START = r"(?<![a-z0-9_])(?<![a-z0-9][-.])"
_FILLER = (
    r"versions?|ver\.?|release|is|was|at|of|package|library|used|installed|currently|now|still|both|also|image|tag"
    r"|__version__|version\.cuda|commit|\([a-z ]{1,20}\)|\[[a-z,]{1,20}\]"
    r"|的|版本号?|为|是|均|都|也|用|使用|装|安装|了|镜像|包|库"
)
_NAMED = re.compile(
    rf"{_START}(?:{_NAME})(?P<gap>(?:[ :=|(\"'@_/-]{{1,80}}(?![ :=|(\"'@_/-])|\.(?=_|ver)|{_FILLER}){{0,8}}?"
    rf"(?:(?<=version)\s{{1,6}}|(?<=:)\s{{1,6}}|(?<=版本)\s{{1,6}})?)[\[]?v?\.?(?P<value>{VERSION})",
    re.I,
)
_BEFORE_NAME = re.compile(
    rf"(?<![\w.])(?:version |v)?(?P<value>{VERSION})(?: of | ?版本?的? ?| ?的 ?)(?:{_NAME})(?![a-z_-])", re.I
)
_IMAGE = re.compile(r"(?<![a-z0-9_./-])([a-z0-9_./-]{3,200}):([a-z0-9_][a-z0-9_.+-]{2,160})", re.I)
_TAG_PART = re.compile(
    rf"(?<![a-z0-9])(?:{_NAME}|(?P<th>th))[-_]?v?(?P<value>{VERSION}|(?<=py)3\d\d?(?!\d))", re.I
)
_URL = re.compile(r"\b(?:https?|git\+\w+|file)://[^\s)\"']*")
_DOCTOR = re.compile(r"accelerator=\w+((?:\s{1,8}[a-z_]{3,12}=[\w.+!-]{1,80})+)")
_UNIT = re.compile(r" ?(?:[kmg]i?b|ms|s|sec|seconds|x faster|tokens?|it/s)\b|\.\d|/\d", re.I)

_V = f"(?P<value>{VERSION})"
_EXACT = [
    (key, source, re.compile(pattern, re.I))
    for key, source, pattern in (
        ("nccl", Source.RUN, rf"vLLM is using nccl=={_V}"),
        ("nccl", Source.RUN, rf"(?:, |INFO |\] )NCCL version {_V}"),
        ("nccl", Source.RUN, rf"NCCL version {_V}(?=\+cuda)"),
        ("nccl", Source.FOLDER, rf"libnccl\.so\.{_V}"),
        ("nccl", Source.PROSE, r"nccl\b[^\n\d]{0,40}\n?\((?P<value>2, \d{1,2}, \d{1,2})\)"),
        ("nccl", Source.PROSE, r"nccl[ _]version(?:_code)?[ :=]{1,3}(?P<value>2\d{4})\b"),
        ("vllm", Source.RUN, rf"LLM engine \(v{_V}"),
        ("vllm", Source.RUN, rf"vLLM (?:API )?server version:? {_V}"),
        ("vllm", Source.RUN, rf"[█▀▄] {{1,8}}version {_V}"),
        ("python", Source.RUN, r"/python-?(?P<value>3\.\d{1,2}(?:\.\d{1,2})?)/(?:lib|site-p|dist-p|[\w/]{1,60}\.py)"),
        ("python", Source.RUN, r"[/\\]python(?P<value>3\d\d?)[/\\]lib"),
        ("python", Source.RUN, r"/(?:cpython-|python/|versions/)(?P<value>3\.\d{1,2}\.\d{1,2})[-/][\w/-]{0,40}lib"),
        ("python", Source.RUN, r"-py(?P<value>3\.\d{1,2})(?:-[\w-]{1,30})?\.egg"),
        ("python", Source.LISTING, r"\.cpython-(?P<value>3\d\d?)-"),
        ("python", Source.COMMAND, r"-cp(?P<value>3\d\d?)-cp3"),
        ("cuda", Source.RUN, rf"CUDA used to build PyTorch ?: {_V}"),
        ("cuda", Source.PROSE, rf"Cuda compilation tools, release {_V}"),
        ("driver", Source.TOOL, rf"NVIDIA-SMI {_V}"),
        ("driver", Source.TOOL, rf"Kernel Module(?: for \w+)? +{_V}"),
        ("driver", Source.TOOL, rf"npu-smi +(?:\S{{1,30}} +Version: +)?{_V}"),
        ("driver", Source.TOOL, rf"Version={_V}\s+ascendhal_version"),
        ("driver", Source.TOOL, rf"driver/version\.info\W{{1,10}}Version={_V}"),
        ("driver", Source.PROSE, r"(?:driver|驱动)(?: version|版本)?[ :是为-]{0,3}r?(?P<value>[4-6]\d[05])(?![\w%]|\.\d)"),
        ("cann", Source.TOOL, rf"package_name=Ascend-cann-\w+\s+version={_V}"),
        ("cann", Source.TOOL, rf"ascend_toolkit_install\.info\W{{1,10}}version={_V}"),
        ("cann", Source.TOOL, rf"version={_V}\s+innerversion=V100R\w+\s+compatible_version"),
        ("cann", Source.TOOL, rf"_running_version=\[[\w.]{{1,30}}:{_V}"),
        ("cann", Source.LISTING, rf"_installed_version=\[[\w.]{{1,30}}:{_V}"),
        ("cann", Source.TOOL, rf"\bversion_dir={_V}"),
    )
]  # fmt: skip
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
}
_INSTALL = re.compile(
    r"\b(?:pip3?|uv|conda|mamba|apt|apt-get)(?: pip)? (?:install|add|create)\b[^,;]*$", re.I
)
_INSTALLED = re.compile(r"Successfully installed (?:\S+ )*$|^ ?\+ $")


def plausible(key: str, value: str) -> bool:
    if key == "cann" and re.fullmatch(r"[5-9]\.\d", value):
        return True
    # vLLM built from a checkout without tags calls itself 0.1.devN, which names no release.
    return bool(re.match(_PLAUSIBLE[key], value)) and not re.match(r"0\.0\.0|0\.1\.dev", value)


def find_mentions(text: Text) -> list[Mention]:
    """In the order of the text. One place gives one mention, from the most exact reader that fits it."""
    body = _URL.sub(_without_address, text.body)
    taken: set[tuple[str, int]] = set()
    alike: Counter[tuple[str, str, Source]] = Counter()
    mentions = []
    for reader in (_version_string, _exact, _image_tags, _named):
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
    return sorted(mentions, key=lambda mention: mention.start)


def _without_address(url: re.Match[str]) -> str:
    """A link to a release's docs says nothing of the environment, but a wheel's name does."""
    wheel = url[0].rpartition("/")[2].replace("%2B", "+") if url[0].endswith(".whl") else ""
    return wheel.rjust(len(url[0]))


def _mention(
    key: str, source: Source, found: re.Match[str], start: int | None = None
) -> Iterator[tuple[Mention, int]]:
    value = _tidy(key, found["value"])
    if plausible(key, value):
        start = found.start() if start is None else start
        yield Mention(key=key, value=value, source=source, start=start, end=found.end()), found.start("value")


def _tidy(key: str, value: str) -> str:
    if key == "python" and value.isdecimal():
        return f"3.{value[1:]}"
    if key == "nccl" and value.isdecimal():
        return f"{value[0]}.{int(value[1:3])}.{int(value[3:])}"
    if key in ("nccl", "cuda", "python"):
        return ".".join(map(str, numbers(value.replace(", ", "."))[:3]))
    return value if key in ("cann", "driver") else value.lower()


def _key(found: re.Match[str]) -> str:
    return next((key for key in _NAMES if found[key]), "torch")


def _version_string(text: Text, body: str) -> Iterator[tuple[Mention, int]]:
    for line in _DOCTOR.finditer(body):
        for pair in re.compile(r"(\w+)=v?(\d[\w.+!-]*?)\.?(?=\s|$)").finditer(body, *line.span(1)):
            if pair[1] in KEYS:
                start, end = pair.span()
                yield (
                    Mention(key=pair[1], value=pair[2], source=Source.DOCTOR, start=start, end=end),
                    pair.start(2),
                )


def _exact(text: Text, body: str) -> Iterator[tuple[Mention, int]]:
    for key, source, pattern in _EXACT:
        for found in pattern.finditer(body):
            yield from _mention(key, source, found)


def _image_tags(text: Text, body: str) -> Iterator[tuple[Mention, int]]:
    for image in _IMAGE.finditer(body):
        repository, tag = image.groups()
        if "." not in tag or not ("/" in repository or "-" in tag or repository.endswith("-openai")):
            continue
        name = re.fullmatch(_NAME, repository.rpartition("/")[2], re.I)
        if name and (leading := re.compile(f"v?{_V}", re.I).match(body, image.start(2))):
            yield from _mention(_key(name), Source.IMAGE, leading, image.start())
        for part in _TAG_PART.finditer(body, *image.span(2)):
            yield from _mention(_key(part), Source.IMAGE, part)


def _named(text: Text, body: str) -> Iterator[tuple[Mention, int]]:
    for found in _NAMED.finditer(body):
        key, gap = _key(found), found["gap"]
        before, after = text.before(found.start(), 300), text.after(found.end(), 80)
        word = before.rpartition(" ")[2]
        if _UNIT.match(after) and not gap.endswith("/") or _is_ceiling(key, text, found):
            continue
        source: Source | None = Source.PROSE
        if word.endswith(("/", "\\")) and (gap.strip() == gap) and gap not in (":", "==", "="):
            source = _in_path(key, word, after)
        elif _INSTALL.search(before) or re.match(r"-(?:\d-)?(?:cp3|py3)", after):
            source = Source.COMMAND
        elif _INSTALLED.search(before) or "   " in gap or gap == "==" or before.endswith("Name: "):
            source = Source.LISTING
        if source:
            yield from _mention(key, source, found)
    for found in re.finditer(rf"Name: (?:{_NAME})\s+Version: {_V}", body, re.I):
        yield from _mention(_key(found), Source.LISTING, found)
    for found in _BEFORE_NAME.finditer(body):
        yield from _mention(_key(found), Source.PROSE, found)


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


def _is_ceiling(key: str, text: Text, found: re.Match[str]) -> bool:
    """nvidia-smi's "CUDA Version" is the newest CUDA that the driver runs, not one that is installed."""
    if key != "cuda":
        return False
    before = text.body[max(0, found.start() - 120) : found.start()]
    in_banner = "Version" in found["gap"] and re.search(r"Driver Version ?: [\d.]+[\s|,]*$", before)
    said = re.search(r"(?:nvidia-smi|supports?|up to|max\w*|最高|支持)[^\n.;。]{0,30}$", before, re.I)
    said = said or re.search(r"nvidia-smi[^\n;。]{0,30}driver[^\n;。]{0,30}$", before, re.I)
    trailing = re.match(
        r" ?\(?(?:(?:per|from|in|by|according to) )?(?:nvidia-smi|driver\))", text.after(found.end(), 40)
    )
    return bool(
        in_banner or trailing or (said and not re.search("nvcc|toolkit|torch", said[0] + found[0], re.I))
    )
