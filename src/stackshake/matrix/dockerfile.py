"""A user's own Dockerfile: the images that it starts from, and the files of its context that it copies."""

import glob
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stackshake.errors import InputError
from stackshake.inputs.dockerfile import Instruction, parse_dockerfile
from stackshake.inputs.model import file_hash
from stackshake.inputs.places import SourceFile
from stackshake.inputs.shell import is_unknown
from stackshake.util.files import digest

_BUILDKIT_FLAG = re.compile(
    r"--(mount|network|security|device|link|chmod|parents|exclude|checksum|keep-git-dir)\b"
)
# What changes with every run or commit, and so would never let a result be reused.
_RESTLESS = re.compile(
    r"(^|/)(\.git|\.nox|__pycache__)(/|$)|(^|/)(stack|pair|drill)-[^/]+\.[0-9a-f]{12}\.json$"
    r"|(^|/)locks/[^/]+\.(x86_64|aarch64)\.txt$"
    r"|(^|/)\.matrix-file$|\.[0-9a-f]{12}\.attempt$"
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
            fitting = [pattern for pattern in matcher.patterns if any(map(pattern.match, paths))]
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
    file = parse_dockerfile(SourceFile(name=name, text=text, path=path))
    images: list[str] = []
    sources: list[str] = []
    needs_buildkit = None
    for stage in file.stages:
        if is_unknown(stage.image.text) or re.search(r"^$|^[:/]|[:/@]$", stage.image.text):
            written = stage.start.rest.text.split()[0]
            raise InputError(f"{stage.start.place}: give the ARG in {written} a default, as none is passed")
        images.append(stage.image.text)
        for instruction in stage.instructions:
            needs_buildkit = needs_buildkit or _buildkit_feature(instruction)
            if instruction.name not in ("COPY", "ADD"):
                continue
            if others := instruction.flag_values("from", file.arguments):
                images += others
            elif not instruction.documents:
                local = [word.text for word in instruction.words({})[:-1] if "://" not in word.text]
                sources += map(_source_pattern, local)
    if context is None:
        context = path.parent if all(_is_beside(path, source) for source in sources) else folder
    return OwnDockerfile(
        name=name,
        path=path,
        context=context,
        text=text,
        images=tuple(
            image
            for image in images
            if file.stage_named(image) is None and image.lower() != "scratch" and not is_unknown(image)
        ),
        sources=tuple(sources),
        needs_buildkit=needs_buildkit,
    )


def _buildkit_feature(instruction: Instruction) -> str | None:
    """The place and the words of what only BuildKit can do."""
    if instruction.documents:
        return f"{instruction.place}: {instruction.documents[0].opening}"
    flag = _BUILDKIT_FLAG.search(" ".join(flag.text for flag in instruction.flags))
    return f"{instruction.place}: {flag[0]}" if flag and instruction.name in ("RUN", "COPY", "ADD") else None


def _source_pattern(word: str) -> str:
    """A build argument may name any file of the context."""
    return "." if "$" in word else os.path.normpath(word.lstrip("/") or ".")


def _is_beside(dockerfile: Path, source: str) -> bool:
    if source == ".":  # nobody copies a folder of nothing but Dockerfiles
        return any("docker" not in name.lower() for name in os.listdir(dockerfile.parent))
    return bool(glob.glob(source, root_dir=dockerfile.parent))
