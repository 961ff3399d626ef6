"""Following the shell script of a RUN: its variables, folders, conditions and files, up to each install."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path

from stackshake.inputs.arguments import split_arguments
from stackshake.inputs.collector import Collector
from stackshake.inputs.image_state import Checkout, ImageState, Written
from stackshake.inputs.install_commands import InstallCommands, conda_environment
from stackshake.inputs.places import Excerpt, SourceFile
from stackshake.inputs.shell import Command, expand, expand_fields, expand_text, is_unknown, split_commands

_MAX_DEPTH = 5
_MAX_SCRIPTS = 200
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_WRAPPERS = ("sudo", "env", "time", "exec", "command", "nice", "nohup", "timeout", "retry", "export", "local")
_KEYWORDS = (
    *("if", "then", "elif", "else", "fi", "for", "while", "until", "do", "done", "case", "esac"),
    *("{", "}", "(", ")", "!"),
)
_TESTS = ("[", "[[", "test", "true", "false")
_SHELLS = ("sh", "bash", "zsh", "dash", "source", ".")
_INSTALL_SCRIPT = re.compile(
    r"(?!.*(uv|conda|forge|mamba|rust|cuda|ofed)).*(install|setup|dep|requirement)", re.I
)
_GIT_WITH_VALUE = ("--branch", "--depth", "--directory", "--config", "--jobs", "--origin", "--filter")
_GIT_NAMES = {"-b": "--branch", "-C": "--directory", "-c": "--config", "-j": "--jobs", "-o": "--origin"}

# Whether something runs or succeeds. None where only a run would tell.
Truth = bool | None


@dataclass(kw_only=True)
class _Branch:
    """An open if, case, loop or group of commands."""

    runs: Truth
    was_taken: Truth = False  # whether an earlier branch of the same `if` ran
    folder: str | None = None  # to go back to, after a subshell


class RunScript:
    """One shell at work. What outlasts it is written to `image`."""

    def __init__(self, found: Collector, source: SourceFile, image: ImageState) -> None:
        self._found, self._source = found, source
        # Files, environments and installs are the image's; variables and the folder end with the shell.
        self._state = replace(image, variables=dict(image.variables))
        self._branches: list[_Branch] = []
        self._status: Truth = True
        self._has_installed = False
        self._was_test = False
        self._depth = 0
        self._scripts: list[Path] = []

    def run(self, script: Excerpt) -> None:
        for command in split_commands(script):
            self._step(command)

    def run_words(self, words: list[Excerpt], runs: Truth = True, command: Command | None = None) -> Truth:
        """Follow one command whose words are expanded. Returns whether it succeeds."""
        name, texts = words[0].text.rpartition("/")[2], [word.text for word in words[1:]]
        if name in ("[", "[[", "test"):
            if (
                texts[:1] in (["-f"], ["-e"], ["-d"])
                and texts[1:]
                and isinstance(self._state.content_of(texts[1]), Path)
            ):
                return True
            return _test([text for text in texts if text not in ("]", "]]")])
        if name in ("true", ":", "false"):
            return name != "false"
        if name in ("cd", "pushd") and texts:
            self._state.folder = self._state.absolute(texts[-1])
        elif name == "git":
            self._git(words[1:])
        elif name in ("conda", "mamba", "micromamba", "source", ".") and texts[:1] == ["activate"]:
            self._state.activate(conda_environment(self._state, texts[1] if texts[1:] else "base"))
        elif name in ("source", ".") and texts and texts[0].endswith("bin/activate"):
            environment = (
                conda_environment(self._state, texts[1])
                if texts[1:]
                else self._state.environment_at(texts[0])
            )
            self._state.activate(environment)
        elif name == "eval" and texts:
            self._shell(
                [Excerpt.foreign("sh"), Excerpt.foreign("-c"), Excerpt.join(_spaced(words[1:], " "))],
                runs,
                None,
            )
        elif name in _SHELLS or name.endswith(".sh"):
            self._shell(words, runs, command)
        elif name in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", text) for text in texts):
            for text in texts:
                if isinstance(content := self._state.content_of(text), Path) and content.is_file():
                    self._state.contents.append(
                        (self._state.absolute(text), Written(source=self._source, text=None))
                    )
        elif name in ("cp", "mv") and len(texts) > 1 and (content := self._state.content_of(texts[-2])):
            is_folder = isinstance(content, Checkout) or (isinstance(content, Path) and content.is_dir())
            self._state.put(content, posixpath.basename(texts[-2]), texts[-1], is_folder)
        elif texts[:2] in (["config", "set"], ["config", "unset"]) and name.startswith("pip") and texts[2:]:
            self._state.pip_settings[texts[2].partition(".")[2]] = " ".join(texts[3:])
        else:
            self._install(words, runs)
        return None

    def _step(self, command: Command) -> None:
        words, is_reached, is_negated = list(command.words), self._is_reached(command), False
        while words and (keyword := words[0].text) in _KEYWORDS:
            self._keyword(keyword, is_reached)
            if keyword == "!":
                is_negated = True
            if keyword == "for" and words[1:]:
                self._state.variables.pop(words[1].text, None)
            words = [] if keyword in ("for", "case") else words[1:]
            is_reached = True
        runs = _all([is_reached, *(branch.runs for branch in self._branches)])
        if runs is False or not words:
            return
        before = len(self._state.changes)
        outcome = self._simple(words, command, runs)
        self._has_installed = len(self._state.changes) > before
        self._remember(command.after, words[0].text in _TESTS, _negated(outcome) if is_negated else outcome)

    def _is_reached(self, command: Command) -> Truth:
        """The build is taken to succeed: only a test stops a chain, and an install needs no fallback."""
        if command.after == "&&" and self._was_test:
            return self._status
        if command.after == "||":
            return False if self._has_installed else _negated(self._status)
        return True

    def _remember(self, operator: str, is_test: bool, outcome: Truth) -> None:
        """Set the status of the chain of commands so far."""
        continues_test = operator == "&&" and self._was_test
        if continues_test:
            outcome = _all([self._status, outcome if is_test else True])
        elif operator == "||":
            outcome = _any([self._status, outcome])
        self._status, self._was_test = outcome, is_test or continues_test

    def _keyword(self, keyword: str, runs: Truth) -> None:
        branches = self._branches
        if keyword in ("if", "{", "("):
            branches.append(_Branch(runs=runs, folder=self._state.folder if keyword == "(" else None))
            if keyword == "if":
                branches.append(_Branch(runs=True))
        elif keyword == "for":  # its body runs, with a variable that has no one value
            branches.append(_Branch(runs=runs))
        elif keyword in ("while", "until", "case"):
            branches.append(_Branch(runs=_all([runs, None])))
        elif not branches or keyword in ("do", "!"):
            return
        elif keyword == "then":
            branches[-1].runs = _all([branches[-1].runs, self._status])
            branches[-1].was_taken = _any([branches[-1].was_taken, self._status])
        elif keyword in ("elif", "else"):
            branches[-1].runs = _negated(branches[-1].was_taken)
        elif keyword == ")":
            if branches[-1].folder is not None:  # else it ends a pattern of `case`
                self._state.folder = branches.pop().folder or "/"
        else:
            del branches[-2 if keyword == "fi" else -1 :]
        if keyword != "!":
            self._was_test = False

    def _simple(self, quoted: list[Excerpt], command: Command, runs: Truth) -> Truth:
        variables, assigned = self._state.variables, {}
        while quoted and (quoted[0].text in _WRAPPERS or _ASSIGNMENT.match(quoted[0].text)):
            first, *quoted = quoted
            if assignment := _ASSIGNMENT.match(first.text):
                value = expand(first[assignment.end() :], variables)
                assigned[assignment[1]] = value if runs else Excerpt.foreign(f"${{{assignment[1]}}}")
            while not assignment and quoted and re.match(r"-|\d", quoted[0].text):
                quoted = quoted[1:]
        words = [field for word in quoted for field in expand_fields(word, variables)]
        if not words:
            variables.update(assigned)
            return True
        self._state.variables = variables | assigned if assigned else variables
        outcome = self.run_words(words, runs, command)
        self._state.variables = variables
        if command.output:
            self._write(words, command, runs)
        return outcome

    def _install(self, words: list[Excerpt], runs: Truth) -> None:
        commands = InstallCommands(self._source, words, self._state.snapshot())
        commands.read()
        for environment in commands.created:
            self._state.add_environment(environment)
        self._state.targets += commands.targets
        if commands.changes and not runs and not words[0].text.startswith("python3."):
            commands.changes.clear()
            commands.cannot_follow("whether this install runs depends on a condition or a loop")
        self._state.changes += commands.changes
        if commands.inner:
            variables = dict(self._state.variables)
            self._state.activate(commands.inner_environment)
            self.run_words(commands.inner, runs)
            self._state.variables.clear()
            self._state.variables.update(variables)

    def _shell(self, words: list[Excerpt], runs: Truth, command: Command | None) -> None:
        """Follow `bash -c`, a here-document or a script that was copied into the image."""
        is_shell = words[0].text.rpartition("/")[2] in _SHELLS
        try:
            arguments = split_arguments(words[1:] if is_shell else words, ("-o",), {}, until_operand=True)
        except ValueError:
            return
        source, script = self._source, command.document if command else None
        if arguments.has("-c") and arguments.operands:
            script = arguments.operands[0]
        elif arguments.operands:
            name, script = arguments.operands[0].text, None
            content = self._state.content_of(name)
            if isinstance(content, Path) and content.is_file() and len(self._scripts) < _MAX_SCRIPTS:
                self._scripts.append(content)
                source = self._found.open(content)
                script = source.excerpt()
            elif isinstance(content, Written) and content.text:
                source, script = content.source, content.text
            elif _INSTALL_SCRIPT.match(name.rpartition("/")[2]):
                commands = InstallCommands(self._source, words, self._state)
                commands.cannot_follow("it runs a script that may install packages, and is not at hand")
                self._state.changes += commands.changes
        if script is None or self._depth >= _MAX_DEPTH:
            return
        inner = RunScript(self._found, source, self._state)
        inner._depth, inner._scripts, inner._branches = self._depth + 1, self._scripts, [_Branch(runs=runs)]
        if source is not self._source:  # their offsets are those of another file
            inner._state.variables = {
                name: Excerpt.foreign(value.text) for name, value in self._state.variables.items()
            }
            inner._state.variables |= {
                str(number): Excerpt.foreign(word.text) for number, word in enumerate(arguments.operands)
            }
        inner.run(script)

    def _git(self, words: list[Excerpt]) -> None:
        try:
            arguments = split_arguments(words, _GIT_WITH_VALUE, _GIT_NAMES)
        except ValueError:
            return
        command, *operands = [word.text for word in arguments.operands] or [""]
        if command == "clone" and operands:
            folder = (
                operands[1]
                if operands[1:]
                else operands[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
            )
            checkout = Checkout(url=operands[0], revision=arguments.last("--branch"))
            self._state.contents.append((self._state.absolute(folder), checkout))
        elif command in ("checkout", "switch", "reset") and operands:
            folder = arguments.last("--directory") or "."
            if isinstance(content := self._state.content_of(folder), Checkout):
                self._state.contents.append(
                    (self._state.absolute(folder), replace(content, revision=operands[0]))
                )

    def _write(self, words: list[Excerpt], command: Command, runs: Truth) -> None:
        """Remember what `echo`, `printf` or `cat` writes, as it may be a requirements file."""
        assert command.output
        path, name = self._state.absolute(expand(command.output, self._state.variables).text), words[0].text
        text = None
        if name == "cat" and command.document and len(words) == 1:
            text = expand_text(command.document, self._state.variables)
        elif name in ("echo", "printf"):
            operands = [word for word in words[1:] if word.text not in ("-e", "-n", "%s\\n")]
            joined = Excerpt.join(_spaced(operands, " " if name == "echo" else "\n"))
            lines = [
                joined[line.start(1) : line.end(1)]
                for line in re.finditer(r"(?s)(.+?)(?:\\n|$)", joined.text)
            ]
            text = Excerpt.join(_spaced(lines, "\n"))
        before = self._state.content_of(path)
        if text and command.appends and before:
            is_own = isinstance(before, Written) and before.source is self._source
            earlier = before.text if isinstance(before, Written) and is_own else None
            if isinstance(before, Path) and before.is_file():
                earlier = Excerpt.foreign(f"-r '{before}'\n")
            text = Excerpt.join([earlier, text]) if earlier else None
        if not runs or (text and is_unknown(text.text) and not path.endswith(".sh")):
            text = None
        self._state.contents.append((path, Written(source=self._source, text=text)))


def _spaced(words: list[Excerpt], separator: str) -> list[Excerpt]:
    return [part for word in words for part in (word, Excerpt.foreign(separator))]


def _test(words: list[str]) -> Truth:
    """The outcome of a comparison of texts."""
    if (
        len(words) == 3
        and words[1] in ("=", "==", "!=")
        and not any(is_unknown(word) or "*" in word for word in words)
    ):
        return (words[0] == words[2]) == (words[1] != "!=")
    if len(words) == 2 and words[0] in ("-n", "-z") and not is_unknown(words[1]):
        return bool(words[1]) == (words[0] == "-n")
    return None


def _negated(truth: Truth) -> Truth:
    return None if truth is None else not truth


def _all(truths: list[Truth]) -> Truth:
    if False in truths:
        return False
    return None if None in truths else True


def _any(truths: list[Truth]) -> Truth:
    if True in truths:
        return True
    return None if None in truths else False
