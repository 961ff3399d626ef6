"""The packages that a report states outside a table: in files, install commands, tools' output and prose."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from string import Template

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackshake.catalogue.components import COMPONENTS
from stackshake.inputs.model import RequirementLine
from stackshake.reports import wording
from stackshake.reports.environment_files import EXTRAS, LOCKED, NAME, SPECIFIER
from stackshake.reports.formats import Source
from stackshake.reports.listings import CONDAS_OWN, NOT_PACKAGES, VERSION, Listing
from stackshake.reports.mentions import Mention, plausible
from stackshake.reports.text import ReportText

_MOST = 5000
# In prose, only these names are taken for packages: "epoch 1.5" must install nothing.
_NEIGHBOURS = frozenset(
    """accelerate aiohttp apex autoawq auto-gptq bitsandbytes causal-conv1d click compressed-tensors cupy
    cupy-cuda12x datasets deep-ep diffusers einops fastapi flashinfer-python grpcio httpx huggingface-hub
    liger-kernel llm-blender lmcache lmdeploy mamba-ssm math-verify mbridge megatron-core mindspeed modelscope
    nixl numba numpy openai openrlhf outlines pandas peft protobuf pyarrow pydantic pyzmq qwen-vl-utils ray
    safetensors scipy sentencepiece setuptools sgl-kernel sglang-kernel starlette tensordict tiktoken timm
    tokenizers torch-memory-saver torchao torchaudio torchdata torchvision transformer-engine triton
    triton-ascend unsloth unsloth-zoo uvicorn uvloop wandb xformers xgrammar axolotl llamafactory""".split()  # noqa: SIM905
)
_ON_INDEX = {"flashinfer": "flashinfer-python", "pytorch": "torch", "mcore": "megatron-core", "zmq": "pyzmq"}
_A_LABEL = "a tool printed them, and its names need not be those on an index"
_ONLY_TALKED_OF = "the report only speaks of them"

_REQUIREMENT = re.compile(
    rf"(?<![\w./=-])(?P<name>{NAME})(?P<extras>{EXTRAS}) ?(?P<spec>{SPECIFIER})(?![\w;(])"
)
_INSTALL = re.compile(r"\b(?:pip3? +install|uv +add)\b((?: +[^\s&|;#]+| +\n(?= ))+)")
_WITH_VALUE = re.compile(
    r"-[ifrct]|--(?:\S*index\S*(?<!no-index)|find-links|trusted-host|target|python|\S+-binary)"
)
_ASSIGNED = re.compile(r"(?:^|\s)(?:ARG|ENV|export) +(\w+)[= ][\"']?([\w.+:/-]{1,200})")
_BUILD = re.compile(r"(?:(?:index-url|-i|-f)[ =]\S{1,200}/whl/|--torch-backend[ =])(cpu|cu1\d\d)\b")
_JSON = re.compile(
    rf"[\"']name[\"']: ?[\"'](?P<name>{NAME})[\"'],\s*[\"']version[\"']: ?[\"'](?P<version>{VERSION})[\"']"
)
_CONDA = re.compile(
    r"(?:(?<=- )|(?<=::)|^)(?P<name>[\w.-]{1,80})=(?P<version>\d[\w.]{0,40})"
    r"(?:=(?P<build>[\w.+]{1,80}))?(?!\S)",
    re.M,
)
_LABELLED = re.compile(
    rf"^[-* ]{{0,8}}(?P<name>{NAME})(?: [Vv]ersion)? *: +v?(?P<version>(?=\d+\.\d){VERSION}) *$", re.M
)
_SHOWN = re.compile(rf"\bName: (?P<name>{NAME})\s{{1,8}}Version: (?P<version>{VERSION})")
_FILE = re.compile(
    rf"(?<![\w.-])(?P<name>[A-Za-z]\w{{0,80}})-(?P<version>{VERSION})"
    r"(?:(?:-[\w.]{1,80}){3,4}\.whl|\.dist-info|-py3[\w.-]{1,40}\.egg)"
)
_SATISFIED = re.compile(
    rf"already satisfied: (?P<name>{NAME})\S{{0,80}} in \S{{1,300}} "
    rf"(?:\(from [^()]{{0,300}}\) )?\((?P<version>{VERSION})\)"
)
_HUB = re.compile(rf"(?P<name>HF Hub) version: (?P<version>{VERSION})")  # as `trl env` calls it
_PROSE = re.compile(
    rf"(?<![\w./-])(?P<name>[A-Za-z][\w-]{{0,40}}?)(?:\.__version__|[ _][Vv]ersion| ?版本)?(?: is)?"
    r"[ :=|(\"'@为是-]{1,40}v?"
    rf"(?P<version>(?=\d+\.\d){VERSION})(?![\w%]|\.\d)",
    re.ASCII,
)


@dataclass(frozen=True, kw_only=True)
class Stated:
    """One package that the text names, with a version, a range or neither."""

    name: str
    start: int
    end: int
    version: str = ""
    loose: str = ""  # the requirement, where it says more or less than one version
    source: Source = Source.LISTING
    by_url: bool = False
    left_out: str = ""  # why it is not to be installed

    def listing(self) -> Listing:
        pinned = self.version and not (self.by_url or self.left_out)
        return Listing(
            start=self.start,
            packages={self.name: self.version} if pinned else {},
            skipped=(self.name,) if self.by_url else (),
            whole=False,
            loose=(self.loose,) if self.loose and not self.left_out else (),
            left_out={f"{self.name}=={self.version}": self.left_out}
            if self.left_out and self.version
            else {},
        )


def find_stated(text: ReportText, in_tracebacks: Collection[str]) -> list[Stated]:
    """The firmest first. One place gives one."""
    known = {*_NEIGHBOURS, *in_tracebacks}
    readers = (
        _records(text),
        _conda(text),
        _commands(text),
        _requirements(text, known),
        _prose(text, known),
        _blocks(text, known),
    )
    found: dict[tuple[str, int], Stated] = {}
    for package in (package for reader in readers for package in itertools.islice(reader, _MOST)):
        if package.name not in NOT_PACKAGES:
            found.setdefault((package.name, package.start), _unless_talked_of(text, package))
    for place in [place for place in found if place[0] == "torch"][:20]:
        found[place] = _with_build(text, found[place])
    return list(found.values())


def as_mentions(stated: Sequence[Stated], mentions: Sequence[Mention]) -> list[Mention]:
    """`mentions`, with those of a component that only these forms show, in the order of the text."""
    found = list(mentions)
    for package in stated:
        key = package.name.replace("-", "_")
        key = "nccl" if COMPONENTS["nccl"].wheels_among([package.name]) else key
        if (
            key in COMPONENTS
            and package.source != Source.PROSE
            and not package.left_out
            and plausible(key, package.version)
        ):
            seen = (
                m.key == key and m.value.partition("+")[0] == package.version.partition("+")[0] for m in found
            )
            if not any(seen):
                found.append(
                    Mention(
                        key=key,
                        value=package.version,
                        source=package.source,
                        start=package.start,
                        end=package.end,
                    )
                )
    return sorted(found, key=lambda mention: mention.start)


def _name(text: str) -> str:
    name = canonicalize_name(text)
    return _ON_INDEX.get(name, name)


def _pin(found: re.Match[str], source: Source = Source.LISTING) -> Stated:
    start, end = found.start("name"), found.end("version")
    return Stated(name=_name(found["name"]), version=found["version"], start=start, end=end, source=source)


def _requirement(written: str, start: int, end: int, source: Source) -> Iterator[Stated]:
    with suppress(ValueError):
        parsed = Requirement(written.replace("===", "=="))
        if parsed.url or parsed.marker:
            return
        extras = tuple(sorted(map(canonicalize_name, parsed.extras)))
        listed = RequirementLine(name=_name(parsed.name), extras=extras, specifier=str(parsed.specifier))
        version = str(Version(listed.exact)) if listed.exact else ""
        loose = listed.with_extras + listed.specifier
        if version:
            loose = listed.with_extras if extras else ""
        yield Stated(name=listed.name, version=version, loose=loose, start=start, end=end, source=source)


def _records(text: ReportText) -> Iterator[Stated]:
    """Locks, `pip list --format json`, `pip show`, and what pip prints as it installs."""
    for found in LOCKED.finditer(text.body):
        yield replace(_pin(found), by_url=found["source"] not in (None, "registry"))
    for found in _JSON.finditer(text.body):
        editable = re.match(r",\s*.editable_project", text.body[found.end() : found.end() + 60])
        yield replace(_pin(found), by_url=bool(editable))
    yield from map(_pin, _SHOWN.finditer(text.body))
    for line in reversed(list(re.finditer(r"Successfully installed((?: \S+-\d\S*)+)", text.body))):
        pattern = re.compile(rf" (?P<name>{NAME})-(?P<version>{VERSION})(?!\S)")
        yield from map(_pin, pattern.finditer(text.body, *line.span(1)))
    yield from map(_pin, _SATISFIED.finditer(text.body))


def _conda(text: ReportText) -> Iterator[Stated]:
    """`conda env export` and `conda list --export`."""
    is_file = "dependencies:" in text.body
    for found in _CONDA.finditer(text.body):
        if found["build"] or (is_file and text.before(found.start(), 2) in ("- ", "::")):
            pin = _pin(found)
            wheel = (
                "py" in (found["build"] or "")
                or pin.name in _NEIGHBOURS
                or pin.name.replace("-", "_") in COMPONENTS
            )
            yield pin if wheel else replace(pin, left_out=CONDAS_OWN)


def _commands(text: ReportText) -> Iterator[Stated]:
    """`pip install`, as in a Dockerfile. The last comes first, as it replaces what the others installed."""
    variables = dict(_ASSIGNED.findall(text.body))
    for command in reversed(list(itertools.islice(_INSTALL.finditer(text.body), 500))):
        # In a sentence, the words after the command are no packages.
        own_line = re.fullmatch(
            r"\s*(?:RUN .*|.*&& *|[$!%] ?)?(?:uv |python3? -m )?", text.before(command.start(), 300)
        )
        previous = ""
        for word in re.compile(r"\S+").finditer(text.body, *command.span(1)):
            written = Template(word[0]).safe_substitute(variables).strip("\"',.")
            is_value, previous = _WITH_VALUE.fullmatch(previous), written
            if written in ("RUN", "pip", "pip3"):
                break
            if is_value or written.startswith("-"):
                continue
            if repository := re.search(r"git\+\S+?/([A-Za-z][\w.-]{0,80}?)(?:\.git)?(?:[@#]\S*)?$", written):
                yield Stated(name=_name(repository[1]), start=word.start(), end=word.end(), by_url=True)
            elif re.fullmatch(rf"{NAME}{EXTRAS}(?:{SPECIFIER})?", written) and not written.endswith(
                (".whl", ".txt", ".gz")
            ):
                for package in _requirement(
                    written, word.start() + (word[0][0] in "\"'"), word.end(), Source.COMMAND
                ):
                    if own_line or package.loose != package.name:
                        yield package


def _requirements(text: ReportText, known: Collection[str]) -> Iterator[Stated]:
    """As in a requirements file or a pyproject.toml, wherever they stand. `loss==0.5` is none."""
    for found in _REQUIREMENT.finditer(text.body):
        before, after = text.before(found.start(), 80), text.after(found.end(), 80)
        quoted = before[-1:] in ('"', "'") and after.lstrip()[:1] == before[-1:]
        alone = not before.strip(" -+*") and not after.strip(" ,")
        for package in _requirement(
            found[0], *found.span(), Source.LISTING if quoted or alone else Source.PROSE
        ):
            is_known = package.name in known or package.name.replace("-", "_") in COMPONENTS
            if quoted or alone or (package.version and (is_known or package.version.count(".") > 1)):
                yield package
    for array in re.finditer(r"^dependencies = \[(?:[^\[\]]|\[[\w, -]*\]){1,50000}\]", text.body, re.M):
        for found in re.compile(rf'"({NAME}{EXTRAS}) *"(?= *[,\]\n])').finditer(text.body, *array.span()):
            if not text.before(found.start(), 2).startswith("="):
                yield from _requirement(found[1], *found.span(1), Source.LISTING)


def _prose(text: ReportText, known: Collection[str]) -> Iterator[Stated]:
    """Also the blocks that TRL, verl and SGLang print, and files' names."""
    for found in _PROSE.finditer(text.body):
        if (pin := _pin(found, Source.PROSE)).name in known and pin.name.replace("-", "_") not in COMPONENTS:
            yield pin
    for found in _HUB.finditer(text.body):
        yield replace(_pin(found), name="huggingface-hub")
    for found in _FILE.finditer(text.body):
        by_url = "://" in text.before(found.start(), 500).rpartition(" ")[2]
        yield replace(_pin(found, Source.PROSE), by_url=by_url)


