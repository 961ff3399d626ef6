"""The base of a change, for `check --base`: a git revision of the same files, or another input."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from stackshake.checking.question import Question
from stackshake.checking.run import CheckOptions, Outcome, check_question
from stackshake.errors import InputError, RunnerError
from stackshake.locking.config_files import uv_settings
from stackshake.questions.read import CheckArguments, read_question
from stackshake.questions.typed import read_typed

_LARGEST_FILE = 32 << 20
# No environment file, include or module is called so.
_NOT_READ = re.compile(
    r"\.(?:png|jpe?g|gif|svg|pdf|mp4|wav|ipynb|jsonl|csv|parquet|arrow|npy|npz|pt|pth|bin|safetensors)$", re.I
)


@dataclass(frozen=True, kw_only=True)
class Base:
    """What was known before a change."""

    outcome: Outcome | None  # None where the base does not have the environment at all
    sources: frozenset[str] | None  # see `_package_sources`; None where the base is no revision

    @property
    def breaks(self) -> frozenset[str]:
        return (
            frozenset(finding.id for finding in self.outcome.check.findings) if self.outcome else frozenset()
        )

    @property
    def warnings(self) -> frozenset[str]:
        return (
            frozenset(finding.id for finding in self.outcome.check.warnings) if self.outcome else frozenset()
        )

    def adds_sources(self, question: Question) -> bool:
        """Whether the change names an index, a host or a variable that the base does not.

        A pull request could send the user's credentials there, so then no index may be asked.
        """
        return self.sources is not None and bool(_package_sources(question) - self.sources)


def check_base(base: str, arguments: CheckArguments, options: CheckOptions) -> Base:
    # A revision comes first: a change could otherwise bring its own base, as a file of that name.
    commit = _commit(base)
    if not commit:
        if not os.path.exists(base) and read_typed(base).other_words:
            raise InputError(f"--base {base}: it is no git revision here, no file and no list of versions")
        question = read_question(replace(arguments, words=(base,), python=None))
        return Base(outcome=check_question(question, options), sources=None)
    if not arguments.path:
        raise InputError(f"--base {base} is a git revision, so name the file or folder to check")
    top = Path(_git("rev-parse", "--show-toplevel").decode().strip())
    relative = _relative(arguments, top)
    with _revision(commit, top):
        try:
            question = read_question(replace(relative, code=tuple(filter(Path.exists, relative.code))))
        except InputError:  # the change adds the file, or mends it
            return Base(outcome=None, sources=_package_sources(None))
        return Base(outcome=check_question(question, options), sources=_package_sources(question))


def _package_sources(question: Question | None) -> frozenset[str]:
    """Every index, host and variable in a URL that the project's own files would have a check turn to."""
    sources = set()
    for key, value in uv_settings().items():
        items = value if isinstance(value, list) else [value]
        sources |= {f"{key} {item}".replace(str(Path.cwd()), ".") for item in items}
    files = [setup.file for setup in question.sides.values() if setup.file] if question else []
    for file in files:
        indexes = file.indexes
        urls = [indexes.default or "", *indexes.extra, *indexes.explicit, *indexes.find_links]
        lines = (*file.requirements, *file.constraints, *file.overrides)
        urls += [line.index.url for line in lines if line.index]
        sources |= {url for url in urls if "://" in url or "${" in url}
        sources |= {f"trusted {host}" for host in indexes.trusted_hosts}
        sources |= {f"{name} {url}" for url, name in indexes.names}
        for line in lines:
            if "${" in line.url:
                sources.add(line.url)
            elif line.url.startswith("http"):
                sources.add("://".join(urlsplit(line.url)[:2]))
    return frozenset(sources)


def _relative(arguments: CheckArguments, top: Path) -> CheckArguments:
    """The arguments with their paths from the working folder, so that they name the revision's files too."""

    def inside(path: str | Path) -> str:
        if os.path.isabs(path) and Path(path).resolve().is_relative_to(top):
            return os.path.join(".", os.path.relpath(path))
        return str(path)

    return replace(
        arguments,
        words=tuple(map(inside, arguments.words)),
        server=arguments.server and inside(arguments.server),
        code=tuple(Path(inside(path)) for path in arguments.code),
    )


def _commit(name: str) -> str | None:
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}").decode().strip()
    except RunnerError:
        return None


@contextmanager
def _revision(commit: str, top: Path) -> Iterator[None]:
    """Work in a copy of a commit's files, at the place of the working folder. No hook or filter runs."""
    here = Path.cwd()
    with tempfile.TemporaryDirectory(prefix="stackshake-base-") as scratch:
        copy = Path(scratch).resolve()
        _write_files(commit, copy)
        (copy / here.relative_to(top)).mkdir(parents=True, exist_ok=True)
        os.chdir(copy / here.relative_to(top))
        try:
            yield
        finally:
            os.chdir(here)


def _write_files(commit: str, copy: Path) -> None:
    files = []
    for entry in filter(None, _git("ls-tree", "-r", "-l", "-z", "--full-tree", commit).split(b"\0")):
        about, _, name = entry.partition(b"\t")
        mode, kind, blob, size = about.split()
        path = Path(os.fsdecode(name))
        wanted = kind == b"blob" and int(size) <= _LARGEST_FILE and not _NOT_READ.search(path.name)
        if wanted and not path.is_absolute() and ".." not in path.parts:
            files.append((copy / path, mode == b"120000", blob))
    links = {}
    command = ["git", "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        assert git.stdin and git.stdout
        for path, is_link, blob in files:
            git.stdin.write(blob + b"\n")
            git.stdin.flush()
            content = git.stdout.read(int(git.stdout.readline().split()[2]) + 1)[:-1]
            path.parent.mkdir(parents=True, exist_ok=True)
            if is_link:
                links[path] = os.fsdecode(content)
            else:
                path.write_bytes(content)
    for path, target in links.items():  # last, so that nothing is written through one
        if not path.exists() and path.parent.resolve().is_relative_to(copy):
            path.symlink_to(target)


def _git(*arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)
    except FileNotFoundError:
        raise RunnerError("git is not installed") from None
    if done.returncode:
        raise RunnerError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
