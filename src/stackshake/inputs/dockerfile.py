"""A Dockerfile's syntax: its stages, their base images and their instructions."""

import json
import re
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field

from stackshake.errors import InputError
from stackshake.inputs.places import Excerpt, Place, SourceFile
from stackshake.inputs.shell import Variables, expand, split_words

_INSTRUCTIONS = frozenset(
    (
        *("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL"),
        *("MAINTAINER", "ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
    )
)
_HEREDOC = re.compile(r"""(?:^|\s)<<-?["']?([A-Za-z_]\w*)["']?""")
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
# Docker sets these by itself. They are given as for the usual machine.
_PLATFORM = {"OS": "linux", "ARCH": "amd64", "PLATFORM": "linux/amd64", "VARIANT": ""}


@dataclass(frozen=True, kw_only=True)
class HereDocument:
    """The lines between <<WORD and WORD."""

    opening: str  # such as <<EOF
    body: Excerpt
    with_closing: Excerpt


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """One instruction, with its continued lines joined."""

    name: str  # in capitals
    place: Place
    flags: tuple[Excerpt, ...]  # such as --from=build
    rest: Excerpt
    documents: tuple[HereDocument, ...] = ()

    def flag_values(self, name: str, variables: Variables) -> list[str]:
        prefix = f"--{name}="
        return [
            expand(flag, variables).text[len(prefix) :] for flag in self.flags if flag.text.startswith(prefix)
        ]

    def exec_words(self) -> list[Excerpt] | None:
        """Its words, if they are written as a JSON list."""
        try:
            values = json.loads(self.rest.text) if re.match(r'\[\s*"', self.rest.text) else None
        except (ValueError, RecursionError):
            return None
        if values is None or not all(isinstance(value, str) for value in values):
            return None
        written = [
            self.rest[string.start(1) : string.end(1)] for string in _JSON_STRING.finditer(self.rest.text)
        ]
        return [
            word if word.text == value else Excerpt.at(value, word.start or 0)
            for word, value in zip(written, values, strict=True)
        ]

    def words(self, variables: Variables) -> list[Excerpt]:
        return [expand(word, variables) for word in self.exec_words() or split_words(self.rest)]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A FROM and what follows it."""

    image: Excerpt  # with the values of the ARGs above the first FROM
    name: str  # in small letters; empty if it has none
    start: Instruction
    instructions: list[Instruction] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Dockerfile:
    """A parsed Dockerfile."""

    arguments: Variables  # those above the first FROM that have a default
    stages: list[Stage]

    def stage_named(self, name: str, before: int | None = None) -> int | None:
        """The number of the stage that a FROM or a --from means, if it is no image."""
        if name.isdigit():
            return int(name) if int(name) < len(self.stages[:before]) else None
        names = [stage.name for stage in self.stages[:before]]
        return names.index(name.lower()) if name and name.lower() in names else None


def parse_dockerfile(source: SourceFile) -> Dockerfile:
    """Raises InputError with the line."""
    arguments = {
        side + key: Excerpt.foreign(value) for side in ("TARGET", "BUILD") for key, value in _PLATFORM.items()
    }
    stages: list[Stage] = []
    for instruction in _instructions(source):
        if instruction.name == "FROM" and (words := instruction.words(arguments)):
            name = words[2].text.lower() if len(words) > 2 else ""
            stages.append(Stage(image=words[0], name=name, start=instruction))
        elif stages:
            stages[-1].instructions.append(instruction)
        elif instruction.name == "ARG":
            declare(instruction, arguments, {})
    if not stages:
        raise InputError(f"{source.place()}: a Dockerfile needs a FROM")
    return Dockerfile(arguments=arguments, stages=stages)


def is_dockerfile(source: SourceFile) -> bool:
    if not re.search(r"(?mi)^\s*FROM\s", source.text[:20_000]):
        return False
    try:
        first = next(_instructions(source))
        return first.name in ("ARG", "FROM") and len(parse_dockerfile(source).stages[0].start.words({})) in (
            1,
            3,
        )
    except (InputError, StopIteration):
        return False


def declare(instruction: Instruction, variables: MutableMapping[str, Excerpt], defaults: Variables) -> None:
    """Set the variables of an ARG or an ENV. An ARG with no value has that of `defaults`, or none."""
    words, before = split_words(instruction.rest), dict(variables)
    if instruction.name == "ENV" and words and "=" not in words[0].text:
        variables[words[0].text] = expand(instruction.rest[len(words[0].text) :].strip(), before)
        return
    for word in words:
        name, equals, _ = word.text.partition("=")
        if equals:
            variables[name] = expand(
                word[len(name) + 1 :], before if instruction.name == "ENV" else variables
            )
        elif name in defaults:
            variables[name] = defaults[name]


def _instructions(source: SourceFile) -> Iterator[Instruction]:
    escape = "`" if re.match(r"(#.*\n)*# *escape *= *`", source.text, re.IGNORECASE) else "\\"
    lines = iter(source.excerpt().lines())
    filled = (line for line in lines if line.text.strip() and not line.text.lstrip().startswith("#"))
    for first in filled:
        parts = [first.strip()]
        while parts[-1].text.rstrip().endswith(escape):
            parts[-1] = parts[-1][: len(parts[-1].text.rstrip()) - 1]
            parts.append(next(filled, first[:0]))
        whole, place = Excerpt.join(parts).strip(), source.place(first.start or 0)
        name = whole.text.split(maxsplit=1)[0] if whole.text else escape
        if name.upper() not in _INSTRUCTIONS:
            raise InputError(f"{place}: {name[:30]!r} is not an instruction of a Dockerfile")
        rest, flags = whole[len(name) :].strip(), []
        while flag := re.match(r"""--(?:"[^"]*"|\S)+\s+""", rest.text):
            flags.append(rest[: flag.end()].strip())
            rest = rest[flag.end() :]
        documents, end = [], max(whole.offsets) + 1
        for opening in _HEREDOC.finditer(rest.text):
            closing = re.compile(rf"(?m)^[ \t]*{opening[1]}[ \t\r]*$").search(source.text, end)
            if not closing:
                continue
            start = source.text.index("\n", end) + 1
            body, with_closing = source.excerpt(start, closing.start()), source.excerpt(start, closing.end())
            documents.append(HereDocument(opening=opening[0].strip(), body=body, with_closing=with_closing))
            end = closing.end()
            next((line for line in lines if line.text.strip() == opening[1]), None)
        yield Instruction(
            name=name.upper(), place=place, flags=tuple(flags), rest=rest, documents=tuple(documents)
        )