def _blocks(text: ReportText, known: Collection[str]) -> Iterator[Stated]:
    """The other rows of a block of `name: version` that has known packages in it."""
    blocks: list[list[Stated]] = []
    for row in map(_pin, itertools.islice(_LABELLED.finditer(text.body), _MOST)):
        if not blocks or row.start - blocks[-1][-1].end > 120:
            blocks.append([])
        blocks[-1].append(row)
    for block in blocks:
        others = [
            row for row in block if row.name not in known and row.name.replace("-", "_") not in COMPONENTS
        ]
        if len(block) - len(others) >= 3:
            yield from (replace(row, left_out=_A_LABEL) for row in others)


def _unless_talked_of(text: ReportText, stated: Stated) -> Stated:
    """A version that is asked for, or that worked, is not the one that failed."""
    if stated.source == Source.LISTING:
        return stated
    before = wording.CLAUSE_END.split(text.before(stated.start, 80))[-1]
    after = wording.CLAUSE_END.split(text.after(stated.end, 50))[0]
    good = wording.IS_GOOD.search(f"{before} {after}") and not wording.NOT_GOOD.search(f"{before} {after}")
    if good or wording.ASIDE_BEFORE.search(before) or wording.FORMER.search(before):
        return replace(stated, left_out=_ONLY_TALKED_OF)
    return stated


def _with_build(text: ReportText, stated: Stated) -> Stated:
    """An index of torch's own names a build in its last part. The index itself is never asked."""
    if not stated.version or "+" in stated.version or not _BUILD.search(text.body):
        return stated
    command = next(
        (found for found in _INSTALL.finditer(text.body) if found.start() < stated.start < found.end()), None
    )
    options = command[0] if command else "\n".join(re.findall(r"(?m)^ *(?:- )?--[ei].*", text.body))
    build = _BUILD.search(options)
    return replace(stated, version=f"{stated.version}+{build[1]}") if build else stated
