"""A user's own Dockerfile: the images that it starts from, and the files of its context that it copies."""

import glob
import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template

from stackshake.errors import InputError
from stackshake.inputs.model import file_hash
from stackshake.util.files import digest

_INSTRUCTIONS = (
    "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL STOPSIGNAL"
    " USER VOLUME WORKDIR"
)
_HEREDOC = re.compile(r"""(?:^|\s)<<-?["']?([A-Za-z_]\w*)["']?""")
_BUILDKIT_FLAG = re.compile(
    r"--(mount|network|security|device|link|chmod|parents|exclude|checksum|keep-git-dir)\b"
)
# What changes with every run or commit, and so would never let a result be reused.
_RESTLESS = re.compile(
    r"(^|/)(\.git|\.nox|__pycache__)(/|$)|(^|/)(stack|pair|drill)-[^/]+\.[0-9a-f]{12}\.json$"
    r"|(^|/)locks/[^/]+\.(x86_64|aarch64)\.txt$"
)


@dataclass(frozen=True, kw_only=True)
class OwnDockerfile:
    """The file that a stack names under `dockerfile`."""

    name: str  # as the matrix file has it
    path: Path
    context: Path
    text: str
    images: tuple[str, ...]  # those that it starts or copies from
    sources: tuple[str, ...]  # patterns of what it copies from the context
    needs_buildkit: str | None = None  # the first place that does

    @cached_property
    def files(self) -> list[str]:
        """What the build can see of the context: what it copies, less what .dockerignore leaves out."""
        from docker.utils.build import PatternMatcher

        own = self.path.with_name(f"{self.path.name}.dockerignore")
        ignore = own if own.is_file() else self.context / ".dockerignore"
        lines = (
            ignore.read_text(encoding="utf-8-sig", errors="replace").splitlines() if ignore.is_file() else []
        )
        ignored = [line.strip().replace("!/", "!").lstrip("/") for line in lines if not line.startswith("#")]
        matcher = PatternMatcher(list(filter(None, ignored)))

        def is_ignored(name: str) -> bool:
            """The last pattern that fits it, or a folder above it, decides."""
            paths = [name, *map(str, Path(name).parents[:-1])]
            fitting = [each for each in matcher.patterns if any(map(each.match, paths))]
            return bool(fitting) and not fitting[-1].exclusion

        try:
            if any(map(self._may_reach_anywhere, self.sources)):
                return sorted(matcher.walk(str(self.context)))
            copied = PatternMatcher(["*", *(f"!{source}" for source in self.sources)]).walk(str(self.context))
            return sorted(name for name in copied if not is_ignored(name))
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}, in the context of {self.name}: {error.strerror}"
            ) from None

    def _may_reach_anywhere(self, source: str) -> bool:
        through_link = (self.context / source).resolve() != self.context.resolve() / source
        return source == "." or through_link or bool(re.search(r"[*?].*/|\[", source))

    @cached_property
    def digest(self) -> str:
        """A hash of the file, and of the names, contents and executable bits of what it copies."""
        contents: dict[str, object] = {}
        for name in self.files:
            path = self.context / name
            if path.is_symlink():
                contents[name] = os.readlink(path)
            elif path.is_file() and not _RESTLESS.search(name):
                contents[name] = (file_hash(path), bool(path.stat().st_mode & 0o100))
        return digest(self.text, contents)[:16]


def read_dockerfile(folder: Path, name: str, context: Path | None = None) -> OwnDockerfile:
    """The user's Dockerfile with its build context.

    Without a `context`: the file's own folder if all that it copies is there, else `folder`.
    """
    path = folder / name
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    images, sources, stages, needs_buildkit = [], [], list[str](), None
    arguments: dict[str, str] = {}
    for number, instruction, rest in _instructions(name, text):
        flags = re.match(r"(--\S+\s+)*", rest)[0]  # type: ignore[index]
        rest = rest[len(flags) :]
        heredoc = next(_heredocs(rest, text), None)
        if feature := heredoc or (instruction in ("RUN", "COPY", "ADD") and _BUILDKIT_FLAG.search(flags)):
            needs_buildkit = needs_buildkit or f"{name}, line {number}: {feature[0].strip()}"
        if instruction == "ARG" and not stages:
            for key, _, value in (word.partition("=") for word in _words(rest)):
                arguments[key] = Template(value).safe_substitute(arguments)
        elif instruction == "FROM" and (words := _words(rest)):
            images.append(Template(words[0]).safe_substitute(arguments))
            if re.search(r"^$|^[:/]|[:/@]$", images[-1]):
                raise InputError(
                    f"{name}, line {number}: give the ARG in {words[0]} a default, as none is passed"
                )
            stages += [str(len(stages)), *map(str.lower, words[2:3])]
        elif instruction in ("COPY", "ADD") and (other := re.search(r"--from=(\S+)", flags)):
            images += [other[1]] * (not other[1].isdigit())
        elif instruction in ("COPY", "ADD") and not heredoc:
            local = (word for word in _words(rest)[:-1] if "://" not in word)
            sources += ["." if "$" in word else os.path.normpath(word.lstrip("/") or ".") for word in local]
    if not stages:
        raise InputError(f"{name}, line 1: a Dockerfile needs a FROM")
    if context is None:
        context = path.parent if all(_is_beside(path, source) for source in sources) else folder
    return OwnDockerfile(
        name=name,
        path=path,
        context=context,
        text=text,
        images=tuple(each for each in images if each.lower() not in (*stages, "scratch") and "$" not in each),
        sources=tuple(sources),
        needs_buildkit=needs_buildkit,
    )


def _is_beside(dockerfile: Path, source: str) -> bool:
    if source == ".":  # nobody copies a folder of nothing but Dockerfiles
        return any("docker" not in name.lower() for name in os.listdir(dockerfile.parent))
    return bool(glob.glob(source, root_dir=dockerfile.parent))


def _instructions(name: str, text: str) -> Iterator[tuple[int, str, str]]:
    """Each instruction's line, its name and the rest, with continued lines joined."""
    escape = "`" if re.match(r"(#.*\n)*# *escape *= *`", text, re.IGNORECASE) else "\\"
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    lines = ((number, line) for number, line in lines if line and not line.startswith("#"))
    for number, line in lines:
        while line.endswith(escape):
            line = f"{line[:-1]} {next(lines, (0, ''))[1]}".strip()
        instruction, rest = (*line.split(maxsplit=1), "", "")[:2]
        if instruction.upper() not in _INSTRUCTIONS.split():
            raise InputError(
                f"{name}, line {number}: {instruction[:30]!r} is not an instruction of a Dockerfile"
            )
        yield number, instruction.upper(), rest
        for heredoc in _heredocs(rest, text):
            next((body for _, body in lines if body == heredoc[1]), None)


def _heredocs(instruction: str, text: str) -> Iterator[re.Match[str]]:
    """Each <<WORD for which the file has a closing line."""
    return (each for each in _HEREDOC.finditer(instruction) if re.search(rf"(?m)^\s*{each[1]}\s*$", text))


def _words(text: str) -> list[str]:
    try:
        return list(map(str, json.loads(text))) if re.match(r'\[\s*"', text) else shlex.split(text)
    except ValueError:
        return text.split()
