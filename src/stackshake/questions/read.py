"""The words of a command line as a question: a file, a project, a listing, typed versions or a report."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stackshake.checking.question import Question, Setup
from stackshake.errors import InputError
from stackshake.questions.typed import LONGEST, TypedList, not_understood, read_typed

if TYPE_CHECKING:
    from stackshake.reports.model import Reading

_LONGEST_LISTING = 4 << 20  # characters; more on standard input is a log
_MOST_STRAY_WORDS = 2  # more than these make a line prose


@dataclass(frozen=True, kw_only=True)
class CheckArguments:
    """What a command line says of the environment to check."""

    words: tuple[str, ...] = ()  # none: the active environment
    server: str | None = None
    python: str | None = None  # an interpreter
    code: tuple[Path, ...] = ()
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    driver: str | None = None

    @property
    def path(self) -> Path | None:
        """The file or folder among the words."""
        paths = [word for word in self.words if _is_path(word, self.words)]
        if len(paths) > 1:
            raise InputError(
                f"{paths[0]} and {paths[1]} are two environments; check each, or name both with -r in a file"
            )
        return Path(paths[0]) if paths else None


def read_question(arguments: CheckArguments) -> Question:
    if arguments.server == "-" and "-" in arguments.words:
        raise InputError("standard input can hold only one side; give the other as a file or as text")
    for path in arguments.code:
        if not path.exists():
            raise InputError(f"--code {path}: no such file or folder")
    question = _read(arguments, None if arguments.server is None else "trainer")
    if arguments.server is not None:
        question = replace(question, server=_read(CheckArguments(words=(arguments.server,)), "server").setup)
    setup = replace(question.setup, code=(*question.setup.code, *arguments.code))
    if not arguments.driver:
        return replace(question, setup=setup)
    driver = read_typed(f"driver {arguments.driver}").stated
    if list(driver) != ["driver"]:
        raise InputError(f"--driver {arguments.driver}: give a version such as 570.86.15")
    server = question.server.with_versions(driver) if question.server else None
    return replace(question, setup=setup.with_versions(driver), server=server)


def _is_path(word: str, words: Sequence[str]) -> bool:
    """Among several words, a bare name is a package, though a folder such as vllm/ may be called so too."""
    if not os.path.exists(word):
        return False
    return len(words) == 1 or not os.path.isdir(word) or "/" in word or word in (".", "..")


def _read(arguments: CheckArguments, role: str | None) -> Question:
    path = arguments.path
    rest = " ".join(word for word in arguments.words if not (path and _is_path(word, arguments.words)))
    if arguments.words and arguments.python is not None:
        raise InputError("--python names the environment to check, so give no file or versions beside it")
    if path and (setup := _environment_file(path, arguments)):
        return Question(setup=_with_changes(setup, rest))
    if arguments.extras or arguments.groups:
        raise InputError(
            "--extra and --group choose a part of a project; name its folder, lock or pyproject.toml"
        )
    if not arguments.words:
        return Question(setup=Setup(interpreter=arguments.python or ""))
    if path:
        question = _report(str(path), role)
        return replace(question, setup=_with_changes(question.setup, rest))
    return _standard_input(role) if rest == "-" else _text(rest, role)


def _environment_file(path: Path, arguments: CheckArguments) -> Setup | None:
    from stackshake.inputs.read import is_environment_file, read_path

    if not path.is_dir() and not is_environment_file(path):
        return None
    file = read_path(path, extras=arguments.extras, groups=arguments.groups)
    return Setup(file=file, code=(path,) if path.is_dir() else (), notes=file.notes)


def _with_changes(setup: Setup, text: str) -> Setup:
    """A file's environment with the versions that are typed beside it."""
    typed = read_typed(text)
    if typed.other_words or typed.repeats:
        raise InputError(f"{text!r} is neither a file nor a list of versions such as vllm==0.12.0")
    stated = {key: version for key, version in setup.stated.items() if key not in typed.ranges}
    return replace(
        setup,
        stated=stated | typed.stated,
        ranges={**setup.ranges, **typed.ranges},
        extras=typed.extras,
        not_understood=(*setup.not_understood, *typed.not_understood),
    )


def _standard_input(role: str | None) -> Question:
    from stackshake.inputs.read import read_listing
    from stackshake.reports.reading import read_chunks
    from stackshake.reports.source import read_input

    chunks, start = read_input("-"), ""
    for chunk in chunks:
        start += chunk
        if len(start) > _LONGEST_LISTING:
            return _from_reading(read_chunks(itertools.chain([start], chunks)), role)
    if file := read_listing(start, "standard input"):
        return Question(setup=Setup(file=file, notes=file.notes))
    return _words_or_prose(start.strip(), role)


def _text(text: str, role: str | None) -> Question:
    typed = read_typed(text) if len(text) <= LONGEST else None
    if typed and _is_whole_list(typed):
        return Question(setup=typed.setup())
    from stackshake.reports import source

    next(source.read_input(text), "")  # raises if it was meant as the name of a file
    question = _words_or_prose(text, role)
    if source.is_bare_word(text) and not question.setup.stated and "=" not in text:
        raise source.no_such_file(text)
    return question


def _is_whole_list(typed: TypedList) -> bool:
    return (
        not typed.other_words
        and not typed.repeats
        and bool(typed.stated or typed.ranges or typed.not_understood)
    )


def _words_or_prose(text: str, role: str | None) -> Question:
    """A list, else a report. Of a single line, nothing that is named gets lost."""
    from stackshake.reports.reading import read_text

    typed = read_typed(text) if len(text) <= LONGEST else TypedList(other_words=[text])
    if _is_whole_list(typed):
        return Question(setup=typed.setup())
    reading = read_text(text)
    question = _from_reading(reading, role)
    if "\n" in text or question.server or reading.worked:
        return question
    setup = question.setup
    unread = [*setup.not_understood, *typed.not_understood]
    if len(typed.other_words) > _MOST_STRAY_WORDS:
        ranges = {
            key: allowed for key, allowed in typed.ranges.items() if allowed and key not in setup.stated
        }
        return Question(setup=replace(setup, ranges={**setup.ranges, **ranges}))
    if typed.repeats:
        unread.append(not_understood(text, "a package is given twice"))
    # Words that the report's reader understood, such as an image's name, leave their versions behind.
    understood = setup.stated.keys() - typed.stated.keys()
    for word in typed.other_words:
        if not any(setup.stated[key].partition("+")[0] in word for key in understood):
            unread.append(not_understood(word, f"{word!r} was not understood"))
    stated = {**typed.stated, **setup.stated}
    ranges = {key: allowed for key, allowed in typed.ranges.items() if key not in stated and allowed}
    for key in typed.ranges.keys() - ranges.keys() - stated.keys():
        unread.append(not_understood("", f"{key} has no version that could be read", key))
    return Question(setup=replace(setup, stated=stated, ranges=ranges, not_understood=tuple(unread)))


def _report(name: str, role: str | None) -> Question:
    from stackshake.reports.reading import read_report

    return _from_reading(read_report(name), role)


def _from_reading(reading: "Reading", role: str | None) -> Question:
    from stackshake.questions.from_report import question_of, setup_of

    return question_of(reading) if role is None else Question(setup=setup_of(reading, role))
